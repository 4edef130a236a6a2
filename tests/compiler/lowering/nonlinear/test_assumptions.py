"""Each assumed bound is turned into a range check, which the simulator must pass."""

import numpy as np
import pytest
from obliq import RangeError
from obliq.compiler.calibration import calibrate
from obliq.compiler.lowering import lower
from obliq.compiler.lowering.nonlinear import normalization, softmax
from obliq.compiler.settings import Settings
from obliq.ir.builder import Builder
from obliq.ir.graph import Graph, Origin, Output
from obliq.plan.simulator import simulate
from support.graphs import secret

ROWS = 8
# The coarsest settings that the compiler tries, and a fine one.
PRECISIONS = [(10, "lan", 0), (12, "wan", 2), (15, "lan", 0)]


def hard_rows(width):
    """Ties, one winner over many equal losers at each distance, ramps, and noise."""
    random = np.random.default_rng(width)
    for gap in np.arange(0, 20, 0.7):
        rows = np.zeros((ROWS, width)) + random.uniform(-1, 1, (ROWS, 1))
        rows[:, 0] += gap
        yield rows
    yield np.tile(np.linspace(-20, 20, width), (ROWS, 1))
    for deviation in (0.01, 0.3, 3):
        yield random.normal(0, deviation, (ROWS, width))


def simulate_with_checks(make, inputs, precision=10, link="lan", slack=0):
    inputs = [{"x": np.asarray(x, np.float32)} for x in inputs]
    b = Builder(Origin("test", "Test"))
    x = b.input("x", inputs[0]["x"].shape, "float32")
    graph = Graph((x,), (Output("y", make(b, b.add(x, secret(b, 0.1))), "float32"),))
    calibration = calibrate(graph, inputs, {})
    settings = Settings(link)
    plan, weights = lower(graph, calibration, precision, settings, slack, check_assumptions=True)
    return [simulate(plan, weights, sample)["y"] for sample in inputs]


@pytest.mark.parametrize("settings", PRECISIONS)
@pytest.mark.parametrize("width", [1, 2, 33, 4096])
def test_softmax(width, settings):
    for y in simulate_with_checks(Builder.softmax, hard_rows(width), *settings):
        np.testing.assert_allclose(y.sum(-1), 1, atol=0.02)


@pytest.mark.parametrize("settings", PRECISIONS)
@pytest.mark.parametrize("center", [False, True])
@pytest.mark.parametrize("width", [2, 33, 768])
def test_normalize(width, center, settings):
    rows = list(hard_rows(width))[1:-3]
    for y in simulate_with_checks(lambda b, x: b.normalize(x, 1e-5, center), rows, *settings):
        assert np.abs(y).max() > 0.9


@pytest.mark.parametrize(
    ("constant", "value"),
    [
        ("_LARGEST_SHIFTED_SCORE", 0.0),
        ("_MOST_FOR_EACH_TERM", 0.9),
        ("_PROBABILITY_ERROR", -0.01),
        ("_LARGEST_ROW_SUM", 0.99),
    ],
)
def test_a_false_assumption_about_softmax_is_caught(monkeypatch, constant, value):
    monkeypatch.setattr(softmax, constant, value)
    with pytest.raises(RangeError):
        simulate_with_checks(Builder.softmax, hard_rows(33))


def test_a_false_assumption_about_normalize_is_caught(monkeypatch):
    monkeypatch.setattr(normalization, "_SCALE_ERROR", -64)
    with pytest.raises(RangeError):
        simulate_with_checks(lambda b, x: b.normalize(x, 1e-5, False), list(hard_rows(33))[1:-3])
