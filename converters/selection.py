"""Finding the largest entries of a row, with their places."""

from __future__ import annotations

import numpy as np
from obliq.ir.builder import Builder
from obliq.ir.graph import Node


def arg_max(b: Builder, x: Node, places: Node | None = None) -> tuple[Node, Node]:
    """The largest entry along the last axis, and its place. The first wins a tie."""
    places = b.broadcast(places or b.lift(np.arange(x.shape[-1])), x.shape)
    while x.shape[-1] > 1:
        pairs = x.shape[-1] // 2
        right_wins = b.less(b.slice(x, -1, 0, pairs, 2), b.slice(x, -1, 1, pairs, 2))
        x, places = _winners(b, right_wins, x), _winners(b, right_wins, places)
    return x, places


def top_k(b: Builder, x: Node, count: int) -> tuple[Node, Node]:
    """The largest `count` entries along the last axis in falling order, and their places."""
    below_all = b.sub(b.mul(b.max(b.mul(x, -1), -1), -1), 1)
    values, places = [], []
    for _ in range(count):
        value, place = arg_max(b, x)
        values.append(value)
        places.append(place)
        x = b.where(b.equal(place, np.arange(x.shape[-1])), below_all, x)
    return b.concat(values, -1), b.concat(places, -1)


def _winners(b: Builder, right_wins: Node, row: Node) -> Node:
    pairs, odd = divmod(row.shape[-1], 2)
    chosen = b.where(right_wins, b.slice(row, -1, 1, pairs, 2), b.slice(row, -1, 0, pairs, 2))
    return b.concat([chosen, b.slice(row, -1, 2 * pairs, odd)], -1)
