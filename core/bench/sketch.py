"""Plans written by hand, for benchmarks of single protocols."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray
from obliq.bench.case import Case
from obliq.errors import InputError
from obliq.plan import InputSpec, Instruction, Layer, Link, OutputSpec, Plan, Register, Weights
from obliq.plan import instructions as ops
from obliq.plan.encoding import Arrays
from obliq.plan.variant import Variant

_MAX_COUNT = 2**24

_Integers = NDArray[np.int64]


class Sketch:
    """A plan whose registers all have `count` values."""

    def __init__(self, count: int, bits: int) -> None:
        require_within("--count", count, 1, _MAX_COUNT)
        require_within("--bits", bits, 1, 64)
        self.rng = np.random.default_rng(0)
        self._count = count
        self._registers: list[Register] = []
        self._instructions: list[Instruction] = []
        self._inputs: Arrays = {}
        self._weights: Weights = []

    def draw(self, bits: int, size: int) -> _Integers:
        return self.rng.integers(-(2 ** (bits - 1)), 2 ** (bits - 1), size)

    def emit(self, operation: ops.Operation, inputs: list[int], rings: list[int]) -> list[int]:
        outputs = [len(self._registers) + place for place in range(len(rings))]
        self._registers += [Register(self._count, ring) for ring in rings]
        self._instructions.append(Instruction.of(operation, inputs, outputs))
        return outputs

    def from_client(self, values: _Integers, ring: int) -> int:
        self._inputs[f"x{len(self._inputs)}"] = values
        return self.emit(ops.Input(len(self._inputs) - 1), [], [ring])[0]

    def from_server(self, values: _Integers, ring: int) -> int:
        self._weights.append(values)
        return self.emit(ops.Weight(len(self._weights) - 1), [], [ring])[0]

    def shared(self, values: _Integers, ring: int) -> int:
        share = self.draw(ring, self._count)
        parts = [self.from_client(values - share, ring), self.from_server(share, ring)]
        return self.emit(ops.Add(), parts, [ring])[0]

    def finish(self, results: list[int], bits: int, expected: _Integers, link: Link) -> Case:
        """Opens `results` side by side."""
        size, joined = len(results) * self._count, len(self._registers)
        instructions = [
            Instruction.of(ops.Concat(self._count), results, [joined]),
            Instruction.of(ops.Reveal(0, bits), [joined], []),
        ]
        plan = Plan(
            registers=(*self._registers, Register(size, bits)),
            instructions=(*self._instructions, *instructions),
            layers=(Layer("bench", "bench", bits, 0),),
            inputs=tuple(
                InputSpec(name, (self._count,), "int64", 0, -(2.0**63), 2.0**63, is_id=False)
                for name in self._inputs
            ),
            outputs=(OutputSpec("y", expected.shape, "int64", 0),),
            has_range_bit=False,
            link=link,
        )
        return Case(Variant(plan, self._weights, {}), self._inputs, expected, 0, self._count)


def require_within(option: str, value: int, least: int, most: int) -> None:
    if not least <= value <= most:
        raise InputError(f"{option} is {value}; it must be from {least} to {most}.")
