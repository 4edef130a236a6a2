"""Reads a text file of any size, one line at a time."""

from __future__ import annotations

import io
from collections.abc import Iterator
from pathlib import Path

from obliq.errors import InputError

# In characters. It keeps a file without line ends from filling the memory.
LONGEST_LINE = 1 << 24
_BYTES_SHOWN = 20


def read_lines(path: Path, content: bytes | None = None) -> Iterator[str]:
    """Each line keeps its end. `content` stands in for a file that cannot be read again."""
    try:
        binary = path.open("rb") if content is None else io.BytesIO(content)
        with io.TextIOWrapper(binary, "utf-8-sig", newline="") as file:
            for number, line in enumerate(iter(lambda: file.readline(LONGEST_LINE + 1), ""), 1):
                if len(line) > LONGEST_LINE:
                    raise InputError(
                        f"Line {number} of {path} has over {LONGEST_LINE:,} characters, which is "
                        "the limit. Check that the file is text, or split that line."
                    )
                # UTF-16 without a byte order mark is valid UTF-8, with zero bytes throughout.
                if number == 1 and "\0" in line:
                    raise InputError(
                        f"{path} is not UTF-8 text: it has zero bytes. Save it in UTF-8."
                    )
                yield line
    except UnicodeDecodeError as error:
        near = error.object[max(0, error.start - _BYTES_SHOWN) : error.end + _BYTES_SHOWN]
        raise InputError(f"{path} is not UTF-8 text, at {near!r}. Save it in UTF-8.") from error
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
