"""What imputers and encoders do to one column: in the clear, and as nodes of a graph."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import sklearn
from obliq.ir.builder import Builder
from obliq.ir.evaluate import Array
from obliq.ir.graph import Node
from obliq.models.estimators.layers import Build, Entry
from obliq.runtime.tables.cells import is_nan


def transformed(step: Any, rows: Array) -> Array:
    with warnings.catch_warnings(), sklearn.config_context(assume_finite=True):
        warnings.simplefilter("ignore")
        result = step.transform(rows)
    return np.asarray(result.toarray() if hasattr(result, "toarray") else result)


def as_given(dtype: Any, readings: Array) -> Array:
    """A raw signal's function also takes the cells of categories, in an array of objects."""
    is_kept = readings.dtype == object or dtype != np.float32
    return readings if is_kept else readings.astype(dtype)


def _is_marked(values: Array, marker: Any) -> Array:
    if values.dtype != object:
        return np.asarray(
            np.isnan(values) if marker is None or is_nan(marker) else values == marker
        )
    return np.array([is_nan(x) if is_nan(marker) else x == marker for x in values], bool)


def filled(
    function: Callable[[Array], Array], dtype: Any, marker: Any, fill: Any, readings: Array
) -> Array:
    values = function(readings)
    values = values.astype(object if values.dtype == object else dtype)
    values[_is_marked(values, marker)] = fill
    return values


def flagged(function: Callable[[Array], Array], marker: Any, readings: Array) -> Array:
    return _is_marked(function(readings), marker).astype(np.float64)


def marks(b: Builder, x: Node, holes: tuple[Any, ...]) -> Node:
    return b.equal(x, b.constant(float(holes[0]), public=False)) if holes else b.is_missing(x)


def filled_entries(
    entries: list[Entry], fills: list[Any], holes: tuple[Any, ...], b: Builder, build: Build
) -> Node:
    x = build.matrix(b, entries)
    return b.where(marks(b, x, holes), b.constant(np.array(fills, float), public=False), x)


def encodings(step: Any, place: int, cells: Array) -> Array:
    """The encoder's whole result for each cell in that column. It is NaN where it refuses."""

    def encoded(own: Array) -> Array:
        rows = np.tile(np.array([known[0] for known in step.categories_], object), (len(own), 1))
        rows[:, place] = own
        is_numeric = all(known.dtype != object for known in step.categories_)
        try:
            return transformed(step, rows.astype(float) if is_numeric else rows).astype(float)
        except (TypeError, ValueError):
            if len(own) == 1:
                return np.full((1, len(step.get_feature_names_out())), np.nan)
            return np.concatenate([encoded(half) for half in np.array_split(own, 2)])

    return encoded(cells)


def matched(entry: Entry, known: Array, table: Array, b: Builder, build: Build) -> Node:
    """Encode a computed feature. The table's last row is for a value that is not known."""
    hits = b.cast(b.equal(build.matrix(b, [entry]), b.constant(known, public=False)), "int")
    other = np.nan_to_num(table[-1])
    rows = b.add(
        b.matmul(hits, b.constant(table[:-1] - other, public=False)),
        b.constant(other, public=False),
    )
    return b.unless(b.equal(b.sum(hits, 1), 0), rows) if np.isnan(table[-1]).any() else rows


def looked_up(column: int | None, table: Array, b: Builder, build: Build) -> Node:
    assert column is not None
    build.undefined.setdefault(column, set()).update(
        np.flatnonzero(np.isnan(table).any(1)).tolist()
    )
    rows = b.gather(b.constant(np.nan_to_num(table), public=False), build.codes[column])
    return b.reshape(rows, [-1, table.shape[1]])


def at_codes(values: Array, codes: Array) -> Array:
    return np.asarray(values[codes.astype(int)])
