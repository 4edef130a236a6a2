"""Collects instructions, and gives each register the narrowest ring that its readers need.

Sums and products are right modulo any power of two, so a ring does not have to hold a value: only
an instruction that reads a value as a number (a comparison, a table, a rescaling) asks for its
width. Those demands flow backwards, and end at the rescalings, which can widen.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from obliq._kernels import limits
from obliq.plan import Instruction, Register, Rounding, Weights
from obliq.plan import instructions as ops

MAX_RING = limits.MAX_RING
MAX_MATRIX_RING = limits.MAX_MATRIX_RING


Stored = NDArray[np.int16] | NDArray[np.int64]


def stored(integers: NDArray[np.integer], *, narrow: bool) -> Stored:
    """Weights as a server holds them. Only arrays that cannot change may share an encoding."""
    flat = integers.reshape(-1)
    array: Stored = flat.astype(np.int16) if narrow else flat.astype(np.int64)
    array.setflags(write=False)
    return array


class TooWideError(Exception):
    """A value needs more bits than a ring has."""


@dataclass(eq=False)
class Wire:
    """A register whose ring is not yet known."""

    size: int
    # The client has the value itself, and the server's share is 0.
    with_client: bool = False
    ring: int = 0


@dataclass(frozen=True)
class Form:
    """An instruction once the ring of its result is known. No operation means a plain copy."""

    operation: ops.Operation | None
    # The ring that it needs of each operand.
    demands: Sequence[int]
    # The operand of which a plain copy is made.
    copied: int = 0


@dataclass(frozen=True)
class _Pending:
    inputs: Sequence[Wire]
    outputs: Sequence[Wire]
    form: Callable[[int], Form]
    layer: int
    kept: bool


@dataclass
class Assembler:
    rounding: Rounding = "fast"
    layer: int = 0
    weights: Weights = field(default_factory=list)
    # The register of each wire in the latest listing.
    numbers: dict[Wire, int] = field(default_factory=dict)
    _pending: list[_Pending] = field(default_factory=list)
    _indices: dict[int, int] = field(default_factory=dict)
    _rescaled: dict[tuple[Wire, int, int, int], Wire] = field(default_factory=dict)

    def sibling(self) -> Assembler:
        """For another entry point, which has the same list of weights."""
        return Assembler(self.rounding, weights=self.weights, _indices=self._indices)

    @property
    def hidden(self) -> bool | None:
        """The attribute of that name, for the instructions that round."""
        return True if self.rounding == "hidden" else None

    def emit(
        self,
        inputs: Sequence[Wire],
        outputs: Sequence[Wire],
        form: Callable[[int], Form],
        *,
        kept: bool = False,
    ) -> None:
        """`form` gets the ring of the first output. Unless `kept`, unread results are dropped."""
        self._pending.append(_Pending(inputs, outputs, form, self.layer, kept))

    def modular(
        self, operation: ops.Operation, inputs: Sequence[Wire], size: int, *, local: bool
    ) -> Wire:
        """Emit an instruction that needs its operands in the ring of its result."""
        result = Wire(size, local and bool(inputs) and all(wire.with_client for wire in inputs))
        self.emit(inputs, [result], lambda ring: Form(operation, [ring] * len(inputs)))
        return result

    def reading(self, operation: ops.Reading, wire: Wire, size: int) -> Wire:
        _require_ring(operation.bits)
        result = Wire(size)
        self.emit([wire], [result], lambda _: Form(operation, [operation.bits]))
        return result

    def input(self, position: int, size: int) -> Wire:
        wire = Wire(size, with_client=True)
        self.emit([], [wire], lambda _: Form(ops.Input(position), []), kept=True)
        return wire

    def add_weight(self, integers: NDArray[np.integer], *, narrow: bool) -> int:
        """Give the server these integers, in 16 bits if `narrow`, and return their index."""
        return self.add_stored(stored(integers, narrow=narrow))

    def add_stored(self, array: Stored) -> int:
        """An array that is added again keeps its index."""
        if id(array) not in self._indices:
            self._indices[id(array)] = len(self.weights)
            self.weights.append(array)
        return self._indices[id(array)]

    def weight(self, integers: NDArray[np.int64]) -> Wire:
        index = self.add_weight(integers, narrow=False)
        return self.modular(ops.Weight(index), [], integers.size, local=True)

    def constant(self, values: list[int], size: int, *, with_client: bool) -> Wire:
        wire = self.modular(ops.Constant(values, with_client), [], size, local=True)
        wire.with_client = with_client
        return wire

    def reveal(self, wire: Wire, bits: int, position: int) -> None:
        self.emit([wire], [], lambda _: Form(ops.Reveal(position, bits), [bits]), kept=True)

    def load(self, state: int, size: int) -> Wire:
        return self.modular(ops.Load(state), [], size, local=False)

    def store(self, wire: Wire, state: int, ring: int) -> None:
        self.emit([wire], [], lambda _: Form(ops.Store(state), [ring]), kept=True)

    def add(self, a: Wire, b: Wire) -> Wire:
        return self.modular(ops.Add(), [a, b], a.size, local=True)

    def subtract(self, a: Wire, b: Wire) -> Wire:
        return self.modular(ops.Sub(), [a, b], a.size, local=True)

    def view(self, x: Wire, shape: Sequence[int], strides: Sequence[int], offset: int = 0) -> Wire:
        return self.modular(ops.View(shape, strides, offset), [x], math.prod(shape), local=True)

    def join(self, parts: Sequence[Wire], outer: int = 1) -> Wire:
        """Cut each part into `outer` rows, and lay the parts' rows side by side."""
        return self.modular(ops.Concat(outer), parts, sum(x.size for x in parts), local=True)

    def total(self, x: Wire, length: int, inner: int) -> Wire:
        """Sum over the middle axis of [outer, length, inner]."""
        operation = ops.Sum(x.size // (length * inner), length, inner)
        return self.modular(operation, [x], x.size // length, local=True)

    def scale(self, wire: Wire, factors: list[int]) -> Wire:
        zeros = min((factor & -factor).bit_length() - 1 if factor else 64 for factor in factors)
        wrapped = [(factor + 2**63) % 2**64 - 2**63 for factor in factors]
        result = Wire(wire.size, wire.with_client)
        self.emit([wire], [result], lambda ring: Form(ops.Scale(wrapped), [ring - zeros]))
        return result

    def select(self, bit: Wire, wire: Wire) -> Wire:
        result = Wire(wire.size)
        self.emit([bit, wire], [result], lambda ring: Form(ops.Select(), [1, ring]))
        return result

    def rescale(self, wire: Wire, shift: int, bits: int, free_ring: int) -> Wire:
        """Divide by 2**shift a value that `rescale` can read in `bits` bits.

        That is local if the operand's ring can stay within `free_ring`, and else takes a round.
        """
        _require_ring(bits)
        key = (wire, shift, bits, free_ring)
        if key in self._rescaled:
            return self._rescaled[key]

        def form(ring: int) -> Form:
            if wire.with_client:
                return Form(ops.Truncate(shift), [bits])
            if ring + shift <= free_ring:
                return Form(ops.Truncate(shift, self.hidden) if shift else None, [ring + shift])
            return Form(ops.Rescale(shift, bits, self.hidden if shift else None), [bits])

        result = self._rescaled[key] = Wire(wire.size, wire.with_client)
        self.emit([wire], [result], form)
        return result

    def either(self, narrow: Wire, ring: int, wide: Wire) -> Wire:
        """Of two equal wires, take the first if its readers need no more than that ring."""
        result = Wire(wide.size)

        def form(wanted: int) -> Form:
            return Form(None, [wanted, 1]) if wanted <= ring else Form(None, [1, wanted], copied=1)

        self.emit([narrow, wide], [result], form)
        return result

    def finish(self) -> tuple[tuple[Register, ...], tuple[Instruction, ...]]:
        """Choose the rings, and list the instructions. It may be repeated with other forms."""
        for pending in self._pending:
            for wire in pending.outputs:
                wire.ring = 0
        live: list[tuple[_Pending, Form]] = []
        for pending in reversed(self._pending):
            if not pending.kept and not any(wire.ring for wire in pending.outputs):
                continue
            for wire in pending.outputs:
                wire.ring = max(wire.ring, 1)
            form = pending.form(pending.outputs[0].ring if pending.outputs else 0)
            for wire, demand in zip(pending.inputs, form.demands, strict=True):
                _require_ring(demand)
                wire.ring = max(wire.ring, demand, 1)
            live.append((pending, form))

        numbers = self.numbers = {}
        registers: list[Register] = []
        instructions: list[Instruction] = []
        for pending, form in reversed(live):
            inputs = tuple(numbers[wire] for wire in pending.inputs)
            if form.operation is None:
                numbers[pending.outputs[0]] = inputs[form.copied]
                continue
            for wire in pending.outputs:
                numbers[wire] = len(registers)
                registers.append(Register(wire.size, wire.ring))
            outputs = tuple(numbers[wire] for wire in pending.outputs)
            instructions.append(Instruction.of(form.operation, inputs, outputs, pending.layer))
        return tuple(registers), tuple(instructions)


def _require_ring(bits: int) -> None:
    if bits > MAX_RING:
        raise TooWideError(f"a value needs {bits} bits, and a ring has at most {MAX_RING}")
