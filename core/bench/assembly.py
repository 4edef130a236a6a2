"""Plans made of the compiler's own steps, for benchmarks that have no model."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray
from obliq.bench.case import Case
from obliq.compiler.lowering.assembler import Wire
from obliq.compiler.lowering.context import Context
from obliq.plan import InputSpec, Layer, Link, OutputSpec, Plan
from obliq.plan.encoding import Arrays
from obliq.plan.variant import Variant

_Integers = NDArray[np.int64]


class Assembly:
    def __init__(self, rng: np.random.Generator, link: Link) -> None:
        self.context = Context(0, link)
        self._rng = rng
        self._inputs: Arrays = {}

    def own(self, values: _Integers) -> Wire:
        self._inputs[f"x{len(self._inputs)}"] = values
        return self.context.assembler.input(len(self._inputs) - 1, values.size)

    def shared(self, values: _Integers) -> Wire:
        share, assembler = words(self._rng, values.size), self.context.assembler
        return assembler.add(self.own(values - share), assembler.weight(share))

    def finish(self, results: list[Wire], bits: int, expected: _Integers, count: int) -> Case:
        assembler = self.context.assembler
        assembler.reveal(assembler.join(results), bits, 0)
        registers, instructions = assembler.finish()
        plan = Plan(
            registers=registers,
            instructions=instructions,
            layers=(Layer("bench", "bench", bits, 0),),
            inputs=tuple(
                InputSpec(name, x.shape, "int64", 0, -(2.0**63), 2.0**63, is_id=False)
                for name, x in self._inputs.items()
            ),
            outputs=(OutputSpec("y", expected.shape, "int64", 0),),
            has_range_bit=False,
            link=self.context.link,
        )
        variant = Variant(plan, assembler.weights, {})
        return Case(variant, self._inputs, signed(expected, bits), 0, count)


def words(rng: np.random.Generator, count: int) -> _Integers:
    return rng.integers(-(2**63), 2**63, count)


def signed(values: _Integers, bits: int) -> _Integers:
    return (values << (64 - bits)) >> (64 - bits)
