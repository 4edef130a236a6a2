"""Evaluating fitted tables and lines, and choosing among them in secret."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import pairwise
from typing import NamedTuple

from obliq._kernels import limits
from obliq.compiler.lowering import formats
from obliq.compiler.lowering.assembler import MAX_RING, Form, Wire
from obliq.compiler.lowering.bounds import Bounds
from obliq.compiler.lowering.context import Context
from obliq.compiler.lowering.costs import bits_worth_a_widening, cheapest_sign
from obliq.compiler.lowering.fixed import Fixed, signed_bits
from obliq.compiler.lowering.linear.sums import add, filled, offset, subtract
from obliq.compiler.lowering.nonlinear.comparisons import (
    SPARE_SELECTION_BITS,
    is_negative,
    negation,
    select,
    shared_bit,
)
from obliq.compiler.lowering.nonlinear.fitting import Line, Spline, Usage, largest_result
from obliq.plan import instructions as ops


class Border(NamedTuple):
    """Within `margin` of its edge, a value may count for either side."""

    edge: float
    margin: float

    @property
    def fraction(self) -> int:
        return -math.floor(math.log2(self.margin))


@dataclass(frozen=True)
class Reading:
    """A table's value, which is arbitrary outside the table, and negated where `flipped` is set."""

    value: Fixed
    flipped: Fixed | None
    # What one more bit of the value's ring adds to the traffic of one entry.
    bits_for_each: int
    # Whether the operand is below the table, and whether it is below the table's end.
    sides: Sequence[Fixed] = ()


def usage_of(context: Context, x: Fixed, tables: int = 1) -> Usage:
    return Usage(context.link, context.assembler.hidden, tables * x.wire.size, x.fraction)


def bits_for_each(spline: Spline) -> int:
    """Its products and its two selections send every bit of the ring, in both directions."""
    return 2 * (spline.degree * spline.shift + 2)


def _top_bits(x: Fixed, spline: Spline) -> int:
    """Return the width of the signed number of table lengths between the origin and x."""
    length = 2.0 ** (spline.shift + spline.cell_bits - spline.in_fraction)
    below = (spline.origin - float(x.bounds.low.min())) / length + 0.3
    above = (float(x.bounds.high.max()) - spline.origin) / length + 0.01
    return signed_bits(max(below, above, 1.0), 0)


def finds_its_own_tails(
    context: Context, x: Fixed, spline: Spline, borders: Sequence[Border]
) -> bool:
    """Whether a second table, of the bits above this one, costs less than comparisons do."""
    if (top := _top_bits(x, spline)) > limits.MAX_TABLE_BITS:
        return False
    price = partial(usage_of(context, x).price, spline.shift, spline.cell_bits, spline.degree, 0)
    bits = signed_bits(x.bounds.magnitude, min(borders[0].fraction, x.fraction))
    values = len(borders) * x.wire.size
    signs = cheapest_sign(min(bits, MAX_RING), values, context.link, _rounds(context, [spline]))
    return price(top) - price(0) <= signs.price


def _rounds(context: Context, pieces: Sequence[Spline | Line]) -> int:
    """Those that the tables take beside the comparisons. Hidden rounding adds two."""
    degree = max(piece.degree for piece in pieces if isinstance(piece, Spline))
    return 1 + degree + (2 if context.assembler.hidden else 0)


def read(
    context: Context, x: Fixed, spline: Spline, *, alone: bool = False, with_sides: bool = False
) -> Reading:
    """A table that is `alone` has no selection to fix its sign, and does so itself."""
    top_bits = _top_bits(x, spline) if with_sides else 0
    operand = offset(context, _at_fraction(context, x, spline.in_fraction), -spline.origin)
    wires = [Wire(x.wire.size) for _ in range(1 + 2 * with_sides + (not alone))]
    operation = ops.Spline(
        spline.shift,
        spline.cell_bits,
        top_bits,
        spline.degree,
        spline.coefficients.ravel().tolist(),
        context.assembler.hidden,
        up_to_sign=None if alone else True,
    )
    form = Form(operation, [spline.shift + spline.cell_bits + top_bits])

    def wide_enough(ring: int) -> Form:
        wires[0].ring = max(ring, spline.shift + 1, 2)
        return form

    context.assembler.emit([operand.wire], wires, wide_enough)
    # With its own sides, a table also serves the cells beyond the range that was fitted.
    everywhere = largest_result(spline.coefficients, spline.shift, spline.out_fraction)
    reach = everywhere if with_sides else spline.reach
    value = Fixed(wires[0], x.shape, spline.out_fraction, Bounds.between(-reach, reach, x.shape))
    bits = [shared_bit(wire, x.shape) for wire in wires[1:]]
    sides = [bits[0], _xor(context, *bits[:2])] if with_sides else []
    return Reading(value, None if alone else bits[-1], bits_for_each(spline), sides)


def _at_fraction(context: Context, x: Fixed, fraction: int) -> Fixed:
    return formats.with_fraction(context, x, fraction, locally=True)


def _xor(context: Context, a: Fixed, b: Fixed) -> Fixed:
    return shared_bit(context.assembler.add(a.wire, b.wire), a.shape)


def is_below(context: Context, x: Fixed, border: Border, *options: int) -> Fixed:
    """The `options` are those of `is_negative`."""
    coarse = _at_fraction(context, x, min(border.fraction, x.fraction))
    edge = math.ldexp(math.ceil(math.ldexp(border.edge, coarse.fraction)), -coarse.fraction)
    return is_negative(context, offset(context, coarse, -edge), *options)


def sides_of(
    context: Context, x: Fixed, pieces: Sequence[Spline | Line], borders: Sequence[Border]
) -> list[Fixed]:
    """Whether x is below each border. Their margins must not overlap."""
    return [
        is_below(context, x, border, _rounds(context, pieces), len(borders)) for border in borders
    ]


def piecewise(
    context: Context,
    x: Fixed,
    pieces: Sequence[Spline | Reading | Line],
    sides: Sequence[Fixed],
    fraction: int,
    *,
    widens: bool = True,
) -> Fixed:
    """Evaluate all pieces, and keep the one that holds x. `sides` say if x is below each border.

    If it `widens`, each piece may be computed in a narrow ring of its own, and then be extended.
    """
    inner = [_xor(context, *pair) for pair in pairwise(sides)]
    gates = [sides[0], *inner, negation(context, sides[-1])] if sides else [None]
    # A line's ring is that of x, which is dear. Once it is extended, the tables' round is free.
    has_line = any(isinstance(piece, Line) and piece.slope for piece in pieces)
    terms = []
    for piece, gate in zip(pieces, gates, strict=True):
        if isinstance(piece, Spline):
            piece = read(context, x, piece, alone=gate is None)
        if isinstance(piece, Reading):
            term = _gated(context, piece, gate, fraction)
            values, each = len(pieces) * x.wire.size, piece.bits_for_each
            spare = bits_worth_a_widening(values, each, context.link, delays=not has_line)
        elif piece.slope or piece.intercept:
            assert gate is not None
            term = select(context, gate, _follow(context, x, piece, fraction))
            spare = SPARE_SELECTION_BITS if piece.slope else MAX_RING
        else:
            continue
        terms.append(
            formats.widenable(context, replace(term, exact=False), spare) if widens else term
        )
    return _at_fraction(context, reduce(partial(add, context), terms), fraction)


def _follow(context: Context, x: Fixed, line: Line, fraction: int) -> Fixed:
    if line.slope:
        return offset(context, _at_fraction(context, x, fraction), line.intercept)
    return filled(context, x, line.intercept, fraction)


def _gated(context: Context, reading: Reading, gate: Fixed | None, fraction: int) -> Fixed:
    """Return the value with its right sign where the gate is set, and 0 elsewhere.

    That is v - a * v - b * v, where the bits a and b both are the sign at an open gate, and differ
    at a closed one. So the sign and the gate take one round together.
    """
    value = _at_fraction(context, reading.value, min(fraction, reading.value.fraction))
    if gate is None or reading.flipped is None:
        return value
    result = value
    for bit in reading.flipped, _xor(context, reading.flipped, negation(context, gate)):
        result = subtract(context, result, select(context, bit, value))
    return replace(result, bounds=value.bounds)
