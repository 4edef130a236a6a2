"""Ways to read and to add rows of shared arrays at secret indices, and the cheapest of them.

These work on wires, in whatever ring their readers need. An index counts modulo
2**`Access.index_bits`.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

from obliq import _kernels
from obliq.compiler.lowering.assembler import MAX_RING, Form, TooWideError, Wire
from obliq.compiler.lowering.context import Context
from obliq.compiler.lowering.linear.matmul import matmul_wire
from obliq.compiler.lowering.lookups.cuckoo import fewest_places
from obliq.ir.graph import Shape
from obliq.plan import Link, make_schedule
from obliq.plan import instructions as ops

# The cost of the stash is taken from a scan of this many values, so that fixed costs do not count.
_PROBED_VALUES = 1 << 18
# For one scatter through buckets, which leaves a query room for hundreds.
_PLACEMENT_FAILURE = 2.0**-52


@dataclass(frozen=True)
class Access:
    """`count` indices into each of `batch` arrays, of `length` rows and `width` columns."""

    batch: int
    length: int
    width: int
    count: int
    # The width of a value. It only steers the choice of a method.
    bits: int
    # The client has the indices themselves.
    known: bool = False

    @property
    def index_bits(self) -> int:
        return max((self.length - 1).bit_length(), 1)

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.batch, self.length, self.width

    @property
    def cells(self) -> int:
        return self.batch * self.count * self.width


@dataclass(frozen=True)
class ReadOnlyCopy:
    """An array as Floram has it: a read-only copy, and a stash of what was added since.

    For known indices the client alone has the copy.
    """

    rows: Wire
    key: Wire
    # The indices, [batch, entries], and the rows, [batch, entries, width].
    stash: tuple[Wire, Wire] | None = None
    # What scans of the stash have cost so far.
    spent: float = 0.0


# A reader takes the arrays and the indices, and a writer also the rows.
Method = Callable[..., Wire]


def cheapest_reader(context: Context, access: Access, arrays: Wire) -> Method:
    if access.known and arrays.with_client:
        return read_locally
    costs = {
        method: _cost(method, access, context.link)
        for method in (read_by_selection, read_by_product, read_copy)
    }
    if (copy := context.copies.get((arrays, access.shape, access.known))) is not None:
        refresh = _cost(_copy_of, access, context.link)
        costs[read_copy] -= refresh - min(_scan_cost(access, copy, context.link), refresh)
    return _cheapest(costs)


def cheapest_writer(access: Access, link: Link, rows: Wire) -> Method:
    if access.known and rows.with_client:
        return add_by_trees  # The client then adds them to its share by itself.
    ways = [add_by_trees, add_by_buckets] if access.known else [add_by_dpf]
    return _cheapest({way: _cost(way, access, link) for way in (add_by_selection, *ways)})


def read_locally(context: Context, access: Access, arrays: Wire, indices: Wire) -> Wire:
    """The client has both the arrays and the indices."""
    rows = Wire(access.cells, with_client=True)
    context.assembler.emit(
        [arrays, indices],
        [rows],
        lambda ring: Form(ops.Pick(*access.shape), [ring, access.index_bits]),
    )
    return rows


def read_by_selection(context: Context, access: Access, arrays: Wire, indices: Wire) -> Wire:
    """A one-hot vector selects among all rows."""
    batch, length, width = access.shape
    shape = (batch, access.count, length, width)
    marks = _spread(context, _marks(context, access, indices), shape, repeated=[3])
    chosen = context.assembler.select(marks, _spread(context, arrays, shape, repeated=[1]))
    return context.assembler.total(chosen, length, width)


def read_by_product(context: Context, access: Access, arrays: Wire, indices: Wire) -> Wire:
    """One-hot vectors times the array, which suits wide rows and many indices."""
    vectors = Access(indices.size, access.length, 1, 1, access.bits, access.known)
    ones = context.assembler.constant([1], indices.size, with_client=access.known)
    zeros = context.assembler.constant([0], indices.size * access.length, with_client=access.known)
    one_hot = cheapest_writer(vectors, context.link, ones)(context, vectors, zeros, indices, ones)
    sizes = (access.batch, access.count, access.length, access.width)
    return matmul_wire(context, one_hot, arrays, sizes)


def read_copy(context: Context, access: Access, arrays: Wire, indices: Wire) -> Wire:
    """From the read-only copy and the stash.

    The copy is refreshed when the scans of its stash have cost as much as that does, which is
    after about sqrt(length) writes.
    """
    copy = context.copies.get((arrays, access.shape, access.known))
    if copy is not None:
        copy = replace(copy, spent=copy.spent + _scan_cost(access, copy, context.link))
    if copy is None or copy.spent > _cost(_copy_of, access, context.link):
        copy = _refreshed(context, access, arrays)
    context.copies[arrays, access.shape, access.known] = copy

    rows, operation = Wire(access.cells), ops.Pick if access.known else ops.Read
    context.assembler.emit(
        [copy.rows, indices, copy.key],
        [rows],
        lambda ring: Form(operation(*access.shape), [ring, access.index_bits, MAX_RING]),
    )
    if copy.stash is None:
        return rows
    return context.assembler.add(rows, _scan(context, access, indices, *copy.stash))


def add_by_selection(
    context: Context, access: Access, arrays: Wire, indices: Wire, rows: Wire
) -> Wire:
    batch, length, width = access.shape
    shape = (batch, access.count, length, width)
    marks = _spread(context, _marks(context, access, indices), shape, repeated=[3])
    placed = context.assembler.select(marks, _spread(context, rows, shape, repeated=[2]))
    return context.assembler.add(
        arrays, context.assembler.total(placed, access.count, length * width)
    )


def add_by_dpf(context: Context, access: Access, arrays: Wire, indices: Wire, rows: Wire) -> Wire:
    return _added(context, access, ops.Write(*access.shape), arrays, indices, rows)


def add_by_trees(context: Context, access: Access, arrays: Wire, indices: Wire, rows: Wire) -> Wire:
    """A punctured tree for each known index."""
    return _added(context, access, ops.Scatter(*access.shape), arrays, indices, rows)


def add_by_buckets(
    context: Context, access: Access, arrays: Wire, indices: Wire, rows: Wire
) -> Wire:
    """Cuckoo hashing lets any number of known indices share three passes over the arrays."""
    if indices.size > _kernels.limits.MAX_SCATTERED_ROWS:
        raise TooWideError("it has too many indices for one set of buckets")
    distinct = min(indices.size, access.batch * access.length)
    buckets = fewest_places(max(distinct, 3), _PLACEMENT_FAILURE)
    return _added(context, access, ops.Scatter(*access.shape, buckets), arrays, indices, rows)


def _added(
    context: Context,
    access: Access,
    operation: ops.Operation,
    arrays: Wire,
    indices: Wire,
    rows: Wire,
) -> Wire:
    """A read-only copy of the arrays serves the result too: the rows join its stash."""
    result = Wire(arrays.size, access.known and arrays.with_client and rows.with_client)
    context.assembler.emit(
        [arrays, indices, rows],
        [result],
        lambda ring: Form(operation, [ring, access.index_bits, ring]),
    )
    for known in (False, True):
        if (copy := context.copies.get((arrays, access.shape, known))) is None:
            continue
        stash = indices, rows
        if copy.stash is not None:
            join = context.assembler.join
            stash = (
                join([copy.stash[0], indices], access.batch),
                join([copy.stash[1], rows], access.batch),
            )
        context.copies[result, access.shape, known] = replace(copy, stash=stash)
    return result


def keep_last(context: Context, access: Access, indices: Wire, rows: Wire) -> Wire:
    """The rows, with zeros for each whose index comes again later."""
    batch, count, assembler = access.batch, access.count, context.assembler
    if count == 1:
        return rows
    if access.known:
        kept, operation = Wire(rows.size, rows.with_client), ops.KeepLast(batch, access.index_bits)
        assembler.emit(
            [indices, rows], [kept], lambda ring: Form(operation, [access.index_bits, ring])
        )
        return kept
    shape = (batch, count, count - 1)

    def later(values: Wire) -> Wire:
        padding = assembler.constant([0], values.size, with_client=values.with_client)
        return context.assembler.view(
            context.assembler.join([values, padding], batch), shape, [2 * count, 1, 1], 1
        )

    own = _spread(context, indices, shape, repeated=[2])
    same = _equal(context, own, later(indices), access.index_bits)
    real = later(assembler.constant([1], indices.size, with_client=False))
    repeats = context.assembler.total(assembler.select(same, real), count - 1, 1)
    last = assembler.reading(ops.IsZero((count - 1).bit_length()), repeats, indices.size)
    return assembler.select(_spread(context, last, (last.size, access.width), repeated=[1]), rows)


def refresh_period(access: Access, link: Link) -> int:
    """How many accesses, each a read and a write, one read-only copy serves."""
    scans = _cost(_copy_of, access, link) / (access.count * _entry_cost(access, link))
    return int((math.sqrt(1 + 8 * scans) + 1) / 2)


def _spread(context: Context, x: Wire, shape: Shape, repeated: list[int]) -> Wire:
    """Repeat x along the `repeated` axes of `shape`. It has the other axes already."""
    own = [1 if axis in repeated else length for axis, length in enumerate(shape)]
    strides = [0 if axis in repeated else math.prod(own[axis + 1 :]) for axis in range(len(own))]
    return x if x.size == math.prod(shape) else context.assembler.view(x, shape, strides)


def _equal(context: Context, a: Wire, b: Wire, bits: int) -> Wire:
    return context.assembler.reading(ops.IsZero(bits), context.assembler.subtract(a, b), a.size)


def _marks(context: Context, access: Access, indices: Wire) -> Wire:
    marks = Wire(indices.size * access.length, access.known)
    form = Form(ops.Mark(access.length), [access.index_bits])
    if access.known:  # It reads the index with its sign.
        form = Form(ops.OneHot(access.length), [access.index_bits + 1])
    context.assembler.emit([indices], [marks], lambda _: form)
    return marks


def _refreshed(context: Context, access: Access, arrays: Wire) -> ReadOnlyCopy:
    copy = ReadOnlyCopy(Wire(arrays.size), Wire(_kernels.limits.MEMORY_KEY_WORDS))
    operation = ops.Refresh(*access.shape, to_client=access.known or None)
    context.assembler.emit([arrays], [copy.rows, copy.key], lambda ring: Form(operation, [ring]))
    return copy


def _scan(context: Context, access: Access, indices: Wire, stashed: Wire, rows: Wire) -> Wire:
    """For each index, the sum of the stashed rows that have it."""
    entries = stashed.size // access.batch
    pairs = (access.batch, access.count, entries)
    own, other = _spread(context, indices, pairs, [2]), _spread(context, stashed, pairs, [1])
    shape = (*pairs, access.width)
    hits = _spread(context, _equal(context, own, other, access.index_bits), shape, [3])
    chosen = context.assembler.select(hits, _spread(context, rows, shape, [1]))
    return context.assembler.total(chosen, entries, access.width)


# Prices by the cost model, for a plan that does nothing else. How many accesses share their
# rounds is not known here, so those are left out.


def _copy_of(context: Context, access: Access, arrays: Wire, indices: Wire) -> Wire:
    return _refreshed(context, access, arrays).rows


def _scan_of(context: Context, access: Access, arrays: Wire, indices: Wire) -> Wire:
    return _scan(context, access, indices, indices, _shared(context, access.cells))


def _entry_cost(access: Access, link: Link) -> float:
    """Return the price that each entry of the stash adds to one scan."""
    probe = replace(access, batch=max(_PROBED_VALUES // access.width, 1), count=1)
    return _cost(_scan_of, probe, link) / probe.batch * access.batch * access.count


def _scan_cost(access: Access, copy: ReadOnlyCopy, link: Link) -> float:
    entries = copy.stash[0].size // access.batch if copy.stash else 0
    return entries and entries * _entry_cost(access, link)


def _shared(context: Context, size: int) -> Wire:
    own, other = (context.assembler.constant([0], size, with_client=side) for side in (True, False))
    return context.assembler.add(own, other)


@cache
def _cost(method: Method, access: Access, link: Link) -> float:
    """Infinite where the kernels cannot do it."""
    context = Context(0, link)
    count = access.batch * access.count
    own = context.assembler.constant([0], count, with_client=True)
    operands = [
        _shared(context, math.prod(access.shape)),
        own if access.known else _shared(context, count),
    ]
    if method in (add_by_selection, add_by_dpf, add_by_trees, add_by_buckets):
        operands.append(_shared(context, access.cells))
    try:
        result = method(context, access, *operands)
        context.checks.require_zero(result, min(access.bits, MAX_RING))
        context.assembler.reveal(context.checks.digests[0], MAX_RING, 0)
        schedule = make_schedule(*context.assembler.finish(), link)
    except (_kernels.PlanError, TooWideError):
        return math.inf
    return schedule.price


def _cheapest(costs: dict[Method, float]) -> Method:
    method = min(costs, key=costs.__getitem__)
    if costs[method] == math.inf:
        raise TooWideError("it has too many secret indices for so large an array")
    return method
