"""Move a ReLU behind the max pool that follows it, where it has fewer values to compare."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping

from obliq.ir.builder import Builder
from obliq.ir.graph import Graph, Node, count_readers
from obliq.ir.rewriting import Replacements, rewrite

# Each entry of their result is an entry of their operand, and the same one after a ReLU.
_PICKS = frozenset({"reshape", "transpose", "slice", "take", "windows", "max"})


def postpone_relus(graph: Graph) -> Graph:
    readers, passed = count_readers(graph), set[Node]()
    for node in graph.nodes():
        if node.op == "max":
            chain = list(_picks_before(node, readers))
            relu = chain[-1].inputs[0]
            is_smaller = math.prod(node.shape) < math.prod(relu.shape)
            if relu.op == "relu" and readers[relu] == 1 and is_smaller:
                passed.update(chain)

    def moved(b: Builder, node: Node, new: Replacements) -> Node | None:
        if node not in passed:
            return None
        return b.relu(b.like(node, new[node.inputs[0]].inputs))

    return rewrite(graph, moved)


def rectified_maxima(graph: Graph) -> dict[Node, Node]:
    """For each `max` whose results reach nothing but a ReLU, that ReLU."""
    readers = count_readers(graph)
    return {
        node: relu
        for relu in graph.nodes()
        if relu.op == "relu"
        for node in _picks_before(relu, readers)
        if node.op == "max"
    }


def _picks_before(node: Node, readers: Mapping[Node, int]) -> Iterator[Node]:
    """Yield the node, and then the steps that pick entries for it alone."""
    yield node
    while (node := node.inputs[0]).op in _PICKS and readers[node] == 1:
        yield node
