"""Finds the tensors that may hold a row of zeros, which a normalisation must then admit."""

from __future__ import annotations

import numpy as np
from obliq.ir.graph import LAYOUT, Graph, Node

# A table's row this far below the mean one may round to zeros, and must not pass for them.
_TINY_ROW = 1 / 256


def may_hold_zero_rows(graph: Graph) -> set[Node]:
    found: set[Node] = set()
    for node in graph.nodes():
        operands = [source in found for source in node.inputs]
        if node.op in ("gather", "lookup"):
            sizes = np.abs(node.inputs[-2].attributes["value"]).max(1)
            is_zero = node.op == "lookup" or not sizes.all()
            is_zero &= not ((sizes > 0) & (sizes < _TINY_ROW * sizes.mean())).any()
        elif node.op == "sum" and node.inputs[0].op == "mul":
            is_zero = False  # A mask is not expected to hide all that it pools.
        elif node.op in ("mul", "matmul", "where"):
            is_zero = node.op == "where" or any(operands)
        else:
            carries = node.op in LAYOUT or node.op in ("add", "sub", "sum", "concat", "normalize")
            is_zero = node.op in ("input", "cast", "relu") or (carries and all(operands))
        found.update([node] if is_zero else [])
    return found
