"""The scrypt function of RFC 7914, on the client's password and the server's salt.

Takes:   the password and the salt.
Gives:   the client the derived key.
Costs:   for each of the p lanes, 4rN Salsa20/8 cores of 4,464 ANDs, and N reads of an array of N
         entries of 1,024r bits.
Reveals: N, r, p and all lengths. A peer that cheats learns one bit for the whole run.
"""

from __future__ import annotations

from obliq._kernels import Wires
from obliq.errors import InputError
from obliq.runtime.ram.circuit import Bits, Builder, joined, rotated_left, split
from obliq.runtime.ram.party import Party
from obliq.runtime.ram.sha256 import Sha256

_WORD, _BLOCK = 32, 512
# The words that a quarter round of Salsa20 mixes: a column from its diagonal word on, or a row.
_COLUMNS = [[(5 * first + 4 * step) % 16 for step in range(4)] for first in range(4)]
_ROWS = [[4 * first + (first + step) % 4 for step in range(4)] for first in range(4)]


class Scrypt:
    """`cost`, `block_size` and `lanes` are the RFC's N, r and p."""

    def __init__(self, cost: int, block_size: int, lanes: int = 1) -> None:
        if cost < 2 or cost & (cost - 1) or min(block_size, lanes) < 1:
            raise InputError(
                "scrypt's N is a power of two from 2 on, and its r and p are positive."
            )
        self._cost, self._lanes = cost, lanes
        self._bits = 2 * block_size * _BLOCK
        self._sha256 = Sha256()
        b = Builder(self._bits)
        self._block_mix = b.finish(block_mix(b, b.inputs[0]))

    def run(
        self,
        party: Party,
        lengths: tuple[int, int, int],
        password: bytes | None = None,
        salt: bytes | None = None,
    ) -> bytes | None:
        """`lengths` has the bytes of the password, the salt and the key. They are public."""
        password_bits, salt_bits, key_bits = (8 * length for length in lengths)
        secret = party.input("client", password, password_bits)
        salted = party.input("server", salt, salt_bits)
        blocks = self._sha256.pbkdf2(party, secret, salted, self._lanes * self._bits)
        mixed = party.constant(0, 0)
        for first in range(0, len(blocks), self._bits):
            mixed += self.ro_mix(party, blocks[first : first + self._bits])
        key = party.reveal(self._sha256.pbkdf2(party, secret, mixed, key_bits))
        return None if key is None else key.to_bytes(key_bits // 8, "little")

    def ro_mix(self, party: Party, block: Wires) -> Wires:
        index_bits = self._cost.bit_length() - 1
        earlier = party.array(index_bits, self._bits)
        for place in range(self._cost):
            earlier.store(place, block)
            (block,) = party.evaluate(self._block_mix, block)
        for _ in range(self._cost):
            address = block[-_BLOCK : index_bits - _BLOCK]
            (block,) = party.evaluate(self._block_mix, block ^ earlier.read(address))
        return block


def block_mix(b: Builder, bits: Bits) -> Bits:
    mixed = [bits[-_BLOCK:]]
    for block in split(bits, _BLOCK):
        mixed.append(salsa20_8(b, b.xor_each(mixed[-1], block)))
    return joined(mixed[1::2] + mixed[2::2])


def salsa20_8(b: Builder, bits: Bits) -> Bits:
    start = split(bits, _WORD)
    words = list(start)
    for quarter in (_COLUMNS + _ROWS) * 4:
        for step, rotation in enumerate((7, 9, 13, 18)):
            target = quarter[(step + 1) % 4]
            total = b.add(words[quarter[step]], words[quarter[step - 1]])
            words[target] = b.xor_each(words[target], rotated_left(total, rotation))
    return joined(list(map(b.add, start, words)))
