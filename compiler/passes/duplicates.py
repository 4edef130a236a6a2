"""Compute each value once."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np
from obliq.ir.builder import Builder, is_constant, is_public
from obliq.ir.graph import Graph, Node
from obliq.ir.rewriting import Replacements, rebuilt, rewrite


def merge_duplicates(graph: Graph) -> Graph:
    first: dict[Hashable, Node] = {}

    def merge(b: Builder, node: Node, new: Replacements) -> Node:
        node = rebuilt(b, node, new)
        if is_constant(node) and not is_public(node):
            return node  # Merging equal weights would reveal that they are equal.
        attributes = tuple(
            (name, value.tobytes() if isinstance(value, np.ndarray) else value)
            for name, value in node.attributes.items()
        )
        return first.setdefault((node.op, node.inputs, node.shape, node.kind, attributes), node)

    return rewrite(graph, merge)
