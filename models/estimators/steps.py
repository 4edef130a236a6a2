"""Follows each of the user's columns through the steps of a pipeline.

Where a feature is a function of one column, the library's own arithmetic gives that function. An
encoder then becomes a secret table, and a tree can read the column itself.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from obliq.converters.tables.features import Feature
from obliq.errors import UnsupportedModelError
from obliq.frontend.tables.source import cell_for_each_code
from obliq.ir.builder import Builder
from obliq.ir.evaluate import Array
from obliq.ir.graph import Node, Origin
from obliq.models.estimators import cellwise
from obliq.models.estimators.layers import Build, Entry, Exported, Layer
from obliq.plan.table import Column
from obliq.runtime.tables.cells import is_nan
from scipy.sparse import csr_matrix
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
    # As the library has it. A step computes in the common type of all its features.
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
        self.is_sparse = False
        layer = Layer(Origin("X", "Input"), lambda b, build: build.numbers)
        self.raw = [
            Signal((layer, i), i, partial(cellwise.as_given, dtype), dtype, is_raw=True)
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
            return self._side_by_side([(inner, signals) for _, inner in step.transformer_list])
        if kind is impute.SimpleImputer:
            return self._imputed(step, signals)
        if kind in _ENCODERS:
            return self._encoded(step, signals)
        if isinstance(step, feature_selection.SelectorMixin):
            return self._selected(step, signals, step.get_support(indices=True))
        layer = _exported(step, signals)
        is_binning = kind is preprocessing.KBinsDiscretizer and step.encode == "ordinal"
        is_power = kind is preprocessing.PowerTransformer and step.method == "yeo-johnson"
        if kind in _MONOTONE or is_binning or is_power:
            return [_mapped(step, signals, i, layer, self.is_sparse) for i in range(len(signals))]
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
        places = step._transformer_to_input_indices
        parts = [
            (inner, [signals[i] for i in places[name]]) for name, inner, _ in step.transformers_
        ]
        results = self._side_by_side(parts)
        self.is_sparse = bool(step.sparse_output_)
        return results

    def _side_by_side(self, parts: list[tuple[Any, list[Signal]]]) -> list[Signal]:
        results, was_sparse, is_sparse = [], self.is_sparse, False
        for step, own in parts:
            if own and step != "drop":
                self.is_sparse = was_sparse
                results += self.through(step, own)
                is_sparse |= self.is_sparse
        self.is_sparse = is_sparse
        dtype = np.result_type(*{signal.dtype for signal in results})
        return [replace(signal, dtype=dtype) for signal in results]

    def _imputed(self, step: Any, signals: list[Signal]) -> list[Signal]:
        marker, origin, dtype = step.missing_values, _origin(step), working_type(signals)
        holes = () if marker is None or is_nan(marker) else (marker,)
        pairs = list(zip(signals, step.statistics_, strict=True))
        # Text and codes go through tables, and the numbers through one layer.
        numbers = [
            i
            for i, (x, fill) in enumerate(pairs)
            if not (isinstance(fill, str) or self._is_coded(x))
        ]
        entries = [signals[i].entry for i in numbers]
        fills = [0.0 if is_nan(pairs[i][1]) else pairs[i][1] for i in numbers]
        flags = Layer(origin, lambda b, build: cellwise.marks(b, build.matrix(b, entries), holes))
        layer = Layer(origin, partial(cellwise.filled_entries, entries, fills, holes))
        results, indicators = [], []
        for i, (signal, fill) in enumerate(pairs):
            if signal.is_raw or self._is_coded(signal) or not holes:
                own = replace(signal, holes=(*signal.holes, *holes), dtype=dtype)
            else:
                own = Signal(signal.entry)
            filled = replace(
                own, function=partial(cellwise.filled, signal.function, dtype, marker, fill)
            )
            flagged = replace(
                own, function=partial(cellwise.flagged, signal.function, marker), is_raw=False
            )
            if i in numbers:
                filled = replace(filled, entry=(layer, numbers.index(i)))
                flagged = replace(flagged, entry=(flags, numbers.index(i)))
            elif self._is_coded(signal):
                filled, flagged = (self._tabulated(origin, x) for x in (filled, flagged))
            elif step.add_indicator:
                column, values = self.coded(flagged, ())
                flagged = self._tabulated(
                    origin, Signal(own.entry, column, partial(cellwise.at_codes, values))
                )
            results += [] if is_nan(fill) else [filled]  # A column that had no value is dropped.
            indicators.append(flagged)
        if step.add_indicator and len(step.indicator_.features_):
            results += self._selected(step, indicators, step.indicator_.features_)
        return results

    def _encoded(self, step: Any, signals: list[Signal]) -> list[Signal]:
        even = [len(step.get_feature_names_out()) // len(signals)] * len(signals)
        widths = step._n_features_outs if type(step) is preprocessing.OneHotEncoder else even
        results: list[Signal] = []
        for i, signal in enumerate(signals):
            own, column = slice(len(results), len(results) + widths[i]), signal.column
            if signal.is_raw:
                column, cells = self.coded(signal, _public_categories(signal, step.categories_[i]))
            elif self._is_coded(signal):
                cells = self._at_each_code(signal)
            else:
                known = np.array(
                    [
                        x
                        for x in step.categories_[i]
                        if not is_nan(x.item() if isinstance(x, np.generic) else x)
                    ],
                    float,
                )
                table = cellwise.encodings(step, i, np.append(known, known.max() + 1))[:, own]
                layer = Layer(_origin(step), partial(cellwise.matched, signal.entry, known, table))
                results += [Signal((layer, place)) for place in range(widths[i])]
                continue
            table = cellwise.encodings(step, i, cells)[:, own]
            layer = Layer(_origin(step), partial(cellwise.looked_up, column, table))
            results += [
                Signal((layer, place), column, partial(cellwise.at_codes, values))
                for place, values in enumerate(table.T)
            ]
        self.is_sparse = bool(getattr(step, "sparse_output", False))
        return [replace(signal, dtype=getattr(step, "dtype", np.float64)) for signal in results]

    def _selected(self, step: Any, signals: list[Signal], kept: Array) -> list[Signal]:
        """A product with a secret 0/1 matrix hides which were kept."""
        self.candidates |= {signal.column for signal in signals if signal.column is not None}

        def make(b: Builder, build: Build) -> Node:
            picks = b.constant(np.eye(len(signals), dtype=np.int64)[:, kept], public=False)
            return b.matmul(build.matrix(b, [signal.entry for signal in signals]), picks)

        layer, dtype = Layer(_origin(step), make), np.result_type(*{x.dtype for x in signals})
        return [
            replace(signals[old], entry=(layer, new), dtype=dtype) for new, old in enumerate(kept)
        ]

    def _is_coded(self, signal: Signal) -> bool:
        return signal.column is not None and signal.column >= len(self.raw)

    def _at_each_code(self, signal: Signal) -> Array:
        feature = self.feature(signal)
        assert feature
        return feature.at(np.arange(feature.codes, dtype=np.float64))

    def _tabulated(self, origin: Origin, signal: Signal) -> Signal:
        table = self._at_each_code(signal)[:, None]
        return replace(
            signal, entry=(Layer(origin, partial(cellwise.looked_up, signal.column, table)), 0)
        )


def working_type(signals: Sequence[Signal]) -> Any:
    """scikit-learn computes in float32 only where that is the features' common type."""
    return np.float32 if np.result_type(*{x.dtype for x in signals}) == np.float32 else np.float64


def _public_categories(signal: Signal, categories: Array) -> list[Any]:
    """An encoder's own order is secret, and so is a mean that an imputer has put among codes."""
    known = [x for x in categories.tolist() if x is not None and not is_nan(x)]
    fractions = [x for x in known if isinstance(x, float) and x % 1]
    if len(fractions) == 1 and signal.function(np.array([np.nan], object))[0] == fractions[0]:
        known.remove(fractions[0])
    return sorted(
        known, key=lambda x: (isinstance(x, str), x if isinstance(x, str | int | float) else 0)
    )


def _origin(step: Any) -> Origin:
    return Origin(type(step).__name__.lower(), type(step).__name__)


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
        return int(cellwise.transformed(step, np.ones((2, width))).shape[1])
    except Exception as error:  # It may be any code of the user's.
        raise UnsupportedModelError(
            f"The step {type(step).__name__} does not take a matrix of numbers ({error}). Apply it "
            "before the pipeline, and train on its result."
        ) from error


def _mapped(step: Any, signals: list[Signal], place: int, layer: Layer, is_sparse: bool) -> Signal:
    signal, dtype = signals[place], working_type(signals)

    def function(readings: Array) -> Array:
        values = signal.function(readings).astype(dtype)
        rows = np.repeat(np.nan_to_num(values)[:, None], len(signals), 1)
        # A scaler rounds a sparse matrix in another way.
        results = cellwise.transformed(step, csr_matrix(rows) if is_sparse else rows)
        return np.where(np.isnan(values), values, results[:, place])

    return replace(signal, entry=(layer, place), function=function, dtype=dtype, is_raw=False)
