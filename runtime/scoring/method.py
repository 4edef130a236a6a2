"""What scoring needs to know of each kind of model."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

from obliq.plan.encoding import Arrays
from obliq.runtime.tables.cells import Faults
from obliq.runtime.tables.rows import Rows

ERROR = "error"
# Takes the plans' own inputs, and gives the outputs with their labels.
Ask = Callable[[Arrays], Arrays]


class Method(ABC):
    # The rows to score at a time, so that each query is full.
    chunk_size: int

    @abstractmethod
    def blank(self, count: int) -> Arrays:
        """The answers' columns for that many rows, with values that mean nothing."""

    @abstractmethod
    def rows(self, batch: Mapping[str, Any]) -> Rows:
        """Find the model's columns among a user's."""

    @abstractmethod
    def score(self, rows: Rows, faults: Faults, ask: Ask) -> Arrays:
        """Answer each row, and add those that fail to `faults`.

        A row that fails is asked all the same, as a filler, and nothing is asked twice. So the
        queries that the server sees do not show which rows failed.
        """
