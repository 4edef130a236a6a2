"""`multiply` on rows that are long enough to take the factor a digit at a time."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from .sketch import HOLDERS, Sketch, draw, edges, signed
from .test_privacy import assert_uniform, recurring_pieces
from .test_traffic import assert_declared

LINKS = pytest.mark.parametrize("few_bytes", [False, True], ids=["lan", "wan"])


def product(factors, rows, bits, ring, first="both", second="both", **share):
    s = Sketch()
    operands = [s.value(factors, bits, first, **share), s.value(rows, ring, second, **share)]
    s.emit("multiply", operands, (rows.size, ring), bits=bits)
    return s


@LINKS
@pytest.mark.parametrize("first", HOLDERS)
@pytest.mark.parametrize(("bits", "ring"), [(2, 9), (13, 17), (32, 33), (63, 64), (64, 64)])
def test_every_edge_of_the_factor(recorded, bits, ring, first, few_bytes):
    bits = ring if first == "both" else bits
    factors = edges(bits)
    rows = draw(np.random.default_rng(ring), ring, (factors.size, 131))
    s = product(factors, rows, bits, ring, first)
    (found,) = recorded.query(s.reveal(len(s.registers) - 1), few_bytes)
    assert_array_equal(found, signed(factors[:, None] * rows, ring).ravel())
    assert_declared(recorded, s.schedule(few_bytes))


@pytest.mark.parametrize(("few_bytes", "most_bits"), [(False, 340), (True, 200)])
def test_digits_cost_a_fraction_of_what_bits_do(few_bytes, most_bits):
    """Gilboa's product would send 2 * (31 + 30 + ... + 1) = 992 bits for each value."""
    rows = np.zeros((32, 768))
    schedule = product(np.zeros(32), rows, 32, 32).schedule(few_bytes)
    assert 8 * schedule.offline.bytes < most_bits * rows.size


@LINKS
@pytest.mark.parametrize("value", [0, -1])
@pytest.mark.parametrize(("bits", "ring", "first"), [(8, 8, "both"), (7, 16, "client")])
def test_messages_are_uniform_and_never_recur(recorded, bits, ring, first, value, few_bytes):
    """With 7 bits, each byte that the chooser opens is a masked factor and its wrap."""
    count, width = 2**13, 64
    rows = np.full((count, width), 2 * value)
    s = product(np.full(count, value), rows, bits, ring, first, server_share=value)
    for _ in range(2):
        recorded.query(s, few_bytes)
    online = recorded.transcripts[-1]
    assert len(online.to_server[0][0]) == count * (1 + width * (first == "both"))
    for (message,) in (online.to_server[0], online.to_client[0]):
        assert_uniform(np.frombuffer(message[:count], np.uint8))
        assert_uniform(np.frombuffer(message, np.uint8))
    assert recurring_pieces(recorded.transcripts) == 0
