"""Pools. One axis at a time, which takes fewer comparisons than whole windows."""

from __future__ import annotations

import math

import numpy as np
from obliq.converters import algebra
from obliq.converters.registry import Operator, Outputs, rule
from obliq.converters.selection import arg_max
from obliq.converters.windows import Window, windows_of
from obliq.ir.builder import Builder, GraphError
from obliq.ir.graph import Node


@rule("MaxPool", "GlobalMaxPool")
def max_pool(b: Builder, op: Operator) -> Outputs:
    x, windows = op[0], _windows(op)
    if not op.wants(1):
        for window in windows:
            x = algebra.entry(b, b.max(_without_padding(b, x, window), -1), -1, 0)
        return x
    positions = np.arange(math.prod(x.shape))
    if op.attribute("storage_order", 0):
        flipped = positions.reshape(*x.shape[:2], *x.shape[:1:-1])
        positions = flipped.transpose(0, 1, *range(len(x.shape) - 1, 1, -1))
    places = b.lift(positions.reshape(x.shape))
    for window in reversed(windows):  # In this order a tie goes to the first entry.
        best = arg_max(b, _without_padding(b, x, window), _without_padding(b, places, window))
        x, places = (algebra.entry(b, part, -1, 0) for part in best)
    return x, places


@rule("AveragePool", "GlobalAveragePool")
def average_pool(b: Builder, op: Operator) -> Node:
    counts = np.ones(())
    for window in _windows(op):
        counted = window.inside()
        if op.attribute("count_include_pad", 0):
            # What ceil_mode adds is no padding to torch, but is to ONNX's tests of dilation.
            counted = (window.places() < window.length + window.after) | (window.dilation > 1)
        counts = counts[..., None] * np.maximum(counted.sum(1), 1)
    return b.mul(_sums(b, op, op[0]), 1 / counts)


@rule("LpPool", "GlobalLpPool")
def lp_pool(b: Builder, op: Operator) -> Node:
    p = op.attribute("p", 2)
    powers = algebra.power(b, algebra.absolute(b, op[0]) if p % 2 else op[0], p)
    return algebra.power(b, _sums(b, op, powers), 1 / p)


def _windows(op: Operator) -> list[Window]:
    lengths = op[0].shape[2:]
    is_global = op.proto.op_type.startswith("Global")
    return windows_of(op, lengths, lengths if is_global else op.attribute("kernel_shape"))


def _sums(b: Builder, op: Operator, x: Node) -> Node:
    for window in _windows(op):
        padded = algebra.pad(b, x, window.axis, window.before, window.overhang)
        entries = b.windows(padded, window.axis, window.size, window.step, window.dilation)
        x = algebra.entry(b, b.sum(entries, -1), -1, 0)
    return x


def _without_padding(b: Builder, x: Node, window: Window) -> Node:
    """Each window's entries on a new last axis. A real entry stands in for padding."""
    places, inside = window.places(), window.inside()
    if not inside.any(1).all():
        raise GraphError("a window holds only padding; use less padding")
    first = places[np.arange(window.count), inside.argmax(1)]
    axis, picks = window.axis, np.where(inside, places, first[:, None])
    shape = [*x.shape[:axis], *picks.shape, *x.shape[axis + 1 :]]
    return b.move_axis(b.reshape(b.take(x, axis, picks), shape), axis + 1, -1)
