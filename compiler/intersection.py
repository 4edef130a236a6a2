"""The program of `obliq psi`: which of the client's strings the server has."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray
from obliq.compiler.keys import LIMB_RANGE, LIMBS
from obliq.compiler.lowering.assembler import Form, Wire
from obliq.compiler.lowering.fixed import Context
from obliq.compiler.lowering.key_layout import MAX_STRINGS_PER_GROUP
from obliq.compiler.lowering.keyed import find
from obliq.compiler.lowering.products import WEIGHT_BITS
from obliq.runtime.plan import InputSpec, Layer, Link, OutputSpec, Plan
from obliq.runtime.variant import Variant

INPUT, OUTPUT = "psi_hashes", "psi_matches"
# A false match among this many is rarer than 2^-40: see kTagSlots in kernels/base/parameters.h.
MAX_STRINGS = 2**23


def intersection(
    keys: NDArray[np.int16],
    link: Link,
    *,
    batch: int = MAX_STRINGS_PER_GROUP,
    labels: NDArray[np.int16] | None = None,
    output: str = OUTPUT,
) -> Variant:
    """For distinct `keys`. With `labels`, it gives each string's label, or zeros, not a bit."""
    context = Context(precision=0, link=link)
    hashes, form = Wire(batch * LIMBS, with_client=True), Form("input", {"position": 0}, [])
    context.assembler.emit([], [hashes], lambda _: form, kept=True)
    if labels is None:
        bits, result = 1, OutputSpec(output, (batch,), "bool", 0)
    else:
        bits, result = WEIGHT_BITS, OutputSpec(output, (batch, labels.shape[1]), "int16", 0)
    context.reveal(find(context, keys, labels, hashes), bits, 0)
    registers, instructions = context.assembler.finish()
    plan = Plan(
        registers=registers,
        instructions=instructions,
        layers=(Layer("intersection", "KeyedLookup", bits, 0),),
        inputs=(InputSpec(INPUT, (batch, LIMBS), "int16", 0, *LIMB_RANGE, is_id=False),),
        outputs=(result,),
        checked=False,
        link=link,
        rowwise=True,
    )
    return Variant(plan, context.weights, {})
