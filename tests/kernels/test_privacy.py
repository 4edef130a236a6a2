"""What each party receives. native/rlwe.cpp looks inside the ciphertexts."""

import math

import numpy as np
import pytest

from .parties import Parties
from .sketch import Sketch, constant_secrets, every_instruction, random_secrets

ZEROS = constant_secrets(0)
# With this many values, the plan with every instruction takes its OTs from Ferret.
FERRET_SIZE = 8192
BACK_ENDS = pytest.mark.parametrize("few_bytes", [False, True], ids=["softspoken", "ferret"])


def transcripts_of(sketches, few_bytes=False):
    with Parties(record=True) as parties:
        parties.setup()
        for sketch in sketches:
            parties.query(sketch, few_bytes)
        return parties.transcripts


def test_the_plan_of_these_tests_reaches_ferret():
    s = every_instruction(ZEROS, ZEROS, FERRET_SIZE)
    assert s.schedule(few_bytes=True).offline.bytes < s.schedule().offline.bytes


@BACK_ENDS
def test_sizes_and_order_do_not_depend_on_the_secrets(few_bytes):
    def sizes(data, weights):
        sketch = every_instruction(data, weights, FERRET_SIZE)
        return [phase.sizes() for phase in transcripts_of([sketch], few_bytes)]

    reference = sizes(ZEROS, ZEROS)
    assert sizes(random_secrets(0), ZEROS) == reference
    assert sizes(ZEROS, random_secrets(1)) == reference
    assert sizes(constant_secrets(-128), constant_secrets(127)) == reference


def recurring_pieces(phases):
    """Of 16 bytes. Where all secrets are 0, a mask, pad or stream that is used twice makes some."""
    whole = b"".join(p[: len(p) // 16 * 16] for phase in phases for p in phase.payloads())
    first, second = np.frombuffer(whole, np.uint64).reshape(-1, 2).T
    assert first.size > 10**4
    # Millions of pieces could collide in 64 bits, so suspects are compared in all 128.
    ordered = np.sort(first)
    suspects = np.isin(first, ordered[1:][ordered[1:] == ordered[:-1]])
    pieces = list(zip(first[suspects].tolist(), second[suspects].tolist(), strict=True))
    return len(pieces) - len(set(pieces))


def test_the_two_forests_of_the_setup_share_no_pad():
    """A shared pad would cancel, and leave the same difference at each level of a tree."""
    (setup,) = transcripts_of([])
    for direction in (setup.to_server, setup.to_client):
        sums = np.frombuffer(direction[0][-1], np.uint64, 1024).reshape(2, 128, 2, 2)
        differences = np.bitwise_xor.reduce(sums, axis=(0, 2))
        assert len(np.unique(differences, axis=0)) == 128


@BACK_ENDS
def test_no_piece_of_a_payload_ever_recurs(few_bytes):
    """Not within a query, between queries or between connections."""
    sketch = every_instruction(ZEROS, ZEROS, FERRET_SIZE)
    phases = transcripts_of([sketch, sketch], few_bytes) + transcripts_of([sketch], few_bytes)
    assert recurring_pieces(phases) == 0


@BACK_ENDS
def test_no_two_lanes_share_their_choice_bits(few_bytes):
    """Rescaling zeros opens the client's choice bits, and its equal jobs fill many lanes."""
    s, size = Sketch(), 2**21
    s.emit("rescale", [s.value(np.zeros(size), holder="client")], (size, 21), shift=0, bits=20)
    *_, offline, online = transcripts_of([s], few_bytes)
    assert len(offline.to_server) > 1
    assert recurring_pieces([online]) == 0


def assert_uniform(sample):
    """By Bernstein's inequality, uniform bytes fail with probability below 512 / e^40 < 1e-14."""
    expected = sample.size / 256
    assert expected >= 32
    slack = math.sqrt(80 * expected) + 80 / 3
    assert np.abs(np.bincount(sample, minlength=256) - expected).max() < slack


SIZE = 2**16
WORD, BIT = (SIZE, 32), (SIZE, 1)
MATRIX = {"batch": 1, "rows": 256, "inner": 256, "columns": 256}
CURVE = {"shift": 4, "cell_bits": 4, "top_bits": 4, "degree": 2, "coefficients": [1] * 48}
TABLE = {"shift": 0, "cell_bits": 8, "top_bits": 0, "degree": 0, "coefficients": [0] * 256}
STEPS = {
    "rescale": lambda s, x, _: s.emit("rescale", [x], WORD, shift=4, bits=20),
    "hidden truncate": lambda s, x, _: s.emit("truncate", [x], WORD, shift=8, hidden=1),
    "hidden spline": lambda s, x, _: s.emit("spline", [x], WORD, BIT, BIT, **CURVE, hidden=1),
    "negative": lambda s, x, _: s.emit("negative", [x], BIT, bits=17),
    "is_zero": lambda s, x, _: s.emit("is_zero", [x], BIT, bits=17),
    # With an index of 8 bits, the sum or XOR of two payload bytes is the opened index.
    "flute": lambda s, x, _: s.emit("flute", [x] * 8, BIT, table=[0] * 256),
    "rotl": lambda s, x, _: s.emit("spline", [x], WORD, **TABLE),
    "spline": lambda s, x, _: s.emit("spline", [x], WORD, BIT, BIT, **CURVE),
    "select": lambda s, x, _: s.emit("select", [x, x], WORD),
    "multiply": lambda s, x, _: s.emit("multiply", [x, x], (SIZE, 8), bits=8),
    "linear": lambda s, x, w: s.emit("linear", [x], WORD, weight=s.weight(w), **MATRIX),
    "matmul": lambda s, x, _: s.emit("matmul", [x, x], WORD, **MATRIX),
    "squares": lambda s, x, _: s.emit("squares", [x], (16, 32), inner=SIZE // 16),
}


@pytest.mark.parametrize("share", [0, -1], ids=["zeros", "ones"])
@pytest.mark.parametrize("step", STEPS)
def test_opened_values_are_uniform_for_extreme_shares(recorded, step, share):
    s = Sketch()
    STEPS[step](s, s.value(np.full(SIZE, 2 * share), server_share=share), np.full(SIZE, share))
    recorded.query(s)
    online = recorded.transcripts[-1]
    for up, down in zip(online.to_server[0], online.to_client[0], strict=True):
        up, down = np.frombuffer(up, np.uint8), np.frombuffer(down, np.uint8)
        assert_uniform(up)
        if down.size:
            assert_uniform(down)
        if down.size == up.size:
            assert_uniform(up ^ down)
            assert_uniform(up + down)


@pytest.mark.parametrize("step", ["rescale", "select", "multiply", "linear", "matmul"])
def test_the_servers_share_of_an_output_is_uniform(recorded, step):
    """Even where all shares and weights were 0. Rescaling leaves only its top bits masked."""
    s = Sketch()
    result = STEPS[step](s, s.value(np.zeros(SIZE), server_share=0), np.zeros(SIZE))
    recorded.query(
        s.reveal(s.emit("truncate", [result], (SIZE, 8), shift=s.registers[result][1] - 8))
    )
    assert_uniform(np.frombuffer(recorded.transcripts[-1].to_client[0][-1], np.uint8))


def test_revealing_sends_the_server_nothing(recorded):
    s = Sketch()
    recorded.query(s.reveal(s.value(np.arange(100), holder="client"), s.value(np.arange(100))))
    assert recorded.transcripts[-1].to_server == {0: [b""]}
