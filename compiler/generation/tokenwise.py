"""A graph that treats each token by itself, and what follows from that."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from obliq.compiler.passes.dead_rows import Rows, can_restrict, needs, selects
from obliq.errors import UnsupportedModelError
from obliq.ir.builder import Builder, compact, is_constant, is_public, value_of
from obliq.ir.evaluate import evaluate
from obliq.ir.graph import Graph, Node, Output, before_layout
from obliq.ir.rewriting import Replacements, rewrite
from obliq.plan.decoding import CHUNK, POSITIONS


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
    return [need.axis if need else None for need in needs(node, rows)]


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


def with_position_tables(graph: Graph, tokens: int) -> Graph:
    """Look up all that depends on the position alone, such as a rotation's sines, in tables.

    They hold the float model's own values, however large the angles are.
    """
    axes, (positions,) = (
        token_axes(graph),
        (x for x in graph.inputs if x.attributes["name"] == POSITIONS),
    )
    own = {positions}
    tabled: dict[Node, None] = {}
    for node in graph.nodes():
        sources = [source for source in node.inputs if not is_constant(source)]
        if sources and all(source in own for source in sources):
            own.add(node)
        else:
            tabled |= {before_layout(x): None for x in sources if x in own and x.kind == "float"}
    part = Graph((positions,), tuple(Output(str(i), x, "float32") for i, x in enumerate(tabled)))
    places = np.arange(tokens + -tokens % CHUNK).clip(max=tokens - 1).reshape(-1, CHUNK)
    pieces = [evaluate(part, {POSITIONS: chunk}) for chunk in places]
    names = {output.node: output.name for output in part.outputs}

    def rule(b: Builder, node: Node, new: Replacements) -> Node | None:
        if node not in names:
            return None
        rows = np.concatenate([np.moveaxis(piece[names[node]], axes[node], 0) for piece in pieces])
        table = b.constant(rows[:tokens].reshape(tokens, -1), public=False)
        found = b.reshape(b.gather(table, positions), (CHUNK, *rows.shape[1:]))
        return b.move_axis(found, 0, axes[node])

    return rewrite(graph, rule)
