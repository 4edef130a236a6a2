"""The LPN generator: its results, its parameters, and what each party receives."""

import math

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from obliq import _kernels

from .sketch import Sketch, draw, signed
from .test_privacy import assert_uniform, recurring_pieces, transcripts_of
from .test_traffic import assert_declared

PRIME = 2**61 - 1
FIELDS = pytest.mark.parametrize("modulus", [2**64, PRIME], ids=["z64", "p61"])


def random_vole(count, scalar, modulus):
    s = Sketch()
    weight = s.weight(np.array([scalar], np.uint64).view(np.int64), np.int64)
    return s, s.emit("vole", [], (2 * count, 64), weight=weight, prime=int(modulus == PRIME))


def linear(x, weights, ring, weight_bits=16, **sharing):
    s, (rows, inner), columns = Sketch(), x.shape, weights.shape[1]
    shape = {"batch": 1, "rows": rows, "inner": inner, "columns": columns}
    if weight_bits == 16:
        shape["weight"] = s.weight(weights)
    else:
        shape.update(weight=s.weight(weights, np.int64), weight_bits=weight_bits)
    return s, s.emit("lpn_linear", [s.value(x, **sharing)], (rows * columns, ring), **shape)


def vector_of(evaluate, count, scalar, modulus):
    s, result = random_vole(count, scalar, modulus)
    vector, product = evaluate(s.reveal(result))[0].view(np.uint64).reshape(2, count)
    assert not ((vector.astype(object) * scalar - product.astype(object)) % modulus).any()
    assert vector.max() < modulus
    return vector


@FIELDS
@pytest.mark.parametrize("scalar", [0, 1, 0x0123_4567_89AB_CDEF, -1])
def test_the_shares_sum_to_the_vector_times_the_scalar(evaluate, modulus, scalar):
    vector = vector_of(evaluate, 2**14 + 3, scalar % modulus, modulus)
    for byte in vector.view(np.uint8).reshape(-1, 8).T[:7]:
        assert_uniform(byte)


@pytest.mark.parametrize("count", [1, 2**18 + 1, 3 * 2**18, 2**20, 2**20 + 1])
def test_every_size_of_the_long_stage(parties, count):
    s, result = random_vole(count, 2**64 - 3, 2**64)
    vector, product = parties.query(s.reveal(result))[0].reshape(2, count)
    assert_array_equal(product, -3 * vector)
    assert np.diff(np.sort(vector)).all()


@FIELDS
def test_a_million_values_cost_under_two_megabytes(modulus):
    schedule = random_vole(2**20, 1, modulus)[0].schedule()
    assert schedule.offline.bytes + schedule.online.bytes < 2_000_000
    assert schedule.offline.rounds == 4


@pytest.mark.parametrize("weight", [512, 1024, 1536, 2048, 1088])
def test_cuckoo_hashing_fails_rarely_enough(weight):
    """For each noise weight of the long stage, and that of the short one."""

    def log_choices(n, k):
        return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)

    def crowded(k):
        within = log_choices(k - 1, 3) - log_choices(2 * weight, 3)
        return math.exp(log_choices(weight, k) + log_choices(2 * weight, k - 1) + k * within)

    assert sum(map(crowded, range(4, weight + 1))) < 2.0**-50


@pytest.mark.parametrize(
    ("rows", "inner", "columns", "ring", "holder"),
    [
        (1, 1, 1, 1, "both"),
        (999, 3, 2, 64, "both"),
        (70, 2, 5, 9, "client"),
        (9, 1, 1, 37, "server"),
    ],
)
def test_a_linear_layer(evaluate, rows, inner, columns, ring, holder):
    rng = np.random.default_rng(rows)
    x, weights = draw(rng, 64, (rows, inner)), draw(rng, 16, (inner, columns))
    weights[0, 0], weights[-1, -1] = 2**15 - 1, -(2**15)
    s, result = linear(x, weights, ring, holder=holder)
    assert_array_equal(evaluate(s.reveal(result))[0], signed(x @ weights, ring).ravel())


@pytest.mark.parametrize("bits", [17, 28, 64])
def test_a_linear_layer_with_wide_weights(evaluate, bits):
    x = draw(np.random.default_rng(0), 64, (99, 1))
    weights = np.array([[2 ** (bits - 1) - 1, -(2 ** (bits - 1)), -12345]])
    s, result = linear(x, weights, 50, bits)
    assert_array_equal(evaluate(s.reveal(result))[0], signed(x @ weights, 50).ravel())


def test_a_weight_wider_than_stated_is_refused():
    with pytest.raises(_kernels.PlanError, match="wider than the plan states"):
        linear(np.zeros((1, 1)), np.array([[2**19]]), 50, 20)[0].simulate()


@pytest.mark.parametrize("few_bytes", [False, True])
def test_several_voles_of_two_batches_move_what_they_declare(recorded, few_bytes):
    rng = np.random.default_rng(0)
    x, weights = draw(rng, 12, (2**20 + 7, 2)), draw(rng, 16, (2, 1))
    s, result = linear(x, weights, 16, holder="client")
    assert_array_equal(
        recorded.query(s.reveal(result), few_bytes)[0], signed(x @ weights, 16)[:, 0]
    )
    assert_declared(recorded, s.schedule(few_bytes))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"columns": 17}, "'columns' must be a number from 1 to 16"),
        ({"inner": 1025}, "'inner' must be a number from 1 to 1024"),
        ({"batch": 2}, "'batch' must be a number from 1 to 1"),
        ({"rows": 5}, "wrong size"),
        ({"weight": 7}, "do not belong"),
    ],
)
def test_a_wrong_shape_is_refused(change, message):
    s, _ = linear(np.zeros((4, 2)), np.zeros((2, 3)), 32)
    s.instructions[-1][-1].update(change)
    with pytest.raises(_kernels.PlanError, match=message):
        s.simulate()


def test_a_scalar_outside_the_field_is_refused():
    with pytest.raises(_kernels.PlanError, match="below the prime"):
        random_vole(4, PRIME, PRIME)[0].simulate()


def constant_layer(value, weight, rows=2**13):
    return linear(np.full((rows, 2), value), np.full((2, 2), weight), 64, server_share=0)


def test_sizes_and_order_do_not_depend_on_the_secrets():
    def sizes(value, weight):
        return [phase.sizes() for phase in transcripts_of([constant_layer(value, weight)[0]])]

    assert sizes(0, 0) == sizes(-1, 0) == sizes(0, -(2**15)) == sizes(12345, 2**15 - 1)


def test_no_piece_of_a_payload_ever_recurs():
    """An empty bucket's noise is 0, and so are the scalars here."""
    sketches = [constant_layer(0, -(2**15))[0], random_vole(9, 0, PRIME)[0]]
    assert recurring_pieces(transcripts_of(2 * sketches) + transcripts_of(sketches)) == 0


@pytest.mark.parametrize(("value", "weight"), [(0, -(2**15)), (-1, 2**15 - 1)])
def test_every_message_is_uniform_for_extreme_secrets(recorded, value, weight):
    s, result = constant_layer(value, weight)
    recorded.query(s.reveal(result))
    large = [p for phase in recorded.transcripts[1:] for p in phase.payloads() if len(p) >= 2**13]
    assert len(large) >= 6
    for payload in large:
        assert_uniform(np.frombuffer(payload, np.uint8))
    # The flips of the noise positions: half of the buckets are empty, and choose leaf 0.
    flips = b"".join(sent[1] for sent in recorded.transcripts[1].to_server.values())
    assert abs(np.unpackbits(np.frombuffer(flips, np.uint8)).mean() - 0.5) < 0.03


def test_the_servers_choices_hide_its_scalar(recorded):
    """Its 64 flips are all that it sends before the trees."""
    for _ in range(2):
        recorded.query(random_vole(1, 0, 2**64)[0])
    first, second = (phase.to_client[0][1] for phase in recorded.transcripts[1::2])
    assert len(first) == 8
    assert first != second


def polynomial(coefficients, point, modulus):
    s = Sketch()
    words = np.array([point, *coefficients], np.uint64).view(np.int64)
    sizes = {"degree": len(coefficients) - 1, "prime": int(modulus == PRIME)}
    weight = s.weight(words[1:], np.int64)
    return s.reveal(
        s.emit("ope", [s.value(words[:1], 64, "client")], (1, 64), weight=weight, **sizes)
    )


@FIELDS
@pytest.mark.parametrize(("degree", "point"), [(1, 0), (2, -1), (50, 0x0123_4567_89AB_CDEF)])
def test_a_polynomial_at_the_clients_point(evaluate, modulus, degree, point):
    coefficients = [(-1 - 3**k) % modulus for k in range(degree + 1)]
    (shares,) = evaluate(polynomial(coefficients, point % modulus, modulus))
    expected = sum(a * point**k for k, a in enumerate(coefficients))
    assert (int(shares.view(np.uint64)[0]) - expected) % modulus == 0


def test_the_client_sees_nothing_of_a_polynomial_of_zeros():
    sketch = polynomial([0] * 2**12, 0, 2**64)
    phases = transcripts_of([sketch, sketch])
    assert recurring_pieces(phases) == 0
    assert phases[2].to_server[0][0] != phases[4].to_server[0][0]
    assert_uniform(np.frombuffer(phases[2].to_client[0][1], np.uint8))
