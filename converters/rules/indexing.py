"""Indexing. A secret index is never opened, and one outside its axis gives an error. Into secret
data it goes through the [oblivious memory](../design/memory.md)."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from obliq.converters import algebra, steps
from obliq.converters.registry import Operator, rule
from obliq.ir.builder import Builder, GraphError, is_constant, is_public, positive_axis, value_of
from obliq.ir.evaluate import Array
from obliq.ir.graph import Node, Shape

_UPDATES: dict[str, Callable[[Builder, Node, Node], Node]] = {
    "none": lambda b, old, update: update,
    "add": Builder.add,
    "mul": Builder.mul,
    "max": algebra.maximum,
    "min": algebra.minimum,
}
# A constant at or below this may be a mask.
_LARGEST_FILL = -1e3
_SCATTER_NOTE = "Every reduction; without one, the last of equal secret indices wins"


@rule("Gather", note="Secret ids into a weight are a private lookup")
def gather(b: Builder, op: Operator) -> Node:
    return gathered(b, op, op[0], op[1], positive_axis(op.attribute("axis", 0), len(op[0].shape)))


def gathered(b: Builder, op: Operator, data: Node, ids: Node, axis: int) -> Node:
    before, length, after = data.shape[:axis], data.shape[axis], data.shape[axis + 1 :]
    if is_constant(ids):
        picked = b.take(data, axis, op.fixed(ids, "indices"))
        return b.reshape(picked, before + ids.shape + after)
    table = b.reshape(b.move_axis(data, axis, 0), [length, -1])
    if is_constant(data):
        rows = b.gather(table, ids)
    else:
        rows = b.read(b.reshape(table, [1, *table.shape]), b.reshape(ids, [1, -1]))
    if before:
        rows = b.transpose(b.reshape(rows, [-1, math.prod(before), math.prod(after)]), [1, 0, 2])
    return algebra.like_kind(b, b.reshape(rows, before + ids.shape + after), data)


@rule("GatherElements")
def gather_elements(b: Builder, op: Operator) -> Node:
    return elements(b, op, op[0], op[1], positive_axis(op.attribute("axis", 0), len(op[0].shape)))


def elements(b: Builder, op: Operator, data: Node, ids: Node, axis: int) -> Node:
    if is_constant(ids):
        positions = _element_positions(data, op.fixed(ids, "indices"), axis)
        return b.pick(data, positions)
    for other, length in enumerate(ids.shape):
        data = data if other == axis else b.slice(data, other, 0, length)
    rows = b.read(algebra.unsqueeze(b, _lines(b, data, axis), -1), _lines(b, ids, axis))
    return algebra.like_kind(b, _from_lines(b, rows, ids.shape, axis), data)


@rule("GatherND")
def gather_nd(b: Builder, op: Operator) -> Node:
    data, ids, batch_axes = op[0], op[1], op.attribute("batch_dims", 0)
    if is_constant(ids):
        positions = _tuple_positions(data, op.fixed(ids, "indices"), batch_axes)
        return b.pick(data, positions)
    shape = ids.shape[:-1] + data.shape[batch_axes + ids.shape[-1] :]
    if not batch_axes and _starts_with_row_numbers(ids, data.shape[0]):
        ids, batch_axes = b.concat(ids.inputs[1:], -1), 1
    array, places = _flattened(b, data, ids, batch_axes)
    if array.shape[0] == 1:
        rows = gathered(b, op, b.reshape(array, array.shape[1:]), places, 0)
    else:
        rows = algebra.like_kind(b, b.read(array, places), data)
    return b.reshape(rows, shape)


def _starts_with_row_numbers(ids: Node, rows: int) -> bool:
    """Match `x[arange(len(x)), ...]`, in which each row reads itself alone."""
    if ids.op != "concat" or not 0 < ids.attributes["axis"] == len(ids.shape) - 1:
        return False
    first = ids.inputs[0]
    if not is_public(first) or (first.shape[0], first.shape[-1]) != (rows, 1):
        return False
    return bool((value_of(first).reshape(rows, -1) == np.arange(rows)[:, None]).all())


@rule("ScatterND", note=_SCATTER_NOTE)
def scatter_nd(b: Builder, op: Operator) -> Node:
    data, ids = op[0], op[1]
    if is_constant(ids):
        return _scattered(b, op, _tuple_positions(data, op.fixed(ids, "indices"), 0).reshape(-1))
    array, places = _flattened(b, data, ids, 0)
    rows = b.reshape(op[2], [*places.shape, array.shape[2]])
    return b.reshape(_written(b, op, array, places, rows), data.shape)


@rule("ScatterElements", "Scatter", note=_SCATTER_NOTE)
def scatter_elements(b: Builder, op: Operator) -> Node:
    ids, updates = op[1], op[2]
    axis = positive_axis(op.attribute("axis", 0), len(op[0].shape))
    if is_constant(ids):
        return _scattered(
            b, op, _element_positions(op[0], op.fixed(ids, "indices"), axis).reshape(-1)
        )
    if len(ids.shape) != len(op[0].shape) or ids.shape != updates.shape:
        raise GraphError(f"indices of shape {ids.shape} do not fit its data or its updates")

    def scatter(data: Node) -> Node:
        for other, length in enumerate(ids.shape):
            if other != axis and length != data.shape[other]:
                head, rest = algebra.chunks(b, data, other, [length, data.shape[other] - length])
                return b.concat([scatter(head), rest], other)
        array, rows = (algebra.unsqueeze(b, _lines(b, x, axis), -1) for x in (data, updates))
        return _from_lines(b, _written(b, op, array, _lines(b, ids, axis), rows), data.shape, axis)

    return scatter(op[0])


def _lines(b: Builder, x: Node, axis: int) -> Node:
    """A matrix whose rows run along `axis`."""
    return b.reshape(b.move_axis(x, axis, -1), [-1, x.shape[axis]])


def _from_lines(b: Builder, lines: Node, shape: Shape, axis: int) -> Node:
    moved = [*shape[:axis], *shape[axis + 1 :], shape[axis]]
    return b.move_axis(b.reshape(lines, moved), -1, axis)


def _flattened(b: Builder, data: Node, ids: Node, batch_axes: int) -> tuple[Node, Node]:
    """Arrays of rows, and one index for each tuple. Each coordinate is checked by itself."""
    batch, depth = math.prod(data.shape[:batch_axes]), ids.shape[-1]
    lengths = data.shape[batch_axes : batch_axes + depth]
    if len(lengths) != depth:
        raise GraphError(f"indices of {depth} coordinates do not fit the shape {data.shape}")
    tuples = b.reshape(ids, [batch, -1, depth])
    places = algebra.entry(b, tuples, 2, 0)
    if depth > 1:
        places = b.position(places, lengths[0])
    for axis in range(1, depth):
        coordinate = b.position(algebra.entry(b, tuples, 2, axis), lengths[axis])
        places = b.add(b.mul(places, lengths[axis]), coordinate)
    return b.reshape(data, [batch, math.prod(lengths), -1]), places


def _written(b: Builder, op: Operator, array: Node, ids: Node, rows: Node) -> Node:
    combine, reduction = _update(op), op.attribute("reduction", "none")
    if reduction == "none" and (masked := _as_mask(b, array, ids, rows)):
        return masked
    if reduction in ("none", "add"):
        return _finished(b, op, b.write(array, ids, rows, accumulate=reduction == "add"))
    # Each target meets all updates at once. The targets are the indices, or else all rows.
    length = array.shape[1]
    places = b.position(ids, length)
    whole = length <= ids.shape[1]
    targets = b.lift(np.arange(length)[None]) if whole else places
    old = algebra.unsqueeze(b, array if whole else b.read(array, places), 2)
    hits = b.equal(algebra.unsqueeze(b, targets, 2), algebra.unsqueeze(b, places, 1))
    neutral = 1 if reduction == "mul" else old
    updates = b.where(algebra.unsqueeze(b, hits, 3), algebra.unsqueeze(b, rows, 1), neutral)
    terms = b.concat([updates, old], 2)
    while pairs := terms.shape[2] // 2:
        first, second, odd = algebra.chunks(b, terms, 2, [pairs, pairs, terms.shape[2] % 2])
        terms = b.concat([combine(b, first, second), odd], 2)
    new = algebra.entry(b, terms, 2, 0)
    return _finished(b, op, new if whole else b.write(array, places, new, accumulate=False))


def _as_mask(b: Builder, array: Node, ids: Node, rows: Node) -> Node | None:
    """A scatter into a mask's constant, or of one, as the `where` that a softmax can absorb."""

    def fill(x: Node) -> Node | None:
        if not is_constant(x) or x.kind != "float" or 0 in x.shape:
            return None
        values = value_of(x)
        return b.fold(np.max, x) if values.min() == values.max() <= _LARGEST_FILL else None

    around, hidden = fill(array), fill(rows)
    if not (around or hidden):
        return None
    places = b.full((*array.shape[:2], 1), 0, "int")
    hits = b.write(places, ids, b.full((*ids.shape, 1), 1, "int"), accumulate=True)
    written = hidden or b.write(b.full(array.shape, 0, "float"), ids, rows, accumulate=False)
    return b.broadcast(b.where(b.equal(hits, 0), around or array, written), array.shape)


def _finished(b: Builder, op: Operator, result: Node) -> Node:
    """Back in the type of the data."""
    if op.attribute("reduction", "none") in ("add", "mul") and op[0].kind == "int":
        result = algebra.wrapped(b, result, op.types[0])
    return algebra.like_kind(b, result, op[0])


def _update(op: Operator) -> Callable[[Builder, Node, Node], Node]:
    reduction = op.attribute("reduction", "none")
    if reduction not in _UPDATES:
        raise GraphError(f"its reduction {reduction!r} is not supported; use {list(_UPDATES)}")
    return _UPDATES[reduction]


def _scattered(b: Builder, op: Operator, targets: Array) -> Node:
    """`targets` are the flat positions in the data of the updates."""
    data, combine = op[0], _update(op)
    result, updates = b.reshape(data, [-1]), b.reshape(op[2], [targets.size])
    pending = np.arange(targets.size)
    while pending.size:  # Each turn writes a place at most once.
        places, first = np.unique(targets[pending], return_index=True)
        written = combine(b, b.take(result, 0, places), b.take(updates, 0, pending[first]))
        order = np.arange(result.shape[0])
        order[places] = order.size + np.arange(places.size)
        result = b.take(b.concat([result, written], 0), 0, order)
        pending = np.delete(pending, first)
    return _finished(b, op, b.reshape(result, data.shape))


@rule("Compress", note="Constant condition")
def compress(b: Builder, op: Operator) -> Node:
    axis = op.attribute("axis", None)
    x = b.reshape(op[0], [-1]) if axis is None else op[0]
    return b.take(x, axis or 0, np.flatnonzero(op.fixed(op[1], "mask")))


@rule("OneHot")
def one_hot(b: Builder, op: Operator) -> Node:
    depth = int(op.number(1, "depth"))
    ids = algebra.unsqueeze(b, steps.truncate(b, op[0]), -1)
    hit = b.equal(b.where(b.less(ids, 0), b.add(ids, depth), ids), np.arange(depth))
    chosen = b.where(hit, algebra.entry(b, op[2], 0, 1), algebra.entry(b, op[2], 0, 0))
    return b.move_axis(chosen, -1, op.attribute("axis", -1))


def _element_positions(data: Node, ids: Array, axis: int) -> Array:
    places: list[Array] = list(np.indices(ids.shape, sparse=True))
    places[axis] = _checked(ids, data.shape[axis])
    return np.asarray(np.ravel_multi_index(places, data.shape))


def _tuple_positions(data: Node, ids: Array, batch_axes: int) -> Array:
    places: list[Array] = list(np.indices(ids.shape[:-1], sparse=True)[:batch_axes])
    places += [_checked(ids[..., i], data.shape[batch_axes + i]) for i in range(ids.shape[-1])]
    return np.asarray(np.arange(math.prod(data.shape)).reshape(data.shape)[tuple(places)])


def _checked(ids: Array, length: int) -> Array:
    if ((ids < -length) | (ids >= length)).any():
        raise GraphError(f"an index is outside an axis of length {length}")
    return ids % length
