"""How much a query tells the client, and the options that cut it."""

import json

import numpy as np
import obliq
import onnx
import pytest
import torch
from support import tiny
from support.onnx_models import float_outputs, model, normal
from support.servers import cli

X = normal(4, 8)
TWO_HEADS = model(
    "(float[4,8] x) => (float[4,8] h, float[4,5] y) { h = MatMul(x, a) s = MatMul(h, b)"
    " y = Softmax(s) }",
    a=normal(8, 8),
    b=normal(8, 5),
)


def test_outputs_chooses_what_the_client_gets():
    whole, cut = (obliq.compile(TWO_HEADS, X, outputs=names) for names in (None, ["y"]))
    assert list(cut.run(X).outputs) == ["y"]
    assert cut.report().revealed_bits < whole.report().revealed_bits / 2


def test_labels_only_reveals_an_index_and_no_score():
    program = obliq.compile(TWO_HEADS, X, outputs=["y"], labels_only=True)
    expected = float_outputs(TWO_HEADS, {"x": X})["y"].argmax(-1)
    np.testing.assert_array_equal(program.run(X).outputs["y"], expected)
    # Each row has an index below 5, and a sign. The range bit comes once.
    assert program.report().revealed_bits <= 4 * 4 + 1


def test_a_wrapped_module_returns_labels():
    torch.manual_seed(0)
    net, x = torch.nn.Linear(8, 3).eval(), torch.from_numpy(X)
    assert torch.equal(obliq.wrap(net, x, labels_only=True)(x), net(x).argmax(-1))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"outputs": ["z"]}, "the model's outputs are"),
        ({"outputs": "y"}, "give a list"),
        ({"rounding": "exact"}, "'hidden' or 'fast'"),
    ],
)
def test_a_wrong_option_is_named(options, message):
    with pytest.raises(obliq.InputError, match=message):
        obliq.compile(TWO_HEADS, X, **options)


def test_rounding_is_hidden_unless_asked_and_convert_prices_the_other(tmp_path):
    onnx.save(tiny.mlp_model(), tmp_path / "m.onnx")
    for rounding, other, flags in (("hidden", "fast", []), ("fast", "hidden", ["--rounding=fast"])):
        done = cli("convert", tmp_path / "m.onnx", "-o", tmp_path / "b", "--range=x=-1,1", *flags)
        assert f"Rounding is {rounding}" in done.stderr
        assert f"With --rounding {other} a query would move" in done.stderr
        report = json.loads(cli("inspect", tmp_path / "b", "--json").stdout)
        assert report["rounding"] == rounding and report["revealed_bits"] > 0


@pytest.mark.parametrize(("index", "step"), [("Add(i, b)", "read"), ("Identity(i)", "pick")])
def test_a_plan_with_unchecked_messages_says_that_it_has_no_bound(index, step):
    body = f"h = Mul(x, a) j = {index} y = Gather(h, j)"
    text = f"(float[65536] x, int64[1] i) => (float[1] y) {{ {body} }}"
    inputs = {"x": normal(65536), "i": np.array([3])}
    report = obliq.compile(model(text, a=normal(65536), b=np.array([1])), inputs).report()
    assert report.unbounded_by == [step]
    assert "There is no bound" in str(report)
    assert "learns at most" in str(obliq.compile(TWO_HEADS, X).report())


def test_an_output_that_is_withheld_discloses_nothing():
    proto = model(
        "(float[4,8] x) => (float[4,8] y, float[4,3] z) { y = Relu(x) z = Gather<axis=1>(x, i) }",
        i=np.array([5, 0, 7]),
    )
    with pytest.warns(obliq.DisclosureWarning):
        assert obliq.compile(proto, X).report().public_values
    assert not obliq.compile(proto, X, outputs=["y"]).report().public_values
