"""Compound steps that several rules need, written in the IR's few ops."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from operator import and_, or_

import numpy as np
import onnx
from obliq.ir.builder import (
    Builder,
    GraphError,
    Operand,
    broadcast_shape,
    compact,
    is_constant,
    is_public,
    positive_axis,
    value_of,
)
from obliq.ir.graph import HUGE, Node

# Adding and taking away a bound beyond this would cost the operand its low bits. That a
# bound is so large is no more than a number format tells.
_DISTANT_BOUND = 1e3


def negative(b: Builder, x: Node) -> Node:
    return b.mul(x, -1)


def absolute(b: Builder, x: Node) -> Node:
    return b.fold(np.abs, x) if is_constant(x) else b.sub(b.mul(b.relu(x), 2), x)


def sign(b: Builder, x: Node) -> Node:
    return b.cast(b.sub(b.less(0, x), b.less(x, 0)), x.kind)


def both(b: Builder, first: Node, second: Node) -> Node:
    return b.logic(and_, first, second)


def either(b: Builder, first: Node, second: Node) -> Node:
    return b.logic(or_, first, second)


def maximum(b: Builder, x: Operand, y: Operand) -> Node:
    return _extreme(b, b.lift(x), b.lift(y), 1)


def minimum(b: Builder, x: Operand, y: Operand) -> Node:
    return _extreme(b, b.lift(x), b.lift(y), -1)


def clip(b: Builder, x: Node, low: Operand, high: Operand) -> Node:
    return minimum(b, maximum(b, x, low), high)


def _extreme(b: Builder, x: Node, y: Node, direction: int) -> Node:
    x, y = sorted((x, y), key=is_constant)
    shape = broadcast_shape(x.shape, y.shape)
    if is_constant(x):
        return b.fold(np.maximum if direction > 0 else np.minimum, x, y)
    if not is_constant(y):
        pair = b.concat([b.reshape(b.broadcast(z, shape), [1, *shape]) for z in (x, y)], 0)
        return b.reshape(b.mul(b.max(b.mul(pair, direction), 0), direction), shape)
    unbounded = HUGE if y.kind == "float" else 2**62
    if (value_of(y).astype(np.float64) * direction <= -unbounded).all():
        return b.broadcast(x, shape)
    # Starting from the bound lets the range analysis see that the result respects it.
    base, other = (x, y) if np.abs(value_of(y)).max() > _DISTANT_BOUND else (y, x)
    if direction > 0:
        return b.add(b.relu(b.sub(other, base)), base)
    return b.sub(base, b.relu(b.sub(base, other)))


def divide(b: Builder, x: Operand, y: Node) -> Node:
    x = b.lift(x)
    if is_constant(x) and is_constant(y):
        return b.fold(np.divide, x, y)
    if not is_constant(y):
        return b.mul(x, b.function("reciprocal", y))
    # The reciprocal is rounded, so it keeps the divisor for a step function that may follow.
    divisor = b.derived(compact(value_of(y)) if is_public(y) else value_of(y), [y])
    inverse = b.function("reciprocal", divisor)
    inverse = replace(inverse, attributes={**inverse.attributes, "inverts": value_of(divisor)})
    return b.broadcast(b.mul(x, inverse), broadcast_shape(x.shape, y.shape))


def wrapped(b: Builder, x: Node, element: int) -> Node:
    """Wrap around as an integer of 8 or 16 bits does."""
    if x.kind != "int" or not element:
        return x
    dtype = onnx.helper.tensor_dtype_to_np_dtype(element)
    if is_constant(x):
        return b.fold(lambda value: value.astype(dtype), x)
    if dtype.itemsize > 2:
        return x
    limits = np.iinfo(dtype)
    span = 2**limits.bits
    return b.sub(x, b.mul(b.floor(b.mul(b.sub(x, limits.min), 1 / span)), span))


def power(b: Builder, x: Node, exponent: float) -> Node:
    if is_constant(x):
        return b.fold(lambda value: value ** float(exponent), x)
    if exponent == 0:
        return b.full(x.shape, 1, x.kind)
    if exponent == -0.5:
        return b.function("rsqrt", x)
    if exponent == 0.5:
        return b.function("sqrt", x)
    if exponent < 0:
        return power(b, b.function("reciprocal", x), -exponent)
    if exponent != int(exponent):
        if 2 * exponent == int(2 * exponent):
            return b.mul(power(b, x, int(exponent)), b.function("sqrt", x))
        # The logarithm has no value at 0, where the power is 0.
        zero = b.equal(x, 0)
        logarithm = b.function("log", b.where(zero, 1, x))
        return b.where(zero, 0, b.function("exp", b.mul(logarithm, exponent)))
    if exponent == 1:
        return x
    half = power(b, x, exponent // 2)
    return b.mul(b.mul(half, half), x) if exponent % 2 else b.mul(half, half)


def merged(b: Builder, x: Node, axes: Sequence[int]) -> Node:
    """Move `axes` to the end, and make one axis of them."""
    axes = sorted(positive_axis(axis, len(x.shape)) for axis in axes)
    others = [axis for axis in range(len(x.shape)) if axis not in axes]
    shape = [*(x.shape[axis] for axis in others), math.prod(x.shape[axis] for axis in axes)]
    return b.reshape(b.transpose(x, others + axes), shape)


def total(b: Builder, x: Node, axes: Sequence[int]) -> Node:
    return reduce(b.sum, axes, x)


def mean(b: Builder, x: Node, axes: Sequence[int]) -> Node:
    return b.mul(total(b, x, axes), 1 / math.prod(x.shape[axis] for axis in axes))


def squared_distances(b: Builder, rows: Node, stored: Node) -> Node:
    """From each row to each stored one, by one product. Centring keeps its terms small."""
    centre = mean(b, stored, [0])
    rows, stored = b.sub(rows, centre), b.transpose(b.sub(stored, centre), [1, 0])
    products = b.add(b.matmul(rows, b.mul(stored, -2)), b.sum(b.mul(stored, stored), 0))
    # Rounding must not leave a distance below 0.
    return b.relu(b.add(products, b.sum(b.mul(rows, rows), 1)))


def unsqueeze(b: Builder, x: Node, axis: int) -> Node:
    axis = positive_axis(axis, len(x.shape) + 1)
    return b.reshape(x, [*x.shape[:axis], 1, *x.shape[axis:]])


def entry(b: Builder, x: Node, axis: int, index: int) -> Node:
    """`x[..., index, ...]`, without that axis."""
    axis = positive_axis(axis, len(x.shape))
    return b.reshape(b.slice(x, axis, index, 1), x.shape[:axis] + x.shape[axis + 1 :])


def stack(b: Builder, parts: Sequence[Node], axis: int) -> Node:
    return b.concat([unsqueeze(b, part, axis) for part in parts], axis)


def chunks(b: Builder, x: Node, axis: int, lengths: Sequence[int]) -> list[Node]:
    if sum(lengths) != x.shape[axis]:
        raise GraphError(f"parts of {list(lengths)} do not make up an axis of {x.shape[axis]}")
    starts = np.cumsum([0, *lengths]).tolist()
    return [b.slice(x, axis, start, length) for start, length in zip(starts, lengths, strict=False)]


def per_channel(b: Builder, values: Node, like: Node) -> Node:
    """Shape a vector to broadcast along axis 1 of `like`."""
    return b.reshape(values, [-1] + [1] * (len(like.shape) - 2))


def pad(b: Builder, x: Node, axis: int, before: int, after: int, value: Node | None = None) -> Node:
    """A negative amount cuts."""
    length = before + x.shape[axis] + after
    filler = value or b.full((), 0, x.kind)
    front, back = (
        b.broadcast(filler, (*x.shape[:axis], max(amount, 0), *x.shape[axis + 1 :]))
        for amount in (before, after)
    )
    return b.slice(b.concat([front, x, back], axis), axis, max(-before, 0), length)


def like_kind(b: Builder, x: Node, like: Node) -> Node:
    """Return x in the kind of `like`, after arithmetic that only selected among its entries."""
    return b.negate(b.equal(x, 0)) if like.kind == "bool" and x.kind != "bool" else x
