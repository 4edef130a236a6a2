"""Compute only the rows that are read, such as the first token's in a classifier's last layer."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
from obliq.ir.builder import Builder, is_constant
from obliq.ir.graph import Graph, Node, Shape
from obliq.ir.rewriting import ELEMENTWISE


@dataclass(frozen=True)
class Rows:
    """Some of the entries along one axis, in rising order. None stands for a whole tensor."""

    axis: int
    indices: tuple[int, ...]


def drop_dead_rows(graph: Graph) -> Graph:
    nodes = graph.nodes()
    computed = _rows_to_compute(graph, nodes)
    new: dict[Node, Node] = {}

    def read(b: Builder, source: Node, axis: int, indices: tuple[int, ...]) -> Node:
        held = computed.get(source)
        return b.take(
            new[source], axis, np.searchsorted(held.indices, indices) if held else indices
        )

    for node in nodes:
        b, rows = Builder(node.origin), computed.get(node)
        if selects(node, rows):
            new[node] = read(b, node.inputs[0], node.attributes["axis"], _selected(node, rows))
            continue
        inputs = [
            read(b, source, need.axis, need.indices) if need else new[source]
            for source, need in zip(node.inputs, needs(node, rows), strict=True)
        ]
        shape = list(node.shape)
        if rows:
            shape[rows.axis] = len(rows.indices)
        new[node] = b.like(replace(node, shape=tuple(shape)), inputs) if inputs else node
    outputs = tuple(replace(output, node=new[output.node]) for output in graph.outputs)
    return replace(graph, outputs=outputs)


def _rows_to_compute(graph: Graph, nodes: list[Node]) -> dict[Node, Rows | None]:
    wanted: dict[Node, Rows | None] = {output.node: None for output in graph.outputs}
    for node in reversed(nodes):
        rows = wanted.get(node)
        if rows and (len(rows.indices) == node.shape[rows.axis] or not can_restrict(node, rows)):
            rows = wanted[node] = None
        for source, need in zip(node.inputs, needs(node, rows), strict=True):
            before = wanted.get(source, need)
            if need and before and need.axis == before.axis:
                wanted[source] = Rows(need.axis, tuple(sorted({*need.indices, *before.indices})))
            else:
                wanted[source] = None
    return wanted


def selects(node: Node, rows: Rows | None) -> bool:
    return node.op in ("slice", "take") and (not rows or rows.axis == node.attributes["axis"])


def _selected(node: Node, rows: Rows | None) -> tuple[int, ...]:
    given = node.attributes
    if node.op == "take":
        indices = given["indices"]
    else:
        indices = given["start"] + given["step"] * np.arange(node.shape[given["axis"]])
    return tuple((indices[list(rows.indices)] if rows else indices).tolist())


def can_restrict(node: Node, rows: Rows) -> bool:
    if node.op in ("softmax", "normalize"):
        return rows.axis != len(node.shape) - 1
    if node.op == "reshape":
        return _same_axis(node.shape, rows.axis, node.inputs[0].shape) is not None
    if node.op in ("concat", "sum", "max"):
        return bool(rows.axis != node.attributes["axis"])
    # A lookup stays whole, so that every id is checked.
    return node.op in ELEMENTWISE or node.op in (
        "transpose",
        "broadcast",
        "matmul",
        "slice",
        "take",
    )


def needs(node: Node, rows: Rows | None) -> list[Rows | None]:
    """What `node` reads of each input to compute `rows`."""
    if selects(node, rows):
        return [Rows(node.attributes["axis"], tuple(sorted(set(_selected(node, rows)))))]
    if rows is None or is_constant(node):
        return [None] * len(node.inputs)
    axes: list[int | None]
    if node.op == "reshape":
        axes = [_same_axis(node.shape, rows.axis, node.inputs[0].shape)]
    elif node.op == "transpose":
        axes = [node.attributes["perm"][rows.axis]]
    else:
        from_end = len(node.shape) - rows.axis
        axes = [
            len(x.shape) - from_end if from_end <= len(x.shape) and x.shape[-from_end] > 1 else None
            for x in node.inputs
        ]
        if node.op == "matmul" and from_end <= 2:
            axes[from_end - 1] = None  # Columns need all of the left operand, rows of the right.
    return [None if axis is None else Rows(axis, rows.indices) for axis in axes]


def _same_axis(shape: Shape, axis: int, other: Shape) -> int | None:
    """Where a reshape leaves `axis` intact, its place in the other shape."""
    before = math.prod(shape[:axis])
    for place, length in enumerate(other):
        if length == shape[axis] and math.prod(other[:place]) == before:
            return place
    return None
