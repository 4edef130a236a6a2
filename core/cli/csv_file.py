"""Reads a CSV file as spreadsheets save it, and writes one that they open as plain text."""

from __future__ import annotations

import csv
import io
import math
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from obliq.cli.files import read_bytes
from obliq.cli.numbers import AmbiguousNumberError, Decimal, decimal_mark, is_number, parse_number
from obliq.errors import InputError
from obliq.formatting import format_bytes
from obliq.plan.encoding import Arrays
from obliq.plan.table import Category, Table
from obliq.runtime import budget
from obliq.runtime.tables.cells import about_cell, shown
from obliq.runtime.tables.rows import Rows, TableFile, find_columns, needed_positions, plain_name

# In a tie the first wins, since a comma may also be a decimal mark.
_DELIMITERS = ";\t|,"
_LINES_TO_SEARCH = 100
# A cell takes about this many times its text in memory.
_GROWTH = 16
_MISSING = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none"})
_TRUTHS = {"true": 1.0, "false": 0.0}
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


class _Record(NamedTuple):
    line: int
    cells: list[str]


class _Layout(NamedTuple):
    delimiter: str
    header: list[str] | None
    # Of the records that are not empty.
    first_row: int


def is_csv(path: Path) -> bool:
    return path.suffix.lower() in (".csv", ".tsv", ".txt")


class CsvFile(TableFile):
    def __init__(self, path: Path, decimal: Decimal | None = None) -> None:
        self._path, self._decimal = path, decimal

    def header(self, width: int) -> list[str] | None:
        return self._by_position(width).header

    def rows(self, table: Table) -> Rows:
        layout = self._by_name(table) if table.names else self._by_position(table.width)
        header = layout.header or [""] * table.width
        places = find_columns(table, header, str(self._path))
        records = list(islice(self._records(layout.delimiter), layout.first_row, None))
        if not records:
            raise InputError(f"{self._path} holds no rows. Give at least one below the header.")

        def place(row: int) -> str:
            return f"Row {row + 1} (line {records[row].line} of {self._path})"

        for row, (_, cells) in enumerate(records):
            if (
                len(cells) < len(_trimmed(header))
                or len(_trimmed(cells)) > len(header)
                or len(cells) <= max(places.values())
            ):
                raise InputError(
                    f"{place(row)} has {len(cells)} cells, and the table {len(header)} columns. "
                    f"Remove that line, or quote each cell that holds {layout.delimiter!r}."
                )
        texts = {position: [x.cells[i] for x in records] for position, i in places.items()}
        return _Parser(table, Rows(len(records), {}, place), texts).rows(
            self._decimal, layout.delimiter
        )

    @cached_property
    def _text(self) -> str:
        limit = budget.default_limit() // _GROWTH
        if self._path.is_file() and self._path.stat().st_size > limit:
            raise InputError(f"{self._path} is over the limit of {format_bytes(limit)}. Split it.")
        try:
            return read_bytes(self._path).decode("utf-8-sig")
        except UnicodeDecodeError as error:
            raise InputError(
                f"{self._path} is not UTF-8 text (byte {error.start}). Save it as CSV in UTF-8."
            ) from error

    def _records(self, delimiter: str, *, strict: bool = True) -> Iterator[_Record]:
        lines = io.StringIO(self._text, newline="")
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
        line = 1
        try:
            for cells in reader:
                if _trimmed(cells):
                    yield _Record(line, cells)
                line = reader.line_num + 1
        except csv.Error as error:
            if strict:
                raise InputError(
                    f"Line {line} of {self._path} is no CSV: {error}. Check its quotes."
                ) from error

    def _start(self, delimiter: str) -> list[list[str]]:
        return [x.cells for x in islice(self._records(delimiter, strict=False), _LINES_TO_SEARCH)]

    def _by_name(self, table: Table) -> _Layout:
        """The header is the line with the most of the model's names. A title may stand above it."""
        wanted = {plain_name((table.names or ())[i]) for i in needed_positions(table)}
        layouts = [
            _Layout(delimiter, [cell.strip() for cell in cells], number + 1)
            for delimiter in _DELIMITERS
            for number, cells in enumerate(self._start(delimiter))
        ]

        def fit(layout: _Layout) -> tuple[int, int]:
            names = _trimmed(layout.header or [])
            found = len(wanted & set(map(plain_name, names)))
            return found, len(names) if found or layout.first_row == 1 else 0

        return max(layouts, key=fit, default=_Layout(",", [], 0))

    def _by_position(self, width: int) -> _Layout:
        """The lines at the top that hold no number are a title and a header."""
        starts = {delimiter: self._start(delimiter) for delimiter in _DELIMITERS}

        def fit(delimiter: str) -> tuple[int, int]:
            lengths = list(map(len, starts[delimiter]))
            return lengths.count(width), 0 if width in lengths else max(lengths, default=0)

        delimiter = max(starts, key=fit)
        start, numbering = starts[delimiter], list(map(str, range(width)))
        above = [x != numbering and any(map(is_number, x)) for x in start]
        count = above.index(True) if True in above else min(len(start), 1)
        header = [cell.strip() for cell in start[count - 1]] if count else []
        if count < len(start) and len(header) != width < len(_trimmed(start[count])):
            header = start[count]  # This makes the error give the number of columns.
        is_header = len(_trimmed(header)) > 1 or len(header) == width == 1
        return _Layout(
            delimiter, _trimmed(header) if is_header and header != numbering else None, count
        )


class _Parser:
    """Gives each cell the type that its column has in the model."""

    def __init__(self, table: Table, rows: Rows, texts: dict[int, list[str]]) -> None:
        self._table, self._rows, self._texts = table, rows, texts
        self._categories: dict[int, list[Category]] = {position: [] for position in texts}
        for column in table.columns:
            self._categories.get(column.position, []).extend(column.categories or ())

    def rows(self, decimal: Decimal | None, delimiter: str) -> Rows:
        numeric = [
            i for i, own in self._categories.items() if not any(isinstance(x, str) for x in own)
        ]
        try:
            mark = decimal or decimal_mark({x for i in numeric for x in self._texts[i]}, delimiter)
        except AmbiguousNumberError as error:
            text, cause = error.args
            position = next(i for i in numeric if text in self._texts[i])
            raise self._error(position, text, cause) from None
        cells = {}
        for position, texts in self._texts.items():
            parse = self._number if position in numeric else self._category
            values = {text: parse(position, text, mark) for text in dict.fromkeys(texts)}
            cells[position] = np.array(
                [values[x] for x in texts], float if position in numeric else object
            )
        return replace(self._rows, cells=cells)

    def _number(self, position: int, text: str, mark: Decimal) -> Any:
        word = text.strip().lower()
        if word in _MISSING or word in _TRUTHS:
            return _TRUTHS.get(word, math.nan)
        if (value := parse_number(text, mark)) is None:
            raise self._error(
                position,
                text,
                f"is no number with {mark!r} as its decimal mark. Give a plain number",
            )
        return value

    def _category(self, position: int, text: str, mark: Decimal) -> Any:
        known = {str(x): x for x in self._categories[position]}
        if (own := known.get(text, known.get(text.strip()))) is not None:
            return own
        if text.strip().lower() in _MISSING:
            return math.nan
        # The model might take it for an unknown category, and say nothing.
        if alike := [name for name in known if _is_respelled(text, name, mark)]:
            raise self._error(
                position, text, f"is no category, but {shown(alike[0])} is. Write it so"
            )
        return text

    def _error(self, position: int, text: str, cause: str) -> InputError:
        row = self._texts[position].index(text)
        return InputError(
            about_cell(self._table, self._rows, row, position, f"{shown(text)} {cause}.")
        )


def _is_respelled(text: str, name: str, mark: Decimal) -> bool:
    """Spreadsheets change the case of TRUE, and drop the zeros before 007."""
    letters = [unicodedata.normalize("NFKC", x).casefold().split() for x in (text, name)]
    number = parse_number(text, mark)
    return letters[0] == letters[1] or (number is not None and number == parse_number(name, "."))


def _trimmed(cells: list[str]) -> list[str]:
    filled = [place for place, cell in enumerate(cells) if cell.strip()]
    return cells[: filled[-1] + 1] if filled else []


def write_csv(file: BinaryIO, table: Table | None, outputs: Arrays) -> None:
    """Write a line for each row. The outputs must share their first axis."""
    header: list[str] = []
    columns: list[Sequence[Any]] = []
    for name, array in outputs.items():
        own = array.reshape(len(array), -1).T
        suffixes: Sequence[object] = range(len(own))
        if table and name == table.probabilities:
            name, suffixes, own = "probability", table.classes or suffixes, own.clip(0, 1)
        elif table and name == table.prediction:
            name = "prediction"
        header += [name] if len(own) == 1 else [f"{name}_{suffix}" for suffix in suffixes]
        columns += list(own)
    text = io.TextIOWrapper(file, "utf-8", "backslashreplace", newline="")
    csv.writer(text).writerows(
        [*map(_as_text, row)] for row in (header, *zip(*columns, strict=True))
    )
    text.detach()


def _as_text(cell: Any) -> str:
    """A spreadsheet would run a text that starts like a formula."""
    is_risky = isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_STARTS)
    return f"'{cell}" if is_risky and parse_number(cell, ".") is None else str(cell)
