import numpy as np
import pytest
from obliq.compiler.passes import simplify
from obliq.compiler.passes.masks import mask_inputs
from obliq.converters import convert
from obliq.errors import UnsupportedModelError
from support.onnx_models import model, normal, only, simplified

LOWEST = float(np.finfo(np.float32).min)
# The last row is hidden throughout.
INPUTS = {"x": normal(3, 2, 4, 4), "mask": np.array([[1, 1, 1, 0], [1, 0, 1, 0], [0, 0, 0, 0]])}
STYLES = {
    "bias": "t = Cast<to=9>(wide) bias = Where(t, zero, fill) s = Add(x, bias)",
    "replace": "t = Cast<to=9>(wide) hidden = Not(t) s = Where(hidden, fill, x)",
    "product": "f = Cast<to=1>(wide) h = Sub(one, f) bias = Mul(h, fill) s = Add(bias, x)",
    "inverted": """f = Cast<to=1>(wide) h = Sub(one, f) t = Cast<to=9>(h)
        bias = Where(t, fill, h) s = Add(x, bias)""",
}


def attention(body, fill, tail="y = Softmax(s)", **weights):
    text = f"""(float[3,2,4,4] x, int64[3,4] mask) => (float[3,2,4,?] y) {{
        row = Unsqueeze(mask, axes) wide = Expand(row, shape) {body} {tail} }}"""
    return model(text, axes=[1, 2], shape=[3, 1, 4, 4], zero=0.0, one=1.0, fill=fill, **weights)


def largest_constant(graph):
    constants = [node for node in graph.nodes() if node.op == "constant"]
    return max(np.abs(node.attributes["value"]).max() for node in constants)


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("fill", [LOWEST, -1e9, -1e4])
def test_a_padding_mask_becomes_bits_of_the_smallest_shape(style, fill):
    graph = simplified(attention(STYLES[style], fill), INPUTS, tolerance=2e-3)
    if style != "inverted":
        assert only(graph, "softmax").inputs[1].shape == (3, 1, 1, 4)
    assert largest_constant(graph) <= 1


@pytest.mark.parametrize("style", ["bias", "replace"])
def test_minus_infinity_with_a_guard_gives_a_row_of_zeros(style):
    tail = "p = Softmax(s) bad = IsNaN(p) y = Where(bad, zero, p)"
    graph = simplified(attention(STYLES[style], -np.inf, tail), INPUTS)
    assert graph.outputs[0].node is only(graph, "softmax")


@pytest.mark.parametrize("fill", [LOWEST, -1e4])
def test_a_causal_mask_and_a_padding_mask_add_up(fill):
    causal = np.triu(np.full((4, 4), fill), 1) + np.tril(normal(4, 4))
    proto = attention(STYLES["bias"], fill, "u = Add(s, causal) y = Softmax(u)", causal=causal)
    inputs = INPUTS | {"mask": np.array([[1, 1, 1, 0], [1, 0, 1, 0], [1, 0, 0, 0]])}
    assert largest_constant(simplified(proto, inputs)) < 10


def test_a_mask_passes_through_a_temperature_and_a_transposition():
    proto = attention(STYLES["replace"], -1e9, "u = Div(s, heat) y = Softmax<axis=2>(u)", heat=2.0)
    assert largest_constant(simplified(proto, INPUTS)) <= 1


def test_a_masked_maximum():
    proto = attention(STYLES["replace"], -np.inf, "y = ReduceMax(s, last)", last=[3])
    assert largest_constant(simplified(proto, INPUTS | {"mask": np.eye(3, 4, dtype=np.int64)})) <= 1


def test_an_input_that_multiplies_the_constant_must_hold_bits():
    assert mask_inputs(convert(attention(STYLES["product"], LOWEST))) == {"mask"}
    assert mask_inputs(convert(attention(STYLES["bias"], LOWEST))) == set()


def test_an_infinity_that_is_no_mask_is_refused():
    with pytest.raises(UnsupportedModelError, match=r"bias \(Where\)"):
        simplify(convert(attention(STYLES["bias"], -np.inf, "y = Tanh(s)")))
