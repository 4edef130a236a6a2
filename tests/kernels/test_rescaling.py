import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from obliq import _kernels

from .sketch import HOLDERS, ROUNDINGS, Sketch, draw, edges, signed


def assert_rounded(quotients, values, shift, ring=64):
    """Each is the floor or the ceiling, so exact for a multiple."""
    floor, ceiling = signed(values >> shift, ring), signed(-(-values >> shift), ring)
    assert ((quotients == floor) | (quotients == ceiling)).all()


def rescaled(values, shift, bits, ring, seed=0, hidden=0, **sharing):
    s, form = Sketch(seed), (len(values), ring)
    x = s.value(values, bits, **sharing)
    return s.reveal(s.emit("rescale", [x], form, shift=shift, bits=bits, hidden=hidden))


def in_range(values, shift, bits):
    return np.clip(values, -(2 ** (bits - 2)), 2 ** (bits - 2) - 2**shift)


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize(
    ("shift", "bits", "ring"), [(0, 2, 64), (0, 63, 64), (7, 30, 24), (12, 64, 64), (62, 64, 64)]
)
@ROUNDINGS
def test_rescale_at_the_edges(evaluate, shift, bits, ring, holder, hidden):
    values = np.repeat(in_range(edges(bits), shift, bits), 8)
    s = rescaled(values, shift, bits, ring, hidden=hidden, holder=holder)
    assert_rounded(evaluate(s)[0], values, shift)


@ROUNDINGS
def test_rescale_for_every_pair_of_shares(parties, hidden):
    values, shares = (grid.ravel() for grid in np.mgrid[-64:57, :256])
    s = rescaled(values, 3, 8, 20, hidden=hidden, server_share=shares)
    assert_rounded(parties.query(s)[0], values, 3)


@settings(max_examples=60)
@given(data=st.data(), bits=st.integers(2, 63), size=st.integers(1, 1200), hidden=st.integers(0, 1))
def test_rescale_in_any_format(evaluate, data, bits, size, hidden):
    shift = data.draw(st.integers(0, bits - 2))
    ring = data.draw(st.integers(bits - shift + 1, 64))
    values = in_range(draw(np.random.default_rng(size), bits - 1, size), shift, bits)
    assert_rounded(evaluate(rescaled(values, shift, bits, ring, size, hidden))[0], values, shift)


def test_rescale_bounds_its_result_even_out_of_range(evaluate):
    """Range checks rest on this."""
    values = np.repeat(np.arange(-512, 512), 64)
    assert np.abs(evaluate(rescaled(values, 3, 10, 40))[0]).max() <= 3 * 2 ** (10 - 2 - 3)


def test_ten_million_rescalings_have_no_large_error(parties):
    """The values fill the ring, so a truncation without the wrap term would fail very often."""
    rng = np.random.default_rng(1)
    s = rescaled(np.zeros(10**6), 9, 24, 40)
    schedule = s.schedule()
    model = _kernels.EncodedWeights(schedule, s.weights)
    for _ in range(10):
        values = in_range(draw(rng, 23, 10**6), 9, 24)
        stocks = parties.prepare(schedule, model)
        assert_rounded(parties.run(schedule, stocks, [values - s.weights[0]])[0], values, 9)


@pytest.mark.parametrize("op", ["truncate", "rescale"])
@pytest.mark.parametrize("share", [None, 0, 3], ids=["random", "zero", "a weight"])
@ROUNDINGS
def test_rounding_has_no_bias(evaluate, op, share, hidden):
    s, size = Sketch(), 2**16
    x = s.value(np.full(size, -61), 20, server_share=share)
    options = {"bits": 20} if op == "rescale" else {}
    s.reveal(s.emit(op, [x], (size, 30 if options else 16), shift=4, hidden=hidden, **options))
    # By Hoeffding's inequality a fair rounding misses this with probability below 1e-12.
    assert abs(evaluate(s)[0].mean() + 61 / 16) < 0.015


@pytest.mark.parametrize(("shift", "ring"), [(0, 64), (5, 20), (19, 20), (20, 64), (62, 64)])
@ROUNDINGS
def test_truncate(evaluate, shift, ring, hidden):
    s, values = Sketch(), np.repeat(edges(ring)[1:], 8)
    form = (values.size, ring - shift)
    s.reveal(s.emit("truncate", [s.value(values, ring)], form, shift=shift, hidden=hidden))
    assert_rounded(evaluate(s)[0], values, shift, ring - shift)


@pytest.mark.parametrize("holder", ["client", "server"])
@pytest.mark.parametrize("ring", [16, 64])
def test_a_sole_holder_truncates_to_the_nearest_in_any_ring(evaluate, holder, ring):
    s, values = Sketch(), np.arange(-100, 100)
    s.reveal(s.emit("truncate", [s.value(values % 2**20, 20, holder)], (200, ring), shift=4))
    assert_array_equal(evaluate(s)[0], np.ceil(values / 16 - 0.5))
