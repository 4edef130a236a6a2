"""The sizes of a `fable_shared` instruction: its buckets, its cuckoo tables and its PIR."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import cache

from obliq._kernels import failure, limits
from obliq.compiler.lowering.lookups import cuckoo
from obliq.plan import instructions as ops

MAX_IDS = limits.MAX_SHARED_IDS
MAX_ROWS = limits.MAX_SHARED_ROWS
# In the order of the kernels' `Cipher::Kind`.
OPRFS = ("aes", "lowmc")

# The client places a batch once. The server tries several keys, which leaves 2^-64.
PLACEMENT_FAILURE = failure.OF_A_QUERY / 2

_SLOTS = limits.SELECTION_SLOTS
# A larger bucket's cuckoo table would leave the cache.
_MAX_LOAD = 1 << 16
# Encoding and multiplying a plaintext takes as long as a gigabit link needs for these bytes.
_PLAINTEXT_COST = 8000


@dataclass(frozen=True)
class _Layout:
    buckets: int
    # One part of a bucket's table has steps * candidates positions. Ciphertexts pick the step,
    # and an OT the candidate.
    steps: int
    candidates: int
    # The slots of a plaintext that one part gets.
    width: int


def id_bits(ids: int, rows: int) -> int:
    """They also number the dummies that stand in for repeats."""
    return max(ids - 1, rows - 1, 1).bit_length()


def operation(
    ids: int,
    rows: int,
    columns: int,
    bits: int,
    oprf: str,
    weight: int,
    risk: float = PLACEMENT_FAILURE,
) -> ops.FableShared:
    """Size the lookup in a table of signed entries of `bits` bits."""
    layout = asdict(_layout(ids, rows, columns, bits, risk))
    return ops.FableShared(
        rows, columns, bits, id_bits(ids, rows), OPRFS.index(oprf), weight=weight, **layout
    )


@cache
def positions(ids: int, rows: int, buckets: int) -> int:
    """Return the positions in each part of a bucket, for the rows and one dummy for each id."""
    least = max((rows + ids) * min(ids, 3) // (3 * buckets), 1)
    return cuckoo.first_from(
        least, lambda count: failure.overflow(ids, rows, buckets, count) <= failure.OF_A_KEY
    )


@cache
def _layout(ids: int, rows: int, columns: int, bits: int, risk: float) -> _Layout:
    digits = math.ceil(bits / limits.MAX_DIGIT_BITS)
    record = 1 + columns * digits
    prime_bits = 1 + max(math.ceil(bits / digits), (rows - 1).bit_length(), 16)
    query_bytes, reply_bytes = _SLOTS // 8 * (2 * prime_bits + 77), _SLOTS // 8 * (prime_bits + 43)

    def cost(layout: _Layout) -> float:
        groups = math.ceil(3 * layout.buckets / (_SLOTS // layout.width))
        replies = math.ceil(layout.candidates * record / layout.width)
        pir = layout.steps * (query_bytes + replies * _PLAINTEXT_COST) + replies * reply_bytes
        swaps = layout.buckets * math.log2(layout.buckets) ** 2 / 4
        return groups * pir + swaps * 3 * (1 + columns) * max(bits, prime_bits) / 8

    def layouts() -> Iterator[_Layout]:
        for buckets, width in _tilings(ids, rows, risk):
            needed = positions(ids, rows, buckets)
            for steps in range(1, min(needed, 1024) + 1):
                yield _Layout(buckets, steps, math.ceil(needed / steps), width)

    return min(layouts(), key=cost)


def _tilings(ids: int, rows: int, risk: float) -> Iterator[tuple[int, int]]:
    """Numbers of buckets, each with the width at which its lanes best fill a few plaintexts."""
    fewest = max(cuckoo.fewest_places(ids, risk), min(ids, 3) * rows // _MAX_LOAD)
    least_groups = math.ceil(3 * fewest / _SLOTS)
    for groups in range(least_groups, least_groups + 3):
        width = _SLOTS // math.ceil(3 * fewest / groups)
        yield fewest, width
        yield min(groups * (_SLOTS // width) // 3, limits.MAX_SHARED_BUCKETS), width
