"""A set's hashed keys with their rows, gathered piece by piece."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from obliq.compiler.sets.layout import MAX_SET_KEYS, most_keys
from obliq.errors import InputError
from obliq.hashing import LIMBS


class TwoRowsError(Exception):
    """One key has two different rows. The reader of the file knows which text has this hash."""

    def __init__(self, key: NDArray[np.int16]) -> None:
        self.key = key


@dataclass(frozen=True, eq=False)
class Members:
    keys: NDArray[np.int16]
    # One for each key, with no columns in a set without labels.
    rows: NDArray[np.int16]

    @classmethod
    def without_rows(cls, keys: NDArray[np.int16]) -> Members:
        return cls(keys, np.zeros((len(keys), 0), np.int16))

    @property
    def columns(self) -> int:
        return int(self.rows.shape[1])

    def __len__(self) -> int:
        return len(self.keys)

    def only(self, picked: NDArray[np.bool_] | NDArray[np.intp]) -> Members:
        return Members(self.keys[picked], self.rows[picked])

    def without(self, keys: NDArray[np.int16]) -> Members:
        """These members must be in the order that `gather` gives."""
        own, unwanted = _as_bytes(self.keys), _as_bytes(keys)
        first, end = (np.searchsorted(own, unwanted, side) for side in ("left", "right"))
        is_kept = np.ones(len(own), bool)
        is_kept[first[first < end]] = False
        return self.only(is_kept)


def gather(pieces: Iterable[Members], holder: str) -> Members:
    """Give each key once, in the order of their bytes. Raises TwoRowsError.

    Repeats are dropped whenever the pieces outgrow a set's limit. So memory stays near that limit,
    and a stream with too many keys is not read to its end.
    """
    held: list[Members] = []
    count = distinct = columns = 0
    for piece in pieces:
        columns = max(columns, piece.columns)
        most = most_keys(columns)
        if count > max(most, distinct + most // 4):
            held = [_merged(held)]
            count = distinct = len(held[0])
        _require_room(distinct, columns, holder)
        held.append(piece)
        count += len(piece)
    members = _merged(held)
    _require_room(len(members), columns, holder)
    return members


def _require_room(count: int, columns: int, holder: str) -> None:
    if count <= (most := most_keys(columns)):
        return
    rows = (
        " for rows as long as its longest. Shorten them, drop" if most < MAX_SET_KEYS else ". Drop"
    )
    raise InputError(
        f"{holder} has at least {count:,} keys, and the limit is {most:,} "
        f"(2^{most.bit_length() - 1}){rows} some keys, or split them into several sets."
    )


def _merged(pieces: Sequence[Members]) -> Members:
    columns = max(piece.columns for piece in pieces)
    members = Members(
        np.concatenate([piece.keys for piece in pieces]),
        np.concatenate([np.pad(x.rows, [(0, 0), (0, columns - x.columns)]) for x in pieces]),
    )
    members = members.only(_order(members.keys))
    halves = members.keys.view(np.uint64)
    repeats = np.flatnonzero((halves[1:, 0] == halves[:-1, 0]) & (halves[1:, 1] == halves[:-1, 1]))
    if not len(repeats):
        return members
    if (differs := (members.rows[repeats] != members.rows[repeats + 1]).any(1)).any():
        raise TwoRowsError(members.keys[repeats[differs.argmax()]])
    is_kept = np.ones(len(members), bool)
    is_kept[repeats] = False
    return members.only(is_kept)


def _order(keys: NDArray[np.int16]) -> NDArray[np.intp]:
    """Numbers sort ten times as fast as bytes, and the first 64 bits decide nearly every pair."""
    leading = keys.view(">u8")[:, 0].astype(np.uint64)
    order = np.argsort(leading)
    leading = leading[order]
    is_tied = np.zeros(len(keys), bool)
    is_tied[1:] = leading[1:] == leading[:-1]
    is_tied[:-1] |= is_tied[1:]
    tied = order[is_tied]
    order[is_tied] = tied[np.argsort(_as_bytes(keys[tied]))]
    return order


def _as_bytes(keys: NDArray[np.int16]) -> NDArray[np.bytes_]:
    return keys.view(f"S{2 * LIMBS}").reshape(-1)
