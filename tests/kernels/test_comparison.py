import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from .sketch import HOLDERS, Sketch, draw, edges, signed


def check(evaluate, values, bits, **sharing):
    s = Sketch(bits)
    x, form = s.value(values, **sharing), (len(values), 1)
    s.reveal(s.emit("negative", [x], form, bits=bits), s.emit("is_zero", [x], form, bits=bits))
    negative, zero = evaluate(s)
    assert_array_equal(negative != 0, signed(values, bits) < 0)
    assert_array_equal(zero != 0, signed(values, bits) == 0)


@pytest.mark.parametrize("bits", range(1, 65))
def test_every_width_at_its_edges(evaluate, bits):
    check(evaluate, np.repeat(edges(min(bits + 1, 64)), 4), bits)


@pytest.mark.parametrize("holder", HOLDERS)
def test_either_party_may_hold_the_value(evaluate, holder):
    check(evaluate, edges(32), 32, holder=holder)


@pytest.mark.parametrize("bits", [5, 6, 9])
def test_every_pair_of_shares(parties, bits):
    values, shares = (grid.ravel() for grid in np.indices((2**bits, 2**bits)))
    check(parties.query, values, bits, server_share=shares)


@pytest.mark.parametrize("bits", [13, 37, 64])
def test_carries_that_run_through_many_blocks(parties, bits):
    """Random shares almost never pass a carry on for long."""
    values, shares = (grid.ravel() for grid in np.meshgrid(edges(bits)[::3], edges(bits)))
    check(parties.query, values, bits, server_share=shares)


@settings(max_examples=25)
@given(bits=st.integers(1, 64), size=st.integers(1, 3000))
def test_any_width_and_size(evaluate, bits, size):
    rng = np.random.default_rng(size)
    check(evaluate, draw(rng, 64, size) << rng.integers(0, 64, size), bits)
