"""Follows each of the user's columns through the steps of a pipeline.

Where a feature is a function of one column, the library's own arithmetic gives that function. An
encoder then becomes a secret table, and a tree can read the column itself.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import sklearn
from obliq.converters.tables.features import Feature
from obliq.errors import UnsupportedModelError
from obliq.frontend.tables.source import cell_for_each_code
from obliq.ir.builder import Builder
from obliq.ir.evaluate import Array
from obliq.ir.graph import Node, Origin
from obliq.models.estimators.layers import Build, Entry, Exported, Layer
from obliq.plan.table import Column
from obliq.runtime.tables.cells import is_nan
from sklearn import compose, feature_selection, impute, pipeline, preprocessing

_ENCODERS = preprocessing.OneHotEncoder, preprocessing.OrdinalEncoder, preprocessing.TargetEncoder
# Each of these maps every column by itself, and keeps its order.
_MONOTONE = (
    preprocessing.StandardScaler,
    preprocessing.MinMaxScaler,
    preprocessing.MaxAbsScaler,
    preprocessing.RobustScaler,
    preprocessing.Binarizer,
    preprocessing.QuantileTransformer,
)
_UFUNCS: dict[object, Callable[[Builder, Node], Node]] = {
    np.log: lambda b, x: b.function("log", x),
    np.log1p: lambda b, x: b.function("log", b.add(x, 1)),
    np.sqrt: lambda b, x: b.function("sqrt", x),
}


@dataclass(frozen=True)
class Signal:
    """One feature, somewhere along the pipeline."""

    entry: Entry
    # The `Column` that it is a function of, and that function of its reading. None if it has more.
    column: int | None = None
    function: Callable[[Array], Array] = np.asarray
    dtype: Any = np.float64
    # Whether it is the column itself, but for what an imputer replaces.
    is_raw: bool = False
    holes: tuple[float, ...] = ()


class Walk:
    """The first of its `columns` are the user's own, read as numbers. Encoders add the others."""

    def __init__(self, dtypes: Sequence[Any]) -> None:
        self.columns = [Column(position) for position in range(len(dtypes))]
        # Those that a selector has seen. A tree gets them all, so the selection stays secret.
        self.candidates: set[int] = set()
        # For each column, the codes that an encoder turns into NaN. Only a tree can read those.
        self.undefined: dict[int, set[int]] = {}
        self.is_sparse = False
        layer = Layer(Origin("X", "Input"), lambda b, build: build.numbers)
        self.raw = [
            Signal((layer, i), i, partial(_as_given, dtype), dtype, is_raw=True)
            for i, dtype in enumerate(dtypes)
        ]

    def through(self, step: Any, signals: list[Signal]) -> list[Signal]:
        kind = type(step)
        if step in (None, "passthrough") or (
            kind is preprocessing.FunctionTransformer and not step.func
        ):
            return signals
        if isinstance(step, pipeline.Pipeline):
            for _, inner in step.steps:
                signals = self.through(inner, signals)
            return signals
        if kind is compose.ColumnTransformer and not step.transformer_weights:
            return self._by_columns(step, signals)
        if kind is pipeline.FeatureUnion and not step.transformer_weights:
            parts = [inner for _, inner in step.transformer_list if inner != "drop"]
            return [signal for inner in parts for signal in self.through(inner, signals)]
        if kind is impute.SimpleImputer:
            return self._imputed(step, signals)
        if kind in _ENCODERS and all(signal.is_raw for signal in signals):
            return self._encoded(step, signals)
        if isinstance(step, feature_selection.SelectorMixin):
            return self._selected(step, signals, step.get_support(indices=True))
        layer = _exported(step, signals)
        is_binning = kind is preprocessing.KBinsDiscretizer and step.encode == "ordinal"
        if kind in _MONOTONE or is_binning:
            return [_mapped(step, signals, i, layer) for i in range(len(signals))]
        self.is_sparse = kind is preprocessing.KBinsDiscretizer and step.encode == "onehot"
        return [Signal((layer, i)) for i in range(_width_after(step, len(signals)))]

    def coded(self, signal: Signal, categories: Sequence[Any]) -> tuple[int, Array]:
        """Read a raw signal's column by these categories. Also give its value for each code."""
        assert signal.column is not None
        plain = [x.item() if isinstance(x, np.generic) else x for x in categories]
        known = [x for x in (*plain, *signal.holes) if x is not None and not is_nan(x)]
        if strange := [x for x in known if not isinstance(x, str | int | float)]:
            raise UnsupportedModelError(
                f"A category is a {type(strange[0]).__name__}. Train on strings or numbers."
            )
        column = Column(signal.column, tuple(dict.fromkeys(known)))
        if column not in self.columns:
            self.columns.append(column)
        cells = cell_for_each_code(column.categories or ())
        return self.columns.index(column), signal.function(cells)

    def feature(self, signal: Signal) -> Feature | None:
        if signal.column is None:
            return None
        categories = self.columns[signal.column].categories
        codes = 0 if categories is None else len(cell_for_each_code(categories))
        return Feature(signal.column, signal.function, codes, signal.holes)

    def _by_columns(self, step: Any, signals: list[Signal]) -> list[Signal]:
        results = []
        for name, inner, _ in step.transformers_:
            own = [signals[i] for i in step._transformer_to_input_indices[name]]
            results += self.through(inner, own) if own and inner != "drop" else []
        self.is_sparse = bool(step.sparse_output_)
        return results

    def _imputed(self, step: Any, signals: list[Signal]) -> list[Signal]:
        marker, origin = step.missing_values, _origin(step)
        holes = () if marker is None or is_nan(marker) else (marker,)
        entries = [signal.entry for signal in signals]
        flags = Layer(origin, lambda b, build: _marks(b, build.matrix(b, entries), holes))
        filled, indicators = [], []
        for i, (signal, fill) in enumerate(zip(signals, step.statistics_, strict=True)):
            is_exact = signal.is_raw or not holes or (signal.column or 0) >= len(self.raw)
            own = (
                replace(signal, holes=(*signal.holes, *holes)) if is_exact else Signal(signal.entry)
            )
            if not is_nan(fill):  # A column that had no value at all is dropped.
                function = partial(_filled, signal.function, marker, fill)
                filled.append((replace(own, function=function), signal.entry, fill))
            function = partial(_flagged, signal.function, marker)
            indicators.append(replace(own, entry=(flags, i), function=function, is_raw=False))
        layer = Layer(origin, partial(_filled_entries, [x[1:] for x in filled], holes))
        results = [replace(own, entry=(layer, i)) for i, (own, *_) in enumerate(filled)]
        if step.add_indicator and len(step.indicator_.features_):
            results += self._selected(step, indicators, step.indicator_.features_)
        return results

    def _encoded(self, step: Any, signals: list[Signal]) -> list[Signal]:
        even = [len(step.get_feature_names_out()) // len(signals)] * len(signals)
        widths = step._n_features_outs if type(step) is preprocessing.OneHotEncoder else even
        results: list[Signal] = []
        for i, signal in enumerate(signals):
            column, cells = self.coded(signal, step.categories_[i])
            table = _encodings(step, i, cells)[:, len(results) : len(results) + widths[i]]
            layer = Layer(_origin(step), partial(_looked_up, column, table))
            results += [
                Signal((layer, place), column, partial(_at_codes, values))
                for place, values in enumerate(table.T)
            ]
            is_refused = np.isnan(table).all(1) & (widths[i] > 0)
            self.undefined.setdefault(column, set()).update(np.flatnonzero(is_refused).tolist())
        self.is_sparse = bool(getattr(step, "sparse_output", False))
        return results

    def _selected(self, step: Any, signals: list[Signal], kept: Array) -> list[Signal]:
        """A product with a secret 0/1 matrix hides which were kept."""
        self.candidates |= {signal.column for signal in signals if signal.column is not None}

        def make(b: Builder, build: Build) -> Node:
            picks = b.constant(np.eye(len(signals), dtype=np.int64)[:, kept], public=False)
            return b.matmul(build.matrix(b, [signal.entry for signal in signals]), picks)

        layer = Layer(_origin(step), make)
        return [replace(signals[old], entry=(layer, new)) for new, old in enumerate(kept)]


def _origin(step: Any) -> Origin:
    return Origin(type(step).__name__.lower(), type(step).__name__)


def _transformed(step: Any, rows: Array) -> Array:
    with warnings.catch_warnings(), sklearn.config_context(assume_finite=True):
        warnings.simplefilter("ignore")
        result = step.transform(rows)
    return np.asarray(result.toarray() if hasattr(result, "toarray") else result)


def _exported(step: Any, signals: list[Signal]) -> Layer:
    is_sparse = type(step) is preprocessing.KBinsDiscretizer and step.encode == "onehot"
    exported = Exported(
        copy(step).set_params(encode="onehot-dense") if is_sparse else step, len(signals)
    )

    def make(b: Builder, build: Build) -> Node:
        x = build.matrix(b, [signal.entry for signal in signals])
        if type(step) is preprocessing.FunctionTransformer and step.func in _UFUNCS:
            return _UFUNCS[step.func](b, x)
        shape = x.shape[0], _width_after(step, len(signals))
        # A stand-in lets the later steps be checked too.
        (result,) = exported.outputs(build, x) or [b.input("stand-in", shape, "float32")]
        return b.reshape(result, shape)

    return Layer(_origin(step), make)


def _width_after(step: Any, width: int) -> int:
    try:
        if type(step) in _ENCODERS:
            return len(step.get_feature_names_out())
        return int(_transformed(step, np.ones((2, width))).shape[1])
    except Exception as error:  # It may be any code of the user's.
        raise UnsupportedModelError(
            f"The step {type(step).__name__} does not take a matrix of numbers ({error}). Apply it "
            "before the pipeline, and train on its result."
        ) from error


def _mapped(step: Any, signals: list[Signal], place: int, layer: Layer) -> Signal:
    signal, dtype = signals[place], np.result_type(*(x.dtype for x in signals))

    def function(readings: Array) -> Array:
        values = signal.function(readings).astype(dtype)
        rows = np.repeat(np.nan_to_num(values)[:, None], len(signals), 1)
        return np.where(np.isnan(values), values, _transformed(step, rows)[:, place])

    return replace(signal, entry=(layer, place), function=function, dtype=dtype, is_raw=False)


def _as_given(dtype: Any, readings: Array) -> Array:
    """A raw signal's function also takes the cells of categories, in an array of objects."""
    return readings if readings.dtype == object else readings.astype(dtype)


def _is_marked(values: Array, marker: Any) -> Array:
    if values.dtype != object:
        return np.asarray(
            np.isnan(values) if marker is None or is_nan(marker) else values == marker
        )
    return np.array([is_nan(x) if is_nan(marker) else x == marker for x in values], bool)


def _filled(function: Callable[[Array], Array], marker: Any, fill: Any, readings: Array) -> Array:
    values = function(readings).copy()
    values[_is_marked(values, marker)] = fill
    return values


def _flagged(function: Callable[[Array], Array], marker: Any, readings: Array) -> Array:
    return _is_marked(function(readings), marker).astype(np.float64)


def _marks(b: Builder, x: Node, holes: tuple[Any, ...]) -> Node:
    return b.equal(x, b.constant(float(holes[0]), public=False)) if holes else b.is_missing(x)


def _filled_entries(
    fills: list[tuple[Entry, Any]], holes: tuple[Any, ...], b: Builder, build: Build
) -> Node:
    x = build.matrix(b, [entry for entry, _ in fills])
    return b.where(
        _marks(b, x, holes), b.constant([float(fill) for _, fill in fills], public=False), x
    )


def _encodings(step: Any, place: int, cells: Array) -> Array:
    """The encoder's whole result for each cell in that column. It is NaN where it refuses."""

    def encoded(own: Array) -> Array:
        rows = np.tile(np.array([known[0] for known in step.categories_], object), (len(own), 1))
        rows[:, place] = own
        is_numeric = all(known.dtype != object for known in step.categories_)
        try:
            return _transformed(step, rows.astype(float) if is_numeric else rows).astype(float)
        except (TypeError, ValueError):
            if len(own) == 1:
                return np.full((1, len(step.get_feature_names_out())), np.nan)
            return np.concatenate([encoded(half) for half in np.array_split(own, 2)])

    return encoded(cells)


def _looked_up(column: int, table: Array, b: Builder, build: Build) -> Node:
    rows = b.gather(b.constant(np.nan_to_num(table), public=False), build.codes[column])
    return b.reshape(rows, [-1, table.shape[1]])


def _at_codes(values: Array, codes: Array) -> Array:
    return np.asarray(values[codes.astype(int)])
