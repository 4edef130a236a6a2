"""The largest entry along an axis, from a tournament.

Pairs take the fewest comparisons. In a larger group all pairs are compared at once, which takes
more of them, and fewer rounds. The cost model picks the groups.
"""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cache
from itertools import combinations

import numpy as np
from obliq.compiler.lowering import formats
from obliq.compiler.lowering.assembler import MAX_RING
from obliq.compiler.lowering.bounds import Bounds
from obliq.compiler.lowering.context import Context
from obliq.compiler.lowering.costs import cheapest_sign, price_for_each, rates
from obliq.compiler.lowering.fixed import Constant, Fixed
from obliq.compiler.lowering.linear.layout import broadcast, concat, part, reshape, take
from obliq.compiler.lowering.linear.sums import add, subtract, times_integer, total
from obliq.compiler.lowering.nonlinear.comparisons import is_negative, logic, negation, select
from obliq.plan import Link
from obliq.plan import instructions as ops

_LARGEST_GROUP = 8
# An argmax compares this many bits fewer than the precision. With 10, scores that differ by 1/64
# keep their order, or by less where the scores are small.
_UNCOMPARED_BITS = 4


def maximum(context: Context, x: Fixed, axis: int) -> Fixed:
    """The result is exactly one of the entries."""
    return _winners(context, [x], axis)[0]


def argmax(context: Context, x: Fixed, noise: Fixed) -> Fixed:
    """The place of the largest x + noise along the last axis."""
    axis, length = len(x.shape) - 1, x.shape[-1]
    fraction = max(context.fraction_for(x.stats.typical), context.precision) - _UNCOMPARED_BITS
    x = formats.narrow(context, x, fraction)
    scores = add(context, x, formats.with_fraction(context, noise, x.fraction))
    context.scores += [(scores.wire, scores.fraction, scores.bits)] * (length > 1)
    # Two short lists add up to the places, and keep the plan small.
    side = math.isqrt(length - 1) + 1
    steps = formats.encode(context, Constant(np.arange(side), public=True), 0)
    grid = add(context, reshape(times_integer(context, steps, side), (side, 1)), steps)
    places = part(context, reshape(grid, (side * side,)), 0, 0, length)
    _, place = _winners(context, [scores, broadcast(context, places, x.shape)], axis)
    return reshape(place, x.shape[:-1])


def _winners(context: Context, tensors: list[Fixed], axis: int) -> list[Fixed]:
    """Return the largest entry of the first tensor, and the entries of the others at its place."""
    while (length := (x := tensors[0]).shape[axis]) > 1:
        bits = min(x.bits + 1, MAX_RING)
        _, size = _tournament(length, x.wire.size // length, bits, context.link)
        rest = length % size
        whole = [part(context, y, axis, 0, length - rest) if rest else y for y in tensors]
        winners = _largest(context, whole, axis, size)
        if rest:  # The entries that are left over form a smaller group.
            ends = [part(context, y, axis, length - rest, length) for y in tensors]
            pairs = zip(winners, _largest(context, ends, axis, rest), strict=True)
            winners = [concat(context, pair, axis) for pair in pairs]
        tensors = winners
    return tensors


def _largest(context: Context, tensors: list[Fixed], axis: int, size: int) -> list[Fixed]:
    """Cut the axis into `size` equal parts, and return their winners, entry by entry."""
    if size == 1:
        return tensors
    shape = tensors[0].shape
    before, after = shape[:axis], (shape[axis] // size, *shape[axis + 1 :])
    entries, *others = (reshape(x, (*before, size, *after)) for x in tensors)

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

    def winner(y: Fixed, leads: Fixed) -> Fixed:
        """`leads` are the other parts of y, less its last."""
        lead = select(context, wins, leads)
        lead = total(context, lead, axis) if size > 2 else lead
        return reshape(add(context, picked(y, [size - 1]), lead), (*before, *after))

    leads = picked(gaps, [pairs.index((i, size - 1)) for i in range(size - 1)])
    winners = [replace(winner(entries, leads), bounds=entries.bounds.largest(axis))]
    for y in others:
        leads = subtract(context, picked(y, list(range(size - 1))), picked(y, [size - 1]))
        bounds = Bounds.between(y.bounds.low.min(), y.bounds.high.max(), (*before, *after))
        winners.append(replace(winner(y, leads), bounds=bounds))
    return winners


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
