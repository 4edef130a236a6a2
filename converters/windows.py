"""Where the windows of a convolution or a pool lie."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from obliq.converters.registry import Operator
from obliq.ir.builder import GraphError, check_size
from obliq.ir.evaluate import Array


@dataclass(frozen=True)
class Window:
    """The windows along one axis."""

    axis: int
    length: int
    size: int
    step: int
    dilation: int
    before: int
    after: int
    count: int

    def places(self) -> Array:
        """[count, size]: the entries of each window. Those outside the axis are padding."""
        check_size([self.count, self.size])
        starts = np.arange(self.count) * self.step - self.before
        return starts[:, None] + np.arange(self.size) * self.dilation

    def inside(self) -> Array:
        places = self.places()
        return (places >= 0) & (places < self.length)

    @property
    def overhang(self) -> int:
        """How far the last window reaches past the axis. Negative if it stops short."""
        reach = (self.count - 1) * self.step + (self.size - 1) * self.dilation + 1
        return reach - self.before - self.length


def windows_of(op: Operator, lengths: Sequence[int], kernel: Sequence[int]) -> list[Window]:
    """`lengths` are the spatial ones, from axis 2 on."""
    rank = len(kernel)
    if len(lengths) != rank:
        raise GraphError(f"a kernel of shape {tuple(kernel)} does not fit {tuple(lengths)}")
    steps, dilations = op.attribute("strides", [1] * rank), op.attribute("dilations", [1] * rank)
    pads, mode = op.attribute("pads", [0] * 2 * rank), op.attribute("auto_pad", "NOTSET")
    windows = []
    for i, (length, size) in enumerate(zip(lengths, kernel, strict=True)):
        step, span = steps[i], (size - 1) * dilations[i] + 1
        before, after = (0, 0) if mode == "VALID" else (pads[i], pads[rank + i])
        if mode.startswith("SAME"):
            before, after = halves(max((length - 1) // step * step + span - length, 0), mode)
        room = before + length + after - span
        count = room // step + 1
        if op.attribute("ceil_mode", 0):  # A window may overhang, but not start in the padding.
            count = -(-room // step) + 1
            count -= (count - 1) * step >= before + length
        if count < 1:
            raise GraphError(f"a window of {span} does not fit an axis of length {length}")
        windows.append(Window(2 + i, length, size, step, dilations[i], before, after, count))
    return windows


def halves(padding: int, mode: str) -> tuple[int, int]:
    before = padding // 2 if mode == "SAME_UPPER" else padding - padding // 2
    return before, padding - before
