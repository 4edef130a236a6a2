import numpy as np
from support.onnx_models import model, normal, simplified, steps


def test_a_repeated_step_is_computed_once():
    proto = model("(float[3] x) => (float[3] y) { a = Tanh(x) b = Tanh(x) y = Add(a, b) }")
    assert steps(simplified(proto, {"x": normal(3)})) == {"tanh": 1, "add": 1}


def test_the_graph_does_not_show_that_two_weights_are_equal():
    text = "(float[3] x) => (float[3] y) { a = Mul(x, v) b = Mul(x, w) y = Max(a, b) }"
    equal, different = (model(text, v=np.ones(3), w=w) for w in (np.ones(3), normal(3)))
    inputs = {"x": normal(3)}
    assert steps(simplified(equal, inputs)) == steps(simplified(different, inputs))
