"""Secret indices into secret arrays: their checks, and the formats of what is read and written."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from obliq.compiler.lowering import formats
from obliq.compiler.lowering.assembler import MAX_MATRIX_RING, MAX_RING
from obliq.compiler.lowering.bounds import Bounds
from obliq.compiler.lowering.context import Context
from obliq.compiler.lowering.fixed import WORKING_BITS, Constant, Fixed, Value
from obliq.compiler.lowering.linear.sums import (
    add,
    aligned,
    filled,
    offset,
    subtract,
    times_integer,
)
from obliq.compiler.lowering.nonlinear import comparisons
from obliq.compiler.lowering.oblivious_memory import arrays
from obliq.compiler.lowering.oblivious_memory.arrays import Access


def position(context: Context, ids: Fixed, length: int) -> Fixed:
    ids = comparisons.require_between(context, ids, -length, length - 1, "index")
    if ids.bounds.low.min() >= 0:
        return ids
    negative = _is_negative(context, ids)
    wrapped = add(context, ids, times_integer(context, negative, length))
    return replace(wrapped, bounds=Bounds.between(0, length - 1, ids.shape))


def read(context: Context, array: Fixed, ids: Fixed) -> Fixed:
    return _rows(context, array, _indices(context, ids, array.shape[1]))


def write(
    context: Context, array: Value, ids: Fixed, rows: Value, wanted: int, *, accumulate: bool
) -> Fixed:
    """`wanted` is the fraction that the result needs."""
    if accumulate and isinstance(rows, Fixed):
        excess = rows.bits + ids.shape[1].bit_length() - WORKING_BITS
        rows = formats.narrow(context, rows, rows.fraction - excess) if excess > 0 else rows
    old, new = aligned(context, [array, rows], wanted, losslessly=not accumulate)
    ids = _indices(context, ids, old.shape[1])
    if ids.wire.with_client and isinstance(rows, Constant) and rows.public:
        new = formats.encode(context, rows, new.fraction, with_client=True)
    low, high = new.bounds.low, new.bounds.high
    if accumulate:
        ends = np.minimum(low, 0), np.maximum(high, 0)
        bounds = old.bounds + Bounds(*(end.sum(1, keepdims=True) for end in ends))
    else:
        bounds = old.bounds.either(Bounds(low.min(1, keepdims=True), high.max(1, keepdims=True)))
    result = Fixed(old.wire, old.shape, old.fraction, bounds, exact=old.exact and new.exact)
    access = _access(result, ids)
    changes = new.wire
    if not accumulate:
        # An array of one public value, as the zeros that most scatters start from, needs no read.
        blank = isinstance(array, Constant) and array.public and np.ptp(array.value) == 0
        before = (
            filled(context, new, old.bounds.low.flat[0], old.fraction)
            if blank
            else _rows(context, old, ids)
        )
        changes = arrays.keep_last(context, access, ids.wire, subtract(context, new, before).wire)
    writer = arrays.cheapest_writer(access, context.link, changes)
    return replace(result, wire=writer(context, access, old.wire, ids.wire, changes))


def _is_negative(context: Context, ids: Fixed) -> Fixed:
    """Return 1 or 0 for each. The client finds that by itself for ids that it has."""
    if not ids.wire.with_client:
        return comparisons.as_number(context, comparisons.is_negative(context, ids))
    # Every id is smaller than 2^shift. The client rounds to the nearest, and a tie down.
    shift = ids.bits - 1
    raised = offset(context, times_integer(context, ids, -1), 2 ** (shift - 1))
    wire = context.assembler.rescale(raised.wire, shift, ids.bits + 2, MAX_RING)
    return Fixed(wire, ids.shape, 0, Bounds.between(0, 1, ids.shape), exact=True)


def _indices(context: Context, ids: Fixed, length: int) -> Fixed:
    """Check the ids. If the length is a power of two, a negative one wraps without any work."""
    if length > 1 and length.bit_count() == 1:
        return comparisons.require_between(context, ids, -length, length - 1, "index")
    return position(context, ids, length)


def _access(array: Fixed, ids: Fixed) -> Access:
    batch, length, width = array.shape
    # A rescaling reads up to two bits more than the value has.
    return Access(batch, length, width, ids.shape[1], array.bits + 2, ids.wire.with_client)


def _rows(context: Context, array: Fixed, ids: Fixed) -> Fixed:
    access = _access(array, ids)
    reader = arrays.cheapest_reader(context, access, array.wire)
    low, high = array.bounds.low.min(1, keepdims=True), array.bounds.high.max(1, keepdims=True)
    shape = (*ids.shape, access.width)
    wire = reader(context, access, array.wire, ids.wire)
    rows = Fixed(wire, shape, array.fraction, Bounds.between(low, high, shape), exact=array.exact)
    if access.bits > MAX_RING or wire.with_client:
        return rows
    limit = MAX_MATRIX_RING if reader is arrays.read_by_product else MAX_RING
    return formats.widenable(context, rows, comparisons.SPARE_SELECTION_BITS, limit)
