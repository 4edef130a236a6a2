"""The public part of a compiled model: what both parties know."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from obliq import _kernels
from obliq.plan.instructions import Operation
from obliq.plan.text import plan_text

Link = Literal["lan", "wan"]
Rounding = Literal["hidden", "fast"]
# What is wrong with a value that fails a range check.
Fault = Literal["large", "small", "negative", "index"]

# The server's secrets, in the order in which instructions number them.
Weights = list[NDArray[np.int16] | NDArray[np.int64]]


@dataclass(frozen=True)
class Register:
    """A flat tensor, shared additively modulo 2**ring. A ring of 1 holds bits."""

    size: int
    ring: int


@dataclass(frozen=True)
class Instruction:
    op: str
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    # Each value is an integer of 64 signed bits, or a list of them.
    attributes: Mapping[str, int | list[int]]
    layer: int

    @classmethod
    def of(
        cls, operation: Operation, inputs: Sequence[int], outputs: Sequence[int], layer: int = 0
    ) -> Instruction:
        return cls(operation.name, tuple(inputs), tuple(outputs), operation.attributes, layer)


@dataclass(frozen=True)
class Layer:
    """A node of the user's model, to which instructions are attributed."""

    name: str
    op: str
    # Of its result: the signed width, and the bits after the binary point.
    bits: int
    fraction: int


@dataclass(frozen=True)
class ColumnScales:
    """Inside the plan, entry i along `axis` is 2**exponents[i] times as large."""

    axis: int
    exponents: tuple[int, ...]

    def spread_over(self, shape: Sequence[int]) -> NDArray[np.int64]:
        """The exponents, shaped to broadcast over the tensor."""
        return np.array(self.exponents, np.int64).reshape([-1] + [1] * len(shape[self.axis + 1 :]))


@dataclass(frozen=True)
class LeastSize:
    """Each part of an input that spans `axes` is all 0, or has an entry of at least `size`."""

    axes: tuple[int, ...]
    size: float


@dataclass(frozen=True)
class InputSpec:
    """The client scales x, checks low <= x <= high, and enters round(x * 2**fraction)."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    fraction: int
    low: float
    high: float
    # The bounds are those of a table's ids: leaving them is an InputError, not a RangeError.
    is_id: bool
    scales: ColumnScales | None = None
    # Set where the model would amplify the rounding of a smaller input past the tolerance.
    least: LeastSize | None = None
    # It may be left out, and is then zeros in the shape of the first input.
    is_optional: bool = False


@dataclass(frozen=True)
class OutputSpec:
    """The client reads integer / 2**fraction. A bool is set where the integer is not 0."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    fraction: int
    scales: ColumnScales | None = None


@dataclass(frozen=True)
class PublicValue:
    """A value of the model, other than a number format, that the plan gives away."""

    name: str
    value: int | float | str | list[int] | list[float] | list[str]


@dataclass(frozen=True)
class Plan:
    registers: tuple[Register, ...]
    instructions: tuple[Instruction, ...]
    layers: tuple[Layer, ...]
    inputs: tuple[InputSpec, ...]
    outputs: tuple[OutputSpec, ...]
    # Whether one more value is revealed after the outputs: not 0 if all range checks held. A plan
    # whose rows are independent may have one for each row.
    has_range_bit: bool
    link: Link
    # Whether axis 0 of every input and output counts independent samples, so that a batch of
    # any size may be run in pieces.
    rowwise: bool = False
    # With "fast", the outputs also depend on the client's own shares; see docs/design/rounding.md.
    rounding: Rounding = "fast"
    # None in a plan of format 1, which did not record them.
    public_values: tuple[PublicValue, ...] | None = ()
    # One for each `digest` instruction, in their order. A plan of format 1 has none.
    faults: tuple[Fault, ...] = ()
    # Its name, if it is one of several entry points that run in turn on one state.
    entry: str | None = None

    @cached_property
    def schedule(self) -> _kernels.Schedule:
        """The plan, validated and scheduled. Raises `_kernels.PlanError` if it is malformed."""
        return self._schedule(math.inf)

    def __str__(self) -> str:
        return plan_text(self)

    def __getstate__(self) -> dict[str, object]:
        """The kernels' objects cannot be copied, and are made again on demand."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def check_within(self, seconds: float) -> _kernels.Schedule:
        """As `schedule`, for a plan that may have been made to keep its reader busy."""
        vars(self)["schedule"] = self._schedule(seconds)
        return self.schedule

    def _schedule(self, seconds: float) -> _kernels.Schedule:
        schedule = make_schedule(self.registers, self.instructions, self.link, seconds)
        if self.rounding == "hidden" and any(cost.rounds_by_shares for cost in schedule.costs):
            raise _kernels.PlanError("its rounding is not hidden, as it claims")
        return schedule


def make_schedule(
    registers: Sequence[Register],
    instructions: Sequence[Instruction],
    link: Link,
    seconds: float = math.inf,
) -> _kernels.Schedule:
    """Have the kernels validate the instructions, deal them into rounds, and count their costs."""
    return _kernels.Schedule(
        [(register.size, register.ring) for register in registers],
        [(i.op, i.inputs, i.outputs, i.attributes) for i in instructions],
        few_bytes=link == "wan",
        seconds=seconds,
    )
