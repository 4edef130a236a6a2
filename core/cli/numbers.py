"""Numbers as people write them, with a point or a comma as the decimal mark."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import Literal

Decimal = Literal[".", ","]


def _pattern(mark: str, other: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?:[{other} '\u2019\xa0\u202f]\d{{3}})+"
    return re.compile(
        rf"([-+\u2212]?)(?=[{mark}]?\d)({grouped}|\d*)(?:[{mark}](\d*))?([eE][-+]?\d+)?", re.ASCII
    )


_PATTERNS: dict[Decimal, re.Pattern[str]] = {".": _pattern(".", ","), ",": _pattern(",", ".")}


class AmbiguousNumberError(Exception):
    """A cell's text, and why the file does not settle its value."""


def parse_number(text: str, mark: Decimal) -> float | None:
    if not (match := _PATTERNS[mark].fullmatch(text.strip())):
        return None
    sign, whole, fraction, exponent = match.groups("")
    size = float(f"0{''.join(filter(str.isdigit, whole))}.{fraction}{exponent}")
    return size if sign in ("", "+") else -size


def is_number(text: str) -> bool:
    return any(parse_number(text, mark) is not None for mark in _PATTERNS)


def decimal_mark(texts: Collection[str], delimiter: str) -> Decimal:
    """Find the one mark of a file. A number such as 1,234 does not show it, and 1,23 does."""
    shown: dict[Decimal, str] = {}
    unclear = []
    for text in sorted(x for x in texts if "," in x or "." in x):
        marks = [mark for mark in _PATTERNS if _PATTERNS[mark].fullmatch(text.strip())]
        if len(marks) == 1:
            shown.setdefault(marks[0], text)
        # Only where semicolons part the cells is a point likely to part thousands.
        elif marks and ("," in text or delimiter == ";"):
            unclear.append(text)
    if len(shown) > 1:
        raise AmbiguousNumberError(
            shown[","], f"has a decimal comma, and {shown['.']!r} a point. Use one mark throughout"
        )
    if unclear and not shown:
        raise AmbiguousNumberError(
            unclear[0], "may have a decimal mark or a mark of thousands. Say which with --decimal"
        )
    return next(iter(shown), ".")
