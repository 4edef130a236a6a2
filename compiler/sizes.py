"""The size that each entry of a tensor usually reaches, column by column.

Few samples can leave a column small by luck. So sizes follow the graph's structure, and what
calibration saw corrects them only as far as its number of samples can prove.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from obliq.compiler.calibration import Calibration, Columns
from obliq.ir.builder import compact, is_constant, value_of
from obliq.ir.evaluate import compute
from obliq.ir.functions import FUNCTIONS, Reals
from obliq.ir.graph import LAYOUT, Graph, Node, Shape, count_readers
from obliq.ir.rows import batch_size

# One entry is this many times below its column's size about once in as many draws.
_LUCK = 1000.0


def column_axes(graph: Graph, shape: Shape) -> list[int]:
    """The axes of an input or an output whose entries may differ in kind, the last one first."""
    first = 1 if len(shape) > 1 or batch_size(graph) else 0
    return [axis for axis in reversed(range(first, len(shape))) if shape[axis] > 1]


def along(sizes: Reals, axis: int) -> Reals:
    """The largest size at each place along one axis, in the same rank."""
    others = tuple(other for other in range(sizes.ndim) if other != axis % sizes.ndim)
    return np.asarray(sizes.max(others, keepdims=True))


def entry_sizes(graph: Graph, calibration: Calibration) -> Iterator[tuple[Node, Reals]]:
    """Each node with its sizes, which have its rank and broadcast to its shape."""
    readers = count_readers(graph)
    distinct = _distinct_share(graph, calibration)
    sizes: dict[Node, Reals] = {}
    for node in graph.nodes():
        if is_constant(node):
            yield node, _ranked(1.0, node)
            continue
        largest = calibration.values[node].largest
        with np.errstate(all="ignore"):
            own = _ranked(_by_structure(node, [sizes.get(x) for x in node.inputs], largest), node)
        if node.op == "input" and node.kind != "bool":
            given = np.abs(
                [sample[node.attributes["name"]] for sample, _ in calibration.references]
            )
            for axis in column_axes(graph, node.shape) if given.any() else ():
                own = _corrected(own, Columns.of(given, axis + 1), axis, distinct)
        elif _may_surprise(node) and node.shape and node in calibration.columns:
            own = _corrected(own, calibration.columns[node], len(node.shape) - 1, distinct)
        sizes[node] = compact(np.minimum(np.nan_to_num(own, nan=largest), largest))
        yield node, sizes[node]
        for source in node.inputs:
            readers[source] -= 1
            if not readers[source]:
                sizes.pop(source, None)


def _may_surprise(node: Node) -> bool:
    """Whether its operands' sizes say little of the node's own, as when a sum cancels."""
    if node.op == "mul":
        return not is_constant(node.inputs[1])
    if node.op == "function":
        return bool(node.attributes["name"] == "exp")
    return node.op in ("add", "sub", "matmul", "sum", "read", "write", "forest")


def _distinct_share(graph: Graph, calibration: Calibration) -> float:
    """A sample that was repeated to fill a batch proves no more than it did alone."""
    names = [node.attributes["name"] for node in graph.inputs]
    shares = []
    for name in names if calibration.references else ():
        arrays = (np.atleast_1d(sample[name]) for sample, _ in calibration.references)
        rows = [hash(row.tobytes()) for array in arrays for row in array]
        shares.append(len(set(rows)) / len(rows))
    return max(shares, default=1.0)


def _ranked(sizes: Reals | float, node: Node) -> Reals:
    return np.array(sizes, np.float64, ndmin=len(node.shape))


def _corrected(sizes: Reals, seen: Columns, axis: int, distinct: float) -> Reals:
    expected = along(sizes, axis)
    shape = [-1 if other == axis else 1 for other in range(sizes.ndim)]
    largest = seen.largest.reshape(shape)
    luck = _LUCK ** (1 / np.maximum(seen.entries * distinct, 1)).reshape(shape)
    proved = np.where(largest > 0, np.clip(expected, largest, largest * luck), expected)
    return np.asarray(np.where(expected > 0, sizes / np.where(expected, expected, 1), 1) * proved)


def _by_structure(node: Node, known: Sequence[Reals | None], largest: float) -> Reals | float:
    if node.op in ("gather", "lookup"):
        return np.asarray(np.abs(value_of(node.inputs[-2])).max(0), np.float64)
    if node.op in ("input", "forest", "softmax", "normalize") or node.kind == "bool":
        return largest
    operands = [
        np.abs(value_of(x), dtype=np.float64) if size is None else size
        for x, size in zip(node.inputs, known, strict=True)
    ]
    first = operands[0]
    match node.op:
        case op if op in LAYOUT and first.size == 1:
            return float(first.item())
        case op if op in LAYOUT or op == "concat":
            whole = [
                np.broadcast_to(s, x.shape) for s, x in zip(operands, node.inputs, strict=True)
            ]
            return compute(replace(node, kind="float"), whole)
        case "add" | "sub":
            return np.hypot(*operands)
        case "mul":
            return np.asarray(first * operands[1])
        case "matmul":
            left, right = map(np.square, operands)
            if left.shape[-1] != right.shape[-2]:  # One has the same sizes all along that axis.
                left, right = left.sum(-1, keepdims=True), right.sum(-2, keepdims=True)
            return np.asarray(np.sqrt(left @ right))
        case "sum" | "max":
            return np.asarray(first.max(node.attributes["axis"], keepdims=True))
        case "where":
            return np.maximum(*operands[1:])
        case "relu" | "cast" | "floor":
            return first
        case "function" if (power := FUNCTIONS[node.attributes["name"]].power) and first.all():
            return np.asarray(largest * first**power / (first**power).max())
        case "function" if not FUNCTIONS[node.attributes["name"]].evaluate(np.zeros(1)).any():
            return first  # A small operand gives a small result.
    return largest
