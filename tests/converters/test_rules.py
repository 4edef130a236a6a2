"""What ONNX's node tests leave out, against onnxruntime."""

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from obliq.converters import convert
from obliq.ir.evaluate import evaluate
from onnx import helper
from support.onnx_models import assert_close, float_outputs, model, normal, simplified


def assert_matches(op, inputs, weights=None, outputs=1, opset=21, **attributes):
    weights = weights or {}
    results = [f"y{index}" for index in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(op, [*inputs, *weights], results, **attributes)],
        op,
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in inputs.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in results],
        [onnx.numpy_helper.from_array(x, name) for name, x in weights.items()],
    )
    proto = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)
    simplified(proto, inputs, tolerance=1e-4)


@st.composite
def windows(draw):
    rank = draw(st.integers(1, 3))

    def each(low, high):
        return [draw(st.integers(low, high)) for _ in range(rank)]

    attributes = {"kernel_shape": each(2, 3), "strides": each(1, 3), "dilations": each(1, 2)}
    return each(5, 8), attributes | {"pads": each(0, 1) + each(0, 1)}


@settings(max_examples=50)
@given(windows(), st.sampled_from([1, 2, 4]))
def test_convolutions(layout, group):
    lengths, attributes = layout
    x, kernel = {"x": normal(2, 4, *lengths)}, attributes["kernel_shape"]
    weights = {"w": normal(8, 4 // group, *kernel), "b": normal(8)}
    assert_matches("Conv", x, weights, group=group, **attributes)
    weights = {"w": normal(4, 3, *kernel), "b": normal(3 * group)}
    extra = [step - 1 for step in attributes["strides"]]
    assert_matches("ConvTranspose", x, weights, group=group, output_padding=extra, **attributes)


@settings(max_examples=50)
@given(windows(), st.booleans(), st.booleans())
def test_pools(layout, ceil_mode, count_include_pad):
    lengths, attributes = layout
    x = {"x": normal(1, 2, *lengths).round()}  # With ties.
    assert_matches("MaxPool", x, outputs=2, ceil_mode=int(ceil_mode), **attributes)
    assert_matches("MaxPool", x, ceil_mode=int(ceil_mode), **attributes)
    attributes = attributes | {"dilations": None, "count_include_pad": int(count_include_pad)}
    assert_matches("AveragePool", x, ceil_mode=int(ceil_mode), **attributes)


@pytest.mark.parametrize(
    ("op", "gates", "outputs", "attributes"),
    [
        ("LSTM", 4, 3, {}),
        ("LSTM", 4, 3, {"input_forget": 1}),
        ("GRU", 3, 2, {}),
        ("GRU", 3, 2, {"linear_before_reset": 1}),
        ("RNN", 1, 2, {"activations": ["Relu", "LeakyRelu"], "activation_alpha": [0.2]}),
    ],
)
def test_recurrent_layers_in_both_directions_with_secret_lengths(op, gates, outputs, attributes):
    inputs = {
        "x": normal(4, 3, 2),
        "w": normal(2, gates * 5, 2),
        "r": normal(2, gates * 5, 5) / 2,
        "b": normal(2, gates * 10),
        "lengths": np.array([4, 2, 0], np.int32),
        "h": normal(2, 3, 5),
    }
    attributes = attributes | {"direction": "bidirectional", "hidden_size": 5}
    assert_matches(op, inputs, outputs=outputs, **attributes)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("...i,ij,j...->...", [(2, 3), (3, 4), (4, 2)]),
        ("i,j", [(2,), (3,)]),
        ("iij,kj->ki", [(3, 3, 2), (4, 2)]),
        ("ab,cb->", [(2, 3), (4, 3)]),
        ("...ij,...jk", [(1, 2, 3), (4, 3, 2)]),
    ],
)
def test_einsum(equation, shapes):
    inputs = {f"x{i}": normal(*shape, seed=i) for i, shape in enumerate(shapes)}
    assert_matches("Einsum", inputs, equation=equation)


@pytest.mark.parametrize("target", ["BOOL", "INT8", "UINT8", "INT32", "FLOAT", "DOUBLE"])
@pytest.mark.parametrize(
    ("element", "x"),
    [
        ("int64", np.array([0, -1, 300, -129])),
        ("bool", np.array([True, False, False, True])),
        ("float", np.float32([0, 0.5, 2.9, 100])),
    ],
)
def test_casts(element, x, target):
    body = f"c = Cast<to={getattr(onnx.TensorProto, target)}>(x) y = Cast<to=1>(c)"
    proto = model(f"({element}[4] x) => (float[4] y) {{ {body} }}")
    assert_close(evaluate(convert(proto), {"x": x}), float_outputs(proto, {"x": x}), 0)


def test_a_cast_to_an_integer_rounds_towards_zero():
    assert_matches("Cast", {"x": np.float32([-2.9, -1, -0.5, 0.5, 2.9])}, to=onnx.TensorProto.INT64)


def test_narrow_integers_wrap_around_inside_the_graph():
    proto = model("(int8[2] x) => (float[2] y) { s = Mul(x, x) y = Cast<to=1>(s) }")
    outputs = evaluate(convert(proto), {"x": np.int8([12, 5])})
    assert_close(outputs, {"y": np.float32([144 - 256, 25])}, 0)


@pytest.mark.parametrize(("low", "high"), [(-1e9, 1e9), (0.5, np.inf), (-3.4e38, 0), (1, -1)])
def test_distant_and_crossed_bounds_of_a_clip(low, high):
    bounds = {"low": np.array(low, np.float32), "high": np.array(high, np.float32)}
    assert_matches("Clip", {"x": normal(9)}, bounds)


def test_sequences_inside_a_graph():
    proto = model(
        """(float[3,2] x) => (float[3,2] y, float[1,2] z) { parts = SplitToSequence(x)
        z = SequenceAt(parts, one) fewer = SequenceErase(parts, one)
        more = SequenceInsert(fewer, z) y = ConcatFromSequence<axis=0>(more) }""",
        one=1,
    )
    assert len(simplified(proto, {"x": normal(3, 2)}).outputs) == 2
