"""Small ONNX models from text, and their float answers."""

from collections import Counter

import numpy as np
import onnx
import onnx.parser
import onnxruntime
from obliq.compiler.passes import simplify
from obliq.converters import convert
from obliq.ir.evaluate import evaluate


def model(text, opset=21, **weights):
    """`text` is a graph in ONNX's syntax, less its name. Each weight becomes an initializer."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "ai.onnx.ml": 3]>'
    parsed = onnx.parser.parse_model(f"{header} model {text}")
    for name, value in weights.items():
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        parsed.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return parsed


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def float_outputs(proto, inputs):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    results = onnxruntime.InferenceSession(proto.SerializeToString(), options).run(None, inputs)
    return dict(zip((info.name for info in proto.graph.output), results, strict=True))


def assert_close(outputs, expected, tolerance=0.01):
    """Floats may be off by `tolerance` times the largest value. Anything else is exact."""
    assert list(outputs) == list(expected)
    for name, wanted in expected.items():
        allowed = tolerance * np.abs(wanted).max() if wanted.dtype.kind == "f" else 0
        assert outputs[name].shape == wanted.shape
        np.testing.assert_allclose(outputs[name], wanted, rtol=0, atol=allowed, err_msg=name)


def simplified(proto, inputs, tolerance=1e-5):
    """The graph after all passes, which must give onnxruntime's answer."""
    graph = simplify(convert(proto))
    assert_close(evaluate(graph, inputs), float_outputs(proto, inputs), tolerance)
    return graph


def steps(graph):
    """How often each op or function occurs, leaving out sources and layout."""
    free = ("input", "constant", "reshape", "transpose", "slice", "broadcast", "take")
    nodes = [node for node in graph.nodes() if node.op not in free]
    return Counter(node.attributes["name"] if node.op == "function" else node.op for node in nodes)


def only(graph, op):
    (node,) = (node for node in graph.nodes() if node.op == op)
    return node
