"""The compiler's view of the one cost model, which is that of kernels/correlations/link_cost.h.

All prices are in nanoseconds.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from obliq import _kernels
from obliq.plan import Instruction, Link, Register, make_schedule
from obliq.plan import instructions as ops

# An instruction is priced on this many values, so that its fixed costs do not count.
_PROBED_VALUES = 4096
# For a result that only the range bit reads, and that so delays nothing.
UNHURRIED = 64


@cache
def rates(link: Link) -> _kernels.costs.LinkCost:
    return _kernels.costs.of_link(few_bytes=link == "wan")


def price_of(
    registers: Sequence[Register], instructions: Sequence[Instruction], link: Link
) -> tuple[float, int]:
    """Return a plan's price without its rounds, and those. It is infinite if it is not valid."""
    try:
        schedule = make_schedule(registers, instructions, link)
    except _kernels.PlanError:
        return math.inf, 0
    return schedule.price, schedule.online.rounds


def price_for_each(
    operation: ops.Operation, operands: Sequence[int], results: Sequence[int], link: Link
) -> tuple[float, int]:
    """Price an instruction on one shared value, given its rings. Also return its rounds."""
    halves = [Instruction.of(ops.Constant([0], side), [], [int(side)]) for side in (False, True)]
    inputs = range(2, 2 + len(operands))
    steps = [*halves, *(Instruction.of(ops.Add(), [0, 1], [number]) for number in inputs)]
    rings = [max(operands), max(operands), *operands, *results]
    steps.append(Instruction.of(operation, inputs, range(inputs.stop, len(rings))))
    price, rounds = price_of([Register(_PROBED_VALUES, ring) for ring in rings], steps, link)
    return price / _PROBED_VALUES, rounds


class Sign(NamedTuple):
    operation: ops.Negative
    # With its rounds.
    price: float


def cheapest_sign(bits: int, values: int, link: Link, idle_rounds: int = 0) -> Sign:
    """Choose the comparison for that many values. Its first `idle_rounds` pass in any case."""
    return min(
        (
            Sign(operation, values * each + max(rounds - idle_rounds, 0) * rates(link).round)
            for operation, each, rounds in _signs(bits, link)
        ),
        key=lambda sign: sign.price,
    )


@cache
def _signs(bits: int, link: Link) -> list[tuple[ops.Negative, float, int]]:
    operations = [
        ops.Negative(bits, block, joined)
        for block in (None, *range(_kernels.limits.MAX_BLOCK_BITS - 1, 0, -1))
        for joined in (None, *range(3, _kernels.limits.MAX_JOINED_BLOCKS + 1))
    ]
    signs: dict[object, tuple[ops.Negative, float, int]] = {}
    for operation in operations:  # To join more blocks is of use only if it saves a round.
        price, rounds = price_for_each(operation, [bits], [1], link)
        signs.setdefault((operation.block, rounds), (operation, price, rounds))
    return list(signs.values())


def bits_worth_a_widening(values: int, bits_for_each: int, link: Link, *, delays: bool) -> int:
    """How many more bits of ring cost as much as a `rescale`, at so many bits sent for each."""
    rate = rates(link)
    return int((rate.ot + delays * rate.round / values) / (rate.byte * bits_for_each / 8))
