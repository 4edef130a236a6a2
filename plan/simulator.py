"""The protocols' fixed-point arithmetic, in the clear."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from obliq._kernels import State, limits
from obliq.errors import RangeError
from obliq.plan import Instruction, Plan, Weights, make_schedule, range_errors
from obliq.plan import instructions as ops
from obliq.plan.encoding import Arrays, Integers, decode_outputs, encode_inputs

# Of a query's stock. A smaller query mostly holds the interpreter, and a larger one much memory.
_SIDE_BY_SIDE_BYTES = range(2**24, 2**32)
_MOST_THREADS = 4


def simulate(plan: Plan, weights: Weights, inputs: Mapping[str, Any]) -> Arrays:
    """One query, in exactly the plan's shapes."""
    query = encode_inputs(plan, inputs)
    return decode_outputs(plan, plan.schedule.simulate(weights, query), query)


def simulate_each(
    plan: Plan, weights: Weights, queries: Sequence[Mapping[str, Any]]
) -> list[Arrays | RangeError]:
    """Simulate the queries, side by side if they are large."""

    def outcome(inputs: Mapping[str, Any]) -> Arrays | RangeError:
        try:
            return simulate(plan, weights, inputs)
        except RangeError as error:
            return error

    if plan.schedule.stock_bytes not in _SIDE_BY_SIDE_BYTES:
        return list(map(outcome, queries))
    with ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), _MOST_THREADS)) as pool:
        return list(pool.map(outcome, queries))


class Outcome(NamedTuple):
    revealed: Integers
    watched: Integers
    # Of the first range check that failed in this run.
    failure: RangeError | None


class CheckedSimulator:
    """Simulates a plan with every range check revealed, and the `watched` registers and bits."""

    def __init__(
        self, plan: Plan, weights: Weights, watched: Sequence[tuple[int, int]] = ()
    ) -> None:
        self._plan, self._weights = plan, weights
        self._checks = [step for step in plan.instructions if step.op == ops.Digest.name]
        self._outputs, self._watched = len(plan.schedule.output_sizes), len(watched)
        opened = [*watched, *((check.outputs[0], limits.MAX_RING) for check in self._checks)]
        reveals = [
            Instruction.of(ops.Reveal(position, bits), [register], [])
            for position, (register, bits) in enumerate(opened, self._outputs)
        ]
        self._schedule = make_schedule(plan.registers, [*plan.instructions, *reveals], plan.link)

    def run(self, query: Integers, state: State | None = None) -> Outcome:
        found = self._schedule.simulate(self._weights, query, state)
        end, faults, failure = self._outputs + self._watched, self._plan.faults, None
        number = next((i for i, digest in enumerate(found[end:]) if digest.any()), None)
        if number is not None:
            fault = faults[number] if number < len(faults) else None
            failure = range_errors.in_layer(self._plan, self._checks[number].layer, fault)
        return Outcome(found[: self._outputs], found[self._outputs : end], failure)


def first_failed_check(plan: Plan, weights: Weights, query: Integers) -> RangeError | None:
    return CheckedSimulator(plan, weights).run(query).failure
