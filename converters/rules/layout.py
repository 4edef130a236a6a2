"""Shapes and layout. These cost nothing."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from obliq.converters import algebra
from obliq.converters.registry import Operator, Outputs, rule
from obliq.ir.builder import Builder, GraphError, broadcast_shape, check_size, positive_axis
from obliq.ir.graph import Node


@rule("Identity")
def identity(b: Builder, op: Operator) -> Outputs:
    return (op.inputs[0],)


@rule("Dropout", note="Not in training mode")
def dropout(b: Builder, op: Operator) -> Outputs:
    if op.number(2, "training_mode", False) and op.number(1, "ratio", 0.5):
        raise GraphError("it is in training mode; call eval() on the model before exporting it")
    return op[0], b.full(op[0].shape, True, "bool")


@rule("Reshape")
def reshape(b: Builder, op: Operator) -> Node:
    shape = op.structure(1, "shape")
    if not op.attribute("allowzero", 0):
        shape = [length or op[0].shape[axis] for axis, length in enumerate(shape)]
    return b.reshape(op[0], shape)


@rule("Flatten")
def flatten(b: Builder, op: Operator) -> Node:
    axis, shape = op.attribute("axis", 1), op[0].shape
    return b.reshape(op[0], [math.prod(shape[:axis]), math.prod(shape[axis:])])


@rule("Squeeze")
def squeeze(b: Builder, op: Operator) -> Node:
    shape = op[0].shape
    ones = [axis for axis, length in enumerate(shape) if length == 1]
    axes = [positive_axis(int(a), len(shape)) for a in np.ravel(op.structure(1, "axes", ones))]
    return b.reshape(op[0], [length for axis, length in enumerate(shape) if axis not in axes])


@rule("Unsqueeze")
def unsqueeze(b: Builder, op: Operator) -> Node:
    axes = np.ravel(op.structure(1, "axes")).tolist()
    shape = list(op[0].shape)
    for axis in sorted(positive_axis(axis, len(op[0].shape) + len(axes)) for axis in axes):
        shape.insert(axis, 1)
    return b.reshape(op[0], shape)


@rule("Transpose")
def transpose(b: Builder, op: Operator) -> Node:
    return b.transpose(op[0], op.attribute("perm", range(len(op[0].shape))[::-1]))


@rule("Expand")
def expand(b: Builder, op: Operator) -> Node:
    return b.broadcast(op[0], broadcast_shape(op[0].shape, tuple(op.structure(1, "shape"))))


@rule("Tile")
def tile(b: Builder, op: Operator) -> Node:
    pairs = list(zip(op.structure(1, "repeats"), op[0].shape, strict=True))
    spaced = b.reshape(op[0], [n for _, length in pairs for n in (1, length)])
    repeated = b.broadcast(spaced, [n for pair in pairs for n in pair])
    return b.reshape(repeated, [repeats * length for repeats, length in pairs])


@rule("Concat")
def concat(b: Builder, op: Operator) -> Node:
    return b.concat(op.tensors(), op.attribute("axis"))


@rule("Split")
def split(b: Builder, op: Operator) -> Outputs:
    axis, count = op.attribute("axis", 0), len(op.proto.output)
    length = op[0].shape[axis]
    size = -(-length // count)
    even = [max(min(size, length - size * part), 0) for part in range(count)]
    return tuple(algebra.chunks(b, op[0], axis, op.structure(1, "split", even)))


@rule("Slice")
def slice_(b: Builder, op: Operator) -> Node:
    x = op[0]
    starts, ends = op.structure(1, "starts"), op.structure(2, "ends")
    axes = op.structure(3, "axes", range(len(starts)))
    steps = op.structure(4, "steps", [1] * len(starts))
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        # Unlike Python, ONNX clamps a start before the beginning to 0, even going backwards.
        picks = range(x.shape[axis])[max(start, -x.shape[axis]) : end : step]
        x = b.slice(x, axis, picks.start, len(picks), step)
    return x


@rule("Pad")
def pad(b: Builder, op: Operator) -> Node:
    x, mode = op[0], op.attribute("mode", "constant")
    amounts = op.structure(1, "pads")
    axes = [positive_axis(a, len(x.shape)) for a in op.structure(3, "axes", range(len(x.shape)))]
    value = op.optional(2) or b.full((), op.attribute("value", 0), x.kind)
    for axis, before, after in zip(axes, amounts[: len(axes)], amounts[len(axes) :], strict=True):
        if mode == "constant":
            x = algebra.pad(b, x, axis, before, after, b.reshape(value, ()))
        else:
            check_size([before + after])
            x = algebra.pad(b, x, axis, min(before, 0), min(after, 0))
            widths = (max(before, 0), max(after, 0))
            x = b.take(x, axis, np.pad(np.arange(x.shape[axis]), widths, mode))
    return x


@rule("CenterCropPad")
def center_crop_pad(b: Builder, op: Operator) -> Node:
    x = op[0]
    axes = op.attribute("axes", range(len(x.shape)))
    for axis, length in zip(axes, op.structure(1, "shape"), strict=True):
        change = length - x.shape[axis]
        before = int(change / 2)
        x = algebra.pad(b, x, positive_axis(axis, len(x.shape)), before, change - before)
    return x


@rule("DepthToSpace")
def depth_to_space(b: Builder, op: Operator) -> Node:
    (batch, channels, height, width), block = op[0].shape, op.attribute("blocksize")
    depth = channels // block**2
    if op.attribute("mode", "DCR") == "DCR":
        inner, perm = [block, block, depth], [0, 3, 4, 1, 5, 2]
    else:
        inner, perm = [depth, block, block], [0, 1, 4, 2, 5, 3]
    moved = b.transpose(b.reshape(op[0], [batch, *inner, height, width]), perm)
    return b.reshape(moved, [batch, depth, height * block, width * block])


@rule("SpaceToDepth")
def space_to_depth(b: Builder, op: Operator) -> Node:
    (batch, channels, height, width), block = op[0].shape, op.attribute("blocksize")
    blocks = b.reshape(op[0], [batch, channels, height // block, block, width // block, block])
    perm = [0, 3, 5, 1, 2, 4] if op.attribute("mode", "DCR") == "DCR" else [0, 1, 3, 5, 2, 4]
    return b.reshape(b.transpose(blocks, perm), [batch, -1, height // block, width // block])


@rule("Trilu")
def trilu(b: Builder, op: Operator) -> Node:
    x, diagonal = op[0], op.number(1, "k", 0)
    above: Any = np.arange(x.shape[-1]) - np.arange(x.shape[-2])[:, None]
    keep = above >= diagonal if op.attribute("upper", 1) else above <= diagonal
    return b.where(b.lift(keep), x, b.full((), 0, x.kind))


@rule("ReverseSequence", note="Constant lengths")
def reverse_sequence(b: Builder, op: Operator) -> Node:
    time, batch = op.attribute("time_axis", 0), op.attribute("batch_axis", 1)
    steps = np.arange(op[0].shape[time])
    rows = [
        b.take(b.slice(op[0], batch, row, 1), time, np.where(steps < n, n - 1 - steps, steps))
        for row, n in enumerate(op.structure(1, "sequence_lens"))
    ]
    return b.concat(rows, batch)
