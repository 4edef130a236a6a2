"""The program of `obliq psi`: which of the client's strings the server has."""

from __future__ import annotations

import math
import os

import numpy as np
from numpy.typing import NDArray
from obliq._kernels import failure
from obliq.compiler.lowering.context import Context
from obliq.compiler.lowering.linear.weights import WEIGHT_BITS
from obliq.compiler.lowering.lookups.key_layout import MAX_STRINGS_PER_GROUP
from obliq.compiler.lowering.lookups.keyed import find
from obliq.hashing import LIMB_RANGE, LIMBS
from obliq.plan import InputSpec, Layer, Link, OutputSpec, Plan
from obliq.plan.variant import Variant

INPUT, OUTPUT = "psi_hashes", "psi_matches"
# A false match among this many is rarer than a query may fail.
MAX_STRINGS: int = 2 ** math.floor(math.log2(failure.OF_A_QUERY / failure.OF_A_TAG))
_FEWEST_KEYS = 1024


def padded(keys: NDArray[np.int16]) -> NDArray[np.int16]:
    """Add random keys up to a power of two, since the plan shows how many there are."""
    count = max(1 << (len(keys) - 1).bit_length(), _FEWEST_KEYS)
    filler = np.frombuffer(os.urandom((count - len(keys)) * LIMBS * 2), np.int16)
    return np.concatenate([keys, filler.reshape(-1, LIMBS)])


def is_intersection(plan: Plan) -> bool:
    """Whether the plan has exactly the inputs and outputs of a set intersection.

    Smaller batches or narrower ranges would let a server see more of the client's strings.
    """
    batch = MAX_STRINGS_PER_GROUP
    specs = (_input(batch),), (OutputSpec(OUTPUT, (batch,), "bool", 0),)
    return (plan.inputs, plan.outputs) == specs and plan.rowwise and not plan.has_range_bit


def _input(batch: int) -> InputSpec:
    return InputSpec(INPUT, (batch, LIMBS), "int16", 0, *LIMB_RANGE, is_id=False)


def intersection(
    keys: NDArray[np.int16],
    link: Link,
    *,
    batch: int = MAX_STRINGS_PER_GROUP,
    labels: NDArray[np.int16] | None = None,
    output: str = OUTPUT,
) -> Variant:
    """Compile a lookup among distinct `keys`. It gives a bit, or with `labels` a row or zeros."""
    context = Context(precision=0, link=link)
    hashes = context.assembler.input(0, batch * LIMBS)
    if labels is None:
        bits, result = 1, OutputSpec(output, (batch,), "bool", 0)
    else:
        bits, result = WEIGHT_BITS, OutputSpec(output, (batch, labels.shape[1]), "int16", 0)
    context.assembler.reveal(find(context, keys, labels, hashes), bits, 0)
    registers, instructions = context.assembler.finish()
    plan = Plan(
        registers=registers,
        instructions=instructions,
        layers=(Layer("intersection", "KeyedLookup", bits, 0),),
        inputs=(_input(batch),),
        outputs=(result,),
        has_range_bit=False,
        link=link,
        rowwise=True,
        rounding="hidden",  # It rounds nothing.
    )
    return Variant(plan, context.assembler.weights, {})
