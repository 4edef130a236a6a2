"""Turns cells into readings: a float64 for each `Column`, with NaN for a missing number."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from obliq.errors import InputError
from obliq.formatting import format_list, printable
from obliq.plan.table import NONE, NOT_A_NUMBER, UNKNOWN, Category, Column, Table
from obliq.runtime.tables.rows import Rows

# [rows, columns]
Readings = NDArray[np.float64]
# By row, the first thing that is wrong with it.
Faults = dict[int, str]
# Takes a row, and what is wrong with its cell.
_Fail = Callable[[int, str], None]

_LONGEST_SHOWN = 60


def read_cells(table: Table, rows: Rows, faults: Faults | None = None) -> Readings:
    """A bad cell is an error. With `faults` it is noted there, and its row reads as zeros."""

    def fail(position: int, row: int, cause: str) -> None:
        report(faults, row, about_cell(table, rows, row, position, cause))

    readings = np.zeros((rows.count, len(table.columns)))
    read = table.columns_read
    for number, column in enumerate(table.columns):
        if number in read or column.accepted is not None:
            cells = rows.cells[column.position]
            readings[:, number] = _reading(column, cells, partial(fail, column.position))
    readings[list(faults or ())] = 0
    return readings


def report(faults: Faults | None, row: int, message: str) -> None:
    """Note a row's fault, or raise it for a caller that collects none."""
    if faults is None:
        raise InputError(message) from None
    faults.setdefault(row, message)


def about_cell(table: Table, rows: Rows, row: int, position: int, cause: str) -> str:
    return printable(f"{rows.place(row)}, column {table.name_of(position)}: {cause}")


def shown(cell: object) -> str:
    text = repr(cell.item() if isinstance(cell, np.generic) else cell)
    return text if len(text) <= _LONGEST_SHOWN else f"{text[:_LONGEST_SHOWN]}..."


def is_nan(cell: Any) -> bool:
    # pandas has missing values of its own, which cannot be compared.
    return type(cell).__name__ in ("NAType", "NaTType") or (cell != cell) is True


def _reading(column: Column, cells: NDArray[Any], fail: _Fail) -> NDArray[np.float64]:
    known = column.categories
    values = _numbers(cells, fail) if known is None else _codes(known, cells, fail)
    is_missing = np.isnan(values) if known is None else values > len(known) + UNKNOWN
    passes = (
        np.ones(len(values), bool) if column.accepted is None else np.isin(values, column.accepted)
    )
    if known is None:
        passes = np.where(is_missing, column.accepts_missing, passes)
    if passes.all():
        return values
    accepted = dict.fromkeys(column.accepted or ())
    choices = format_list(
        list(accepted) if known is None else [x for i, x in enumerate(known) if i in accepted]
    )
    for row in np.flatnonzero(~passes).tolist():
        if is_missing[row]:
            fail(row, "the value is missing (NaN), which this model refuses. Fill it in.")
        else:
            fail(row, f"the category {shown(cells[row])} is unknown. Use one of {choices}.")
    return values


def _numbers(cells: NDArray[Any], fail: _Fail) -> NDArray[np.float64]:
    if cells.dtype.kind in "biuf":
        values = cells.astype(np.float64)
    else:
        values = np.zeros(len(cells))
        for row, cell in enumerate(cells if cells.dtype.kind in "mM" else cells.tolist()):
            try:
                is_time = isinstance(cell, np.datetime64 | np.timedelta64)
                values[row] = (
                    np.nan
                    if cell is None or is_nan(cell)
                    else float(str(cell) if is_time else cell)
                )
            except (TypeError, ValueError, OverflowError):
                fail(row, f"{shown(cell)} is no number. Give a number.")
    for row in np.flatnonzero(np.isinf(values)).tolist():
        fail(row, "it holds infinity. Give a finite number.")
    return values


def _codes(
    categories: tuple[Category, ...], cells: NDArray[Any], fail: _Fail
) -> NDArray[np.float64]:
    codes: dict[object, int] = {category: code for code, category in enumerate(categories)}
    kinds = {isinstance(category, str) for category in categories}

    def code_of(row: int, cell: Any) -> int:
        if cell is None or is_nan(cell):
            return len(categories) + (NONE if cell is None else NOT_A_NUMBER)
        is_plain = isinstance(cell, str | int | float | np.number | np.bool_)
        if not is_plain or (kinds and isinstance(cell, str) not in kinds):
            fail(
                row,
                f"{shown(cell)} has another type than the categories {format_list(categories)}. "
                "Convert the column.",
            )
            return 0
        return codes.get(cell, len(categories) + UNKNOWN)

    return np.array([code_of(row, cell) for row, cell in enumerate(cells.tolist())], np.float64)
