"""Tiny models, after onnxruntime's own quantisers and optimiser have been at them."""

import logging
import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

from support.onnx_models import model, normal

INT8, UINT8 = QuantType.QInt8, QuantType.QUInt8
QDQ, QOPERATOR = QuantFormat.QDQ, QuantFormat.QOperator
# ONNX cannot infer the types of the results of fused operators.
_UNTYPED = {"DefaultTensorType": onnx.TensorProto.FLOAT}


def weights(*shape, seed=0):
    inner = shape[0] if len(shape) == 2 else np.prod(shape[1:])
    return normal(*shape, seed=seed) / np.float32(np.sqrt(inner))


def mlp(seed=0):
    return model(
        """(float[N,12] x) => (float[N,5] y) {
        a = Gemm(x, w1, b1) r = Relu(a) m = MatMul(r, w2) s = Add(m, b2) t = Relu(s)
        y = Gemm<transB=1>(t, w3) }""",
        w1=weights(12, 24, seed=seed),
        b1=normal(24, seed=seed) / 4,
        w2=weights(24, 16, seed=seed),
        b2=normal(16, seed=seed) / 4,
        w3=weights(5, 16, seed=seed),
    )


def cnn():
    return model(
        """(float[N,2,8,8] x) => (float[N,3] y) {
        a = Conv<pads=[1,1,1,1]>(x, k1, b1) r = Relu(a)
        p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(r)
        c = Conv<pads=[1,1,1,1], group=2>(p, k2, b2) s = Add(c, p) t = Relu(s)
        g = GlobalAveragePool(t) f = Flatten(g) y = Gemm(f, w) }""",
        k1=weights(4, 2, 3, 3),
        b1=normal(4) / 4,
        k2=weights(4, 2, 3, 3, seed=1),
        b2=normal(4, seed=1) / 4,
        w=weights(4, 3),
    )


def gated():
    """Has the layers of the QOperator format that the other models lack."""
    return model(
        """(float[N,2,6,6] x) => (float[N,4,2,2] y, float[N,16] p) {
        a = Conv(x, k) g = Sigmoid(a) l = LeakyRelu<alpha=0.1>(a) m = Mul(g, l)
        c = Concat<axis=1>(m, a) y = AveragePool<kernel_shape=[3,3], strides=[3,3]>(c)
        f = Flatten(y) p = Softmax(f) }""",
        k=weights(2, 2, 1, 1),
    )


def samples(proto, count, seed=0, batch=1):
    shape = [axis.dim_value or batch for axis in proto.graph.input[0].type.tensor_type.shape.dim]
    return [{"x": x} for x in normal(count, *shape, seed=seed)]


@contextmanager
def _files(proto):
    logging.disable(logging.WARNING)  # The tools advise on every call.
    try:
        with tempfile.TemporaryDirectory() as folder:
            onnx.save(proto, Path(folder, "before.onnx"))
            yield str(Path(folder, "before.onnx")), str(Path(folder, "after.onnx"))
    finally:
        logging.disable(logging.NOTSET)


def dynamic(proto, weight_type=UINT8, **options):
    with _files(proto) as (before, after):
        quantization.quantize_dynamic(
            before, after, weight_type=weight_type, extra_options=_UNTYPED, **options
        )
        return onnx.load(after)


class _Reader(quantization.CalibrationDataReader):
    def __init__(self, feeds):
        self._feeds = iter(feeds)

    def get_next(self):
        return next(self._feeds, None)


def static(proto, form, activation_type=UINT8, weight_type=UINT8, feeds=None, **options):
    with _files(proto) as (before, after):
        quantization.quantize_static(
            before,
            after,
            _Reader(feeds or samples(proto, 32, seed=7)),
            quant_format=form,
            activation_type=activation_type,
            weight_type=weight_type,
            extra_options=_UNTYPED,
            **options,
        )
        return onnx.load(after)


def saved_by_a_session(proto):
    """With the fusions that a session makes when it loads a model."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    with _files(proto) as (before, after):
        options.optimized_model_filepath = after
        onnxruntime.InferenceSession(before, options)
        return onnx.load(after)


def optimized(proto, kind, heads, width, **options):
    from onnxruntime.transformers.fusion_options import FusionOptions
    from onnxruntime.transformers.optimizer import optimize_model

    fusions = FusionOptions(kind)
    vars(fusions).update(options)
    with _files(proto) as (before, after):
        optimize_model(before, kind, heads, width, fusions, opt_level=0).save_model_to_file(after)
        result = onnx.load(after)
    if all(entry.domain != "com.microsoft" for entry in result.opset_import):
        result.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    return result


def operators(proto):
    return {node.op_type for node in proto.graph.node}
