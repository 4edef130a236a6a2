"""Quotients such as x / (norm + epsilon), which are 0 for a row of zeros at any epsilon."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Set

from obliq.compiler.lowering.context import Context
from obliq.compiler.lowering.fixed import Fixed
from obliq.compiler.lowering.linear.layout import reshape
from obliq.compiler.lowering.linear.sums import total
from obliq.compiler.lowering.nonlinear.comparisons import as_number, is_zero, negation
from obliq.ir.builder import is_constant, value_of
from obliq.ir.graph import Graph, Node, Shape


def guarded_dividends(graph: Graph, zero_rows: Set[Node]) -> dict[Node, Node]:
    """For each reciprocal of a sum with a positive constant, the one tensor that it multiplies."""
    readers: dict[Node, list[Node | None]] = defaultdict(list)
    for node in graph.nodes():
        for source in node.inputs:
            readers[source].append(node)
    for output in graph.outputs:
        readers[output.node].append(None)
    found = {}
    for node, (reader, *others) in readers.items():
        if (
            node.op != "function"
            or node.attributes["name"] not in ("reciprocal", "rsqrt")
            or others
        ):
            continue
        guard = node.inputs[0].inputs[1] if node.inputs[0].op == "add" else node
        if reader and reader.op == "mul" and is_constant(guard) and (value_of(guard) > 0).all():
            (dividend,) = (x for x in reader.inputs if x is not node)
            if dividend in zero_rows and dividend.shape == reader.shape:
                found[node] = dividend
    return found


def is_blank(context: Context, dividend: Fixed, shape: Shape) -> Fixed:
    """For each divisor of that shape, whether all that it divides is 0."""
    count = as_number(context, negation(context, is_zero(context, dividend)))
    padded = (1,) * (len(dividend.shape) - len(shape)) + shape
    for axis, length in enumerate(padded):
        if length < dividend.shape[axis]:
            count = total(context, count, axis)
    return is_zero(context, reshape(count, shape))
