import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, basic_indices
from numpy.testing import assert_array_equal

from .sketch import HOLDERS, Sketch, draw, edges, signed


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize("ring", [1, 7, 33, 64])
def test_a_value_is_revealed_as_it_entered(evaluate, ring, holder):
    s = Sketch()
    s.reveal(s.value(edges(ring), ring, holder))
    assert_array_equal(evaluate(s)[0], edges(ring))


@pytest.mark.parametrize("client", [0, 1])
@pytest.mark.parametrize("values", [[-5], [1, -(2**63), 2**63 - 1]])
def test_constant(evaluate, values, client):
    s = Sketch()
    s.reveal(s.emit("constant", [], (3, 64), values=values, client=client))
    assert_array_equal(evaluate(s)[0], np.broadcast_to(values, 3))


def test_a_narrow_weight_keeps_its_sign(evaluate):
    s = Sketch()
    s.reveal(s.emit("weight", [], (edges(16).size, 40), index=s.weight(edges(16))))
    assert_array_equal(evaluate(s)[0], edges(16))


def test_one_hot_counts_negative_ids_from_the_end(evaluate):
    s, ids = Sketch(), [0, 4, 2, 2, -1, -5]
    s.reveal(s.emit("one_hot", [s.value(ids, 8, "client")], (30, 8), classes=5))
    assert_array_equal(evaluate(s)[0], np.eye(5)[ids].ravel())


@pytest.mark.parametrize("ring", [1, 20, 64])
def test_elementwise_maps_wrap_in_their_ring(evaluate, ring):
    s = Sketch()
    a, b, factors = draw(s.rng, 64, (3, 101))
    x, y, form = s.value(a, ring), s.value(b, ring), (101, ring)
    s.reveal(
        s.emit("add", [x, y], form),
        s.emit("sub", [x, y], form),
        s.emit("scale", [x], form, values=[-3]),
        s.emit("scale", [x], form, values=factors.tolist()),
    )
    assert_array_equal(evaluate(s), signed([a + b, a - b, -3 * a, a * factors], ring))


def test_scaling_by_a_power_of_two_widens_the_ring(evaluate):
    s = Sketch()
    s.reveal(s.emit("scale", [s.value(edges(12), 12)], (edges(12).size, 17), values=[32]))
    assert_array_equal(evaluate(s)[0], 32 * edges(12))


@settings(max_examples=40)
@given(data=st.data(), shape=array_shapes(max_dims=4, max_side=5))
def test_view_matches_numpy_slices_and_transposes(evaluate, data, shape):
    s = Sketch()
    values = draw(s.rng, 64, shape)
    index = data.draw(basic_indices(shape, min_dims=1).filter(lambda i: values[i].size))
    view = values[index].transpose(data.draw(st.permutations(range(values[index].ndim))))
    layout = {
        "shape": list(view.shape),
        "strides": [stride // 8 for stride in view.strides],
        "offset": (view.ctypes.data - values.ctypes.data) // 8,
    }
    s.reveal(s.emit("view", [s.value(values)], (view.size, 64), **layout))
    assert_array_equal(evaluate(s)[0], view.ravel())


@settings(max_examples=30)
@given(shape=array_shapes(min_dims=3, max_dims=3, max_side=9), seed=st.integers(0, 2**32))
def test_take_sum_and_concat(evaluate, shape, seed):
    s, (outer, length, inner) = Sketch(seed), shape
    values, other = draw(s.rng, 64, shape), draw(s.rng, 64, (outer, 2))
    picks = s.rng.integers(0, length, 5)
    x, axes = s.value(values), {"outer": outer, "length": length, "inner": inner}
    s.reveal(
        s.emit("take", [x], (outer * 5 * inner, 64), indices=picks.tolist(), **axes),
        s.emit("sum", [x], (outer * inner, 64), **axes),
        s.emit("concat", [x, s.value(other), x], (2 * values.size + other.size, 64), outer=outer),
    )
    flat = values.reshape(outer, -1)
    expected = [values[:, picks], values.sum(1), np.hstack([flat, other, flat])]
    for actual, wanted in zip(evaluate(s), expected, strict=True):
        assert_array_equal(actual, wanted.ravel())


@pytest.mark.parametrize("size", [1, 513])
@pytest.mark.parametrize("stray", [0, 1, 2**12, 2**13])
def test_digest_is_zero_exactly_when_all_low_bits_are(evaluate, size, stray):
    s = Sketch()
    values = np.append(draw(s.rng, 20, size - 1) << 13, stray)
    s.reveal(s.emit("digest", [s.value(values)], (1, 64), bits=13))
    assert (evaluate(s)[0] == 0) == (stray % 2**13 == 0)


def test_two_digests_of_the_same_shares_do_not_cancel(parties):
    s = Sketch()
    x = s.value([0, 1, 0])
    s.reveal(s.emit("sub", [s.emit("digest", [x], (1, 64), bits=8) for _ in range(2)], (1, 64)))
    assert parties.query(s)[0] != 0


@pytest.mark.parametrize("inner", [1, 3, 70])
def test_each_row_has_a_digest_of_its_own(evaluate, inner):
    values = np.full((2, 5, inner), 1 << 13)
    values[0, 1, -1] += 1
    values[1, 4, 0] += 1 << 12
    s = Sketch()
    s.reveal(s.emit("digest", [s.value(values.ravel())], (5, 64), bits=13, inner=inner))
    assert (evaluate(s)[0] != 0).tolist() == [False, True, False, False, True]
