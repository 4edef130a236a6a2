"""A call of a table model, from the user's arguments to the model's own kind of answer."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from obliq.errors import InputError, PeerError
from obliq.plan import Plan
from obliq.plan.choice import choose_plan
from obliq.plan.encoding import Arrays, named_arguments
from obliq.plan.table import Column, Labels, Table, Tensor, View, positions_of
from obliq.runtime.tables.cells import read_cells
from obliq.runtime.tables.rows import Rows, is_table, rows_of, rows_of_tensors
from obliq.runtime.tables.views import first_outlier, views_of

MOST_COLUMNS = 1 << 18
_ROUNDING = 0.002


class TableInputs(Arrays):
    """The inputs of a plan, with the message about the first cell that is outside its range."""

    outlier: str | None = None


def table_inputs(
    table: Table, plans: Sequence[Plan], positional: Sequence[Any], named: Mapping[str, Any]
) -> Arrays:
    """Take one table, or the model's own inputs."""
    if len(positional) == 1 and not named and is_table(positional[0]):
        rows = rows_of(table, positional[0])
    else:
        names = [tensor.name for tensor in table.tensors]
        rows = rows_of_tensors(table, named_arguments(names, positional, named))
    return inputs_of_rows(table, plans, rows)


def inputs_of_rows(table: Table, plans: Sequence[Plan], rows: Rows) -> Arrays:
    arrays = TableInputs(views_of(table, read_cells(table, rows)))
    arrays.outlier = first_outlier(table, plans[choose_plan(plans, arrays)], rows, arrays)
    return arrays


def plain_table(plan: Plan) -> Table | None:
    """Describe a model that was compiled for arrays, if those are rows of numbers."""
    if any(len(spec.shape) not in (1, 2) for spec in plan.inputs):
        return None
    require_few_columns(sum(math.prod(spec.shape[1:]) for spec in plan.inputs), "input")
    tensors = tuple(Tensor(x.name, x.shape[1] if x.shape[1:] else None) for x in plan.inputs)
    views = tuple(
        View(x.name, "values", tuple(own))
        for x, own in zip(tensors, positions_of(tensors), strict=True)
    )
    columns = tuple(Column(position) for view in views for position in view.columns)
    names = tuple(x.name for x in tensors) if len(columns) == len(tensors) > 1 else None
    return Table(tensors, columns, views, names, prediction=plan.outputs[0].name)


def require_few_columns(count: int, of: str) -> None:
    """Each column takes objects of its own, and the server's plan says how many there are."""
    if count > MOST_COLUMNS:
        raise InputError(
            f"A row of this model's {of} has {count:,} numbers, and a table at most "
            f"{MOST_COLUMNS:,} columns. Use arrays: .npz files with `obliq query`, or Session.run."
        )


def with_labels(table: Table | None, outputs: Arrays) -> Arrays:
    labelled = table.labels if table else ()
    return outputs | {
        labels.output: _labelled(labels, outputs[labels.output]) for labels in labelled
    }


def prediction(table: Table, outputs: Arrays) -> NDArray[Any]:
    """As in scikit-learn, a single target has no axis of its own."""
    values = outputs[table.prediction]
    return values[:, 0] if values.shape[1:] == (1,) else values


def as_probabilities(values: NDArray[Any]) -> NDArray[Any]:
    """Undo a rounding past 0 or 1. An ONNX file may also give raw scores that name."""
    clipped = values.clip(0, 1)
    return np.where(np.abs(values - clipped) < _ROUNDING, clipped, values)


def _labelled(labels: Labels, integers: NDArray[Any]) -> NDArray[Any]:
    if not labels.values:
        return integers.astype(labels.dtype)
    if not ((integers >= 0) & (integers < len(labels.values))).all():
        raise PeerError("The answer names a label that the model does not have. Tell its owner.")
    return np.asarray(np.array(labels.values, labels.dtype)[integers])
