"""Turns one call into queries of a plan's shapes, and their answers into the call's outputs."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from obliq import _kernels
from obliq.errors import ObliqError
from obliq.plan import Plan
from obliq.plan.choice import batch_of, count_rows, fits_in_pieces
from obliq.plan.encoding import Arrays, Integers, decode_outputs, encode_inputs


class Batch:
    """All of a call's inputs, checked and encoded before the first query starts."""

    def __init__(self, plan: Plan, inputs: Arrays) -> None:
        self._plan = plan
        self._rows = count_rows(inputs) if fits_in_pieces(plan, inputs) else None
        self.queries = [encode_inputs(plan, piece) for piece in self._pieces(inputs)]

    def evaluate(self, ask: Callable[[Integers], Integers]) -> Arrays:
        """Ask every query, and only then look at the answers.

        Stopping at a failed query would tell the server that it failed.
        """
        answers = []
        for query in self.queries:
            try:
                answers.append(ask(query))
            except _kernels.PlacementError:
                continue
        if len(answers) < len(self.queries):
            raise ObliqError(
                "The ids did not fit the buckets of the private lookup, which happens less than "
                "once in 2^40 queries. Change the input slightly."
            )
        pairs = zip(answers, self.queries, strict=True)
        pieces = [decode_outputs(self._plan, answer, query) for answer, query in pairs]
        if self._rows is None:
            return pieces[0]
        return {
            name: np.concatenate([piece[name] for piece in pieces])[: self._rows]
            for name in pieces[0]
        }

    def _pieces(self, inputs: Arrays) -> list[Arrays]:
        if self._rows is None:
            return [inputs]
        size = batch_of(self._plan)
        # The last piece is filled with copies of the last row: zeros might be out of range.
        rows = np.minimum(np.arange(self._rows + -self._rows % size), self._rows - 1)
        return [
            {name: array[piece] for name, array in inputs.items()}
            for piece in rows.reshape(-1, size)
        ]
