"""Rows of the server's table at secret ids."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cache

import numpy as np
from numpy.typing import NDArray
from obliq._kernels import failure, limits
from obliq.compiler.calibration import Seen
from obliq.compiler.lowering import formats
from obliq.compiler.lowering.assembler import (
    MAX_MATRIX_RING,
    Form,
    Stored,
    TooWideError,
    Wire,
    stored,
)
from obliq.compiler.lowering.bounds import Ball, Bounds
from obliq.compiler.lowering.context import Context
from obliq.compiler.lowering.fixed import Constant, Fixed, integer_bits
from obliq.compiler.lowering.linear.dense import linear_wire, one_hot_product
from obliq.compiler.lowering.linear.layout import reshape, take
from obliq.compiler.lowering.linear.matmul import matmul_wire
from obliq.compiler.lowering.linear.operands import SPARE_LOOKUP_BITS
from obliq.compiler.lowering.linear.sums import add, subtract, times_integer
from obliq.compiler.lowering.linear.weights import WEIGHT_BITS, join_limbs, limbs, table_fraction
from obliq.compiler.lowering.lookups import shared_layout
from obliq.compiler.lowering.nonlinear import comparisons
from obliq.compiler.lowering.parameters import Quantised
from obliq.compiler.lowering.pools import PRECEDENT_WORTH
from obliq.ir.graph import Node, Shape
from obliq.plan import instructions as ops

# Up to this many rows a one-hot vector into a linear layer is cheaper than PIR.
_SMALL_TABLE = 2048
_MAX_SHARED_ID_COMPARISONS = 1 << 22
_FEW_IDS = 32
_IDS_PER_GROUP = 256
_SLOTS = limits.FABLE_SLOTS
# A reply, with the OTs that turn it into shares, moves as much as this many query ciphertexts.
_REPLY_COST = 5


def is_hashed(lookup: Node) -> bool:
    """Whether a node may become a lookup that has hash tables, and so a chance to fail."""
    rows = lookup.inputs[0].shape[0]
    compared = rows * math.prod(lookup.inputs[-1].shape)
    return lookup.op == "lookup" or rows > _SMALL_TABLE or compared > _MAX_SHARED_ID_COMPARISONS


@cache
def bucket_count(
    ids: int, groups: int, rows: int, columns: int, risk: float, precedent: int | None = None
) -> int:
    """The cheapest number that fills a ciphertext's slots and fails rarely enough.

    With the `precedent` of another plan, the server would encode the table only once.
    """

    def traffic(buckets: int) -> float:
        own = 3 * rows / buckets + _REPLY_COST * math.ceil(columns / (_SLOTS // buckets))
        return own / (PRECEDENT_WORTH if buckets == precedent else 1)

    for buckets in sorted({_SLOTS // width for width in range(1, _SLOTS // 3)}, key=traffic):
        if groups * failure.distinct_homes(ids, buckets) < risk:
            return buckets
    raise TooWideError("there are too many ids for one lookup")


def quantised(context: Context, table: Constant, result: Seen) -> Quantised:
    # Columns of raw features may differ widely in scale.
    scale = min(result.typical, 4 * result.fine)
    parameter = context.parameters.of(table)
    wanted = context.demand(parameter, context.fraction_for(scale) + 1)
    return parameter.quantised(table, parameter.fraction_for(table_fraction(table, wanted)))


def as_rows(
    context: Context,
    wire: Wire,
    places: Shape,
    entries: Quantised,
    ends: tuple[NDArray[np.int64], NDArray[np.int64]],
    *,
    exact: bool,
    widest_ring: int,
) -> Fixed:
    """The wire holds a row for each of the `places`. `ends` bound each column's integers."""
    shape = (*places, entries.shape[1])
    ball = Ball(np.zeros(shape), entries.row_norm)
    low, high = (end * 2.0**-entries.fraction for end in ends)
    bounds = replace(Bounds.between(low, high, shape), known_ball=ball)
    found = Fixed(wire, shape, entries.fraction, bounds, exact=exact)
    return formats.widenable(context, found, SPARE_LOOKUP_BITS, widest_ring)


def gather(context: Context, table: Constant, ids: Fixed, result: Seen) -> Fixed:
    rows, places = table.shape[0], ids.shape
    entries = quantised(context, table, result)
    integers = entries.integers
    ids = reshape(
        comparisons.require_between(context, ids, -rows, rows - 1, "index"), (ids.wire.size,)
    )
    # PIR costs about as much for one id as for 32, and an entry point looks up few, many times.
    is_repeated = context.states is not None and ids.wire.size <= _FEW_IDS
    if not ids.wire.with_client:
        ids = _from_the_start(context, ids, rows)
        few = ids.wire.size * rows <= _MAX_SHARED_ID_COMPARISONS
        if few and (rows <= _SMALL_TABLE or table.public):
            wire = linear_wire(context, _shared_one_hot(context, ids, rows), integers[None])
        else:
            wire = _fable_shared(context, ids, integers)
    elif rows <= _SMALL_TABLE or is_repeated:
        one_hot = Wire(ids.wire.size * rows, with_client=True)
        form = Form(ops.OneHot(rows), [ids.bits])
        context.assembler.emit([ids.wire], [one_hot], lambda _: form)
        wire = (
            one_hot_product(context, one_hot, entries)
            if is_repeated
            else linear_wire(context, one_hot, integers[None])
        )
    else:
        is_narrow = entries.bits <= WEIGHT_BITS
        parts = [entries.array] if is_narrow else [stored(x, narrow=True) for x in limbs(integers)]
        risk = context.lookup_risk / len(parts)
        wire = join_limbs(context, [_fable(context, ids, x, table.shape, risk) for x in parts])
    ends = integers.min(0), integers.max(0)
    return as_rows(
        context, wire, places, entries, ends, exact=table.exact, widest_ring=MAX_MATRIX_RING
    )


def _from_the_start(context: Context, ids: Fixed, rows: int) -> Fixed:
    """A negative id counts from the table's end."""
    if ids.bounds.low.min() >= 0:
        return ids
    negative = comparisons.as_number(context, comparisons.is_negative(context, ids))
    return add(context, ids, times_integer(context, negative, rows))


def _fable_shared(context: Context, ids: Fixed, table: NDArray[np.int64]) -> Wire:
    (rows, columns), count = table.shape, ids.wire.size
    shared_layout.require_within_limits("A Gather", count, rows)
    bits = integer_bits(table)
    weight = context.assembler.add_weight(table, narrow=bits <= WEIGHT_BITS)
    found = Wire(count * columns)
    operation = shared_layout.operation(
        count, rows, columns, bits, "aes", weight, context.lookup_risk
    )
    form = Form(operation, [operation.id_bits + 1])
    context.assembler.emit([ids.wire], [found], lambda _: form)
    return found


def _shared_one_hot(context: Context, ids: Fixed, rows: int) -> Wire:
    positions = formats.encode(context, Constant(np.arange(rows), public=True), 0)
    distances = subtract(context, reshape(ids, (ids.wire.size, 1)), positions)
    return comparisons.as_number(context, comparisons.is_zero(context, distances)).wire


def _fable(context: Context, ids: Fixed, table: Stored, shape: Shape, risk: float) -> Wire:
    (rows, columns), count = shape, ids.wire.size
    groups = -(-count // _IDS_PER_GROUP)
    per_group = -(-count // groups)
    padded = groups * per_group
    if padded > count:
        ids = take(context, ids, 0, [min(index, count - 1) for index in range(padded)])
    buckets = bucket_count(
        per_group, groups, rows, columns, risk, context.parameters.buckets.get(id(table))
    )
    found, routing = Wire(groups * buckets * columns), Wire(padded * buckets, with_client=True)
    weight = context.assembler.add_stored(table)
    form = Form(ops.Fable(groups, rows, columns, buckets, weight), [ids.bits])
    context.assembler.emit([ids.wire], [found, routing], lambda _: form)
    routed = matmul_wire(context, routing, found, (groups, per_group, buckets, columns))
    if padded == count:
        return routed
    return context.assembler.view(routed, [count * columns], [1])
