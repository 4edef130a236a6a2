"""Binary search for the client's keys in the server's sorted numbers.

Takes:   keys and numbers of 64 bits.
Gives:   the client, for each key, how many numbers are smaller, and whether one equals it.
Costs:   the numbers' size, once. A search reads one entry from each level of the search tree, and
         each level is a table of its own, so it passes over the numbers once and not log N times.
Reveals: both counts. A peer that cheats learns one bit for the whole run.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from obliq.errors import InputError
from obliq.runtime.ram.circuit import Builder, constant
from obliq.runtime.ram.party import Numbers, Party, Table, fields

_BITS = 64


class Found(NamedTuple):
    smaller: int
    present: bool


class Search:
    def __init__(self, keys: int, size: int) -> None:
        if size < 1:
            raise InputError("A search needs at least one number.")
        self._keys, self._size = keys, size
        self._levels = (size - 1).bit_length()

        b = Builder(_BITS, _BITS, 1)
        entry, key, (present,) = b.inputs
        self._compare = b.finish([b.less(entry, key)], [b.either(present, b.equal(entry, key))])

        # The tree does not hold the last number, so no path leads beyond it.
        b = Builder(self._levels, 1)
        path, (beyond,) = b.inputs
        # A server that cheats in the tree's padding could lead a path into it.
        in_padding = b.less(constant(size - 1, self._levels), path)
        everything = constant(size, self._levels + 1)
        self._count = b.finish(b.select(b.either(beyond, in_padding), everything, [*path, 0]))

    def run(
        self, party: Party, keys: Sequence[int] | None = None, numbers: Numbers | None = None
    ) -> list[Found] | None:
        """The client gives `keys`, and the server `numbers`."""
        if keys is not None and len(keys) != self._keys:
            raise InputError(f"This search takes {self._keys} keys, not {len(keys)}.")
        levels = self._tree(party, numbers)
        last = party.input("server", None if numbers is None else int(numbers[-1]), _BITS)
        results = party.constant(0, 0)
        for turn in range(self._keys):
            key = party.input("client", None if keys is None else keys[turn], _BITS)
            beyond, present = party.evaluate(self._compare, last, key, party.constant(0, 1))
            path = party.constant(0, 0)
            for level in levels:
                right, present = party.evaluate(self._compare, level.read(path), key, present)
                path = right + path
            results += present + party.evaluate(self._count, path, beyond)[0]
        revealed = party.reveal(results)
        if revealed is None:
            return None
        answers = fields(revealed, self._levels + 2, self._keys)
        return [Found(answer >> 1, bool(answer & 1)) for answer in answers]

    def _tree(self, party: Party, numbers: Numbers | None) -> list[Table]:
        """Copies of the last number fill the tree up."""
        if numbers is not None:
            if numbers.shape != (self._size,) or (numbers[1:] < numbers[:-1]).any():
                raise InputError(f"This search takes {self._size} numbers in ascending order.")
            if missing := 2**self._levels - self._size:
                numbers = np.pad(numbers, (0, missing), mode="edge")
        tables = []
        for level in range(self._levels):
            stride = 2 ** (self._levels - level)
            middles = None if numbers is None else numbers[stride // 2 - 1 :: stride]
            tables.append(party.table("server", middles, level, _BITS))
        return tables
