"""Boolean circuits, and the arithmetic that programs build them from."""

from __future__ import annotations

from dataclasses import dataclass

from obliq import _kernels

# The numbers of a value's wires, its lowest bit first.
Bits = list[int]

ZERO, ONE = 0, 1
_XOR, _AND = 0, 1


@dataclass(frozen=True)
class Circuit:
    gates: _kernels.Circuit
    # The width of each value.
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


class Builder:
    """Collects the gates of a circuit whose inputs have these widths.

    An XOR is free. Each method that takes ANDs takes at most one for each bit.
    """

    def __init__(self, *widths: int) -> None:
        self._widths = widths
        self._gates: list[int] = []
        self._wires = ONE + 1
        self.inputs: list[Bits] = []
        for width in widths:
            self.inputs.append(list(range(self._wires, self._wires + width)))
            self._wires += width

    def finish(self, *outputs: Bits) -> Circuit:
        wires = [wire for output in outputs for wire in output]
        gates = _kernels.Circuit(sum(self._widths), self._gates, wires)
        return Circuit(gates, self._widths, tuple(map(len, outputs)))

    def xor(self, a: int, b: int) -> int:
        if a == b:
            return ZERO
        return self._gate(_XOR, a, b) if a and b else a or b

    def both(self, a: int, b: int) -> int:
        if a <= ONE or b <= ONE:  # A constant gives 0, or the other wire.
            return a * b
        return a if a == b else self._gate(_AND, a, b)

    def either(self, a: int, b: int) -> int:
        return self.xor(self.xor(a, b), self.both(a, b))

    def negated(self, a: int) -> int:
        return self.xor(a, ONE)

    def majority(self, a: int, b: int, c: int) -> int:
        return self.xor(c, self.both(self.xor(a, c), self.xor(b, c)))

    def choice(self, condition: int, then: int, otherwise: int) -> int:
        return self.xor(otherwise, self.both(condition, self.xor(then, otherwise)))

    def xor_each(self, a: Bits, b: Bits) -> Bits:
        return [self.xor(x, y) for x, y in zip(a, b, strict=True)]

    def select(self, condition: int, then: Bits, otherwise: Bits) -> Bits:
        return [self.choice(condition, x, y) for x, y in zip(then, otherwise, strict=True)]

    def add(self, a: Bits, b: Bits) -> Bits:
        """The sum wraps around."""
        total, carry = [], ZERO
        for x, y in zip(a, b, strict=True):
            partial = self.xor(x, carry)
            total.append(self.xor(partial, y))
            carry = self.xor(carry, self.both(partial, self.xor(y, carry)))
        return total

    def less(self, a: Bits, b: Bits) -> int:
        """Of unsigned numbers: the borrow of a - b."""
        borrow = ZERO
        for x, y in zip(a, b, strict=True):
            borrow = self.majority(self.negated(x), y, borrow)
        return borrow

    def equal(self, a: Bits, b: Bits) -> int:
        same = ONE
        for difference in self.xor_each(a, b):
            same = self.both(same, self.negated(difference))
        return same

    def _gate(self, kind: int, a: int, b: int) -> int:
        self._gates += (kind, a, b)
        self._wires += 1
        return self._wires - 1


def constant(value: int, width: int) -> Bits:
    return [value >> bit & 1 for bit in range(width)]


def rotated_left(bits: Bits, steps: int) -> Bits:
    return bits[-steps:] + bits[:-steps]


def split(bits: Bits, width: int) -> list[Bits]:
    return [bits[first : first + width] for first in range(0, len(bits), width)]


def joined(values: list[Bits]) -> Bits:
    return [wire for value in values for wire in value]
