"""Convolutions, as matrix products over windows."""

from __future__ import annotations

import math

import numpy as np
from obliq.converters import algebra
from obliq.converters.quantizer import Scaled
from obliq.converters.registry import Operator, rule
from obliq.converters.windows import halves, windows_of
from obliq.ir.builder import Builder, GraphError
from obliq.ir.evaluate import Array
from obliq.ir.graph import Node


@rule("Conv")
def conv(b: Builder, op: Operator) -> Node:
    if factors := op.quantizer.factors(b, op[0], op[1], 0):
        x, kernels = factors
        sums = convolved(b, op, x.whole, kernels.whole)
        scaled = Scaled(sums, b.mul(x.scale, kernels.scale))
        return op.quantizer.with_bias(b, scaled, op.optional(2), axes_after=len(sums.shape) - 2)
    return _with_bias(b, op, convolved(b, op, op[0], op[1]))


def convolved(b: Builder, op: Operator, x: Node, kernels: Node) -> Node:
    groups = op.attribute("group", 1)
    windows = windows_of(op, x.shape[2:], kernels.shape[2:])
    if x.shape[1] != groups * kernels.shape[1]:
        raise GraphError(f"kernels of shape {kernels.shape} do not fit {x.shape[1]} channels")
    for window in windows:
        x = algebra.pad(b, x, window.axis, window.before, window.overhang)
    for window in windows:
        x = b.windows(x, window.axis, window.size, window.step, window.dilation)
    # From [batch, channel, *places, *taps] to [batch, place, group, channel and tap].
    batch, places = x.shape[0], [window.count for window in windows]
    patches = b.reshape(b.move_axis(x, 1, 1 + len(places)), [batch, math.prod(places), groups, -1])
    weights = b.transpose(b.reshape(kernels, [groups, -1, patches.shape[-1]]), [0, 2, 1])
    result = b.reshape(_per_group(b, patches, weights), [batch, *places, -1])
    return b.move_axis(result, -1, 1)


@rule("ConvTranspose")
def conv_transpose(b: Builder, op: Operator) -> Node:
    x, kernels, groups = op[0], op[1], op.attribute("group", 1)
    (batch, channels, *lengths), taps = x.shape, kernels.shape[2:]
    rows = b.reshape(b.move_axis(x, 1, -1), [batch, math.prod(lengths), groups, -1])
    stamps = _per_group(b, rows, b.reshape(kernels, [groups, channels // groups, -1]))
    result = b.move_axis(b.reshape(stamps, [batch, *lengths, -1, *taps]), 1 + len(taps), 1)
    for i in reversed(range(len(taps))):
        step = op.attribute("strides", [1] * len(taps))[i]
        dilation = op.attribute("dilations", [1] * len(taps))[i]
        full = (lengths[i] - 1) * step + (taps[i] - 1) * dilation + 1
        before, length = _cropping(op, i, full, lengths[i] * step)
        result = _overlap_add(b, result, 2 + i, np.arange(length) + before, step, dilation)
    return _with_bias(b, op, result)


@rule("Col2Im")
def columns_to_image(b: Builder, op: Operator) -> Node:
    taps = op.structure(2, "block_shape")
    windows = windows_of(op, op.structure(1, "image_shape"), taps)
    counts = [window.count for window in windows]
    x = b.reshape(op[0], [op[0].shape[0], -1, math.prod(taps), math.prod(counts)])
    x = b.reshape(b.move_axis(x, 2, 3), [*x.shape[:2], *counts, *taps])
    for window in reversed(windows):
        targets = np.arange(window.length) + window.before
        x = _overlap_add(b, x, window.axis, targets, window.step, window.dilation)
    return x


def _per_group(b: Builder, rows: Node, weights: Node) -> Node:
    """[batch, place, group, inner] by [group, inner, outer] gives [batch, place, group, outer]."""
    batch, places, groups, inner = rows.shape
    if groups == 1:
        product = b.matmul(b.reshape(rows, [batch, places, inner]), b.reshape(weights, [inner, -1]))
        return b.reshape(product, [batch, places, 1, -1])
    return b.move_axis(b.matmul(b.move_axis(rows, 2, 1), weights), 1, 2)


def _with_bias(b: Builder, op: Operator, x: Node) -> Node:
    bias = op.optional(2)
    return b.add(x, algebra.per_channel(b, bias, x)) if bias else x


def _cropping(op: Operator, i: int, full: int, same: int) -> tuple[int, int]:
    """How much to cut from the start of spatial axis i, and the length that remains."""
    rank, mode = len(op[0].shape) - 2, op.attribute("auto_pad", "NOTSET")
    full += op.attribute("output_padding", [0] * rank)[i]
    wanted = op.attribute("output_shape", None)
    if wanted or mode.startswith("SAME"):
        length = wanted[i - rank] if wanted else same
        return halves(max(full - length, 0), mode)[0], length
    pads = op.attribute("pads", [0] * 2 * rank)
    return pads[i], full - pads[i] - pads[rank + i]


def _overlap_add(b: Builder, x: Node, axis: int, targets: Array, step: int, dilation: int) -> Node:
    """Add each `x[.., i, .., tap]` to the place `i * step + tap * dilation` along `axis`."""
    length, taps = x.shape[axis], x.shape[-1]
    flat = b.reshape(b.move_axis(x, -1, axis + 1), [*x.shape[:axis], -1, *x.shape[axis + 1 : -1]])
    source, remainder = np.divmod(targets[:, None] - np.arange(taps) * dilation, step)
    lands = (remainder == 0) & (source >= 0) & (source < length)
    # Where no tap lands, an appended zero is read. Sorting gathers those reads, to drop most.
    picks = np.sort(np.where(lands, source * taps + np.arange(taps), length * taps), axis=1)
    picks = picks[:, : max(lands.sum(1).max(), 1)]
    terms = b.take(algebra.pad(b, flat, axis, 0, 1), axis, picks)
    terms = b.reshape(terms, [*flat.shape[:axis], *picks.shape, *flat.shape[axis + 1 :]])
    return algebra.entry(b, b.sum(terms, axis + 1), axis + 1, 0)
