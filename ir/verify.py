"""Checks a graph against the rules in `graph.py`. It runs before the passes, and after each."""

from __future__ import annotations

import numpy as np
from obliq.ir.builder import Builder, GraphError, is_constant, value_of
from obliq.ir.evaluate import DTYPES
from obliq.ir.graph import Graph, Node


def verify(graph: Graph) -> None:
    """Raise `GraphError` at the first node that breaks a rule."""
    for node in graph.nodes():
        if fault := _fault(node, graph):
            raise GraphError(f"{node} {fault}")


def _fault(node: Node, graph: Graph) -> str | None:
    if 0 in node.shape:
        return "is empty"
    if node.op == "input":
        return None if node in graph.inputs else "is not among the graph's inputs"
    if is_constant(node):
        value = value_of(node)
        fits = value.shape == node.shape and value.dtype == np.dtype(DTYPES[node.kind])
        return None if fits else "holds a value of another shape or kind"
    if node.op == "load":
        return None
    if node.op != "cached_matmul" and any(source.op == "append" for source in node.inputs):
        return "reads the rows of a state, which only a cached_matmul may"
    if all(map(is_constant, node.inputs)):
        return "depends on no input"
    if node.attributes.get("axis", 0) < 0:
        return "has a negative axis"
    again = Builder(node.origin).like(node, node.inputs)
    if (again.shape, again.kind) != (node.shape, node.kind):
        return f"should be {again.kind} of shape {again.shape}"
    return None
