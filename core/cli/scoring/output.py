"""The file of answers, and the journal that lets a stopped run go on.

The journal is a hidden file beside the output. Its first line names the input and the model. Then
it has the length and the checksum of each row, which reach the disk before the row does. So each
row of the output can be recognised as this run's, wherever the run was stopped.
"""

from __future__ import annotations

import fcntl
import json
import os
import struct
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import BinaryIO

from obliq.cli.csv_file import csv_lines
from obliq.errors import InputError
from obliq.runtime.scoring.scorer import Scored

_MAGIC = b"obliq score 1 "
_ENTRY = struct.Struct("<II")
_LONGEST_LINE = 1 << 16
# `error` is the last column.
_END_OF_A_GOOD_ROW = b",\r\n"
_OTHER_FORMATS = (".parquet", ".pq", ".npz", ".json", ".jsonl", ".xlsx", ".gz")
_CURE = "Give another output (-o), or delete that one to start anew."


@dataclass(frozen=True)
class Run:
    """What must be the same for a run to go on."""

    input: str
    model: str
    rows: int


def require_csv_path(path: Path) -> None:
    if path.suffix.lower() in _OTHER_FORMATS:
        raise InputError(f"The answers are written as CSV, so name {path} with .csv.")
    if str(path) == "-" or (path.exists() and not path.is_file()):
        raise InputError(f"{path} is no plain file, so a run could not go on in it. Name a file.")


class Output:
    """`done` counts the rows of answers in the file, and `failed` those with an error."""

    def __init__(self, path: Path, file: BinaryIO, journal: BinaryIO) -> None:
        self._path, self._file, self._journal = path, file, journal
        self.done = self.failed = 0

    def add(self, scored: Scored) -> None:
        answers = zip(*scored.columns.values(), scored.errors, strict=True)
        blank = [None] * len(scored.columns)
        self._append(csv_lines([*blank, row[-1]] if row[-1] else row for row in answers))
        self.done += len(scored.errors)
        self.failed += sum(map(bool, scored.errors))

    def begin(self, run: Run, header: Sequence[str]) -> None:
        """Start the file, or keep its whole rows if they are those of the same run."""
        (heading,) = csv_lines([header])
        self._journal.seek(0)
        self._file.seek(0)
        first = self._journal.readline(_LONGEST_LINE)
        if not _MAGIC.startswith(first[: len(_MAGIC)]):
            raise InputError(f"{self._journal.name} is in the way. Move it, or give another -o.")
        start = self._file.read(len(heading))
        if start:
            self._require_same(run, first)
        if start == heading:
            self._keep_whole_rows(run)
        elif heading.startswith(start):
            self._file.truncate(0)
            self._journal.truncate(0)
            _write(self._journal, _MAGIC + json.dumps(asdict(run)).encode() + b"\n")
            _write(self._file, heading)
        else:
            raise self._changed()

    def _append(self, rows: Iterable[bytes]) -> None:
        lines = list(rows)
        _write(self._journal, b"".join(_ENTRY.pack(len(x), zlib.crc32(x)) for x in lines))
        _write(self._file, b"".join(lines))

    def _require_same(self, run: Run, first_line: bytes) -> None:
        try:
            earlier = Run(**json.loads(first_line.removeprefix(_MAGIC)))
        except (ValueError, TypeError):
            raise _foreign(self._path) from None
        if earlier.input != run.input:
            raise InputError(
                f"{self._path} holds the answers for another input: the file, or its --decimal, "
                f"has changed. {_CURE}"
            )
        if earlier != run:
            raise InputError(f"{self._path} holds the answers of another model. {_CURE}")

    def _keep_whole_rows(self, run: Run) -> None:
        end, entries = self._file.tell(), self._journal.tell()
        while len(entry := self._journal.read(_ENTRY.size)) == _ENTRY.size:
            length, checksum = _ENTRY.unpack(entry)
            line = self._file.read(length)
            if len(line) < length:
                break
            if zlib.crc32(line) != checksum:
                raise self._changed()
            end += length
            self.done += 1
            self.failed += not line.endswith(_END_OF_A_GOOD_ROW)
        self._file.seek(end)
        rest = self._file.read(_LONGEST_LINE)
        # A run that was cut off leaves a part of one row. Anything more is someone else's.
        has_line_end = any(b"\n" in unquoted for unquoted in rest.split(b'"')[::2])
        if has_line_end or (rest and self.done >= run.rows):
            raise self._changed()
        self._file.truncate(end)
        self._journal.truncate(entries + self.done * _ENTRY.size)

    def _changed(self) -> InputError:
        return InputError(f"{self._path} was changed after `obliq score` wrote it. {_CURE}")


@contextmanager
def open_output(path: Path, run: Run, header: Sequence[str]) -> Iterator[Output]:
    target = path.resolve()
    journal_path = target.with_name(f".{target.name}.journal")
    if target.exists() and target.stat().st_size and not journal_path.exists():
        raise _foreign(path)
    with _opened(target) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"Another run is writing {path}. Wait for it, or stop it.") from None
        with _opened(journal_path) as journal:
            output = Output(path, file, journal)
            output.begin(run, header)
            yield output


def _foreign(path: Path) -> InputError:
    return InputError(f"{path} exists, and no journal says that `obliq score` wrote it. {_CURE}")


def _opened(path: Path) -> BinaryIO:
    try:
        return path.open("a+b")
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another path.") from error


def _write(file: BinaryIO, data: bytes) -> None:
    try:
        # The file's own buffer would fail on a full disk once more, when it is closed.
        while data:
            data = data[os.write(file.fileno(), data) :]
        os.fsync(file.fileno())
    except OSError as error:
        raise InputError(
            f"Cannot write {file.name}: {error.strerror}. Free some space, and run the command "
            "again to go on."
        ) from error
