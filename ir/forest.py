"""Decision trees whose leaves are summed: the model behind the `forest` operation."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

_Array = NDArray[Any]


@dataclass(frozen=True, eq=False, repr=False)
class Forest:
    """All of it is the server's secret. A child or a root below 0 is the leaf `~child`.

    A value goes right where it has reached an odd number of the split's cuts. So one cut is a
    threshold, and more can pick any set of intervals.
    """

    # For each split: the feature that it reads, and its cuts in rising order.
    features: NDArray[np.int64]
    # Rows with fewer cuts end in `unreachable`.
    cuts: _Array
    missing_goes_right: NDArray[np.bool_]
    # For each split: the left child and the right one.
    children: NDArray[np.int64]
    roots: NDArray[np.int64]
    # For each leaf: what it adds to each column of the result.
    leaves: NDArray[np.float64]

    def __repr__(self) -> str:
        return "secret"

    @staticmethod
    def of_nodes(
        features: ArrayLike,
        cuts: _Array,
        missing_goes_right: ArrayLike,
        left: ArrayLike,
        right: ArrayLike,
        values: ArrayLike,
        roots: Sequence[int] = (0,),
    ) -> Forest:
        """Take one entry for each node, as libraries list them. A leaf's `left` is negative."""
        is_leaf = np.asarray(left) < 0
        splits = np.flatnonzero(~is_leaf)
        numbers = np.where(is_leaf, ~(np.cumsum(is_leaf) - 1), np.cumsum(~is_leaf) - 1)
        return Forest(
            np.asarray(features, np.int64)[splits],
            trimmed(np.asarray(cuts, np.float64).reshape(len(is_leaf), -1)[splits]),
            np.asarray(missing_goes_right, bool)[splits],
            numbers[np.stack([left, right], 1).astype(np.int64)[splits]],
            numbers[list(roots)],
            np.asarray(values, np.float64).reshape(len(is_leaf), -1)[is_leaf],
        )

    @staticmethod
    def joined(parts: Sequence[Forest]) -> Forest:
        width = max(part.cuts.shape[1] for part in parts)
        splits = np.cumsum([0, *(len(part.features) for part in parts)])
        leaves = np.cumsum([0, *(len(part.leaves) for part in parts)])

        def moved(number: int, nodes: NDArray[np.int64]) -> NDArray[np.int64]:
            return np.asarray(nodes + np.where(nodes < 0, -leaves[number], splits[number]))

        return Forest(
            np.concatenate([part.features for part in parts]),
            np.concatenate([widened(part.cuts, width) for part in parts]),
            np.concatenate([part.missing_goes_right for part in parts]),
            np.concatenate([moved(i, part.children) for i, part in enumerate(parts)]),
            np.concatenate([moved(i, part.roots) for i, part in enumerate(parts)]),
            np.concatenate([part.leaves for part in parts]),
        )

    def scaled(self, factor: ArrayLike, offset: ArrayLike = 0.0) -> Forest:
        """Return the forest whose sum is `factor` times this one's, plus `offset`."""
        leaves = self.leaves * np.asarray(factor, np.float64)
        first = np.unique(np.concatenate([~x[x < 0] for x in self._levels(self.roots[:1])]))
        leaves[first] += np.asarray(offset, np.float64)
        return replace(self, leaves=leaves)

    def mirrored(self, splits: NDArray[np.bool_]) -> Forest:
        """Swap the children of these splits. A missing value still reaches the same child."""
        children = np.where(splits[:, None], self.children[:, ::-1], self.children)
        return replace(self, children=children, missing_goes_right=self.missing_goes_right ^ splits)

    @cached_property
    def depth(self) -> int:
        return len(self._levels(self.roots)) - 1

    @cached_property
    def reach(self) -> float:
        """No column of the sum is larger than this."""
        largest = self._upwards(np.abs(self.leaves), lambda splits, below: below.max(1))
        return float(largest.sum(0).max())

    @property
    def paths(self) -> int:
        """A node that two splits share lies on the paths of both."""
        counts = self._upwards(np.ones(len(self.leaves)), lambda splits, below: below.sum(1))
        return int(min(counts.sum(), 2.0**62))

    def most_along_a_path(self, amounts: _Array) -> int:
        """Return the largest sum of an amount for each split, from a root to a leaf."""
        at_leaves = np.zeros(len(self.leaves))
        return int(self._upwards(at_leaves, lambda at, below: amounts[at] + below.max(1)).max())

    def goes_right(self, splits: NDArray[np.int64], values: _Array) -> NDArray[np.bool_]:
        is_odd = (values[..., None] >= self.cuts[splits]).sum(-1) % 2 == 1
        return np.where(values != values, self.missing_goes_right[splits], is_odd)

    def sums(self, rows: _Array) -> NDArray[np.float64]:
        nodes = np.tile(self.roots, (len(rows), 1))
        while (waiting := np.nonzero(nodes >= 0))[0].size:
            splits = nodes[waiting]
            is_right = self.goes_right(splits, rows[waiting[0], self.features[splits]])
            nodes[waiting] = self.children[splits, is_right.astype(np.intp)]
        return np.asarray(self.leaves[~nodes].sum(1))

    def _upwards(self, at_leaves: _Array, combine: Callable[[_Array, _Array], _Array]) -> _Array:
        """Give each split a value from those of its children, and return those of the roots."""
        # A leaf's negative number indexes from the end.
        at_splits = np.zeros((len(self.features), *at_leaves.shape[1:]))
        values = np.concatenate([at_splits, at_leaves[::-1]])
        for level in reversed(self._levels(self.roots)):
            splits = level[level >= 0]
            values[splits] = combine(splits, values[self.children[splits]])
        return np.asarray(values[self.roots])

    def _levels(self, roots: NDArray[np.int64]) -> list[NDArray[np.int64]]:
        levels = [roots]
        while (splits := levels[-1][levels[-1] >= 0]).size:
            if len(levels) > len(self.features):
                raise ValueError("a tree has a cycle")
            levels.append(np.unique(self.children[splits]))
        return levels


def unreachable(cuts: _Array) -> float | int:
    """The cut that fills a row, and that no value reaches."""
    return np.inf if cuts.dtype.kind == "f" else int(np.iinfo(np.int64).max)


def widened(cuts: _Array, width: int) -> _Array:
    filler = np.full((len(cuts), width - cuts.shape[1]), unreachable(cuts), cuts.dtype)
    return np.concatenate([cuts, filler], 1)


def trimmed(cuts: _Array) -> _Array:
    """Sort each row, and drop the columns that no split needs."""
    cuts = np.sort(cuts, 1)
    return cuts[:, : max(int((cuts < unreachable(cuts)).sum(1).max(initial=0)), 1)]


def cut_rows(rows: Sequence[Sequence[float] | _Array]) -> NDArray[np.float64]:
    cuts = np.full((len(rows), max([1, *map(len, rows)])), np.inf)
    for place, row in zip(cuts, rows, strict=True):
        place[: len(row)] = row
    return cuts


def cuts_around(intervals: Sequence[tuple[float, float]]) -> list[float]:
    """Return the cuts that send the intervals [low, high) right. They must not overlap."""
    ends, counts = np.unique(np.array(intervals, np.float64), return_counts=True)
    return list(ends[counts == 1].tolist())


def just_above(values: ArrayLike) -> Any:
    """`x > value` is `x >= just_above(value)`."""
    return np.nextafter(np.asarray(values, np.float64), np.inf)
