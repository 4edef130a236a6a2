"""Matrix products with batch axes, and those of two secrets."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
from obliq.compiler.calibration import Seen
from obliq.compiler.lowering import formats
from obliq.compiler.lowering.assembler import MAX_MATRIX_RING, Wire
from obliq.compiler.lowering.bounds import Bounds
from obliq.compiler.lowering.context import Context
from obliq.compiler.lowering.fixed import Constant, Fixed, Value
from obliq.compiler.lowering.linear.dense import dense
from obliq.compiler.lowering.linear.layout import broadcast, reshape, transpose
from obliq.compiler.lowering.linear.operands import SPARE_PRODUCT_BITS, fitted_to_ring, narrowed
from obliq.ir.graph import Shape
from obliq.plan import instructions as ops

# Loose bounds of both factors widen the ring of a triple, so a check pays off sooner.
_SECRET_PRODUCT_HEADROOM = 6


def matmul_wire(context: Context, left: Wire, right: Wire, sizes: Shape) -> Wire:
    batch, rows, _, columns = sizes
    size = batch * rows * columns
    return context.assembler.modular(ops.Matmul(*sizes), [left, right], size, local=False)


def _secret_matmul(context: Context, a: Fixed, b: Fixed, result: Seen) -> Fixed:
    spread = math.sqrt(a.shape[-1])
    operands = [
        narrowed(context, a, result, b.stats.typical * spread, _SECRET_PRODUCT_HEADROOM),
        narrowed(context, b, result, a.stats.typical * spread, _SECRET_PRODUCT_HEADROOM),
    ]
    a, b = (formats.materialise(context, value) for value, _ in operands)
    reach = a.bounds.times_secret_matrix(b.bounds).magnitude
    a, b = (
        formats.materialise(context, x)
        for x, _ in fitted_to_ring(context, operands, reach, MAX_MATRIX_RING)
    )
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


def sum_of_squares(context: Context, x: Fixed) -> Fixed:
    """Return each row's sum of squares, without rounding."""
    shape, width = (*x.shape[:-1], 1), x.shape[-1]
    wire = context.assembler.modular(ops.Squares(width), [x.wire], math.prod(shape), local=False)
    bounds = Bounds.between(0, x.bounds.row_norm**2, shape)
    return formats.widenable(
        context, Fixed(wire, shape, 2 * x.fraction, bounds), SPARE_PRODUCT_BITS, MAX_MATRIX_RING
    )
