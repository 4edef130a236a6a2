"""Turns one call into queries of a plan's shapes, and their answers into the call's outputs."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from obliq import _kernels
from obliq.errors import InputError, ObliqError
from obliq.plan import Plan
from obliq.plan.encoding import Arrays, Integers, decode_outputs, encode_inputs


def fits(plan: Plan, inputs: Arrays) -> bool:
    return all(inputs[spec.name].shape == tuple(spec.shape) for spec in plan.inputs)


def choose_plan(plans: Sequence[Plan], inputs: Arrays) -> int:
    """The index of the plan with the inputs' shapes, or else of one that takes them in pieces."""
    for accepts in (fits, fits_in_pieces):
        for index, plan in enumerate(plans):
            if accepts(plan, inputs):
                return index
    given = ", ".join(f"{name!r} {array.shape}" for name, array in inputs.items())
    compiled = "; or ".join(
        ", ".join(f"{spec.name!r} {tuple(spec.shape)}" for spec in plan.inputs) for plan in plans
    )
    only_rows_differ = any(_has_inner_shapes(plan, inputs) for plan in plans) and _rows(inputs)
    reason = " Its rows may interact, so a batch cannot run in pieces." if only_rows_differ else ""
    raise InputError(
        f"The inputs have the shapes {given}, but the model was compiled for {compiled}.{reason} "
        "Reshape them, or compile for their shapes."
    )


class Batch:
    """All of a call's inputs, checked and encoded before the first query starts."""

    def __init__(self, plan: Plan, inputs: Arrays) -> None:
        self._plan = plan
        self._rows = _rows(inputs) if fits_in_pieces(plan, inputs) else None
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
        size = self._plan.inputs[0].shape[0]
        # The last piece is filled with copies of the last row: zeros might be out of range.
        rows = np.minimum(np.arange(self._rows + -self._rows % size), self._rows - 1)
        return [
            {name: array[piece] for name, array in inputs.items()}
            for piece in rows.reshape(-1, size)
        ]


def _rows(inputs: Arrays) -> int:
    """The length that all first axes share, or 0."""
    lengths = {array.shape[0] if array.ndim else 0 for array in inputs.values()}
    return lengths.pop() if len(lengths) == 1 else 0


def fits_in_pieces(plan: Plan, inputs: Arrays) -> bool:
    return plan.rowwise and _rows(inputs) > 0 and _has_inner_shapes(plan, inputs)


def _has_inner_shapes(plan: Plan, inputs: Arrays) -> bool:
    return all(inputs[spec.name].shape[1:] == tuple(spec.shape[1:]) for spec in plan.inputs)
