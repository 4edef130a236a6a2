"""Between floats and small integers. Scales and zero points are secrets of the server's.
[ONNX files](../guide/onnx.md) says how activations are rounded."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import onnx
from obliq.converters.contrib import contrib_rule
from obliq.converters.quantizer import Scaled
from obliq.converters.registry import Operator, Outputs, attributes_of, rule
from obliq.ir.builder import Builder, positive_axis
from obliq.ir.graph import Node

_TYPES = onnx.TensorProto


@contrib_rule("DequantizeLinear", inputs=3, attributes=["axis"])
@rule("DequantizeLinear")
def dequantize(b: Builder, op: Operator) -> Node:
    zero = _spread(b, op, op[2]) if op.optional(2) else 0
    return op.quantizer.dequantize(b, Scaled(b.sub(op[0], zero), _spread(b, op, op[1])))


def _level_type(op: Operator, index: int = 0) -> int:
    return op.types[2] if op.optional(2) else op.attribute("output_dtype", 0) or _TYPES.UINT8


def _other_precision(proto: onnx.NodeProto) -> Iterator[str]:
    if attributes_of(proto).get("precision", 0) not in (0, _TYPES.FLOAT):
        yield "its attribute 'precision' is not supported; divide in float32"


@contrib_rule("QuantizeLinear", inputs=3, attributes=["axis"], element=_level_type)
@rule(
    "QuantizeLinear",
    note="To integers of 2 to 16 bits",
    obstacles=_other_precision,
    element=_level_type,
)
def quantize(b: Builder, op: Operator) -> Node:
    zero = _spread(b, op, op[2]) if op.optional(2) else b.lift(0)
    x, scale = (b.cast(y, "float") for y in (op[0], _spread(b, op, op[1])))
    return op.quantizer.quantize(b, x, scale, zero, _level_type(op))


@rule(
    "DynamicQuantizeLinear",
    note="One scale spans the whole batch, so its rows interact",
    element=lambda op, index: _TYPES.FLOAT if index == 1 else _TYPES.UINT8,
)
def dynamic_quantize(b: Builder, op: Operator) -> Outputs:
    return op.quantizer.dynamic(b, op[0])


def _spread(b: Builder, op: Operator, parameter: Node) -> Node:
    """A scale or zero point, shaped to broadcast over the input."""
    shape = op[0].shape
    if parameter.shape in ((), (1,)):
        return b.reshape(parameter, ())
    axis = positive_axis(op.attribute("axis", 1), len(shape))
    if block := op.attribute("block_size", 0):
        return b.take(parameter, axis, np.arange(shape[axis]) // block)
    return b.reshape(parameter, [-1] + [1] * len(shape[axis + 1 :]))
