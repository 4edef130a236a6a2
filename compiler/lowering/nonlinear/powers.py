"""Reciprocals, roots and logarithms, to a relative error.

The domain is cut into segments that grow geometrically, each with a table of its own.
"""

from __future__ import annotations

import math
from dataclasses import replace
from itertools import pairwise

import numpy as np
from obliq.compiler.calibration import Seen, exponent_above
from obliq.compiler.lowering import formats
from obliq.compiler.lowering.bounds import Bounds
from obliq.compiler.lowering.context import MOST_TABLE_BITS, Context
from obliq.compiler.lowering.costs import UNHURRIED
from obliq.compiler.lowering.fixed import WORKING_BITS, Fixed, require_formats
from obliq.compiler.lowering.linear.sums import filled, subtract
from obliq.compiler.lowering.nonlinear.activations import SEGMENT_RATIO, fit_or_refuse, public_range
from obliq.compiler.lowering.nonlinear.comparisons import (
    require_between,
    require_unset,
    where,
)
from obliq.compiler.lowering.nonlinear.fitting import Curve, Line, Spline
from obliq.compiler.lowering.nonlinear.guards import is_blank
from obliq.compiler.lowering.nonlinear.pieces import Border, is_below, piecewise, sides_of, usage_of
from obliq.ir.functions import Function

# A divisor may be this many times smaller than any that calibration saw.
_SMALL_MARGIN = 256
# Even where rounding noise allows no such margin, it may be this many times smaller.
_NEAR_MARGIN = 4


def power(
    context: Context,
    x: Fixed,
    function: Function,
    result: Seen,
    reliable: float,
    dividend: Fixed | None = None,
) -> Fixed:
    """Below `reliable`, the earlier rounding of x would exceed the tolerance as a share of x.

    Where `dividend`, the one tensor that the result multiplies, is all 0, x may be anything.
    """
    assert function.power is not None
    step_bits = context.precision + 2
    if function.power > 0:
        # Below this the result rounds to 0.
        least = 2.0 ** math.floor((math.log2(result.fine) - step_bits - 4) / function.power)
        x = formats.narrow(context, x, step_bits - exponent_above(least))
        noise = 2.0 ** -context.fraction_for(x.stats.typical)
        x = require_between(context, x, -noise, math.inf, "negative")
        return relative(context, x, function.evaluate, least, vanishing=True)
    least = 2.0 ** exponent_above(x.stats.smallest / _SMALL_MARGIN)
    if (proved := float(x.bounds.low.min())) > 0:
        reach = 2.0 ** (exponent_above(x.bounds.magnitude) - 36)
        least = max(2.0 ** (exponent_above(proved) - 2), min(least, reach))
    x = formats.narrow(context, x, step_bits - exponent_above(least))
    if not x.exact and proved <= 0:
        # Closer to 0 the operand's own rounding would show in the result.
        least = max(least, 2.0 ** (min(6, x.bits - 8) - x.fraction))
    if reliable:
        least = max(
            least, 2.0 ** (exponent_above(min(reliable, x.stats.smallest / _NEAR_MARGIN)) - 1)
        )
    signed = function.domain[0] < 0
    if dividend and x.bounds.low.min() < least:
        # The table gets a value that it has in place of the one that does not matter.
        usable = filled(context, x, 2 * least, x.fraction)
        x = where(context, is_blank(context, dividend, x.shape), usable, x)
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
    exempt: Fixed | None = None,
) -> Fixed:
    """A monotonic curve, to a relative error, for |x| >= `least`, which is a power of two.

    A smaller x gives 0 if the curve is `vanishing`, and else fails a range check. So does a
    negative one, unless the curve is `signed`. Where the bit `exempt` is set, x must be smaller,
    and the result is arbitrary with no failure.
    """
    require_formats(least)
    low, high = public_range(x)
    top = max(high, -low if signed else 0.0, 2 * least)
    # Inner cuts lie between powers of two, which leaves their tables room for the margins.
    cuts = [top]
    while cuts[0] > least:
        cuts.insert(0, max(cuts[0] / SEGMENT_RATIO * (1 if len(cuts) > 1 else 1.5), least))
    sizes = np.abs(curve(np.array(cuts)))
    scales = np.ones(len(cuts) - 1) if logarithmic else np.minimum(sizes[:-1], sizes[1:])
    reach = 1.25 * float(sizes.max()) + logarithmic
    # The smallest results lose precision before the largest overflow.
    finest = 2.0 ** (exponent_above(reach) + 6 - WORKING_BITS)
    bits = min(context.precision, MOST_TABLE_BITS) + 2
    tolerances = [max(2.0 ** (exponent_above(s) - bits), finest) for s in scales]
    fraction = -exponent_above(min(tolerances))
    segments = list(zip(pairwise(cuts), tolerances, strict=True))
    usage = usage_of(context, x, len(segments))

    def splines(sign: int) -> list[Spline]:
        fitted = []
        for (a, b), tolerance in segments:
            start, stop = sorted((sign * a * 7 / 8, sign * min(b * 17 / 16, top)))
            fitted.append(
                fit_or_refuse(curve, start, stop, tolerance, usage, relative=not logarithmic)
            )
        return fitted

    pieces: list[Spline | Line] = list(splines(1))
    borders = [Border(cut, cut / 16) for cut in cuts[:-1]]
    may_be_small = x.bounds.low.min() < least
    is_mirrored = signed and not vanishing and x.bounds.low.min() < -least
    if may_be_small and vanishing:
        pieces, inner = [Line(0, 0.0), *pieces], borders
    elif is_mirrored:
        mirrored = [Border(-edge, margin) for edge, margin in reversed(borders)]
        pieces, inner = [*reversed(splines(-1)), *pieces], [*mirrored, *borders[1:]]
    else:
        inner = borders[1:]
    sides = sides_of(context, x, pieces, inner)
    if may_be_small and not vanishing:
        small = is_below(context, x, borders[0], UNHURRIED)
        allowed = sides[len(borders) - 1] if is_mirrored else exempt
        require_unset(context, subtract(context, small, allowed) if allowed else small, "small")
    value = piecewise(context, x, pieces, sides, fraction)
    lowest = -reach if logarithmic or (signed and low < 0) else 0
    return replace(value, bounds=Bounds.between(lowest, reach, x.shape), exact=False)
