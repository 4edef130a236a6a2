"""The public sizes of a lookup by key. They follow from the counts alone, never from the keys."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
from obliq.compiler.lowering.lookups.cuckoo import fewest_places
from obliq.errors import UnsupportedModelError

MAX_STRINGS_PER_GROUP = 1024
# Of 16 bits, in the whole table.
MAX_ENTRIES = 2**28

# As in kernels/protocols/key_table.h.
_SLOTS, _SLAB, _BAND, _TAG_SLOTS, _PRIME = 2048, 4, 64, 4, 147457
_MAX_CELLS = 2048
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


def encoding_failure(keys: int, buckets: int, partitions: int, cells: int) -> float:
    """A bound on the chance that the equations of some partition are dependent.

    A smallest dependent set covers an interval of some L cells. If K bands lie within it, one of
    their combinations vanishes with probability at most min(1, p^(K - L)), and that is at most
    e^(s(K - L)) for any s from 0 to ln p.
    """
    band = min(cells, _BAND)
    starts = cells - band + 1
    inside = np.arange(1, starts + 1)  # the starts of the bands that lie within an interval
    lengths = inside + band - 1
    chance = min(3, buckets) / buckets / partitions * inside / starts
    # Hashing to residues favours none by more than 2^-14.
    slope = np.linspace(0, math.log(_PRIME) - 2.0**-14, 128)[:, None]
    exponents = keys * np.log1p(chance * np.expm1(slope)) - slope * lengths
    return buckets * partitions * float((starts - inside + 1) @ np.exp(exponents.min(0)))


@cache
def choose_layout(strings: int, keys: int, columns: int) -> KeyLayout:
    """The one with the least traffic, of those where neither party's hashing fails too often."""
    if keys * columns > MAX_ENTRIES:
        raise UnsupportedModelError(
            f"A KeyedEmbedding's table takes {2 * keys * columns:,} bytes in fixed point, and the "
            f"limit is {2 * MAX_ENTRIES:,}. Use fewer keys or columns."
        )
    groups = -(-strings // MAX_STRINGS_PER_GROUP)
    buckets = _bucket_count(-(-strings // groups), groups)
    per_slab, values = _SLAB * (_SLOTS // buckets), _TAG_SLOTS + columns
    load = keys * min(3, buckets) / buckets
    best, least = None, math.inf
    slabs = math.ceil(max(load / _MAX_CELLS, 1) * values / per_slab)
    while (replies := _REPLY_COST * _SLAB * slabs) < least:
        partitions = slabs * per_slab // values
        cells = _fewest_cells(keys, buckets, partitions)
        if cells <= _MAX_CELLS and replies + cells < least:
            best, least = KeyLayout(groups, buckets, partitions, cells), replies + cells
        slabs += 1 + slabs // 16
    assert best is not None
    return best


def _bucket_count(strings: int, groups: int) -> int:
    if strings == 1:
        return 1
    # As many as have the same number of slots each.
    return _SLOTS // (_SLOTS // max(fewest_places(strings, _FAILURE / groups), 3))


def _fewest_cells(keys: int, buckets: int, partitions: int) -> int:
    """By bisection. More than the most that a query may have, if even those fail."""
    failing, passing = 0, _MAX_CELLS + 1
    while passing - failing > 1:
        cells = (failing + passing) // 2
        if encoding_failure(keys, buckets, partitions, cells) < _FAILURE:
            passing = cells
        else:
            failing = cells
    return passing
