"""What a table model offers to the compiler, and how it stands in for any other `Source`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from obliq.frontend.samples import Shapes
from obliq.ir.graph import Graph
from obliq.plan.encoding import Arrays
from obliq.plan.table import NONE, NOT_A_NUMBER, UNKNOWN, Column, Table
from obliq.runtime.tables.cells import Readings
from obliq.runtime.tables.rows import Rows
from obliq.runtime.tables.views import readings_of


class TableModel(Protocol):
    # The only number of rows that it takes, if it takes only one.
    fixed_batch: int | None
    # Whether its library promises that, and no graph has to prove it.
    has_independent_rows: bool

    def converted(self, rows: int, outputs: Sequence[str] | None) -> tuple[Graph, Table]: ...
    def rows_of(self, table: Table, sample: Any) -> Rows: ...
    def cell_types(self) -> list[Any]: ...
    def has_ties(self, table: Table, readings: Readings) -> NDArray[np.bool_]:
        """For each row: whether the library's own answer hangs on the order of equal distances."""

    def answers(self, table: Table, readings: Readings) -> Arrays | None:
        """The outputs from the model's own library, with labels as the plan numbers them."""


@dataclass
class TableSource:
    """Its inputs are the table's views."""

    model: TableModel
    table: Table
    # A call into a pipeline takes milliseconds, so its answers for many rows are fetched at once.
    _places: dict[bytes, int] = field(default_factory=dict)
    _answers: Arrays | None = None
    is_half = False
    accepts_other_shapes = False
    has_literals = False

    def has_changed(self) -> bool:
        return False

    def named_inputs(self, example: Any) -> dict[str, Any]:
        return dict(example)

    def to_graph(
        self,
        example: Arrays | None,
        shapes: Shapes,
        outputs: Sequence[str] | None,
        rounds: bool,
    ) -> Graph:
        return self.model.converted(shapes[self.table.views[0].name][0], outputs)[0]

    def accepts_batch(self, size: int) -> bool:
        return self.model.fixed_batch in (None, size)

    def float_outputs(self, inputs: Arrays) -> Arrays | None:
        readings = readings_of(self.table, inputs)
        places = [self._places.get(row.tobytes(), -1) for row in readings if self._answers]
        if self._answers and min(places) >= 0:
            return {name: answers[places] for name, answers in self._answers.items()}
        return self.model.answers(self.table, readings)

    def expect(self, inputs: Arrays) -> None:
        """Say that these rows will be asked about, a few at a time."""
        if self.model.has_independent_rows:
            readings = readings_of(self.table, inputs)
            self._places = {row.tobytes(): place for place, row in enumerate(readings)}
            self._answers = self.model.answers(self.table, readings)

    def second_opinion(self, inputs: Arrays) -> Arrays | None:
        return None


def cells_of(column: Column, reading: NDArray[np.float64]) -> NDArray[Any]:
    """Return cells that have this reading."""
    if column.categories is None:
        return reading
    return np.asarray(cell_for_each_code(column.categories)[reading.astype(int)])


def cell_for_each_code(categories: Sequence[Any]) -> NDArray[np.object_]:
    texts = [category for category in categories if isinstance(category, str)]
    unknown = max(texts, key=len) + "?" if texts else max(categories, default=0) + 1
    special = {UNKNOWN: unknown, NOT_A_NUMBER: np.nan, NONE: None if texts else np.nan}
    return np.array([*categories, *map(special.get, sorted(special))], object)
