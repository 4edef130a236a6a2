"""Products with the server's weights, and of two secrets.

An operand keeps the bits that its result needs: its rounding step, times the size of the other
operand, stays below the result's step.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from obliq.compiler.calibration import Seen, exponent_above
from obliq.compiler.graph import Shape
from obliq.compiler.lowering import vole
from obliq.compiler.lowering.assembler import MAX_MATRIX_RING, MAX_RING, Form, TooWideError, Wire
from obliq.compiler.lowering.bounds import Bounds
from obliq.compiler.lowering.fixed import (
    AFFORDABLE_HEADROOM,
    WORKING_BITS,
    Constant,
    Context,
    Fixed,
    Value,
    signed_bits,
)
from obliq.compiler.lowering.layout import broadcast, reshape, transpose
from obliq.compiler.lowering.sums import add, subtract

WEIGHT_BITS = 16
# Weights lose up to this many bits of precision before they take four times the memory.
_TOLERATED_LOSS = 3
# A product's ring may exceed its value by this many bits before widening is cheaper.
_SPARE_BITS = 6
# Loose bounds of both factors widen the ring of a triple, so a check pays off sooner.
_SECRET_PRODUCT_HEADROOM = 6


def _finer_by(gain: float) -> int:
    return round(math.log2(gain)) if gain > 0 else 0


def _narrowed(
    context: Context, value: Value, result: Seen, gain: float, headroom: int = AFFORDABLE_HEADROOM
) -> tuple[Value, int]:
    """The operand and its fraction, if its rounding reaches the result `gain` times as large."""
    fraction = context.fraction_for(result.typical) + _finer_by(gain)
    if isinstance(value, Constant):
        return value, 0 if value.exact else fraction
    narrow = context.narrow(value, fraction, headroom=headroom)
    return narrow, narrow.fraction


def _fitting(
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
            context.narrow(value, fraction - cut) if isinstance(value, Fixed) else value,
            fraction - cut,
        )
        for value, fraction in operands
    ]


def _magnitude(value: Value) -> float:
    return value.bounds.magnitude if isinstance(value, Fixed) else value.magnitude


def _seen_size(x: Fixed) -> float:
    """Between the typical and the largest entry: one outlier should not set the precision."""
    return math.sqrt(x.stats.typical * x.stats.largest)


def _likely_size(x: Fixed) -> float:
    """A reciprocal may go far beyond what calibration saw."""
    seen = _seen_size(x)
    return min(max(seen, x.bounds.magnitude / 16), 16 * seen)


def multiply(context: Context, a: Fixed, b: Value, result: Seen) -> Fixed:
    """Elementwise, with broadcasting."""
    if isinstance(b, Constant):
        return _times_weights(context, a, b, result)
    # Quotients and powers span many orders of magnitude, and their small values matter too.
    result = replace(result, typical=result.fine)
    operands = [
        _narrowed(context, a, result, _likely_size(b)),
        _narrowed(context, b, result, _likely_size(a)),
    ]
    a, b = (context.materialise(value) for value, _ in operands)
    product = _in_two_halves(context, a, b)
    if product is None:
        magnitude = a.bounds.magnitude * b.bounds.magnitude
        a, b = (context.materialise(x) for x, _ in _fitting(context, operands, magnitude, MAX_RING))
        factor, rows = sorted((a, b), key=lambda x: (not x.wire.with_client, x.wire.size))
        product = by_rows(context, factor, rows, sole_holder=factor.wire.with_client)
    if a.wire is b.wire and a.shape == b.shape:
        product = replace(product, bounds=product.bounds.clipped(0, math.inf))
    return context.widenable(product, _SPARE_BITS)


def _times_weights(context: Context, x: Fixed, weights: Constant, result: Seen) -> Fixed:
    operands = [
        _narrowed(context, x, result, weights.magnitude),
        _narrowed(context, weights, result, _seen_size(x)),
    ]
    magnitude = math.prod(_magnitude(value) for value, _ in operands)
    (narrow, _), (_, fraction) = _fitting(context, operands, magnitude, MAX_RING)
    x = context.materialise(narrow)
    factors = context.encode(replace(weights, public=False), fraction)
    product = by_rows(context, factors, x, sole_holder=True)
    bounds = broadcast(context, x, product.shape).bounds.scaled(factors.bounds.low)
    return context.widenable(replace(product, bounds=bounds), WORKING_BITS)


def _in_two_halves(context: Context, a: Fixed, b: Fixed) -> Fixed | None:
    """A product too wide for one ring, as a times the high bits of b, plus a times the rest."""
    cut = a.bits + b.bits + 1 - WORKING_BITS
    if a.exact or b.exact or cut <= 0 or a.bits + cut + 2 > WORKING_BITS:
        return None
    high = context.with_fraction(b, b.fraction - cut)
    step = 2.0**-high.fraction
    rest = replace(subtract(context, b, high), bounds=Bounds.between(-step, step, b.shape))
    coarse = by_rows(context, high, a)
    product = add(
        context, coarse, context.with_fraction(by_rows(context, rest, a), coarse.fraction)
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
        return Form("multiply", {"bits": bits}, [bits, ring])

    wire = Wire(rows.wire.size)
    context.assembler.emit([factor.wire, rows.wire], [wire], form)
    product = transpose(context, replace(rows, wire=wire), np.argsort(order).tolist())
    bounds = x.bounds * factor.bounds
    return Fixed(
        product.wire, shape, x.fraction + factor.fraction, bounds, exact=x.exact and factor.exact
    )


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


def join_limbs(context: Context, wires: list[Wire]) -> Wire:
    result = wires[-1]
    for wire in reversed(wires[:-1]):
        shifted = context.assembler.scale(result, [1 << WEIGHT_BITS])
        result = context.assembler.modular("add", [shifted, wire], wire.size, {}, local=True)
    return result


def linear_wire(context: Context, x: Wire, integers: NDArray[np.int64]) -> Wire:
    """x times [batch, inner, columns] integers of the server."""
    batch, inner, columns = integers.shape
    rows = x.size // (batch * inner)
    bits = max(int(integers.max()), ~int(integers.min())).bit_length() + 1
    narrow = bits <= WEIGHT_BITS
    sizes = {"batch": batch, "rows": rows, "inner": inner, "columns": columns}
    attributes = {**sizes, "weight": context.add_weight(integers, narrow=narrow)}
    if not narrow:
        attributes["weight_bits"] = bits + -bits % 4  # public, so coarse
    return vole.cheapest_linear(context, x, attributes)


def _linear(context: Context, x: Fixed, weights: Constant, result: Seen) -> Fixed:
    """[batch, rows, inner] times [batch, inner, columns]."""
    reals = weights.reals
    column_norm = math.sqrt(float(np.square(reals).sum(-2).mean()))
    narrow, fraction = _narrowed(context, x, result, column_norm)
    _, wanted = _narrowed(context, weights, result, x.stats.typical * math.sqrt(x.shape[-1]))
    assert isinstance(narrow, Fixed)
    reach = min(
        narrow.bounds.magnitude * float(np.abs(reals).sum(-2).max()),
        narrow.bounds.row_norm * float(np.linalg.norm(reals, axis=-2).max()),
    )
    operands: list[tuple[Value, int]] = [
        (narrow, fraction),
        (weights, weight_fraction(weights, wanted)),
    ]
    (narrow, fraction), (_, step) = _fitting(context, operands, reach, MAX_MATRIX_RING)
    assert isinstance(narrow, Fixed)
    integers = weights.integers(step)
    bounds = narrow.bounds.times_matrix(np.ldexp(integers.astype(np.float64), -step))
    wire = linear_wire(context, narrow.wire, integers)
    return Fixed(wire, bounds.low.shape, fraction + step, bounds, exact=x.exact and weights.exact)


def matmul_wire(context: Context, left: Wire, right: Wire, sizes: Shape) -> Wire:
    batch, rows, inner, columns = sizes
    attributes = {"batch": batch, "rows": rows, "inner": inner, "columns": columns}
    size = batch * rows * columns
    return context.assembler.modular("matmul", [left, right], size, attributes, local=False)


def _secret_matmul(context: Context, a: Fixed, b: Fixed, result: Seen) -> Fixed:
    spread = math.sqrt(a.shape[-1])
    operands = [
        _narrowed(context, a, result, b.stats.typical * spread, _SECRET_PRODUCT_HEADROOM),
        _narrowed(context, b, result, a.stats.typical * spread, _SECRET_PRODUCT_HEADROOM),
    ]
    a, b = (context.materialise(value) for value, _ in operands)
    reach = a.bounds.times_secret_matrix(b.bounds).magnitude
    a, b = (context.materialise(x) for x, _ in _fitting(context, operands, reach, MAX_MATRIX_RING))
    bounds = a.bounds.times_secret_matrix(b.bounds)
    wire = matmul_wire(context, a.wire, b.wire, (*a.shape, b.shape[-1]))
    return Fixed(wire, bounds.low.shape, a.fraction + b.fraction, bounds, exact=a.exact and b.exact)


def _swapped(context: Context, x: Fixed) -> Fixed:
    rank = len(x.shape)
    return transpose(context, x, [*range(rank - 2), rank - 1, rank - 2])


def matmul(context: Context, a: Value, b: Value, result: Seen) -> Fixed:
    if isinstance(a, Constant):
        flipped = replace(a, value=a.value.swapaxes(-2, -1))
        return _swapped(
            context, matmul(context, _swapped(context, context.materialise(b)), flipped, result)
        )
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    rank, (inner, columns) = len(batch), b.shape[-2:]
    # The batch axes along which b does not change join the rows.
    padded = (1,) * (rank + 2 - len(b.shape)) + b.shape
    order = [*sorted(range(rank), key=lambda axis: padded[axis] == 1), rank, rank + 1]
    rows = transpose(context, broadcast(context, a, (*batch, *a.shape[-2:])), order)
    count = math.prod(b.shape[:-2])
    left = reshape(rows, (count, rows.wire.size // (count * inner), inner))
    if isinstance(b, Constant):
        product = _linear(
            context, left, replace(b, value=b.value.reshape(count, inner, columns)), result
        )
    else:
        product = _secret_matmul(context, left, reshape(b, (count, inner, columns)), result)
    product = context.widenable(product, _SPARE_BITS, MAX_MATRIX_RING)
    return transpose(
        context, reshape(product, (*rows.shape[:-1], columns)), np.argsort(order).tolist()
    )


def sum_of_squares(context: Context, x: Fixed) -> Fixed:
    """Of each row, exactly."""
    shape, width = (*x.shape[:-1], 1), x.shape[-1]
    wire = context.assembler.modular(
        "squares", [x.wire], math.prod(shape), {"inner": width}, local=False
    )
    bounds = Bounds.between(0, x.bounds.row_norm**2, shape)
    return context.widenable(
        Fixed(wire, shape, 2 * x.fraction, bounds), _SPARE_BITS, MAX_MATRIX_RING
    )
