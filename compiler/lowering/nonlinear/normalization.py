"""LayerNorm and RMSNorm. Their bounds are the same whatever came before."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
from obliq.compiler.calibration import Seen, exponent_above
from obliq.compiler.lowering import formats
from obliq.compiler.lowering.assembler import MAX_MATRIX_RING, MAX_RING
from obliq.compiler.lowering.bounds import Ball, Bounds
from obliq.compiler.lowering.context import MOST_TABLE_BITS, Context
from obliq.compiler.lowering.fixed import WORKING_BITS, Constant, Fixed
from obliq.compiler.lowering.linear.matmul import finer_squares, sum_of_squares
from obliq.compiler.lowering.linear.operands import SPARE_PRODUCT_BITS
from obliq.compiler.lowering.linear.products import by_rows
from obliq.compiler.lowering.linear.sums import (
    add,
    subtract,
    times_integer,
    total,
)
from obliq.compiler.lowering.noise import ROUNDING_ERROR
from obliq.compiler.lowering.nonlinear import comparisons
from obliq.compiler.lowering.nonlinear.assumptions import assume
from obliq.compiler.lowering.nonlinear.powers import relative

# A row's deviation may be this many times below the smallest that calibration saw.
_FLATNESS_MARGIN = 32
# Even where rounding noise allows no such margin, it may be this many times below.
_NEAR_MARGIN = 2
# A wider sum of squares needs RLWE of twice the degree, so a check is worth its round.
_CHEAP_SQUARES_RING = 50
# The squares may drop so many bits of precision, or any number while the flattest row that
# calibration saw is left with so many steps. More is worth a second product.
_LOSABLE_BITS, _AMPLE_STEPS = 2, 128
# The flattest row has a deviation of so many steps. Rounding adds width / 6 steps squared to its
# sum, or after the correction sqrt(width) / 6. These keep either below half a percent of it.
_PLAIN_STEPS, _CORRECTED_STEPS = 16, 6
_CORRECTED_ERROR = 2.0**-5
# A table is refused beyond 8 times its tolerance, which is at most a step of the precision.
_SCALE_ERROR = 8


def _centred(context: Context, x: Fixed) -> tuple[Fixed, float]:
    """Return gain * (x - its row's mean), and the gain.

    The gain is the width over its nearest power of two, so the division is a shift.
    """
    width = x.shape[-1]
    bits = round(math.log2(width))
    gain = width / 2**bits
    mean = times_integer(context, total(context, x, len(x.shape) - 1), 1, bits)
    centred = subtract(context, times_integer(context, x, width, bits), mean)
    ball = x.bounds.ball
    ball = Ball(gain * (ball.center - ball.center.mean(-1, keepdims=True)), gain * ball.radius)
    centred = replace(centred, bounds=replace(centred.bounds, known_ball=ball))
    return formats.with_fraction(context, centred, x.fraction, locally=True), gain


def normalize(
    context: Context,
    x: Fixed,
    epsilon: float,
    center: bool,
    deviation: Seen,
    noise: float,
    tolerance: float,
) -> Fixed:
    """`deviation` is what calibration saw of the rows' root mean squares, after centring.

    `noise` is the error that x has from earlier rounding.
    """
    width = x.shape[-1]
    flattest = math.sqrt(deviation.smallest**2 + epsilon)
    fraction = context.fraction_for(math.sqrt(flattest * math.sqrt(deviation.typical**2 + epsilon)))

    def finest_for(y: Fixed, ring: int) -> int:
        """The fraction at which the sum of a row's squares fits."""
        return (ring - 4 - exponent_above(4 * (y.bounds.row_norm**2 + width * epsilon))) // 2

    gain = 1.0
    if center and deviation.has_zero and x.bits + width.bit_length() + 1 <= WORKING_BITS:
        # A constant row gives exact zeros only if it is centred before it is rounded.
        centred, gain = _centred(context, x)
        x, center = replace(centred, seen=x.seen), False
    cheap = finest_for(x, _CHEAP_SQUARES_RING) >= fraction
    x = formats.narrow(context, x, fraction, headroom=MAX_RING if cheap else 0)
    # The squares may have no room for bits that matter: to a quantisation that follows, or to the
    # ordinary rows beside one that is thousands of times as large. Those bits get a product more.
    room = finest_for(x, MAX_MATRIX_RING)
    is_steep = room < fraction - _LOSABLE_BITS and flattest < _AMPLE_STEPS * 2.0**-room
    is_fine = context.precision > MOST_TABLE_BITS or is_steep
    if is_fine and center:
        (x, gain), center = _centred(context, x), False
    fine = x
    x = formats.with_fraction(context, x, min(fraction, finest_for(x, MAX_MATRIX_RING)))
    x, gain = _centred(context, x) if center else (x, gain)
    squares = sum_of_squares(context, x, fraction)
    squares = finer_squares(context, squares, x, fine) if is_fine else squares
    # Epsilon may have been learned, so the server adds it as a weight.
    guard = Constant(np.array(width * epsilon * gain**2), public=False)
    energy = add(context, squares, formats.encode(context, guard, squares.fraction))

    # In a flatter row the rounding of x would be a visible part of the result.
    step = 2.0**-x.fraction
    coarsest = step * (_CORRECTED_STEPS / width**0.25 if is_steep else _PLAIN_STEPS)
    rounding = ROUNDING_ERROR * (2.0**-fine.fraction if is_steep else step)
    reliable = math.hypot(noise, rounding) / tolerance
    floor = max(flattest / _FLATNESS_MARGIN, min(reliable, flattest / _NEAR_MARGIN))
    least = 2.0 ** exponent_above(width * max(floor, coarsest) ** 2)
    blank = None
    if (proved := float(energy.bounds.low.min())) >= least / 4:
        least = 2.0 ** (exponent_above(proved) - 1)
    elif deviation.has_zero:
        # A row of zeros gives zeros at any scale, so let it pass the check.
        blank = comparisons.is_zero(context, squares)
    scale = relative(context, energy, lambda sums: np.sqrt(width / sums), least, exempt=blank)

    # Assumed. An exact row has the length sqrt(width), and the scale's table errs by at most
    # `_SCALE_ERROR` steps of the precision, as a share of the scale.
    # Corrected squares may also be too small by several times their typical error.
    slack = _SCALE_ERROR * 2.0**-context.precision + is_steep * _CORRECTED_ERROR
    reach = math.sqrt(width) * (1 + slack)
    bounds = replace(
        Bounds.between(-reach, reach, x.shape), known_ball=Ball(np.zeros(x.shape), reach)
    )
    if is_fine:
        room = WORKING_BITS - 2 - exponent_above(reach) - scale.fraction
        x = formats.with_fraction(context, fine, max(min(fine.fraction, room), x.fraction))
    normalized = assume(context, by_rows(context, scale, x), bounds)
    return formats.widenable(context, normalized, SPARE_PRODUCT_BITS)
