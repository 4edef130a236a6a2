"""Reads text and array files as people save them, and writes results."""

from __future__ import annotations

import codecs
import math
import os
import sys
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager, nullcontext
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import IO, Any, BinaryIO

import numpy as np
from obliq.cli.lines import LONGEST_LINE
from obliq.errors import InputError
from obliq.formatting import format_bytes
from obliq.plan.encoding import Arrays
from obliq.runtime import budget

Shape = tuple[int, ...]

# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = (
    ((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"),
    ((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),
)
_PIECE_BYTES = 1 << 20
_ARRAY_MAGICS = (b"\x93NUMPY", b"PK")


def read_texts(path: Path) -> list[str]:
    """One text for each line that is not blank. `-` is standard input."""
    return list(stream_texts(path))


def stream_texts(path: Path) -> Iterator[str]:
    """As `read_texts`, without holding the file."""
    rest, is_empty = "", True
    for text, is_last in _decoded(path):
        if "\0" in text:
            raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8, with one text a line.")
        # Joined files have marks in the middle, and DOS tools end a file with Ctrl-Z.
        *lines, rest = (rest + text.replace("\ufeff", "").replace("\r", "\n")).split("\n")
        if len(rest) > LONGEST_LINE:
            raise InputError(
                f"A line of {path} has over {LONGEST_LINE:,} characters, which is the limit. Give "
                "one text a line."
            )
        lines += [rest.removesuffix("\x1a")] if is_last else []
        texts = list(filter(None, map(str.strip, lines)))
        is_empty = is_empty and not texts
        yield from texts
    if is_empty:
        raise InputError(f"{path} holds no text. Give one text a line.")


def _decoded(path: Path) -> Iterator[tuple[str, bool]]:
    """The text in pieces, each with whether it is the last."""
    with _opened(path) as file:
        data = file.read(_PIECE_BYTES)
        encoding = next((name for marks, name in _MARKS if data.startswith(marks)), "utf-8")
        decoder, line = codecs.getincrementaldecoder(encoding)(), 1
        try:
            while data:
                yield decoder.decode(data), False
                line += data.count(b"\n")
                data = file.read(_PIECE_BYTES)
            yield decoder.decode(b"", final=True), True
        except UnicodeDecodeError as error:
            line += error.object.count(b"\n", 0, error.start)
            raise InputError(
                f"Line {line} of {path} is not valid {encoding.upper()}. Save the file as UTF-8."
            ) from error


def holds_arrays(path: Path) -> bool:
    """By its name, or else by its content. Standard input counts as arrays."""
    if path.suffix.lower() in (".npz", ".npy") or str(path) == "-":
        return True
    return path.is_file() and zipfile.is_zipfile(path)


def read_arrays(
    path: Path,
    names: Sequence[str],
    optional: Set[str] = frozenset(),
    check: Callable[[Mapping[str, Shape]], object] = lambda shapes: None,
) -> Arrays:
    """Arrays by name. Those that were saved without names get `names` in order.

    `check` sees the shapes in the headers, so that it can refuse them before any is unpacked.
    """
    data = read_bytes(path)
    if not data.startswith(_ARRAY_MAGICS):
        raise InputError(f"{path} is no NumPy file. Save the inputs with numpy.savez, by name.")
    with _decoding(path):
        members = _members(data)
        headers = {key: _header(open_member()) for key, open_member in members.items()}
    if not headers:
        raise InputError(f"{path} holds no NumPy arrays. Save the inputs with numpy.savez.")
    keys = _keys_by_name(path, list(headers), names, optional)
    check({name: headers[key][0] for name, key in keys.items()})
    size = sum(math.prod(shape) * dtype.itemsize for shape, dtype in headers.values())
    if size > budget.default_limit():
        raise InputError(
            f"{path} unpacks to {format_bytes(size)}, which is over half of the memory. Split it."
        )
    with _decoding(path):
        return {name: np.lib.format.read_array(members[key]()) for name, key in keys.items()}


def _members(data: bytes) -> dict[str, Callable[[], IO[bytes]]]:
    if not data.startswith(b"PK"):
        return {"arr_0": partial(BytesIO, data)}
    archive = zipfile.ZipFile(BytesIO(data))
    return {name.removesuffix(".npy"): partial(archive.open, name) for name in archive.namelist()}


def _header(file: IO[bytes]) -> tuple[Shape, np.dtype[Any]]:
    formats = np.lib.format
    is_first = formats.read_magic(file) == (1, 0)
    shape, _, dtype = (
        formats.read_array_header_1_0 if is_first else formats.read_array_header_2_0
    )(file)
    if min(shape, default=0) < 0:
        raise ValueError("an axis has a negative length")
    return shape, dtype


@contextmanager
def _decoding(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # NumPy passes on the errors of zipfile, zlib and ast.
        raise InputError(
            f"{path} is damaged, or holds Python objects or no NumPy arrays ({error}). Save plain "
            "arrays with numpy.savez."
        ) from error


def _keys_by_name(
    path: Path, keys: Sequence[str], names: Sequence[str], optional: Set[str]
) -> dict[str, str]:
    unnamed = [f"arr_{index}" for index in range(len(keys))]
    if set(keys) != set(unnamed) or set(keys) == set(names):
        return {key: key for key in keys}
    if len(keys) < len(names):
        names = [name for name in names if name not in optional]
    if len(keys) != len(names):
        raise InputError(
            f"{path} holds {len(keys)} unnamed array(s), but the model's inputs are "
            f"{', '.join(map(repr, names))}. Save one for each with numpy.savez, by name."
        )
    return dict(zip(names, unnamed, strict=True))


def write_arrays(file: BinaryIO, arrays: Arrays) -> None:
    # numpy.savez would take an output named "file" for its own argument.
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(
                    member,
                    array.astype(str) if array.dtype == object else array,
                    allow_pickle=False,
                )


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes `path`'s place once it is whole. A bad path fails before any work."""
    special = path.exists() and not path.is_file()
    target = path.resolve()
    draft = path if special else target.with_name(f".{target.name[:200]}.{os.getpid()}")
    try:
        with draft.open("wb") as file:
            yield file
        if not special:
            draft.replace(target)
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror}. Free some space or choose another path."
        ) from error
    finally:
        if not special and draft.exists():
            draft.unlink()


def read_bytes(path: Path) -> bytes:
    with _opened(path) as file:
        return file.read()


@contextmanager
def _opened(path: Path) -> Iterator[BinaryIO]:
    try:
        with nullcontext(sys.stdin.buffer) if str(path) == "-" else path.open("rb") as file:
            yield file
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
