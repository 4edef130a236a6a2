import numpy as np
import pytest
from obliq import InputError, RangeError
from obliq.plan import InputSpec, OutputSpec, Plan
from obliq.plan.encoding import as_array, bind_inputs, decode_outputs, encode_inputs

REAL = InputSpec("x", (2, 2), "float32", 4, -2.0, 2.0, is_id=False)
IDS = InputSpec("x", (2,), "int64", 0, 0, 9, is_id=True)
FLAGS = InputSpec("x", (2,), "bool", 0, 0, 1, is_id=False)


def plan_of(inputs=(), outputs=(), has_range_bit=False):
    return Plan((), (), (), tuple(inputs), tuple(outputs), has_range_bit, "lan")


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", ">f4"])
@pytest.mark.parametrize("order", "CF")
def test_any_float_layout_is_rounded_in_row_order(dtype, order):
    x = np.array([[1, -0.5], [0.04, 2]], dtype, order=order)
    (encoded,) = encode_inputs(plan_of([REAL]), {"x": x})
    assert encoded.dtype == np.int64
    assert encoded.tolist() == [16, -8, 1, 32]


def test_large_integers_keep_every_bit():
    spec = InputSpec("x", (1,), "int64", 0, 0, 2.0**62, is_id=False)
    assert encode_inputs(plan_of([spec]), {"x": [2**60 + 1]})[0].tolist() == [2**60 + 1]


@pytest.mark.parametrize(
    ("spec", "value", "error", "words"),
    [
        (REAL, np.zeros(4), InputError, "shape"),
        (REAL, np.full((2, 2), np.nan), InputError, "NaN"),
        (REAL, np.full((2, 2), -np.inf), InputError, "infinity"),
        (REAL, np.full((2, 2), 2.01), RangeError, "input_ranges"),
        (REAL, np.full((2, 2), 1j), InputError, "complex"),
        (REAL, [[1, 2], [3]], InputError, "not an array"),
        (REAL, "text", InputError, "real numbers"),
        (IDS, [0, 10], InputError, "id 10"),
        (IDS, [-1, 0], InputError, "id -1"),
        (IDS, [0.5, 1], InputError, "whole numbers"),
        (FLAGS, [0, 0.5], InputError, "only 0 and 1"),
    ],
)
def test_bad_input_is_named(spec, value, error, words):
    with pytest.raises(error, match=words):
        encode_inputs(plan_of([spec]), {"x": value})


@pytest.mark.parametrize(
    ("positional", "named", "words"),
    [((), {}, "missing"), ((1, 2), {}, "2 inputs"), ((1,), {"x": 1}, "both"), ((), {"z": 1}, "z")],
)
def test_arguments_must_match_the_inputs(positional, named, words):
    with pytest.raises(InputError, match=words):
        bind_inputs(plan_of([IDS]), positional, named)


def test_tensors_with_gradients_and_bfloat16():
    import torch

    tensor = torch.tensor([1.5, -2], dtype=torch.bfloat16, requires_grad=True)
    assert as_array("x", tensor).tolist() == [1.5, -2]


def test_outputs_get_their_types_and_order():
    specs = [("z", "float32", 2), ("a", "int64", 0), ("b", "bool", 0)]
    plan = plan_of(outputs=[OutputSpec(name, (1, 2), *rest) for name, *rest in specs])
    outputs = decode_outputs(plan, [np.array([-3, 0])] * 3)
    assert [(name, a.dtype.name, a.tolist()) for name, a in outputs.items()] == [
        ("z", "float32", [[-0.75, 0]]),
        ("a", "int64", [[-3, 0]]),
        ("b", "bool", [[True, False]]),
    ]


def test_the_range_bit_decides():
    plan = plan_of(outputs=[OutputSpec("y", (), "int64", 0)], has_range_bit=True)
    assert decode_outputs(plan, [np.array([5]), np.array([-1])]) == {"y": 5}
    with pytest.raises(RangeError, match="calibration"):
        decode_outputs(plan, [np.array([0]), np.array([0])])
