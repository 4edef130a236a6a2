"""Matrix products with batch axes, and those of two secrets."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
from obliq.compiler.calibration import Seen
from obliq.compiler.lowering import formats
from obliq.compiler.lowering.assembler import MAX_MATRIX_RING, Wire
from obliq.compiler.lowering.bounds import Bounds
from obliq.compiler.lowering.context import MOST_TABLE_BITS, Context
from obliq.compiler.lowering.fixed import Constant, Fixed, Value
from obliq.compiler.lowering.linear import operands
from obliq.compiler.lowering.linear.dense import dense
from obliq.compiler.lowering.linear.layout import broadcast, reshape, transpose
from obliq.compiler.lowering.linear.operands import SPARE_PRODUCT_BITS
from obliq.compiler.lowering.linear.sums import add, subtract
from obliq.compiler.lowering.pools import Request
from obliq.compiler.lowering.tiles import Family, Matrices
from obliq.ir.graph import Shape
from obliq.plan import instructions as ops

# Loose bounds of both factors widen the ring of a triple, so a check pays off sooner.
SECRET_PRODUCT_HEADROOM = 6


def matmul_wire(context: Context, left: Wire, right: Wire, sizes: Shape) -> Wire:
    batch, rows, _, columns = sizes
    size = batch * rows * columns
    return context.assembler.modular(ops.Matmul(*sizes), [left, right], size, local=False)


def _secret_matmul(context: Context, a: Fixed, b: Fixed, result: Seen) -> Fixed:
    gains = [x.stats.typical * math.sqrt(a.shape[-1]) for x in (b, a)]
    pair = [
        operands.narrowed(context, x, result, gain, SECRET_PRODUCT_HEADROOM)
        for x, gain in zip((a, b), gains, strict=True)
    ]
    fine_a, fine_b = (formats.materialise(context, value) for value, _ in pair)
    reach = fine_a.bounds.times_secret_matrix(fine_b.bounds).magnitude
    a, b = (
        formats.materialise(context, x)
        for x, _ in operands.fitted_to_ring(context, pair, reach, MAX_MATRIX_RING)
    )
    scales = all(
        operands.may_scale(context, x, operands.wanted_fraction(context, result, gain))
        for x, gain in zip((a, b), gains, strict=True)
    )
    product = _pooled_product(context, a, b, scales=scales)
    if context.precision <= MOST_TABLE_BITS:
        return product
    # A quantisation follows, which needs the bits that did not fit. They get products of their own.
    product = formats.widenable(context, product, SPARE_PRODUCT_BITS, MAX_MATRIX_RING)
    rest_a, rest_b = _rest(context, fine_a, a), _rest(context, fine_b, b)
    for left, right in ((rest_a, b), (a, rest_b)):
        if left and right:
            product = _with_correction(context, product, left, right)
    return product


def finer_squares(context: Context, squares: Fixed, coarse: Fixed, fine: Fixed) -> Fixed:
    """Correct the sums of the squares of `coarse` towards those of `fine`, which it rounds."""
    if (rest := _rest(context, fine, coarse)) is None:
        return squares
    rows, width = squares.wire.size, fine.shape[-1]
    left = reshape(add(context, coarse, fine), (rows, 1, width))
    left = formats.with_fraction(context, left, coarse.fraction)
    sums = _with_correction(
        context, reshape(squares, (rows, 1, 1)), left, reshape(rest, (rows, width, 1))
    )
    return reshape(replace(sums, bounds=sums.bounds.clipped(0, math.inf)), squares.shape)


def _with_correction(context: Context, product: Fixed, left: Fixed, right: Fixed) -> Fixed:
    low = _pooled_product(context, left, right, scales=False)
    low = formats.widenable(context, low, 0, MAX_MATRIX_RING)
    return add(context, product, formats.with_fraction(context, low, product.fraction))


def _rest(context: Context, fine: Fixed, coarse: Fixed) -> Fixed | None:
    """What rounding has taken from `fine`, or None if that is nothing."""
    if fine.fraction == coarse.fraction:
        return None
    step = 2.0**-coarse.fraction
    return replace(subtract(context, fine, coarse), bounds=Bounds.between(-step, step, fine.shape))


def _pooled_product(context: Context, a: Fixed, b: Fixed, *, scales: bool) -> Fixed:
    left, right = (
        operands.after_scaling(x.bounds, x.fraction) if scales else x.bounds for x in (a, b)
    )
    fraction, bounds = a.fraction + b.fraction, left.times_secret_matrix(right)
    bounds = operands.after_scaling(bounds, fraction) if scales else bounds
    (batch, rows, inner), columns = a.shape, b.shape[-1]
    if a.wire.with_client or b.wire.with_client:  # Half of a pool's triple would go unused.
        wire = matmul_wire(context, a.wire, b.wire, (batch, rows, inner, columns))
    else:
        request = Request(
            Family(rows, weight_bits=0),
            Matrices(batch, inner, columns),
            None,
            (formats.readable_bits(a), formats.readable_bits(b)),
            operands.result_bits(bounds, fraction),
            scales,
            lambda ring: ops.Matmul(batch, rows, inner, columns),
        )
        wire = context.pools.emit(request, [a.wire, b.wire])
    return Fixed(wire, bounds.low.shape, fraction, bounds, exact=a.exact and b.exact)


def _swapped(context: Context, x: Fixed) -> Fixed:
    rank = len(x.shape)
    return transpose(context, x, [*range(rank - 2), rank - 1, rank - 2])


def matmul(context: Context, a: Value, b: Value, result: Seen) -> Fixed:
    if isinstance(a, Constant):
        flipped = replace(a, value=a.value.swapaxes(-2, -1))
        return _swapped(
            context,
            matmul(context, _swapped(context, formats.materialise(context, b)), flipped, result),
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
        product = dense(
            context, left, replace(b, value=b.value.reshape(count, inner, columns)), result
        )
    else:
        product = _secret_matmul(context, left, reshape(b, (count, inner, columns)), result)
    product = formats.widenable(context, product, SPARE_PRODUCT_BITS, MAX_MATRIX_RING)
    return transpose(
        context, reshape(product, (*rows.shape[:-1], columns)), np.argsort(order).tolist()
    )


def sum_of_squares(context: Context, x: Fixed, wanted: int) -> Fixed:
    """Return each row's sum of squares. `wanted` is the fraction that x needs."""
    shape, width, fraction = (*x.shape[:-1], 1), x.shape[-1], 2 * x.fraction
    scales = operands.may_scale(context, x, wanted)
    entered = operands.after_scaling(x.bounds, x.fraction) if scales else x.bounds
    bounds = Bounds.between(0, entered.row_norm**2, shape)
    bounds = operands.after_scaling(bounds, fraction).clipped(0, math.inf) if scales else bounds
    if x.wire.with_client:
        wire = context.assembler.modular(ops.Squares(width), [x.wire], bounds.low.size, local=False)
    else:
        request = Request(
            Family(1, weight_bits=0, is_squares=True),
            Matrices(bounds.low.size, width, 1),
            None,
            (formats.readable_bits(x),),
            operands.result_bits(bounds, fraction),
            scales,
            lambda ring: ops.Squares(width),
        )
        wire = context.pools.emit(request, [x.wire])
    sums = Fixed(wire, shape, fraction, bounds)
    return formats.widenable(context, sums, SPARE_PRODUCT_BITS, MAX_MATRIX_RING)
