"""The sizes of a `fable_shared` instruction: its buckets, its cuckoo tables and its PIR."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import cache

from obliq._kernels import failure, limits
from obliq.compiler.lowering.assembler import TooWideError
from obliq.compiler.lowering.lookups import cuckoo
from obliq.errors import UnsupportedModelError
from obliq.plan import instructions as ops

MAX_IDS = limits.MAX_SHARED_IDS
MAX_ROWS = limits.MAX_SHARED_ROWS
# The dummies that stand in for repeats take one more bit.
MAX_KEY_BITS = limits.MAX_RING - 1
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


def require_within_limits(reader: str, ids: int, rows: int) -> None:
    if ids > MAX_IDS or rows > MAX_ROWS:
        raise UnsupportedModelError(
            f"{reader} reads {ids:,} ids in secret from {rows:,} rows. One such lookup takes at "
            f"most {MAX_IDS:,} ids and {MAX_ROWS:,} rows; split the batch or the table."
        )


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


def join(
    ids: int,
    rows: int,
    columns: int,
    bits: int,
    key_bits: int,
    weight: int,
    keys: int,
    risk: float = PLACEMENT_FAILURE,
) -> ops.FableShared:
    """Size the lookup by keys of `key_bits` bits. Each party's hashing gets half of the risk."""
    key_bits = max(key_bits, id_bits(ids, rows))
    layout = asdict(_layout(ids, rows, columns, bits, risk / 2, key_bits))
    return ops.FableShared(
        rows, columns, bits, key_bits, OPRFS.index("aes"), weight=weight, keys=keys, **layout
    )


@cache
def positions(ids: int, rows: int, buckets: int, sparse_risk: float | None = None) -> int:
    """Return the positions in each part of a bucket.

    Dense ids may overflow them often, since the server then tries another key. Sparse ones may not.
    """
    overflow = failure.sparse_overflow if sparse_risk else failure.overflow
    risk = sparse_risk or failure.OF_A_KEY
    if overflow(1, 1, 1, 1) >= risk:  # No table is large enough to get below this.
        raise TooWideError("the model has too many lookups")
    least = max((rows + ids) * min(ids, 3) // (3 * buckets), 1)
    return cuckoo.first_from(least, lambda count: overflow(ids, rows, buckets, count) <= risk)


@cache
def _layout(
    ids: int, rows: int, columns: int, bits: int, risk: float, key_bits: int = 0
) -> _Layout:
    tag_bits = key_bits + 1 if key_bits else id_bits(1, rows)
    digits, tag_digits = (math.ceil(x / limits.MAX_DIGIT_BITS) for x in (bits, tag_bits))
    record = tag_digits + columns * digits
    prime_bits = 1 + max(math.ceil(bits / digits), math.ceil(tag_bits / tag_digits), 16)
    query_bytes, reply_bytes = _SLOTS // 8 * (2 * prime_bits + 77), _SLOTS // 8 * (prime_bits + 43)

    def cost(layout: _Layout) -> float:
        groups = math.ceil(3 * layout.buckets / (_SLOTS // layout.width))
        replies = math.ceil(layout.candidates * record / layout.width)
        pir = layout.steps * (query_bytes + replies * _PLAINTEXT_COST) + replies * reply_bytes
        swaps = layout.buckets * math.log2(layout.buckets)
        return groups * pir + swaps * 3 * (1 + columns) * max(bits, key_bits, prime_bits) / 8

    def layouts() -> Iterator[_Layout]:
        for buckets, width in _tilings(ids, rows, risk):
            needed = positions(ids, rows, buckets, risk if key_bits else None)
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
