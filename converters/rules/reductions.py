"""Reductions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np
from obliq.converters import algebra, division, selection, steps
from obliq.converters.algebra import total
from obliq.converters.registry import Operator, Outputs, rule
from obliq.ir.builder import Builder, GraphError, positive_axis
from obliq.ir.graph import Node

Axes = Sequence[int]


def _largest(b: Builder, x: Node, axes: Axes) -> Node:
    if x.kind == "bool":
        return b.less(0, total(b, x, axes))
    return reduce(b.max, axes, x)


def _smallest(b: Builder, x: Node, axes: Axes) -> Node:
    flip = Builder.negate if x.kind == "bool" else algebra.negative
    return flip(b, _largest(b, flip(b, x), axes))


def _mean(b: Builder, x: Node, axes: Axes) -> Node:
    if x.kind == "float":
        return algebra.mean(b, x, axes)
    count = b.lift(math.prod(x.shape[axis] for axis in axes))
    return division.truncated_divide(b, total(b, x, axes), count)


def _product(b: Builder, x: Node, axes: Axes) -> Node:
    for axis in axes:
        while x.shape[axis] > 1:
            half, odd = divmod(x.shape[axis], 2)
            first, second, rest = algebra.chunks(b, x, axis, [half, half, odd])
            x = b.concat([b.mul(first, second), rest], axis)
    return x


def _log_sum_exp(b: Builder, x: Node, axes: Axes) -> Node:
    top = _largest(b, x, axes)
    return b.add(top, b.function("log", total(b, b.function("exp", b.sub(x, top)), axes)))


_REDUCTIONS: dict[str, Callable[[Builder, Node, Axes], Node]] = {
    "ReduceSum": total,
    "ReduceMean": _mean,
    "ReduceMax": _largest,
    "ReduceMin": _smallest,
    "ReduceProd": _product,
    "ReduceL1": lambda b, x, axes: total(b, algebra.absolute(b, x), axes),
    "ReduceL2": lambda b, x, axes: b.function("sqrt", total(b, b.mul(x, x), axes)),
    "ReduceSumSquare": lambda b, x, axes: total(b, b.mul(x, x), axes),
    "ReduceLogSum": lambda b, x, axes: b.function("log", total(b, x, axes)),
    "ReduceLogSumExp": _log_sum_exp,
}


@rule(*_REDUCTIONS)
def reduction(b: Builder, op: Operator) -> Node:
    x = op[0]
    axes = [
        positive_axis(int(axis), len(x.shape)) for axis in np.ravel(op.structure(1, "axes", []))
    ]
    if not axes and not op.attribute("noop_with_empty_axes", 0):
        axes = list(range(len(x.shape)))
    if 0 in x.shape and op.proto.op_type != "ReduceSum":
        raise GraphError("it reduces an empty tensor; remove it")
    result = _REDUCTIONS[op.proto.op_type](b, x, axes)
    return _without_axes(b, op, steps.truncate(b, result) if x.kind == "int" else result, axes)


@rule("ArgMax", "ArgMin")
def arg_extreme(b: Builder, op: Operator) -> Node:
    axis = positive_axis(op.attribute("axis", 0), len(op[0].shape))
    rows = b.mul(b.move_axis(op[0], axis, -1), 1 if op.proto.op_type == "ArgMax" else -1)
    order = np.arange(rows.shape[-1])[:: -1 if op.attribute("select_last_index", 0) else 1]
    _, places = selection.arg_max(b, b.take(rows, -1, order), b.lift(order))
    return _without_axes(b, op, b.move_axis(places, -1, axis), [axis])


@rule("TopK", note="Constant k. Its cost is at most k times an ArgMax")
def top_k(b: Builder, op: Operator) -> Outputs:
    axis, count = op.attribute("axis", -1), op.number(1, "k")
    if not 0 < count <= op[0].shape[axis]:
        raise GraphError(f"k must be from 1 to {op[0].shape[axis]}, not {count}")
    direction = 1 if op.attribute("largest", 1) else -1
    # A root keeps the order, so only the winners need one.
    is_root = op[0].op == "function" and op[0].attributes["name"] == "sqrt"
    rows = b.move_axis(op[0].inputs[0] if is_root else op[0], axis, -1)
    values, places = selection.top_k(b, b.mul(rows, direction), count)
    values = b.move_axis(b.mul(values, direction), -1, axis)
    return b.function("sqrt", values) if is_root else values, b.move_axis(places, -1, axis)


@rule("CumSum", "CumProd")
def cumulative(b: Builder, op: Operator) -> Node:
    combine, neutral = (b.add, 0) if op.proto.op_type == "CumSum" else (b.mul, 1)
    axis = positive_axis(op.number(1, "axis"), len(op[0].shape))
    order = np.arange(op[0].shape[axis])[:: -1 if op.attribute("reverse", 0) else 1]

    def delayed(x: Node, steps: int) -> Node:
        return algebra.pad(b, x, axis, steps, -steps, b.lift(neutral))

    x = b.take(op[0], axis, order)
    if op.attribute("exclusive", 0):
        x = delayed(x, 1)
    for level in range((len(order) - 1).bit_length()):
        x = combine(x, delayed(x, 2**level))
    return b.take(x, axis, order)


def _without_axes(b: Builder, op: Operator, x: Node, axes: Axes) -> Node:
    if op.attribute("keepdims", 1):
        return x
    return b.reshape(x, [length for axis, length in enumerate(x.shape) if axis not in axes])
