"""Decides which matrix products have their triples made together, and in which tile.

A product's ring is known only once all of the plan is, and a pool in turn asks for other rings of
its operands. So the plan is listed again until every product fits its pool.

The entry points of a model choose their pools together. Weights that several of them use then lie
in the same pool and tile in each, so that a server encodes them once.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, combinations

from obliq import _kernels
from obliq.compiler.lowering.assembler import MAX_MATRIX_RING, Assembler, Form, TooWideError, Wire
from obliq.compiler.lowering.costs import price_of, rates
from obliq.compiler.lowering.tiles import Family, Matrices, Tiling, cheapest_tiling
from obliq.plan import Instruction, Link, Register
from obliq.plan import instructions as ops

_NARROW = _kernels.limits.NARROW_WEIGHT_BITS
# Fewer multiplications than this fill no polynomial, however they are packed.
_LEAST_POOLED = 2**13
# Sharing an earlier plan's encoding is worth this many times the price without it.
PRECEDENT_WORTH = 2
# No narrower prime has the slots of every tile, and lies close enough to its power of two.
_LEAST_CACHE_BITS = 38

Listing = tuple[tuple[Register, ...], tuple[Instruction, ...]]


@dataclass(eq=False)
class Request:
    """One matrix product."""

    family: Family
    matrices: Matrices
    # The index of the server's weights.
    weight: int | None
    # The widths in which each operand and the result can be read as numbers.
    operand_bits: tuple[int, ...]
    result_bits: int
    # Whether each operand may be off by 1, in a way that depends on the shares.
    may_scale: bool
    # The instruction outside any pool, for a ring. It gives None to ask for a pool.
    alone: Callable[[int], ops.Operation | None]
    # Of a product with the rows of a state: that state's number, and whether they are transposed.
    # Its last operand is then the result of an `append`, and has no entry in `operand_bits`.
    cache: tuple[int, bool] | None = None
    # The number of its entry point.
    entry: int = 0
    # Of its result in the latest listing, or 0 if nothing reads it.
    ring: int = 0
    widest_ring: int = 0
    place: tuple[Pool, int] | None = None

    def bits_for(self, *, slots: bool) -> int:
        """The least modulus of a pool that can hold it."""
        if not slots or (self.may_scale and self.weight is not None):
            return self.widest_ring
        own = max(self.result_bits, *self.operand_bits, self.family.weight_bits)
        return max(own, self.widest_ring) if self.may_scale else own

    def form(self, ring: int) -> Form:
        self.ring, self.widest_ring = ring, max(ring, self.widest_ring)
        pool, member = self.place or (None, 0)
        demands = [ring] * len(self.operand_bits)
        if pool is None and (alone := self.alone(ring)):
            return Form(alone, demands)
        operation = ops.Pooled(pool.numbers[self.entry] if pool else -1, member, self.family.rows)
        if pool and pool.tiling.has_slots and not self.may_scale:
            operation, demands = replace(operation, bits=self.operand_bits), [*self.operand_bits]
        elif pool and self.weight is None:
            demands = [pool.bits] * len(demands)
        if self.cache is None:
            return Form(operation, demands)
        state, transposed = self.cache
        return Form(replace(operation, state=state, transposed=transposed or None), [*demands, 1])


# All uses of one right factor. They draw their rows from one stock.
Member = tuple[Request, ...]


@dataclass(eq=False)
class Pool:
    family: Family
    members: Sequence[Member]
    bits: int
    tiling: Tiling
    # Its place among the pools of each entry point that has it.
    numbers: dict[int, int] = field(default_factory=dict)

    def operation_in(self, entry: int, runs: int) -> ops.Pool:
        runs = runs if _serves_a_block(self.family) else 1
        rows = runs * _rows_of(self.members[0], entry)
        return replace(self.operation, rows=rows, runs=runs if runs > 1 else None)

    @property
    def operation(self) -> ops.Pool:
        """For the entry point that draws the most rows."""
        family, firsts = self.family, [member[0] for member in self.members]
        return ops.Pool(
            self.bits,
            family.rows,
            self.tiling.tile,
            [size for first in firsts for size in first.matrices],
            [first.weight for first in firsts if first.weight is not None] or None,
            family.weight_bits if family.weight_bits > _NARROW else None,
            family.shifts if len(family.shifts) > 1 else None,
            family.is_squares or None,
            family.is_cached or None,
        )


@dataclass(frozen=True)
class Precedent:
    """A pool of another plan of the same model. The same pool here would share its encoding."""

    # The `id` of each member's array of weights.
    arrays: tuple[int, ...]
    operation: ops.Pool


@dataclass
class Pools:
    """The matrix products of one entry point, whose blocks have so many `runs`."""

    assembler: Assembler
    link: Link
    precedents: Sequence[Precedent] = ()
    runs: int = 1
    # Of the prime in which all states keep their rows. It rises until every product fits.
    cache_bits: int = _LEAST_CACHE_BITS
    requests: list[Request] = field(default_factory=list)

    def emit(self, request: Request, operands: Sequence[Wire]) -> Wire:
        result = Wire(request.matrices.batch * request.family.rows * request.matrices.columns)
        self.requests.append(request)
        self.assembler.emit(operands, [result], request.form)
        return result

    def finish(self) -> Listing:
        """As `Assembler.finish`, with each pool declared before its first product."""
        return finish_together([self])[0]


def finish_together(entries: Sequence[Pools]) -> list[Listing]:
    """As `Pools.finish`, for entry points whose assemblers share their weights."""
    requests = [request for entry in entries for request in entry.requests]
    for number, entry in enumerate(entries):
        for request in entry.requests:
            request.entry = number
    listings = [entry.assembler.finish() for entry in entries]
    pools: list[Pool] = []
    while requests:
        widest = [request.widest_ring for request in requests]
        pools = _Chooser(entries, requests).pools()
        listings = [entry.assembler.finish() for entry in entries]
        if widest == [request.widest_ring for request in requests]:
            break
    return [
        (registers, tuple(_with_pools(instructions, pools, number, entries[number].runs)))
        for number, (registers, instructions) in enumerate(listings)
    ]


def _with_pools(
    instructions: Sequence[Instruction], pools: Sequence[Pool], entry: int, runs: int
) -> Iterator[Instruction]:
    undeclared = {pool.numbers[entry]: pool for pool in pools if entry in pool.numbers}
    for step in instructions:
        number = step.attributes["pool"] if step.op == ops.Pooled.name else None
        if isinstance(number, int) and number in undeclared:
            yield Instruction.of(
                undeclared.pop(number).operation_in(entry, runs), [], [], step.layer
            )
        yield step


def _serves_a_block(family: Family) -> bool:
    """Any other right factor is new in each run, and so needs a new mask."""
    return family.is_cached or (family.weight_bits > 0 and len(family.shifts) == 1)


def _rows_of(member: Sequence[Request], entry: int) -> int:
    """Of one run."""
    span = member[0].family.shifts[-1]
    own = [request.family.rows + span for request in member if request.entry == entry]
    return sum(own) - span if own else 0


class _Chooser:
    def __init__(self, entries: Sequence[Pools], requests: Sequence[Request]) -> None:
        self._entries, self._requests = entries, requests
        self.link, self.precedents = entries[0].link, entries[0].precedents
        self._weights = entries[0].assembler.weights
        self._cache_bits = max(entry.cache_bits for entry in entries)

    def pools(self) -> list[Pool]:
        families = self._families()
        self._fit_cache_bits([pair for pair in families if pair[0].is_cached])
        pools = [pool for pair in families for pool in self._pools_of(*pair)]
        for pool in pools:
            for place, member in enumerate(pool.members):
                for request in member:
                    request.place = pool, place
        counts = [0] * len(self._entries)
        for request in self._requests:
            if request.place and request.entry not in request.place[0].numbers:
                request.place[0].numbers[request.entry] = counts[request.entry]
                counts[request.entry] += 1
        return pools

    def _families(self) -> list[tuple[Family, list[Member]]]:
        uses: defaultdict[object, list[Request]] = defaultdict(list)
        for request in self._requests:
            request.place = None
            is_by_lpn = request.ring and isinstance(request.alone(request.ring), ops.LpnLinear)
            if request.ring and not is_by_lpn:
                has_weights = request.weight is not None
                key = request.weight, request.matrices, request.family.shifts
                uses[key if has_weights else request].append(request)
        families: defaultdict[tuple[Family, tuple[int, ...]], list[Member]] = defaultdict(list)
        for requests in uses.values():
            own = requests[0].family
            rows = tuple(
                _rows_of(requests, number) * (entry.runs if _serves_a_block(own) else 1)
                for number, entry in enumerate(self._entries)
            )
            # Weights of any width may share a pool.
            kind = replace(own, rows=max(rows), weight_bits=min(own.weight_bits, _NARROW))
            families[kind, rows].append(tuple(requests))
        return [(family, members) for (family, _), members in families.items()]

    def _fit_cache_bits(self, families: Sequence[tuple[Family, list[Member]]]) -> None:
        needed = [_bits_for(members, slots=True) for _, members in families]
        self._cache_bits = max([self._cache_bits, *needed])
        while not all(self._pool(*pair, slots=True).tiling.tile for pair in families):
            self._cache_bits += 1
            if self._cache_bits > MAX_MATRIX_RING:
                raise TooWideError("a product with a state is too wide for secure parameters")
        for entry in self._entries:
            entry.cache_bits = self._cache_bits

    def _pools_of(self, family: Family, members: list[Member]) -> Iterator[Pool]:
        for precedent in self.precedents:
            if pool := self._following(precedent, family, members):
                members = [member for member in members if member not in pool.members]
                yield pool
        for cluster in self._clusters(family, members):
            together = self._pool(family, cluster, slots=True)
            apart = [self._pool(family, [member], slots=False) for member in cluster]
            if self._price(together) < sum(map(self._price, apart)):
                yield together
            elif family.weight_bits:
                if not all(pool.tiling.tile for pool in apart):
                    raise TooWideError("a matrix product is too wide for secure parameters")
                yield from apart

    def _following(
        self, precedent: Precedent, family: Family, members: list[Member]
    ) -> Pool | None:
        earlier = precedent.operation
        if not family.weight_bits or tuple(earlier.shifts or [0]) != family.shifts:
            return None
        by_array = {
            (id(self._weights[member[0].weight or 0]), *member[0].matrices): member
            for member in members
        }
        shapes = zip(precedent.arrays, *(earlier.shapes[i::3] for i in range(3)), strict=True)
        found = [by_array.get(key) for key in shapes]
        if not all(found):
            return None
        own = self._pool(family, list(filter(None, found)), slots=earlier.has_slots)
        if not own.tiling.tile:
            return None
        same = replace(own, bits=earlier.bits, tiling=Tiling(0, tuple(earlier.tile)))
        fits = own.bits <= earlier.bits and price_of_pool(
            same.operation, self.link
        ) <= PRECEDENT_WORTH * price_of_pool(own.operation, self.link)
        return same if fits else own

    def _clusters(self, family: Family, members: list[Member]) -> list[list[Member]]:
        """Start from the members of each shape and width, and merge while that lowers the price."""
        alike: defaultdict[object, list[Member]] = defaultdict(list)
        for member in members:
            bits = self._cache_bits if family.is_cached else _bits_for([member], slots=True)
            alike[member[0].matrices[1:], bits].append(member)
        clusters = list(alike.values())

        def price(cluster: list[Member]) -> float:
            apart = sum(self._price(self._pool(family, [x], slots=False)) for x in cluster)
            return min(apart, self._price(self._pool(family, cluster, slots=True)))

        while len(clusters) > 1:
            a, b = min(
                combinations(clusters, 2),
                key=lambda pair: price(pair[0] + pair[1]) - price(pair[0]) - price(pair[1]),
            )
            if not price(a + b) < price(a) + price(b):
                break
            clusters = [cluster for cluster in clusters if cluster not in (a, b)] + [a + b]
        # One merger at a time may miss that all together fill their slots.
        clusters = min(clusters, [members], key=lambda x: sum(map(price, x))) if members else []
        # A few wide members can cost all the others one more prime.
        parts = [
            part
            for whole in clusters
            for part in min(_splits(whole), key=lambda x: sum(map(price, x)))
        ]
        return [sorted(cluster, key=members.index) for cluster in parts]

    def _pool(self, family: Family, members: Sequence[Member], *, slots: bool) -> Pool:
        bits, shapes = _bits_for(members, slots=slots), [member[0].matrices for member in members]
        family = replace(family, weight_bits=max(x[0].family.weight_bits for x in members))
        work = family.rows * len(family.shifts) * sum(map(math.prod, shapes))
        if family.is_cached:
            bits = self._cache_bits
        elif slots and work < _LEAST_POOLED:
            return Pool(family, members, bits, Tiling(math.inf, ()))
        return Pool(
            family, members, bits, cheapest_tiling(family, shapes, bits, self.link, slots=slots)
        )

    def _price(self, pool: Pool) -> float:
        """With what it takes to reach a prime exactly, and to leave it."""
        price, link = pool.tiling.price, rates(self.link)
        for request in chain(*pool.members) if pool.tiling.tile and pool.tiling.has_slots else ():
            if not request.may_scale:
                batch, inner, columns = request.matrices
                rights = inner * columns * (len(request.operand_bits) - 1)
                values = batch * (request.family.rows * (inner + columns) + rights)
                price += values * (link.ot + link.byte * pool.bits / 8) + 2 * link.round
        return price


def _bits_for(members: Sequence[Member], *, slots: bool) -> int:
    return max(request.bits_for(slots=slots) for request in chain(*members))


def _splits(members: list[Member]) -> Iterator[list[list[Member]]]:
    """Yield all the members together, and then cut in two at each of their widths."""
    yield [members]
    widths = {member: _bits_for([member], slots=True) for member in members}
    for most in sorted(set(widths.values()))[:-1]:
        yield [[x for x in members if (widths[x] <= most) == side] for side in (True, False)]


def price_of_pool(operation: ops.Pool, link: Link) -> float:
    return price_of([], [Instruction.of(operation, [], [])], link)[0]
