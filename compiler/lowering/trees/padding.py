"""Lays a forest out in arrays whose sizes say nothing of any one tree's shape.

A test asks whether a feature has reached a cut. Shallow trees become complete ones, in which the
place of each test is public. Any other forest is cut into blocks of one size, each with a secret
matrix of its paths. So the work grows with the number of splits, and not with its square.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from obliq.errors import UnsupportedModelError
from obliq.ir.builder import MAX_CONSTANT_SIZE
from obliq.ir.forest import Forest, unreachable

# A complete tree of this depth has 63 tests. Deeper trees are seldom half full.
_DEEPEST_COMPLETE = 6
_SMALLEST_BLOCK = 32
# A block repeats the tests above its first leaf. They fill at most this share of it.
_REPEATED_SHARE = 1 / 3
# The number of blocks is rounded up to this many binary digits.
_PUBLIC_DIGITS = 3
# A test that reads no feature, and so compares 0 with 0 and always holds.
NO_FEATURE = -1

_Test = tuple[int, int]


@dataclass(frozen=True)
class Padded:
    # [blocks, tests]. A complete tree is a block, with its tests level by level.
    features: NDArray[np.int64]
    cuts: NDArray[np.int64]
    # [blocks, leaves, columns]
    leaves: NDArray[np.float64]
    # [blocks, tests, leaves]. The tests times this count the wrong turns on the way to each leaf.
    # None for complete trees.
    paths: NDArray[np.int16] | None = None
    # Of the largest such count.
    count_bits: int = 0


def padded(forest: Forest) -> Padded:
    if forest.cuts.shape[1] == 1 and forest.depth <= _DEEPEST_COMPLETE:
        return _complete(forest)
    return _Blocks(forest).packed()


def require_size(*shape: int) -> None:
    if np.prod(shape, dtype=float) > MAX_CONSTANT_SIZE:
        raise UnsupportedModelError(
            f"The trees need a matrix of {' x '.join(f'{n:,}' for n in shape)} weights, and the "
            f"limit is {MAX_CONSTANT_SIZE:,}. Train fewer or smaller trees."
        )


def _complete(forest: Forest) -> Padded:
    """A leaf above the last level is both children of a test that always holds.

    Each level lists its left children first, and then its right ones.
    """
    nodes = forest.roots[:, None]
    features, cuts = [], []

    def of_splits(values: NDArray[Any], filler: Any) -> NDArray[Any]:
        found = np.array(np.broadcast_to(filler, nodes.shape), np.int64)
        found[nodes >= 0] = values[nodes[nodes >= 0]]
        return found

    for _ in range(max(forest.depth, 1)):
        features.append(of_splits(forest.features, NO_FEATURE))
        cuts.append(of_splits(forest.cuts[:, 0], 0))
        nodes = np.concatenate([of_splits(side, nodes) for side in forest.children.T], 1)
    return Padded(np.concatenate(features, 1), np.concatenate(cuts, 1), forest.leaves[~nodes])


class _Blocks:
    """Walks the trees from left to right, and opens a block whenever the last one is full."""

    def __init__(self, forest: Forest) -> None:
        self._forest = forest
        never = unreachable(forest.cuts)
        self._tests_of: list[list[_Test]] = [
            [(feature, cut) for cut in cuts if cut < never]
            for feature, cuts in zip(forest.features.tolist(), forest.cuts.tolist(), strict=True)
        ]
        longest = forest.most_along_a_path((forest.cuts < never).sum(1))
        wanted = max(int(longest / _REPEATED_SHARE), _SMALLEST_BLOCK)
        self._size = 1 << (wanted - 1).bit_length()
        require_size(-(-forest.paths // self._size), self._size, self._size)
        self._slots: list[dict[_Test, int]] = []
        self._leaves: list[list[int]] = []
        self._paths: list[NDArray[np.int16]] = []

    def packed(self) -> Padded:
        self._open()
        for root in self._forest.roots.tolist():
            self._add_tree(root)
        step = 1 << max(len(self._slots).bit_length() - _PUBLIC_DIGITS, 0)
        while len(self._slots) % step:
            self._open()
        tests = np.tile([NO_FEATURE, 0], (len(self._slots), self._size, 1))
        leaves = np.zeros((len(self._slots), self._size, self._forest.leaves.shape[1]))
        for block, (slots, own) in enumerate(zip(self._slots, self._leaves, strict=True)):
            tests[block, : len(slots)] = list(slots)
            leaves[block, : len(own)] = self._forest.leaves[own]
        count_bits = self._forest.depth.bit_length() or 1
        return Padded(tests[..., 0], tests[..., 1], leaves, np.stack(self._paths), count_bits)

    def _open(self) -> None:
        require_size(len(self._slots) + 1, self._size, self._size)
        # The first test always holds, and supplies the constant term of each count.
        self._slots.append({(NO_FEATURE, 0): 0})
        self._leaves.append([])
        self._paths.append(np.zeros((self._size, self._size), np.int16))

    def _add_tree(self, root: int) -> None:
        # Each turn is a split, and whether the path goes right there.
        turns: list[tuple[int, bool]] = []
        # The column of the path matrix after each turn, as far as the open block holds them.
        columns = [np.zeros(self._size, np.int16)]
        node = root
        while True:
            while node >= 0:
                turns.append((node, False))
                node = int(self._forest.children[node, 0])
            if len(self._leaves[-1]) == self._size or not self._extend(columns, turns):
                self._open()
                del columns[1:]
                self._extend(columns, turns)
            self._paths[-1][:, len(self._leaves[-1])] = columns[-1]
            self._leaves[-1].append(~node)
            while turns and turns[-1][1]:
                turns.pop()
            if not turns:
                return
            turns[-1] = turns[-1][0], True
            del columns[len(turns) :]
            node = int(self._forest.children[turns[-1][0], 1])

    def _extend(self, columns: list[NDArray[np.int16]], turns: list[tuple[int, bool]]) -> bool:
        """Give the open block the tests of the turns that it lacks. False if they do not fit."""
        slots = self._slots[-1]
        for split, is_right in turns[len(columns) - 1 :]:
            if len(slots) + sum(test not in slots for test in self._tests_of[split]) > self._size:
                return False
            # A value goes right where first test - second + third - ... is 1.
            column, sign = columns[-1].copy(), -1 if is_right else 1
            column[0] += is_right
            for test in self._tests_of[split]:
                column[slots.setdefault(test, len(slots))] += sign
                sign = -sign
            columns.append(column)
        return True
