"""The two entry points of a language model, and the order and the inputs of their runs.

`prefill` reads a chunk of the prompt into the cache, and reveals nothing. `step` reads one token
and reveals the next. Each has a plan for each capacity of the cache.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from obliq.plan import Plan
from obliq.plan.encoding import Arrays

PREFILL, STEP = "prefill", "step"
IDS, POSITIONS, MASK, NOISE, TOKEN = "ids", "positions", "mask", "noise", "token"

# The tokens of a chunk, and the steps of a block. Both fill the same tile of a weight product.
CHUNK = 16
MAX_TOKENS = 2**15
MAX_TEMPERATURE = 5.0
# Gumbel noise is larger once in 10^11 draws, and is then cut off.
MAX_GUMBEL = 25.6


@dataclass(frozen=True)
class Decoding:
    """What a client needs to generate text, besides the plans and the tokenizer."""

    # Of a prompt and its reply together.
    tokens: int
    end_ids: tuple[int, ...] = ()
    # Jinja source from the server, and the names that it may use, such as `bos_token`.
    chat_template: str | None = None
    special_tokens: Mapping[str, str] = field(default_factory=dict)


def capacity_of(plan: Plan) -> int:
    return next(spec.shape[-1] for spec in plan.inputs if spec.name == MASK)


def chunks_for(prompt_tokens: int) -> int:
    """The last token is left to the first step. Even a prompt of one token takes a chunk."""
    return max(-(-(prompt_tokens - 1) // CHUNK), 1)


def order_of_runs(plans: Sequence[Plan], prompt_tokens: int, steps: int) -> list[int]:
    """The index of the plan of each run. It is all that a server learns of a reply."""
    chunks = chunks_for(prompt_tokens)
    runs = [(PREFILL, CHUNK * (done + 1)) for done in range(chunks)]
    runs += [(STEP, CHUNK * chunks + done + 1) for done in range(steps)]
    by_size = sorted((capacity_of(plan), index) for index, plan in enumerate(plans))
    return [
        next(i for capacity, i in by_size if plans[i].entry == entry and capacity >= rows)
        for entry, rows in runs
    ]


class Cursor:
    """The client's record of which rows of the cache hold a token, and which are padding."""

    def __init__(self, first_id: int) -> None:
        # Padding repeats the first token, alone at its position. So it adds no way to fail.
        self._padding = first_id
        self._is_token: list[bool] = []

    def advance(self, ids: Sequence[int], rows: int, capacity: int) -> Arrays:
        """Return the inputs of a run that appends `rows` rows, of which the first hold `ids`."""
        start, position, padding = len(self._is_token), sum(self._is_token), rows - len(ids)
        self._is_token += [True] * len(ids) + [False] * padding
        mask = np.eye(rows, capacity, start, np.bool_)
        mask[: len(ids), : start + rows] = np.tri(len(ids), start + rows, start) * self._is_token
        return {
            IDS: np.array([*ids, *[self._padding] * padding]),
            POSITIONS: np.array([*range(position, position + len(ids)), *[0] * padding]),
            MASK: mask,
        }


def fault_of(decoding: Decoding, plans: Sequence[Plan]) -> str | None:
    """Say why a client cannot generate with these plans, which the kernels have accepted."""
    if not 2 <= decoding.tokens <= MAX_TOKENS:
        return "its limit on tokens is out of range"
    largest = {PREFILL: 0, STEP: 0}
    for plan in plans:
        shapes = {spec.name: tuple(spec.shape) for spec in plan.inputs}
        rows = CHUNK if plan.entry == PREFILL else 1
        wanted = {IDS: (rows,), POSITIONS: (rows,), MASK: (rows, *shapes.get(MASK, ())[-1:])}
        wanted |= {NOISE: (1, *shapes.get(NOISE, ())[-1:])} if plan.entry == STEP else {}
        results = [(spec.name, tuple(spec.shape), spec.dtype) for spec in plan.outputs]
        if (
            plan.entry not in largest
            or shapes != wanted
            or results != [(TOKEN, (1,), "int64")] * (plan.entry == STEP)
            or not plan.schedule.state_bytes
        ):
            return "a plan is no entry point of a language model"
        largest[plan.entry] = max(largest[plan.entry], capacity_of(plan))
    if min(largest.values()) < decoding.tokens + CHUNK - 1:
        return "its cache is too small for its limit on tokens"
    return None
