import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from .sketch import HOLDERS, Sketch, draw, edges, signed


@pytest.mark.parametrize(
    ("index_bits", "outputs"), [(1, 64), (2, 1), (3, 9), (5, 2), (6, 3), (7, 3), (9, 8), (12, 2)]
)
def test_flute_reads_every_entry(evaluate, index_bits, outputs):
    s, size = Sketch(), 2**index_bits + 3
    table, indices = draw(s.rng, 64, 2**index_bits), np.arange(size) % 2**index_bits
    bits = [s.value(indices >> place, 1) for place in range(index_bits)]
    results = s.emit("flute", bits, *[(size, 1)] * outputs, table=table.tolist())
    s.reveal(*np.atleast_1d(results).tolist())
    expected = [table[indices] >> place & 1 for place in range(outputs)]
    assert_array_equal(np.array(evaluate(s)) & 1, expected)


def check_spline(evaluate, values, shift, cell_bits, top_bits, degree, ring, **sharing):
    """The result is that of the value's own cell or, value and flags alike, of the one below."""
    s, size = Sketch(len(values)), len(values)
    pieces = draw(s.rng, 64, (degree + 1, 2**cell_bits))
    results = s.emit(
        "spline",
        [s.value(values, shift + cell_bits + top_bits, **sharing)],
        *[(size, ring), (size, 1), (size, 1)][: 3 if top_bits else 1],
        shift=shift,
        cell_bits=cell_bits,
        top_bits=top_bits,
        degree=degree,
        coefficients=pieces.ravel().tolist(),
    )
    actual = evaluate(s.reveal(*np.atleast_1d(results).tolist()))

    def matches(cell):
        distance = values - (cell << shift)
        value = sum(row[cell % 2**cell_bits] * distance**power for power, row in enumerate(pieces))
        right = (actual[0] == signed(value, ring)) & (distance <= 2 * (2**shift - 1))
        if top_bits:
            top = signed(cell >> cell_bits, top_bits)
            right &= ((actual[1] != 0) == (top < 0)) & ((actual[2] != 0) == (top == 0))
        return right

    assert (matches(values >> shift) | matches((values >> shift) - 1)).all()


@pytest.mark.parametrize("cell_bits", range(1, 13))
def test_rotl_reads_every_entry(evaluate, cell_bits):
    check_spline(evaluate, np.arange(2**cell_bits + 3), 0, cell_bits, 0, 0, 64)


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize("degree", range(4))
def test_spline_at_the_edges(evaluate, degree, holder):
    check_spline(evaluate, np.repeat(edges(18), 8), 7, 5, 6, degree, 37, holder=holder)


def test_spline_for_every_pair_of_shares(parties):
    values, shares = (grid.ravel() for grid in np.indices((128, 128)))
    check_spline(parties.query, values, 2, 3, 2, 2, 16, server_share=shares)


@settings(max_examples=40)
@given(
    data=st.data(),
    shift=st.integers(0, 32),
    cell_bits=st.integers(1, 9),
    top_bits=st.integers(0, 8),
    size=st.integers(1, 700),
)
def test_spline_in_any_format(evaluate, data, shift, cell_bits, top_bits, size):
    degree = data.draw(st.integers(0, 3 if shift else 0))
    ring = data.draw(st.integers(max(shift, 2), 64))
    values = draw(np.random.default_rng(size), shift + cell_bits + min(top_bits, 2), size)
    check_spline(evaluate, values, shift, cell_bits, top_bits, degree, ring)
