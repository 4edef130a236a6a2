"""The ways in which onnxruntime can run a model. For a quantised one, their answers differ."""

from __future__ import annotations

import copy
import os
from typing import Any, Literal

import numpy as np
import onnx
from obliq.converters.split_model import SplitModel, is_external, location_of
from obliq.ir.evaluate import Array

# Otherwise onnxruntime reports each model that it loads to its maker. It reads this at its import.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
import onnxruntime

# On an x86 processor without VNNI, onnxruntime adds pairs of uint8 * int8 products in 16 bits,
# which overflow. This setting prevents that, but only in a session that optimises the graph.
EXACT_SUMS = "session.x64quantprecision"
_INTEGER_PRODUCTS = frozenset(
    {"MatMulInteger", "MatMulIntegerToFloat", "QAttention", "QGemm", "QLinearConv"}
    | {"DynamicQuantizeLSTM", "DynamicQuantizeMatMul", "QLinearMatMul"}
)

_ROUNDING = frozenset(
    {"DynamicQuantizeLSTM", "DynamicQuantizeLinear", "DynamicQuantizeMatMul", "QuantizeLinear"}
)

Way = Literal["as written", "default", "exact sums"]


def rounds_activations(model: onnx.ModelProto) -> bool:
    return any(node.op_type in _ROUNDING for node in model.graph.node)


def reference_session(model: SplitModel) -> Any:
    """The one that a compiled model is held to, or None if onnxruntime cannot load the model."""
    graph = model.proto.graph
    has_int8 = any(x.data_type == onnx.TensorProto.INT8 for x in graph.initializer)
    may_overflow = has_int8 and any(x.op_type in _INTEGER_PRODUCTS for x in graph.node)
    return (may_overflow and session(model, "exact sums")) or session(model, "as written")


def session(model: SplitModel, way: Way) -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if way == "as written":
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    if way == "exact sums":
        options.add_session_config_entry(EXACT_SUMS, "1")
    try:
        values = _held_apart(model)
        if values:
            options.add_external_initializers(list(values), list(values.values()))
        runner = onnxruntime.InferenceSession(
            model.proto.SerializeToString(),
            options,
            providers=["CPUExecutionProvider"],
            enable_fallback=False,
        )
    except Exception:  # Its errors have no common base.
        return None
    # The session may read this memory for as long as it lives, but does not keep it alive.
    runner.borrowed_weights = values
    return runner


def _held_apart(model: SplitModel) -> dict[str, Any]:
    """By name, as values of onnxruntime that borrow the arrays' memory."""
    return {
        tensor.name: onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(
            array.view(f"u{array.itemsize}"), tensor.data_type
        )
        for tensor in model.proto.graph.initializer
        if (array := model.held_apart(tensor)) is not None
    }


def nudged(model: SplitModel, seed: int) -> SplitModel:
    """A copy in which each float32 weight has moved to one of its two neighbours."""
    proto, weights = copy.deepcopy(model.proto), dict(model.weights)
    generator = np.random.default_rng(seed)
    for tensor in proto.graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT:
            moved = _moved(model.array(tensor), generator)
            if is_external(tensor):
                weights[location_of(tensor)] = moved
            else:
                tensor.CopyFrom(onnx.numpy_helper.from_array(moved, tensor.name))
    return SplitModel(proto, weights)


def _moved(value: Array, generator: np.random.Generator) -> Array:
    with np.errstate(all="ignore"):
        towards = value * generator.choice(np.array([0, 2], np.float32), value.shape)
        # A whole number may be an exponent or a size.
        return np.where(value % 1 == 0, value, np.nextafter(value, towards))
