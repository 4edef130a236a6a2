"""Trees at the end of a pipeline, made to read the user's own columns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from obliq.converters.tables.features import Feature, pulled_back
from obliq.errors import UnsupportedModelError
from obliq.ir.builder import Builder
from obliq.ir.graph import Node
from obliq.models.estimators.ensemble import Ensemble
from obliq.models.estimators.layers import Build
from obliq.models.estimators.steps import Signal, Walk


class TreeHead:
    def __init__(self, ensemble: Ensemble, walk: Walk, signals: list[Signal]) -> None:
        self._ensemble = ensemble
        features = [walk.feature(signal) for signal in signals]
        # The columns that the library wants in pandas' category type.
        self.pandas_columns: set[int] = set()
        for place, categories in ensemble.categories.items():
            features[place] = self._by_own_codes(walk, signals[place], categories)
        # Where a float32 holds all that matters of each column, a comparison takes half the bits.
        self._float32 = all(
            not feature
            or feature.codes
            or walk.raw[feature.column].dtype == np.float32
            or (ensemble.float32 and signal.is_raw)
            for signal, feature in zip(signals, features, strict=True)
        )
        # Whether the paths depend on the float type in which the columns are given.
        self.depends_on_types = any(
            feature and not feature.codes and not signal.is_raw
            for signal, feature in zip(signals, features, strict=True)
        )
        rounded = [x.rounded_to_float32() if x and ensemble.float32 else x for x in features]
        forest = pulled_back(ensemble.forest, rounded, 32 if self._float32 else 64)
        self._columns = sorted({x.column for x in features if x} | walk.candidates)
        self._computed = [
            signal.entry for signal, x in zip(signals, features, strict=True) if not x
        ]
        later = iter(range(len(self._columns), len(self._columns) + len(self._computed)))
        places = np.array([self._columns.index(x.column) if x else next(later) for x in features])
        self._forest = replace(forest, features=places[forest.features])

    def outputs(self, b: Builder, build: Build) -> dict[str, Node]:
        parts = [b.take(build.numbers, 1, [i for i in self._columns if i not in build.codes])]
        parts += [build.codes[i] for i in self._columns if i in build.codes]
        parts += [build.matrix(b, self._computed)] if self._computed else []
        return self._ensemble.outputs(b, b.trees(b.concat(parts, 1), self._forest, self._float32))

    def _by_own_codes(self, walk: Walk, signal: Signal, categories: Sequence[Any]) -> Feature:
        """The model numbers its categories by itself, and takes any other for a missing one."""
        codes = {category: code for code, category in enumerate(categories) if category == category}
        before = walk.feature(signal)
        if signal.is_raw:
            column, cells = walk.coded(signal, categories)
            self.pandas_columns.add(column)
        elif before and before.codes:
            column, cells = before.column, before.at(np.arange(before.codes, dtype=np.float64))
        else:
            raise UnsupportedModelError(
                "A categorical feature of the trees is computed by an earlier step. Pass it "
                "through as it is, or through an OrdinalEncoder."
            )
        values = np.array([codes.get(cell, np.nan) for cell in cells.tolist()])
        return Feature(column, lambda own: values[own.astype(int)], len(values))
