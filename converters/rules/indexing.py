"""Indexing. A secret index is never opened."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from obliq.compiler.builder import (
    Builder,
    GraphError,
    is_constant,
    positive_axis,
    value_of,
)
from obliq.compiler.evaluate import Array
from obliq.compiler.graph import Node
from obliq.converters import algebra
from obliq.converters.registry import Operator, fixed, rule

_UPDATES: dict[str, Callable[[Builder, Node, Node], Node]] = {
    "none": lambda b, old, update: update,
    "add": Builder.add,
    "mul": Builder.mul,
    "max": algebra.maximum,
    "min": algebra.minimum,
}


@rule("Gather", note="Secret ids into a weight are a private lookup")
def gather(b: Builder, op: Operator) -> Node:
    return gathered(b, op[0], op[1], positive_axis(op.attribute("axis", 0), len(op[0].shape)))


def gathered(b: Builder, data: Node, ids: Node, axis: int) -> Node:
    before, length, after = data.shape[:axis], data.shape[axis], data.shape[axis + 1 :]
    if is_constant(ids):
        return b.reshape(b.take(data, axis, value_of(ids)), before + ids.shape + after)
    table = b.reshape(b.move_axis(data, axis, 0), [length, -1])
    if is_constant(data):
        rows = b.gather(table, ids)
    else:
        rows = b.matmul(b.reshape(algebra.one_hot(b, ids, length), [-1, length]), table)
    if before:
        rows = b.transpose(b.reshape(rows, [-1, math.prod(before), math.prod(after)]), [1, 0, 2])
    return algebra.like_kind(b, b.reshape(rows, before + ids.shape + after), data)


@rule("GatherElements")
def gather_elements(b: Builder, op: Operator) -> Node:
    data, ids = op[0], op[1]
    axis = positive_axis(op.attribute("axis", 0), len(data.shape))
    if is_constant(ids):
        return b.pick(data, _element_positions(data, value_of(ids), axis))
    for other, length in enumerate(ids.shape):
        data = data if other == axis else b.slice(data, other, 0, length)
    rows = algebra.unsqueeze(b, b.move_axis(data, axis, -1), axis)
    chosen = b.sum(b.mul(algebra.one_hot(b, ids, data.shape[axis]), rows), -1)
    return algebra.like_kind(b, b.reshape(chosen, ids.shape), data)


@rule("GatherND")
def gather_nd(b: Builder, op: Operator) -> Node:
    data, ids, batch_axes = op[0], op[1], op.attribute("batch_dims", 0)
    if is_constant(ids):
        return b.pick(data, _tuple_positions(data, value_of(ids), batch_axes))
    batch, depth = math.prod(data.shape[:batch_axes]), ids.shape[-1]
    if depth == 1 and batch == 1:
        table = b.reshape(data, data.shape[batch_axes:])
        return gathered(b, table, b.reshape(ids, ids.shape[:-1]), 0)
    tuples = b.reshape(ids, [batch, -1, depth])
    rest = b.reshape(data, [batch, 1, -1])
    for place, length in enumerate(data.shape[batch_axes : batch_axes + depth]):
        choice = algebra.one_hot(b, b.slice(tuples, 2, place, 1), length)
        rest = b.matmul(choice, b.reshape(rest, [batch, rest.shape[1], length, -1]))
    shape = ids.shape[:-1] + data.shape[batch_axes + depth :]
    return algebra.like_kind(b, b.reshape(rest, shape), data)


@rule("ScatterND", note="Constant indices")
def scatter_nd(b: Builder, op: Operator) -> Node:
    return _scattered(b, op, _tuple_positions(op[0], fixed(op[1], "index"), 0).reshape(-1))


@rule("ScatterElements", "Scatter")
def scatter_elements(b: Builder, op: Operator) -> Node:
    data, ids = op[0], op[1]
    axis = positive_axis(op.attribute("axis", 0), len(data.shape))
    if is_constant(ids):
        return _scattered(b, op, _element_positions(data, value_of(ids), axis).reshape(-1))
    rows, places, updates = (b.move_axis(x, axis, -1) for x in op.tensors())
    if rows.shape[:-1] != places.shape[:-1]:
        raise GraphError("secret indices must cover all of the other axes; slice the data first")
    hits = algebra.nonzero(b, algebra.one_hot(b, places, rows.shape[-1]))
    for turn in range(places.shape[-1]):
        written = _update(op)(b, rows, b.slice(updates, -1, turn, 1))
        rows = b.where(algebra.entry(b, hits, -2, turn), written, rows)
    return b.move_axis(rows, -1, axis)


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
    return b.reshape(result, data.shape)


@rule("Compress", note="Constant condition")
def compress(b: Builder, op: Operator) -> Node:
    axis = op.attribute("axis", None)
    x = b.reshape(op[0], [-1]) if axis is None else op[0]
    return b.take(x, axis or 0, np.flatnonzero(fixed(op[1], "condition")))


@rule("OneHot")
def one_hot(b: Builder, op: Operator) -> Node:
    depth = int(op.number(1, "depth"))
    ids = algebra.unsqueeze(b, algebra.truncate(b, op[0]), -1)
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
