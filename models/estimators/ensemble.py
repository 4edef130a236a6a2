"""A model of trees, read from its own library with all the digits of its thresholds."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
from obliq.converters.selection import arg_max
from obliq.ir.builder import Builder
from obliq.ir.forest import Forest, trimmed
from obliq.ir.graph import Node

# From the sums of the leaves to what the model predicts.
Link = Literal["identity", "sigmoid", "softmax", "exp"]

_LINKS: dict[Link, Callable[[Builder, Node], Node]] = {
    "identity": lambda b, x: x,
    "sigmoid": lambda b, x: b.function("sigmoid", x),
    "softmax": Builder.softmax,
    "exp": lambda b, x: b.function("exp", x),
}


@dataclass(frozen=True)
class Ensemble:
    forest: Forest
    # Whether the library rounds each feature to float32 before it compares.
    float32: bool
    link: Link = "identity"
    task: Literal["regression", "classification", "outliers"] = "regression"
    # For each feature that the model encodes by itself: the categories, in the order of its codes.
    categories: Mapping[int, Sequence[Any]] = field(default_factory=dict)
    # Of outliers: the score below which a row is one.
    offset: float = 0.0

    def outputs(self, b: Builder, sums: Node) -> dict[str, Node]:
        """A classifier's label is the number of its class."""
        values = _LINKS[self.link](b, sums)
        if self.task == "regression":
            return {"variable": values}
        if self.task == "outliers":
            # The label comes from the sum itself, which no table has rounded.
            is_outlier = b.less(b.constant(np.log(-self.offset), public=False), sums)
            scores = b.sub(b.constant(-self.offset, public=False), values)
            labels = b.sub(1, b.mul(b.cast(is_outlier, "int"), 2))
            return {"label": b.reshape(labels, [-1]), "scores": b.reshape(scores, [-1])}
        if sums.shape[1] > 1 or self.link == "identity":
            return {"label": b.reshape(arg_max(b, sums)[1], [-1]), "probabilities": values}
        label = b.reshape(b.cast(b.less(0, sums), "int"), [-1])
        return {"label": label, "probabilities": b.concat([b.sub(1, values), values], 1)}


def for_column(tree: Forest, column: int, columns: int) -> Forest:
    """A booster grows one tree for each class."""
    return replace(tree, leaves=tree.leaves * np.eye(columns)[column])


def missing_within(forest: Forest, low: float, high: float, splits: Any = True) -> Forest:
    """Make these splits take the values in [low, high) for missing ones."""
    every = np.arange(len(forest.cuts))
    before, after = (
        forest.goes_right(every, np.full(len(every), end))
        for end in (np.nextafter(low, -np.inf), high)
    )
    is_inside = (forest.cuts >= low) & (forest.cuts <= high) & np.reshape(splits, (-1, 1))
    ends = [
        np.where(splits & (side != forest.missing_goes_right), end, np.inf)
        for side, end in ((before, low), (after, high))
    ]
    cuts = np.column_stack([np.where(is_inside, np.inf, forest.cuts), *ends])
    return replace(forest, cuts=trimmed(cuts))
