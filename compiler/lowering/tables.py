"""Unary functions, as tables that cover their whole domain.

Most need one table between two straight tails. The others are cut into segments that grow
geometrically, each with a table of its own, and comparisons pick the right one.
"""

from __future__ import annotations

import math
from dataclasses import replace
from itertools import pairwise

import numpy as np
from obliq.compiler.calibration import Seen, exponent_above
from obliq.compiler.functions import Function, Reals
from obliq.compiler.lowering.assembler import TooWideError
from obliq.compiler.lowering.bounds import Ball, Bounds
from obliq.compiler.lowering.comparisons import (
    SPARE_SELECTION_BITS,
    require_between,
    require_unset,
)
from obliq.compiler.lowering.fitting import Curve, Line, Spline, fit, scan, tail
from obliq.compiler.lowering.fixed import WORKING_BITS, Context, Fixed
from obliq.compiler.lowering.pieces import is_below, one_table, piecewise, top_bits_of
from obliq.compiler.lowering.sums import subtract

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
    scale = min(8 * result.typical, result.largest / 2)
    if result.largest <= 2 * x.stats.largest:
        scale = min(scale, 2.0)  # a large tail must not blur the bend near 0
    else:
        scale = min(scale, max(result.fine, result.largest / 2**30))
    tolerance = 2.0 ** round(math.log2(scale) - context.precision)
    x = context.narrow(
        x, context.precision + 12 - min(exponent_above(x.stats.largest), 0), headroom=14
    )
    domain = _tame_domain(x, function, result)
    x = require_between(context, x, *domain)
    return smooth(context, x, function.evaluate, domain, tolerance, tolerance)


def public_range(x: Fixed) -> tuple[float, float]:
    """The bounds, coarsened: tables are public, and must show no more than the format does."""
    low, high = float(x.bounds.low.min()), float(x.bounds.high.max())
    least = exponent_above(x.bounds.magnitude) - 12 if x.bounds.magnitude else 0

    def outward(value: float) -> float:
        return 2.0 ** max(exponent_above(value), min(least, -1)) if value > 0 else 0.0

    return -outward(-low), outward(high) or (0.0 if low < 0 else 1.0)


def _tame_domain(x: Fixed, function: Function, result: Seen) -> tuple[float, float]:
    """Where the function is defined, and grows no faster than a line or than calibration saw."""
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
) -> Fixed:
    """Within a few times `tolerance`, and within `tails` where the curve has become straight."""
    low, high = domain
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
    spline = fit(curve, start, stop, tolerance)
    accurate = spline.spread <= 4 * tolerance
    # Where OTs are nearly free, a single comparison wins a bit sooner.
    most_top_bits = _MAX_TOP_BITS - (context.link == "wan" and not (left and right))
    if accurate and top_bits_of(x, spline) <= most_top_bits:
        value, error = one_table(context, x, spline, left, right, fraction), spline.error
    else:
        ends = np.abs(curve(np.array([start, stop])))
        steep = bool(ends.max() > 2 * max(-start, stop) + 2)
        cuts = [start, stop] if accurate else _cuts(start, stop, even=steep)
        # Neighbours overlap, so the comparisons need to be right only to within a margin.
        margins = [min(1 if steep else max(abs(cut), 1), stop - start) / 32 for cut in cuts]
        splines = []
        for (a, below), (b, above) in pairwise(zip(cuts, margins, strict=True)):
            least = float(np.abs(curve(np.array([a, b]))).min()) if steep else 0.0
            allowed = max(tolerance, 2.0 ** (exponent_above(least) - context.precision - 2))
            splines.append(_fit_or_refuse(curve, a - 2 * below, b + 2 * above, allowed))
        error = max(piece.error for piece in splines)
        pieces: list[Spline | Line] = [*filter(None, [left]), *splines, *filter(None, [right])]
        edges = [(cuts[0] - margins[0], margins[0])] if left else []
        edges += zip(cuts[1:-1], margins[1:-1], strict=True)
        edges += [(cuts[-1] + margins[-1], margins[-1])] if right else []
        sides = [is_below(context, x, *edge) for edge in edges]
        value = piecewise(context, x, pieces, sides, fraction)
    error = 2 * max(error, tails) + 2.0 ** (1 - fraction)
    return _finished(context, value, _image(curve, x.bounds, points).widened(error))


def _fit_or_refuse(curve: Curve, low: float, high: float, tolerance: float) -> Spline:
    spline = fit(curve, low, high, tolerance)
    if not spline.spread <= 8 * tolerance:
        raise TooWideError("no table follows its function over so wide a range")
    return spline


def _cuts(start: float, stop: float, *, even: bool) -> list[float]:
    """Segments of one length for a curve that grows exponentially, and else growing ones."""
    sizes = [3.5 * (step + 0.5) if even else 4.0 * _SEGMENT_RATIO**step for step in range(32)]
    inner = [cut for cut in (*(-size for size in reversed(sizes)), *sizes) if start < cut < stop]
    return [start, *inner, stop]


def _finished(context: Context, value: Fixed, bounds: Bounds) -> Fixed:
    return context.widenable(replace(value, bounds=bounds, exact=False), SPARE_SELECTION_BITS)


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


def _power(context: Context, x: Fixed, function: Function, result: Seen) -> Fixed:
    assert function.power is not None
    step_bits = context.precision + 2
    if function.power > 0:
        # Below this the result rounds to 0.
        least = 2.0 ** math.floor((math.log2(result.fine) - step_bits - 4) / function.power)
        x = context.narrow(x, step_bits - exponent_above(least))
        noise = 2.0 ** -context.fraction_for(x.stats.typical)
        x = require_between(context, x, -noise, math.inf)
        return relative(context, x, function.evaluate, least, vanishing=True)
    least = 2.0 ** exponent_above(x.stats.smallest / _SMALL_MARGIN)
    if (proved := float(x.bounds.low.min())) > 0:
        least = max(2.0 ** (exponent_above(proved) - 2), min(least, x.bounds.magnitude * 2.0**-36))
    x = context.narrow(x, step_bits - exponent_above(least))
    if not x.exact and proved <= 0:
        # Closer to 0 the operand's own rounding would show in the result.
        least = max(least, 2.0 ** (min(6, x.bits - 8) - x.fraction))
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
    low, high = public_range(x)
    top = max(high, -low if signed else 0.0, 2 * least)
    # Inner cuts lie between powers of two, which leaves their tables room for the margins.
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
        fitted = []
        for (a, b), tolerance in segments:
            start, stop = sorted((sign * a * 7 / 8, sign * min(b * 17 / 16, top)))
            fitted.append(_fit_or_refuse(curve, start, stop, tolerance))
        return fitted

    pieces: list[Spline | Line] = list(splines(1))
    sides = [is_below(context, x, cut, cut / 16) for cut in cuts[1:-1]]
    if x.bounds.low.min() < least:
        small = is_below(context, x, least, least / 16)
        if vanishing:
            pieces, sides = [Line(0, 0.0), *pieces], [small, *sides]
        elif signed and x.bounds.low.min() < -least:
            mirrored = [is_below(context, x, -cut, cut / 16) for cut in reversed(cuts[:-1])]
            require_unset(context, subtract(context, small, mirrored[-1]))
            pieces, sides = [*reversed(splines(-1)), *pieces], [*mirrored, *sides]
        else:
            require_unset(context, small)
    value = piecewise(context, x, pieces, sides, fraction)
    either_sign = logarithmic or (signed and low < 0)
    return _finished(context, value, Bounds.between(-reach if either_sign else 0, reach, x.shape))
