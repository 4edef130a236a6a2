"""Hard numbers and odd models, under the real protocols: the float answer, or the right error."""

import numpy as np
import obliq
import onnx
import pytest
from support.onnx_models import assert_close, float_outputs, model, normal
from support.onnx_node_cases import node_cases

LOWEST = float(np.finfo(np.float32).min)


def floats(*values):
    return np.array(values, np.float32).reshape(-1)


def assert_right(proto, inputs, tolerance=0.01, **options):
    program = obliq.compile(proto, **{"example_inputs": inputs} | options)
    assert_close(program.run(**inputs).outputs, float_outputs(proto, inputs), tolerance)
    return program


def assert_right_or_out_of_range(program, proto, inputs):
    try:
        outputs = program.run(**inputs).outputs
    except obliq.RangeError as error:
        assert "input_ranges" in str(error)
    else:
        assert_close(outputs, float_outputs(proto, inputs))


def unary(op):
    return model(f"(float[N] x) => (float[N] y) {{ y = {op}(x) }}")


def deep_network(scale=1.0, depth=6):
    layers = " ".join(f"m{i} = MatMul(h{i}, w{i}) h{i + 1} = Relu(m{i})" for i in range(depth))
    weights = {f"w{i}": normal(16, 16, seed=i) * 0.4 for i in range(depth)}
    weights["w1"] *= scale
    return model(f"(float[2,16] h0) => (float[2,16] h{depth}) {{ {layers} }}", **weights)


@pytest.mark.parametrize("large", [1e2, 1e3])
def test_division_by_negative_tiny_and_large_secrets(large):
    proto = model("(float[N] a, float[N] b) => (float[N] y) { y = Div(a, b) }")
    b = floats(-large, -7, -1 / large, 1 / large, 0.3, 1, large)
    assert_right(proto, {"a": b * floats(1, -2, 3, 2, -1, 0.5, 3), "b": b}, 0.005)


@pytest.mark.parametrize("op", ["Sqrt", "Log", "Reciprocal"])
def test_roots_and_logarithms_over_nine_decades(op):
    x = floats(*np.geomspace(1e-4, 1e5, 37))
    result = obliq.compile(unary(op), x, input_ranges={"x": (1e-4, 1e5)}).run(x).outputs["y"]
    np.testing.assert_allclose(result, float_outputs(unary(op), {"x": x})["y"], 0.01, 0.005)


@pytest.mark.parametrize("op", ["Erf", "Sigmoid", "Tanh", "Gelu", "Softplus", "Softmax"])
def test_activations_out_to_a_hundred(op):
    x = floats(*np.linspace(-100, 100, 41), *np.linspace(-4, 4, 41))
    result = obliq.compile(unary(op), x).run(x).outputs["y"]
    np.testing.assert_allclose(result, float_outputs(unary(op), {"x": x})["y"], 0.001, 0.01)


def test_exp_far_below_zero_is_right_and_far_above_is_refused():
    assert_right(unary("Exp"), {"x": floats(*np.linspace(-100, 3, 50))})
    with pytest.raises(obliq.ObliqError):  # Even the float model overflows there.
        obliq.compile(unary("Exp"), floats(-100, 100)).run(floats(-100, 100))


def test_an_input_a_thousand_times_its_calibration():
    program = assert_right(deep_network(), {"h0": normal(2, 16)})
    assert_right_or_out_of_range(program, deep_network(), {"h0": 1000 * normal(2, 16)})


def test_an_inner_value_that_overflows_while_the_input_is_in_range():
    proto = model(
        """(float[4] a, float[4] b) => (float[4] y) {
        d = Sub(a, b) e = Mul(d, d) f = Mul(e, e) g = Mul(f, f) y = Mul(g, g) }"""
    )
    a = floats(100, -100, 50, 0)
    close = [{"a": a, "b": a + np.roll(floats(1, -1, 0.5, 0.9), turn)} for turn in range(4)]
    program = assert_right(proto, close[0], calibration=close[1:])
    with pytest.raises(obliq.RangeError, match="inside the model"):
        program.run(a, -a)


@pytest.mark.parametrize("example", [np.zeros((2, 16)), normal(2, 16, seed=1)])
def test_calibration_on_zeros_or_on_one_sample(example):
    program = obliq.compile(deep_network(), example)
    assert_right_or_out_of_range(program, deep_network(), {"h0": normal(2, 16)})


@pytest.mark.slow
def test_ten_million_rescalings_have_no_large_error():
    layers = " ".join(f"h{i + 1} = MatMul(h{i}, w)" for i in range(24))
    rotation, _ = np.linalg.qr(normal(16, 16))
    proto = model(f"(float[8192,16] h0) => (float[8192,16] h24) {{ {layers} }}", w=rotation)
    program = obliq.compile(proto, normal(8192, 16))
    rescalings = [step for step in program.plan.instructions if step.op == "rescale"]
    per_query = sum(program.plan.registers[step.outputs[0]].size for step in rescalings)
    for seed in range(-(-(10**7) // per_query)):
        inputs = {"h0": normal(8192, 16, seed=seed)}
        assert_close(program.run(**inputs).outputs, float_outputs(proto, inputs))


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_no_number_in_an_input_or_a_weight(value):
    with pytest.raises(obliq.InputError, match="NaN or infinity"):
        obliq.compile(unary("Tanh"), floats(1, 2)).run(floats(1, value))
    with pytest.raises(obliq.UnsupportedModelError, match="NaN"):
        obliq.compile(deep_network(scale=value), normal(2, 16))


@pytest.mark.parametrize("scale", [0, 1e-6, 1e3])
def test_weights_that_are_zero_tiny_or_large(scale):
    assert_right(deep_network(scale, depth=3), {"h0": normal(2, 16)})


@pytest.mark.parametrize("fill", [-np.inf, LOWEST, -1e4, -1e9])
def test_padding_and_causal_masks(fill):
    proto = model(
        """(float[2,4,4] x, bool[2,1,4] mask) => (float[2,4,4] y) {
        bias = Where(mask, zero, fill) a = Add(x, bias) b = Add(a, causal) y = Softmax(b) }""",
        zero=0.0,
        fill=fill,
        causal=np.triu(np.full((4, 4), fill), 1),
    )
    assert_right(proto, {"x": 5 * normal(2, 4, 4), "mask": np.arange(4) < [[[2]], [[4]]]})


def test_a_mask_that_holds_other_numbers_than_bits_is_refused():
    proto = model(
        """(float[4] x, int64[4] mask) => (float[4] y) { f = Cast<to=1>(mask)
        h = Sub(one, f) bias = Mul(h, fill) s = Add(x, bias) y = Softmax(s) }""",
        one=1.0,
        fill=-1e4,
    )
    program = assert_right(proto, {"x": normal(4), "mask": np.array([1, 1, 0, 0])})
    with pytest.raises(obliq.RangeError):
        program.run(normal(4), np.array([1, 2, 0, 0]))


def test_a_masked_maximum_of_nothing_is_an_error():
    proto = model(
        """(float[4] x, bool[4] mask) => (float[1] y) {
        s = Where(mask, x, fill) y = ReduceMax(s) }""",
        fill=-np.inf,
    )
    program = assert_right(proto, {"x": floats(-3, 5, -1, 2), "mask": np.arange(4) % 2 == 0})
    with pytest.raises(obliq.ObliqError):
        program.run(normal(4), np.zeros(4, bool))


def test_batch_norm_with_a_tiny_variance():
    proto = model(
        "(float[8,3] x) => (float[8,3] y) { y = BatchNormalization(x, gain, bias, mean, var) }",
        gain=[1.0, 2.0, 0.5],
        bias=[0.1, 0.2, 0.3],
        mean=[1.0, 0.0, -2.0],
        var=[1e-12, 1.0, 1e-6],
    )
    assert_right(proto, {"x": normal(8, 3) * floats(3e-3, 1, 3e-3) + floats(1, 0, -2)})


@pytest.mark.parametrize(
    "name",
    [
        "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
        "test_attention_4d_causal_with_past_and_present",
    ],
)
def test_the_standard_wins_where_onnxruntime_departs_from_it(name):
    (case,) = (case for case in node_cases() if case.name == name)
    outputs = obliq.compile(case.model, case.inputs).run(**case.inputs).outputs
    assert case.mismatch(outputs, 0.005) is None


@pytest.mark.parametrize("opset", [11, 13])
def test_softmax_at_each_opset(opset):
    proto = model("(float[2,3,4] x) => (float[2,3,4] y) { y = Softmax<axis=1>(x) }", opset)
    assert_right(proto, {"x": normal(2, 3, 4)})


def test_tied_listed_and_external_weights_with_an_unused_input(tmp_path):
    proto = model(
        """(int32[3] ids, float[2] unused, float[40,8] table) => (float[3,40] y, int32[3] same) {
        rows = Gather(table, ids) tied = Identity(table) t = Transpose(tied) y = MatMul(rows, t)
        same = Identity(ids) }""",
        table=normal(40, 8),
    )
    inputs = {"ids": np.array([3, 39, 0], np.int32), "unused": normal(2)}
    expected = float_outputs(proto, inputs)
    onnx.save(proto, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    assert_close(obliq.compile(tmp_path / "m.onnx", inputs).run(**inputs).outputs, expected)


@pytest.mark.parametrize("rows", [10, 6000])
def test_negative_repeated_last_and_outside_ids(rows):
    proto = model("(int64[5] ids) => (float[5,4] y) { y = Gather(w, ids) }", w=normal(rows, 4))
    inputs = {"ids": np.array([-1, rows - 1, -rows, 3, 3])}
    program = assert_right(proto, inputs, example_inputs=np.arange(5))
    for outside in (rows, -rows - 1):
        with pytest.raises(obliq.InputError, match="outside its table"):
            program.run(np.array([0, 1, 2, 3, outside]))


def test_ties_in_max_argmax_and_top_k():
    proto = model(
        """(float[2,5] x) => (float[2,1] top, int64[2,1] first, int64[2,1] last, float[2,3] values,
        int64[2,3] places) { top = ReduceMax(x, axes) first = ArgMax<axis=1>(x)
        last = ArgMax<axis=1, select_last_index=1>(x) values, places = TopK(x, k) }""",
        axes=[1],
        k=[3],
    )
    assert_right(proto, {"x": floats(0.1, 0.7, -1, 0.7, 0.7, *[-0.3] * 5).reshape(2, 5)})


def test_a_secret_index_and_a_secret_condition():
    proto = model(
        """(float[4] x, bool c) => (float[3] y) { best = ArgMax<keepdims=0>(x) row = Gather(w, best)
        y = If(c) <then_branch = a () => (float[3] p) { p = Relu(row) },
                   else_branch = b () => (float[3] q) { q = Neg(row) }> }""",
        w=normal(4, 3),
    )
    program = assert_right(proto, {"x": floats(1, 3, 2, 0), "c": np.array(True)})
    other = {"x": floats(1, 0, 2, 3), "c": np.array(False)}
    assert_close(program.run(**other).outputs, float_outputs(proto, other))


def test_integer_division_is_exact():
    proto = model(
        "(int64[N] a, int64[N] b) => (int64[N] q, int64[N] r) { q = Div(a, b) r = Mod(a, b) }"
    )
    a = np.array([0, 6, -6, 7, -7, 999_999, 1_000_000, -123_456, 5])
    program = assert_right(proto, {"a": a, "b": np.array([3, 3, 3, -2, -2, 1000, 1, 7, 900])})
    with pytest.raises(obliq.RangeError):
        program.run(a, np.zeros_like(a))


@pytest.mark.parametrize("divisor", [1, 7, -10, 100_003])
def test_integer_division_by_a_weight_is_exact(divisor):
    text = "(int64[N] a) => (int64[N] q, int64[N] r) { q = Div(a, b) r = Mod(a, b) }"
    example, a = np.random.default_rng(0).integers(-(10**9), 10**9, (2, 50))
    a[:5] = np.arange(-2, 3) * divisor
    assert_right(model(text, b=divisor), {"a": a}, example_inputs=example)
