"""Convolutions that mask their input once, and not each of its windows.

The IR has a convolution as a matrix product over windows. Here the image is laid out as one run of
rows, in which each tap is a fixed shift. A stride becomes more channels: one for each phase.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray
from obliq.compiler.calibration import Seen
from obliq.compiler.lowering import formats
from obliq.compiler.lowering.assembler import MAX_MATRIX_RING
from obliq.compiler.lowering.context import Context
from obliq.compiler.lowering.fixed import Constant, Fixed
from obliq.compiler.lowering.linear import layout
from obliq.compiler.lowering.linear.dense import dense
from obliq.compiler.lowering.linear.operands import SPARE_PRODUCT_BITS
from obliq.compiler.lowering.tiles import Family, Matrices, cheapest_tiling
from obliq.ir.builder import is_constant
from obliq.ir.evaluate import compute
from obliq.ir.graph import Node, Shape
from obliq.plan import Link

Integers = NDArray[np.int64]

# The two forms are priced in a ring of this usual width, since their own is not known yet.
_USUAL_RING = 34


@dataclass(frozen=True)
class Convolution:
    """A `matmul` that reads windows of `image`, which is [batch, channels, *lengths]."""

    image: Node
    groups: int
    # For each spatial axis: the stride, the results, and the places of one phase that they read.
    steps: Shape
    counts: Shape
    grid: Shape
    shifts: tuple[int, ...]
    # For each row of the matrix product's weights, its row among [shift, channel, *phases].
    taps: Integers

    @property
    def inner(self) -> int:
        return self.image.shape[1] // self.groups * math.prod(self.steps)

    @property
    def rows(self) -> int:
        return self.image.shape[0] * math.prod(self.grid) - self.shifts[-1]


def convolution_of(node: Node, link: Link) -> Convolution | None:
    """Recognise one, if it costs less than its windows would."""
    if node.op != "matmul" or not is_constant(weights := node.inputs[1]):
        return None
    chain, x = [], node.inputs[0]
    while x.op in ("reshape", "transpose", "windows", "slice"):
        chain.append(x)
        x = x.inputs[0]
    while chain and chain[-1].op != "windows":
        x = chain.pop()
    groups = math.prod(weights.shape[:-2])
    if not chain or len(x.shape) < 3 or x.shape[1] % groups:
        return None
    places = np.arange(math.prod(x.shape)).reshape(x.shape)
    for step in reversed(chain):
        places = compute(replace(step, kind="int"), [places])
    found = _geometry(x, groups, places)
    if found is None or node.shape != (*places.shape[:-1], weights.shape[-1]):
        return None
    inner, columns = weights.shape[-2:]
    shifted = Family(found.rows, shifts=found.shifts), Matrices(groups, found.inner, columns)
    windowed = Family(places.size // (groups * inner)), Matrices(groups, inner, columns)
    first, second = (
        min(cheapest_tiling(family, [shape], _USUAL_RING, link, slots=x) for x in (False, True))
        for family, shape in (shifted, windowed)
    )
    return found if first.price < second.price else None


def _geometry(image: Node, groups: int, places: Integers) -> Convolution | None:
    """`places` are those of the image that the left factor holds, as [batch, group, row, tap]."""
    batch, channels, *lengths = image.shape
    if places.shape[0] != batch or (groups > 1 and places.shape[1:-2] != (groups,)):
        return None
    places = places.reshape(batch, groups, -1, places.shape[-1])
    starts = np.unravel_index(places[0, 0, :, 0], image.shape)[2:]
    _, channel, *offsets = np.unravel_index(places[0, 0, 0], image.shape)
    steps = tuple(int(np.gcd.reduce(axis)) or 1 for axis in starts)
    counts = tuple(int(axis.max()) // step + 1 for axis, step in zip(starts, steps, strict=True))
    corners = np.indices(counts).reshape(len(counts), -1) * np.array(steps)[:, None]
    firsts = np.arange(batch * groups).reshape(batch, groups, 1, 1) * (channels // groups)
    expected = firsts * math.prod(lengths) + np.ravel_multi_index(corners, lengths)[:, None]
    is_regular = expected.shape[2] == places.shape[2] and channel.max() < channels // groups
    if not is_regular or not np.array_equal(places, expected + places[0, 0, 0]):
        return None
    moves, phases = zip(*map(np.divmod, offsets, steps), strict=True)
    grid = tuple(count + int(move.max()) for count, move in zip(counts, moves, strict=True))
    fits = all(
        (start + offset.max() < length).all()
        for start, offset, length in zip(starts, offsets, lengths, strict=True)
    )
    shifts, shift = np.unique(np.ravel_multi_index(moves, grid), return_inverse=True)
    taps = np.ravel_multi_index(
        (shift, channel, *phases), (len(shifts), channels // groups, *steps)
    )
    if not fits or shifts[0] or len(np.unique(taps)) < len(taps):
        return None
    return Convolution(image, groups, steps, counts, grid, tuple(shifts.tolist()), taps)


def convolve(
    context: Context, found: Convolution, image: Fixed, weights: Constant, result: Seen
) -> Fixed:
    """Return the results as [batch, group, *counts, columns]."""
    groups, columns = found.groups, weights.shape[-1]
    spread = np.zeros((groups, len(found.shifts) * found.inner, columns), weights.value.dtype)
    spread[:, found.taps] = weights.value.reshape(groups, -1, columns)
    rows = _as_rows(context, found, image)
    product = dense(context, rows, replace(weights, value=spread), result, found.shifts)
    pitches = [math.prod(found.grid[axis:]) for axis in range(len(found.grid) + 1)]
    shape = (image.shape[0], groups, *found.counts, columns)
    strides = [rows * columns for rows in (pitches[0], found.rows, *pitches[1:])] + [1]
    wanted = layout.view(context, product, lambda a: as_strided(a, shape, strides))
    return formats.widenable(context, wanted, SPARE_PRODUCT_BITS, MAX_MATRIX_RING)


def _as_rows(context: Context, found: Convolution, x: Fixed) -> Fixed:
    """From [batch, channels, *lengths] to [group, batch and grid, channel and phases]."""
    seen, rank = x.seen, len(found.steps)
    for axis, (places, step) in enumerate(zip(found.grid, found.steps, strict=True), 2):
        # The places beyond the image meet weights of 0, or give results that are not read.
        if places * step != x.shape[axis]:
            last = x.shape[axis] - 1
            x = layout.take(context, x, axis, [min(i, last) for i in range(places * step)])
    split = [size for pair in zip(found.grid, found.steps, strict=True) for size in pair]
    x = layout.reshape(x, (x.shape[0], found.groups, x.shape[1] // found.groups, *split))
    order = [1, 0, *range(3, 3 + 2 * rank, 2), 2, *range(4, 4 + 2 * rank, 2)]
    rows = found.rows + found.shifts[-1]
    x = layout.reshape(layout.transpose(context, x, order), (found.groups, rows, found.inner))
    return replace(x, seen=seen)
