"""Rows of the server's table at hashed keys."""

from __future__ import annotations

from dataclasses import asdict, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from obliq.compiler.calibration import Seen
from obliq.compiler.lowering import formats
from obliq.compiler.lowering.assembler import MAX_MATRIX_RING, MAX_RING, Form, Wire
from obliq.compiler.lowering.bounds import Ball, Bounds
from obliq.compiler.lowering.context import Context
from obliq.compiler.lowering.fixed import Constant, Fixed
from obliq.compiler.lowering.linear.matmul import matmul_wire
from obliq.compiler.lowering.linear.operands import SPARE_LOOKUP_BITS
from obliq.compiler.lowering.linear.weights import WEIGHT_BITS, join_limbs, limbs, table_fraction
from obliq.compiler.lowering.lookups.key_layout import choose_layout
from obliq.errors import UnsupportedModelError
from obliq.hashing import LIMBS
from obliq.plan import instructions as ops


def lookup(context: Context, keys: Constant, table: Constant, hashes: Fixed, result: Seen) -> Fixed:
    if not hashes.wire.with_client or hashes.shape[-1] != LIMBS:
        raise UnsupportedModelError(
            "A KeyedEmbedding gets hashes that the model computed. Make the result of "
            "obliq.hash_keys an input of the model, and pass it on unchanged."
        )
    columns = table.shape[1]
    shape = (*hashes.shape[:-1], columns)
    fraction = table_fraction(table, context.fraction_for(_finest_scale(table, result)) + 1)
    integers = table.integers(fraction)
    # Wide entries take several columns of one table.
    digits = np.concatenate([limb.astype(np.int16) for limb in limbs(integers)], 1)
    rows = find(context, keys.value, digits, hashes.wire)
    count, width = hashes.wire.size // LIMBS, digits.shape[1]
    parts = [
        context.assembler.view(rows, [count, columns], [width, 1], first)
        for first in range(0, width, columns)
    ]
    # A string that is no key gives zeros.
    low = np.ldexp(integers.min(0, initial=0), -fraction)
    high = np.ldexp(integers.max(0, initial=0), -fraction)
    longest = np.sqrt(np.einsum("ij,ij->i", integers, integers, dtype=float).max())
    ball = Ball(np.zeros(shape), float(np.ldexp(longest, -fraction)))
    bounds = replace(Bounds.between(low, high, shape), known_ball=ball)
    found = Fixed(join_limbs(context, parts), shape, fraction, bounds, exact=table.exact)
    return formats.widenable(context, found, SPARE_LOOKUP_BITS, MAX_MATRIX_RING)


def _finest_scale(table: Constant, result: Seen) -> float:
    """Raw features differ widely in scale, and a model may weigh the smallest as much as any."""
    sizes = np.abs(table.value).sum(0, np.float64) / np.maximum(np.count_nonzero(table.value, 0), 1)
    return max(float(sizes.min(initial=result.typical, where=sizes > 0)), result.typical / 2**24)


def find(context: Context, keys: NDArray[Any], table: NDArray[Any], hashes: Wire) -> Wire:
    """Each string's 16-bit row, or zeros."""
    assembler, count = context.assembler, hashes.size // LIMBS
    columns = table.shape[1]
    layout = choose_layout(count, len(keys), columns, context.lookup_risk)
    groups, buckets, per_group = layout.groups, layout.buckets, -(-count // layout.groups)
    if padding := groups * per_group - count:
        filler = assembler.view(hashes, [padding, LIMBS], [0, 1])
        hashes = assembler.join([hashes, filler])

    operation = ops.Psi(
        **asdict(layout),
        count=len(keys),
        columns=columns,
        keys=assembler.add_weight(keys, narrow=True),
        table=assembler.add_weight(table, narrow=True),
    )
    differences = Wire(groups * buckets)
    routing = Wire(groups * buckets * per_group, with_client=True)
    rows = Wire(groups * columns * buckets)
    form = Form(operation, [WEIGHT_BITS])
    assembler.emit([hashes], [differences, routing, rows], lambda _: form)

    found = assembler.reading(ops.IsZero(MAX_RING), differences, differences.size)
    matches = assembler.view(found, [groups, columns, buckets], [buckets, 0, 1])
    found = assembler.select(matches, rows)
    if buckets == 1:
        return found
    # With the routing matrix on the right, it is the small side that gets encrypted.
    routed = matmul_wire(context, found, routing, (groups, columns, buckets, per_group))
    strides = [columns * per_group, 1, per_group]
    ordered = assembler.view(routed, [groups, per_group, columns], strides)
    return assembler.view(ordered, [count * columns], [1]) if padding else ordered
