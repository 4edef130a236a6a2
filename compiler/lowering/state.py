"""Values that stay shared between the runs of a model's entry points.

A state has one format in all of them. Its bound is checked as it is stored, and so is known when it
is read. A run that fails a check poisons the verdict, which is itself a state.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from obliq.compiler.calibration import Calibration, Seen
from obliq.compiler.lowering import formats
from obliq.compiler.lowering.assembler import MAX_MATRIX_RING, Form, Wire
from obliq.compiler.lowering.bounds import Bounds
from obliq.compiler.lowering.context import Context, StateFormat
from obliq.compiler.lowering.fixed import Fixed, signed_bits
from obliq.compiler.lowering.linear import operands
from obliq.compiler.lowering.linear.matmul import SECRET_PRODUCT_HEADROOM
from obliq.compiler.lowering.pools import Request
from obliq.compiler.lowering.tiles import Family, Matrices
from obliq.ir.graph import Graph, Node, Shape, before_layout
from obliq.plan import instructions as ops

# The number of the state that sums up the range checks of all runs so far.
VERDICT = 0
# A loaded value may be read by any step, so it keeps these bits beyond the precision.
_GUARD_BITS = 4


def state_formats(
    entries: Iterable[tuple[Graph, Calibration]], precision: int
) -> dict[str, StateFormat]:
    """Give each state the finest fraction and the widest limit that any entry point needs."""
    context = Context(precision)
    fractions, sizes = defaultdict[str, list[int]](list), defaultdict[str, list[float]](list)
    for graph, calibration in entries:
        seen = calibration.values
        for node in graph.nodes():
            if node.op == "cached_matmul":
                left, rows = node.inputs
                # A row of probabilities is no longer than 1, however wide it is.
                is_softmax = before_layout(left).op == "softmax"
                gain = 1.0 if is_softmax else seen[left].typical * math.sqrt(left.shape[-1])
                wanted = operands.wanted_fraction(context, seen[node], gain)
                fractions[rows.attributes["state"]].append(wanted)
            elif name := node.attributes.get("state"):
                guard = 0 if node.op == "append" else _GUARD_BITS
                fractions[name].append(context.fraction_for(seen[node].typical) + guard)
                sizes[name].append(seen[node].largest)
    return {
        name: StateFormat(number, max(own), formats.limit_for(max(sizes[name]), max(own)))
        for number, (name, own) in enumerate(fractions.items(), VERDICT + 1)
    }


def load(context: Context, name: str, shape: Shape) -> Fixed:
    own = _format(context, name)
    x = _kept(context, own, context.assembler.load(own.number, math.prod(shape)), shape)
    return formats.widenable(context, x, 0)


def store(context: Context, name: str, x: Fixed) -> Fixed:
    own = _format(context, name)
    x = _conformed(context, own, x)
    ring = formats.readable_bits(_kept(context, own, x.wire, x.shape))
    context.assembler.store(x.wire, own.number, ring)
    return x


def append(context: Context, name: str, x: Fixed, capacity: int) -> Fixed:
    """The result has the shape and the bounds of all rows, and the wire of the new ones."""
    own, (batch, _, width) = _format(context, name), x.shape
    x = _conformed(context, own, x)
    rows = _kept(context, own, Wire(x.wire.size), (batch, capacity, width))
    exact_bits = formats.readable_bits(rows) if context.assembler.hidden else None
    pools = context.pools
    pools.cache_bits = max(pools.cache_bits, formats.readable_bits(rows))

    def form(_: int) -> Form:
        operation = ops.Append(own.number, batch, width, capacity, pools.cache_bits, exact_bits)
        return Form(operation, [exact_bits or pools.cache_bits])

    context.assembler.emit([x.wire], [rows.wire], form, kept=True)
    if exact_bits:
        return rows
    return replace(rows, bounds=operands.after_scaling(rows.bounds, own.fraction))


def cached_matmul(context: Context, node: Node, a: Fixed, rows: Fixed, result: Seen) -> Fixed:
    transposed, (batch, count, inner) = node.attributes["transposed"], a.shape
    right = rows.bounds
    if transposed:
        right = right.moved(lambda ends: ends.swapaxes(1, 2), within_rows=False)
    gain = rows.stats.typical * math.sqrt(inner)
    wanted = operands.wanted_fraction(context, result, gain)
    a = formats.narrow(context, a, wanted, headroom=SECRET_PRODUCT_HEADROOM)
    # The rows have their format, so the left factor alone gives up bits until the product fits.
    reach = a.bounds.times_secret_matrix(right).magnitude
    excess = signed_bits(reach, a.fraction + rows.fraction) + 3 - MAX_MATRIX_RING
    a = formats.narrow(context, a, a.fraction - excess) if excess > 0 else a
    scales = operands.may_scale(context, a, wanted)
    left = operands.after_scaling(a.bounds, a.fraction) if scales else a.bounds
    fraction, bounds = a.fraction + rows.fraction, left.times_secret_matrix(right)
    bounds = operands.after_scaling(bounds, fraction) if scales else bounds
    request = Request(
        Family(count, weight_bits=0, is_cached=True),
        Matrices(batch, inner, node.shape[-1]),
        None,
        (formats.readable_bits(a),),
        operands.result_bits(bounds, fraction),
        scales,
        lambda ring: None,
        (_format(context, node.inputs[1].attributes["state"]).number, transposed),
    )
    product = Fixed(context.pools.emit(request, [a.wire, rows.wire]), node.shape, fraction, bounds)
    return formats.widenable(context, product, 0, MAX_MATRIX_RING)


def _format(context: Context, name: str) -> StateFormat:
    assert context.states is not None, "only entry points have states"
    return context.states[name]


def _kept(context: Context, own: StateFormat, wire: Wire, shape: Shape) -> Fixed:
    reach = formats.reach_of(context, own.limit)
    return Fixed(wire, shape, own.fraction, Bounds.between(-reach, reach, shape))


def _conformed(context: Context, own: StateFormat, x: Fixed) -> Fixed:
    rounded = formats.with_fraction(context, x, own.fraction)
    if rounded.bounds.magnitude <= formats.reach_of(context, own.limit):
        return rounded
    return formats.checked(
        context, x if x.fraction > own.fraction else rounded, own.fraction, own.limit
    )
