"""Reads a Parquet file of any size."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from obliq.errors import InputError
from obliq.formatting import printable
from obliq.plan.table import Table
from obliq.runtime.tables.cells import Faults
from obliq.runtime.tables.rows import Rows, find_columns

_MAGIC = b"PAR1"
# Without a buffer, pyarrow reads a whole row group, which may be the whole file.
_BUFFER_BYTES = 1 << 16
_ROWS_AT_ONCE = 1024


def is_parquet(path: Path) -> bool:
    """By its name, or else by the mark at both of its ends."""
    if path.suffix.lower() in (".parquet", ".pq"):
        return True
    with path.open("rb") as file:
        if file.read(len(_MAGIC)) != _MAGIC:
            return False
        file.seek(-len(_MAGIC), 2)
        return file.read() == _MAGIC


class ParquetFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        with self._opened() as file:
            schema = file.schema_arrow
            # pandas saves a frame's index as further columns.
            index = (schema.pandas_metadata or {}).get("index_columns", [])
            self.header: list[str] = [name for name in schema.names if name not in index]
            self._count: int = file.metadata.num_rows

    def survey(self, table: Table) -> int:
        """Check the columns, and count the rows."""
        self._names(table)
        return self._count

    def chunks(self, table: Table, start: int, size: int) -> Iterator[tuple[Rows, Faults]]:
        names = self._names(table)
        for piece in self._pieces(list(names.values()), start, size):
            cells = {position: _cells(piece[name]) for position, name in names.items()}
            yield Rows(len(piece), cells, partial(_place, start)), {}
            start += len(piece)

    def _names(self, table: Table) -> dict[int, str]:
        places = find_columns(table, self.header, str(self._path))
        return {position: self.header[place] for position, place in places.items()}

    def _pieces(self, names: list[str], skipped: int, size: int) -> Iterator[Any]:
        """All but the last have `size` rows, wherever the file's row groups end."""
        with self._opened() as file:
            import pyarrow

            held = None
            for batch in file.iter_batches(_ROWS_AT_ONCE, columns=names, use_threads=False):
                fresh = pyarrow.table(batch.slice(min(skipped, len(batch))))
                skipped -= len(batch) - len(fresh)
                held = pyarrow.concat_tables([held, fresh]) if held else fresh
                while len(held) >= size:
                    yield held.slice(0, size)
                    held = held.slice(size)
            if held:
                yield held

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        try:
            import pyarrow.parquet
        except ImportError as error:
            raise InputError(
                f'Reading {self._path} needs pyarrow. Run pip install "obliq[parquet]".'
            ) from error
        try:
            with pyarrow.parquet.ParquetFile(
                self._path, buffer_size=_BUFFER_BYTES, pre_buffer=False
            ) as file:
                yield file
        except (pyarrow.ArrowException, OSError) as error:
            raise InputError(
                printable(f"{self._path} is no Parquet file, or is damaged: {error} Save it again.")
            ) from error


def _cells(column: Any) -> NDArray[Any]:
    """A null becomes NaN, as an empty cell of a CSV file does."""
    from pyarrow import types

    if types.is_floating(column.type) or (types.is_integer(column.type) and not column.null_count):
        return np.asarray(column.to_numpy())
    return np.fromiter((math.nan if x is None else x for x in column.to_pylist()), object)


def _place(start: int, row: int) -> str:
    return f"Row {start + row + 1}"
