"""Dense layers: a shared matrix times the server's weights.

Their correlations come from RLWE, or from LPN for few weights and very many rows.
"""

from __future__ import annotations

import math
from dataclasses import astuple

import numpy as np
from numpy.typing import NDArray
from obliq import _kernels
from obliq.compiler.calibration import Seen
from obliq.compiler.lowering.assembler import MAX_MATRIX_RING, Form, Wire
from obliq.compiler.lowering.context import Context
from obliq.compiler.lowering.fixed import Constant, Fixed, Value
from obliq.compiler.lowering.linear.operands import fitted_to_ring, narrowed
from obliq.compiler.lowering.linear.weights import WEIGHT_BITS, weight_fraction
from obliq.plan import Instruction, Link, Register, make_schedule
from obliq.plan import instructions as ops

# The generator makes at least this many rows, whatever is asked of it.
_LPN_STEP = _kernels.limits.LPN_ROW_STEP
# Below this, RLWE moves fewer bytes than the generator's seed alone.
_FEWEST_ROWS = 2**13
# In nanoseconds: a byte on 3 Gbit/s and on 100 Mbit/s, and one party's work.
_BYTE_ON_LINK: dict[Link, float] = {"lan": 2.7, "wan": 80}
_RLWE_PER_BYTE = 2.2
_LPN_PER_PRODUCT = 35.0


def dense(context: Context, x: Fixed, weights: Constant, result: Seen) -> Fixed:
    """Multiply x of [batch, rows, inner] by weights of [batch, inner, columns]."""
    reals = weights.reals
    column_norm = math.sqrt(float(np.square(reals).sum(-2).mean()))
    narrow, fraction = narrowed(context, x, result, column_norm)
    _, wanted = narrowed(context, weights, result, x.stats.typical * math.sqrt(x.shape[-1]))
    assert isinstance(narrow, Fixed)
    reach = min(
        narrow.bounds.magnitude * float(np.abs(reals).sum(-2).max()),
        narrow.bounds.row_norm * float(np.linalg.norm(reals, axis=-2).max()),
    )
    operands: list[tuple[Value, int]] = [
        (narrow, fraction),
        (weights, weight_fraction(weights, wanted)),
    ]
    (narrow, fraction), (_, step) = fitted_to_ring(context, operands, reach, MAX_MATRIX_RING)
    assert isinstance(narrow, Fixed)
    integers = weights.integers(step)
    bounds = narrow.bounds.times_matrix(np.ldexp(integers.astype(np.float64), -step))
    wire = linear_wire(context, narrow.wire, integers)
    return Fixed(wire, bounds.low.shape, fraction + step, bounds, exact=x.exact and weights.exact)


def linear_wire(context: Context, x: Wire, integers: NDArray[np.int64]) -> Wire:
    """Multiply x by the server's integers, which have the shape [batch, inner, columns]."""
    batch, inner, columns = integers.shape
    rows = x.size // (batch * inner)
    bits = max(int(integers.max()), ~int(integers.min())).bit_length() + 1
    narrow = bits <= WEIGHT_BITS
    weight = context.assembler.add_weight(integers, narrow=narrow)
    # The width is public, so it is rounded up to a multiple of 4.
    weight_bits = None if narrow else bits + -bits % 4
    return cheapest_linear(context, x, ops.Linear(batch, rows, inner, columns, weight, weight_bits))


def cheapest_linear(context: Context, x: Wire, product: ops.Linear) -> Wire:
    """Emit the product, as `lpn_linear` if that costs less."""

    def form(ring: int) -> Form:
        cheaper = _lpn_is_cheaper(context.link, product, ring)
        return Form(_by_lpn(product) if cheaper else product, [ring])

    result = Wire(product.batch * product.rows * product.columns)
    context.assembler.emit([x], [result], form)
    return result


def _by_lpn(product: ops.Linear) -> ops.LpnLinear:
    return ops.LpnLinear(*astuple(product))


def _lpn_is_cheaper(link: Link, product: ops.Linear, ring: int) -> bool:
    """Compare the times of the offline phases. Online the two are the same."""
    batch, rows, inner, columns = product.batch, product.rows, product.inner, product.columns
    if batch > 1 or rows < _FEWEST_ROWS:
        return False

    def offline_bytes(operation: ops.Linear) -> float:
        registers = [Register(rows * inner, ring), Register(rows * columns, ring)]
        instructions = [Instruction.of(ops.Input(0), [], [0]), Instruction.of(operation, [0], [1])]
        try:
            return make_schedule(registers, instructions, link).offline.bytes
        except _kernels.PlanError:
            return math.inf

    # Hashing the rows into buckets takes about as long as one more weight.
    products = (inner * columns + 1) * -(-rows // _LPN_STEP) * _LPN_STEP
    by_lpn = _LPN_PER_PRODUCT * products + _BYTE_ON_LINK[link] * offline_bytes(_by_lpn(product))
    return by_lpn < (_RLWE_PER_BYTE + _BYTE_ON_LINK[link]) * offline_bytes(product)
