"""Whole quotients and remainders. They are exact, or a range check fails."""

from __future__ import annotations

import numpy as np
from obliq.converters.algebra import absolute, negative
from obliq.ir.builder import Builder, is_constant
from obliq.ir.graph import Node


def truncated_divide(b: Builder, x: Node, y: Node) -> Node:
    """Rounds towards zero."""
    if is_constant(x) and is_constant(y):
        return b.fold(lambda p, q: (p - np.fmod(p, q)) // q, x, y)
    quotient = floor_divide(b, absolute(b, x), absolute(b, y))
    signs_differ = b.logic(lambda first, second: first != second, b.less(x, 0), b.less(y, 0))
    return b.where(signs_differ, negative(b, quotient), quotient)


def floor_divide(b: Builder, x: Node, y: Node) -> Node:
    return b.exact_floor(x, y, formula="quotient", float32=False)


def remainder(b: Builder, x: Node, y: Node, *, like_dividend: bool) -> Node:
    """With the sign of x if `like_dividend`, and else of y."""
    if is_constant(x) and is_constant(y):
        return b.fold(np.fmod if like_dividend else np.mod, x, y)
    if not like_dividend:
        return b.remainder(x, y, floor_divide(b, x, y))
    rest = remainder(b, absolute(b, x), absolute(b, y), like_dividend=False)
    return b.where(b.less(x, 0), negative(b, rest), rest)
