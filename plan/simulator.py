"""The protocols' fixed-point arithmetic, in the clear."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from obliq.plan import Plan, Weights
from obliq.plan.encoding import Arrays, decode_outputs, encode_inputs


def simulate(plan: Plan, weights: Weights, inputs: Mapping[str, Any]) -> Arrays:
    """One query, in exactly the plan's shapes."""
    return decode_outputs(plan, plan.schedule.simulate(weights, encode_inputs(plan, inputs)))
