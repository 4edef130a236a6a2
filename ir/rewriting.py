"""Rewrites a graph node by node, and matches common patterns."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

from obliq.ir.builder import Builder, is_constant, value_of
from obliq.ir.graph import Graph, Node

ELEMENTWISE = frozenset(
    {"add", "sub", "mul", "relu", "floor", "function", "less", "equal", "logic", "where", "cast"}
)

Replacements = Mapping[Node, Node]
# Sees a node of the old graph, and what each earlier node became. None keeps the node.
Rule = Callable[[Builder, Node, Replacements], Node | None]


def rewrite(graph: Graph, rule: Rule) -> Graph:
    new: dict[Node, Node] = {}
    for node in graph.nodes():
        b = Builder(node.origin)
        new[node] = rule(b, node, new) or rebuilt(b, node, new)
    outputs = tuple(replace(output, node=new[output.node]) for output in graph.outputs)
    return replace(graph, outputs=outputs)


def rebuilt(b: Builder, node: Node, new: Replacements) -> Node:
    inputs = tuple(new[source] for source in node.inputs)
    return node if inputs == node.inputs else b.like(node, inputs)


def with_constant(node: Node, op: str) -> tuple[Node, Node] | None:
    """Match `op(x, constant)`."""
    if node.op == op and is_constant(node.inputs[1]):
        return node.inputs[0], node.inputs[1]
    return None


def scalar(node: Node) -> float | None:
    """The value of a one-entry constant, even a secret one: only to recognise a fixed formula."""
    return float(value_of(node).item()) if is_constant(node) and value_of(node).size == 1 else None


def is_function(node: Node, name: str) -> bool:
    return node.op == "function" and node.attributes["name"] == name
