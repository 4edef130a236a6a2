"""Smooth functions such as GELU, tanh and exp, as tables that cover their whole domain.

Most need one table between two straight tails. The others are cut into segments, each with a table
of its own, and comparisons pick the right one.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
from obliq.compiler.calibration import Seen, exponent_above
from obliq.compiler.lowering import formats
from obliq.compiler.lowering.assembler import TooWideError
from obliq.compiler.lowering.bounds import Ball, Bounds
from obliq.compiler.lowering.context import Context
from obliq.compiler.lowering.fixed import WORKING_BITS, Fixed, require_formats
from obliq.compiler.lowering.nonlinear import pieces
from obliq.compiler.lowering.nonlinear.comparisons import require_between
from obliq.compiler.lowering.nonlinear.fitting import Curve, Line, Spline, Usage, fit, scan, tail
from obliq.compiler.lowering.nonlinear.pieces import Border, Reading, usage_of
from obliq.ir.functions import Function, Reals

SEGMENT_RATIO = 16
# A result may be this many times larger, where the function grows too fast for a proof.
_GROWTH_MARGIN = 64
# Tails make a wide operand cheap, so its proved bound may lie this many bits above a typical one.
_TABLE_HEADROOM = 14
# Under hidden rounding, an operand of up to this many bits reaches its table as it is.
_WIDEST_UNROUNDED = 40


def activation(context: Context, x: Fixed, function: Function, result: Seen) -> Fixed:
    scale = min(8 * result.typical, result.largest / 2)
    if result.largest <= 2 * x.stats.largest:
        scale = min(scale, 2.0)  # a large tail must not blur the bend near 0
    else:
        scale = min(scale, max(result.fine, result.largest / 2**30))
    tolerance = 2.0 ** round(math.log2(scale) - context.precision)
    fraction = context.precision + 12 - min(exponent_above(x.stats.largest), 0)

    if context.assembler.hidden and x.bits <= _WIDEST_UNROUNDED:
        fraction = x.fraction  # A rounding is dear then, and the table makes one anyway.

    def within(headroom: int) -> Fixed:
        operand = formats.narrow(context, x, fraction, headroom=headroom)
        domain = _tame_domain(operand, function, result)
        operand = require_between(context, operand, *domain)
        return smooth(context, operand, function.evaluate, domain, tolerance, tolerance)

    try:
        return within(_TABLE_HEADROOM)
    except TooWideError:  # A function without tails, such as a sine, needs a check on its range.
        return within(0)


def public_range(x: Fixed) -> tuple[float, float]:
    """Round the bounds out to powers of two. A table is public, and must not show more of them."""
    low, high = float(x.bounds.low.min()), float(x.bounds.high.max())
    least = exponent_above(x.bounds.magnitude) - 12 if x.bounds.magnitude else 0

    def outward(value: float) -> float:
        return 2.0 ** max(exponent_above(value), min(least, -1)) if value > 0 else 0.0

    return -outward(-low), outward(high) or (0.0 if low < 0 else 1.0)


def _tame_domain(x: Fixed, function: Function, result: Seen) -> tuple[float, float]:
    """Return the range where the function is defined, and its values stay affordable.

    That is where it grows no faster than a line, or stays near what calibration saw.
    """
    low, high = public_range(x)
    low, high = max(low, function.domain[0]), min(high, function.domain[1])
    points = scan(low, high)
    limit = 2.0 ** exponent_above(_GROWTH_MARGIN * result.largest)
    with np.errstate(all="ignore"):
        tame = points[np.abs(function.evaluate(points)) <= limit + 2 * np.abs(points)]
    return max(low, math.floor(tame[0])), min(high, math.ceil(tame[-1]))


def smooth(
    context: Context,
    x: Fixed,
    curve: Curve,
    domain: tuple[float, float],
    tolerance: float,
    tails: float,
    *,
    widens: bool = True,
) -> Fixed:
    """Evaluate the curve to a few times `tolerance`, and to `tails` where it is straight.

    Unless it `widens`, all is computed in the ring that the result's readers need.
    """
    low, high = domain
    require_formats(tails, *(end for end in domain if end % 1))
    points = scan(low, high)
    left, start = tail(curve, points, tails) or (None, low)
    right, stop = tail(curve, points[::-1], tails) or (None, high)
    if stop <= start:
        start, stop = stop, start + (high - low) * 2.0**-20
    # A tail that saves little of the table is not worth finding.
    if (stop - start) * 2 >= high - low:
        left, right, start, stop = None, None, low, high
    reach = exponent_above(float(np.abs(curve(points)).max()))
    tolerance = max(tolerance, 2.0 ** (reach + 8 - WORKING_BITS))
    fraction = min(1 - exponent_above(min(tolerance, 4 * tails)), WORKING_BITS - 4 - reach)
    tolerance *= 2**context.table_slack
    spline = fit(curve, start, stop, tolerance, usage_of(context, x))
    accurate = spline.spread <= 4 * tolerance
    steep = bool(np.abs(curve(np.array([start, stop]))).max() > 2 * max(-start, stop) + 2)
    cuts = [start, stop] if accurate else _cuts(start, stop, even=steep)
    # Neighbours overlap, so the comparisons need to be right only to within a margin.
    ends = [Border(cut, min(_margin(cut, even=steep), (stop - start) / 32)) for cut in cuts]
    borders = [Border(start - ends[0].margin, ends[0].margin)] if left else []
    borders += ends[1:-1]
    borders += [Border(stop + ends[-1].margin, ends[-1].margin)] if right else []
    if context.assembler.hidden and accurate and any(line and line.slope for line in (left, right)):
        # Each hidden bit of a rounding costs an OT, so the table and the line share most of theirs.
        x = formats.with_fraction(
            context, x, min(max(fraction, spline.in_fraction + 1), x.fraction), locally=True
        )
    tables: Sequence[Spline | Reading]
    if accurate and not borders:
        tables, sides, error = [spline], [], spline.error
    elif accurate and pieces.finds_its_own_tails(context, x, spline, borders):
        reading = pieces.read(context, x, spline, with_sides=True)
        sides = [side for side, line in zip(reading.sides, (left, right), strict=True) if line]
        tables, error = [reading], spline.error
    else:
        splines = _segments(context, x, curve, ends, tolerance, steep=steep)
        sides = pieces.sides_of(context, x, splines, borders)
        tables, error = splines, max(piece.error for piece in splines)
    parts: list[Spline | Reading | Line] = [*filter(None, [left]), *tables, *filter(None, [right])]
    value = pieces.piecewise(context, x, parts, sides, fraction, widens=widens)
    error = 2 * max(error, tails) + 2.0 ** (1 - fraction)
    return replace(value, bounds=_image(curve, x.bounds, points).widened(error), exact=False)


def _segments(
    context: Context, x: Fixed, curve: Curve, ends: list[Border], tolerance: float, *, steep: bool
) -> list[Spline]:
    usage, splines = usage_of(context, x, len(ends) - 1), []
    for (a, below), (b, above) in pairwise(ends):
        least = float(np.abs(curve(np.array([a, b]))).min()) if steep else 0.0
        allowed = max(tolerance, 2.0 ** (exponent_above(least) - context.precision - 2))
        splines.append(fit_or_refuse(curve, a - 2 * below, b + 2 * above, allowed, usage))
    return splines


def fit_or_refuse(
    curve: Curve, low: float, high: float, tolerance: float, usage: Usage, *, relative: bool = False
) -> Spline:
    spline = fit(curve, low, high, tolerance, usage, relative=relative)
    if not spline.spread <= 8 * tolerance:
        raise TooWideError("no table follows its function over so wide a range")
    return spline


def _margin(cut: float, *, even: bool) -> float:
    return (1 if even else max(abs(cut), 1)) / 32


def _cuts(start: float, stop: float, *, even: bool) -> list[float]:
    """Cut into equal segments for a curve that grows exponentially, and else into growing ones."""
    sizes = [3.5 * (step + 0.5) if even else 4.0 * SEGMENT_RATIO**step for step in range(32)]
    cuts = [*(-size for size in reversed(sizes)), *sizes]
    inner = [cut for cut in cuts if min(cut - start, stop - cut) > _margin(cut, even=even)]
    return [start, *inner, stop]


def _image(curve: Curve, bounds: Bounds, points: Reals) -> Bounds:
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
