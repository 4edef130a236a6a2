"""Picks the plan for a call's shapes."""

from __future__ import annotations

from collections.abc import Sequence

from obliq import _kernels
from obliq.errors import InputError
from obliq.plan import Plan
from obliq.plan.encoding import Arrays


def fits(plan: Plan, inputs: Arrays) -> bool:
    return all(inputs[spec.name].shape == tuple(spec.shape) for spec in plan.inputs)


def choose_plan(plans: Sequence[Plan], inputs: Arrays) -> int:
    """The index of the plan with the inputs' shapes, or else the cheapest that takes pieces."""
    for accepts in (fits, fits_in_pieces):
        if suitable := [index for index, plan in enumerate(plans) if accepts(plan, inputs)]:
            return suitable[plan_for_rows([plans[index] for index in suitable], count_rows(inputs))]
    given = ", ".join(f"{name!r} {array.shape}" for name, array in inputs.items())
    compiled = "; or ".join(
        ", ".join(f"{spec.name!r} {tuple(spec.shape)}" for spec in plan.inputs) for plan in plans
    )
    only_rows_differ = any(_has_inner_shapes(plan, inputs) for plan in plans) and count_rows(inputs)
    reason = " Its rows may interact, so a batch cannot run in pieces." if only_rows_differ else ""
    raise InputError(
        f"The inputs have the shapes {given}, but the model was compiled for {compiled}.{reason} "
        "Reshape them, or compile for their shapes."
    )


def plan_for_rows(plans: Sequence[Plan], rows: int) -> int:
    """Of plans that differ in their batch size, the index of the cheapest for that many rows."""
    if len(plans) == 1 or not all(plan.rowwise for plan in plans):
        return 0
    if rows in (sizes := list(map(batch_of, plans))):
        return sizes.index(rows)
    prices = [-(-rows // batch_of(plan)) * price_of_query(plan) for plan in plans]
    return prices.index(min(prices))


def batch_of(plan: Plan) -> int:
    return plan.inputs[0].shape[0]


def price_of_query(plan: Plan) -> float:
    """In nanoseconds, on the link that the plan is for."""
    schedule, link = plan.schedule, _kernels.costs.of_link(few_bytes=plan.link == "wan")
    return schedule.price + (schedule.offline.rounds + schedule.online.rounds) * link.round


def count_rows(inputs: Arrays) -> int:
    """The length that all first axes share, or 0."""
    lengths = {array.shape[0] if array.ndim else 0 for array in inputs.values()}
    return lengths.pop() if len(lengths) == 1 else 0


def fits_in_pieces(plan: Plan, inputs: Arrays) -> bool:
    return plan.rowwise and count_rows(inputs) > 0 and _has_inner_shapes(plan, inputs)


def _has_inner_shapes(plan: Plan, inputs: Arrays) -> bool:
    return all(inputs[spec.name].shape[1:] == tuple(spec.shape[1:]) for spec in plan.inputs)
