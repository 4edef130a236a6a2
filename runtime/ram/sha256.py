"""SHA-256 on wires, and one iteration of PBKDF2 over its HMAC. All lengths are public."""

from __future__ import annotations

import math
from functools import reduce

from obliq._kernels import Wires
from obliq.runtime.ram.circuit import (
    ZERO,
    Bits,
    Builder,
    Circuit,
    constant,
    joined,
    rotated_left,
    split,
)
from obliq.runtime.ram.party import Party

_WORD, _DIGEST, _BLOCK = 32, 256, 512
_PRIMES = [n for n in range(2, 312) if all(n % factor for factor in range(2, n))]
# FIPS 180-4 takes the first 32 bits after the point of the primes' square and cube roots.
_START = b"".join(int(math.sqrt(prime) % 1 * 2**_WORD).to_bytes(4, "big") for prime in _PRIMES[:8])
_ROUND_CONSTANTS = [int(prime ** (1 / 3) % 1 * 2**_WORD) for prime in _PRIMES]


class Sha256:
    def __init__(self) -> None:
        self._compression = _build_compression()

    def digest(self, party: Party, message: Wires) -> Wires:
        return self._finish(party, party.constant(_START, _DIGEST), message, len(message))

    def pbkdf2(self, party: Party, password: Wires, salt: Wires, bits: int) -> Wires:
        key = self.digest(party, password) if len(password) > _BLOCK else password
        key += party.constant(0, _BLOCK - len(key))
        start = party.constant(_START, _DIGEST)
        inner, outer = (
            self._absorb(party, start, key ^ party.constant(pad * (_BLOCK // 8), _BLOCK))
            for pad in (b"\x36", b"\x5c")
        )
        derived = party.constant(0, 0)
        for number in range(1, -(-bits // _DIGEST) + 1):
            message = salt + party.constant(number.to_bytes(4, "big"), _WORD)
            for state in (inner, outer):
                message = self._finish(party, state, message, _BLOCK + len(message))
            derived += message
        return derived[:bits]

    def _absorb(self, party: Party, state: Wires, blocks: Wires) -> Wires:
        for first in range(0, len(blocks), _BLOCK):
            (state,) = party.evaluate(self._compression, state, blocks[first : first + _BLOCK])
        return state

    def _finish(self, party: Party, state: Wires, rest: Wires, all_bits: int) -> Wires:
        padding = b"\x80" + bytes((55 - all_bits // 8) % 64) + all_bits.to_bytes(8, "big")
        return self._absorb(party, state, rest + party.constant(padding, 8 * len(padding)))


def _swapped(word: Bits) -> Bits:
    """Between the order of a message's bytes and that of a number's bits."""
    return joined(split(word, 8)[::-1])


def _build_compression() -> Circuit:
    b = Builder(_DIGEST, _BLOCK)
    start, schedule = ([_swapped(word) for word in split(bits, _WORD)] for bits in b.inputs)

    def mixed(word: Bits, *rotations: int, shift: int = _WORD) -> Bits:
        rotated = (rotated_left(word, _WORD - steps) for steps in rotations)
        return reduce(b.xor_each, rotated, word[shift:] + [ZERO] * shift)

    while len(schedule) < len(_ROUND_CONSTANTS):
        far, near = mixed(schedule[-15], 7, 18, shift=3), mixed(schedule[-2], 17, 19, shift=10)
        schedule.append(reduce(b.add, (schedule[-16], far, schedule[-7], near)))

    state = start
    for word, number in zip(schedule, _ROUND_CONSTANTS, strict=True):
        chosen = list(map(b.choice, *state[4:7]))
        terms = (word, constant(number, _WORD), state[7], chosen, mixed(state[4], 6, 11, 25))
        total = reduce(b.add, terms)
        first = reduce(
            b.add, (mixed(state[0], 2, 13, 22), list(map(b.majority, *state[:3])), total)
        )
        state = [first, *state[:3], b.add(state[3], total), *state[4:7]]
    return b.finish(joined([_swapped(word) for word in map(b.add, start, state)]))
