"""Matrix products."""

from __future__ import annotations

import math
import string
from collections import Counter

import numpy as np
from obliq.converters import algebra
from obliq.converters.quantizer import Scaled
from obliq.converters.registry import Operator, rule
from obliq.ir.builder import Builder, GraphError, is_constant
from obliq.ir.graph import Node


@rule("MatMul")
def matmul(b: Builder, op: Operator) -> Node:
    if factors := op.quantizer.factors(b, op[0], op[1], -1):
        x, weights = factors
        sums = product(b, x.whole, weights.whole)
        return op.quantizer.dequantize(b, Scaled(sums, b.mul(x.scale, weights.scale)))
    return product(b, op[0], op[1])


def product(b: Builder, left: Node, right: Node) -> Node:
    """NumPy's matmul, where an operand may be a vector."""
    rows = left.shape[-2:-1]
    columns = right.shape[-1:] if len(right.shape) > 1 else ()
    result = b.matmul(
        left if rows else b.reshape(left, [1, *left.shape]),
        right if columns else b.reshape(right, [*right.shape, 1]),
    )
    return b.reshape(result, result.shape[:-2] + rows + columns)


@rule("Gemm")
def gemm(b: Builder, op: Operator) -> Node:
    def scaled(x: Node, name: str) -> Node:
        factor = op.attribute(name, 1.0)
        return b.mul(x, int(factor) if factor == int(factor) else factor)

    bias = op.optional(2)
    bias = bias and scaled(bias, "beta")
    if factors := op.quantizer.factors(b, op[0], op[1], 0 if op.attribute("transB", 0) else 1):
        x, weights = factors
        sums = gemm_product(b, op, x.whole, weights.whole)
        scale = b.mul(scaled(x.scale, "alpha"), weights.scale)
        return op.quantizer.with_bias(b, Scaled(sums, scale), bias)
    result = scaled(gemm_product(b, op, op[0], op[1]), "alpha")
    return b.add(result, bias) if bias else result


def gemm_product(b: Builder, op: Operator, left: Node, right: Node) -> Node:
    if op.attribute("transA", 0) and len(left.shape) > 1:
        left = b.move_axis(left, -1, -2)
    return product(b, left, b.transpose(right, [1, 0]) if op.attribute("transB", 0) else right)


@rule("Einsum")
def einsum(b: Builder, op: Operator) -> Node:
    terms, wanted = _parse_equation(op.attribute("equation"), op.tensors())
    operands = [_diagonal(b, x, term) for x, term in zip(op.tensors(), terms, strict=True)]
    x, labels = operands[0]
    for place, (y, y_labels) in enumerate(operands[1:], 2):
        needed = wanted + "".join(later for _, later in operands[place:])
        pair = [(x, labels), (y, y_labels)]
        first, second = pair[::-1] if is_constant(x) else pair
        x, labels = _contract(b, first, second, needed)
    return _arranged(b, x, labels, wanted)


def _parse_equation(equation: str, operands: list[Node]) -> tuple[list[str], str]:
    """Spell the ellipses out as digits, and make the result explicit."""
    sources, arrow, wanted = equation.replace(" ", "").partition("->")
    terms = []
    widest = 0
    for term, x in zip(sources.split(","), operands, strict=True):
        hidden = len(x.shape) - len(term.replace("...", ""))
        widest = max(widest, hidden)
        terms.append(term.replace("...", string.digits[:hidden][::-1]))
        if len(terms[-1]) != len(x.shape):
            raise GraphError(f"the term {term!r} does not fit the shape {x.shape}")
    if not arrow:
        counts = Counter(filter(str.isalpha, sources))
        wanted = "..." + "".join(sorted(label for label, count in counts.items() if count == 1))
    return terms, wanted.replace("...", string.digits[:widest][::-1])


def _diagonal(b: Builder, x: Node, term: str) -> tuple[Node, str]:
    labels = "".join(dict.fromkeys(term))
    if labels == term:
        return x, term
    places = np.indices([x.shape[term.index(label)] for label in labels], sparse=True)
    positions = np.ravel_multi_index([places[labels.index(label)] for label in term], x.shape)
    return b.pick(x, np.asarray(positions)), labels


def _arranged(b: Builder, x: Node, labels: str, wanted: str) -> Node:
    """Sum over the labels that are not wanted, and order the rest."""
    dropped = [axis for axis, label in enumerate(labels) if label not in wanted]
    order = [labels.index(label) for label in wanted]
    moved = b.transpose(algebra.total(b, x, dropped), order + dropped)
    return b.reshape(moved, moved.shape[: len(wanted)])


def _contract(
    b: Builder, first: tuple[Node, str], second: tuple[Node, str], needed: str
) -> tuple[Node, str]:
    (x, left), (y, right) = first, second
    batch = "".join(label for label in left if label in right and label in needed)
    inner = "".join(label for label in left if label in right and label not in needed)
    rows = "".join(label for label in left if label not in right and label in needed)
    columns = "".join(label for label in right if label not in left and label in needed)
    x = _arranged(b, x, left, batch + rows + inner)
    y = _arranged(b, y, right, batch + columns + inner)
    x_outer, y_outer = x.shape[: len(batch + rows)], y.shape[: len(batch + columns)]
    summed = np.broadcast_shapes(x.shape[len(x_outer) :], y.shape[len(y_outer) :])
    x, y = (
        b.reshape(b.broadcast(z, outer + summed), [*outer[: len(batch)], -1, math.prod(summed)])
        for z, outer in ((x, x_outer), (y, y_outer))
    )
    result = b.matmul(x, b.move_axis(y, -1, -2))
    shape = result.shape[:-2] + x_outer[len(batch) :] + y_outer[len(batch) :]
    return b.reshape(result, shape), batch + rows + columns
