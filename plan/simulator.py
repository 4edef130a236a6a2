"""The protocols' fixed-point arithmetic, in the clear."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from obliq._kernels import limits
from obliq.errors import RangeError
from obliq.plan import Instruction, Plan, Weights, make_schedule, range_errors
from obliq.plan import instructions as ops
from obliq.plan.encoding import Arrays, Integers, decode_outputs, encode_inputs


def simulate(plan: Plan, weights: Weights, inputs: Mapping[str, Any]) -> Arrays:
    """One query, in exactly the plan's shapes."""
    query = encode_inputs(plan, inputs)
    return decode_outputs(plan, plan.schedule.simulate(weights, query), query)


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
