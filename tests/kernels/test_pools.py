"""Products whose triples are made together, and the reply that a connection gets once."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from obliq import _kernels

from .parties import Parties, same_traffic
from .sketch import Sketch, draw, edges, signed
from .test_privacy import assert_uniform, recurring_pieces

MEMBERS = st.lists(
    st.tuples(st.integers(1, 3), st.integers(1, 40), st.integers(1, 40)), min_size=1, max_size=3
)
SHIFTS = st.sets(st.integers(1, 15), max_size=3).map(lambda later: [0, *sorted(later)])


@st.composite
def tiles(draw_from, rows=(1, 16, 32)):
    """With slots, and so few polynomials that a member takes several blocks and pages."""
    sizes = [draw_from(st.sampled_from(choices)) for choices in (rows, (1, 2, 8), (1, 4))]
    polynomials = [draw_from(st.integers(2, 6)) for _ in range(2)]
    return [4096, 4096 // int(np.prod(sizes)), *sizes, *polynomials]


def correlate(left, weights, shifts):
    rows = left.shape[1] - shifts[-1]
    return np.concatenate([left[:, at : at + rows] for at in shifts], -1) @ weights


def weight_pool(s, weights, rows, bits, tile, shifts=(0,)):
    shapes = [size for w in weights for size in (len(w), w.shape[1] // len(shifts), w.shape[2])]
    indices = [s.weight(w) for w in weights]
    s.emit(
        "pool",
        [],
        bits=bits,
        rows=rows,
        tile=tile,
        shapes=shapes,
        weights=indices,
        shifts=[*shifts],
    )


def pooled(s, operands, expected, ring, member=0, **attributes):
    sizes = {"pool": 0, "member": member, "rows": expected.shape[1]}
    s.reveal(s.emit("pooled", operands, (expected.size, ring), **sizes, **attributes))


@settings(max_examples=20)
@given(members=MEMBERS, rows=st.integers(1, 40), shifts=SHIFTS, data=st.data())
def test_exact_products_with_weights(evaluate, members, rows, shifts, data):
    s, tile = Sketch(rows), data.draw(tiles((16, 32) if shifts[-1] else (1, 16, 32)))
    weights = [draw(s.rng, 16, (b, len(shifts) * k, c)) for b, k, c in members]
    weight_pool(s, weights, rows, 40, tile, shifts)
    expected = []
    for member, (batch, inner, _) in enumerate(members):
        left = draw(s.rng, 14, (batch, rows + shifts[-1], inner))
        expected.append(correlate(left, weights[member], shifts))
        pooled(s, [s.value(left, 16)], expected[-1], 64, member, bits=[16])
    for found, wanted in zip(evaluate(s), expected, strict=True):
        assert_array_equal(found, wanted.ravel())


@settings(max_examples=15)
@given(members=MEMBERS, rows=st.integers(1, 40), tile=tiles())
def test_exact_products_of_shares(evaluate, members, rows, tile):
    s = Sketch(rows)
    s.emit("pool", [], bits=44, rows=rows, tile=tile, shapes=[x for m in members for x in m])
    expected = []
    for member, (batch, inner, columns) in enumerate(members):
        left, right = (
            draw(s.rng, 18, (batch, rows, inner)),
            draw(s.rng, 17, (batch, inner, columns)),
        )
        expected.append(left @ right)
        pooled(s, [s.value(left), s.value(right)], expected[-1], 50, member, bits=[20, 19])
    for found, wanted in zip(evaluate(s), expected, strict=True):
        assert_array_equal(found, wanted.ravel())


@pytest.mark.parametrize("bits", [44, 50, 56])
def test_exact_sums_of_squares(evaluate, bits):
    s, width = Sketch(), (bits - 10) // 2
    rows = np.resize(edges(width), (70, 1, 100))
    s.emit(
        "pool",
        [],
        bits=bits,
        rows=1,
        tile=[8192, 64, 1, 128, 1, 1, 1],
        shapes=[70, 100, 1],
        squares=1,
    )
    expected = (rows * rows).sum(-1, keepdims=True)
    pooled(s, [s.value(rows)], expected, 64, bits=[width + 2])
    assert_array_equal(evaluate(s)[0], expected.ravel())


@pytest.mark.parametrize("weight", [-(2**15), 0, 2**15 - 1])
@pytest.mark.parametrize(("bits", "degree"), [(36, 4096), (45, 4096), (56, 8192)])
def test_extreme_weights_and_the_edges_of_the_range(evaluate, weight, bits, degree):
    s, width = Sketch(), bits - 16 - 9
    left, weights = np.resize(edges(width), (1, 32, 256)), np.full((1, 256, 24), weight)
    weight_pool(s, [weights], 32, bits, [degree, degree // 64, 32, 2, 1, 32, 3])
    pooled(s, [s.value(left)], left @ weights, 64, bits=[width + 2])
    assert_array_equal(evaluate(s)[0], (left @ weights).ravel())


@settings(max_examples=15)
@given(member=MEMBERS, rows=st.integers(1, 40), shifts=SHIFTS, ring=st.integers(1, 40))
def test_a_convolution_without_slots_is_right_in_any_narrower_ring(
    evaluate, member, rows, shifts, ring
):
    s, (batch, inner, columns) = Sketch(rows), member[0]
    weights = draw(s.rng, 16, (batch, len(shifts) * inner, columns))
    options = {"weight_bits": 16, "both_query": False, "slots": False, "few_bytes": False}
    tile, _ = _kernels.costs.cheapest_tile(member[:1], rows=rows, bits=40, shifts=shifts, **options)
    weight_pool(s, [weights], rows, 40, list(tile), shifts)
    left = draw(s.rng, ring, (batch, rows + shifts[-1], inner))
    expected = correlate(left, weights, shifts)
    pooled(s, [s.value(left, ring)], expected, ring)
    assert_array_equal(evaluate(s)[0], signed(expected, ring).ravel())


TILE = [4096, 64, 32, 2, 1, 4, 4]


@pytest.mark.parametrize("ring", [30, 36])
def test_scaling_moves_a_value_by_at_most_one_and_without_bias(parties, ring):
    """Values that fill the ring make the error as likely as it can be."""
    s = Sketch()
    left = draw(s.rng, ring, (1, 512, 64))
    left[0, :8] = 0
    weight_pool(s, [np.eye(64)[None]], 512, 36, TILE)
    pooled(s, [s.value(left, ring)], left, ring)
    for found in (parties.query(s)[0], s.simulate()[0]):
        errors = signed(found - left.ravel(), ring)
        assert not errors[: 8 * 64].any()
        assert np.abs(errors).max() <= 1 and errors.any()
        assert abs(errors.sum()) < 8 * np.sqrt(np.count_nonzero(errors))


def test_scaled_shares_multiply_to_within_their_stated_error(parties):
    s = Sketch()
    left, right = draw(s.rng, 19, (20, 32, 8)), draw(s.rng, 19, (20, 8, 4))
    s.emit("pool", [], bits=42, rows=32, tile=TILE, shapes=[20, 8, 4])
    pooled(s, [s.value(left), s.value(right)], left @ right, 42)
    for found in (parties.query(s)[0], s.simulate()[0]):
        errors = np.abs(found - (left @ right).ravel())
        assert (errors <= 8 * 2**19 + 2**20).all()
        assert np.median(errors) <= 2**17


def two_uses(rows=(20, 12), stock=32, weight=3):
    s = Sketch()
    weights, lefts = np.full((2, 8, 4), weight), [draw(s.rng, 10, (2, n, 8)) for n in rows]
    weight_pool(s, [weights], stock, 36, TILE)
    for left in lefts:
        pooled(s, [s.value(left)], left @ weights, 36, bits=[12])
    return s, [(left @ weights).ravel() for left in lefts]


def test_the_uses_of_one_matrix_draw_from_one_stock(evaluate):
    s, expected = two_uses()
    for found, wanted in zip(evaluate(s), expected, strict=True):
        assert_array_equal(found, wanted)


def test_no_mask_can_serve_twice():
    with pytest.raises(_kernels.PlanError, match="rows to spare"):
        two_uses(rows=(20, 13))[0].schedule()
    # A convolution's rows overlap those of the next, unless its span is left between them.
    s, left = Sketch(), np.ones((1, 12, 1))
    weight_pool(s, [np.ones((1, 2, 1))], 21, 36, TILE, [0, 2])
    for _ in range(2):
        pooled(s, [s.value(left)], left[:, 2:], 36)
    with pytest.raises(_kernels.PlanError, match="rows to spare"):
        s.schedule()
    # The mask of a shared right factor serves once, however many rows there are.
    s, left = Sketch(), np.ones((1, 16, 1))
    s.emit("pool", [], bits=44, rows=32, tile=TILE, shapes=[1, 1, 1])
    pooled(s, [s.value(left), s.value([1])], left, 44)
    with pytest.raises(_kernels.PlanError, match="rows to spare"):
        s.schedule()


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"tile": [4096, 32, 32, 2, 1, 4, 4]}, "does not fit"),
        ({"tile": [2048, 32, 32, 2, 1, 4, 4]}, "does not fit"),
        ({"tile": [4096, 1, 24, 2, 1, 4, 4]}, "does not fit"),
        ({"tile": [4096, 64, 32, 2, 1, 2**28, 2**28]}, "does not fit"),
        ({"tile": [4096, 64]}, "seven sizes"),
        ({"bits": 50}, "no secure RLWE parameters"),
        ({"bits": 17}, "too small"),
        ({"shifts": [0, 32]}, "does not fit"),
        ({"shifts": [0, 2, 2]}, "rise from 0"),
        ({"shifts": [1]}, "rise from 0"),
        ({"shapes": [2, 8]}, "three sizes"),
        ({"weights": [0, 0]}, "each member has weights"),
        ({"squares": 1}, "one row and one column"),
    ],
)
def test_a_malformed_pool_is_refused(change, problem):
    s, _ = two_uses()
    s.instructions[0][3].update(change)
    with pytest.raises(_kernels.PlanError, match=problem):
        s.schedule()


def test_scaling_counts_as_rounding_by_shares():
    s, _ = two_uses()
    assert not any(cost.rounds_by_shares for cost in s.schedule().costs)
    next(step for step in s.instructions if step[0] == "pooled")[3].pop("bits")
    assert any(cost.rounds_by_shares for cost in s.schedule().costs)


def zeros_in_a_pool(rows=64, size=64, weight=0):
    s, left = Sketch(), np.zeros((1, rows, size), np.int64)
    weight_pool(s, [np.full((1, size, size), weight)], rows, 40, TILE)
    pooled(s, [s.value(left, server_share=0)], left, 40)
    return s


@pytest.mark.parametrize("weight", [0, -(2**15)])
def test_many_queries_on_one_reply_repeat_nothing(recorded, weight):
    s = zeros_in_a_pool(weight=weight)
    schedule = s.schedule()
    model = _kernels.EncodedWeights(schedule, s.weights)
    for _ in range(20):
        assert not recorded.run(schedule, recorded.prepare(schedule, model), s.inputs)[0].any()
    _, reply, *phases = recorded.transcripts
    assert same_traffic(reply, schedule.replies) and len(phases) == 40
    assert recurring_pieces([reply, *phases]) == 0
    carries = [phase.to_client[0][-1] for phase in phases[::2]]
    assert_uniform(np.frombuffer(b"".join(carries), np.uint8))
    assert_uniform(np.frombuffer(b"".join(x.to_server[0][0] for x in phases[1::2]), np.uint8))


def test_plans_with_the_same_weights_share_one_reply(recorded):
    first, second = zeros_in_a_pool(rows=64, weight=5), zeros_in_a_pool(rows=7, weight=5)
    second.weights[0] = first.weights[0]
    second.inputs[0] = np.ones_like(second.inputs[0])
    schedules = first.schedule(), second.schedule()
    one = _kernels.EncodedWeights(schedules[0], first.weights)
    other = _kernels.EncodedWeights(schedules[1], second.weights, [one])
    recorded.prepare(schedules[0], one)
    stocks = recorded.prepare(schedules[1], other)
    assert recorded.transcripts[-2].sizes() == [{0: [0, 0]}, {0: [16, 0]}]
    assert np.abs(recorded.run(schedules[1], stocks, second.inputs)[0] - 5 * 64).max() <= 6


def test_each_encoding_has_a_reply_of_its_own():
    s, replies = zeros_in_a_pool(), []
    for _ in range(2):
        with Parties(record=True) as parties:
            parties.setup().query(s)
            replies.append(parties.transcripts[1])
    assert recurring_pieces(replies) == 0


def test_a_connection_keeps_the_weights_whose_reply_it_has(parties):
    s = zeros_in_a_pool()
    schedule = s.schedule()
    parties.prepare(schedule, _kernels.EncodedWeights(schedule, s.weights))
    with pytest.raises(_kernels.PlanError, match="other weights"):
        parties.server.prepare(schedule, _kernels.EncodedWeights(schedule, s.weights))


def test_narrow_and_wide_weights_share_a_pool(evaluate):
    s = Sketch()
    weights = [draw(s.rng, bits, (1, 8, 4)) for bits in (16, 24)]
    indices = [s.weight(weights[0]), s.weight(weights[1], np.int64)]
    s.emit(
        "pool",
        [],
        bits=44,
        rows=5,
        tile=TILE,
        shapes=[1, 8, 4] * 2,
        weights=indices,
        weight_bits=24,
    )
    left = draw(s.rng, 12, (1, 5, 8))
    for member, matrix in enumerate(weights):
        pooled(s, [s.value(left)], left @ matrix, 64, member, bits=[14])
    for found, matrix in zip(evaluate(s), weights, strict=True):
        assert_array_equal(found, (left @ matrix).ravel())


def wasteful_pools(count, rows, inputs, outputs):
    s = Sketch()
    for _ in range(count):
        weight_pool(s, [np.ones((1, 1, 1))], rows, 20, [4096, 1, 1, 1, 2, inputs, outputs])
    return s


def test_the_memory_of_a_query_counts_the_jobs_that_run_at_one_time():
    schedule = wasteful_pools(1, 128, 8192, 1).schedule(few_bytes=True)
    assert schedule.stock_bytes > schedule.offline.bytes > 10**10


def test_no_sum_of_bytes_can_wrap():
    with pytest.raises(_kernels.PlanError, match="too large to prepare"):
        wasteful_pools(2**14, 1, 256, 2**28).schedule()
