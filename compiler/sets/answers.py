"""The client's side of a set's plans: it checks them, pads its strings, and reads the answer."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from obliq.compiler.sets.layout import STRING_STEP
from obliq.compiler.sets.plans import BUCKETS, COUNT, FOUND, NAMES, ROWS, input_spec
from obliq.compiler.sets.rows import from_entries, row_texts
from obliq.errors import PeerError
from obliq.hashing import LIMBS
from obliq.plan import OutputSpec, Plan
from obliq.plan.encoding import Arrays


def is_of_a_set(plan: Plan) -> bool:
    """Whether the plan has exactly the inputs and outputs of a match or a count.

    Smaller batches or narrower ranges would let a server see more of the client's strings.
    """
    if len(plan.inputs) != 1 or not plan.outputs or not plan.rowwise or plan.has_range_bit:
        return False
    sizes = plan.inputs[0].shape[1:-1]
    if plan.inputs[0] != input_spec(*sizes) or len(sizes) != (2 if counts(plan) else 1):
        return False
    if counts(plan):
        expected = [OutputSpec(COUNT, (1,), "int64", 0)]
    else:
        buckets, columns = plan.outputs[0].shape[-1], plan.outputs[-1].shape[-1]
        expected = [
            OutputSpec(FOUND, (1, buckets), "bool", 0),
            OutputSpec(BUCKETS, (1, *sizes), "int32", 0),
        ]
        if names_in([plan]):
            expected.append(OutputSpec(ROWS, (1, buckets, columns - columns % 2), "int16", 0))
    return list(plan.outputs) == expected and sizes[-1] % STRING_STEP == 0


def counts(plan: Plan) -> bool:
    return plan.outputs[0].name == COUNT


def strings_of(plan: Plan) -> int:
    return math.prod(plan.inputs[0].shape[:-1])


def names_in(plans: Sequence[Plan]) -> tuple[str, ...]:
    """Of the key and of each text in its row, or none if these plans give no rows."""
    values = (x.value for plan in plans for x in plan.public_values or () if x.name == NAMES)
    return next((tuple(map(str, names)) for names in values if isinstance(names, list)), ())


def plan_for(plans: Sequence[Plan], strings: int) -> Plan:
    """The smallest that takes the strings in one query, or else the largest."""
    ordered = sorted(plans, key=strings_of)
    return next((plan for plan in ordered if strings_of(plan) >= strings), ordered[-1])


def padded(plan: Plan, hashes: NDArray[np.int16]) -> NDArray[np.int16]:
    """Fill whole queries with random strings. A copy of a key in another batch would count."""
    filler = np.frombuffer(os.urandom(-len(hashes) % strings_of(plan) * LIMBS * 2), np.int16)
    return np.concatenate([hashes.reshape(-1), filler]).reshape(-1, *plan.inputs[0].shape[1:])


def by_string(outputs: Arrays, name: str, strings: int) -> NDArray[Any]:
    """Route an output from the buckets to the first `strings` strings."""
    buckets, values = outputs[BUCKETS], outputs[name]
    if buckets.min() < 0 or buckets.max() >= values.shape[1]:
        raise PeerError("The server's answer names a bucket that does not exist. Tell its owner.")
    routed: NDArray[Any] = values[np.arange(len(buckets))[:, None], buckets]
    return routed.reshape(-1, *values.shape[2:])[:strings]


def texts_of(entries: NDArray[Any], names: Sequence[str]) -> list[dict[str, str]]:
    """Each row by the names of its columns, which follow the key's."""
    try:
        texts = (row_texts(row.tobytes()) for row in from_entries(entries))
        return [dict(zip(names[1:], row, strict=True)) for row in texts]
    except ValueError:
        raise PeerError("The server's rows do not fit their columns. Tell its owner.") from None
