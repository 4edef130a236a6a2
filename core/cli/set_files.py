"""Reads the files of `obliq psi`: lines of keys, and CSV files of keys with their rows."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, starmap, zip_longest
from pathlib import Path
from typing import NoReturn, TypeVar

import numpy as np
from numpy.typing import NDArray
from obliq.cli.csv_file import DELIMITERS, Record, holds_values, is_filled, read_records, trimmed
from obliq.cli.files import read_bytes, stream_texts
from obliq.compiler.sets.members import Members, TwoRowsError, gather
from obliq.compiler.sets.rows import MAX_ROW_BYTES, row_bytes, to_entries
from obliq.errors import InputError
from obliq.formatting import format_list
from obliq.hashing import digests
from obliq.runtime.tables.cells import shown

_T = TypeVar("_T")

_LINES_AT_ONCE = 1 << 13
_LINES_TO_SEARCH = 100
_DIGITS = re.compile(r"\d+")
_HEADER_CURE = "Start the file with a line that names the key and each column, and no title."


def read_set(file: Path, limit: int) -> dict[str, str]:
    """Each distinct item, with the line that first has it."""
    items: dict[str, str] = {}
    for line in stream_texts(file):
        items.setdefault(_item(line), line)
        if len(items) > limit:
            raise InputError(
                f"{file} has at least {len(items):,} distinct lines, and the limit is {limit:,}. "
                "Split it into several files."
            )
    return items


def read_keys(file: Path) -> Members:
    """The hashes of the distinct items. No more than a few thousand lines are held as text."""
    pieces = _in_pieces(map(_item, stream_texts(file)))
    return gather((Members.without_rows(digests(piece)) for piece in pieces), str(file))


def _item(text: str) -> str:
    """An accent may be spelled two ways."""
    return unicodedata.normalize("NFC", text)


def _in_pieces(values: Iterable[_T]) -> Iterator[list[_T]]:
    stream = iter(values)
    return iter(lambda: list(islice(stream, _LINES_AT_ONCE)), [])


class LabelFile:
    """A CSV file with a header. A key is read like a line of a set, and other cells as they are."""

    def __init__(self, path: Path) -> None:
        self._path = path
        # A pipe can be read only once.
        self._content = None if path.is_file() else read_bytes(path)
        self._delimiter = self._find_delimiter()
        header = next(self._records(self._delimiter), Record(1, []))
        self.names = tuple(map(_bare, trimmed(header.cells)))
        self._check_names(header.line)

    def members(self) -> Members:
        pieces = (
            Members(digests(key for _, key, _ in piece), to_entries([row for *_, row in piece]))
            for piece in _in_pieces(self._rows())
        )
        try:
            return gather(pieces, str(self._path))
        except TwoRowsError as error:
            (first, key, row), *others = self.rows_with(error.key)
            second = next((line for line, _, other in others if other != row), first)
            raise InputError(
                f"The key {shown(key)} is repeated with two different rows, in lines {first} and "
                f"{second} of {self._path}. Keep one of them."
            ) from None

    def rows_with(self, hashed: NDArray[np.int16]) -> Iterator[tuple[int, str, bytes]]:
        """Read the file again, for the rows of the key with that hash."""
        for piece in _in_pieces(self._rows()):
            is_own = (digests(key for _, key, _ in piece) == hashed).all(1)
            yield from (piece[place] for place in np.flatnonzero(is_own))

    def _rows(self) -> Iterator[tuple[int, str, bytes]]:
        """Each one's line, key and bytes."""
        width, count = len(self.names), 0
        for line, cells in self._records(self._delimiter):
            key = _item(_bare(cells[0]))
            # Joined files have their header several times.
            if key == _item(self.names[0]) and self._is_header(cells):
                continue
            if len(cells) < width or is_filled(cells[width:]):
                self._refuse(
                    line,
                    f"has {len(cells)} cells, and the header {width}. Remove that line, or quote "
                    f"each cell that holds {self._delimiter!r}, with no space before the quote.",
                )
            if not key or "\n" in key or "\r" in key:
                self._refuse(
                    line, "has no key, or one with a line break. Give it one line of text."
                )
            if len(row := row_bytes(cells[1:width])) > MAX_ROW_BYTES:
                self._refuse(
                    line,
                    f"has a row of {len(row):,} bytes, and the limit is {MAX_ROW_BYTES:,}. Shorten "
                    "it, or drop a column.",
                )
            count += 1
            yield line, key, row
        if not count:
            raise InputError(f"{self._path} holds no rows. Give at least one below the header.")

    def _records(self, delimiter: str, *, strict: bool = True) -> Iterator[Record]:
        """Leave out empty rows, Excel's line that names the delimiter, and the Ctrl-Z of DOS."""
        records = read_records(self._path, self._content, delimiter, strict=strict, exact=True)
        for record in records:
            text = delimiter.join(record.cells) if record.line == 1 else ""
            is_hint = text[:-1] == "sep=" and text[-1] in DELIMITERS
            if is_filled(record.cells) and not is_hint and record.cells != ["\x1a"]:
                yield record

    def _find_delimiter(self) -> str:
        """The one that cuts the first lines into equal numbers of cells."""
        widths = {
            own: [len(x.cells) for x in islice(self._records(own, strict=False), _LINES_TO_SEARCH)]
            for own in DELIMITERS
        }
        even = [own for own, x in widths.items() if len(set(x)) == 1 and x[0] > 1]
        if len(even) > 1:
            raise InputError(
                f"The columns of {self._path} may be separated by {even[0]!r} or by {even[1]!r}. "
                "Take the other sign out of the header."
            )
        return even[0] if even else max(widths, key=lambda own: widths[own][:1])

    def _check_names(self, line: int) -> None:
        """Every client sees the names, so a first row must not be taken for them."""
        names = self.names
        if len(names) < 2:
            self._refuse(line, f"does not have the two columns that --labels needs. {_HEADER_CURE}")
        if "" in names:
            self._refuse(
                line, f"has no name for column {names.index('') + 1}. Name or remove that column."
            )
        if len(set(names)) < len(names):
            self._refuse(line, f"has a name twice, in {format_list(names)}. Rename a column.")
        start = islice(self._records(self._delimiter), _LINES_TO_SEARCH)
        rows = [list(map(_bare, x.cells)) for x in start if not self._is_header(x.cells)]
        columns = zip(names, zip_longest(*rows, fillvalue=""), strict=False)
        if (
            holds_values(list(names), {})
            or "@" in "".join(names)
            or any(starmap(_is_like, columns))
        ):
            self._refuse(
                line,
                f"may be a header or a row. {_HEADER_CURE} As names, use words that are unlike the "
                "cells below them.",
            )

    def _is_header(self, cells: list[str]) -> bool:
        return tuple(map(_bare, trimmed(cells))) == self.names

    def _refuse(self, line: int, fault: str) -> NoReturn:
        raise InputError(f"Line {line} of {self._path} {fault}")


def _is_like(name: str, cells: Sequence[str]) -> bool:
    """Whether a cell is the name but for its numbers, or all are codes of the name's length."""
    if _DIGITS.sub("0", name) in {_DIGITS.sub("0", cell) for cell in cells}:
        return True
    return all(len(text) == len(name) and _DIGITS.search(text) for text in (name, *cells))


def _bare(cell: str) -> str:
    return cell.replace("\ufeff", "").strip()
