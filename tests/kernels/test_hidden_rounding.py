"""What a client that repeats one input computes from its own shares together with its outputs.

Each test makes the same attack on both roundings, with 100 times the rows against `hidden`.
"""

import numpy as np
import pytest
from obliq import _kernels
from obliq.compiler.lowering.assembler import Assembler
from obliq.compiler.lowering.range_checks import RangeChecks
from obliq.plan import make_schedule

from .sketch import Sketch, draw

SHIFT, UNITS = 6, 80
STEP = 1 << SHIFT
CELLS = {"cell_bits": 4, "top_bits": 0, "degree": 0, "coefficients": [*range(16)]}
DIVISIONS = {"truncate": {}, "rescale": {"bits": 12}, "spline": CELLS}


def dither(instruction, shape):
    """The public term that the client adds to its share, as in protocols/instruction.h."""
    x = np.arange(np.prod(shape), dtype=np.uint64) + np.uint64((instruction << 32) + 1)
    x *= np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ x >> np.uint64(31)) * np.uint64(0xBF58476D1CE4E5B9)
    return ((x ^ x >> np.uint64(29)) % np.uint64(STEP)).astype(np.int64).reshape(shape)


def correlation(first, second):
    """It is 0 for a constant, which tells nothing."""
    return abs(np.corrcoef(first.ravel(), second.ravel())[0, 1]) if second.std() else 0


def last_layer_found(parties, op, hidden, rows):
    s = Sketch()
    units = STEP * s.rng.integers(2, 14, UNITS) + s.rng.integers(STEP // 4, 3 * STEP // 4, UNITS)
    layer, own = draw(s.rng, 6, (UNITS, UNITS)), draw(s.rng, 30, (rows, UNITS))
    x = s.value(np.broadcast_to(units, own.shape), 30, server_share=(units - own).ravel())
    low_bits = (own + dither(len(s.instructions), own.shape)) % STEP
    form = (own.size, 18)
    rounded = s.emit(op, [x], form, shift=SHIFT, hidden=hidden, **DIVISIONS[op])
    shape = {"batch": 1, "rows": rows, "inner": UNITS, "columns": UNITS}
    s.reveal(s.emit("linear", [rounded], form, weight=s.weight(layer), **shape))
    outputs = parties.query(s)[0].reshape(own.shape)

    known = np.c_[low_bits / STEP, np.ones(rows)]
    return correlation(np.linalg.lstsq(known, outputs, rcond=None)[0][:UNITS], layer)


@pytest.mark.parametrize("op", DIVISIONS)
def test_the_outputs_give_the_last_layer_only_under_fast_rounding(parties, op):
    assert last_layer_found(parties, op, hidden=0, rows=300) > 0.8
    assert last_layer_found(parties, op, hidden=1, rows=30_000) < 0.1


NARROW_BITS, CHECKS = 8, 100
LIMIT = 1 << (NARROW_BITS - 2)


def range_bits_and_shares(parties, rounding, value, shift, queries):
    """One plan holds many separate checks of `value / 2**shift`, each with a bit of its own."""
    assembler, rng = Assembler(rounding), np.random.default_rng(0)
    for place in range(CHECKS):
        x = assembler.add(assembler.input(place, 1), assembler.weight(np.zeros(1, np.int64)))
        checks = RangeChecks(assembler, "lan")
        checks.require_narrow(assembler.rescale(x, shift, 30, 64), 20, NARROW_BITS)
        assembler.reveal(checks.range_bit(), 1, place)
    registers, instructions = assembler.finish()
    schedule = make_schedule(registers, instructions, "lan")
    own, bits = draw(rng, 40, (queries, CHECKS, 1)), []
    for shares in own:
        stocks = parties.prepare(schedule, _kernels.EncodedWeights(schedule, [*(value - shares)]))
        bits.append(parties.run(schedule, stocks, list(shares)))
    places = [index for index, step in enumerate(instructions) if step.op == "truncate"]
    return np.array(bits) != 0, own + np.array([dither(place, (1,)) for place in places] or 0)


def test_the_range_bit_compares_a_value_with_the_clients_share_only_under_fast_rounding(parties):
    def found(rounding, queries):
        held, own = range_bits_and_shares(parties, rounding, 2 * LIMIT, 0, queries)
        return correlation((own + LIMIT) % (2 * LIMIT) < LIMIT, held)

    assert found("fast", 1) > 0.8
    assert found("hidden", 100) < 0.1


def test_at_its_limit_the_range_bit_falls_by_a_coin_that_the_client_does_not_know(parties):
    held, own = range_bits_and_shares(parties, "hidden", LIMIT * STEP - STEP // 2, SHIFT, 50)
    assert 0.4 < held.mean() < 0.6
    assert correlation(own % STEP, held) < 0.1
