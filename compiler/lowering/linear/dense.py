"""Dense layers: a shared matrix times the server's weights.

Their correlations come from RLWE, or from LPN for few weights and very many rows.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import astuple
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from obliq.compiler.calibration import Seen
from obliq.compiler.lowering import formats
from obliq.compiler.lowering.assembler import MAX_MATRIX_RING, Form, Wire
from obliq.compiler.lowering.bounds import Bounds
from obliq.compiler.lowering.context import Context
from obliq.compiler.lowering.costs import price_of
from obliq.compiler.lowering.fixed import Constant, Fixed, Value, integer_bits
from obliq.compiler.lowering.linear import operands
from obliq.compiler.lowering.linear.weights import WEIGHT_BITS, weight_fraction
from obliq.compiler.lowering.parameters import Quantised
from obliq.compiler.lowering.pools import Request
from obliq.compiler.lowering.tiles import Family, Matrices
from obliq.plan import Instruction, Link, Register
from obliq.plan import instructions as ops

# Below this, RLWE moves fewer bytes than the generator's seed alone.
_FEWEST_ROWS = 2**13


def dense(
    context: Context, x: Fixed, weights: Constant, result: Seen, shifts: Sequence[int] = (0,)
) -> Fixed:
    """Multiply x of [batch, rows, inner] by weights of [batch, inner, columns].

    For a convolution, the weights have a block of rows for each of the `shifts`, and that block
    meets the rows of x from there on.
    """
    parameter = context.parameters.of(weights)
    gain = math.sqrt(float(parameter.energies.mean()))
    narrow, fraction = operands.narrowed(context, x, result, gain)
    assert isinstance(narrow, Fixed)
    spread = x.stats.typical * math.sqrt(weights.shape[-2])
    wanted = context.demand(parameter, operands.wanted_fraction(context, result, spread))
    windows = _windows(narrow.bounds, shifts)
    reach = min(
        windows.magnitude * float(parameter.sums.max()),
        windows.row_norm * math.sqrt(float(parameter.energies.max())),
    )
    pair: list[tuple[Value, int]] = [
        (narrow, fraction),
        (weights, parameter.fraction_for(weight_fraction(weights, wanted))),
    ]
    (narrow, fraction), (_, step) = operands.fitted_to_ring(context, pair, reach, MAX_MATRIX_RING)
    assert isinstance(narrow, Fixed)
    matrix = parameter.quantised(weights, step)
    scales = operands.may_scale(context, narrow, operands.wanted_fraction(context, result, gain))
    entered = operands.after_scaling(narrow.bounds, fraction) if scales else narrow.bounds
    bounds = _windows(entered, shifts).times_matrix(
        matrix.reals, matrix.column_norms, matrix.spectral_norm
    )
    bounds = operands.after_scaling(bounds, fraction + step) if scales else bounds
    bits = operands.result_bits(bounds, fraction + step)
    wire = _product(context, narrow, matrix, tuple(shifts), bits, may_scale=scales)
    return Fixed(wire, bounds.low.shape, fraction + step, bounds, exact=x.exact and weights.exact)


def exact_product(context: Context, x: Fixed, integers: NDArray[Any], result_bits: int) -> Wire:
    """As `dense`, for whole numbers whose product the caller can bound without their values."""
    weights = Constant(integers, public=False)
    matrix = context.parameters.of(weights).quantised(weights, 0)
    return _product(context, x, matrix, (0,), result_bits, may_scale=False)


def one_hot_product(context: Context, one_hot: Wire, table: Quantised) -> Wire:
    """Pick rows of a table. Its triples join a pool, and so may serve a block of runs."""
    shape = (1, one_hot.size // table.shape[0], table.shape[0])
    x = Fixed(one_hot, shape, 0, Bounds.between(0, 1, shape), exact=True)
    return _product(context, x, table, (0,), table.bits + 2, may_scale=False)


def _windows(bounds: Bounds, shifts: Sequence[int]) -> Bounds:
    if len(shifts) == 1:
        return bounds
    rows = bounds.low.shape[1] - shifts[-1]
    return bounds.moved(
        lambda ends: np.concatenate([ends[:, shift : shift + rows] for shift in shifts], -1),
        within_rows=False,
    )


def _product(
    context: Context,
    x: Fixed,
    matrix: Quantised,
    shifts: tuple[int, ...],
    result_bits: int,
    *,
    may_scale: bool,
) -> Wire:
    (batch, rows, inner), columns = x.shape, matrix.shape[-1]
    weight, weight_bits = context.assembler.add_stored(matrix.array), _stated_bits(matrix.bits)
    lone = ops.Linear(batch, rows, inner, columns, weight, weight_bits)
    request = Request(
        Family(rows - shifts[-1], weight_bits or WEIGHT_BITS, shifts=shifts),
        Matrices(batch, inner, columns),
        weight,
        (formats.readable_bits(x),),
        result_bits,
        may_scale,
        partial(_cheapest, context.link, lone) if len(shifts) == 1 else lambda ring: None,
    )
    return context.pools.emit(request, [x.wire])


def _stated_bits(bits: int) -> int | None:
    """A width is public, so it is rounded up to a multiple of 4. None stands for 16 bits."""
    return None if bits <= WEIGHT_BITS else bits + -bits % 4


def linear_wire(context: Context, x: Wire, integers: NDArray[np.int64]) -> Wire:
    """Multiply x by the server's integers, which have the shape [batch, inner, columns]."""
    batch, inner, columns = integers.shape
    rows = x.size // (batch * inner)
    bits = integer_bits(integers)
    weight = context.assembler.add_weight(integers, narrow=bits <= WEIGHT_BITS)
    product = ops.Linear(batch, rows, inner, columns, weight, _stated_bits(bits))
    return cheapest_linear(context, x, product)


def cheapest_linear(context: Context, x: Wire, product: ops.Linear) -> Wire:
    """Emit the product outside any pool, as `lpn_linear` if that costs less."""
    result = Wire(product.batch * product.rows * product.columns)
    context.assembler.emit(
        [x], [result], lambda ring: Form(_cheapest(context.link, product, ring), [ring])
    )
    return result


def _cheapest(link: Link, product: ops.Linear, ring: int) -> ops.Linear:
    if product.batch > 1 or product.rows < _FEWEST_ROWS:
        return product
    registers = [Register(product.rows * width, ring) for width in (product.inner, product.columns)]

    def price(operation: ops.Linear) -> float:
        steps = [Instruction.of(ops.Input(0), [], [0]), Instruction.of(operation, [0], [1])]
        return price_of(registers, steps, link)[0]

    return min(product, ops.LpnLinear(*astuple(product)), key=price)
