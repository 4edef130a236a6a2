"""The obstacles that a model has, gathered by kind."""

from __future__ import annotations

import re
from collections.abc import Iterator

from obliq.formatting import printable
from obliq.ir.graph import Origin

_NAMES_SHOWN = 3
# Reasons that differ only in their shapes and sizes are of one kind.
_SIZES = re.compile(r"[(\[][-\d, ]*[)\]]|(?<!input )(?<!output )\b\d[\d,]*")


class Faults:
    """Iterating gives one line for each operator and reason, in the order of the model."""

    def __init__(self) -> None:
        self._kinds: dict[tuple[str, str], tuple[str, dict[str, None]]] = {}

    def add(self, origin: Origin | None, reason: str) -> None:
        """A fault of the whole model has no origin."""
        kind = origin.op if origin else "", _SIZES.sub("", reason)
        _, names = self._kinds.setdefault(kind, (reason, {}))
        if origin:
            names[origin.name] = None

    def __bool__(self) -> bool:
        return bool(self._kinds)

    def __iter__(self) -> Iterator[str]:
        for (op, _), (reason, names) in self._kinds.items():
            shown = ", ".join(list(names)[:_NAMES_SHOWN])
            if len(names) > _NAMES_SHOWN:
                shown += ", ..."
            count = f", {len(names):,} nodes" if len(names) > 1 else ""
            yield printable(f"{shown} ({op}{count}): {reason}" if names else reason)
