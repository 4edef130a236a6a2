"""Proves from a graph's structure that the rows of its batch do not interact.

Each entry gets a 64-bit hash of the expression that computes it. That is done twice: for the rows
0 to n - 1, and for the rows 1 to n. If every row has the same hashes in both places, each is one
and the same function of itself alone. The values of inputs play no part.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from obliq.ir.builder import is_constant, is_public, value_of
from obliq.ir.evaluate import compute
from obliq.ir.graph import LAYOUT, Graph, Node, count_readers

_Hashes = NDArray[np.uint64]
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def batch_size(graph: Graph) -> int | None:
    """The length that the first axes of all inputs and outputs share."""
    boundary = [*graph.inputs, *(output.node for output in graph.outputs)]
    first, *others = {node.shape[:1] for node in boundary}
    return first[0] if first and not others else None


def rows_are_independent(graph: Graph) -> bool:
    """A graph for a batch of one has nothing to disprove that."""
    size = batch_size(graph)
    if size is None or size == 1:
        return size == 1
    first, second = _output_hashes(graph, 0), _output_hashes(graph, 1)
    return all(np.array_equal(a[1:], b[:-1]) for a, b in zip(first, second, strict=True))


def _output_hashes(graph: Graph, first_row: int) -> list[_Hashes]:
    readers = count_readers(graph)
    hashes: dict[Node, _Hashes] = {}

    def of(node: Node) -> _Hashes:
        return _constant(node) if is_constant(node) else hashes[node]

    for number, node in enumerate(graph.nodes()):
        if node.op == "input":
            places = _places(math.prod(node.shape)) + np.uint64(
                first_row * math.prod(node.shape[1:])
            )
            hashes[node] = _joined(np.uint64(number), places).reshape(node.shape)
        elif node.op in LAYOUT or node.op == "concat":
            signed = [of(source).view(np.int64) for source in node.inputs]
            hashes[node] = compute(replace(node, kind="int"), signed).view(np.uint64)
        elif not is_constant(node):
            own = _computed(np.uint64(number), node, of)
            hashes[node] = np.broadcast_to(own, node.shape or 1).reshape(node.shape)
        for source in node.inputs:
            readers[source] -= 1
            if not readers[source]:
                hashes.pop(source, None)
    return [of(output.node) for output in graph.outputs]


def _computed(salt: np.uint64, node: Node, of: Callable[[Node], _Hashes]) -> _Hashes:
    """A public 0 has the hash 0, and hides what it masks. So a 0/1 matrix may pick a row's own."""
    if node.op == "matmul" and not any(is_constant(x) and not is_public(x) for x in node.inputs):
        left, right = map(of, node.inputs)
        if not (left.all() and right.all()):
            return _joined(salt, np.where(left, left | 1, 0) @ np.where(right, right | 1, 0))
    own = _joined(salt, *_dependencies(node, of))
    if node.op == "where":
        return np.where(of(node.inputs[0]), own, of(node.inputs[2]))
    for place, source in enumerate(node.inputs):
        rows = enumerate(node.attributes["table"] if node.op == "logic" else ())
        needs_it = not any(result for row, result in rows if not row >> place & 1)
        if node.op == "cast" or (node.op == "logic" and needs_it):
            own = np.where(of(source), own, 0)
    return own


def _dependencies(node: Node, of: Callable[[Node], _Hashes]) -> Sequence[_Hashes]:
    """Hashes that broadcast to the node's shape, and together cover all that each entry reads."""
    first, last = node.inputs[0], node.inputs[-1]
    match node.op:
        case "matmul" if is_constant(last) and len(last.shape) == 2:
            # A column's place stands for its weights, which are many.
            return _whole(of(first), -1), _places(node.shape[-1])
        case "matmul":
            return _whole(of(first), -1), _whole(of(last), -2)
        case "sum" | "max":
            return [_joined(of(first)).sum(node.attributes["axis"], np.uint64, keepdims=True)]
        case "softmax" | "normalize":
            entries = _joined(*map(of, node.inputs))
            return entries, _whole(entries, -1)
        case "gather":
            return of(last)[..., None], _places(node.shape[-1])
        case "forest":
            return *(_whole(of(words), -1) for words in node.inputs), _places(node.shape[-1])
        case "lookup":
            return _whole(of(last), -1), _places(node.shape[-1])
        case "read":
            return _whole(of(first), 1), of(last)[..., None]
        case "write":
            updates = _whole(_joined(of(node.inputs[1])[..., None], of(last)), 1)
            return of(first), updates, _places(node.shape[1])[:, None]
    return list(map(of, node.inputs))


def _constant(node: Node) -> _Hashes:
    wide = value_of(node).astype(np.float64 if node.kind == "float" else np.int64)
    hashes = _joined(wide.view(np.uint64)).reshape(node.shape)
    return np.where(wide, hashes, 0) if is_public(node) else hashes


def _places(count: int) -> _Hashes:
    return np.arange(count, dtype=np.uint64)


def _whole(hashes: _Hashes, axis: int) -> _Hashes:
    """One hash for each line along the axis, which depends on the entries' order."""
    lines = np.moveaxis(hashes, axis, -1)
    total = _joined(lines, _places(lines.shape[-1])).sum(-1, np.uint64, keepdims=True)
    return np.asarray(np.moveaxis(total, -1, axis))


def _joined(*parts: _Hashes | np.uint64) -> _Hashes:
    state = np.ones(1, np.uint64)
    for part in parts:
        state = (state + part) * _MULTIPLIER
        state ^= state >> np.uint64(29)
        state *= _MULTIPLIER
        state ^= state >> np.uint64(32)
    return state
