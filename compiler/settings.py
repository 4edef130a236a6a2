"""The choices that a user makes when compiling."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real

from obliq.errors import InputError
from obliq.plan import Link, Rounding

DEFAULT_TOLERANCE = 0.005


@dataclass(frozen=True)
class Settings:
    """Each field is the argument of `obliq.compile` that has its name."""

    link: Link = "lan"
    rounding: Rounding = "hidden"
    tolerance: float = DEFAULT_TOLERANCE
    outputs: Sequence[str] | None = None
    labels_only: bool = False

    def __post_init__(self) -> None:
        if self.link not in ("lan", "wan"):
            raise InputError(f"link is {self.link!r}; it must be 'lan' or 'wan'.")
        if self.rounding not in ("hidden", "fast"):
            raise InputError(f"rounding is {self.rounding!r}; it must be 'hidden' or 'fast'.")
        if not isinstance(self.tolerance, Real) or not 0 < self.tolerance < 1:
            raise InputError(
                f"tolerance is {self.tolerance!r}; give a share between 0 and 1, such as "
                f"{DEFAULT_TOLERANCE}."
            )
        if self.outputs is not None and (isinstance(self.outputs, str) or not self.outputs):
            raise InputError(f"outputs is {self.outputs!r}; give a list of one or more names.")
