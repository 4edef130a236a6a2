"""Encodes a set, and changes an encoded one."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from obliq._kernels import PlanError
from obliq.compiler.sets.layout import SetLayout, choose_layout, most_keys
from obliq.compiler.sets.members import Members
from obliq.errors import InputError

Progress = Callable[[float], object]


@dataclass(frozen=True, eq=False)
class EncodedSet:
    members: Members
    # Of the key and then of each text in a row. A set without labels has none.
    names: tuple[str, ...]
    layout: SetLayout
    table: NDArray[np.int16]


def encode(
    members: Members, names: tuple[str, ...] = (), progress: Progress = lambda _: None
) -> EncodedSet:
    return _encode(members, names, len(members), progress)


def _encode(members: Members, names: tuple[str, ...], room: int, progress: Progress) -> EncodedSet:
    layout = choose_layout(room, members.columns)
    # The zeros stay in the two slots that no key has.
    encoded = EncodedSet(members, names, layout, np.zeros(layout.kernel.size, np.int16))
    _solve(encoded, None, progress)
    return encoded


def update(
    old: EncodedSet,
    members: Members,
    changed: NDArray[np.int16],
    progress: Progress = lambda _: None,
) -> tuple[EncodedSet, float]:
    """Encode `members`, which differ from the old ones only at the `changed` keys.

    Also return the share of the table that was solved again. That is all of it only if the members
    have outgrown the layout. A smaller capacity would show that keys have left, so it shrinks only
    as far as the limit for longer rows demands.
    """
    if len(members) > old.layout.capacity or members.columns > old.layout.columns:
        room = max(len(members), min(old.layout.capacity, most_keys(members.columns)))
        return _encode(members, old.names, room, progress), 1.0
    encoded = EncodedSet(members, old.names, old.layout, old.table.copy())
    return encoded, _solve(encoded, changed, progress)


def _solve(encoded: EncodedSet, changed: NDArray[np.int16] | None, progress: Progress) -> float:
    members, table = encoded.members, encoded.table
    try:
        share = encoded.layout.kernel.encode(members.keys, members.rows, changed, table, progress)
    except PlanError as error:
        raise InputError(
            f"The set cannot be encoded: {error}. By chance that happens less than once in 2^48 "
            "sets, so check who has supplied its keys."
        ) from error
    # Only a table that cannot change is shared by the plans for all sizes of query.
    table.setflags(write=False)
    return share
