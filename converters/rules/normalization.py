"""Normalisation."""

from __future__ import annotations

import math
from collections.abc import Iterator

import onnx
from obliq.converters import algebra
from obliq.converters.algebra import per_channel
from obliq.converters.registry import Operator, Outputs, attributes_of, rule
from obliq.ir.builder import Builder, positive_axis
from obliq.ir.graph import Node

# Stands in for the zero that LpNormalization adds, so that a zero vector stays zero.
_GUARD = 1e-24


@rule("LayerNormalization", "RMSNormalization")
def layer_normalization(b: Builder, op: Operator) -> Outputs:
    x, center = op[0], op.proto.op_type == "LayerNormalization"
    axis = positive_axis(op.attribute("axis", -1), len(x.shape))
    result = b.mul(_normalized(b, op, b.reshape(x, [*x.shape[:axis], -1]), x, center), op[1])
    if bias := op.optional(2):
        result = b.add(result, bias)
    if len(op.proto.output) == 1:
        return result
    mean, variance = _moments(b, x, list(range(axis, len(x.shape))))
    return result, mean, b.function("rsqrt", b.add(variance, op.attribute("epsilon", 1e-5)))


@rule("InstanceNormalization", "GroupNormalization")
def group_normalization(b: Builder, op: Operator) -> Node:
    x = op[0]
    batch, channels = x.shape[:2]
    groups = op.attribute("num_groups", channels)
    normalized = _normalized(b, op, b.reshape(x, [batch, groups, -1]), x, center=True)
    # Before opset 21 there is one gain per group, and not per channel.
    gain, bias = (
        per_channel(b, b.broadcast(b.reshape(v, [-1, 1]), [*v.shape, channels // v.shape[0]]), x)
        for v in (op[1], op[2])
    )
    return b.add(b.mul(normalized, gain), bias)


def _training_mode(proto: onnx.NodeProto) -> Iterator[str]:
    given = attributes_of(proto)
    if given.get("training_mode", 0) or not given.get("spatial", 1):
        yield "it is in training mode; call eval() on the model before exporting it"


@rule("BatchNormalization", note="Not in training mode", obstacles=_training_mode)
def batch_normalization(b: Builder, op: Operator) -> Node:
    x = op[0]
    gain, bias, mean, variance = (per_channel(b, op[index], x) for index in range(1, 5))
    factor = b.mul(gain, b.function("rsqrt", b.add(variance, op.attribute("epsilon", 1e-5))))
    # The mean goes first: scaled apart, a large mean would cost the difference its precision.
    return b.add(b.mul(b.sub(x, mean), factor), bias)


@rule("MeanVarianceNormalization")
def mean_variance_normalization(b: Builder, op: Operator) -> Node:
    axes = op.attribute("axes", [0, 2, 3]) or list(range(len(op[0].shape)))
    mean, variance = _moments(b, op[0], axes)
    spread = b.add(b.function("sqrt", variance), op.attribute("epsilon", 1e-9))
    return share_of(b, b.sub(op[0], mean), spread)


@rule("LpNormalization")
def lp_normalization(b: Builder, op: Operator) -> Node:
    axis = op.attribute("axis", -1)
    if op.attribute("p", 2) == 2:
        return b.move_axis(unit_rows(b, b.move_axis(op[0], axis, -1)), -1, axis)
    return share_of(b, op[0], b.sum(algebra.absolute(b, op[0]), axis))


@rule("LRN")
def local_response_normalization(b: Builder, op: Operator) -> Node:
    x, size = op[0], op.attribute("size")
    squares = algebra.pad(b, b.mul(x, x), 1, (size - 1) // 2, size // 2)
    sums = b.reshape(b.sum(b.windows(squares, 1, size), -1), x.shape)
    base = b.add(b.mul(sums, op.attribute("alpha", 1e-4) / size), op.attribute("bias", 1.0))
    logarithm = b.mul(b.function("log", base), -op.attribute("beta", 0.75))
    return b.mul(x, b.function("exp", logarithm))


def unit_rows(b: Builder, x: Node) -> Node:
    return b.mul(b.normalize(x, _GUARD, center=False), 1 / math.sqrt(x.shape[-1]))


def share_of(b: Builder, x: Node, norm: Node) -> Node:
    """`x / norm`, or x where the norm is 0."""
    return algebra.divide(b, x, b.where(b.equal(norm, 0), 1, norm))


def _normalized(b: Builder, op: Operator, rows: Node, like: Node, center: bool) -> Node:
    return b.reshape(b.normalize(rows, op.attribute("epsilon", 1e-5), center), like.shape)


def _moments(b: Builder, x: Node, axes: list[int]) -> tuple[Node, Node]:
    mean = algebra.mean(b, x, axes)
    centered = b.sub(x, mean)
    return mean, algebra.mean(b, b.mul(centered, centered), axes)
