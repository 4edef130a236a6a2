"""Recognise LayerNorm, RMSNorm and L2 normalisation that an exporter spelled out."""

from __future__ import annotations

import math

from obliq.ir.builder import Builder
from obliq.ir.graph import Graph, Node
from obliq.ir.rewriting import (
    Replacements,
    is_function,
    rewrite,
    scalar,
    with_constant,
)

# A lower bound on a norm that is this small only guards against dividing by zero.
_LARGEST_GUARD = 1e-8


def recognise_normalization(graph: Graph) -> Graph:
    return rewrite(graph, _normalization)


def _normalization(b: Builder, node: Node, new: Replacements) -> Node | None:
    if node.op != "mul":
        return None
    for x, factor in (node.inputs, node.inputs[::-1]):
        if not (found := _inverse_root(factor)):
            continue
        total, epsilon = found
        is_mean = (inner := _summed_for_mean(total)) is not None
        total = inner or total
        if total.op != "sum" or x.shape != node.shape:
            continue
        squares, axis = total.inputs[0], total.attributes["axis"]
        if squares.op != "mul" or squares.inputs != (x, x):
            continue
        center = _is_centered(x, axis)
        rows = b.move_axis(new[x.inputs[0] if center else x], axis, -1)
        length = 1 if is_mean else x.shape[axis]
        result = b.mul(b.normalize(rows, epsilon / length, center), 1 / math.sqrt(length))
        return b.move_axis(result, -1, axis)
    return None


def _inverse_root(node: Node) -> tuple[Node, float] | None:
    """Match `1 / sqrt(total + epsilon)`, or `1 / max(sqrt(total), guard)`."""
    if node.op == "broadcast":
        node = node.inputs[0]
    if is_function(node, "rsqrt"):
        total, epsilon = _plus_scalar(node.inputs[0])
        return (total, epsilon) if epsilon >= 0 else None
    if is_function(node, "reciprocal"):
        excess, guard = _plus_scalar(node.inputs[0])
        if excess.op == "relu" and 0 < guard <= _LARGEST_GUARD:
            root, offset = _plus_scalar(excess.inputs[0])
            if offset == -guard and is_function(root, "sqrt"):
                return root.inputs[0], guard**2
    return None


def _plus_scalar(node: Node) -> tuple[Node, float]:
    if (found := with_constant(node, "add")) and (offset := scalar(found[1])) is not None:
        return found[0], offset
    return node, 0.0


def _summed_for_mean(node: Node) -> Node | None:
    """The `sum` node, if `node` is a mean."""
    if (found := with_constant(node, "mul")) and found[0].op == "sum":
        total, factor = found
        length = total.inputs[0].shape[total.attributes["axis"]]
        if math.isclose(scalar(factor) or 0, 1 / length, rel_tol=1e-6):
            return total
    return None


def _is_centered(node: Node, axis: int) -> bool:
    total = _summed_for_mean(node.inputs[1]) if node.op == "sub" else None
    if total is None:
        return False
    return total.inputs[0] is node.inputs[0] and bool(total.attributes["axis"] == axis)
