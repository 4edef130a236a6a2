"""Reads text and array files as people save them, and writes results."""

from __future__ import annotations

import codecs
import os
import re
import sys
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

import numpy as np
from obliq.errors import InputError
from obliq.plan.encoding import Arrays

# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = (
    ((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"),
    ((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),
)
_ARRAY_MAGICS = (b"\x93NUMPY", b"PK")


def read_texts(path: Path) -> list[str]:
    """One text for each line that is not blank. `-` is standard input."""
    data = _read(path)
    encoding = next((name for marks, name in _MARKS if data.startswith(marks)), "utf-8")
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"Line {line} of {path} is not valid {encoding.upper()}. Save the file as UTF-8."
        ) from error
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8, with one text a line.")
    # Joined files have marks in the middle, and DOS tools end a file with Ctrl-Z.
    lines = re.split(r"[\r\n]+", text.replace("\ufeff", "").removesuffix("\x1a"))
    texts = [line.strip() for line in lines if line.strip()]
    if not texts:
        raise InputError(f"{path} holds no text. Give one text a line.")
    return texts


def read_arrays(path: Path, names: Sequence[str]) -> Arrays:
    """Arrays by name. Those that were saved without names get `names` in order."""
    data = _read(path)
    if not data.startswith(_ARRAY_MAGICS):
        raise InputError(f"{path} is no NumPy file. Save the inputs with numpy.savez, by name.")
    try:
        loaded = np.load(BytesIO(data), allow_pickle=False)
        arrays = {"arr_0": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except Exception as error:  # NumPy passes on the errors of zipfile, zlib and ast.
        raise InputError(
            f"{path} is damaged or holds Python objects ({error}). Save plain arrays with "
            "numpy.savez."
        ) from error
    if not arrays or not all(isinstance(array, np.ndarray) for array in arrays.values()):
        raise InputError(f"{path} holds no NumPy arrays. Save the inputs with numpy.savez.")
    unnamed = [f"arr_{index}" for index in range(len(arrays))]
    if set(arrays) != set(unnamed) or set(arrays) == set(names):
        return arrays
    if len(arrays) != len(names):
        raise InputError(
            f"{path} holds {len(arrays)} unnamed array(s), but the model's inputs are "
            f"{', '.join(map(repr, names))}. Save one for each with numpy.savez, by name."
        )
    return {name: arrays[key] for name, key in zip(names, unnamed, strict=True)}


def write_arrays(file: BinaryIO, arrays: Arrays) -> None:
    # numpy.savez would take an output named "file" for its own argument.
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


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


def _read(path: Path) -> bytes:
    try:
        return sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
