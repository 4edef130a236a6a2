import math

import pytest
from support.onnx_models import model, normal, simplified, steps

X = {"x": 3 * normal(4, 8)}
NUMBERS = {"half": 0.5, "one": 1.0, "three": 3.0, "root": math.sqrt(2), "cubic": 0.044715}
ERF = "s = Div(x, root) e = Erf(s) g = Add(e, one)"


def formula(body, **numbers):
    return model(f"(float[4,8] x) => (float[4,8] y) {{ {body} }}", **NUMBERS | numbers)


@pytest.mark.parametrize(
    ("body", "name"),
    [
        (f"{ERF} p = Mul(x, g) y = Mul(p, half)", "gelu"),
        (f"{ERF} p = Mul(half, x) y = Mul(g, p)", "gelu"),
        (f"{ERF} p = Mul(g, half) y = Mul(x, p)", "gelu"),
        (
            "c = Pow(x, three) d = Mul(cubic, c) s = Add(x, d) u = Mul(s, k) t = Tanh(u)"
            " g = Add(one, t) h = Mul(half, x) y = Mul(h, g)",
            "gelu_tanh",
        ),
        ("g = Sigmoid(x) y = Mul(g, x)", "silu"),
        ("s = Softplus(x) t = Tanh(s) y = Mul(x, t)", "mish"),
    ],
)
def test_a_spelled_out_activation_becomes_one_function(body, name):
    assert steps(simplified(formula(body, k=math.sqrt(2 / math.pi)), X)) == {name: 1}


def test_quick_gelu_needs_no_product_of_secrets():
    body = "k = Constant<value_float=1.702>() s = Mul(k, x) g = Sigmoid(s) y = Mul(x, g)"
    assert steps(simplified(formula(body), X)) == {"silu": 1, "mul": 2}


def test_a_formula_with_other_numbers_is_left_alone():
    graph = simplified(formula(f"{ERF} p = Mul(x, g) y = Mul(p, half)", root=1.4), X)
    assert "gelu" not in steps(graph)
