"""A graph that treats each token by itself, for another number of tokens."""

from __future__ import annotations

from dataclasses import replace

from obliq.compiler.passes.dead_rows import Rows, can_restrict, needs, selects
from obliq.errors import UnsupportedModelError
from obliq.ir.builder import Builder, compact, is_constant, is_public, value_of
from obliq.ir.graph import Graph, Node


def token_axes(graph: Graph) -> dict[Node, int]:
    """Prove that row i of each output needs only row i of each input. Return each node's axis."""
    axes = {output.node: 0 for output in graph.outputs}
    for node in reversed(graph.nodes()):
        if is_constant(node) or node not in axes:
            continue
        wanted = _operand_axes(node, axes[node])
        for source, axis in zip(node.inputs, wanted or [None] * len(node.inputs), strict=True):
            if not is_constant(source):
                fits = axis is not None and axes.setdefault(source, axis) == axis
            else:  # One that differs from row to row would stand for a token's place in the run.
                fits = axis is None or (
                    is_public(source) and compact(value_of(source)).shape[axis] == 1
                )
            if not fits or (source.op == "input" and axis != 0):
                raise UnsupportedModelError(
                    f"In {node.origin} the tokens of a text meet outside attention, so there is no "
                    "cache of keys and values to generate from. Choose a transformer decoder."
                )
    return axes


def _operand_axes(node: Node, axis: int) -> list[int | None] | None:
    if node.op == "gather":
        return [None, axis] if axis < len(node.shape) - 1 else None
    rows = Rows(axis, (0,))
    if node.op == "input" or selects(node, rows) or not can_restrict(node, rows):
        return None
    return [need and need.axis for need in needs(node, rows)]


def like_for_tokens(node: Node, inputs: list[Node], axis: int, tokens: int) -> Node:
    """The same step on operands that have so many tokens."""
    b = Builder(node.origin)
    for place, own in enumerate(_operand_axes(node, axis) or ()):
        if own is not None and is_constant(inputs[place]):
            inputs[place] = b.slice(inputs[place], own, 0, tokens)
    shape = (*node.shape[:axis], tokens, *node.shape[axis + 1 :])
    if node.op == "input":
        return replace(node, shape=shape)
    return b.like(replace(node, shape=shape), inputs)
