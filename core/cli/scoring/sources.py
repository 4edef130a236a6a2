"""The file to score, as chunks of rows."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
from obliq.cli.csv_file import CsvFile
from obliq.cli.lines import read_lines
from obliq.cli.numbers import Decimal
from obliq.cli.scoring.parquet_file import ParquetFile, is_parquet
from obliq.cli.terminal import say
from obliq.errors import InputError
from obliq.runtime.scoring.table_method import TableMethod
from obliq.runtime.scoring.text_method import TextMethod
from obliq.runtime.tables.cells import Faults
from obliq.runtime.tables.rows import Rows

Chunk = tuple[Rows, Faults]
# Takes the first row to read, and the rows of a chunk.
_Read = Callable[[int, int], Iterator[Chunk]]
# A file of one column shows no delimiter. Its writer most likely quoted the texts with commas.
_TEXT_DELIMITERS = ",;\t|"


@dataclass(frozen=True)
class Source:
    """It can be pickled, so that another process of this machine can read it."""

    path: Path
    count: int
    # Changes with the file's content, and with the way that it is read.
    digest: str
    read: _Read
    stamp: tuple[int, int]

    def chunks(self, start: int, size: int) -> Iterator[Chunk]:
        for chunk in self.read(start, size):
            self.require_unchanged()
            yield chunk
        self.require_unchanged()

    def require_unchanged(self) -> None:
        if _stamp(self.path) != self.stamp:
            raise InputError(f"{self.path} changed while it was scored. Score a finished file.")


def require_file(path: Path) -> None:
    if not path.is_file():
        cause = "it is no plain file" if path.exists() or str(path) == "-" else "it does not exist"
        raise InputError(f"Cannot read {path}: {cause}. Give a file that can be read again.")


def open_source(path: Path, method: TableMethod | TextMethod, decimal: Decimal | None) -> Source:
    """Read the file through once, so that a fault of the whole file costs no query."""
    path = path.absolute()
    stamp = _stamp(path)
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    read: _Read
    if is_parquet(path):
        parquet = ParquetFile(path)
        table = method.table(parquet.header) if isinstance(method, TextMethod) else method.table
        count, form, read = parquet.survey(table), "parquet", partial(parquet.chunks, table)
    elif isinstance(method, TableMethod):
        csv = CsvFile(path, decimal)
        count, mark = csv.survey(method.table)
        form, read = mark, partial(csv.chunks, method.table, mark)
    elif path.suffix.lower() in (".csv", ".tsv"):
        delimiters = "\t" if path.suffix.lower() == ".tsv" else _TEXT_DELIMITERS
        csv = CsvFile(path, delimiters=delimiters)
        table = method.table(csv.names(method.table()))
        count, form, read = csv.survey(table)[0], delimiters, partial(csv.texts, table)
    else:
        tabs = Counter("\t" in line.strip() for line in read_lines(path))
        count, form, read = tabs.total(), "lines", partial(_lines, path, method.needs_pairs)
        if method.takes_pairs and not method.needs_pairs and tabs[True] > tabs[False]:
            say(
                f"warning: Most lines of {path} have a tab, and each is scored as one text. For "
                "pairs, give a CSV file with the columns text and text_pair."
            )
    if not count:
        raise InputError(f"{path} holds no rows. Give at least one.")
    return Source(path, count, f"{digest} {form}", read, stamp)


def _lines(path: Path, are_pairs: bool, start: int, size: int) -> Iterator[Chunk]:
    """A blank line is a row too, so that each answer has its line's number."""
    lines = islice(read_lines(path), start, None)
    while piece := [line.lstrip("\ufeff") for line in islice(lines, size)]:
        parts = [line.partition("\t") if are_pairs else (line, "", "") for line in piece]
        texts, _, pairs = (
            np.array([x.strip() for x in own], object) for own in zip(*parts, strict=True)
        )
        cells = {0: texts, 1: pairs}
        yield Rows(len(piece), cells, partial(_line_number, start)), {}
        start += len(piece)


def _line_number(start: int, row: int) -> str:
    return f"Line {start + row + 1}"


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns
