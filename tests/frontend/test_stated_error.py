"""The stated error is true, and a miss is heard."""

from contextlib import suppress

import numpy as np
import obliq
import onnx
import pytest
import torch
from obliq.compiler import accuracy
from obliq.frontend.onnx_source import OnnxSource
from support.accuracy import compile_and_listen, compile_quietly
from support.onnx_models import float_outputs, model, normal
from support.servers import cli
from support.torch_zoo import Formula
from torch import nn

MLP = model(
    "(float[N,4] x) => (float[N,2] y) { h = MatMul(x, v) r = Tanh(h) y = MatMul(r, w) }",
    v=normal(4, 8),
    w=normal(8, 2),
)


def late_small_samples():
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(8, 8, bias=False), nn.LayerNorm(8)).eval()
    rows = torch.randn(220, 1, 8)
    rows[200:] /= 100
    return module, rows


def errors_of(program, module, rows):
    found = [program.simulate(row).outputs["output"] for row in rows]
    return np.abs(found - module(rows).detach().numpy())


def test_the_last_samples_count_too():
    module, rows = late_small_samples()
    program, _ = compile_and_listen(module, rows[0], calibration=rows[1:])
    errors = errors_of(program, module, rows)
    assert program.error["output"] == pytest.approx(errors.max(), rel=1e-3)
    assert "measured on all 220 samples" in str(program.report())


def test_a_subset_is_named_and_holds_the_extremes(monkeypatch, tmp_path):
    monkeypatch.setattr(accuracy, "_ENTRIES_TO_SIMULATE", 1)
    module, rows = late_small_samples()
    program, _ = compile_and_listen(module, rows[0], calibration=rows[1:])
    errors = errors_of(program, module, rows)
    assert program.error["output"] > 3 * errors[:200].max()
    program.save(tmp_path)
    report = obliq.load(tmp_path).report()
    assert report.to_dict()["accuracy"]["measured"] <= 64
    assert "of 220 samples, a subset picked for spread" in str(report)


def test_a_tolerance_is_met_or_missed_aloud():
    x = normal(64, 4)
    for tolerance in (0.05, 0.005, 0.0002):
        found = compile_quietly(MLP, x, tolerance=tolerance).simulate(x).outputs["y"]
        expected = float_outputs(MLP, {"x": x})["y"]
        assert (np.abs(found - expected).max(0) <= 1.2 * tolerance * np.abs(expected).max(0)).all()
    with pytest.warns(
        obliq.AccuracyWarning, match=r"'y' is .* in column \d; the tolerance is 1e-07%"
    ):
        obliq.compile(MLP, x, tolerance=1e-9)


def test_changed_labels_are_counted():
    def forward(layer, x):
        scores = layer(x).tanh()
        return scores[:, 0] < scores[:, 1]

    torch.manual_seed(0)
    module = Formula(forward, nn.Linear(4, 2, bias=False)).eval()
    module.parts[0].weight.data = torch.eye(2, 4)
    rows = torch.randn(400, 4)
    rows[:16, 1] = rows[:16, 0] * (1 + 1e-6)
    program, (message, *_) = compile_and_listen(module, rows)
    share = np.mean(program.simulate(rows).outputs["output"] != module(rows).numpy())
    assert share > 0 and f"{100 * share:.3g}% changed" in message


@pytest.mark.parametrize("others", [0, 1])
@pytest.mark.parametrize("rows", [1, 2, 100])
def test_one_junk_entry_is_named(rows, others):
    example = others * normal(rows, 4)
    example[0, 1] = 1e6
    with pytest.warns(obliq.AccuracyWarning, match=r"holds 1e\+06"), suppress(obliq.ObliqError):
        obliq.compile(MLP, example)


def test_ordinary_samples_are_not_junk():
    for example in (np.eye(4)[:1], np.zeros((4, 4)), np.exp(normal(500, 4)), normal(1, 4)):
        compile_quietly(MLP, example)


def test_the_command_line_shows_the_warning(tmp_path):
    onnx.save(MLP, tmp_path / "m.onnx")
    done = cli("convert", tmp_path / "m.onnx", "-o", tmp_path / "b", "--tolerance", "1e-9")
    assert "warning: On the calibration data the compiled model misses" in done.stderr


def test_a_model_that_nothing_can_run_is_said_to_be_unchecked(monkeypatch):
    monkeypatch.setattr(OnnxSource, "float_outputs", lambda *_: None)
    assert compile_quietly(MLP, normal(2, 4)).error["y"] > 0
    monkeypatch.setattr(OnnxSource, "second_opinion", lambda *_: None)
    with pytest.warns(obliq.AccuracyWarning, match="unchecked"):
        obliq.compile(MLP, normal(2, 4))
