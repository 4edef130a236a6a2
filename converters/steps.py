"""Step functions: rounding to whole numbers, and comparisons.

A step turns the smallest error into a large one. So where its operand is one product, quotient or
root of exact values, the step gets those values, and not their rounded result. `float32` says that
the model rounds that result to float32, which the step then does too.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from operator import and_, or_

import numpy as np
from obliq.converters.algebra import absolute, negative
from obliq.ir.builder import Builder, is_constant
from obliq.ir.formulas import Formula, exact_ancestry, power_of_two
from obliq.ir.graph import LAYOUT, Node

_DEEPEST_FORMULA = 16
_ROOTS = ("root", "negated_root")


@dataclass(frozen=True)
class _Term:
    formula: Formula
    operands: tuple[Node, ...]


def floor(b: Builder, x: Node, float32: bool = False) -> Node:
    term = _term(b, x)
    if term is None or term.formula == "value":
        return b.floor(x)
    whole = b.exact_floor(*term.operands, formula=term.formula, float32=float32)
    return b.broadcast(whole, x.shape)


def ceil(b: Builder, x: Node, float32: bool = False) -> Node:
    return negative(b, floor(b, negative(b, x), float32))


def truncate(b: Builder, x: Node, float32: bool = False) -> Node:
    if x.kind != "float":
        return b.cast(x, "int")
    if is_constant(x):
        return b.fold(lambda value: value.astype(np.int64), x)
    size = floor(b, absolute(b, x), float32)
    return b.where(b.less(x, 0), negative(b, size), size)


def round_to_even(b: Builder, x: Node, float32: bool = False) -> Node:
    if is_constant(x):
        return b.fold(lambda value: np.rint(value).astype(np.int64), x)
    doubled = b.mul(x, 2)
    halves = floor(b, doubled, float32)
    nearest = b.floor(b.mul(b.add(halves, 1), 0.5))
    # At a tie the doubled value is odd and whole, and `nearest` is the neighbour above.
    is_tie = b.equal(ceil(b, doubled, float32), b.sub(b.mul(nearest, 2), 1))
    is_odd = b.less(b.mul(b.floor(b.mul(nearest, 0.5)), 2), nearest)
    return b.sub(nearest, b.logic(and_, is_tie, is_odd))


def less(b: Builder, x: Node, y: Node, float32: bool = False) -> Node:
    return _exact_less(b, x, y, float32) or b.less(x, y)


def equal(b: Builder, x: Node, y: Node, float32: bool = False) -> Node:
    below, above = _exact_less(b, x, y, float32), _exact_less(b, y, x, float32)
    return b.negate(b.logic(or_, below, above)) if below and above else b.equal(x, y)


def nonzero(b: Builder, x: Node) -> Node:
    return x if x.kind == "bool" else b.negate(equal(b, x, b.lift(0)))


def _exact_less(b: Builder, x: Node, y: Node, float32: bool) -> Node | None:
    left, right = _term(b, x), _term(b, y)
    if left is None or right is None or left.formula == right.formula == "value":
        return None
    shape = np.broadcast_shapes(x.shape, y.shape)
    if left.formula == right.formula == "root":
        return b.broadcast(b.less(*left.operands, *right.operands), shape)
    formulas = left.formula, right.formula
    if set(formulas) & set(_ROOTS) and "value" not in formulas:
        return None
    float32 &= is_constant(x) or is_constant(y)
    below = b.exact_less(*left.operands, *right.operands, formulas=formulas, float32=float32)
    return b.broadcast(below, shape)


def _term(b: Builder, x: Node, depth: int = _DEEPEST_FORMULA) -> _Term | None:
    """Express x by exact operands, or give None where it has been rounded before."""
    term = _formula(b, x, depth - 1) if depth and x.kind == "float" else None
    term = term or _Term("value", (x,))
    return None if None in map(exact_ancestry, term.operands) else term


def _formula(b: Builder, x: Node, depth: int) -> _Term | None:
    if x.op == "function" and x.attributes["name"] == "sqrt":
        return _Term("root", x.inputs)
    if x.op == "function" and x.attributes["name"] == "reciprocal":
        return _Term("quotient", (b.lift(1.0), *x.inputs))
    if x.op == "mul" and not power_of_two(x.inputs[1]):
        return _product(b, *x.inputs)
    operand = x.inputs[0] if x.op == "mul" or x.op in LAYOUT else _under_absolute(x)
    inner = operand and _term(b, operand, depth)
    if not operand or not inner or inner.formula == "value":
        return None
    if x.op in LAYOUT:
        moved = (b.like(x, [b.broadcast(part, operand.shape)]) for part in inner.operands)
        return replace(inner, operands=tuple(moved))
    if x.op == "mul":
        return _scaled(b, inner, power_of_two(x.inputs[1]) or 1)
    if inner.formula in _ROOTS:
        return replace(inner, formula="root")
    return replace(inner, operands=tuple(absolute(b, part) for part in inner.operands))


def _product(b: Builder, first: Node, second: Node) -> _Term:
    for x, factor in ((first, second), (second, first)):
        if factor.op == "function" and factor.attributes["name"] == "reciprocal":
            return _Term("quotient", (x, *factor.inputs))
        if "inverts" in factor.attributes:
            return _Term("quotient", (x, b.derived(factor.attributes["inverts"], [factor])))
    return _Term("product", (first, second))


def _scaled(b: Builder, term: _Term, factor: float) -> _Term:
    first, *rest = term.operands
    if term.formula not in _ROOTS:
        return replace(term, operands=(b.mul(first, factor), *rest))
    is_negated = (term.formula == "negated_root") != (factor < 0)
    return _Term("negated_root" if is_negated else "root", (b.mul(first, factor**2),))


def _under_absolute(x: Node) -> Node | None:
    """Match what `algebra.absolute` builds, and return its operand."""
    if x.op != "sub" or x.inputs[0].op != "mul":
        return None
    (positive, two), operand = x.inputs[0].inputs, x.inputs[1]
    is_match = positive.op == "relu" and positive.inputs == (operand,) and power_of_two(two) == 2
    return operand if is_match else None
