"""Decides which matrix products have their triples made together, and in which tile.

A product's ring is known only once all of the plan is, and a pool in turn asks for other rings of
its operands. So the plan is listed again until every product fits its pool.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, combinations

from obliq import _kernels
from obliq.compiler.lowering.assembler import Assembler, Form, TooWideError, Wire
from obliq.compiler.lowering.costs import price_of, rates
from obliq.compiler.lowering.tiles import Family, Matrices, Tiling, cheapest_tiling
from obliq.plan import Instruction, Link, Register
from obliq.plan import instructions as ops

_NARROW = _kernels.limits.NARROW_WEIGHT_BITS
# Fewer multiplications than this fill no polynomial, however they are packed.
_LEAST_POOLED = 2**13
# Sharing an earlier plan's encoding is worth this many times the price without it.
PRECEDENT_WORTH = 2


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
        operands = len(self.operand_bits)
        if self.place is None:
            return Form(self.alone(ring) or ops.Pooled(-1, 0, self.family.rows), [ring] * operands)
        pool, member = self.place
        operation = ops.Pooled(pool.number, member, self.family.rows)
        if pool.tiling.has_slots and not self.may_scale:
            return Form(replace(operation, bits=self.operand_bits), self.operand_bits)
        return Form(operation, [ring if self.weight is not None else pool.bits] * operands)


# All uses of one right factor. They draw their rows from one stock.
Member = tuple[Request, ...]


@dataclass(eq=False)
class Pool:
    family: Family
    members: Sequence[Member]
    bits: int
    tiling: Tiling
    number: int = 0

    @property
    def operation(self) -> ops.Pool:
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
        )


@dataclass(frozen=True)
class Precedent:
    """A pool of another plan of the same model. The same pool here would share its encoding."""

    # The `id` of each member's array of weights.
    arrays: tuple[int, ...]
    operation: ops.Pool


@dataclass
class Pools:
    assembler: Assembler
    link: Link
    precedents: Sequence[Precedent] = ()
    _requests: list[Request] = field(default_factory=list)

    def emit(self, request: Request, operands: Sequence[Wire]) -> Wire:
        result = Wire(request.matrices.batch * request.family.rows * request.matrices.columns)
        self._requests.append(request)
        self.assembler.emit(operands, [result], request.form)
        return result

    def finish(self) -> tuple[tuple[Register, ...], tuple[Instruction, ...]]:
        """As `Assembler.finish`, with each pool declared before its first product."""
        registers, instructions = self.assembler.finish()
        pools: list[Pool] = []
        while self._requests:
            widest = [request.widest_ring for request in self._requests]
            pools = self._chosen()
            registers, instructions = self.assembler.finish()
            if widest == [request.widest_ring for request in self._requests]:
                break
        listed: list[Instruction] = []
        declared = 0
        for step in instructions:
            if step.op == ops.Pooled.name and step.attributes["pool"] == declared:
                listed.append(Instruction.of(pools[declared].operation, [], [], step.layer))
                declared += 1
            listed.append(step)
        return registers, tuple(listed)

    def _chosen(self) -> list[Pool]:
        uses: defaultdict[object, list[Request]] = defaultdict(list)
        for request in self._requests:
            request.place = None
            is_by_lpn = request.ring and isinstance(request.alone(request.ring), ops.LpnLinear)
            if request.ring and not is_by_lpn:
                has_weights = request.weight is not None
                key = request.weight, request.matrices, request.family.shifts
                uses[key if has_weights else request].append(request)
        families: defaultdict[Family, list[Member]] = defaultdict(list)
        for requests in uses.values():
            own = requests[0].family
            rows = sum(request.family.rows + own.shifts[-1] for request in requests)
            # Weights of any width may share a pool.
            kind = replace(
                own, rows=rows - own.shifts[-1], weight_bits=min(own.weight_bits, _NARROW)
            )
            families[kind].append(tuple(requests))
        pools = [pool for pair in families.items() for pool in self._pools_of(*pair)]
        order = {request: number for number, request in enumerate(self._requests)}
        pools.sort(key=lambda pool: min(order[member[0]] for member in pool.members))
        for number, pool in enumerate(pools):
            pool.number = number
            for place, member in enumerate(pool.members):
                for request in member:
                    request.place = pool, place
        return pools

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
            (id(self.assembler.weights[member[0].weight or 0]), *member[0].matrices): member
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
            alike[member[0].matrices[1:], _bits_for([member], slots=True)].append(member)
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
        if slots and work < _LEAST_POOLED:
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
