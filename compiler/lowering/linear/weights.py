"""The server's weights as integers: their scale, and their 16-bit limbs."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from obliq._kernels import limits
from obliq.compiler.calibration import exponent_above
from obliq.compiler.lowering.assembler import Wire
from obliq.compiler.lowering.context import Context
from obliq.compiler.lowering.fixed import Constant

WEIGHT_BITS = limits.NARROW_WEIGHT_BITS
# Weights lose up to this many bits of precision before they take four times the memory.
_TOLERATED_LOSS = 3
# Three limbs hold a whole number up to this.
_LARGEST_WHOLE = 2.0**46


def limbs(integers: NDArray[np.int64]) -> Iterator[NDArray[np.int64]]:
    """Signed 16-bit digits, the lowest first."""
    half = 1 << (WEIGHT_BITS - 1)
    while True:
        digit = (integers + half) % (2 * half) - half
        yield digit
        integers = (integers - digit) >> WEIGHT_BITS
        if not integers.any():
            return


def weight_fraction(weights: Constant, wanted: int) -> int:
    if weights.exact:
        return 0
    one_limb = WEIGHT_BITS - 1 - exponent_above(weights.magnitude * (1 + 2.0**-14))
    return (
        one_limb if one_limb < wanted <= one_limb + _TOLERATED_LOSS else min(wanted, one_limb + 32)
    )


def table_fraction(table: Constant, wanted: int) -> int:
    """As for weights, but a whole number stays whole."""
    fraction = weight_fraction(table, wanted)
    return max(fraction, 0) if table.magnitude <= _LARGEST_WHOLE else fraction


def join_limbs(context: Context, wires: list[Wire]) -> Wire:
    result = wires[-1]
    for wire in reversed(wires[:-1]):
        shifted = context.assembler.scale(result, [1 << WEIGHT_BITS])
        result = context.assembler.add(shifted, wire)
    return result
