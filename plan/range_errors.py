"""The messages of `RangeError`. Each says which samples the calibration lacks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from obliq.errors import RangeError
from obliq.formatting import printable
from obliq.plan import Fault, Plan

_FLAGS = "(--calibration and --range of `obliq convert`)"
CURES: dict[Fault, str] = {
    "large": f"Compile again with larger samples, like this input, or wider input_ranges {_FLAGS}.",
    "small": "Compile again with smaller samples, like this input, or input_ranges that fit it "
    f"{_FLAGS}.",
    "negative": "The float model gives NaN for this input; change it, or clamp that value at 0.",
    "index": "Keep each index within its array, and each divisor of integers away from 0.",
}
_CAUSES: dict[Fault, str] = {
    "large": "a value is too large",
    "small": "a divisor, a logarithm's operand or a row to normalise is too close to 0",
    "negative": "the operand of a root is negative",
    "index": "an index is outside its array",
}
_INSIDE = "A value inside the model left the range that it was compiled for"
# An input's range is 4 to 8 times its largest sample. These are shares of that range.
_ABOVE_THE_SAMPLES, _FAR_BELOW_THE_SAMPLES = 1 / 2, 1 / 64


def in_layer(plan: Plan, layer: int, fault: Fault | None) -> RangeError:
    """For the model's owner, who can find out which check failed."""
    place = printable(f"{_INSIDE}, in {plan.layers[layer].name} ({plan.layers[layer].op})")
    if fault is None:
        return RangeError(f"{place}. {CURES['large']}")
    return RangeError(f"{place}: {_CAUSES[fault]}. {CURES[fault]}")


def somewhere(plan: Plan, query: Sequence[NDArray[Any]]) -> RangeError:
    """For a client, which learns one bit. The size of its own encoded inputs points to a cure."""
    faults = set(plan.faults) or {"large", "index"}
    shares = [
        np.ldexp(float(np.abs(integers).max()), -spec.fraction) / max(-spec.low, spec.high)
        for spec, integers in zip(plan.inputs, query, strict=False)
        if "float" in spec.dtype and spec.low < spec.high
    ]
    if {"large", "small"} <= faults and shares:
        if min(shares) < _FAR_BELOW_THE_SAMPLES:
            faults.remove("large")
        elif max(shares) > _ABOVE_THE_SAMPLES:
            faults.remove("small")
    if len(faults) == 1:
        (fault,) = faults
        return RangeError(f"{_INSIDE}: {_CAUSES[fault]}. {CURES[fault]}")
    options = (f"If {_CAUSES[fault]}: {cure}" for fault, cure in CURES.items() if fault in faults)
    return RangeError(f"{_INSIDE}. {' '.join(options)}")
