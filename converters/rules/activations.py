"""Activations."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from obliq.converters import algebra
from obliq.converters.registry import Operator, rule
from obliq.converters.selection import arg_max
from obliq.ir.builder import Builder, Operand, positive_axis
from obliq.ir.graph import Node


def _leaky(b: Builder, x: Node, slope: Operand) -> Node:
    positive = b.relu(x)
    return b.add(positive, b.mul(b.sub(x, positive), slope))


def _elu(b: Builder, x: Node, alpha: float) -> Node:
    if alpha == 1:
        return b.function("elu", x)
    return b.add(b.mul(b.function("elu", x), alpha), b.mul(b.relu(x), 1 - alpha))


def _shrink(b: Builder, x: Node, threshold: float, bias: float) -> Node:
    above = b.where(b.less(threshold, x), b.sub(x, bias), 0)
    return b.where(b.less(x, -threshold), b.add(x, bias), above)


# Each takes x, then its attributes. Those are listed with their defaults.
ACTIVATIONS: dict[str, tuple[Callable[..., Node], dict[str, float]]] = {
    "Relu": (Builder.relu, {}),
    "Sigmoid": (lambda b, x: b.function("sigmoid", x), {}),
    "Tanh": (lambda b, x: b.function("tanh", x), {}),
    "Softplus": (lambda b, x: b.function("softplus", x), {}),
    "Mish": (lambda b, x: b.function("mish", x), {}),
    "Softsign": (lambda b, x: algebra.divide(b, x, b.add(algebra.absolute(b, x), 1)), {}),
    "LeakyRelu": (_leaky, {"alpha": 0.01}),
    "Elu": (_elu, {"alpha": 1.0}),
    "Selu": (
        lambda b, x, alpha, gamma: b.mul(_elu(b, x, alpha), gamma),
        {"alpha": 1.6732632, "gamma": 1.050701},
    ),
    "Celu": (
        lambda b, x, alpha: (
            b.mul(b.function("elu", b.mul(x, 1 / alpha)), alpha)
            if alpha > 0
            else b.add(
                b.relu(x),
                b.mul(b.sub(b.function("exp", b.relu(b.mul(x, 1 / alpha))), 1), alpha),
            )
        ),
        {"alpha": 1.0},
    ),
    "Swish": (
        lambda b, x, alpha: b.mul(b.function("silu", b.mul(x, alpha)), 1 / alpha),
        {"alpha": 1.0},
    ),
    "HardSigmoid": (
        lambda b, x, alpha, beta: algebra.clip(b, b.add(b.mul(x, alpha), beta), 0, 1),
        {"alpha": 0.2, "beta": 0.5},
    ),
    "HardSwish": (lambda b, x: b.mul(x, algebra.clip(b, b.add(b.mul(x, 1 / 6), 0.5), 0, 1)), {}),
    "ThresholdedRelu": (lambda b, x, alpha: b.where(b.less(alpha, x), x, 0), {"alpha": 1.0}),
    "Shrink": (_shrink, {"lambd": 0.5, "bias": 0.0}),
}


@rule(*ACTIVATIONS)
def activation(b: Builder, op: Operator) -> Node:
    apply, defaults = ACTIVATIONS[op.proto.op_type]
    return apply(b, op[0], *(op.attribute(name, default) for name, default in defaults.items()))


@rule("Gelu")
def gelu(b: Builder, op: Operator) -> Node:
    return b.function("gelu_tanh" if op.attribute("approximate", "") == "tanh" else "gelu", op[0])


@rule("PRelu")
def prelu(b: Builder, op: Operator) -> Node:
    return _leaky(b, op[0], op[1])


@rule("Softmax", "LogSoftmax", "Hardmax")
def softmax(b: Builder, op: Operator) -> Node:
    x = op[0]
    over_rows = _OVER_ROWS[op.proto.op_type]
    if op.opset >= 13:
        axis = op.attribute("axis", -1)
        return b.move_axis(over_rows(b, b.move_axis(x, axis, -1)), -1, axis)
    axis = positive_axis(op.attribute("axis", 1), len(x.shape))
    rows = b.reshape(x, [*x.shape[:axis], math.prod(x.shape[axis:])])
    return b.reshape(over_rows(b, rows), x.shape)


def log_softmax(b: Builder, x: Node) -> Node:
    shifted = b.sub(x, b.max(x, -1))
    if x.shape[-1] == 1:
        return shifted  # It is 0 exactly, which two tables would not give.
    return b.sub(shifted, b.function("log", b.sum(b.function("exp", shifted), -1)))


_OVER_ROWS: dict[str, Callable[[Builder, Node], Node]] = {
    "Softmax": Builder.softmax,
    "LogSoftmax": log_softmax,
    "Hardmax": lambda b, x: b.cast(b.equal(arg_max(b, x)[1], np.arange(x.shape[-1])), "float"),
}
