import subprocess
import sys

import numpy as np
import obliq
import onnx
import pytest
from obliq.converters import registry
from support.onnx_models import assert_close, float_outputs, model, normal

MLP = model(
    "(float[N,4] x) => (float[N,2] y) { h = MatMul(x, v) r = Relu(h) y = MatMul(r, w) }",
    v=normal(4, 8),
    w=normal(8, 2),
)
X = normal(3, 4)


def assert_right(program, proto, **inputs):
    assert_close(program.run(**inputs).outputs, float_outputs(proto, inputs))


@pytest.mark.parametrize("example", [X, (X,), {"x": X}, np.asfortranarray(X, np.float64)])
def test_each_form_of_example(example):
    program = obliq.compile(MLP, example)
    assert_close(program.simulate(X).outputs, float_outputs(MLP, {"x": X}))


def test_ranges_and_shapes_alone_suffice():
    program = obliq.compile(MLP, shapes={"x": (3, 4)}, input_ranges={"x": (-4, 4)})
    assert_right(program, MLP, x=X)
    with pytest.raises(obliq.RangeError, match="input_ranges"):
        program.run(X + 10)


def test_the_reported_error_is_the_one_against_the_float_model():
    program = obliq.compile(MLP, X)
    error = np.abs(program.simulate(X).outputs["y"] - float_outputs(MLP, {"x": X})["y"]).max()
    assert 0 < error <= program.error["y"] <= 4 * error


def test_a_faulty_rule_is_caught_by_the_float_model(monkeypatch):
    monkeypatch.setitem(registry.RULES, "Relu", registry.RULES["Identity"])
    with pytest.raises(obliq.UnsupportedModelError, match="differs from the float model"):
        obliq.compile(MLP, X)


def test_a_saved_program_takes_any_batch_size(tmp_path):
    obliq.compile(MLP, X, calibration=[normal(8, 4)]).save(tmp_path / "mlp")
    for size in (1, 7):
        assert_right(obliq.load(tmp_path / "mlp"), MLP, x=normal(size, 4))


def test_a_model_with_a_fixed_batch_takes_another_in_pieces():
    proto = model("(float[3,4] x) => (float[3,4] y) { y = Relu(x) }")
    outputs = obliq.compile(proto, X).simulate(normal(7, 4)).outputs
    assert_close(outputs, {"y": normal(7, 4).clip(0)})


@pytest.mark.parametrize("size", [1, 3])
def test_rows_that_interact_are_never_split(size):
    proto = model("(float[N,4] x) => (float[N,4] y) { y = Softmax<axis=0>(x) }")
    program = obliq.compile(proto, X[:size], input_ranges={"x": (-4, 4)})
    assert not program.plan.rowwise
    assert_right(program, proto, x=normal(6, 4))


def test_rows_that_interact_in_a_fixed_batch_are_refused_in_another():
    proto = model("(float[3,4] x) => (float[3,4] y) { y = Softmax<axis=0>(x) }")
    with pytest.raises(obliq.InputError, match="shape"):
        obliq.compile(proto, X).simulate(normal(6, 4))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"example_inputs": X * np.nan}, "NaN or infinity"),
        ({"example_inputs": X, "calibration": [X * np.inf]}, "NaN or infinity"),
        ({"example_inputs": {"z": X}}, r"takes \['x'\]"),
        ({"example_inputs": (X, X)}, "has 2 inputs"),
        ({"example_inputs": X[:, :3]}, "has the shape"),
        ({"example_inputs": X[:0]}, "empty"),
        ({"example_inputs": X, "calibration": [X[0]]}, "samples like the first"),
        ({"example_inputs": X, "calibration": {"x": X}}, "give a list"),
        ({"example_inputs": X, "shapes": {"x": (4,)}}, "same axes"),
        ({"example_inputs": X, "calibration": [X[:, :3]]}, "has the shape"),
        ({"example_inputs": X.astype(str)}, "real numbers"),
        ({"example_inputs": X, "input_ranges": {"z": (0, 1)}}, r"names \['z'\]"),
        ({"example_inputs": X, "input_ranges": {"x": (1, 0)}}, "finite"),
        ({"example_inputs": X, "input_ranges": {"x": 3}}, "finite"),
        ({"example_inputs": X, "shapes": {"z": (1, 4)}}, "no input 'z'"),
        ({"example_inputs": X, "link": "fast"}, "'lan' or 'wan'"),
    ],
)
def test_a_bad_argument_is_an_input_error(arguments, message):
    with pytest.raises(obliq.InputError, match=message):
        obliq.compile(MLP, **arguments)


def test_something_that_is_no_model():
    with pytest.raises(obliq.InputError, match="A dict cannot be compiled"):
        obliq.compile({})


def test_an_onnx_file_compiles_without_torch(tmp_path):
    onnx.save(MLP, tmp_path / "m.onnx")
    script = """import sys, obliq
obliq.compile(sys.argv[1], input_ranges={"x": (0, 1)})
sys.exit("torch" in sys.modules)"""
    subprocess.run([sys.executable, "-c", script, tmp_path / "m.onnx"], check=True, timeout=120)
