"""Sizes, lists and untrusted text, as messages and tables show them."""

from __future__ import annotations

import re
from collections.abc import Sequence

_LISTED = 8
# Control codes, line breaks, changes of writing direction, and lone surrogates.
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def format_bytes(count: float) -> str:
    for unit, size in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count:.0f} B"


def printable(text: str) -> str:
    """Text from a model or a peer, without the characters that a terminal would obey."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def format_list(values: Sequence[object]) -> str:
    """Return a short list whole, and of a long one its start and its length."""
    shown = ", ".join(map(str, values[:_LISTED]))
    return f"[{shown}]" if len(values) <= _LISTED else f"[{shown}, ... {len(values)} in all]"
