import pytest
from support.onnx_models import model, normal, only, simplified, steps

X = {"x": normal(3, 5, 4) + 2}
LAYER_NORM = """m = ReduceMean<axes=[{0}]>(x) c = Sub(x, m) q = Pow(c, two)
    v = ReduceMean<axes=[{1}]>(q) e = Add(v, epsilon) s = Sqrt(e) y = Div(c, s)"""


def formula(body, **weights):
    text = f"(float[3,5,4] x) => (float[3,5,4] y) {{ {body} }}"
    return model(text, opset=13, two=2.0, epsilon=0.125, **weights)


@pytest.mark.parametrize("axis", [-1, 1])
def test_layer_norm(axis):
    graph = simplified(formula(LAYER_NORM.format(axis, axis)), X)
    assert steps(graph) == {"normalize": 1}
    assert only(graph, "normalize").attributes == {"epsilon": 0.125, "center": True}


def test_a_mean_over_another_axis_is_no_centering():
    graph = simplified(formula(LAYER_NORM.format(1, 2)), X)
    assert not only(graph, "normalize").attributes["center"]


def test_rms_norm():
    body = """q = Mul(x, x) v = ReduceMean<axes=[-1]>(q) e = Add(v, epsilon) s = Sqrt(e)
        r = Reciprocal(s) y = Mul(r, x)"""
    assert steps(simplified(formula(body), X)) == {"normalize": 1}


@pytest.mark.parametrize(("floor", "recognised"), [(1e-12, True), (4.0, False)])
def test_unit_length_unless_the_lower_bound_matters(floor, recognised):
    body = "n = ReduceL2<axes=[2]>(x) c = Clip(n, floor) y = Div(x, c)"
    assert ("normalize" in steps(simplified(formula(body, floor=floor), X))) == recognised
