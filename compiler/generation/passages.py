"""Texts as the model's own library has read them, and what the compiler takes from those."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from obliq._kernels import State
from obliq.compiler.calibration import Sample
from obliq.plan import Plan, Weights
from obliq.plan import decoding as runs
from obliq.plan.decoding import CHUNK, NOISE, Cursor
from obliq.plan.encoding import encode_inputs
from obliq.plan.simulator import CheckedSimulator

# So many of a passage's last tokens have their logits kept, and run as steps.
MEASURED_STEPS = 4
# Errors are measured on so many of the most likely tokens.
_LIKELY = 64


@dataclass(frozen=True)
class Passage:
    ids: Sequence[int]
    # By state: the rows [heads, tokens, width] of the library's own cache.
    cache: Mapping[str, NDArray[np.float32]]
    # After each of the last tokens.
    logits: NDArray[np.float32]

    def sample(self, start: int, rows: int, capacity: int) -> Sample:
        """The inputs and the states of a run that reads the tokens from `start` on."""
        cursor = Cursor(self.ids[0])
        cursor.advance(self.ids[:start], start, capacity)
        inputs = cursor.advance(self.ids[start : start + rows], rows, capacity)
        return inputs | {name: cached[:, :start] for name, cached in self.cache.items()}

    def chunks(self, capacity: int) -> Iterator[Sample]:
        return (self.sample(start, CHUNK, capacity) for start in range(0, len(self.ids), CHUNK))


def spread(found: NDArray[np.floating], expected: NDArray[np.floating]) -> float:
    """The largest error in the difference of two likely tokens' logits."""
    likely = np.argsort(expected)[-_LIKELY:]
    return float(np.ptp(found[likely] - expected[likely]))


class Replayer:
    """Feeds passages to the plans in the simulator, and looks at the logits of each step."""

    def __init__(
        self,
        plans: Sequence[Plan],
        scores: Sequence[Sequence[tuple[int, int, int]]],
        weights: Weights,
    ) -> None:
        self._plans, self._scores = plans, scores
        self._simulators = [
            CheckedSimulator(plan, weights, [(register, bits) for register, _, bits in own])
            for plan, own in zip(plans, scores, strict=True)
        ]

    def errors(self, passage: Passage) -> list[float]:
        """Raises the `RangeError` of the first check that fails."""
        ids, state = passage.ids, State()
        read = len(ids) - len(passage.logits)
        pieces = [ids[:read][i * CHUNK : (i + 1) * CHUNK] for i in range(runs.chunks_for(read + 1))]
        pieces += [[token] for token in ids[read:]]
        order = runs.order_of_runs(self._plans, read + 1, len(passage.logits))
        cursor, found = Cursor(ids[0]), []
        for index, piece in zip(order, pieces, strict=True):
            plan, is_step = self._plans[index], self._plans[index].entry == runs.STEP
            inputs = cursor.advance(piece, 1 if is_step else CHUNK, runs.capacity_of(plan))
            inputs |= {NOISE: np.zeros_like(passage.logits[:1])} if is_step else {}
            outcome = self._simulators[index].run(encode_inputs(plan, inputs), state)
            if outcome.failure:
                raise outcome.failure
            if is_step:
                found.append(np.ldexp(outcome.watched[0].astype(float), -self._scores[index][0][1]))
        return list(map(spread, found, passage.logits))
