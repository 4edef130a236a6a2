"""The public sizes of a lookup by key. They follow from the counts alone, never from the keys."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cache

from obliq._kernels import failure, limits
from obliq.compiler.lowering.lookups.cuckoo import fewest_places
from obliq.errors import UnsupportedModelError

MAX_STRINGS_PER_GROUP = 1024
# Of 16 bits, in the whole table.
MAX_ENTRIES = limits.MAX_REGISTER_SIZE

# A reply, with the OTs that carry and choose its slots, moves as much as this many queries.
_REPLY_COST = 1.5
# For one lookup, which leaves 2^-40 for a call that makes many.
_FAILURE = 2.0**-48


@dataclass(frozen=True)
class KeyLayout:
    groups: int
    buckets: int
    partitions: int
    cells: int


@cache
def choose_layout(strings: int, keys: int, columns: int, risk: float = 1.0) -> KeyLayout:
    """The one with the least traffic, of those where neither party's hashing fails too often."""
    if keys * columns > MAX_ENTRIES:
        raise UnsupportedModelError(
            f"A KeyedEmbedding's table takes {2 * keys * columns:,} bytes in fixed point, and the "
            f"limit is {2 * MAX_ENTRIES:,}. Use fewer keys or columns."
        )
    each = min(risk / 2, _FAILURE)
    groups = -(-strings // MAX_STRINGS_PER_GROUP)
    buckets = _bucket_count(-(-strings // groups), each / groups)
    per_slab = limits.KEY_SLAB * (limits.KEY_SLOTS // buckets)
    values = limits.KEY_TAG_SLOTS + columns
    load = keys * min(3, buckets) / buckets
    best, least = None, math.inf
    slabs = math.ceil(max(load / limits.MAX_KEY_CELLS, 1) * values / per_slab)
    while (replies := _REPLY_COST * limits.KEY_SLAB * slabs) < least:
        partitions = slabs * per_slab // values
        cells = _fewest_cells(keys, buckets, partitions, each)
        if cells <= limits.MAX_KEY_CELLS and replies + cells < least:
            best, least = KeyLayout(groups, buckets, partitions, cells), replies + cells
        slabs += 1 + slabs // 16
    assert best is not None
    return best


def _bucket_count(strings: int, risk: float) -> int:
    if strings == 1:
        return 1
    fewest = max(fewest_places(strings, risk), 3)
    # As many as have the same number of slots each.
    return limits.KEY_SLOTS // (limits.KEY_SLOTS // fewest)


def _fewest_cells(keys: int, buckets: int, partitions: int, risk: float) -> int:
    """By bisection. More than the most that a query may have, if even those fail."""
    failing, passing = 0, limits.MAX_KEY_CELLS + 1
    while passing - failing > 1:
        cells = (failing + passing) // 2
        if failure.dependent_keys(keys, buckets, partitions, cells) < risk:
            passing = cells
        else:
            failing = cells
    return passing
