"""The steps that give a value its number format, or change it."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
from obliq.compiler.calibration import exponent_above
from obliq.compiler.lowering.assembler import MAX_RING, TooWideError
from obliq.compiler.lowering.bounds import Bounds
from obliq.compiler.lowering.context import Context
from obliq.compiler.lowering.fixed import WORKING_BITS, Constant, Fixed, Value, signed_bits

# A checked value always passes up to this many times the largest one that calibration saw.
_CHECK_MARGIN = 6
# A proof is kept while it costs at most this many bits above the typical value.
AFFORDABLE_HEADROOM = 11


def encode(
    context: Context, constant: Constant, fraction: int, *, with_client: bool = False
) -> Fixed:
    """Enter a constant. With `with_client`, a public one joins the client's share."""
    integers = (constant.in_plan if constant.public else constant.integers)(fraction)
    if constant.public:
        uniform = integers.min() == integers.max()
        values = integers.reshape(-1)[: 1 if uniform else None].tolist()
        wire = context.assembler.constant(values, integers.size, with_client=with_client)
    else:
        wire = context.assembler.weight(integers)
    reals = np.ldexp(integers.astype(np.float64), -fraction)
    bounds = Bounds.between(reals, reals, constant.shape)
    return Fixed(wire, constant.shape, fraction, bounds, exact=constant.exact)


def materialise(context: Context, value: Value) -> Fixed:
    if isinstance(value, Fixed):
        return value
    fraction = 0 if value.exact else context.fraction_for(value.magnitude or 1.0) + 14
    return encode(context, value, fraction)


def with_fraction(context: Context, x: Fixed, fraction: int, *, locally: bool = False) -> Fixed:
    """Return x with that many bits after the point. `locally` widens x's ring to save a round."""
    if fraction == x.fraction:
        return x
    if fraction > x.fraction:
        wire = context.assembler.scale(x.wire, [1 << (fraction - x.fraction)])
        return replace(x, wire=wire, fraction=fraction)
    shift = x.fraction - fraction
    bits = readable_bits(x, shift)
    if bits > MAX_RING and shift > x.bits:  # All of x lies below half of the new step.
        zeros = context.assembler.constant([0], x.wire.size, with_client=x.wire.with_client)
        return replace(x, wire=zeros, fraction=fraction, bounds=Bounds.between(0, 0, x.shape))
    wire = context.assembler.rescale(x.wire, shift, bits, MAX_RING if locally else bits)
    return replace(x, wire=wire, fraction=fraction, bounds=x.bounds.rounded(2.0**-fraction))


def widenable(context: Context, x: Fixed, spare_bits: int, limit: int = MAX_RING) -> Fixed:
    """Let x's ring be extended here, so that the instruction that computes x can use a narrow one.

    That costs one round, and happens only if a reader needs over `spare_bits` more than x has.
    """
    bits = readable_bits(x, 0)
    if bits > limit:
        raise TooWideError(f"a product needs {bits} bits, and its ring has at most {limit}")
    return replace(
        x, wire=context.assembler.rescale(x.wire, 0, bits, min(bits + spare_bits, limit))
    )


def narrow(
    context: Context, x: Fixed, fraction: int, *, headroom: int = AFFORDABLE_HEADROOM
) -> Fixed:
    """Drop the bits below `fraction`, and trade a proved bound that is loose for a check."""
    fraction = x.fraction if x.exact else min(fraction, x.fraction)
    rounded = with_fraction(context, x, fraction)
    if x.seen is None or x.wire.with_client or (x.exact and x.bits <= WORKING_BITS // 2):
        return rounded
    limit = limit_for(x.seen.largest, fraction)
    proved = exponent_above(rounded.bounds.magnitude)
    if proved < limit + 4 or proved <= math.log2(x.seen.typical) + headroom:
        return rounded
    return checked(context, x, fraction, limit)


def limit_for(largest: float, fraction: int) -> int:
    """The exponent of the limit for a value of which calibration saw no more than `largest`."""
    return max(exponent_above(_CHECK_MARGIN * largest), 1 - fraction)


def reach_of(context: Context, limit: int) -> float:
    """No larger value passes the check against 2**limit."""
    return (1 if context.assembler.hidden else 3) * 2.0**limit


def checked(context: Context, x: Fixed, fraction: int, limit: int) -> Fixed:
    """Return x with that fraction, and check it against 2**limit."""
    rounded, shift = with_fraction(context, x, fraction), x.fraction - fraction
    bits = readable_bits(x, shift) - shift
    wire = context.checks.require_narrow(rounded.wire, bits, limit + fraction + 2)
    reach = reach_of(context, limit)
    return replace(rounded, wire=wire, bounds=rounded.bounds.clipped(-reach, reach))


def readable_bits(x: Fixed, shift: int = 0) -> int:
    """The ring in which `rescale` can read x: a spare top bit, and room for its rounding."""
    return signed_bits(x.bounds.magnitude + 2.0 ** (shift - x.fraction), x.fraction) + 1
