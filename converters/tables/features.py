"""Moves the cuts of trees from their features back to the user's own columns.

A scaler or an imputer before a tree is then never computed in private. So it adds no rounding, and
what it has fitted ends up in the secret cuts.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from obliq.ir.forest import Forest, cut_rows, trimmed, widened
from obliq.ir.functions import Reals
from obliq.plan.ordering import keys_of, values_of

_Bits = NDArray[np.bool_]
_Splits = NDArray[np.int64]
_LARGEST = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Feature:
    """A function of one column, as the model's own library computes it.

    It never falls or never rises, but for its `holes`, unless the column holds codes.
    """

    column: int
    function: Callable[[Reals], Reals] = np.asarray
    # How many codes the column has, or 0 for numbers.
    codes: int = 0
    # Numbers that an imputer replaces.
    holes: tuple[float, ...] = ()

    def rounded_to_float32(self) -> Feature:
        return replace(self, function=lambda x: self.function(x).astype(np.float32))

    def at(self, values: Reals) -> Reals:
        with np.errstate(all="ignore"):
            return np.nan_to_num(np.asarray(self.function(values), np.float64), nan=np.nan)


def pulled_back(forest: Forest, features: Sequence[Feature | None], bits: int) -> Forest:
    """Make each split read its feature's column, whose floats have that many bits.

    A split whose feature is None keeps its cuts. The caller numbers the features anew.
    """
    cuts, missing = forest.cuts.copy(), forest.missing_goes_right.copy()
    starts_right = np.zeros(len(cuts), bool)
    for number in np.unique(forest.features).tolist():
        if feature := features[number]:
            splits = np.flatnonzero(forest.features == number)
            find = _cuts_of_codes if feature.codes else _cuts_of_numbers
            own, starts_right[splits], missing[splits] = find(forest, splits, feature, bits)
            cuts = widened(cuts, own.shape[1]) if own.shape[1] > cuts.shape[1] else cuts
            cuts[splits] = widened(own, cuts.shape[1])
    return replace(forest, cuts=trimmed(cuts), missing_goes_right=missing).mirrored(starts_right)


def _cuts_of_codes(
    forest: Forest, splits: _Splits, feature: Feature, bits: int
) -> tuple[Reals, _Bits, _Bits]:
    values = feature.at(np.arange(feature.codes, dtype=np.float64))
    sides = np.array([forest.goes_right(split, values) for split in splits])
    cuts = cut_rows([np.flatnonzero(changes) + 1 for changes in np.diff(sides)])
    return cuts, sides[:, 0], sides[:, 0]


def _cuts_of_numbers(
    forest: Forest, splits: _Splits, feature: Feature, bits: int
) -> tuple[Reals, _Bits, _Bits]:
    """Find by bisection the least float at which the feature is on the other side of each cut."""
    wanted, places = np.unique(forest.cuts[splits], return_inverse=True)
    holes = keys_of(feature.holes, bits)

    def beside_holes(keys: NDArray[np.int64]) -> Reals:
        return feature.at(values_of(keys + np.isin(keys, holes), bits))

    low, high = (np.full(len(wanted), keys_of(end, bits)) for end in (-_LARGEST, _LARGEST))
    lowest = beside_holes(low[:1])
    is_crossed = (lowest >= wanted) != (beside_holes(high[:1]) >= wanted)
    for _ in range(bits):
        middle = (low >> 1) + (high >> 1) + (low & high & 1)
        is_past = (beside_holes(middle) >= wanted) != (lowest >= wanted)
        low, high = np.where(is_past, low, middle), np.where(is_past, middle, high)
    cuts = np.where(is_crossed, values_of(high, bits), np.inf)[places].reshape(len(splits), -1)

    def side_at(value: Reals) -> _Bits:
        return forest.goes_right(splits, np.repeat(value, len(splits)))

    for hole in holes[:, None]:
        stands_out = side_at(feature.at(values_of(hole, bits))) != side_at(beside_holes(hole))
        around = values_of(hole + np.arange(2), bits)
        cuts = np.concatenate([cuts, np.where(stands_out[:, None], around, np.inf)], 1)
    return cuts, side_at(lowest), side_at(feature.at(np.array([np.nan])))
