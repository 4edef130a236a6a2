"""Moving a tensor's elements. All of it is local."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray
from obliq.compiler.lowering.bounds import Bounds
from obliq.compiler.lowering.context import Context
from obliq.compiler.lowering.fixed import Fixed
from obliq.ir.functions import Reals
from obliq.ir.graph import Shape
from obliq.plan import instructions as ops


def reshape(x: Fixed, shape: Shape) -> Fixed:
    within_rows = bool(x.shape and shape) and x.shape[-1] % shape[-1] == 0
    bounds = x.bounds.moved(lambda values: values.reshape(shape), within_rows=within_rows)
    return replace(x, shape=shape, bounds=bounds)


def view(context: Context, x: Fixed, pick: Callable[[NDArray[Any]], NDArray[Any]]) -> Fixed:
    """`pick` makes a NumPy view of its argument, whose strides the instruction then follows."""
    whole = np.empty(x.shape, np.bool_)
    part = pick(whole)
    shape, strides = part.shape, part.strides
    offset = part.ctypes.data - whole.ctypes.data
    axes = _merged_axes(shape, strides)
    if axes == [(whole.size, 1)]:
        return reshape(x, shape)

    def move(values: Reals) -> Reals:
        flat = np.ascontiguousarray(values).reshape(-1)[offset:]
        return as_strided(flat, shape, [stride * flat.itemsize for stride in strides])

    lengths, steps = map(list, zip(*axes, strict=True))
    wire = context.assembler.view(x.wire, lengths, steps, offset)
    width = x.shape[-1] if x.shape else 1
    reach = sum((n - 1) * step for n, step in zip(shape, strides, strict=True) if 0 < step < width)
    within_rows = (
        bool(shape)
        and strides[-1] == 1
        and all(step >= 0 and (step < width or step % width == 0) for step in strides)
        and offset % width + reach < width
        and shape[-1] <= width
    )
    return replace(x, wire=wire, shape=shape, bounds=x.bounds.moved(move, within_rows=within_rows))


def _merged_axes(shape: Shape, strides: Sequence[int]) -> list[tuple[int, int]]:
    axes: list[tuple[int, int]] = []
    for length, stride in zip(shape, strides, strict=True):
        if axes and axes[-1][1] == length * stride:
            axes[-1] = (axes[-1][0] * length, stride)
        elif length > 1:
            axes.append((length, stride))
    return axes or [(1, 1)]


def broadcast(context: Context, x: Fixed, shape: Shape) -> Fixed:
    return x if x.shape == shape else view(context, x, lambda a: np.broadcast_to(a, shape))


def transpose(context: Context, x: Fixed, order: Sequence[int]) -> Fixed:
    return view(context, x, lambda values: values.transpose(order))


def part(context: Context, x: Fixed, axis: int, start: int, stop: int) -> Fixed:
    return view(context, x, lambda values: values[(slice(None),) * axis + (slice(start, stop),)])


def take(context: Context, x: Fixed, axis: int, indices: Sequence[int]) -> Fixed:
    listed = [int(index) for index in indices]
    shape = (*x.shape[:axis], len(listed), *x.shape[axis + 1 :])
    outer, inner = math.prod(shape[:axis]), math.prod(shape[axis + 1 :])
    operation = ops.Take(outer, x.shape[axis], inner, listed)
    wire = context.assembler.modular(operation, [x.wire], math.prod(shape), local=True)
    bounds = x.bounds.moved(lambda a: a.take(listed, axis), within_rows=axis < len(shape) - 1)
    return replace(x, wire=wire, shape=shape, bounds=bounds)


def concat(context: Context, parts: Sequence[Fixed], axis: int) -> Fixed:
    """Join parts that all have the same fraction."""
    bounds = Bounds(
        np.concatenate([x.bounds.low for x in parts], axis),
        np.concatenate([x.bounds.high for x in parts], axis),
    )
    shape = bounds.low.shape
    wire = context.assembler.join([x.wire for x in parts], math.prod(shape[:axis]))
    exact, xor = all(x.exact for x in parts), any(x.xor for x in parts)
    return Fixed(wire, shape, parts[0].fraction, bounds, exact=exact, xor=xor)
