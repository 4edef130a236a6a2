import numpy as np
import pytest
from obliq import RangeError
from support.graphs import Compiled, shared

RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize("width", [1, 2, 7, 100, 500])
@pytest.mark.parametrize("scale", [0.01, 3, 200])
def test_softmax(width, scale):
    x = np.random.default_rng(width).normal(size=(4, width)) * scale
    model = Compiled(lambda b, x: b.softmax(b.add(x, b.constant(1.0, public=False))), [x])
    for rows in (x, np.zeros_like(x), -np.abs(x)):
        assert np.abs(model.run(rows) - model.expected(rows)).max() < 0.005


@pytest.mark.parametrize("empty_rows", ["uniform", "zero"])
def test_softmax_with_a_secret_mask(empty_rows):
    x = RANDOM.normal(size=(4, 9)) * 3
    x[2] = np.abs(x[2]) + 1
    model = Compiled(lambda b, x: b.softmax(shared(b, x), b.less(x, 1.0), empty_rows), [x])
    assert np.abs(model.run(x) - model.expected(x)).max() < 0.005


@pytest.mark.parametrize("tokens", [8, 300])
def test_a_public_mask_does_not_bloat_the_plan(tokens):
    x, causal = RANDOM.normal(size=(tokens, tokens)), np.tri(tokens, dtype=bool)
    model = Compiled(
        lambda b, x: b.softmax(b.broadcast(x, (2, *x.shape)), b.constant(causal, public=True)), [x]
    )
    longest = max(np.size(i.attributes.get("values", 0)) for i in model.plan.instructions)
    assert longest <= max(causal.size, 2**16)
    assert np.abs(model.run(x) - model.expected(x)).max() < 0.005


@pytest.mark.parametrize("center", [False, True])
@pytest.mark.parametrize("width", [3, 48, 400])
@pytest.mark.parametrize("scale", [1e-3, 1e3])
def test_normalize(center, width, scale):
    x = (np.random.default_rng(width).normal(size=(3, width)) + 2) * scale
    model = Compiled(lambda b, x: b.normalize(shared(b, x), 1e-12, center), [x])
    spike = np.zeros_like(x)
    spike[:, 0] = model.plan.inputs[0].high
    for rows in (x, spike):
        wanted = model.expected(rows)
        assert np.abs(model.run(rows) - wanted).max() < 0.005 * np.abs(wanted).max()


def test_a_row_too_flat_for_its_format_is_an_error():
    x = RANDOM.normal(size=(3, 48))
    model = Compiled(lambda b, x: b.normalize(shared(b, x), 1e-12, True), [x])
    with pytest.raises(RangeError):
        model.run(x / 1e4)


def test_a_row_of_zeros_passes_where_calibration_saw_one():
    x = RANDOM.normal(size=(3, 48))
    x[1] = 0
    model = Compiled(lambda b, x: b.normalize(shared(b, x), 1e-24, False), [x])
    np.testing.assert_allclose(model.run(x), model.expected(x), atol=0.01)


@pytest.mark.parametrize("center", [False, True])
@pytest.mark.parametrize("rounding", ["fast", "hidden"])
def test_ordinary_rows_beside_one_with_a_massive_entry(center, rounding):
    """As in a language model, whose first token has an entry ten thousand times the others."""
    samples = np.random.default_rng(1).normal(size=(8, 4, 576)) * 4
    samples[0, 0, 7] = 30_000
    model = Compiled(
        lambda b, x: b.normalize(shared(b, x), 1e-5, center), samples, rounding=rounding
    )
    for rows in (samples[0], samples[1] / 2):
        assert np.abs(model.run(rows) - model.expected(rows)).max() < 0.03
