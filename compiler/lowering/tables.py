"""Unary functions, as tables that cover their whole domain.

Most need one table between two straight tails. The others are cut into segments that grow
geometrically, each with a table of its own, and comparisons pick the right one.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
from obliq.compiler.calibration import Seen, exponent_above
from obliq.compiler.functions import Function
from obliq.compiler.lowering.assembler import MAX_RING, Form, TooWideError, Wire
from obliq.compiler.lowering.bounds import Ball, Bounds
from obliq.compiler.lowering.comparisons import (
    SPARE_SELECTION_BITS,
    is_negative,
    require_between,
    require_unset,
    select,
    shared_bit,
)
from obliq.compiler.lowering.fitting import Curve, Line, Spline, fit, scan, tail
from obliq.compiler.lowering.fixed import WORKING_BITS, Context, Fixed, signed_bits
from obliq.compiler.lowering.sums import add, filled, offset, subtract

# With more bits above a table than this, comparisons find its tails more cheaply than a table.
_MAX_TOP_BITS = 8
_SEGMENT_RATIO = 16
# A divisor may be this many times smaller than any that calibration saw.
_SMALL_MARGIN = 256
# A result may be this many times larger, where the function grows too fast for a proof.
_GROWTH_MARGIN = 64


def apply(context: Context, x: Fixed, function: Function, result: Seen) -> Fixed:
    if function.power is not None:
        return _power(context, x, function, result)
    tolerance = 2.0 ** round(
        math.log2(min(8 * result.typical, result.largest / 2)) - context.precision
    )
    x = context.narrow(
        x, context.precision + 12 - min(exponent_above(x.stats.largest), 0), headroom=14
    )
    x = require_between(context, x, *_tame_domain(x, function, result))
    return smooth(context, x, function.evaluate, tolerance, tolerance)


def _public_range(x: Fixed) -> tuple[float, float]:
    """The bounds, coarsened: tables are public, and must show no more than the format does."""
    low, high = float(x.bounds.low.min()), float(x.bounds.high.max())
    least = exponent_above(x.bounds.magnitude) - 12 if x.bounds.magnitude else 0

    def outward(value: float) -> float:
        return 2.0 ** max(exponent_above(value), min(least, -1)) if value > 0 else 0.0

    return -outward(-low), outward(high) or (0.0 if low < 0 else 1.0)


def _tame_domain(x: Fixed, function: Function, result: Seen) -> tuple[float, float]:
    """Where the function is defined, and grows no faster than a line or than calibration saw."""
    low, high = _public_range(x)
    low, high = max(low, function.domain[0]), min(high, function.domain[1])
    points = scan(low, high)
    limit = 2.0 ** exponent_above(_GROWTH_MARGIN * result.largest)
    with np.errstate(all="ignore"):
        tame = points[np.abs(function.evaluate(points)) <= limit + 2 * np.abs(points)]
    return max(low, math.floor(tame[0])), min(high, math.ceil(tame[-1]))


def smooth(context: Context, x: Fixed, curve: Curve, tolerance: float, tails: float) -> Fixed:
    """Within a few times `tolerance`, and within `tails` where the curve has become straight."""
    low, high = _public_range(x)
    low = (
        max(low, math.floor(2 * float(x.bounds.low.min())) / 2)
        if -low <= 1024 and _steep(curve, low)
        else low
    )
    high = min(high, math.ceil(float(x.bounds.high.max()))) if _steep(curve, high) else high
    points = scan(low, high)
    left, start = tail(curve, points, tails) or (None, low)
    right, stop = tail(curve, points[::-1], tails) or (None, high)
    if stop - start < (high - low) * 2.0**-20:
        start, stop = min(start, stop), max(start, stop) + (high - low) * 2.0**-20
    # A tail that saves little of the table is not worth finding.
    if (stop - start) * 2 >= high - low:
        left, right, start, stop = None, None, low, high
    fraction = 1 - exponent_above(min(tolerance, 4 * tails))
    spline = fit(curve, start, stop, tolerance)
    top_bits = _top_bits(x, spline) if left or right else 0
    if spline.error <= 4 * tolerance and top_bits <= _MAX_TOP_BITS:
        value, error = _one_table(context, x, spline, left, right, fraction), spline.error
    else:
        cuts = [start, stop] if spline.error <= 4 * tolerance else _cuts_around_zero(start, stop)
        margins = [
            min(abs(cut), stop - start, 16 * (cuts[1] - cuts[0]) if cut == 0 else math.inf) / 32
            or (stop - start) / 32
            for cut in cuts
        ]
        splines = [
            fit(curve, a - 2 * below, b + 2 * above, tolerance)
            for (a, below), (b, above) in pairwise(zip(cuts, margins, strict=True))
        ]
        pieces: list[Spline | Line] = [*filter(None, [left]), *splines, *filter(None, [right])]
        edges = [(cuts[0] - margins[0], margins[0])] if left else []
        edges += list(zip(cuts[1:-1], margins[1:-1], strict=True))
        edges += [(cuts[-1] + margins[-1], margins[-1])] if right else []
        sides = [_is_below(context, x, *edge) for edge in edges]
        value = _piecewise(context, x, pieces, sides, fraction)
        error = max(piece.error for piece in splines)
    error = 2 * max(error, tails) + 2.0 ** (1 - fraction)
    return _finished(context, value, _image(curve, x.bounds, points).widened(error))


def _steep(curve: Curve, point: float) -> bool:
    """Whether the curve has outgrown a line there, so that a looser bound would cost bits."""
    with np.errstate(all="ignore"):
        return not abs(float(curve(np.array([point]))[0])) <= 2 * abs(point) + 2


def _cuts_around_zero(start: float, stop: float) -> list[float]:
    sizes = [4.0 * _SEGMENT_RATIO**power for power in range(16)]
    inner = [cut for cut in (*(-size for size in reversed(sizes)), *sizes) if start < cut < stop]
    return [start, *inner, stop]


def _finished(context: Context, value: Fixed, bounds: Bounds) -> Fixed:
    return context.widenable(replace(value, bounds=bounds, exact=False), SPARE_SELECTION_BITS)


def _image(curve: Curve, bounds: Bounds, points: np.typing.NDArray[np.float64]) -> Bounds:
    """The curve's values over each element's interval."""
    values = curve(points)
    slopes = np.diff(values) / np.diff(points)
    moving = np.flatnonzero(np.abs(np.diff(values)) > 1e-12 * np.abs(values).max())
    turns = moving[1:][np.diff(np.sign(slopes[moving])) != 0]
    if len(turns) > 4:
        reach = 1.01 * float(np.abs(values).max())
        return Bounds.between(-reach, reach, bounds.low.shape)
    inside = [np.clip(points[turn], bounds.low, bounds.high) for turn in turns]
    ends = [curve(np.asarray(at)) for at in (bounds.low, bounds.high, *inside)]
    ball = bounds.known_ball
    if ball is not None:
        center = curve(ball.center.clip(points[0], points[-1]))
        steepest = np.abs(slopes[moving]).max(initial=0.0)
        ball = Ball(center, ball.radius * 1.01 * float(steepest))
    return Bounds(np.minimum.reduce(ends), np.maximum.reduce(ends), ball)


def _top_bits(x: Fixed, spline: Spline) -> int:
    """Enough for the signed count of table lengths from the origin to x."""
    length = 2.0 ** (spline.shift + spline.cell_bits - spline.in_fraction)
    below = (spline.origin - float(x.bounds.low.min())) / length + 0.3
    above = (float(x.bounds.high.max()) - spline.origin) / length + 0.01
    return signed_bits(max(below, above, 1.0), 0)


def _look_up(context: Context, x: Fixed, spline: Spline, top_bits: int) -> list[Fixed]:
    """The table's value, which is arbitrary outside it, and with top bits its two flags."""
    operand = context.with_fraction(x, spline.in_fraction, locally=True)
    operand = offset(context, operand, -spline.origin)
    wires = [Wire(x.wire.size) for _ in range(3 if top_bits else 1)]
    attributes = {
        "shift": spline.shift,
        "cell_bits": spline.cell_bits,
        "top_bits": top_bits,
        "degree": spline.degree,
    }
    form = Form(
        "spline",
        {**attributes, "coefficients": spline.coefficients.ravel().tolist()},
        [spline.shift + spline.cell_bits + top_bits],
    )

    def wide_enough(ring: int) -> Form:
        wires[0].ring = max(ring, spline.shift, 2)
        return form

    context.assembler.emit([operand.wire], wires, wide_enough)
    powers = 2.0 ** ((spline.shift + 1) * np.arange(spline.degree + 1))
    reach = math.ldexp(float((powers @ np.abs(spline.coefficients)).max()), -spline.out_fraction)
    reach = min(reach, 2.0 ** (MAX_RING - 4 - spline.out_fraction))
    value = Fixed(wires[0], x.shape, spline.out_fraction, Bounds.between(-reach, reach, x.shape))
    return [value, *(shared_bit(wire, x.shape) for wire in wires[1:])]


def _at_fraction(context: Context, x: Fixed, fraction: int) -> Fixed:
    return context.with_fraction(x, fraction, locally=True)


def _follow(context: Context, x: Fixed, line: Line, fraction: int) -> Fixed:
    if line.slope:
        return offset(context, _at_fraction(context, x, fraction), line.intercept)
    return filled(context, x, line.intercept, fraction)


def _one_table(
    context: Context, x: Fixed, spline: Spline, left: Line | None, right: Line | None, fraction: int
) -> Fixed:
    if left is None and right is None:
        return _at_fraction(context, _look_up(context, x, spline, 0)[0], fraction)
    value, below, inside = _look_up(context, x, spline, _top_bits(x, spline))
    left, right = left or right, right or left
    assert left is not None and right is not None
    outer = _follow(context, x, right, fraction)
    change = subtract(context, _at_fraction(context, value, fraction), outer)
    result = add(context, outer, select(context, inside, change))
    if left == right:
        return result
    change = subtract(context, _follow(context, x, left, fraction), outer)
    return add(context, result, select(context, below, change))


def _is_below(context: Context, x: Fixed, edge: float, margin: float) -> Fixed:
    """Whether x < edge. Within `margin` of the edge either answer may come."""
    fraction = 2 - exponent_above(margin)
    coarse = _at_fraction(context, x, min(fraction, x.fraction))
    edge = math.ldexp(math.ceil(math.ldexp(edge, coarse.fraction)), -coarse.fraction)
    return is_negative(context, offset(context, coarse, -edge))


def _piecewise(
    context: Context,
    x: Fixed,
    pieces: Sequence[Spline | Line],
    sides: Sequence[Fixed],
    fraction: int,
) -> Fixed:
    """`sides` say whether x is below each border. The sum telescopes to x's own piece."""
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


def _power(context: Context, x: Fixed, function: Function, result: Seen) -> Fixed:
    assert function.power is not None
    step_bits = context.precision + 2
    if function.power > 0:
        # Below this the result rounds to 0.
        least = 2.0 ** math.floor((math.log2(result.typical) - step_bits - 4) / function.power)
        x = context.narrow(x, step_bits - exponent_above(least))
        noise = 2.0 ** -context.fraction_for(x.stats.typical)
        x = require_between(context, x, -noise, math.inf)
        return relative(context, x, function.evaluate, least, vanishing=True)
    least = 2.0 ** exponent_above(x.stats.smallest / _SMALL_MARGIN)
    if (proved := float(x.bounds.low.min())) > 0:
        least = max(2.0 ** (exponent_above(proved) - 2), min(least, x.bounds.magnitude * 2.0**-36))
    x = context.narrow(x, step_bits - exponent_above(least))
    if not x.exact:
        # Closer to 0 the operand's own rounding would show in the result.
        least = max(least, 2.0 ** (min(6, x.bits - 8) - x.fraction)) if proved <= 0 else least
    signed = function.domain[0] < 0
    return relative(
        context, x, function.evaluate, least, signed=signed, logarithmic=not function.power
    )


def relative(
    context: Context,
    x: Fixed,
    curve: Curve,
    least: float,
    *,
    signed: bool = False,
    vanishing: bool = False,
    logarithmic: bool = False,
) -> Fixed:
    """A monotonic curve, to a relative error, for |x| >= `least`, which is a power of two.

    A smaller x gives 0 if the curve is `vanishing`, and else fails a range check. So does a
    negative one, unless the curve is `signed`.
    """
    low, high = _public_range(x)
    top = max(high, -low if signed else 0.0, 2 * least)
    # The last segment's tables must fit a power of two with their margins.
    cuts = [top]
    while cuts[0] > least:
        cuts.insert(0, max(cuts[0] / _SEGMENT_RATIO * (1 if len(cuts) > 1 else 1.5), least))
    sizes = np.abs(curve(np.array(cuts)))
    scales = np.ones(len(cuts) - 1) if logarithmic else np.minimum(sizes[:-1], sizes[1:])
    reach = 1.25 * float(sizes.max()) + logarithmic
    # The smallest results lose precision before the largest overflow.
    finest = 2.0 ** (exponent_above(reach) + 6 - WORKING_BITS)
    tolerances = [max(2.0 ** (exponent_above(s) - context.precision - 2), finest) for s in scales]
    fraction = -exponent_above(min(tolerances))
    segments = list(zip(pairwise(cuts), tolerances, strict=True))

    def splines(sign: int) -> list[Spline]:
        fitted = [
            fit(curve, *sorted((sign * a * 7 / 8, sign * b * 17 / 16)), tolerance)  # type: ignore[call-arg]
            for (a, b), tolerance in segments
        ]
        if not all(math.isfinite(spline.error) for spline in fitted):
            raise TooWideError("a function's argument spans too many orders of magnitude")
        return fitted

    pieces: list[Spline | Line] = list(splines(1))
    sides = [_is_below(context, x, cut, cut / 16) for cut in cuts[1:-1]]
    if x.bounds.low.min() < least:
        small = _is_below(context, x, least, least / 16)
        if vanishing:
            pieces, sides = [Line(0, 0.0), *pieces], [small, *sides]
        elif signed and x.bounds.low.min() < -least:
            mirrored = [_is_below(context, x, -cut, cut / 16) for cut in reversed(cuts[:-1])]
            require_unset(context, subtract(context, small, mirrored[-1]))
            pieces, sides = [*reversed(splines(-1)), *pieces], [*mirrored, *sides]
        else:
            require_unset(context, small)
    value = _piecewise(context, x, pieces, sides, fraction)
    either_sign = logarithmic or (signed and low < 0)
    return _finished(context, value, Bounds.between(-reach if either_sign else 0, reach, x.shape))
