"""Ways to read and to add rows of shared arrays at shared indices, and the cheapest of them.

These work on wires, in whatever ring their readers need. An index counts modulo
2**`Access.index_bits`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache

from obliq import _kernels
from obliq.compiler.graph import Shape
from obliq.compiler.lowering.assembler import MAX_RING, Attributes, Form, TooWideError, Wire
from obliq.compiler.lowering.fixed import Context
from obliq.compiler.lowering.products import matmul_wire
from obliq.runtime.plan import Link

# The cost of the stash is taken from a scan of this many values, which hides what is fixed.
_PROBED_VALUES = 1 << 18
# Of the key register that `refresh` gives.
_KEY_WORDS = 4


@dataclass(frozen=True)
class Access:
    """`count` indices into each of `batch` arrays, of `length` rows and `width` columns."""

    batch: int
    length: int
    width: int
    count: int
    # Of a value. It only steers the choices.
    bits: int

    @property
    def index_bits(self) -> int:
        return max((self.length - 1).bit_length(), 1)

    @property
    def shape(self) -> Shape:
        return self.batch, self.length, self.width

    @property
    def cells(self) -> int:
        return self.batch * self.count * self.width

    @property
    def attributes(self) -> Attributes:
        return {"batch": self.batch, "length": self.length, "width": self.width}


@dataclass(frozen=True)
class _Memory:
    """An array as Floram has it: a read-only copy, and a stash of what was added since."""

    copy: Wire
    key: Wire
    # The indices, [batch, entries], and the rows, [batch, entries, width].
    stash: tuple[Wire, Wire] | None = None
    # The bytes that scans of the stash have cost so far.
    spent: float = 0.0


# A reader takes the arrays and the indices, and a writer also the rows.
Method = Callable[..., Wire]


def cheapest_reader(context: Context, access: Access, arrays: Wire) -> Method:
    costs = {
        method: _cost(method, access, context.link)
        for method in (read_by_selection, read_by_product, read_copy)
    }
    if (memory := context.memories.get((arrays, access.shape))) is not None:
        refresh = _cost(_copy_of, access, context.link)
        costs[read_copy] -= refresh - min(_scan_cost(access, memory, context.link), refresh)
    return _cheapest(costs)


def cheapest_writer(access: Access, link: Link) -> Method:
    return _cheapest({way: _cost(way, access, link) for way in (add_by_selection, add_by_dpf)})


def read_by_selection(context: Context, access: Access, arrays: Wire, indices: Wire) -> Wire:
    """A ROTL one-hot vector selects among all rows."""
    batch, length, width = access.shape
    shape = (batch, access.count, length, width)
    marks = _spread(context, _marks(context, access, indices), shape, repeated=[3])
    chosen = context.assembler.select(marks, _spread(context, arrays, shape, repeated=[1]))
    return total(context, chosen, length, width)


def read_by_product(context: Context, access: Access, arrays: Wire, indices: Wire) -> Wire:
    """One-hot vectors times the array, which suits wide rows and many indices."""
    vectors = Access(indices.size, access.length, 1, 1, access.bits)
    ones = context.assembler.constant([1], indices.size, with_client=False)
    zeros = context.assembler.constant([0], indices.size * access.length, with_client=False)
    one_hot = cheapest_writer(vectors, context.link)(context, vectors, zeros, indices, ones)
    sizes = (access.batch, access.count, access.length, access.width)
    return matmul_wire(context, one_hot, arrays, sizes)


def read_copy(context: Context, access: Access, arrays: Wire, indices: Wire) -> Wire:
    """From the read-only copy and the stash.

    The copy is refreshed when the scans of its stash have cost as much as that does, which is
    after about sqrt(length) writes.
    """
    memory = context.memories.get((arrays, access.shape))
    if memory is not None:
        memory = replace(memory, spent=memory.spent + _scan_cost(access, memory, context.link))
    if memory is None or memory.spent > _cost(_copy_of, access, context.link):
        memory = _refreshed(context, access, arrays)
    context.memories[arrays, access.shape] = memory

    rows = Wire(access.cells)
    context.assembler.emit(
        [memory.copy, indices, memory.key],
        [rows],
        lambda ring: Form("read", access.attributes, [ring, access.index_bits, MAX_RING]),
    )
    if memory.stash is None:
        return rows
    return add(context, rows, _scan(context, access, indices, *memory.stash))


def add_by_selection(
    context: Context, access: Access, arrays: Wire, indices: Wire, rows: Wire
) -> Wire:
    batch, length, width = access.shape
    shape = (batch, access.count, length, width)
    marks = _spread(context, _marks(context, access, indices), shape, repeated=[3])
    placed = context.assembler.select(marks, _spread(context, rows, shape, repeated=[2]))
    return add(context, arrays, total(context, placed, access.count, length * width))


def add_by_dpf(context: Context, access: Access, arrays: Wire, indices: Wire, rows: Wire) -> Wire:
    """The read-only copy, if there is one, serves the result too: the rows join its stash."""
    result = Wire(arrays.size)
    context.assembler.emit(
        [arrays, indices, rows],
        [result],
        lambda ring: Form("write", access.attributes, [ring, access.index_bits, ring]),
    )
    if (memory := context.memories.get((arrays, access.shape))) is not None:
        if memory.stash is not None:
            indices = join(context, [memory.stash[0], indices], access.batch)
            rows = join(context, [memory.stash[1], rows], access.batch)
        context.memories[result, access.shape] = replace(memory, stash=(indices, rows))
    return result


def keep_last(context: Context, access: Access, indices: Wire, rows: Wire) -> Wire:
    """The rows, with zeros for each whose index comes again later."""
    batch, count, assembler = access.batch, access.count, context.assembler
    if count == 1:
        return rows
    shape = (batch, count, count - 1)

    def later(values: Wire) -> Wire:
        padding = assembler.constant([0], values.size, with_client=values.with_client)
        return view(context, join(context, [values, padding], batch), shape, [2 * count, 1, 1], 1)

    own = _spread(context, indices, shape, repeated=[2])
    same = _equal(context, own, later(indices), access.index_bits)
    real = later(assembler.constant([1], indices.size, with_client=False))
    repeats = total(context, assembler.select(same, real), count - 1, 1)
    last = assembler.reading("is_zero", repeats, (count - 1).bit_length(), indices.size)
    return assembler.select(_spread(context, last, (last.size, access.width), repeated=[1]), rows)


def refresh_period(access: Access, link: Link) -> int:
    """How many accesses, each a read and a write, one read-only copy serves."""
    scans = _cost(_copy_of, access, link) / (access.count * _entry_cost(access, link))
    return int((math.sqrt(1 + 8 * scans) + 1) / 2)


def add(context: Context, a: Wire, b: Wire, op: str = "add") -> Wire:
    return context.assembler.modular(op, [a, b], a.size, {}, local=True)


def join(context: Context, parts: Sequence[Wire], outer: int = 1) -> Wire:
    size = sum(part.size for part in parts)
    return context.assembler.modular("concat", parts, size, {"outer": outer}, local=True)


def view(context: Context, x: Wire, shape: Shape, strides: list[int], offset: int = 0) -> Wire:
    attributes: Attributes = {"shape": list(shape), "strides": strides, "offset": offset}
    return context.assembler.modular("view", [x], math.prod(shape), attributes, local=True)


def _spread(context: Context, x: Wire, shape: Shape, repeated: list[int]) -> Wire:
    """x has the other axes of `shape`."""
    own = [1 if axis in repeated else length for axis, length in enumerate(shape)]
    strides = [0 if axis in repeated else math.prod(own[axis + 1 :]) for axis in range(len(own))]
    return x if x.size == math.prod(shape) else view(context, x, shape, strides)


def total(context: Context, x: Wire, length: int, inner: int) -> Wire:
    sizes = {"outer": x.size // (length * inner), "length": length, "inner": inner}
    return context.assembler.modular("sum", [x], x.size // length, sizes, local=True)


def _equal(context: Context, a: Wire, b: Wire, bits: int) -> Wire:
    return context.assembler.reading("is_zero", add(context, a, b, "sub"), bits, a.size)


def _marks(context: Context, access: Access, indices: Wire) -> Wire:
    marks = Wire(indices.size * access.length)
    form = Form("mark", {"length": access.length}, [access.index_bits])
    context.assembler.emit([indices], [marks], lambda _: form)
    return marks


def _refreshed(context: Context, access: Access, arrays: Wire) -> _Memory:
    memory = _Memory(Wire(arrays.size), Wire(_KEY_WORDS))
    context.assembler.emit(
        [arrays], [memory.copy, memory.key], lambda ring: Form("refresh", access.attributes, [ring])
    )
    return memory


def _scan(context: Context, access: Access, indices: Wire, stashed: Wire, rows: Wire) -> Wire:
    """For each index, the sum of the stashed rows that have it."""
    entries = stashed.size // access.batch
    pairs = (access.batch, access.count, entries)
    own, other = _spread(context, indices, pairs, [2]), _spread(context, stashed, pairs, [1])
    shape = (*pairs, access.width)
    hits = _spread(context, _equal(context, own, other, access.index_bits), shape, [3])
    chosen = context.assembler.select(hits, _spread(context, rows, shape, [1]))
    return total(context, chosen, entries, access.width)


# Costs, in bytes. They are the kernels' own, for a plan that does nothing else.


def _copy_of(context: Context, access: Access, arrays: Wire, indices: Wire) -> Wire:
    return _refreshed(context, access, arrays).copy


def _scan_of(context: Context, access: Access, arrays: Wire, indices: Wire) -> Wire:
    return _scan(context, access, indices, indices, _shared(context, access.cells))


def _entry_cost(access: Access, link: Link) -> float:
    """Of each entry of the stash, in one scan."""
    probe = replace(access, batch=max(_PROBED_VALUES // access.width, 1), count=1)
    return _cost(_scan_of, probe, link) / probe.batch * access.batch * access.count


def _scan_cost(access: Access, memory: _Memory, link: Link) -> float:
    entries = memory.stash[0].size // access.batch if memory.stash else 0
    return entries and entries * _entry_cost(access, link)


def _shared(context: Context, size: int) -> Wire:
    own, other = (context.assembler.constant([0], size, with_client=side) for side in (True, False))
    return add(context, own, other)


@cache
def _cost(method: Method, access: Access, link: Link) -> float:
    """Infinite where the kernels cannot do it."""
    context = Context(0, link)
    sizes = [math.prod(access.shape), access.batch * access.count]
    sizes += [access.cells] if method in (add_by_selection, add_by_dpf) else []
    try:
        result = method(context, access, *(_shared(context, size) for size in sizes))
        context.require_zero(result, min(access.bits, MAX_RING))
        context.reveal(context.digests[0], MAX_RING, 0)
        registers, instructions = context.assembler.finish()
        circuit = _kernels.Circuit(
            [(register.size, register.ring) for register in registers],
            [(step.op, step.inputs, step.outputs, step.attributes) for step in instructions],
            few_bytes=link == "wan",
        )
    except (_kernels.PlanError, TooWideError):
        return math.inf
    return circuit.offline.bytes + circuit.online.bytes


def _cheapest(costs: dict[Method, float]) -> Method:
    method = min(costs, key=costs.__getitem__)
    if costs[method] == math.inf:
        raise TooWideError("it has too many secret indices for so large an array")
    return method
