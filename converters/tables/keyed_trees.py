"""Turns trees on numbers into a forest on integers.

A feature that is a function of one column is read as that column's key, exactly. Any other one is
computed in private, and is rounded unless it is a whole number.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np
from obliq.converters import algebra
from obliq.converters.tables.features import pulled_back
from obliq.converters.tables.tracing import Places, Tracer, column_places
from obliq.ir.builder import Builder
from obliq.ir.forest import Forest, trimmed, unreachable
from obliq.ir.graph import Node
from obliq.ir.rewriting import Replacements
from obliq.plan.ordering import MISSING_WORD, WORD_BITS, keys_of, missing_key

# The cuts of a computed feature span this many steps.
_STEPS = 2**24


class TracedTrees:
    """One `trees` node. Which features are exact follows from the graph, and not from the trees."""

    def __init__(self, node: Node, tracer: Tracer, doubles: set[int]) -> None:
        """`doubles` are the columns that hold more than a float32 does."""
        self._forest: Forest = node.attributes["forest"]
        x, is_float32 = node.inputs[0], node.attributes["float32"]
        places = column_places(x)
        traces = [tracer.traced(x, own) for own in places]
        exact = [tracer.feature(trace) for trace in traces]
        self._features = [f.rounded_to_float32() if f and is_float32 else f for f in exact]
        self._computed = {i: tracer.producer(x, places[i]) for i, f in enumerate(exact) if not f}
        self.columns = {feature.column for feature in exact if feature}
        self.needs_doubles = any(
            trace and feature and feature.column in doubles and (trace.is_double or not is_float32)
            for trace, feature in zip(traces, exact, strict=True)
        )

    def resolved(
        self, b: Builder, new: Replacements, keys: Sequence[Node], columns: Sequence[int]
    ) -> Node:
        """`keys` are the words of the keys of those `columns`."""
        bits = WORD_BITS * len(keys) if self.columns else WORD_BITS
        forest = pulled_back(self._forest, self._features, bits)
        is_set = forest.cuts < np.inf
        cuts = keys_of(np.where(is_set, forest.cuts, 0), bits)
        parts = [[word] for word in keys] if self.columns else [[]]
        first = keys[0].shape[1] if self.columns else 0
        own = [columns.index(feature.column) if feature else 0 for feature in self._features]
        places = np.array(own)
        places[list(self._computed)] = first + np.arange(len(self._computed))
        for source, group in groupby(self._computed, lambda number: self._computed[number][0]):
            numbers = list(group)
            picked = b.pick(new[source], np.stack([self._places(i) for i in numbers], 1))
            word, origins, steps = self._whole(b, picked, numbers)
            for number, origin, step in zip(numbers, origins, steps, strict=True):
                splits = forest.features == number
                whole = np.ceil((forest.cuts[splits] - origin) / step)
                cuts[splits] = whole.clip(-MISSING_WORD, MISSING_WORD).astype(np.int64)
                cuts[splits] <<= bits - WORD_BITS
            for words, part in zip(parts, [word, b.full(word.shape, 0, "int")], strict=False):
                words.append(part)
        cuts = np.where(is_set, cuts, unreachable(cuts))
        is_keyed = places[forest.features] < first
        forest = replace(forest, features=places[forest.features], cuts=cuts)
        forest = _with_missing_keys(
            forest, is_keyed & forest.missing_goes_right, len(columns), bits
        )
        return b.forest(*(b.concat(words, 1) for words in parts), forest=forest)

    def _places(self, number: int) -> Places:
        return self._computed[number][1]

    def _whole(
        self, b: Builder, x: Node, numbers: list[int]
    ) -> tuple[Node, list[float], list[float]]:
        """Return computed features as integers, with the origin and the step of each."""
        if x.kind != "float":
            return b.cast(x, "int"), [0.0] * len(numbers), [1.0] * len(numbers)
        origins, spans = [], []
        for number in numbers:
            cuts = self._forest.cuts[self._forest.features == number]
            cuts = cuts[np.isfinite(cuts)] if np.isfinite(cuts).any() else np.zeros(1)
            origins.append(float(np.float32(cuts.min())))
            spans.append(float(np.float32(np.ptp(cuts) or abs(origins[-1]) or 1)))
        shifted = b.sub(x, b.constant(origins, public=False))
        shares = b.mul(shifted, b.constant(np.reciprocal(spans), public=False))
        whole = b.floor(b.mul(algebra.clip(b, shares, -1.0, 2.0), float(_STEPS)))
        return whole, origins, [span / _STEPS for span in spans]


def _with_missing_keys(forest: Forest, right: np.ndarray, columns: int, bits: int) -> Forest:
    """A missing value reaches no cut as a column's first key, and all of them as its second."""
    is_odd = (forest.cuts < unreachable(forest.cuts)).sum(1) % 2 == 1
    # With an even number of cuts both keys go left, so one more cut sets the first apart.
    extra = np.where(right & ~is_odd, 1 - missing_key(bits), unreachable(forest.cuts))
    return replace(
        forest.mirrored(right & ~is_odd),
        features=forest.features + columns * (right & is_odd),
        cuts=trimmed(np.column_stack([forest.cuts, extra])),
    )
