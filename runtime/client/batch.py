"""Turns one call into queries of a plan's shapes, and their answers into the call's outputs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

import numpy as np
from obliq import _kernels
from obliq.errors import InputError, ObliqError, RangeError
from obliq.formatting import format_list
from obliq.plan import Plan, range_errors
from obliq.plan.choice import batch_of, count_rows, fits_in_pieces
from obliq.plan.encoding import Arrays, Integers, decoded, encode_inputs
from obliq.runtime.budget import query_bytes
from obliq.runtime.stats import Result, Stats

# The queries of a call that are prepared and run together take about this much memory.
_GROUP_BYTES = 2**28

# None where the client's ids did not fit their buckets.
Answer = Integers | None


def required(answer: Answer) -> Integers:
    if answer is None:
        raise ObliqError(
            "The ids did not fit the buckets of the private lookup, which happens less than once "
            "in 2^40 queries. Change the input slightly."
        )
    return answer


def group_size(plan: Plan) -> int:
    return max(min(_GROUP_BYTES // query_bytes(plan), _kernels.MAX_TOGETHER), 1)


class Batch:
    """All of a call's inputs are checked before the first query starts, and encoded as it goes."""

    def __init__(self, plan: Plan, inputs: Arrays) -> None:
        if plan.schedule.state_bytes or plan.schedule.runs > 1:
            raise InputError("This plan is one step of a longer job, and answers no query alone.")
        self._plan, self._inputs = plan, inputs
        self._rows = count_rows(inputs) if fits_in_pieces(plan, inputs) else None
        self.count = 1 if self._rows is None else -(-self._rows // batch_of(plan))
        # Another row is asked in the place of each of these, so the server sees the same.
        self._outliers: list[int] = []
        self._filler = 0
        self._cause = ""
        self._only = self._checked()

    def queries(self) -> Iterator[Integers]:
        return iter([self._only]) if self._only else map(self._query, range(self.count))

    def result(
        self,
        answers: Iterable[Answer],
        stats: Stats | None,
        explain: Callable[[Integers], RangeError | None] = lambda query: None,
        model_id: str | None = None,
    ) -> Result:
        """Wait for every answer, and only then look at them.

        Stopping at a failed query would tell the server that it failed. `explain` may know more
        about a failed query than the client does.
        """
        revealed = list(map(required, list(answers)))
        pieces = [decoded(self._plan, answer) for answer in revealed]
        size = batch_of(self._plan) if self._rows else 1
        verdicts = [np.broadcast_to(x[-1], size) for x in revealed if self._plan.has_range_bit]
        failed = np.flatnonzero(np.ravel(verdicts)[: self._rows] == 0).tolist()
        cause = self._cause
        if failed and not cause:
            query = self._query(failed[0] // size, only=failed[0] if self._rows else None)
            cause = str(explain(query) or range_errors.somewhere(self._plan, query))
        if self._rows is None:
            if cause:
                raise RangeError(cause)
            return Result(pieces[0], stats, model_id)
        outputs = {
            name: np.concatenate([x[name] for x in pieces])[: self._rows] for name in pieces[0]
        }
        if not cause:
            return Result(outputs, stats, model_id)
        rows = sorted({*failed, *self._outliers})
        for values in outputs.values():
            values[rows] = np.nan if values.dtype.kind == "f" else 0
        raise self._failure(cause, rows, Result(outputs, stats, model_id))

    def _checked(self) -> Integers | None:
        """Note the rows outside an input's range. Return the query, if it is the only one."""
        outliers, query = [], None
        for number in range(self.count):
            try:
                query = self._query(number)
            except RangeError as error:
                if self._rows is None:
                    raise RangeError(str(error)) from None
                self._cause = self._cause or str(error)
                rows = (number * batch_of(self._plan) + row for row in error.rows)
                outliers += [row for row in rows if row < self._rows]
        # So many outliers mean a wrong input, which must not use up the stock.
        if self._rows and 2 * len(outliers) >= self._rows:
            raise self._failure(self._cause, outliers, None)
        self._outliers = outliers
        self._filler = next((i for i, row in enumerate(outliers) if i != row), len(outliers))
        return query if self.count == 1 else None

    def _query(self, number: int, only: int | None = None) -> Integers:
        """With `only`, every row of the query is that one."""
        if self._rows is None:
            return encode_inputs(self._plan, self._inputs)
        size = batch_of(self._plan)
        # The last piece is filled with copies of the last row: zeros might be out of range.
        rows = np.minimum(np.arange(number * size, (number + 1) * size), self._rows - 1)
        if self._outliers:
            rows[np.isin(rows, self._outliers)] = self._filler
        picked = rows if only is None else np.full(size, rows[only % size])
        return encode_inputs(self._plan, {name: x[picked] for name, x in self._inputs.items()})

    def _failure(self, cause: str, rows: list[int], result: Result | None) -> RangeError:
        where = f" Of {self._rows:,} rows, these failed: {format_list(rows)}." * (self._rows != 1)
        kept = " RangeError.result has the others' outputs." * (
            result is not None and len(rows) != self._rows
        )
        return RangeError(cause + where + kept, rows=rows, result=result)
