"""Fold constant factors and offsets into the weights of a neighbouring product."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable

import numpy as np
from obliq.ir.builder import Builder, broadcast_shape, compact, is_constant, value_of
from obliq.ir.evaluate import Array
from obliq.ir.graph import Graph, Node, count_readers
from obliq.ir.rewriting import Replacements, rewrite, with_constant

_LONGEST_PATH = 16


def fold_affine_maps(graph: Graph) -> Graph:
    graph = rewrite(graph, _fold_into_next_product)
    # Each sweep moves a factor onto nodes that nothing else reads, which can free the next one.
    while True:
        size = len(graph.nodes())
        graph = _fold_into_previous_steps(graph)
        if len(graph.nodes()) >= size:
            return graph


def _fold_into_next_product(b: Builder, node: Node, new: Replacements) -> Node | None:
    """`(z * gain + offset) @ W` is `z @ (gain * W) + offset @ W`.

    A gain per channel is folded only after a normalisation. Elsewhere it evens out channels of
    very different sizes, which the weights' integers could not span.
    """
    if not (product := with_constant(node, "matmul")) or node.kind != "float":
        return None
    x, weights = new[product[0]], product[1]
    row_steps = []
    while _keeps_rows(x):
        row_steps.append(x)
        x = x.inputs[0]
    z, offset = with_constant(x, "add") or (x, None)
    z, gain = with_constant(z, "mul") or (z, None)
    constants = [constant for constant in (gain, offset) if constant]
    if not constants or z.shape != x.shape or any(math.prod(c.shape[:-1]) > 1 for c in constants):
        return None
    if z.op != "normalize" and (offset or (gain and math.prod(gain.shape) > 1)):
        return None
    for step in reversed(row_steps):
        z = b.like(step, [z])
    result = b.matmul(z, b.mul(weights, b.reshape(gain, [-1, 1])) if gain else weights)
    if offset:
        row = b.broadcast(b.reshape(offset, [1, -1]), [1, x.shape[-1]])
        result = b.add(result, b.matmul(row, weights))
    return result


def _keeps_rows(node: Node) -> bool:
    last = len(node.shape) - 1
    if node.op == "reshape":
        return node.shape[-1:] == node.inputs[0].shape[-1:]
    if node.op == "transpose":
        return bool(node.attributes["perm"][-1] == last)
    return node.op in ("slice", "take") and node.attributes["axis"] != last


def _fold_into_previous_steps(graph: Graph) -> Graph:
    readers = count_readers(graph)

    def rule(b: Builder, node: Node, new: Replacements) -> Node | None:
        if node.op not in ("add", "mul") or not is_constant(node.inputs[1]):
            return None
        x, constant = node.inputs
        if x.shape != node.shape:
            return None
        folder = _Folder(readers, new)
        return folder.scaled(x, constant) if node.op == "mul" else folder.shifted(x, constant)

    return rewrite(graph, rule)


class _Folder:
    """Rebuilds a node with a constant folded in, or gives None where nothing can absorb it."""

    def __init__(self, readers: Counter[Node], new: Replacements) -> None:
        self.readers = readers
        self.new = new

    def shifted(self, node: Node, offset: Node) -> Node | None:
        found = with_constant(node, "add")
        if not found or self.readers[node] > 1 or not _nested(found[1], offset):
            return None
        b = Builder(node.origin)
        return b.add(self.new[found[0]], b.add(found[1], offset))

    def scaled(self, node: Node, factor: Node, depth: int = _LONGEST_PATH) -> Node | None:
        if self.readers[node] > 1 or node.kind != "float" or not depth:
            return None
        b = Builder(node.origin)
        match node.op:
            case "reshape" | "transpose":
                (x,) = node.inputs
                if node.op == "reshape":
                    before = _moved(b, factor, node, lambda at: at.reshape(x.shape))
                else:
                    back = np.argsort(node.attributes["perm"])
                    before = _moved(b, factor, node, lambda at: at.transpose(back))
                inner = self.scaled(x, before, depth - 1)
                return inner and b.like(node, [inner])
            case "add" | "mul" if is_constant(node.inputs[1]):
                x, constant = node.inputs
                if x.shape != node.shape or not _nested(constant, factor):
                    return None
                product = b.mul(constant, factor)
                if node.op == "mul":
                    return self.scaled(x, product, depth - 1) or b.mul(self.new[x], product)
                inner = self.scaled(x, factor, depth - 1)
                return inner and b.add(inner, product)
            case "matmul":
                return self._scaled_product(b, node, factor, depth - 1)
            case "gather" if math.prod(factor.shape[:-1]) == 1:
                table, ids = node.inputs
                return b.gather(b.mul(table, b.reshape(factor, [-1])), self.new[ids])
        return None

    def _scaled_product(self, b: Builder, node: Node, factor: Node, depth: int) -> Node | None:
        # The right operand can absorb a factor that is the same for all rows, and vice versa.
        for side, shared_axis in ((1, -2), (0, -1)):
            operand = node.inputs[side]
            rank = len(operand.shape)
            shape = ((1,) * rank + factor.shape)[-rank:]
            if shape[shared_axis] != 1 or math.prod(shape) != math.prod(factor.shape):
                continue
            if broadcast_shape(shape, operand.shape) != operand.shape:
                continue
            if is_constant(operand):
                changed: Node | None = b.mul(operand, b.reshape(factor, shape))
            elif math.prod(shape) == 1 and not any(map(is_constant, node.inputs)):
                changed = self.scaled(operand, b.reshape(factor, []), depth)
            else:
                continue
            if changed:
                other = self.new[node.inputs[1 - side]]
                return b.matmul(other, changed) if side else b.matmul(changed, other)
        return None


def _nested(a: Node, b: Node) -> bool:
    """Whether combining two constants gives nothing larger than the larger of them."""
    size = math.prod(broadcast_shape(a.shape, b.shape))
    return size == max(math.prod(a.shape), math.prod(b.shape))


def _moved(b: Builder, factor: Node, node: Node, undo: Callable[[Array], Array]) -> Node:
    """The factor as it stands before the layout step `node`. Its values play no part."""
    size = value_of(factor).size
    if size == 1:
        return b.reshape(factor, [])
    positions = np.broadcast_to(np.arange(size).reshape(factor.shape), node.shape)
    return b.pick(factor, compact(undo(positions)))
