"""The public description of a model that takes rows of a table."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Literal

Category = str | bool | int | float
# What an input of the plan holds for each of its columns:
#   values     the number or the code, and 0 for a missing number
#   missing    whether the number is missing
#   keys       the high word of `ordering.keys_of`, for all columns and then for all again. A
#              missing number is below all others the first time, and above them the second
#   low_words  the low words of those keys, if they have 64 bits
Encoding = Literal["values", "missing", "keys", "low_words"]
# Codes count the categories from 0. These follow, as offsets from the number of categories.
UNKNOWN, NOT_A_NUMBER, NONE = range(3)
SPECIAL_CODES = 3
# In a view, for an entry that the model does not read. It is 0.
UNREAD = -1


@dataclass(frozen=True)
class Column:
    """One way to read a column of the user's table: as numbers, or as the codes of categories."""

    # Among the model's own columns.
    position: int
    categories: tuple[Category, ...] | None = None
    # The only codes or numbers that the model takes, if it refuses others.
    accepted: tuple[float, ...] | None = None
    accepts_missing: bool = False


@dataclass(frozen=True)
class View:
    """One input of the plan."""

    name: str
    encoding: Encoding
    # Indices into `Table.columns`.
    columns: tuple[int, ...]


@dataclass(frozen=True)
class Tensor:
    """One input of the model. The inputs' columns side by side are the model's own columns."""

    name: str
    # None for one without a second axis.
    width: int | None


@dataclass(frozen=True)
class Labels:
    """The values that an output's integers stand for. Without any, they stand for themselves."""

    output: str
    values: tuple[Category, ...]
    # Of the array that the model's library returns.
    dtype: str


@dataclass(frozen=True)
class Table:
    tensors: tuple[Tensor, ...]
    columns: tuple[Column, ...]
    views: tuple[View, ...]
    # One for each of the model's own columns, or None where they are known only by position.
    names: tuple[str, ...] | None = None
    labels: tuple[Labels, ...] = ()
    # The outputs that `predict` and `predict_proba` give, and the names of the second's columns.
    prediction: str = ""
    probabilities: str | None = None
    classes: tuple[Category, ...] = ()

    @property
    def width(self) -> int:
        return sum(tensor.width or 1 for tensor in self.tensors)

    @property
    def columns_read(self) -> set[int]:
        """Indices into `columns`."""
        return {number for view in self.views for number in view.columns} - {UNREAD}

    @property
    def key_bits(self) -> int:
        return 64 if any(view.encoding == "low_words" for view in self.views) else 32

    def name_of(self, position: int) -> str:
        return repr(self.names[position]) if self.names else str(position)


def positions_of(tensors: Sequence[Tensor]) -> list[range]:
    """For each input, the model's own columns that it holds."""
    ends = accumulate((tensor.width or 1 for tensor in tensors), initial=0)
    return [range(*pair) for pair in pairwise(ends)]
