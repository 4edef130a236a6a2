"""Evaluating fitted tables and lines, and choosing among them in secret."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from obliq.compiler.calibration import exponent_above
from obliq.compiler.lowering import formats
from obliq.compiler.lowering.assembler import MAX_RING, Form, Wire
from obliq.compiler.lowering.bounds import Bounds
from obliq.compiler.lowering.context import Context
from obliq.compiler.lowering.fixed import Fixed, signed_bits
from obliq.compiler.lowering.linear.sums import add, filled, offset, subtract
from obliq.compiler.lowering.nonlinear.comparisons import is_negative, select, shared_bit
from obliq.compiler.lowering.nonlinear.fitting import Line, Spline
from obliq.plan import instructions as ops


def top_bits_of(x: Fixed, spline: Spline) -> int:
    """Return the width of the signed number of table lengths between the origin and x."""
    length = 2.0 ** (spline.shift + spline.cell_bits - spline.in_fraction)
    below = (spline.origin - float(x.bounds.low.min())) / length + 0.3
    above = (float(x.bounds.high.max()) - spline.origin) / length + 0.01
    return signed_bits(max(below, above, 1.0), 0)


def _look_up(context: Context, x: Fixed, spline: Spline, top_bits: int) -> list[Fixed]:
    """Return the table's value, which is arbitrary where x lies outside the table.

    With `top_bits`, two bits follow: whether x is below the table, and whether it is inside.
    """
    operand = formats.with_fraction(context, x, spline.in_fraction, locally=True)
    operand = offset(context, operand, -spline.origin)
    wires = [Wire(x.wire.size) for _ in range(3 if top_bits else 1)]
    coefficients = spline.coefficients.ravel().tolist()
    operation = ops.Spline(
        spline.shift,
        spline.cell_bits,
        top_bits,
        spline.degree,
        coefficients,
        context.assembler.hidden,
    )
    form = Form(operation, [spline.shift + spline.cell_bits + top_bits])

    def wide_enough(ring: int) -> Form:
        wires[0].ring = max(ring, spline.shift + 1, 2)
        return form

    context.assembler.emit([operand.wire], wires, wide_enough)
    powers = 2.0 ** ((spline.shift + 1) * np.arange(spline.degree + 1))
    reach = math.ldexp(float((powers @ np.abs(spline.coefficients)).max()), -spline.out_fraction)
    reach = min(reach, 2.0 ** (MAX_RING - 4 - spline.out_fraction))
    value = Fixed(wires[0], x.shape, spline.out_fraction, Bounds.between(-reach, reach, x.shape))
    return [value, *(shared_bit(wire, x.shape) for wire in wires[1:])]


def _at_fraction(context: Context, x: Fixed, fraction: int) -> Fixed:
    return formats.with_fraction(context, x, fraction, locally=True)


def _follow(context: Context, x: Fixed, line: Line, fraction: int) -> Fixed:
    if line.slope:
        return offset(context, _at_fraction(context, x, fraction), line.intercept)
    return filled(context, x, line.intercept, fraction)


def one_table(
    context: Context, x: Fixed, spline: Spline, left: Line | None, right: Line | None, fraction: int
) -> Fixed:
    if left is None and right is None:
        return _at_fraction(context, _look_up(context, x, spline, 0)[0], fraction)
    value, below, inside = _look_up(context, x, spline, top_bits_of(x, spline))
    left, right = left or right, right or left
    assert left is not None and right is not None
    outer = _follow(context, x, right, fraction)
    # On a slow link, spend a round on widening the result, to keep the table's products narrow.
    value = formats.with_fraction(context, value, fraction, locally=context.link == "lan")
    change = subtract(context, value, outer)
    result = add(context, outer, select(context, inside, change))
    if left == right:
        return result
    change = subtract(context, _follow(context, x, left, fraction), outer)
    return add(context, result, select(context, below, change))


def is_below(context: Context, x: Fixed, edge: float, margin: float) -> Fixed:
    """Whether x < edge. Within `margin` of the edge either answer may come."""
    fraction = 2 - exponent_above(margin)
    coarse = _at_fraction(context, x, min(fraction, x.fraction))
    edge = math.ldexp(math.ceil(math.ldexp(edge, coarse.fraction)), -coarse.fraction)
    return is_negative(context, offset(context, coarse, -edge))


def piecewise(
    context: Context,
    x: Fixed,
    pieces: Sequence[Spline | Line],
    sides: Sequence[Fixed],
    fraction: int,
) -> Fixed:
    """Evaluate all pieces, and keep the one that holds x. `sides` say if x is below each border.

    The result is the last piece, plus the difference across each border that x is below.
    """
    values = [
        _follow(context, x, piece, fraction)
        if isinstance(piece, Line)
        else _at_fraction(context, _look_up(context, x, piece, 0)[0], fraction)
        for piece in pieces
    ]
    result = values[-1]
    for below, (lower, upper) in zip(sides, pairwise(values), strict=True):
        result = add(context, result, select(context, below, subtract(context, lower, upper)))
    return result
