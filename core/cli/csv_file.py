"""Reads a CSV file as spreadsheets save it, and writes one that they open as plain text."""

from __future__ import annotations

import csv
import io
import math
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray
from obliq.cli.files import read_bytes
from obliq.cli.lines import LONGEST_LINE, read_lines
from obliq.cli.numbers import AmbiguousNumberError, Decimal, MarkFinder, is_number, parse_number
from obliq.errors import InputError
from obliq.formatting import format_bytes, printable
from obliq.plan.encoding import Arrays
from obliq.plan.table import Category, Table
from obliq.runtime import budget
from obliq.runtime.scoring.columns import named_columns
from obliq.runtime.tables.cells import Faults, about_cell, report, shown
from obliq.runtime.tables.rows import Rows, TableFile, find_columns, needed_positions, plain_name

# In a tie the first wins, since a comma may also be a decimal mark.
DELIMITERS = ";\t|,"
_LINES_TO_SEARCH = 100
# A row of measurements may well be 0, 1, 2. A longer count is a header.
_WIDEST_CHANCE_NUMBERING = 3
# A cell takes about this many times its text in memory.
_GROWTH = 16
# Of a file that is streamed, about this many cells are held as text at a time.
_CELLS_AT_ONCE = 1 << 14
_MISSING = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none"})
_TRUTHS = {"true": 1.0, "false": 0.0}
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


class Record(NamedTuple):
    line: int
    cells: list[str]


class _Layout(NamedTuple):
    delimiter: str
    header: list[str] | None
    # Of the records that are not empty.
    first_row: int


class _BadCellError(Exception):
    """What is wrong with a cell's text."""


def is_csv(path: Path) -> bool:
    return path.suffix.lower() in (".csv", ".tsv", ".txt")


def read_records(
    path: Path, content: bytes | None, delimiter: str, *, strict: bool, exact: bool = False
) -> Iterator[Record]:
    """Leave out the lines that hold nothing at all. With `exact`, cells keep their first spaces."""
    csv.field_size_limit(LONGEST_LINE)
    lines = read_lines(path, content)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=not exact, strict=strict)
    line = 1
    try:
        for cells in reader:
            if cells:
                yield Record(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise InputError(
                f"Line {line} of {path} is no CSV: {error}. Check its quotes."
            ) from error


class CsvFile(TableFile):
    def __init__(
        self, path: Path, decimal: Decimal | None = None, delimiters: str = DELIMITERS
    ) -> None:
        self._path, self._decimal, self._delimiters = path, decimal, delimiters

    def header(self, width: int) -> list[str] | None:
        return self._by_position(width, {}).header

    def rows(self, table: Table) -> Rows:
        """Read all rows at once, and stop at the first fault."""
        limit = budget.default_limit() // _GROWTH
        if self._path.is_file() and self._path.stat().st_size > limit:
            raise InputError(
                f"{self._path} is over the limit of {format_bytes(limit)}. Split it, or use "
                "`obliq score`."
            )
        body = self._body(table, f" of {self._path}")
        records = [x for x in self._below_header(body.layout) if is_filled(x.cells)]
        self._require_rows(len(records))
        texts = body.texts(records, 0, None)
        return _parsed(table, texts, self._mark(body, [texts]), None)

    def survey(self, table: Table) -> tuple[int, Decimal]:
        """Count the rows and find the decimal mark, without holding the file."""
        count, fitting, first_fault, body = 0, 0, "", self._body(table, "")

        def pieces() -> Iterator[Rows]:
            nonlocal count, fitting, first_fault
            for texts, faults in self.texts(table, 0, body.rows_at_once):
                count, fitting = count + texts.count, fitting + texts.count - len(faults)
                first_fault = first_fault or next(iter(faults.values()), "")
                yield texts

        mark = self._mark(body, pieces())
        self._require_rows(count)
        if not fitting:
            raise InputError(f"No row of {self._path} fits the model. {first_fault}")
        return count, mark

    def texts(self, table: Table, start: int, size: int) -> Iterator[tuple[Rows, Faults]]:
        """Give the unparsed cells from row `start` on, `size` rows at a time.

        A line of separators alone is a row of missing values here, as in pandas. Dropping it
        would shift all later answers against their rows.
        """
        body = self._body(table, "")
        # A line of spaces is no row, unless one cell is all that a row has.
        lines = self._below_header(body.layout)
        kept = (x for x in lines if len(x.cells) > 1 or body.width == 1 or is_filled(x.cells))
        records = islice(kept, start, None)
        while piece := list(islice(records, size)):
            faults: Faults = {}
            texts = body.texts(piece, start, faults)
            yield texts, faults
            start += texts.count

    def chunks(
        self, table: Table, mark: Decimal, start: int, size: int
    ) -> Iterator[tuple[Rows, Faults]]:
        """As `texts`, with each cell of the type that its column has in the model."""
        step = min(size, self._body(table, "").rows_at_once)
        while size % step:
            step -= 1
        texts = self.texts(table, start, step)
        parsed = ((_parsed(table, x, mark, faults), faults) for x, faults in texts)
        while pieces := list(islice(parsed, size // step)):
            yield _joined(pieces)

    def names(self, table: Table) -> list[str]:
        """The header that fits a table with names best."""
        return self._by_name(table).header or []

    def _require_rows(self, count: int) -> None:
        if not count:
            raise InputError(f"{self._path} holds no rows. Give at least one below the header.")

    def _body(self, table: Table, of_file: str) -> _Body:
        if table.names:
            layout = self._by_name(table)
        else:
            layout = self._by_position(table.width, _categories(table))
        header = layout.header or [""] * table.width
        return _Body(table, layout, header, find_columns(table, header, str(self._path)), of_file)

    def _mark(self, body: _Body, pieces: Iterable[Rows]) -> Decimal:
        finder, table = MarkFinder(body.layout.delimiter), body.table
        numeric = [i for i, own in _categories(table).items() if _is_numeric(own)]
        for texts in pieces:
            for position in [] if self._decimal else numeric:
                place = partial(about_cell, table, texts, position=position, cause="")
                finder.see(texts.cells[position], place)
        try:
            return self._decimal or finder.mark()
        except AmbiguousNumberError as error:
            where, text, cause = error.args
            raise InputError(printable(f"{where}{shown(text)} {cause}.")) from None

    @cached_property
    def _piped(self) -> bytes | None:
        """A pipe can be read only once, and finding the layout takes several passes."""
        return None if self._path.is_file() else read_bytes(self._path)

    def _records(self, delimiter: str, *, strict: bool = True) -> Iterator[Record]:
        return read_records(self._path, self._piped, delimiter, strict=strict)

    def _below_header(self, layout: _Layout) -> Iterator[Record]:
        records = self._records(layout.delimiter)
        for _ in islice((x for x in records if is_filled(x.cells)), layout.first_row):
            pass
        return records

    def _start(self, delimiter: str) -> list[list[str]]:
        lines = (x.cells for x in self._records(delimiter, strict=False))
        return list(islice(filter(is_filled, lines), _LINES_TO_SEARCH))

    def _by_name(self, table: Table) -> _Layout:
        """The header is the line with the most of the model's names. A title may stand above it."""
        wanted = {plain_name((table.names or ())[i]) for i in needed_positions(table)}
        layouts = [
            _Layout(delimiter, [cell.strip() for cell in cells], number + 1)
            for delimiter in self._delimiters
            for number, cells in enumerate(self._start(delimiter))
        ]

        def fit(layout: _Layout) -> tuple[int, int, int]:
            names = trimmed(layout.header or [])
            return len(wanted & set(map(plain_name, names))), -layout.first_row, len(names)

        return max(layouts, key=fit, default=_Layout(",", [], 0))

    def _by_position(self, width: int, categories: dict[int, list[Category]]) -> _Layout:
        """The rows start at the first line of values, or below the first that names each column."""
        starts = {delimiter: self._start(delimiter) for delimiter in self._delimiters}

        def fit(delimiter: str) -> tuple[int, int]:
            lengths = list(map(len, starts[delimiter]))
            return lengths.count(width), 0 if width in lengths else max(lengths, default=0)

        delimiter = max(starts, key=fit)
        start, numbering = starts[delimiter], list(map(str, range(width)))
        count = min(len(start), 1)
        for number, cells in enumerate(start):
            if cells == numbering:
                self._require_header(cells, start[number + 1 :])
            elif holds_values(cells, categories):
                count = number
                break
            if sum(bool(cell.strip()) for cell in cells) == width:
                count = number + 1
                break
        header = [cell.strip() for cell in start[count - 1]] if count else []
        if count < len(start) and len(header) != width < len(trimmed(start[count])):
            header = start[count]  # This makes the error give the number of columns.
        is_header = len(trimmed(header)) > 1 or len(header) == width == 1
        return _Layout(
            delimiter, trimmed(header) if is_header and header != numbering else None, count
        )

    def _require_header(self, numbering: list[str], below: list[list[str]]) -> None:
        """pandas numbers the columns that have no names, and a row may hold the same numbers."""
        is_whole = all(cell.strip().lstrip("-").isdigit() for cells in below for cell in cells)
        if is_whole or len(numbering) <= _WIDEST_CHANCE_NUMBERING:
            raise InputError(
                f"The line of {self._path} that counts from 0 may be a header or a row. If it is "
                "a header, remove it. If it is a row, put a line of names above it."
            )


@dataclass(frozen=True)
class _Body:
    """The lines below the header, and where the model's columns are in them."""

    table: Table
    layout: _Layout
    header: list[str]
    places: dict[int, int]
    # Follows a line's number in a message.
    of_file: str

    @property
    def width(self) -> int:
        return len(self.header)

    @property
    def rows_at_once(self) -> int:
        return max(1, _CELLS_AT_ONCE // self.width)

    def texts(self, records: list[Record], first: int, faults: Faults | None) -> Rows:
        place = partial(_place, first, np.array([x.line for x in records]), self.of_file)
        least = max(len(trimmed(self.header)), max(self.places.values()) + 1)
        lines = [x.cells for x in records]
        for row, cells in enumerate(lines):
            if len(cells) < least or is_filled(cells[self.width :]):
                message = (
                    f"{place(row)} has {len(cells)} cells, and the table {self.width} columns. "
                    f"Remove that line, or quote each cell that holds {self.layout.delimiter!r}."
                )
                report(faults, row, message)
                lines[row] = [""] * self.width
        texts = {own: np.array([x[i] for x in lines], object) for own, i in self.places.items()}
        return Rows(len(lines), texts, place)


def _place(first: int, lines: NDArray[Any], of_file: str, row: int) -> str:
    return f"Row {first + row + 1} (line {lines[row]}{of_file})"


def _joined(pieces: list[tuple[Rows, Faults]]) -> tuple[Rows, Faults]:
    """All pieces but the last have the same number of rows."""
    parts = [rows for rows, _ in pieces]
    step, places = parts[0].count, [rows.place for rows in parts]
    cells = {i: np.concatenate([rows.cells[i] for rows in parts]) for i in parts[0].cells}
    faults = {i * step + row: x for i, (_, own) in enumerate(pieces) for row, x in own.items()}
    count = sum(rows.count for rows in parts)
    return Rows(count, cells, partial(_place_in_pieces, places, step)), faults


def _place_in_pieces(places: list[Callable[[int], str]], step: int, row: int) -> str:
    return places[row // step](row % step)


def _categories(table: Table) -> dict[int, list[Category]]:
    """For each column that the model reads."""
    categories: dict[int, list[Category]] = {position: [] for position in needed_positions(table)}
    for column in table.columns:
        categories.get(column.position, []).extend(column.categories or ())
    return categories


def _is_numeric(categories: list[Category]) -> bool:
    return not any(isinstance(x, str) for x in categories)


def _parsed(table: Table, texts: Rows, mark: Decimal, faults: Faults | None) -> Rows:
    """Give each cell the type that its column has in the model."""
    cells = {}
    for position, categories in _categories(table).items():
        is_numeric, column = _is_numeric(categories), texts.cells[position].tolist()
        known = {str(x): x for x in categories}
        values: dict[str, Any] = dict.fromkeys(column, math.nan)
        causes = {}
        for text in values:
            try:
                values[text] = _number(text, mark) if is_numeric else _category(text, known, mark)
            except _BadCellError as error:
                causes[text] = f"{shown(text)} {error}."
        for row, text in enumerate(column if causes else ()):
            if text in causes:
                report(faults, row, about_cell(table, texts, row, position, causes[text]))
        cells[position] = np.array([values[x] for x in column], float if is_numeric else object)
    return replace(texts, cells=cells)


def _number(text: str, mark: Decimal) -> float:
    if (value := parse_number(text, mark)) is not None:
        return value
    word = text.strip().lower()
    if word in _MISSING or word in _TRUTHS:
        return _TRUTHS.get(word, math.nan)
    raise _BadCellError(f"is no number with {mark!r} as its decimal mark. Give a plain number")


def _category(text: str, known: dict[str, Category], mark: Decimal) -> Category:
    if (own := known.get(text, known.get(text.strip()))) is not None:
        return own
    if text.strip().lower() in _MISSING:
        return math.nan
    # The model might take it for an unknown category, and say nothing.
    if alike := [name for name in known if _is_respelled(text, name, mark)]:
        raise _BadCellError(f"is no category, but {shown(alike[0])} is. Write it so")
    return text


def _is_respelled(text: str, name: str, mark: Decimal) -> bool:
    """Spreadsheets change the case of TRUE, and drop the zeros before 007."""
    letters = [unicodedata.normalize("NFKC", x).casefold().split() for x in (text, name)]
    number = parse_number(text, mark)
    return letters[0] == letters[1] or (number is not None and number == parse_number(name, "."))


def holds_values(cells: list[str], categories: dict[int, list[Category]]) -> bool:
    words = [cell.strip() for cell in cells]
    return (
        any(map(is_number, words))
        or any(word and word in categories.get(i, ()) for i, word in enumerate(words))
        or all(word.lower() in _MISSING or word.lower() in _TRUTHS for word in words)
    )


def is_filled(cells: list[str]) -> bool:
    return any(map(str.strip, cells))


def trimmed(cells: list[str]) -> list[str]:
    filled = [place for place, cell in enumerate(cells) if cell.strip()]
    return cells[: filled[-1] + 1] if filled else []


def write_csv(file: BinaryIO, table: Table | None, outputs: Arrays) -> None:
    """Write a line for each row. The outputs must share their first axis."""
    columns = named_columns(table, outputs)
    file.writelines(csv_lines([list(columns), *zip(*columns.values(), strict=True)]))


def csv_lines(rows: Iterable[Sequence[Any]]) -> Iterator[bytes]:
    """Give each row by itself, with its line end. None is an empty cell."""
    text = io.StringIO(newline="")
    writer = csv.writer(text)
    for row in rows:
        text.seek(0)
        text.truncate()
        writer.writerow(["" if cell is None else _as_text(cell) for cell in row])
        yield text.getvalue().encode(errors="backslashreplace")


def _as_text(cell: Any) -> str:
    """A spreadsheet would run a text that starts like a formula."""
    is_risky = isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_STARTS)
    return f"'{cell}" if is_risky and parse_number(cell, ".") is None else str(cell)
