"""Softmax and normalisation. Both reset the bounds, whatever came before."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
from obliq.compiler.calibration import Seen, exponent_above
from obliq.compiler.lowering import comparisons, tables
from obliq.compiler.lowering.assembler import MAX_MATRIX_RING, MAX_RING
from obliq.compiler.lowering.bounds import Ball, Bounds
from obliq.compiler.lowering.fixed import Constant, Context, Fixed, Value
from obliq.compiler.lowering.products import by_rows, sum_of_squares
from obliq.compiler.lowering.sums import (
    MAX_LISTED_FACTORS,
    add,
    offset,
    subtract,
    times_integer,
    times_public,
    total,
)

# The maximum only keeps the exponentials in range, so it is found to a quarter.
_MAXIMUM_FRACTION = 2
# A masked score lies this far below all others, where the exponential has vanished.
_MASK_GAP = 32
# A row's deviation may be this many times below the smallest that calibration saw.
_FLATNESS_MARGIN = 32
# A wider sum of squares needs RLWE of twice the degree, so a check is worth its round.
_CHEAP_SQUARES_RING = 50


def softmax(context: Context, x: Fixed, keep: Value | None, empty_rows: str) -> Fixed:
    axis, width = len(x.shape) - 1, x.shape[-1]
    width_bits = (width - 1).bit_length()
    x = context.narrow(x, context.precision, headroom=7)
    x = context.with_fraction(x, context.precision)
    if keep is not None:
        lifted = offset(context, x, 2.0 ** exponent_above(x.bounds.magnitude + _MASK_GAP))
        if isinstance(keep, Constant) and keep.public and x.wire.size <= MAX_LISTED_FACTORS:
            x = times_public(context, lifted, keep)
        else:
            x = comparisons.select(context, context.materialise(keep), lifted)

    coarse = context.with_fraction(x, _MAXIMUM_FRACTION, locally=True)
    shifted = subtract(context, x, comparisons.maximum(context, coarse, axis))
    slack = 2.0**-_MAXIMUM_FRACTION
    shifted = replace(shifted, bounds=shifted.bounds.clipped(-math.inf, slack))
    tolerance = 2.0**-context.precision
    domain = tables.public_range(shifted)
    powers = tables.smooth(context, shifted, np.exp, domain, tolerance, tolerance / 2**width_bits)

    powers = context.with_fraction(
        powers, min(powers.fraction, context.precision + 2), locally=True
    )

    # The largest entry alone is above a half, and none is negative beyond the table's rounding.
    summed = total(context, powers, axis)
    summed = replace(summed, bounds=Bounds.between(0.5, 1.5 * width, summed.shape))
    scale = tables.relative(context, summed, np.reciprocal, 0.5)
    scale = context.with_fraction(scale, context.precision + max(width_bits - 1, 1), locally=True)
    if keep is not None and empty_rows == "zero":
        kept = comparisons.as_number(context, context.materialise(keep))
        empty = comparisons.is_zero(context, total(context, kept, len(kept.shape) - 1))
        scale = comparisons.select(context, comparisons.negation(context, empty), scale)
    bounds = replace(Bounds.between(-0.125, 1.125, x.shape), row_sum=1.25)
    return context.widenable(replace(by_rows(context, scale, powers), bounds=bounds), 6)


def _centred(context: Context, x: Fixed) -> tuple[Fixed, float]:
    """x less its row's mean, times a gain near 1 that spares a division by the width."""
    width = x.shape[-1]
    bits = round(math.log2(width))
    gain = width / 2**bits
    mean = times_integer(context, total(context, x, len(x.shape) - 1), 1, bits)
    centred = subtract(context, times_integer(context, x, width, bits), mean)
    ball = x.bounds.ball
    ball = Ball(gain * (ball.center - ball.center.mean(-1, keepdims=True)), gain * ball.radius)
    centred = replace(centred, bounds=replace(centred.bounds, known_ball=ball))
    return context.with_fraction(centred, x.fraction, locally=True), gain


def normalize(context: Context, x: Fixed, epsilon: float, center: bool, deviation: Seen) -> Fixed:
    """`deviation` is what calibration saw of the rows' root mean squares, after centring."""
    width = x.shape[-1]
    flattest = math.sqrt(deviation.smallest**2 + epsilon)
    fraction = context.fraction_for(math.sqrt(flattest * math.sqrt(deviation.typical**2 + epsilon)))

    def finest_for(y: Fixed, ring: int) -> int:
        """The fraction at which the sum of a row's squares fits."""
        return (ring - 4 - exponent_above(4 * (y.bounds.row_norm**2 + width * epsilon))) // 2

    cheap = finest_for(x, _CHEAP_SQUARES_RING) >= fraction
    x = context.narrow(x, fraction, headroom=MAX_RING if cheap else 0)
    x = context.with_fraction(x, min(fraction, finest_for(x, MAX_MATRIX_RING)))
    x, gain = _centred(context, x) if center else (x, 1.0)
    squares = sum_of_squares(context, x)
    energy = offset(context, squares, width * epsilon * gain**2)

    # In a flatter row the rounding of x would be a visible part of the result.
    floor = max(flattest / _FLATNESS_MARGIN, 2.0 ** (4 - x.fraction))
    least = 2.0 ** exponent_above(width * floor**2)
    if (proved := float(energy.bounds.low.min())) >= least / 4:
        least = 2.0 ** (exponent_above(proved) - 1)
    elif deviation.has_zero:
        # A row of zeros gives zeros at any scale, so let it pass the check.
        blank = comparisons.as_number(context, comparisons.is_zero(context, squares))
        lift = times_integer(context, blank, 1, -exponent_above(2 * least))
        energy = add(context, energy, lift)
    scale = tables.relative(context, energy, lambda sums: np.sqrt(width / sums), least)

    reach = math.sqrt(width) * (1 + 2.0 ** (3 - context.precision))
    bounds = replace(
        Bounds.between(-reach, reach, x.shape), known_ball=Ball(np.zeros(x.shape), reach)
    )
    return context.widenable(replace(by_rows(context, scale, x), bounds=bounds), 6)
