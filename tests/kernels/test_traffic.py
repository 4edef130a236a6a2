"""The declared costs, against what a relay between the parties sees."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from .parties import HEADER_BYTES, same_traffic
from .sketch import Sketch, draw, every_instruction, random_secrets


def assert_declared(parties, schedule):
    *_, offline, online = parties.transcripts
    assert same_traffic(offline, schedule.offline)
    assert same_traffic(online, schedule.online)
    assert sum(cost.online_bytes for cost in schedule.costs) == sum(map(len, online.payloads()))
    # Instructions share the OTs' traffic, each rounding down. Ferret's set-up counts as theirs.
    payloads, declared = offline.payloads(), sum(cost.offline_bytes for cost in schedule.costs)
    assert (
        -len(schedule.costs) <= declared - sum(map(len, payloads)) <= HEADER_BYTES * len(payloads)
    )


def test_setup_counts_what_it_moves(recorded):
    assert same_traffic(recorded.transcripts[0], recorded.setup_traffic)


@pytest.mark.parametrize("few_bytes", [False, True])
@pytest.mark.parametrize("size", [64, 1000, 20_000])
def test_every_instruction(recorded, size, few_bytes):
    s = every_instruction(random_secrets(1), random_secrets(2), size)
    for actual, expected in zip(recorded.query(s, few_bytes), s.simulate(), strict=True):
        assert_array_equal(actual, expected)
    assert_declared(recorded, s.schedule(few_bytes))


def signs(size):
    s = Sketch()
    values = draw(s.rng, 32, size)
    return s.reveal(s.emit("negative", [s.value(values)], (size, 1), bits=32)), values < 0


# A comparison takes about 40 OTs each way, and one LPN secret gives 17 million.
@pytest.mark.parametrize("size", [2**15, 2**19], ids=["one epoch", "two epochs"])
def test_ferret(recorded, size):
    s, expected = signs(size)
    assert_array_equal(recorded.query(s, few_bytes=True)[0] != 0, expected)
    assert_declared(recorded, s.schedule(few_bytes=True))
    assert recorded.transcripts[1].bytes < 0.7 * s.schedule().offline.bytes


def test_few_bytes_keeps_softspoken_where_ferret_would_cost_more():
    s, _ = signs(10)
    compact, fast = s.schedule(few_bytes=True).offline, s.schedule().offline
    # One unit of 2,048 OTs each way and 128 for the check, at 15 bits an OT and not 31.
    saved = (2 * 2048 + 128) * 16 // 8
    assert (fast.bytes - compact.bytes, fast.rounds) == (saved, compact.rounds)


def test_independent_instructions_share_their_rounds(recorded):
    s = Sketch()
    for bits in (32, 32, 8):
        s.reveal(s.emit("negative", [s.value([1, -1])], (2, 1), bits=bits))
    recorded.query(s)
    assert recorded.transcripts[-1].rounds == signs(2)[0].schedule().online.rounds


def test_a_local_plan_costs_only_its_output(recorded):
    s = Sketch()
    recorded.query(s.reveal(s.value(np.arange(8), 10)))
    assert recorded.transcripts[1].bytes == 0
    assert recorded.transcripts[2].sizes() == [{0: [0]}, {0: [10]}]
