"""The price of making the triples of some matrix products together."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from obliq import _kernels
from obliq.plan import Link

_NARROW = _kernels.limits.NARROW_WEIGHT_BITS


class Matrices(NamedTuple):
    """A batch of right factors."""

    batch: int
    inner: int
    columns: int


@dataclass(frozen=True)
class Family:
    """What the members of one pool must have in common."""

    # Of each member's results, over all its uses.
    rows: int
    # 0 where the right factors are shared.
    weight_bits: int = _NARROW
    is_squares: bool = False
    shifts: tuple[int, ...] = (0,)
    # Whether the right factors are the rows of states.
    is_cached: bool = False


class Tiling(NamedTuple):
    price: float
    # As the attribute of `ops.Pool`. It is empty if there is none.
    tile: tuple[int, ...]

    @property
    def has_slots(self) -> bool:
        return self.tile[1] > 1


def cheapest_tiling(
    family: Family, members: Iterable[Matrices], bits: int, link: Link, *, slots: bool
) -> Tiling:
    batches: Counter[tuple[int, int]] = Counter()
    for member in members:
        batches[member.inner, member.columns] += member.batch
    merged = tuple(Matrices(batch, *shape) for shape, batch in sorted(batches.items()))
    return _search(family, merged, bits, link, slots)


@lru_cache(maxsize=4096)
def _search(
    family: Family, members: tuple[Matrices, ...], bits: int, link: Link, slots: bool
) -> Tiling:
    if bits > _kernels.limits.MAX_MATRIX_RING:
        return Tiling(math.inf, ())
    found = _kernels.costs.cheapest_tile(
        members,
        rows=family.rows,
        bits=bits,
        weight_bits=family.weight_bits,
        both_query=not (family.weight_bits or family.is_squares),
        shifts=family.shifts,
        slots=slots,
        cached=family.is_cached,
        few_bytes=link == "wan",
    )
    return Tiling(found[1], found[0]) if found else Tiling(math.inf, ())
