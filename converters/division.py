"""Whole quotients. For integers they are exact, or a range check fails."""

from __future__ import annotations

import numpy as np
from obliq.converters.algebra import absolute, sign
from obliq.ir.builder import Builder, is_constant
from obliq.ir.graph import Node

QUOTIENT_BITS = 32


def truncated_divide(b: Builder, x: Node, y: Node) -> Node:
    """Rounds towards zero."""
    if is_constant(x) and is_constant(y):
        return b.fold(lambda p, q: (p - np.fmod(p, q)) // q, x, y)
    quotient = _unsigned_quotient(b, absolute(b, x), absolute(b, y))
    return b.where(_signs_differ(b, x, y), b.mul(quotient, -1), quotient)


def remainder(b: Builder, x: Node, y: Node, *, like_dividend: bool) -> Node:
    """With the sign of x if `like_dividend`, and else of y."""
    if is_constant(x) and is_constant(y):
        return b.fold(np.fmod if like_dividend else np.mod, x, y)
    size, step = absolute(b, x), absolute(b, y)
    rest = b.sub(size, b.mul(_unsigned_quotient(b, size, step), step))
    if like_dividend:
        return b.where(b.less(x, 0), b.mul(rest, -1), rest)
    wraps = b.logic(
        lambda differ, none: differ and not none, _signs_differ(b, x, y), b.equal(rest, 0)
    )
    return b.mul(b.where(wraps, b.sub(step, rest), rest), sign(b, y))


def _signs_differ(b: Builder, x: Node, y: Node) -> Node:
    return b.logic(lambda first, second: first != second, b.less(x, 0), b.less(y, 0))


def _unsigned_quotient(b: Builder, x: Node, y: Node) -> Node:
    return _long(b, x, y) if x.kind == "int" else _refined(b, x, y)


def _long(b: Builder, x: Node, y: Node) -> Node:
    """Divide one bit at a time, since a table's reciprocal is too coarse for an exact result."""
    quotient = b.lift(0)
    for place in reversed(range(QUOTIENT_BITS)):
        too_much = b.less(x, b.mul(y, 2**place))
        x = b.sub(x, b.mul(b.where(too_much, 0, y), 2**place))
        quotient = b.add(quotient, b.mul(b.negate(too_much), 2**place))
    reason = f"a divisor is 0, or a quotient has more than {QUOTIENT_BITS} bits"
    return b.unless(b.negate(b.less(x, y)), quotient, reason)


def _refined(b: Builder, x: Node, y: Node) -> Node:
    """Estimate, divide what is left over in the same way, and correct the last unit."""
    inverse, quotient = b.function("reciprocal", y), b.lift(0)
    for _ in range(2):
        estimate = b.floor(b.mul(x, inverse))
        quotient, x = b.add(quotient, estimate), b.sub(x, b.mul(estimate, y))
    return b.add(quotient, b.sub(b.negate(b.less(x, y)), b.less(x, 0)))
