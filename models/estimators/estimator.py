"""A fitted estimator or pipeline as a table model."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from obliq.converters.strings import STRING, Strings
from obliq.converters.tables.tracing import Originals
from obliq.converters.tables.views import with_views
from obliq.errors import AccuracyWarning, InputError, UnsupportedModelError
from obliq.frontend.tables.source import cell_for_each_code, cells_of
from obliq.ir.builder import Builder
from obliq.ir.graph import Graph, Node, Origin, Output
from obliq.models.estimators.boosters import library_of, read_booster
from obliq.models.estimators.layers import Build, Exported
from obliq.models.estimators.linear import (
    is_one_against_the_rest,
    linear_outputs,
    reason_against_export,
)
from obliq.models.estimators.neighbours import (
    has_tied_neighbours,
    is_nearest_neighbours,
    neighbours_outputs,
)
from obliq.models.estimators.sklearn_trees import read_sklearn
from obliq.models.estimators.steps import Signal, Walk
from obliq.models.estimators.tree_head import TreeHead
from obliq.plan.encoding import Arrays
from obliq.plan.table import (
    NOT_A_NUMBER,
    SPECIAL_CODES,
    UNKNOWN,
    Column,
    Labels,
    Table,
    Tensor,
)
from obliq.runtime.tables.cells import Readings, read_cells
from obliq.runtime.tables.rows import Rows, is_frame, plain_name, rows_of
from sklearn.base import is_classifier, is_outlier_detector
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

# The models that need no exporter, each with the rule that gives its outputs.
_OWN_RULES: list[tuple[Callable[[Any], bool], Callable[[Builder, Any, Node], list[Node]]]] = [
    (lambda model: model is None, lambda b, model, x: [x]),
    (is_nearest_neighbours, neighbours_outputs),
    (is_one_against_the_rest, linear_outputs),
]


class Estimator:
    fixed_batch: int | None = None
    has_independent_rows = True

    def __init__(self, model: Any, example: Any) -> None:
        _require_fitted(model)
        self._model, self._example = model, example
        self._names, width = _names_and_width(model, example)
        self._types = _column_types(self._names, width, example)
        self._walk = Walk(list(map(_numpy_type, self._types)))
        self._final, self._signals = _final_step(model, self._walk)
        declared = {
            feature: list(own.categories)
            for feature, signal in enumerate(self._signals)
            if signal.is_raw
            and isinstance(own := self._types[signal.column or 0], pd.CategoricalDtype)
        }
        trees = read_sklearn(self._final) or read_booster(
            self._final, declared, self._walk.is_sparse
        )
        self._head = trees and TreeHead(trees, self._walk, self._signals)
        self._exported = Exported(self._final, len(self._signals))
        self._own_rule = next((rule for is_for, rule in _OWN_RULES if is_for(self._final)), None)
        if self._head and self._head.depends_on_types and example is None:
            warnings.warn(
                "Without an example the columns are taken to be float64. The library rounds "
                "float32 columns otherwise before its trees, so give a row of the real types.",
                AccuracyWarning,
                stacklevel=4,
            )
        self._columns: tuple[Column, ...] | None = None

    def converted(self, rows: int, outputs: Sequence[str] | None) -> tuple[Graph, Table]:
        columns, width = self._walk.columns, len(self._walk.raw)
        numbers = _input("X", (rows, width), "float32" if self._reads_float32 else "float64")
        codes = {
            i: _input(f"(codes {i - width})", (rows, 1), "int64")
            for i in range(width, len(columns))
        }
        build = Build(numbers, codes)
        results = self._outputs(build)
        if unknown := [name for name in outputs or () if name not in results]:
            raise InputError(
                f"outputs names {unknown}, but the model's outputs are {list(results)}."
            )
        wanted = tuple(
            Output(name, node, "float64" if node.kind == "float" else "int64")
            for name, node in results.items()
            if name in (outputs or results)
        )
        graph = Graph((numbers, *codes.values()), wanted, tuple(build.disclosures))
        inputs = {numbers: range(width), **{node: [i] for i, node in codes.items()}}
        originals = Originals(features=build.features, candidates=self._walk.candidates)
        graph, found, views = with_views(graph, inputs, columns, originals)
        names = [output.name for output in wanted]
        has_classes = "probabilities" in names
        table = Table(
            (Tensor("X", width),),
            tuple(found),
            tuple(views),
            self._names,
            (self._labels(),) if "label" in names and is_classifier(self._final) else (),
            names[0],
            "probabilities" if has_classes else None,
            tuple(self._final.classes_.tolist()) if has_classes else (),
        )
        self._columns = self._columns or self._accepted_by_library(table, build.undefined)
        return graph, replace(table, columns=self._columns)

    def rows_of(self, table: Table, sample: Any) -> Rows:
        return rows_of(table, sample)

    def answers(self, table: Table, readings: Readings) -> Arrays | None:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return self._answers(self._frame(table, readings))
        except Exception:  # The three libraries' errors have no common base.
            return None

    def cell_types(self) -> list[Any]:
        return [signal.dtype for signal in self._walk.raw]

    def has_ties(self, table: Table, readings: Readings) -> NDArray[np.bool_]:
        if not is_nearest_neighbours(self._final):
            return np.zeros(len(readings), bool)
        rows = self._frame(table, readings)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            for step in _steps_of(self._model)[:-1]:
                rows = rows if step in (None, "passthrough") else step.transform(rows)
            return has_tied_neighbours(self._final, rows)

    @property
    def _reads_float32(self) -> bool:
        return all(signal.dtype == np.float32 for signal in self._walk.raw)

    def _outputs(self, build: Build) -> dict[str, Node]:
        name = type(self._final).__name__
        b = Builder(Origin(name.lower(), name))
        if self._head:
            results = self._head.outputs(b, build)
        else:
            x = build.matrix(b, [signal.entry for signal in self._signals])
            build.features[x] = list(map(self._walk.feature, self._signals))
            names = self._exported_names()
            nodes: list[Node] | None = None
            if self._own_rule:
                nodes = self._own_rule(b, self._final, x)
            elif reason := reason_against_export(self._final):
                build.obstacles.append(f"{name}: {reason}")
            else:
                nodes = self._exported.outputs(build, x, len(names))
            results = {
                name: b.reshape(node, [-1] if name in ("label", "scores") else [x.shape[0], -1])
                for name, node in zip(names, nodes or (), strict=False)
            }
        if build.obstacles:
            lines = "".join(f"\n  {line}" for line in dict.fromkeys(build.obstacles))
            raise UnsupportedModelError(
                f"The model cannot be compiled:{lines}\nThe supported steps are listed in "
                "docs/guide/tables.md."
            )
        return results

    def _exported_names(self) -> list[str]:
        if self._final is not None and is_outlier_detector(self._final):
            return ["label", "scores"]
        if self._final is None or not is_classifier(self._final):
            return ["variable"]
        if isinstance(self._final.classes_, list):
            raise UnsupportedModelError(
                "The classifier predicts several labels for a row. Compile one for each label."
            )
        return ["label", "probabilities"][: 1 + hasattr(self._final, "predict_proba")]

    def _labels(self) -> Labels:
        classes = np.asarray(self._final.classes_)
        values = tuple(classes.tolist())
        if not self._head and not self._own_rule:
            # The exporter gives numbers as they are, and strings by their codes.
            is_text = self._exported.model.graph.output[0].type.tensor_type.elem_type == STRING
            values = Strings(self._exported.model).values if is_text else ()
        return Labels("label", values, "str" if classes.dtype.kind == "U" else classes.dtype.name)

    def _answers(self, frame: Any) -> Arrays:
        model, count = self._model, len(frame)
        if library_of(model) == "xgboost" and not hasattr(model, "get_booster"):
            return {"variable": model.inplace_predict(frame).reshape(count, -1)}
        if self._final is None:
            found = model.transform(frame)
            return {"variable": np.asarray(found.toarray() if hasattr(found, "toarray") else found)}
        predicted = np.asarray(model.predict(frame))
        if hasattr(self._final, "fit") and is_outlier_detector(self._final):
            return {"label": predicted, "scores": model.decision_function(frame)}
        if not hasattr(self._final, "classes_"):
            return {"variable": predicted.reshape(count, -1)}
        codes = {value: code for code, value in enumerate(self._labels().values)}
        answers = {"label": np.array([codes.get(x, x) for x in predicted.tolist()], np.int64)}
        has_shares = hasattr(model, "predict_proba")
        return answers | ({"probabilities": model.predict_proba(frame)} if has_shares else {})

    def _frame(self, table: Table, readings: Readings) -> Any:
        """Rows with these readings, in the form in which the model was trained."""
        cells = {x.column: _in_type(readings[:, x.column], x.dtype) for x in self._walk.raw}
        read = table.columns_read
        # Of several ways to read a column, the one with the most categories knows it best.
        for number, column in sorted(
            enumerate(table.columns), key=lambda x: len(x[1].categories or ())
        ):
            if column.categories is not None and column.position not in read:
                own = pd.Series(cells_of(column, readings[:, number]), dtype=object)
                is_text = all(isinstance(x, str) for x in column.categories[:1])
                is_native = self._head and number in self._head.pandas_columns
                own = own if is_text or is_native else own.astype(float)
                cells[column.position] = _categorical(own, column) if is_native else own
        frame = pd.DataFrame(cells)
        return frame.set_axis(list(self._names), axis=1) if self._names else frame.to_numpy()

    def _accepted_by_library(
        self, table: Table, undefined: Mapping[int, set[int]]
    ) -> tuple[Column, ...]:
        """Ask the library which missing values and unknown categories it takes."""
        base = np.zeros(len(table.columns))
        if self._example is not None:
            lenient = replace(
                table, columns=tuple(replace(x, accepts_missing=True) for x in table.columns)
            )
            base = np.nan_to_num(read_cells(lenient, rows_of(table, self._example))[0])
            base[len(self._walk.raw) :] = 0

        def accepts(numbers: Sequence[int], reading: float) -> bool:
            row = base.copy()
            row[list(numbers)] = reading
            # Only trees that are read from their own library know where a NaN goes.
            reached = (
                x for x in map(self._walk.feature, self._signals) if x and x.column in numbers
            )
            if not self._head and any(np.isnan(x.at(row[[x.column]])).any() for x in reached):
                return False
            answers = self.answers(table, row[None])
            return answers is not None and all(np.isfinite(x).all() for x in answers.values())

        if not accepts([], 0):
            return table.columns
        lenient_numbers = [i for i, column in enumerate(table.columns) if column.accepts_missing]
        takes_all = accepts(lenient_numbers, np.nan)
        computed = {i for view in table.views if view.encoding == "values" for i in view.columns}
        columns = list(table.columns)
        for i, column in enumerate(columns):
            if column.categories is not None:
                count = len(column.categories)
                # Where XGBoost lets an unknown category pass, it takes it for a known one.
                is_strict = (
                    library_of(self._final) == "xgboost"
                    and self._head
                    and i in self._head.pandas_columns
                )
                first = count + (NOT_A_NUMBER if is_strict else UNKNOWN)
                special = filter(partial(accepts, [i]), range(first, count + SPECIAL_CODES))
                codes = {*range(count), *special} - (
                    undefined.get(i, set()) if i in computed else set()
                )
                columns[i] = replace(column, accepted=tuple(map(float, sorted(codes))))
            elif column.accepts_missing and not (takes_all or accepts([i], np.nan)):
                columns[i] = replace(column, accepts_missing=False)
        # Otherwise the columns that may be missing would be those that a selector has dropped.
        if any(not columns[i].accepts_missing for i in self._walk.candidates & {*lenient_numbers}):
            for i in self._walk.candidates:
                columns[i] = replace(columns[i], accepts_missing=False)
        return tuple(columns)


def _input(name: str, shape: tuple[int, int], dtype: str) -> Node:
    return Builder(Origin(name, "Input")).input(name, shape, dtype)


def _categorical(cells: Any, column: Column) -> Any:
    known = list(column.categories or ())
    unknown = cell_for_each_code(known)[len(known)]
    return pd.Categorical(cells, known + [unknown] * bool((cells == unknown).any()))


def _require_fitted(model: Any) -> None:
    try:
        if hasattr(model, "fit"):
            check_is_fitted(model)
    except NotFittedError as error:
        raise InputError(f"The {type(model).__name__} is not fitted. Call fit first.") from error


def _steps_of(model: Any) -> list[Any]:
    model = getattr(model, "best_estimator_", model)
    if not isinstance(model, Pipeline):
        return [model]
    # imbalanced-learn's samplers act only while a pipeline is trained.
    first = [step for _, step in model.steps[:-1] if not hasattr(step, "fit_resample")]
    return [*first, *_steps_of(model.steps[-1][1])]


def _final_step(model: Any, walk: Walk) -> tuple[Any, list[Signal]]:
    """Return the step that predicts, or None if all only transform, and the signals it gets."""
    signals, steps = walk.raw, _steps_of(model)
    final = steps.pop() if hasattr(steps[-1], "predict") else None
    for step in steps:
        signals = walk.through(step, signals)
    return final, signals


def _numpy_type(dtype: Any) -> Any:
    """pandas has types of its own, which become objects or float64 in scikit-learn."""
    is_plain = isinstance(dtype, np.dtype) or dtype is np.float64
    return np.dtype(dtype if is_plain and np.dtype(dtype).kind in "biuf" else np.float64)


def _in_type(values: NDArray[np.float64], dtype: Any) -> NDArray[Any]:
    with np.errstate(invalid="ignore"):
        typed = values.astype(dtype)
    return typed if dtype.kind == "f" or (typed == values).all() else values


def _names_and_width(model: Any, example: Any) -> tuple[tuple[str, ...] | None, int]:
    while isinstance(model, Pipeline):
        model = next(step for _, step in model.steps if step not in (None, "passthrough"))
    names = getattr(model, "feature_names_in_", getattr(model, "feature_names", None))
    if hasattr(model, "num_feature"):
        names, width = model.feature_name(), model.num_feature()
    else:
        width = (
            model.num_features()
            if hasattr(model, "num_features")
            else getattr(model, "n_features_in_", None)
        )
    if width is None:
        raise UnsupportedModelError(
            f"The {type(model).__name__} does not take a table of columns. For texts, convert a "
            "Hugging Face model."
        )
    # LightGBM makes up names where it was given none.
    if names is not None and list(names) == [f"Column_{i}" for i in range(width)]:
        names = None
    header = list(example.columns) if is_frame(example) else []
    if names is None and len(header) == width and all(isinstance(name, str) for name in header):
        names = header
    return None if names is None else tuple(map(str, names)), width


def _column_types(names: tuple[str, ...] | None, width: int, example: Any) -> list[Any]:
    if not is_frame(example):
        return [getattr(example, "dtype", np.float64)] * width
    types = {
        plain_name(name): dtype for name, dtype in zip(example.columns, example.dtypes, strict=True)
    }
    keys = map(plain_name, names or list(example.columns)[:width])
    return ([types.get(key, np.float64) for key in keys] + [np.float64] * width)[:width]
