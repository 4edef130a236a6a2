"""Collects instructions, and gives each register the narrowest ring that its readers need.

Sums and products are right modulo any power of two, so a ring does not have to hold a value: only
an instruction that reads a value as a number (a comparison, a table, a rescaling) asks for its
width. Those demands flow backwards, and end at the rescalings, which can widen.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from obliq.runtime.plan import Instruction, Register

MAX_RING = 64
MAX_MATRIX_RING = 56

Attributes = Mapping[str, int | list[int]]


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
    """An instruction once the ring of its result is known. No `op` means a plain copy."""

    op: str | None
    attributes: Attributes
    demands: Sequence[int]


@dataclass(frozen=True)
class _Pending:
    inputs: Sequence[Wire]
    outputs: Sequence[Wire]
    form: Callable[[int], Form]
    layer: int
    kept: bool


@dataclass
class Assembler:
    layer: int = 0
    _pending: list[_Pending] = field(default_factory=list)
    _rescaled: dict[tuple[Wire, int, int, int], Wire] = field(default_factory=dict)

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
        self, op: str, inputs: Sequence[Wire], size: int, attributes: Attributes, *, local: bool
    ) -> Wire:
        """An instruction that needs its operands in the ring of its result."""
        result = Wire(size, local and bool(inputs) and all(wire.with_client for wire in inputs))
        self.emit(inputs, [result], lambda ring: Form(op, attributes, [ring] * len(inputs)))
        return result

    def reading(self, op: str, wire: Wire, bits: int, size: int) -> Wire:
        """An instruction that reads `bits` bits of its operand, whatever its result's ring."""
        _require_ring(bits)
        result = Wire(size)
        self.emit([wire], [result], lambda _: Form(op, {"bits": bits}, [bits]))
        return result

    def constant(self, values: list[int], size: int, *, with_client: bool) -> Wire:
        attributes: Attributes = {"values": values, "client": int(with_client)}
        wire = self.modular("constant", [], size, attributes, local=True)
        wire.with_client = with_client
        return wire

    def scale(self, wire: Wire, factors: list[int]) -> Wire:
        zeros = min((factor & -factor).bit_length() - 1 if factor else 64 for factor in factors)
        wrapped = [(factor + 2**63) % 2**64 - 2**63 for factor in factors]
        result = Wire(wire.size, wire.with_client)
        self.emit([wire], [result], lambda ring: Form("scale", {"values": wrapped}, [ring - zeros]))
        return result

    def select(self, bit: Wire, wire: Wire) -> Wire:
        result = Wire(wire.size)
        self.emit([bit, wire], [result], lambda ring: Form("select", {}, [1, ring]))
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
                return Form("truncate", {"shift": shift}, [bits])
            if ring + shift <= free_ring:
                return Form("truncate" if shift else None, {"shift": shift}, [ring + shift])
            return Form("rescale", {"shift": shift, "bits": bits}, [bits])

        result = self._rescaled[key] = Wire(wire.size, wire.with_client)
        self.emit([wire], [result], form)
        return result

    def finish(self) -> tuple[tuple[Register, ...], tuple[Instruction, ...]]:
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

        numbers: dict[Wire, int] = {}
        registers: list[Register] = []
        instructions: list[Instruction] = []
        for pending, form in reversed(live):
            inputs = tuple(numbers[wire] for wire in pending.inputs)
            if form.op is None:
                numbers[pending.outputs[0]] = inputs[0]
                continue
            for wire in pending.outputs:
                numbers[wire] = len(registers)
                registers.append(Register(wire.size, wire.ring))
            outputs = tuple(numbers[wire] for wire in pending.outputs)
            instructions.append(
                Instruction(form.op, inputs, outputs, form.attributes, pending.layer)
            )
        return tuple(registers), tuple(instructions)


def _require_ring(bits: int) -> None:
    if bits > MAX_RING:
        raise TooWideError(f"a value needs {bits} bits, and a ring has at most {MAX_RING}")
