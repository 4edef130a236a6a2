"""Finding the largest entries of a row, with their places."""

from __future__ import annotations

import math

import numpy as np
from obliq.ir.builder import MAX_TENSOR_SIZE, Builder
from obliq.ir.graph import Node

# A long row is cut into groups of this many entries, of which all but `count` then drop out.
_GROUP = 16
# Ranking those groups' entries takes about (count * _GROUP)**2 / 2 comparisons. With so many
# entries for each one that is wanted, that is at most what the `count` tournaments would take.
_LONG_ROW = _GROUP**2 // 2
# The pairs that are compared stand in the plan, and grow with the square of this.
_MOST_BY_GROUPS = 16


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
    rows = math.prod(x.shape[:-1])
    has_room = rows * ((count + 1) * _GROUP) ** 2 <= MAX_TENSOR_SIZE
    if 1 < count <= min(_MOST_BY_GROUPS, x.shape[-1] // _LONG_ROW) and has_room:
        entries, their_places = _candidates(b, b.reshape(x, (rows, -1)), count)
        ranks, shape = _ranks(b, entries), (*x.shape[:-1], count)
        best, where = (
            b.reshape(_placed(b, y, ranks, count), shape) for y in (entries, their_places)
        )
        return best, where
    below_all = b.sub(b.mul(b.max(b.mul(x, -1), -1), -1), 1)
    values, places = [], []
    for _ in range(count):
        value, place = arg_max(b, x)
        values.append(value)
        places.append(place)
        x = b.where(b.equal(place, np.arange(x.shape[-1])), below_all, x)
    return b.concat(values, -1), b.concat(places, -1)


def _candidates(b: Builder, x: Node, count: int) -> tuple[Node, Node]:
    """A few entries of each row, with their places, among which are its largest `count`.

    Those lie in the `count` groups with the largest maxima, or after the last whole group. The
    entries keep their order, so that the first still wins a tie.
    """
    rows, length = x.shape
    places = b.broadcast(b.lift(np.arange(length)), x.shape)
    if length <= (count + 1) * _GROUP:
        return x, places
    whole = length - length % _GROUP
    groups = b.reshape(b.slice(x, 1, 0, whole), (rows, -1, _GROUP))
    maxima, numbers = _candidates(b, b.reshape(b.max(groups, 2), (rows, -1)), count)
    is_kept = b.less(_ranks(b, maxima), count)
    kept_so_far = b.matmul(b.cast(is_kept, "int"), np.tri(maxima.shape[1], dtype=np.int64).T)
    kept = _placed(b, numbers, b.sub(b.where(is_kept, kept_so_far, 0), 1), count)
    kept_places = b.add(b.mul(b.reshape(kept, (rows, count, 1)), _GROUP), np.arange(_GROUP))

    def joined(inner: Node, row: Node) -> Node:
        return b.concat([b.reshape(inner, (rows, -1)), b.slice(row, 1, whole, length - whole)], 1)

    return joined(b.read(groups, kept), x), joined(kept_places, places)


def _ranks(b: Builder, x: Node) -> Node:
    """How many entries of its row beat each entry. All pairs are compared at once."""
    rows, length = x.shape
    earlier, later = np.triu_indices(length, 1)
    later_wins = b.cast(b.less(b.take(x, 1, earlier), b.take(x, 1, later)), "int")
    losses = b.concat([later_wins, b.sub(1, later_wins)], 1)
    by_loser = np.argsort(np.concatenate([earlier, later]), kind="stable")
    return b.reshape(b.sum(b.reshape(b.take(losses, 1, by_loser), (rows, length, -1)), 2), x.shape)


def _placed(b: Builder, x: Node, slots: Node, count: int) -> Node:
    """For each of the slots 0 to count - 1, the one entry of its row that has that slot."""
    rows, length = x.shape
    is_meant = b.equal(b.reshape(slots, (rows, 1, length)), np.arange(count)[:, None])
    chosen = b.where(is_meant, b.reshape(x, (rows, 1, length)), 0)
    return b.reshape(b.sum(chosen, 2), (rows, count))


def _winners(b: Builder, right_wins: Node, row: Node) -> Node:
    pairs, odd = divmod(row.shape[-1], 2)
    chosen = b.where(right_wins, b.slice(row, -1, 1, pairs, 2), b.slice(row, -1, 0, pairs, 2))
    return b.concat([chosen, b.slice(row, -1, 2 * pairs, odd)], -1)
