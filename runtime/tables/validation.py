"""Checks a table that a server has sent against its plans."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from obliq.plan import Plan
from obliq.plan.table import UNREAD, Labels, Table

_WIDEST = 2**24
_NUMBERS = {"bool", "float16", "float32", "float64"} | {
    f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}
# An array of strings is as wide as its longest.
_LONGEST_LABEL = 1000


def fault_of(table: Table, plans: Sequence[Plan]) -> str | None:
    if not table.tensors or any(
        x.width is not None and not 0 < x.width <= _WIDEST for x in table.tensors
    ):
        return "its table has an impossible input"
    positions = {column.position for column in table.columns}
    if table.width > len(table.columns) or positions != set(range(table.width)):
        return "its table's columns do not fit its inputs"
    # Each column is read as numbers, and by the categories of a few encoders.
    if len(table.columns) > 16 * table.width:
        return "its table reads a column in too many ways"
    if table.names is not None and len(table.names) != table.width:
        return "its table does not name each column"
    numbers = [number for view in table.views for number in view.columns]
    if (
        not all(UNREAD <= number < len(table.columns) for number in numbers)
        or max(numbers, default=-1) < 0
    ):
        return "its table has a view of no column"
    if not all(map(_are_possible, table.labels)):
        return "its table has impossible labels"
    return None if all(_fits(table, plan) for plan in plans) else "its table does not fit its plans"


def _are_possible(labels: Labels) -> bool:
    if labels.dtype in ("object", "str"):
        return labels.dtype == "object" or all(
            len(str(value)) <= _LONGEST_LABEL for value in labels.values
        )
    if labels.dtype not in _NUMBERS or any(isinstance(value, str) for value in labels.values):
        return False
    try:
        np.array(labels.values, labels.dtype)
    except (OverflowError, ValueError):
        return False
    return True


def _fits(table: Table, plan: Plan) -> bool:
    widths = {
        view.name: len(view.columns) * (2 if view.encoding in ("keys", "low_words") else 1)
        for view in table.views
    }
    flat = {tensor.name for tensor in table.tensors if tensor.width is None}
    outputs = {spec.name: spec for spec in plan.outputs}
    shares = outputs.get(table.probabilities or "")
    return (
        len(widths) == len(table.views)
        and widths == {spec.name: math.prod(spec.shape[1:]) for spec in plan.inputs}
        and all(len(spec.shape) == (1 if spec.name in flat else 2) for spec in plan.inputs)
        and table.prediction in outputs
        and (table.probabilities is None or shares is not None)
        and (
            not table.classes or (shares is not None and shares.shape[1:] == (len(table.classes),))
        )
        and all(x.output in outputs and "int" in outputs[x.output].dtype for x in table.labels)
    )
