"""Comparison and logic."""

from __future__ import annotations

import operator
from collections.abc import Callable

import numpy as np
from obliq.converters import steps
from obliq.converters.registry import Operator, rule
from obliq.converters.strings import STRING
from obliq.ir.builder import Builder, GraphError, broadcast_shape, is_constant, value_of
from obliq.ir.graph import HUGE, Node

_GATES: dict[str, Callable[..., object]] = {
    "And": operator.and_,
    "Or": operator.or_,
    "Xor": operator.xor,
    "Not": operator.not_,
}


@rule(*_GATES)
def gate(b: Builder, op: Operator) -> Node:
    return b.logic(_GATES[op.proto.op_type], *op.tensors())


@rule("Equal")
def equal(b: Builder, op: Operator) -> Node:
    if op.types[0] == STRING and not any(map(is_constant, op.tensors())):
        raise GraphError("it compares two secret strings; compare each with the model's own")
    if op[0].kind == "bool":
        return b.logic(operator.eq, op[0], op[1])
    return _against_infinity(b, np.equal, op[0], op[1]) or steps.equal(
        b, op[0], op[1], op.is_float32
    )


@rule("Less", "Greater", "LessOrEqual", "GreaterOrEqual")
def order(b: Builder, op: Operator) -> Node:
    name = op.proto.op_type
    x, y = (op[0], op[1]) if name in ("Less", "GreaterOrEqual") else (op[1], op[0])
    less = _against_infinity(b, np.less, x, y) or steps.less(b, x, y, op.is_float32)
    return b.negate(less) if name.endswith("OrEqual") else less


@rule("Where")
def where(b: Builder, op: Operator) -> Node:
    return b.where(op[0], op[1], op[2])


@rule("IsNaN", "IsInf", note="False for a computed value: a step that would give one is an error")
def is_not_finite(b: Builder, op: Operator) -> Node:
    if not is_constant(op[0]):
        return b.full(op[0].shape, False, "bool")
    if op.proto.op_type == "IsNaN":
        return b.fold(np.isnan, op[0])
    signs = [
        s for s, name in ((1, "positive"), (-1, "negative")) if op.attribute(f"detect_{name}", 1)
    ]
    return b.fold(lambda x: np.isin(x, np.multiply(signs, np.inf)), op[0])


def _against_infinity(b: Builder, compare: np.ufunc, x: Node, y: Node) -> Node | None:
    """Fold a comparison with an infinite constant: every fixed-point number compares as 0 does."""
    for bound, other, order in ((x, y, 1), (y, x, -1)):
        is_infinite = is_constant(bound) and (np.abs(value_of(bound)) >= HUGE).all()
        if is_infinite and not is_constant(other) and not _may_be_mask(other):
            result = b.lift(compare(*(value_of(bound), 0)[::order]))
            return b.broadcast(result, broadcast_shape(x.shape, y.shape))
    return None


def _may_be_mask(node: Node, depth: int = 8) -> bool:
    if is_constant(node):
        return bool(np.abs(value_of(node)).max() >= HUGE)
    passes_infinity = node.op not in ("softmax", "matmul", "normalize") and node.kind == "float"
    return passes_infinity and depth > 0 and any(_may_be_mask(x, depth - 1) for x in node.inputs)
