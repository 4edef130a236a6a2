"""The errors and warnings that obliq raises. Each message names the cause and the cure."""

from collections.abc import Iterable
from typing import Any


class ObliqError(Exception):
    """Base of all obliq errors."""


class UnsupportedModelError(ObliqError):
    """The model cannot be compiled. Lists every unsupported node at once."""


class InputError(ObliqError):
    """An input or a file has the wrong name, shape, type or content."""


class ChangedModelError(InputError):
    """A program needs its module again, and the module's weights are no longer the program's."""


class RangeError(ObliqError):
    """An input or an inner value left the range that the program was compiled for.

    Attributes:
        rows: The rows of the call that failed. It is empty where rows may interact.
        result: The call's `Result`, which is right for all other rows. It is None where rows may
            interact, and where half of the rows or more are outside an input's range: the client
            sees that by itself, and then sends nothing.
    """

    rows: list[int]
    result: Any

    def __init__(self, *args: object, rows: Iterable[int] = (), result: Any = None) -> None:
        super().__init__(*args)
        self.rows, self.result = list(rows), result


class PeerError(ObliqError):
    """The other party is unreachable, gone, silent, untrusted or incompatible."""


class AccuracyWarning(UserWarning):
    """A program misses its tolerance or changes a label on its samples, or those look unfit."""


class DisclosureWarning(UserWarning):
    """A value of the model, other than a number format, has to stand in the public plan."""
