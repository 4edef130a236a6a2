import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from obliq import _kernels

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


def signs(values, bits, shares, **attributes):
    s = Sketch()
    x = s.value(values, server_share=shares)
    return s.reveal(s.emit("negative", [x], (len(values), 1), bits=bits, **attributes))


@pytest.mark.parametrize("joined", [{}, *({"joined": n} for n in range(3, 8))], ids=str)
@pytest.mark.parametrize("block", [1, 2, 3, 4])
def test_any_blocks_pass_a_carry_through_all_of_them(parties, block, joined):
    for bits in 1, 2, 6, 13, 26:
        ends = edges(bits + 1)
        values, shares = (grid.ravel() for grid in np.meshgrid(ends[::3], ends))
        (found,) = parties.query(signs(values, bits, shares, block=block, **joined))
        assert_array_equal(found != 0, signed(values, bits) < 0)


@pytest.mark.parametrize(
    ("attributes", "rounds"),
    [({}, 4), ({"joined": 3}, 3), ({"joined": 6}, 2), ({"block": 2}, 5), ({"block": 1}, 6)],
)
def test_the_rounds_of_25_bits(attributes, rounds):
    assert signs([0], 25, 0, **attributes).schedule().costs[-2].rounds == rounds


@pytest.mark.parametrize("attributes", [{"block": 0}, {"block": 5}, {"joined": 2}, {"joined": 8}])
def test_other_blocks_are_refused(attributes):
    with pytest.raises(_kernels.PlanError, match="must be a number from"):
        signs([0], 25, 0, **attributes).schedule()
