"""The bits that the operands of a product keep.

An operand's rounding step, times the size of the other operand, stays below the result's step.
"""

from __future__ import annotations

import math

from obliq._kernels import limits
from obliq.compiler.calibration import Seen
from obliq.compiler.lowering import formats
from obliq.compiler.lowering.assembler import TooWideError
from obliq.compiler.lowering.bounds import Bounds
from obliq.compiler.lowering.context import Context
from obliq.compiler.lowering.fixed import Constant, Fixed, Value, signed_bits
from obliq.compiler.lowering.formats import AFFORDABLE_HEADROOM

# A product's ring may exceed its value by this many bits before widening is cheaper.
SPARE_PRODUCT_BITS = 6
# A lookup pays for each bit of its ring twice: in the reply, and in the product that routes rows.
SPARE_LOOKUP_BITS = 4
# The step of a scaled operand is at most this many bits above the one that it would be rounded to.
_COARSEST_SCALED = 3
# As shares: how far a pool's prime lies below its power of two, and that for two shared factors.
PRIME_GAP = 2.0**-limits.PRIME_CLOSENESS_BITS
_SCALING_LOSS = 2.0**-limits.SHARED_PRIME_CLOSENESS_BITS


def _finer_by(gain: float) -> int:
    return round(math.log2(gain)) if gain > 0 else 0


def wanted_fraction(context: Context, result: Seen, gain: float) -> int:
    return context.fraction_for(result.typical) + _finer_by(gain)


def may_scale(context: Context, x: Fixed, wanted: int) -> bool:
    """Whether x may reach a pool's prime by scaling, which now and then moves it by a step."""
    return not (context.assembler.hidden or x.exact) and x.fraction >= wanted - _COARSEST_SCALED


def after_scaling(bounds: Bounds, fraction: int) -> Bounds:
    """A product of two scaled values may also shrink a little."""
    return bounds.widened(2.0**-fraction * (1 + 2 * PRIME_GAP) + bounds.magnitude * _SCALING_LOSS)


def narrowed(
    context: Context, value: Value, result: Seen, gain: float, headroom: int = AFFORDABLE_HEADROOM
) -> tuple[Value, int]:
    """Round an operand whose errors reach the result `gain` times as large. Give its fraction."""
    fraction = wanted_fraction(context, result, gain)
    if isinstance(value, Constant):
        return value, 0 if value.exact else fraction
    narrow = formats.narrow(context, value, fraction, headroom=headroom)
    return narrow, narrow.fraction


def fitted_to_ring(
    context: Context, operands: list[tuple[Value, int]], magnitude: float, limit: int
) -> list[tuple[Value, int]]:
    """Give up low bits of the operands until the product fits."""
    excess = signed_bits(magnitude, sum(fraction for _, fraction in operands)) + 3 - limit
    inexact = sum(not value.exact for value, _ in operands)
    if excess <= 0:
        return operands
    if not inexact:
        raise TooWideError("an integer product is too large")
    cut = -(-excess // inexact)
    return [
        (value, fraction)
        if value.exact
        else (
            formats.narrow(context, value, fraction - cut) if isinstance(value, Fixed) else value,
            fraction - cut,
        )
        for value, fraction in operands
    ]


def result_bits(bounds: Bounds, fraction: int) -> int:
    """The bits of a prime that holds a product within a quarter of itself."""
    return signed_bits(bounds.magnitude * (1 + 2 * PRIME_GAP) + 2.0**-fraction, fraction) + 1
