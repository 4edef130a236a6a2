"""Softmax over the last axis. Its bounds are the same whatever came before."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
from obliq.compiler.calibration import exponent_above
from obliq.compiler.lowering import formats
from obliq.compiler.lowering.bounds import Bounds
from obliq.compiler.lowering.context import Context
from obliq.compiler.lowering.costs import bits_worth_a_widening
from obliq.compiler.lowering.fixed import Constant, Fixed, Value
from obliq.compiler.lowering.linear.operands import SPARE_PRODUCT_BITS
from obliq.compiler.lowering.linear.products import by_rows
from obliq.compiler.lowering.linear.sums import (
    MAX_LISTED_FACTORS,
    offset,
    subtract,
    times_public,
    total,
)
from obliq.compiler.lowering.nonlinear import activations, comparisons
from obliq.compiler.lowering.nonlinear.assumptions import assume
from obliq.compiler.lowering.nonlinear.maximum import maximum
from obliq.compiler.lowering.nonlinear.powers import relative

# The maximum only keeps the exponentials in range, so it is found to a quarter.
_MAXIMUM_FRACTION = 2
# A masked score lies this far below all others, where the exponential has vanished.
_MASK_GAP = 32
# Each bit of the scores is compared in the tournament for the maximum. So a range check replaces
# their proved bound once that lies this many bits above the typical score.
_SCORE_HEADROOM = 7
# For so many scores, a bound for each would take most of the time of compiling.
_FEWEST_BOUNDED_ALIKE = 2**20
# The exponentials keep this many bits beyond the precision, since their roundings add up in a sum.
_POWER_GUARD_BITS = 2
# What one more bit of their ring adds to the traffic of an exponential.
_TABLE_BITS_FOR_EACH = 16

# Assumed. Rounding moves each score by less than one step, and so their maximum too.
_LARGEST_SHIFTED_SCORE = 2.0**-_MAXIMUM_FRACTION
# Assumed. The largest score's exponential is at least e^-0.25 = 0.78, and each is at most
# e^0.25 = 1.28. The rest is room for the table's errors, which are unbiased and below 0.01.
_LEAST_SUM, _MOST_FOR_EACH_TERM = 0.5, 1.5
# Assumed. Exact probabilities lie in [0, 1] and sum to 1. The reciprocal's table and the rounding
# of the scale err by a few percent at the most, and these leave room for that.
_PROBABILITY_ERROR = 0.125
_LARGEST_ROW_SUM = 1 + 2 * _PROBABILITY_ERROR


def softmax(context: Context, x: Fixed, keep: Value | None, empty_rows: str) -> Fixed:
    axis, width = len(x.shape) - 1, x.shape[-1]
    width_bits = (width - 1).bit_length()
    x = formats.narrow(context, x, context.precision, headroom=_SCORE_HEADROOM)
    if x.wire.size >= _FEWEST_BOUNDED_ALIKE:
        x = replace(x, bounds=Bounds.between(x.bounds.low.min(), x.bounds.high.max(), x.shape))
    x = formats.with_fraction(context, x, context.precision)
    narrow = _exponentials(context, x if keep is None else _masked(context, x, keep), width_bits)
    powers = formats.widenable(context, narrow, comparisons.SPARE_SELECTION_BITS)

    # For few values, a table with room for the sum costs less than waiting for the extension.
    spare = bits_worth_a_widening(x.wire.size, _TABLE_BITS_FOR_EACH, context.link, delays=True)
    summed = total(context, narrow if spare > width_bits else powers, axis)
    sum_bounds = Bounds.between(_LEAST_SUM, _MOST_FOR_EACH_TERM * width, summed.shape)
    scale = relative(context, assume(context, summed, sum_bounds), np.reciprocal, _LEAST_SUM)
    # The scale may be as small as 1 / width, and keeps its precision there.
    fraction = context.precision + max(width_bits - 1, 1)
    scale = formats.with_fraction(context, scale, fraction, locally=True)
    if keep is not None and empty_rows == "zero":
        kept = comparisons.as_number(context, formats.materialise(context, keep))
        empty = comparisons.is_zero(context, total(context, kept, len(kept.shape) - 1))
        scale = comparisons.select(context, comparisons.negation(context, empty), scale)

    bounds = Bounds.between(-_PROBABILITY_ERROR, 1 + _PROBABILITY_ERROR, x.shape)
    bounds = replace(bounds, row_sum=_LARGEST_ROW_SUM)
    probabilities = assume(context, by_rows(context, scale, powers), bounds)
    return formats.widenable(context, probabilities, SPARE_PRODUCT_BITS)


def _masked(context: Context, x: Fixed, keep: Value) -> Fixed:
    """Lift all scores above `_MASK_GAP`, which leaves the softmax as it is, and zero the masked."""
    lifted = offset(context, x, 2.0 ** exponent_above(x.bounds.magnitude + _MASK_GAP))
    if isinstance(keep, Constant) and keep.public and x.wire.size <= MAX_LISTED_FACTORS:
        return times_public(context, lifted, keep)
    return comparisons.select(context, formats.materialise(context, keep), lifted)


def _exponentials(context: Context, x: Fixed, width_bits: int) -> Fixed:
    """Return exp(x - m), where m is close to the maximum of x's row."""
    coarse = formats.with_fraction(context, x, _MAXIMUM_FRACTION, locally=True)
    shifted = subtract(context, x, maximum(context, coarse, len(x.shape) - 1))
    shifted = assume(context, shifted, shifted.bounds.clipped(-math.inf, _LARGEST_SHIFTED_SCORE))
    tolerance = 2.0**-context.precision
    # All the terms that the tail sets to 0 must sum to less than the tolerance.
    tail = tolerance / 2**width_bits
    domain = activations.public_range(shifted)
    powers = activations.smooth(context, shifted, np.exp, domain, tolerance, tail, widens=False)
    fraction = min(powers.fraction, context.precision + _POWER_GUARD_BITS)
    return formats.with_fraction(context, powers, fraction, locally=True)
