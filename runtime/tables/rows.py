"""Finds the model's columns in what the user gives: a DataFrame, arrays or a file's header."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from obliq.errors import InputError
from obliq.formatting import format_list, printable
from obliq.plan.table import Table


@dataclass(frozen=True)
class Rows:
    count: int
    # By the model's own positions. Those that it does not read may be absent.
    cells: Mapping[int, NDArray[Any]]
    # Says where a row is, for an error.
    place: Callable[[int], str] = "Row {}".format


class TableFile(ABC):
    """Text whose cells can be read only once the model says what each column holds."""

    @abstractmethod
    def header(self, width: int) -> list[str] | None:
        """The names above that many columns, if it has any."""

    @abstractmethod
    def rows(self, table: Table) -> Rows: ...


def is_table(given: Any) -> bool:
    return is_frame(given) or isinstance(given, TableFile)


def is_frame(given: Any) -> bool:
    return hasattr(given, "columns") and hasattr(given, "dtypes")


def needed_positions(table: Table) -> list[int]:
    read = table.columns_read
    checked = [c for number, c in enumerate(table.columns) if number in read or c.accepted]
    return sorted({column.position for column in checked})


def plain_name(name: object) -> str:
    """Exporters replace what is no letter or digit, and spreadsheets change the case."""
    return re.sub(r"[\W_]+", "_", str(name).strip().casefold()).strip("_")


def find_columns(table: Table, header: Sequence[object], where: str) -> dict[int, int]:
    """Return the place in the header of each column that the model reads."""
    if table.names is None:
        if len(header) != table.width:
            raise InputError(
                f"{where} has {len(header)} columns. The model knows its {table.width} by position "
                "alone, so give exactly those, in its order."
            )
        return {position: position for position in needed_positions(table)}
    places: dict[str, list[int]] = {}
    for place, name in enumerate(header):
        places.setdefault(plain_name(name), []).append(place)
    found: dict[int, int] = {}
    missing: list[str] = []
    for position in needed_positions(table):
        name = table.names[position]
        alike = places.get(plain_name(name), [])
        others = [place for place in alike if str(header[place]) not in table.names]
        matches = [place for place in alike if str(header[place]) == name] or others
        if len(matches) > 1:
            raise InputError(
                printable(f"{where} has {len(matches)} columns named {name!r}. Keep one.")
            )
        found |= {position: matches[0]} if matches else {}
        missing += [] if matches else [name]
    if missing:
        raise InputError(
            printable(
                f"{where} lacks the column{'s' * (len(missing) > 1)} {format_list(missing)}. It "
                f"has {format_list(list(map(str, header)))}. Add or rename them."
            )
        )
    return found


def rows_of(table: Table, given: Any) -> Rows:
    """Read a DataFrame or a dict of columns by name, and an array by position."""
    if isinstance(given, TableFile):
        return given.rows(table)
    if isinstance(given, Mapping) or is_frame(given):
        header = list(given.columns if is_frame(given) else given)
        is_numbered = header == list(range(table.width))
        if is_numbered and set(table.names or ()) != set(map(str, header)):
            return _side_by_side({place: _array(given[place]) for place in header})
        places = find_columns(table, header, "The table")
        return _side_by_side({position: _array(given[header[i]]) for position, i in places.items()})
    array = _array(given)
    if array.ndim != 2 or array.shape[1] != table.width:
        raise InputError(
            f"The rows have the shape {array.shape}, but the model takes {table.width} columns. "
            f"Give a DataFrame, or a dense array of the shape (rows, {table.width})."
        )
    return _side_by_side(dict(enumerate(array.T)))


def rows_of_tensors(table: Table, tensors: Mapping[str, Any]) -> Rows:
    """Read the model's own inputs, by their names."""
    if len(table.tensors) == 1 and table.tensors[0].width:
        return rows_of(table, tensors[table.tensors[0].name])
    columns: list[NDArray[Any]] = []
    for tensor in table.tensors:
        array = _array(tensors[tensor.name])
        if array.ndim not in (1, 2) or (array.shape[1:] or (1,)) != (tensor.width or 1,):
            raise InputError(
                f"Input {tensor.name!r} has the shape {array.shape}, and takes "
                f"(rows, {tensor.width or 1}). Reshape it."
            )
        columns += list(array.T) if array.ndim == 2 else [array]
    return _side_by_side(dict(enumerate(columns)))


def _array(given: Any) -> NDArray[Any]:
    if hasattr(given, "detach"):
        given = given.detach().cpu().double()
    try:
        # NumPy would turn the numbers of a mixed list into strings.
        return np.asarray(given, object if isinstance(given, list | tuple) else None)
    except (TypeError, ValueError) as error:
        raise InputError(f"The rows are no table: {error}") from error


def _side_by_side(cells: Mapping[int, NDArray[Any]]) -> Rows:
    shapes = {column.shape for column in cells.values()}
    if len(shapes) != 1 or len(shape := shapes.pop()) != 1 or not shape[0]:
        raise InputError("Give at least one row, with one cell in each column.")
    return Rows(shape[0], cells)
