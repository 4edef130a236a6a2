"""Makes the plans of one model agree on their pools, so that a server encodes each only once."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from obliq.compiler.lowering.linear.weights import WEIGHT_BITS
from obliq.compiler.lowering.parameters import weight_pools
from obliq.compiler.lowering.pools import price_of_pool
from obliq.compiler.lowering.tiles import Family, Matrices, cheapest_tiling
from obliq.plan import Instruction, Link
from obliq.plan import instructions as ops
from obliq.plan.variant import Variant


def with_shared_encodings(variants: Sequence[Variant]) -> list[Variant]:
    """Pools of the same weights get the widest of their moduli, and one tile for all."""
    alike: defaultdict[object, list[tuple[int, int, ops.Pool]]] = defaultdict(list)
    for number, variant in enumerate(variants):
        for place, pool in weight_pools(variant.plan).items():
            arrays = tuple(id(variant.weights[index]) for index in pool.weights or ())
            key = arrays, tuple(pool.shapes), tuple(pool.shifts or ()), pool.has_slots
            alike[key].append((number, place, pool))
    listings = [list(variant.plan.instructions) for variant in variants]
    for group in alike.values():
        agreed = _agreed([pool for *_, pool in group], variants[0].plan.link)
        for (number, place, _), pool in zip(group, agreed, strict=True):
            listings[number][place] = Instruction.of(pool, [], [], listings[number][place].layer)
    return [
        replace(variant, plan=replace(variant.plan, instructions=tuple(listing)))
        for variant, listing in zip(variants, listings, strict=True)
    ]


def _agreed(pools: list[ops.Pool], link: Link) -> list[ops.Pool]:
    """Take the tile that raises the price of the pool that it suits least by the least share."""
    first, bits = pools[0], max(pool.bits for pool in pools)
    members = [Matrices(*first.shapes[i : i + 3]) for i in range(0, len(first.shapes), 3)]
    family = Family(0, first.weight_bits or WEIGHT_BITS, shifts=tuple(first.shifts or [0]))
    tiles = [
        cheapest_tiling(replace(family, rows=pool.rows), members, bits, link, slots=pool.has_slots)
        for pool in pools
    ]
    choices = [[replace(pool, bits=bits, tile=x.tile) for pool in pools] for x in tiles if x.tile]

    def worst_share(choice: list[ops.Pool]) -> float:
        pairs = zip(choice, pools, strict=True)
        return max(price_of_pool(new, link) / price_of_pool(old, link) for new, old in pairs)

    return min(choices, key=worst_share) if len(pools) > 1 and choices else pools
