import pytest
from support.onnx_models import model, normal, only, simplified

LAYER = """(float[2,6,4] x) => (float[2,?,4] y) {
    q = MatMul(x, wq) t = Transpose<perm=[0,2,1]>(x) s = MatMul(q, t) p = Softmax(s)
    a = MatMul(p, x) r = Add(a, x) n = LayerNormalization(r, gain) h = Tanh(n)
    y = Gather<axis=1>(h, rows) }"""


@pytest.mark.parametrize(("rows", "count"), [([0], 1), ([-1], 1), ([4, 1, 4, 2], 3)])
def test_only_the_rows_that_are_read_are_computed(rows, count):
    proto = model(LAYER, wq=normal(4, 4), gain=normal(4), rows=rows)
    graph = simplified(proto, {"x": normal(2, 6, 4)})
    assert only(graph, "softmax").shape == (2, count, 6)
    assert only(graph, "function").shape == (2, count, 4)


def test_a_row_of_a_softmax_needs_all_its_columns():
    proto = model(
        "(float[3,5] x) => (float[3,1] y) { p = Softmax(x) y = Gather<axis=1>(p, column) }",
        column=[2],
    )
    assert only(simplified(proto, {"x": normal(3, 5)}), "softmax").shape == (3, 5)
