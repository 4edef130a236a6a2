"""The operands of a step function that can be computed without any rounding."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any, Literal, TypeVar

import numpy as np
from obliq.ir.graph import LAYOUT, Graph, Node, before_layout

Formula = Literal["value", "product", "quotient", "root", "negated_root"]

FORMULAS: dict[Formula, Callable[..., Any]] = {
    "value": lambda a: a,
    "product": np.multiply,
    "quotient": np.divide,
    "root": np.sqrt,
    "negated_root": lambda a: -np.sqrt(a),
}
STEPS = frozenset({"floor", "less", "equal", "exact_floor", "exact_less", "remainder"})
# A whole quotient of integers has at most this many bits, or a range check fails.
QUOTIENT_BITS = 32

_SOURCES = frozenset({"input", "constant", "cast", "gather", "lookup"})
_LOSSLESS = LAYOUT | {"concat", "add", "sub", "sum", "relu", "max", "where", "read", "remainder"}
# The search through a longer chain of lossless steps would make converting quadratic.
_MOST_STEPS = 256

_Operand = TypeVar("_Operand")


def by_formula(
    formulas: Sequence[Formula], operands: Sequence[_Operand]
) -> Iterator[tuple[Formula, list[_Operand]]]:
    """Deal a node's operands to its formulas, in their order."""
    remaining = iter(operands)
    for formula in formulas:
        yield formula, list(islice(remaining, 2 if formula in ("product", "quotient") else 1))


def power_of_two(node: Node) -> float | None:
    """The value of a public constant that is one power of two, or the negative of one."""
    if node.op != "constant" or not node.attributes["public"] or math.prod(node.shape) != 1:
        return None
    value = float(node.attributes["value"].item())
    return value if abs(math.frexp(value)[0]) == 0.5 else None


def exact_ancestry(node: Node) -> set[Node] | None:
    """The floats that `node` is made of, if those are inputs, whole numbers and lossless steps."""
    found: set[Node] = set()
    pending = [node]
    while pending:
        node = pending.pop()
        if node.kind != "float" or node in found:
            continue
        found.add(node)
        if node.op in _SOURCES:
            continue
        if len(found) > _MOST_STEPS or not (node.op in _LOSSLESS or _is_lossless_product(node)):
            return None
        pending += node.inputs
    return found


def lossless_nodes(graph: Graph) -> set[Node]:
    """Those that keep all their bits: exact operands of a step, and counts that are divided by."""
    lossless: set[Node] = set()
    for node in graph.nodes():
        if node.op in STEPS:
            ancestries = list(map(exact_ancestry, node.inputs))
            if None not in ancestries:
                lossless.update([node], *filter(None, ancestries))
        elif node.op in ("quantize", "level_width"):
            if (ancestry := exact_ancestry(node.inputs[0])) is not None:
                lossless.update([node], ancestry)
        elif node.op == "function" and node.attributes["name"] == "reciprocal":
            count = exact_ancestry(node.inputs[0]) or set()
            if not any(part.op in ("input", "gather", "lookup") for part in count):
                lossless |= count
    return lossless


def quantizes_inexact_values(graph: Graph) -> bool:
    """Whether the rounding errors of earlier steps can change the result of a `quantize`."""
    # The reciprocal of a computed scale comes from a table, so it counts too.
    operands = (x for node in graph.nodes() if node.op == "quantize" for x in node.inputs)
    return None in map(exact_ancestry, operands)


def _is_lossless_product(node: Node) -> bool:
    if node.op != "mul":
        return False
    return any(map(power_of_two, node.inputs)) or any(map(_is_whole, node.inputs))


def _is_whole(node: Node) -> bool:
    return before_layout(node).op == "cast"
