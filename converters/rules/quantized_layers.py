"""The other layers of onnxruntime's `QOperator` format. Each dequantises its operands, and
quantises its result."""

from __future__ import annotations

from dataclasses import replace

import onnx
from obliq.converters.contrib import WINDOW_ATTRIBUTES, contrib_rule
from obliq.converters.quantizer import Scaled
from obliq.converters.registry import ElementType, Operator
from obliq.converters.rules.activations import activation, softmax
from obliq.converters.rules.pooling import average_pool
from obliq.converters.rules.quantized_products import centered, parameter, requantized
from obliq.ir.builder import Builder
from obliq.ir.graph import Node


def _like(operand: int) -> ElementType:
    return lambda op, index: op.types[operand]


def _real(b: Builder, op: Operator, index: int) -> Node:
    """Dequantise an input by the scale and the zero point that follow it."""
    scaled = Scaled(centered(b, op, index, index + 2), parameter(b, op, index + 1))
    return op.quantizer.dequantize(b, scaled)


def _in_floats(op: Operator, x: Node) -> Operator:
    """The standard operator that a quantised one stands for, on x."""
    name = op.proto.op_type.removeprefix("QLinear")
    return replace(op, proto=onnx.NodeProto(op_type=name, attribute=op.proto.attribute), inputs=[x])


@contrib_rule("QLinearAdd", "QLinearMul", inputs=8, element=_like(0))
def binary(b: Builder, op: Operator) -> Node:
    combine = b.add if op.proto.op_type == "QLinearAdd" else b.mul
    return requantized(b, op, combine(_real(b, op, 0), _real(b, op, 3)), 6)


@contrib_rule("QLinearSigmoid", inputs=5, element=_like(0))
@contrib_rule("QLinearLeakyRelu", inputs=5, attributes=["alpha"], element=_like(0))
def unary(b: Builder, op: Operator) -> Node:
    return requantized(b, op, activation(b, _in_floats(op, _real(b, op, 0))), 3)


@contrib_rule("QLinearSoftmax", inputs=5, attributes=["axis", "opset"], element=_like(0))
def qlinear_softmax(b: Builder, op: Operator) -> Node:
    plain = replace(_in_floats(op, _real(b, op, 0)), opset=op.attribute("opset"))
    # onnxruntime multiplies by a whole number of levels, in place of dividing by the scale.
    levels = b.floor(b.function("reciprocal", parameter(b, op, 3)))
    scale = b.function("reciprocal", levels)
    return op.quantizer.quantize(b, softmax(b, plain), scale, parameter(b, op, 4), op.types[0])


@contrib_rule("QLinearGlobalAveragePool", inputs=5, attributes=["channels_last"], element=_like(0))
@contrib_rule(
    "QLinearAveragePool",
    inputs=5,
    attributes=[*WINDOW_ATTRIBUTES, "ceil_mode", "channels_last", "count_include_pad"],
    element=_like(0),
)
def pool(b: Builder, op: Operator) -> Node:
    channels = -1 if op.attribute("channels_last", 0) else 1
    means = average_pool(b, _in_floats(op, b.move_axis(_real(b, op, 0), channels, 1)))
    return b.move_axis(requantized(b, op, means, 3), 1, channels)


@contrib_rule("QLinearConcat", inputs=None, attributes=["axis"], element=_like(2))
def concat(b: Builder, op: Operator) -> Node:
    parts = [_real(b, op, index) for index in range(2, len(op.inputs), 3)]
    return requantized(b, op, b.concat(parts, op.attribute("axis")), 0, like=2)


@contrib_rule("QLinearWhere", inputs=9, element=_like(1))
def where(b: Builder, op: Operator) -> Node:
    return requantized(b, op, b.where(op[0], _real(b, op, 1), _real(b, op, 4)), 7, like=1)
