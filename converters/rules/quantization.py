"""Weights that are stored as small integers."""

from __future__ import annotations

import numpy as np
from obliq.converters.registry import Operator, rule
from obliq.ir.builder import Builder, positive_axis
from obliq.ir.graph import Node


@rule("DequantizeLinear")
def dequantize(b: Builder, op: Operator) -> Node:
    zero = _spread(b, op, op[2]) if op.optional(2) else 0
    return b.mul(b.sub(op[0], zero), _spread(b, op, op[1]))


def _spread(b: Builder, op: Operator, parameter: Node) -> Node:
    """A scale or zero point, shaped to broadcast over the input."""
    shape = op[0].shape
    if parameter.shape in ((), (1,)):
        return b.reshape(parameter, ())
    axis = positive_axis(op.attribute("axis", 1), len(shape))
    if block := op.attribute("block_size", 0):
        return b.take(parameter, axis, np.arange(shape[axis]) // block)
    return b.reshape(parameter, [-1] + [1] * len(shape[axis + 1 :]))
