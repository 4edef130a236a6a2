"""Elementwise products, with the server's weights and of two secrets."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
from obliq.compiler.calibration import Seen
from obliq.compiler.lowering import formats
from obliq.compiler.lowering.assembler import MAX_RING, Form, Wire
from obliq.compiler.lowering.bounds import Bounds
from obliq.compiler.lowering.context import Context
from obliq.compiler.lowering.fixed import WORKING_BITS, Constant, Fixed, Value
from obliq.compiler.lowering.linear.layout import broadcast, transpose
from obliq.compiler.lowering.linear.operands import SPARE_PRODUCT_BITS, fitted_to_ring, narrowed
from obliq.compiler.lowering.linear.sums import add, subtract
from obliq.plan import instructions as ops


def _magnitude(value: Value) -> float:
    return value.bounds.magnitude if isinstance(value, Fixed) else value.magnitude


def _seen_size(x: Fixed) -> float:
    """Return a size between the typical and the largest entry, which one outlier cannot set."""
    return math.sqrt(x.stats.typical * x.stats.largest)


def _likely_size(x: Fixed) -> float:
    """Lean towards the proved bound, since a reciprocal may go far beyond what calibration saw."""
    seen = _seen_size(x)
    return min(max(seen, x.bounds.magnitude / 16), 16 * seen)


def multiply(context: Context, a: Fixed, b: Value, result: Seen) -> Fixed:
    """Multiply entry by entry, with broadcasting."""
    if isinstance(b, Constant):
        return _times_weights(context, a, b, result)
    # Quotients and powers span many orders of magnitude, and their small values matter too.
    result = replace(result, typical=result.fine)
    operands = [
        narrowed(context, a, result, _likely_size(b)),
        narrowed(context, b, result, _likely_size(a)),
    ]
    a, b = (formats.materialise(context, value) for value, _ in operands)
    product = _in_two_halves(context, a, b)
    if product is None:
        magnitude = a.bounds.magnitude * b.bounds.magnitude
        a, b = (
            formats.materialise(context, x)
            for x, _ in fitted_to_ring(context, operands, magnitude, MAX_RING)
        )
        factor, rows = sorted((a, b), key=lambda x: (not x.wire.with_client, x.wire.size))
        product = by_rows(context, factor, rows, sole_holder=factor.wire.with_client)
    if a.wire is b.wire and a.shape == b.shape:
        product = replace(product, bounds=product.bounds.clipped(0, math.inf))
    return formats.widenable(context, product, SPARE_PRODUCT_BITS)


def _times_weights(context: Context, x: Fixed, weights: Constant, result: Seen) -> Fixed:
    operands = [
        narrowed(context, x, result, weights.magnitude),
        narrowed(context, weights, result, _seen_size(x)),
    ]
    magnitude = math.prod(_magnitude(value) for value, _ in operands)
    (narrow, _), (_, fraction) = fitted_to_ring(context, operands, magnitude, MAX_RING)
    x = formats.materialise(context, narrow)
    factors = formats.encode(context, replace(weights, public=False), fraction)
    product = by_rows(context, factors, x, sole_holder=True)
    bounds = broadcast(context, x, product.shape).bounds.scaled(factors.bounds.low)
    return formats.widenable(context, replace(product, bounds=bounds), WORKING_BITS)


def _in_two_halves(context: Context, a: Fixed, b: Fixed) -> Fixed | None:
    """A product too wide for one ring, as a times the high bits of b, plus a times the rest."""
    cut = a.bits + b.bits + 1 - WORKING_BITS
    if a.exact or b.exact or cut <= 0 or a.bits + cut + 2 > WORKING_BITS:
        return None
    high = formats.with_fraction(context, b, b.fraction - cut)
    step = 2.0**-high.fraction
    rest = replace(subtract(context, b, high), bounds=Bounds.between(-step, step, b.shape))
    coarse = by_rows(context, high, a)
    product = add(
        context, coarse, formats.with_fraction(context, by_rows(context, rest, a), coarse.fraction)
    )
    return replace(product, bounds=(a.bounds * b.bounds).rounded(2.0**-product.fraction))


def by_rows(context: Context, factor: Fixed, x: Fixed, *, sole_holder: bool = False) -> Fixed:
    """The exact product. All entries of x that share a factor become one row."""
    shape = np.broadcast_shapes(factor.shape, x.shape)
    padded = (1,) * (len(shape) - len(factor.shape)) + factor.shape
    order = sorted(range(len(shape)), key=lambda axis: padded[axis] == 1)
    x = broadcast(context, x, shape)
    rows = transpose(context, x, order)

    def form(ring: int) -> Form:
        bits = min(factor.bits, ring) if sole_holder else ring
        return Form(ops.Multiply(bits), [bits, ring])

    wire = Wire(rows.wire.size)
    context.assembler.emit([factor.wire, rows.wire], [wire], form)
    product = transpose(context, replace(rows, wire=wire), np.argsort(order).tolist())
    bounds = x.bounds * factor.bounds
    return Fixed(
        product.wire, shape, x.fraction + factor.fraction, bounds, exact=x.exact and factor.exact
    )
