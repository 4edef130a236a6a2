import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from obliq import _kernels

from .sketch import HOLDERS, Sketch, draw, edges, signed

HOLDER_PAIRS = list(itertools.product(HOLDERS, repeat=2))
SHAPES = st.tuples(st.integers(1, 3), st.integers(1, 70), st.integers(1, 300), st.integers(1, 70))


@pytest.mark.parametrize(("first", "second"), HOLDER_PAIRS)
@pytest.mark.parametrize("ring", [1, 23, 64])
def test_select(evaluate, ring, first, second):
    s = Sketch()
    bits, values = (grid.ravel() for grid in np.meshgrid([0, 1] * 4, edges(ring)))
    operands = [s.value(bits, 1, first), s.value(values, ring, second)]
    s.reveal(s.emit("select", operands, (bits.size, ring)))
    assert_array_equal(evaluate(s)[0], bits * values)


@pytest.mark.parametrize(("first", "second"), HOLDER_PAIRS)
@pytest.mark.parametrize("bits", [[0], [1], [1, 0, 0, 1, 1]])
def test_select_of_whole_rows(evaluate, bits, first, second):
    s = Sketch()
    rows = np.tile(edges(40), (len(bits), 9))
    operands = [s.value(np.array(bits), 1, first), s.value(rows, 40, second)]
    s.reveal(s.emit("select", operands, (rows.size, 40)))
    assert_array_equal(evaluate(s)[0], (np.array(bits)[:, None] * rows).ravel())


def check_multiply(evaluate, factors, rows, bits, ring, first="both", second="both"):
    s = Sketch()
    operands = [s.value(factors, bits, first), s.value(rows, ring, second)]
    s.reveal(s.emit("multiply", operands, (rows.size, ring), bits=bits))
    assert_array_equal(evaluate(s)[0], signed(factors[:, None] * rows, ring).ravel())


@pytest.mark.parametrize(("first", "second"), HOLDER_PAIRS)
@pytest.mark.parametrize("ring", [1, 21, 64])
def test_multiply_at_the_edges(evaluate, ring, first, second):
    bits = ring if first == "both" else min(ring, 9)
    rows = np.tile(edges(ring)[::9], (edges(bits).size, 1))
    check_multiply(evaluate, edges(bits), rows, bits, ring, first, second)


@settings(max_examples=25)
@given(ring=st.integers(1, 64), count=st.integers(1, 600), width=st.sampled_from([1, 1, 2, 3, 33]))
def test_multiply_in_any_format(evaluate, ring, count, width):
    rng = np.random.default_rng(count)
    check_multiply(evaluate, draw(rng, ring, count), draw(rng, ring, (count, width)), ring, ring)


def check_matrices(evaluate, op, left, right, ring, first="both", second="both"):
    s, (batch, rows, inner), columns = Sketch(), left.shape, right.shape[2]
    shape = {"batch": batch, "rows": rows, "inner": inner, "columns": columns}
    operands = [s.value(left, ring, first)]
    if op == "linear":
        shape["weight"] = s.weight(right)
    else:
        operands.append(s.value(right, ring, second))
    s.reveal(s.emit(op, operands, (batch * rows * columns, ring), **shape))
    assert_array_equal(evaluate(s)[0], signed(left @ right, ring).ravel())


@pytest.mark.parametrize("ring", [1, 16, 37, 52, 53, 56])
@pytest.mark.parametrize("weight", [-(2**15), 0, 2**15 - 1])
def test_linear_with_extreme_weights(evaluate, ring, weight):
    """The largest weights make the most noise."""
    left = np.resize(edges(ring), (1, 32, 768))
    check_matrices(evaluate, "linear", left, np.full((1, 768, 40), weight), ring)


def wide_linear(left, weights, bits, ring):
    s, (rows, inner), columns = Sketch(), left.shape, weights.shape[1]
    shape = {"batch": 1, "rows": rows, "inner": inner, "columns": columns, "weight_bits": bits}
    index = s.weight(weights, np.int64)
    return s.reveal(
        s.emit("linear", [s.value(left, ring)], (rows * columns, ring), weight=index, **shape)
    )


@pytest.mark.parametrize(
    ("bits", "ring"), [(17, 30), (20, 42), (31, 45), (32, 45), (48, 56), (64, 56)]
)
def test_linear_with_wide_weights(evaluate, bits, ring):
    left = np.resize(edges(ring), (32, 300))
    for weights in (np.resize(edges(bits), (300, 9)), np.full((300, 9), -(2 ** (bits - 1)))):
        (found,) = evaluate(wide_linear(left, weights, bits, ring))
        assert_array_equal(found, signed(left @ weights, ring).ravel())


def test_a_weight_beyond_its_stated_width_is_refused():
    with pytest.raises(_kernels.PlanError, match="wider than the plan"):
        wide_linear(np.ones((1, 1)), np.array([[2**19]]), 20, 40).simulate()


@pytest.mark.parametrize("op", ["linear", "matmul"])
@pytest.mark.parametrize(
    "shape", [(1, 1, 1, 1), (1, 9001, 1, 1), (1, 1, 9001, 1), (1, 1, 1, 9001), (40, 2, 3, 2)]
)
def test_long_thin_matrices(evaluate, op, shape):
    rng, (batch, rows, inner, columns) = np.random.default_rng(0), shape
    left, right = draw(rng, 40, (batch, rows, inner)), draw(rng, 16, (batch, inner, columns))
    check_matrices(evaluate, op, left, right, 40)


@pytest.mark.parametrize(("first", "second"), HOLDER_PAIRS)
def test_either_party_may_hold_a_matrix(evaluate, first, second):
    left, right = np.resize(edges(30), (2, 5, 17)), np.resize(edges(16), (2, 17, 3))
    for op in ("linear", "matmul"):
        check_matrices(evaluate, op, left, right, 30, first, second)


@pytest.mark.parametrize("op", ["linear", "matmul"])
@settings(max_examples=25)
@given(shape=SHAPES, ring=st.integers(1, 56))
def test_matrices_of_any_shape(evaluate, op, shape, ring):
    rng, (batch, rows, inner, columns) = np.random.default_rng(shape), shape
    right = draw(rng, 16 if op == "linear" else ring, (batch, inner, columns))
    check_matrices(evaluate, op, draw(rng, ring, (batch, rows, inner)), right, ring)


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize(
    ("rows", "inner", "ring"),
    [(1, 1, 8), (5, 768, 46), (6, 768, 38), (2, 1024, 56), (4, 257, 9), (2, 9000, 56)],
)
def test_squares(evaluate, rows, inner, ring, holder):
    s, values = Sketch(), np.resize(edges(ring), (rows, inner))
    values[:, 0] = np.arange(rows)
    s.reveal(s.emit("squares", [s.value(values, ring, holder)], (rows, ring), inner=inner))
    assert_array_equal(evaluate(s)[0], signed((values * values).sum(1), ring))


def test_a_long_product_of_extreme_weights_in_the_smallest_ring(parties):
    """There the rounding of the encoding has a mean, which adds up over weights of one sign."""
    inner, s = 900_001, Sketch()
    weight = s.weight(np.full(inner * 16, 32767))
    shape = {"batch": 1, "rows": 1, "inner": inner, "columns": 16}
    s.reveal(s.emit("linear", [s.value(np.ones(inner), 1)], (16, 1), weight=weight, **shape))
    assert (parties.query(s)[0] != 0).all()
