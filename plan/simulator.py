"""The protocols' fixed-point arithmetic, in the clear."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from obliq._kernels import limits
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


def first_failed_check(plan: Plan, weights: Weights, query: Integers) -> RangeError | None:
    """Simulate the query with every range check revealed, and name the first that fails."""
    checks = [step for step in plan.instructions if step.op == ops.Digest.name]
    first = len(plan.schedule.output_sizes)
    reveals = [
        Instruction.of(ops.Reveal(position, limits.MAX_RING), check.outputs, [])
        for position, check in enumerate(checks, first)
    ]
    schedule = make_schedule(plan.registers, [*plan.instructions, *reveals], plan.link)
    for number, digest in enumerate(schedule.simulate(weights, query)[first:]):
        if digest.any():
            fault = plan.faults[number] if number < len(plan.faults) else None
            return range_errors.in_layer(plan, checks[number].layer, fault)
    return None
