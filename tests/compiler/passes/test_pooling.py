import numpy as np
from obliq.compiler.passes import simplify
from obliq.converters import convert
from obliq.ir.evaluate import evaluate
from support.onnx_models import model, normal

POOL = "MaxPool<kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1]>"


def relu_sizes(outputs):
    text = f"(float[1,2,8,8] x) => ({outputs}) {{ r = Relu(x) y = {POOL}(r) }}"
    graph, inputs = convert(model(text), {}), {"x": normal(1, 2, 8, 8) - 1}
    simple = simplify(graph)
    np.testing.assert_array_equal(evaluate(simple, inputs)["y"], evaluate(graph, inputs)["y"])
    return [int(np.prod(node.shape)) for node in simple.nodes() if node.op == "relu"]


def test_a_relu_moves_behind_its_max_pool():
    assert relu_sizes("float[1,2,4,4] y") == [32]


def test_one_with_another_reader_stays():
    assert relu_sizes("float[1,2,4,4] y, float[1,2,8,8] r") == [128]
