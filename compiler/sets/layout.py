"""The public sizes of a served set. They follow from its counts alone, never from its keys."""

from __future__ import annotations

import bisect
import math
from dataclasses import astuple, dataclass, replace
from functools import cache
from typing import NamedTuple

from obliq._kernels import failure, limits, sets

MAX_SET_KEYS = 2**24
# Of all rows together. The table has about five cells for each.
MAX_ENTRIES = 2**28
# A server learns a client's number of strings no finer than this.
STRING_STEP = 1024

_FEWEST_KEYS = 1024
# Three quarters of the slots. Not far above, the bound on a failed placement reaches 1.
_STRINGS_PER_PLANE = 1536
# The client places the strings of a batch in a time that grows with the square of their number.
_MOST_PLANES = 9
_MOST_WAYS = 8
# These have many divisors, and each of those gives a size of batch.
_GROUPS = (1, 2, 3, 4, 6, 8, 16, *range(12, 193, 12))
# With fewer, some batch of the longest query would too often find no placement.
_FEWEST_GROUPS_WITHOUT_ROWS = 4
# One table serves all clients. It has the least geometric mean of the traffic for these numbers of
# strings, with these weights.
_CLIENTS = {STRING_STEP: 4, 6 * STRING_STEP: 2, 12 * STRING_STEP: 1}
_ENCODING_FAILURE = 2.0**-48
# A query may risk this much for a false match, which leaves the rest for placement and noise.
_FALSE_MATCH = 0.95 * failure.OF_A_QUERY
# Bits on a slow link, as the instructions declare them: to carry and choose a slot of a reply, to
# compare one tag, and to select and open one entry of a row.
_SLOT_BITS, _TAG_BITS, _ENTRY_BITS = 30, 170, 52


class Batch(NamedTuple):
    """One size of query that a set answers."""

    planes: int
    strings: int
    # Fewer than all are read where the strings are few.
    tags: int


@dataclass(frozen=True)
class SetLayout:
    """kernels/protocols/set_table.h says what these are."""

    capacity: int
    groups: int
    ways: int
    cells: int
    columns: int

    @property
    def kernel(self) -> sets.Layout:
        return sets.Layout(*astuple(self))

    @property
    def batches(self) -> list[Batch]:
        """From the smallest to the largest. That one reads all tags, as a query may repeat it."""
        listed = []
        for planes in range(1, _MOST_PLANES + 1):
            if self.groups % planes == 0:
                strings = planes * _STRINGS_PER_PLANE // STRING_STEP * STRING_STEP
                tags = math.ceil(math.log(strings * self.ways / _FALSE_MATCH, sets.PRIME))
                listed.append(Batch(planes, strings, tags))
        return [*listed[:-1], listed[-1]._replace(tags=sets.TAGS)]


def most_keys(columns: int) -> int:
    """For rows of that many entries. It is a power of two, like every capacity."""
    return min(MAX_SET_KEYS, 1 << (MAX_ENTRIES // max(columns, 1)).bit_length() - 1)


def choose_layout(keys: int, columns: int) -> SetLayout:
    """It is the same up to the next power of two, since the plan shows it."""
    return _cheapest(max(1 << (keys - 1).bit_length(), _FEWEST_KEYS), columns)


@cache
def _cheapest(capacity: int, columns: int) -> SetLayout:
    candidates = [
        _with_fewest_cells(SetLayout(capacity, groups, ways, 1, columns))
        for groups in _GROUPS
        for ways in range(1, _MOST_WAYS + 1)
        if (columns or groups >= _FEWEST_GROUPS_WITHOUT_ROWS)
        and (sets.TAGS + columns) * groups * ways * sets.SLOTS <= limits.MAX_REGISTER_SIZE
    ]

    def cost(layout: SetLayout) -> float:
        return math.prod(
            _traffic(layout, strings) ** weight for strings, weight in _CLIENTS.items()
        )

    return min((x for x in candidates if x.cells <= limits.MAX_KEY_CELLS), key=cost)


def _with_fewest_cells(layout: SetLayout) -> SetLayout:
    """More than the most that a query may have, if even those fail too often."""

    def is_enough(cells: int) -> bool:
        return replace(layout, cells=cells).kernel.failure < _ENCODING_FAILURE

    too_few = bisect.bisect(range(1, limits.MAX_KEY_CELLS + 1), False, key=is_enough)
    return replace(layout, cells=too_few + 1)


def _traffic(layout: SetLayout, strings: int) -> float:
    """An estimate in bytes."""
    batches = layout.batches
    planes, held, tags = next((x for x in batches if x.strings >= strings), batches[-1])
    query, reply = layout.kernel.ciphertext_bytes
    replies = layout.groups * layout.ways * (tags + layout.columns)
    tests = planes * layout.ways * (tags * _TAG_BITS + layout.columns * _ENTRY_BITS)
    ciphertexts = planes * layout.cells * query + replies * reply
    return math.ceil(strings / held) * (
        ciphertexts + (replies * _SLOT_BITS + tests) * sets.SLOTS / 8
    )
