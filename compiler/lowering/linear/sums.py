"""Sums, and products with public numbers. Local, unless a value has grown too wide."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from obliq.compiler.calibration import exponent_above
from obliq.compiler.lowering import formats
from obliq.compiler.lowering.bounds import Bounds
from obliq.compiler.lowering.context import Context
from obliq.compiler.lowering.fixed import WORKING_BITS, Constant, Fixed, Value, trailing_zeros
from obliq.compiler.lowering.linear.layout import broadcast

# A longer list of public factors would bloat the plan, so the server applies them as its own.
MAX_LISTED_FACTORS = 1 << 16


def aligned(
    context: Context, values: Sequence[Value], wanted: int, *, losslessly: bool = False
) -> list[Fixed]:
    """The values at one fraction, which is at least `wanted` where a constant needs that."""
    tensors = [value for value in values if isinstance(value, Fixed)]
    # An input's many bits cost nothing to drop, and would widen whatever it is added to.
    fractions = [
        min(x.fraction, wanted + 8)
        if x.wire.with_client and not (losslessly or x.exact)
        else x.fraction
        for x in tensors
    ]
    for value in values:
        if isinstance(value, Constant):
            whole = value.exact or (value.public and (value.reals % 1 == 0).all())
            fractions.append(0 if whole else wanted)
    fraction = max(fractions)
    if not all(value.exact for value in values):
        if _room(values) < min(fraction, wanted + 8):
            values = [
                formats.narrow(context, x, wanted + 8) if isinstance(x, Fixed) else x
                for x in values
            ]
        fraction = min(fraction, _room(values))
    with_client = all(x.wire.with_client for x in tensors)
    return [
        formats.with_fraction(context, value, fraction)
        if isinstance(value, Fixed)
        else formats.encode(context, value, fraction, with_client=with_client)
        for value in values
    ]


def _room(values: Sequence[Value]) -> int:
    """The largest fraction at which the values' sum fits."""
    total = sum(v.bounds.magnitude if isinstance(v, Fixed) else v.magnitude for v in values)
    return WORKING_BITS - 1 - exponent_above(total)


def add(context: Context, a: Fixed, b: Fixed, *, subtract: bool = False) -> Fixed:
    """Add without rounding, at the larger of the two fractions."""
    shape, fraction = np.broadcast_shapes(a.shape, b.shape), max(a.fraction, b.fraction)
    a, b = (broadcast(context, formats.with_fraction(context, x, fraction), shape) for x in (a, b))
    wire = (context.assembler.subtract if subtract else context.assembler.add)(a.wire, b.wire)
    bounds = a.bounds + (-b.bounds if subtract else b.bounds)
    return Fixed(wire, shape, fraction, bounds, exact=a.exact and b.exact)


def subtract(context: Context, a: Fixed, b: Fixed) -> Fixed:
    return add(context, a, b, subtract=True)


def filled(context: Context, like: Fixed, value: float, fraction: int) -> Fixed:
    """A public number, in the shape of `like` and with its holder."""
    integer = round(math.ldexp(value, fraction))
    wrapped = (integer + 2**63) % 2**64 - 2**63
    wire = context.assembler.constant([wrapped], like.wire.size, with_client=like.wire.with_client)
    real = math.ldexp(integer, -fraction)
    return Fixed(
        wire, like.shape, fraction, Bounds.between(real, real, like.shape), exact=like.exact
    )


def offset(context: Context, x: Fixed, amount: float) -> Fixed:
    return add(context, x, filled(context, x, amount, x.fraction)) if amount else x


def times_integer(context: Context, x: Fixed, factor: int, fraction: int = 0) -> Fixed:
    """Multiply x by factor / 2**fraction, without rounding."""
    wire = x.wire if factor == 1 else context.assembler.scale(x.wire, [factor])
    bounds = x.bounds.scaled(np.asarray(math.ldexp(factor, -fraction)))
    return Fixed(wire, x.shape, x.fraction + fraction, bounds, exact=x.exact and not fraction)


def times_public(context: Context, x: Fixed, factors: Constant) -> Fixed:
    shape = np.broadcast_shapes(x.shape, factors.shape)
    sizes = np.abs(factors.reals[factors.reals != 0])
    fraction = 0
    if not factors.exact and sizes.size:
        finest = context.precision + 6 - exponent_above(float(sizes.min()))
        fraction = min(finest, context.precision + 22 - exponent_above(factors.magnitude))
    integers = factors.in_plan(fraction)
    if not factors.exact:
        zeros = trailing_zeros(integers)
        integers, fraction = integers >> zeros, fraction - zeros
    gain = int(np.abs(integers).max()).bit_length()
    if x.bits + gain > WORKING_BITS - 8:
        x = formats.narrow(context, x, context.fraction_for(x.stats.typical) + 8)
    if x.bits + gain > WORKING_BITS:
        x = formats.narrow(context, x, x.fraction - (x.bits + gain - WORKING_BITS))
    x = broadcast(context, x, shape)
    if integers.min() == integers.max():
        product = times_integer(context, x, int(integers.flat[0]), fraction)
    else:
        wire = context.assembler.scale(x.wire, np.broadcast_to(integers, shape).ravel().tolist())
        bounds = x.bounds.scaled(np.ldexp(integers.astype(np.float64), -fraction))
        product = Fixed(wire, shape, x.fraction + fraction, bounds)
    return replace(product, exact=x.exact and factors.exact)


def total(context: Context, x: Fixed, axis: int) -> Fixed:
    if (excess := x.bits + (x.shape[axis] - 1).bit_length() - WORKING_BITS) > 0:
        x = formats.narrow(context, x, x.fraction - excess)
    low, high = (ends.sum(axis, keepdims=True) for ends in (x.bounds.low, x.bounds.high))
    wire = context.assembler.total(x.wire, x.shape[axis], math.prod(x.shape[axis + 1 :]))
    return Fixed(wire, low.shape, x.fraction, Bounds(low, high), exact=x.exact)
