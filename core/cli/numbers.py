"""Numbers as people write them, with a point or a comma as the decimal mark."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from typing import Literal

Decimal = Literal[".", ","]


def _pattern(mark: str, other: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?:[{other} '\u2019\xa0\u202f]\d{{3}})+"
    return re.compile(
        rf"([-+\u2212]?)(?=[{mark}]?\d)({grouped}|\d*)(?:[{mark}](\d*))?([eE][-+]?\d+)?", re.ASCII
    )


_PATTERNS: dict[Decimal, re.Pattern[str]] = {".": _pattern(".", ","), ",": _pattern(",", ".")}


# Most cells look like this, and `float` reads them several times faster than the patterns do.
_PLAIN = re.compile(r"-?\d+(?:\.\d*)?", re.ASCII)


class AmbiguousNumberError(Exception):
    """Where a cell is, its text, and why the file does not settle its value."""


def parse_number(text: str, mark: Decimal) -> float | None:
    if mark == "." and _PLAIN.fullmatch(text):
        return float(text)
    if not (match := _PATTERNS[mark].fullmatch(text.strip())):
        return None
    sign, whole, fraction, exponent = match.groups("")
    size = float(f"0{''.join(filter(str.isdigit, whole))}.{fraction}{exponent}")
    return size if sign in ("", "+") else -size


def is_number(text: str) -> bool:
    return any(parse_number(text, mark) is not None for mark in _PATTERNS)


class MarkFinder:
    """Finds the one mark of a file. A number such as 1,234 does not show it, and 1,23 does."""

    def __init__(self, delimiter: str) -> None:
        self._delimiter = delimiter
        # The place and the text of the first cell that shows each mark, or that leaves it open.
        self._first: dict[Decimal | None, tuple[str, str]] = {}

    def see(self, texts: Iterable[str], place: Callable[[int], str]) -> None:
        for row, text in enumerate(texts):
            # Without a comma, it takes two points to tell more than a first point did.
            if "," not in text and text.count(".") <= ("." in self._first):
                continue
            marks = [mark for mark in _PATTERNS if _PATTERNS[mark].fullmatch(text.strip())]
            shows = marks[0] if len(marks) == 1 else None
            # Only where semicolons part the cells is a point likely to part thousands.
            matters = shows or (marks and ("," in text or self._delimiter == ";"))
            if matters and shows not in self._first:
                self._first[shows] = place(row), text

    def mark(self) -> Decimal:
        shown = [mark for mark in self._first if mark]
        if len(shown) > 1:
            raise AmbiguousNumberError(
                *self._first[","],
                f"has a decimal comma, and {self._first['.'][1]!r} a point. Use one mark "
                "throughout, or name the right one with --decimal",
            )
        if not shown and None in self._first:
            raise AmbiguousNumberError(
                *self._first[None],
                "may have a decimal mark or a mark of thousands. Say which with --decimal",
            )
        return next(iter(shown), ".")
