"""Makes one forest of trees that a graph evaluates one by one and then adds up.

What the graph computes from a single tree's result goes into that tree's leaves. A score that only
rises or falls with the sum is compared by that sum, which no table has rounded. That is how an
isolation forest is exported.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from obliq.converters.tables.tracing import ENTRYWISE
from obliq.ir.builder import Builder, is_constant, value_of
from obliq.ir.evaluate import Array, compute
from obliq.ir.forest import Forest
from obliq.ir.graph import Graph, Node
from obliq.ir.rewriting import Replacements, rewrite

_BISECTIONS = 48


@dataclass(frozen=True)
class _ByLeaf:
    """A node's row for each leaf of one tree, where nothing but that leaf decides it."""

    tree: Node
    rows: Array


def merge_trees(graph: Graph) -> Graph:
    by_leaf: dict[Node, _ByLeaf] = {}

    def merge(b: Builder, node: Node, new: Replacements) -> Node | None:
        if found := _by_leaf(node, by_leaf):
            by_leaf[node] = found
            return None
        if node.op == "less":
            return _on_the_sum(b, node, new)
        if node.op != "add" or node.kind != "float":
            return None
        first, second = (_as_trees(b, source, by_leaf.get(source), new) for source in node.inputs)
        if not first or not second or not first.shape == second.shape == node.shape:
            return None
        if first.attributes["float32"] != second.attributes["float32"]:
            return None
        x, forest = first.inputs[0], second.attributes["forest"]
        if second.inputs[0] is not x:
            forest = replace(forest, features=forest.features + x.shape[1])
            x = b.concat([x, second.inputs[0]], 1)
        joined = Forest.joined([first.attributes["forest"], forest])
        return b.trees(x, joined, first.attributes["float32"])

    return rewrite(graph, merge)


def _by_leaf(node: Node, known: dict[Node, _ByLeaf]) -> _ByLeaf | None:
    if node.op == "trees":
        forest = node.attributes["forest"]
        return _ByLeaf(node, forest.leaves.astype(np.float32)) if len(forest.roots) == 1 else None
    operands = [known.get(source) for source in node.inputs if not is_constant(source)]
    trees = {operand and operand.tree for operand in operands}
    if len(trees) != 1 or not (first := operands[0]) or node.shape[:1] != first.tree.shape[:1]:
        return None
    if node.op == "reshape":
        return _ByLeaf(first.tree, first.rows.reshape(-1, *node.shape[1:]))
    keeps_rows = all(
        len(x.shape) < len(node.shape) or x.shape[0] == 1
        if is_constant(x)
        else len(x.shape) == len(node.shape)
        for x in node.inputs
    )
    if node.op not in ENTRYWISE or not keeps_rows:
        return None
    values = [value_of(x) if is_constant(x) else known[x].rows for x in node.inputs]
    return _ByLeaf(first.tree, compute(node, values))


def _as_trees(b: Builder, node: Node, by_leaf: _ByLeaf | None, new: Replacements) -> Node | None:
    if new[node].op == "trees":
        return new[node]
    if by_leaf is None or by_leaf.rows.ndim != 2 or not np.isfinite(by_leaf.rows).all():
        return None
    tree = new[by_leaf.tree]
    forest = replace(tree.attributes["forest"], leaves=by_leaf.rows.astype(np.float64))
    return b.trees(tree.inputs[0], forest, tree.attributes["float32"])


def _on_the_sum(b: Builder, test: Node, new: Replacements) -> Node | None:
    """Rewrite a comparison of constants with a monotone function of a forest's sum."""
    steps, x = [], test
    while x is test or new[x].op != "trees":
        operands = [source for source in x.inputs if not is_constant(source)]
        is_single = all(
            source.shape in ((), (1,), (1, 1)) for source in x.inputs if is_constant(source)
        )
        is_monotone = x.op in ("add", "sub", "mul") or (
            x.op == "function" and x.attributes["name"] in ("exp", "sigmoid")
        )
        if len(operands) != 1 or not is_single or not (x is test or is_monotone):
            return None
        steps.append(x)
        x = operands[0]
    if not any(step.op == "function" for step in steps):
        return None

    def holds(total: float) -> bool:
        value = np.array([total], np.float32)
        for step in reversed(steps):
            value = compute(step, [value_of(y) if is_constant(y) else value for y in step.inputs])
        return bool(value.item())

    high = 2 * new[x].attributes["forest"].reach + 1
    low, holds_below = -high, holds(-high)
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        low, high = (middle, high) if holds(middle) == holds_below else (low, middle)
    is_below = b.less(new[x], b.constant(high, public=False))
    return b.broadcast(is_below if holds_below else b.negate(is_below), test.shape)
