"""The largest entry along an axis, from a tournament.

Pairs take the fewest comparisons. In a larger group all pairs are compared at once, which takes
more of them, and fewer rounds. The cost model picks the groups.
"""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cache
from itertools import combinations

from obliq.compiler.lowering.assembler import MAX_RING
from obliq.compiler.lowering.context import Context
from obliq.compiler.lowering.costs import cheapest_sign, price_for_each, rates
from obliq.compiler.lowering.fixed import Fixed
from obliq.compiler.lowering.linear.layout import concat, part, reshape, take
from obliq.compiler.lowering.linear.sums import add, subtract, total
from obliq.compiler.lowering.nonlinear.comparisons import is_negative, logic, negation, select
from obliq.plan import Link
from obliq.plan import instructions as ops

_LARGEST_GROUP = 8


def maximum(context: Context, x: Fixed, axis: int) -> Fixed:
    """The result is exactly one of the entries."""
    while (length := x.shape[axis]) > 1:
        bits = min(x.bits + 1, MAX_RING)
        _, size = _tournament(length, x.wire.size // length, bits, context.link)
        rest = length % size
        whole = part(context, x, axis, 0, length - rest) if rest else x
        winners = _largest(context, whole, axis, size)
        if rest:  # The entries that are left over form a smaller group.
            last = _largest(context, part(context, x, axis, length - rest, length), axis, rest)
            winners = concat(context, [winners, last], axis)
        x = winners
    return x


def _largest(context: Context, x: Fixed, axis: int, size: int) -> Fixed:
    """Cut the axis into `size` equal parts, and return their largest, entry by entry."""
    if size == 1:
        return x
    before, after = x.shape[:axis], (x.shape[axis] // size, *x.shape[axis + 1 :])
    entries = reshape(x, (*before, size, *after))

    def picked(y: Fixed, places: list[int]) -> Fixed:
        is_all = places == list(range(y.shape[axis]))
        return y if is_all else take(context, y, axis, places)

    pairs = list(combinations(range(size), 2))
    earlier, later = (picked(entries, list(side)) for side in zip(*pairs, strict=True))
    gaps = subtract(context, earlier, later)
    # Of equal entries the earlier one wins, so exactly one beats all the others.
    losses = is_negative(context, gaps)
    wins = negation(context, losses)
    if size > 2:
        beats = concat(context, [wins, losses], axis)
        order = pairs + [(j, i) for i, j in pairs]
        rivals = [[order.index((i, j)) for j in range(size) if j != i] for i in range(size - 1)]
        bits = [picked(beats, list(places)) for places in zip(*rivals, strict=True)]
        wins = logic(context, bits, [0] * (2 ** len(bits) - 1) + [1])
    leads = picked(gaps, [pairs.index((i, size - 1)) for i in range(size - 1)])
    lead = select(context, wins, leads)
    lead = total(context, lead, axis) if size > 2 else lead
    result = add(context, picked(entries, [size - 1]), lead)
    return replace(reshape(result, (*before, *after)), bounds=entries.bounds.largest(axis))


@cache
def _tournament(length: int, rows: int, bits: int, link: Link) -> tuple[float, int]:
    """Return the least price for rows of that length, and the size of its first groups."""
    if length == 1:
        return 0.0, 1
    choices = []
    for size in range(2, min(length, _LARGEST_GROUP) + 1):
        groups, rest = divmod(length, size)
        pairs = groups * math.comb(size, 2) + math.comb(rest, 2)
        winners = groups + bool(rest)
        price = cheapest_sign(bits, rows * pairs, link).price
        each, rounds = _choice(size, bits, link)
        price += rows * (length - winners) * each + rounds * rates(link).round
        choices.append((price + _tournament(winners, rows, bits, link)[0], size))
    return min(choices)


@cache
def _choice(size: int, bits: int, link: Link) -> tuple[float, int]:
    """Price what follows the comparisons, for one entry of a group. Also return its rounds."""
    steps = [price_for_each(ops.Select(), [1, bits], [bits], link)]
    if size > 2:
        steps.append(price_for_each(ops.Flute([0] * 2 ** (size - 1)), [1] * (size - 1), [1], link))
    return sum(price for price, _ in steps), sum(rounds for _, rounds in steps)
