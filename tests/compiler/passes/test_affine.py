from support.onnx_models import model, normal, only, simplified, steps


def test_batch_norm_goes_into_the_convolution_before_it():
    proto = model(
        """(float[2,4,5,5] x) => (float[2,6,3,3] y) {
        c = Conv<group=2>(x, w, b) y = BatchNormalization(c, gain, bias, mean, variance) }""",
        w=normal(6, 2, 3, 3),
        variance=normal(6) ** 2,
        **{name: normal(6, seed=i) for i, name in enumerate(["b", "gain", "bias", "mean"])},
    )
    graph = simplified(proto, {"x": normal(2, 4, 5, 5)})
    assert steps(graph) == {"windows": 2, "matmul": 1, "add": 1}


def test_a_linear_layer_reads_the_normalisation_while_the_residual_keeps_its_gain():
    proto = model(
        """(float[3,4] x) => (float[3,4] y) {
        n = LayerNormalization(x, gain, bias) h = Gemm(n, w, bias) y = Add(h, n) }""",
        gain=normal(4),
        bias=normal(4, seed=1),
        w=normal(4, 4),
    )
    graph = simplified(proto, {"x": normal(3, 4)})
    assert only(graph, "matmul").inputs[0].op == "normalize"
    assert steps(graph)["mul"] == 1


def test_the_attention_scale_goes_into_the_weights_and_the_projections_fuse():
    proto = model(
        """(float[3,4] x) => (float[3,3] y) {
        q = Gemm(x, wq, bias) k = MatMul(x, wk) t = Transpose(k) s = MatMul(q, t)
        y = Div(s, root) }""",
        wq=normal(4, 4),
        wk=normal(4, 4, seed=1),
        bias=normal(4),
        root=2.0,
    )
    assert steps(simplified(proto, {"x": normal(3, 4)})) == {"matmul": 2, "add": 1}


def test_a_product_that_is_read_twice_is_not_computed_twice():
    proto = model(
        "(float[3,4] x) => (float[3,2] y, float[3,2] h) { h = MatMul(x, w) y = Mul(h, gain) }",
        w=normal(4, 2),
        gain=normal(2),
    )
    graph = simplified(proto, {"x": normal(3, 4)})
    assert only(graph, "matmul").shape == (3, 2)


def test_a_gain_on_raw_features_stays_out_of_the_weights():
    proto = model(
        "(float[3,2] x) => (float[3,2] y) { s = Mul(x, gain) y = MatMul(s, w) }",
        gain=[1e-3, 1e3],
        w=normal(2, 2),
    )
    assert only(simplified(proto, {"x": normal(3, 2)}), "matmul").inputs[0].op == "mul"
