"""Scores the rows of a table."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from obliq import _kernels
from obliq.errors import InputError, RangeError
from obliq.plan import InputSpec, range_errors
from obliq.plan.choice import batch_of, choose_plan
from obliq.plan.encoding import Arrays, column_exponents
from obliq.plan.table import UNREAD, View
from obliq.runtime.bundle.public import PublicPart
from obliq.runtime.scoring.columns import named_columns
from obliq.runtime.scoring.method import ERROR, Ask, Method
from obliq.runtime.tables.calls import plain_table, require_few_columns, with_labels
from obliq.runtime.tables.cells import Faults, about_cell, read_cells
from obliq.runtime.tables.rows import Rows, rows_of, rows_of_tensors
from obliq.runtime.tables.views import check_numbers, views_of

# Smaller batches go several to a chunk, so that their queries are prepared together.
_ENOUGH_ROWS = 1024


class TableMethod(Method):
    def __init__(self, public: PublicPart) -> None:
        self._plans = plans = public.plans
        table = public.table or plain_table(plans[0])
        firsts = {x.shape[:1] for x in plans[0].inputs} | {x.shape[:1] for x in plans[0].outputs}
        if table is None or len(firsts) > 1:
            raise InputError(
                "This model takes neither texts nor the rows of a table, with an answer for each. "
                "Ask it with `obliq query` or Session.run."
            )
        require_few_columns(sum(math.prod(x.shape[1:]) for x in plans[0].outputs), "output")
        self.table = table
        self._is_rowwise = all(plan.rowwise for plan in plans)
        size = max(map(batch_of, plans))
        if not self._is_rowwise and size > 1:
            raise InputError(
                "The rows of this model's batch may interact, so they cannot be scored one by "
                "one. Compile it for a batch of 1."
            )
        together = min(_kernels.MAX_TOGETHER, _ENOUGH_ROWS // size) if self._is_rowwise else 1
        self.chunk_size = size * max(1, together)

    def blank(self, count: int) -> Arrays:
        zeros = {
            x.name: np.zeros((count, *x.shape[1:]), x.dtype.replace("bfloat16", "float32"))
            for x in self._plans[0].outputs
        }
        return self._columns(with_labels(self.table, zeros))

    def rows(self, batch: Mapping[str, Any]) -> Rows:
        names = [tensor.name for tensor in self.table.tensors]
        if all(name in batch and np.ndim(batch[name]) == 2 for name in names):
            return rows_of_tensors(self.table, batch)
        return rows_of(self.table, batch)

    def score(self, rows: Rows, faults: Faults, ask: Ask) -> Arrays:
        inputs = views_of(self.table, read_cells(self.table, rows, faults))
        step = rows.count if self._is_rowwise else 1
        plan = self._plans[choose_plan(self._plans, {x: y[:step] for x, y in inputs.items()})]
        specs = {spec.name: spec for spec in plan.inputs}
        for view in self.table.views:
            if view.encoding == "values":
                self._bring_into_range(view, specs[view.name], inputs, rows, faults)
        pieces = []
        for first in range(0, rows.count, step):
            try:
                outputs = ask({name: x[first : first + step] for name, x in inputs.items()})
                pieces.append(self._columns(outputs))
            except RangeError as error:
                result = error.result
                pieces.append(self._columns(result.outputs) if result else self.blank(step))
                # The error's own message is about one row, and counts rows within this call.
                cause = range_errors.somewhere(plan, ()) if result else error
                for row in error.rows if result else range(step):
                    faults.setdefault(first + row, f"{rows.place(first + row)}: {cause}")
        return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}

    def _columns(self, outputs: Arrays) -> Arrays:
        first = {self.table.prediction: outputs[self.table.prediction]}
        return named_columns(self.table, first | outputs, [ERROR])

    def _bring_into_range(
        self, view: View, spec: InputSpec, inputs: Arrays, rows: Rows, faults: Faults
    ) -> None:
        """Name each number that the input refuses, and put one that it takes in its place.

        A session names only the first, and sends nothing where most rows are outside.
        """
        shape = inputs[view.name].shape
        values = inputs[view.name].reshape(rows.count, -1)
        exponents = np.broadcast_to(column_exponents(spec), spec.shape)[0].reshape(-1)
        lows, highs, seen, is_broken, is_outside = check_numbers(spec, values, exponents)
        is_bad = is_outside | is_broken
        for row, place in np.argwhere(is_bad).tolist():
            if row in faults or view.columns[place] == UNREAD:
                continue
            span = f"[{lows[place]:g}, {highs[place]:g}]"
            if is_broken[row, place]:
                cause = f"is no whole number, and the model takes {spec.dtype}. Round it."
            elif spec.is_id:
                cause = f"is outside its table. Give an id in {span}."
            else:
                cause = f"is outside the range {span} that the model was compiled for. "
                cause += range_errors.CURES["large"]
            position = self.table.columns[view.columns[place]].position
            cause = f"{values[row, place]:g} {cause}"
            faults[row] = about_cell(self.table, rows, row, position, cause)
        middles = (lows + highs) / 2 if "float" in spec.dtype else np.rint((lows + highs) / 2)
        values = np.where(is_bad, np.where((lows <= 0) & (highs >= 0), 0, middles), values)
        if spec.least:
            sizes = np.abs(np.ldexp(np.where(is_bad, values, seen), exponents))
            sizes = sizes.max(1, keepdims=True) if 1 in spec.least.axes else sizes
            is_small = ((sizes > 0) & (sizes < spec.least.size)).any(1)
            cause = f"its numbers are too small for the model. {range_errors.CURES['small']}"
            for row in np.flatnonzero(is_small).tolist():
                faults.setdefault(row, f"{rows.place(row)}: {cause}")
            values[is_small] = (
                np.where(highs > -lows, highs + lows.clip(0), lows + highs.clip(None, 0)) / 2
            )
        inputs[view.name] = values.reshape(shape)
