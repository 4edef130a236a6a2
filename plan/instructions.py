"""The operations that a plan can hold, each with its typed attributes.

This is the only Python module that spells an instruction's name. A test holds it against the
kernels' own list, and the headers in `kernels/protocols/` state each meaning and cost.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar

Attributes = dict[str, int | list[int]]

OPERATIONS: dict[str, type[Operation]] = {}


@dataclass(frozen=True)
class Operation:
    """An instruction without its registers."""

    name: ClassVar[str]

    def __init_subclass__(cls, name: str | None = None, **options: Any) -> None:
        super().__init_subclass__(**options)
        if name is not None:
            cls.name = name
            OPERATIONS[name] = cls

    @property
    def attributes(self) -> Attributes:
        """Return them as a plan stores them. One that is None is left out."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {
            name: list(value) if isinstance(value, Sequence) else int(value)
            for name, value in values.items()
            if value is not None
        }


# Sources and results


@dataclass(frozen=True)
class Input(Operation, name="input"):
    position: int


@dataclass(frozen=True)
class Weight(Operation, name="weight"):
    index: int


@dataclass(frozen=True)
class Constant(Operation, name="constant"):
    # One value for each entry, or one for all.
    values: Sequence[int]
    # Whether the client's share holds the values, and not the server's.
    client: bool


@dataclass(frozen=True)
class OneHot(Operation, name="one_hot"):
    classes: int


@dataclass(frozen=True)
class Reveal(Operation, name="reveal"):
    position: int
    bits: int


# State that stays shared between runs


@dataclass(frozen=True)
class Load(Operation, name="load"):
    state: int


@dataclass(frozen=True)
class Store(Operation, name="store"):
    state: int


@dataclass(frozen=True)
class Append(Operation, name="append"):
    state: int
    batch: int
    width: int
    capacity: int
    prime_bits: int
    # Of the operand, where its shares must reach the prime exactly.
    bits: int | None = None


# Linear maps with public coefficients


@dataclass(frozen=True)
class View(Operation, name="view"):
    shape: Sequence[int]
    strides: Sequence[int]
    offset: int


@dataclass(frozen=True)
class _AlongAxis(Operation):
    outer: int
    length: int
    inner: int


@dataclass(frozen=True)
class Take(_AlongAxis, name="take"):
    indices: Sequence[int]


class Sum(_AlongAxis, name="sum"): ...


@dataclass(frozen=True)
class Concat(Operation, name="concat"):
    outer: int


class Add(Operation, name="add"): ...


class Sub(Operation, name="sub"): ...


@dataclass(frozen=True)
class Scale(Operation, name="scale"):
    values: Sequence[int]


# Divisions by powers of two


@dataclass(frozen=True)
class Truncate(Operation, name="truncate"):
    shift: int
    # Set where a secret coin decides the rounding, and not the client's share.
    hidden: bool | None = None


@dataclass(frozen=True)
class Rescale(Operation, name="rescale"):
    shift: int
    bits: int
    hidden: bool | None = None


# Tests


@dataclass(frozen=True)
class Reading(Operation):
    """An operation that reads `bits` bits of its operand, whatever the ring of its result."""

    bits: int


@dataclass(frozen=True)
class Negative(Reading, name="negative"):
    # The bits of a block, and how many blocks one table may merge at the end.
    block: int | None = None
    joined: int | None = None


class IsZero(Reading, name="is_zero"): ...


@dataclass(frozen=True)
class Digest(Reading, name="digest"):
    # With a result for each row, the operand is [outer, rows, inner].
    inner: int | None = None


# Public tables


@dataclass(frozen=True)
class Flute(Operation, name="flute"):
    table: Sequence[int]


@dataclass(frozen=True)
class Rotl(Operation, name="rotl"):
    bits: int
    tables: Sequence[int]


@dataclass(frozen=True)
class Spline(Operation, name="spline"):
    shift: int
    cell_bits: int
    top_bits: int
    degree: int
    coefficients: Sequence[int]
    hidden: bool | None = None
    up_to_sign: bool | None = None


# Products


class Select(Operation, name="select"): ...


@dataclass(frozen=True)
class Multiply(Operation, name="multiply"):
    bits: int


@dataclass(frozen=True)
class _MatrixProduct(Operation):
    batch: int
    rows: int
    inner: int
    columns: int


class Matmul(_MatrixProduct, name="matmul"): ...


@dataclass(frozen=True)
class Linear(_MatrixProduct, name="linear"):
    weight: int
    # None for weights of 16 bits.
    weight_bits: int | None = None


class LpnLinear(Linear, name="lpn_linear"): ...


@dataclass(frozen=True)
class Squares(Operation, name="squares"):
    inner: int


@dataclass(frozen=True)
class Pool(Operation, name="pool"):
    bits: int
    rows: int
    # The degree, the slots, a slot's rows, inner and columns, and the polynomials in and out.
    tile: Sequence[int]
    # For each member in turn: batch, inner and columns.
    shapes: Sequence[int]
    # None where the right factors are shared.
    weights: Sequence[int] | None = None
    weight_bits: int | None = None
    shifts: Sequence[int] | None = None
    squares: bool | None = None
    # Whether the right factors are the rows of states.
    cached: bool | None = None
    # Set where a block of so many runs shares the rows out.
    runs: int | None = None

    @property
    def has_slots(self) -> bool:
        return self.tile[1] > 1


@dataclass(frozen=True)
class Pooled(Operation, name="pooled"):
    pool: int
    member: int
    rows: int
    # Of each operand, where shares must reach the pool's prime exactly.
    bits: Sequence[int] | None = None
    # In a cached pool: whose rows are the right factor, or its columns if `transposed`.
    state: int | None = None
    transposed: bool | None = None


@dataclass(frozen=True)
class Vole(Operation, name="vole"):
    weight: int
    prime: bool


@dataclass(frozen=True)
class Ope(Operation, name="ope"):
    weight: int
    prime: bool
    degree: int


# Lookups in the server's tables


@dataclass(frozen=True)
class Fable(Operation, name="fable"):
    groups: int
    rows: int
    columns: int
    buckets: int
    weight: int


@dataclass(frozen=True)
class FableShared(Operation, name="fable_shared"):
    rows: int
    columns: int
    bits: int
    id_bits: int
    oprf: int
    buckets: int
    steps: int
    candidates: int
    width: int
    weight: int
    # The weight that holds each row's key. None where a row's id is its number.
    keys: int | None = None


@dataclass(frozen=True)
class Psi(Operation, name="psi"):
    groups: int
    buckets: int
    partitions: int
    cells: int
    count: int
    columns: int
    keys: int
    # None where only membership is asked.
    table: int | None = None


@dataclass(frozen=True)
class SetLookup(Operation, name="set_lookup"):
    capacity: int
    groups: int
    ways: int
    cells: int
    columns: int
    planes: int
    tags: int
    table: int


# Oblivious memory


@dataclass(frozen=True)
class Mark(Operation, name="mark"):
    length: int


@dataclass(frozen=True)
class _OnArrays(Operation):
    batch: int
    length: int
    width: int


@dataclass(frozen=True)
class Refresh(_OnArrays, name="refresh"):
    # Set where the client alone gets the copy, for `Pick`.
    to_client: bool | None = None


class Read(_OnArrays, name="read"): ...


class Write(_OnArrays, name="write"): ...


# The same at indices that the client knows


class Pick(_OnArrays, name="pick"): ...


@dataclass(frozen=True)
class Scatter(_OnArrays, name="scatter"):
    # None where each index has a tree of its own.
    buckets: int | None = None


@dataclass(frozen=True)
class KeepLast(Operation, name="keep_last"):
    batch: int
    bits: int
