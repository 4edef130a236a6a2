"""The ranges that the user declares for inputs, and those that follow from the graph."""

from __future__ import annotations

import math
from collections.abc import Mapping

from obliq.compiler.passes.masks import mask_inputs
from obliq.errors import InputError
from obliq.hashing import LIMB_RANGE
from obliq.ir.graph import Graph
from obliq.ir.keys import key_inputs

Ranges = Mapping[str, tuple[float, float]]


def finite_ranges(ranges: Ranges) -> Ranges:
    finite = {}
    for name, bounds in ranges.items():
        try:
            low, high = map(float, bounds)
        except (TypeError, ValueError):
            low = high = math.nan
        if not -math.inf < low <= high < math.inf:
            raise InputError(f"The range of {name!r} is {bounds}; give a finite (low, high).")
        finite[name] = low, high
    return finite


def all_ranges(graph: Graph, ranges: Ranges) -> Ranges:
    names = [node.attributes["name"] for node in graph.inputs]
    if unknown := ranges.keys() - names:
        raise InputError(f"input_ranges names {sorted(unknown)}, but the inputs are {names}.")
    hashes = {node.attributes["name"]: LIMB_RANGE for node in key_inputs(graph)}
    return {**ranges, **dict.fromkeys(mask_inputs(graph), (0.0, 1.0)), **hashes}
