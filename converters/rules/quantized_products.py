"""Products of quantised tensors. Their sums are exact, as on a processor with VNNI."""

from __future__ import annotations

import math
from dataclasses import replace

import onnx
from obliq.converters import algebra
from obliq.converters.contrib import contrib_rule
from obliq.converters.quantizer import Scaled
from obliq.converters.registry import Operator, Outputs, rule
from obliq.converters.rules.convolution import convolved
from obliq.converters.rules.linear import gemm_product, product
from obliq.converters.rules.recurrent import recurrent
from obliq.ir.builder import Builder
from obliq.ir.graph import Node

_INT32 = onnx.TensorProto.INT32


def parameter(b: Builder, op: Operator, index: int, axes_after: int = 0) -> Node:
    """A scale or a zero point, which may be left out. A vector gets so many axes after it."""
    x = op.optional(index) or b.lift(0)
    if math.prod(x.shape) == 1:
        return b.reshape(x, ())
    return b.reshape(x, [-1] + [1] * axes_after) if len(x.shape) == 1 else x


def centered(b: Builder, op: Operator, index: int, zero: int, axes_after: int = 0) -> Node:
    """The input `index`, less the zero point that is the input `zero`."""
    return b.sub(op[index], parameter(b, op, zero, axes_after))


def requantized(b: Builder, op: Operator, x: Node, scale: int, like: int = 0) -> Node:
    """Quantise by the input `scale` and the zero point after it, or to the type of `like`."""
    element = op.types[scale + 1 if op.optional(scale + 1) else like]
    parameters = parameter(b, op, scale), parameter(b, op, scale + 1)
    return op.quantizer.quantize(b, x, *parameters, element)


@rule("MatMulInteger", element=lambda op, index: _INT32)
def matmul_integer(b: Builder, op: Operator) -> Node:
    return product(b, centered(b, op, 0, 2, axes_after=1), centered(b, op, 1, 3))


@rule("ConvInteger", element=lambda op, index: _INT32)
def conv_integer(b: Builder, op: Operator) -> Node:
    kernels = centered(b, op, 1, 3, len(op[1].shape) - 1)
    return convolved(b, op, centered(b, op, 0, 2), kernels)


@rule("QLinearMatMul")
def qlinear_matmul(b: Builder, op: Operator) -> Node:
    sums = product(b, centered(b, op, 0, 2, axes_after=1), centered(b, op, 3, 5))
    scale = b.mul(parameter(b, op, 1, axes_after=1), parameter(b, op, 4))
    return requantized(b, op, op.quantizer.dequantize(b, Scaled(sums, scale)), 6)


@rule("QLinearConv")
def qlinear_conv(b: Builder, op: Operator) -> Node:
    places = len(op[0].shape) - 2
    sums = convolved(b, op, centered(b, op, 0, 2), centered(b, op, 3, 5, places + 1))
    if bias := op.optional(8):
        sums = b.add(sums, algebra.per_channel(b, bias, sums))
    scale = b.mul(parameter(b, op, 1), parameter(b, op, 4, places))
    return requantized(b, op, op.quantizer.dequantize(b, Scaled(sums, scale)), 6)


@contrib_rule(
    "QGemm",
    inputs=9,
    attributes=["alpha", "transA", "transB"],
    element=lambda op, index: op.types[0] if op.optional(7) else 0,
)
def qgemm(b: Builder, op: Operator) -> Node:
    weights = centered(b, op, 3, 5, axes_after=op.attribute("transB", 0))
    sums = b.add(gemm_product(b, op, centered(b, op, 0, 2), weights), op.optional(6) or 0)
    scale = b.mul(b.mul(parameter(b, op, 1), op.attribute("alpha", 1.0)), parameter(b, op, 4))
    result = op.quantizer.dequantize(b, Scaled(sums, scale))
    return requantized(b, op, result, 7) if op.optional(7) else result


@contrib_rule("DynamicQuantizeMatMul", inputs=5)
def dynamic_matmul(b: Builder, op: Operator) -> Node:
    x = op.quantizer.dynamic_scaled(b, op[0])
    return scaled_product(b, x, Scaled(centered(b, op, 1, 3), parameter(b, op, 2)), op.optional(4))


@contrib_rule("MatMulIntegerToFloat", inputs=7)
def matmul_to_float(b: Builder, op: Operator) -> Node:
    # Unlike a zero point, a vector of scales broadcasts along the columns for either operand.
    x = Scaled(centered(b, op, 0, 4, axes_after=1), parameter(b, op, 2))
    return scaled_product(b, x, Scaled(centered(b, op, 1, 5), parameter(b, op, 3)), op.optional(6))


def scaled_product(b: Builder, x: Scaled, weights: Scaled, bias: Node | None) -> Node:
    result = b.mul(product(b, x.whole, weights.whole), b.mul(x.scale, weights.scale))
    return b.add(result, bias or 0)


@contrib_rule(
    "DynamicQuantizeLSTM",
    inputs=12,
    attributes=[
        *("activation_alpha", "activation_beta", "activations"),
        *("direction", "hidden_size", "input_forget"),
    ],
)
def dynamic_lstm(b: Builder, op: Operator) -> Outputs:
    def weights(index: int, scale: int) -> Node:
        scales, zeros = (b.reshape(op[i], [op[index].shape[0], 1, -1]) for i in (scale, scale + 1))
        return b.move_axis(b.mul(b.sub(op[index], zeros), scales), 1, 2)

    def rounded(x: Node) -> Node:
        return b.mul(*op.quantizer.dynamic_scaled(b, x))

    proto = onnx.NodeProto(op_type="LSTM", attribute=op.proto.attribute)
    inputs = [op[0], weights(1, 8), weights(2, 10), *op.inputs[3:8]]
    return recurrent(b, replace(op, proto=proto, inputs=inputs), rounded)
