"""Tables and comparisons. Their results are exact."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from obliq._kernels import limits
from obliq.bench.case import Case, Figures
from obliq.bench.sketch import Sketch, require_within
from obliq.plan import Link
from obliq.plan import instructions as ops
from obliq.runtime.stats import Phase, Stats

_MAX_TABLE_SIZE = 2**limits.MAX_TABLE_BITS
_MAX_RESULT_BITS = 2**27

# Bits for each instance in Tables 5, 7 and 8 of "ROTL: Faster Lookup Table Evaluation": offline by
# table size, offline and online by table size, and offline and online by width.
_PAPER_ROTL_OFFLINE = {4: 261.2, 16: 530.4, 64: 835.6, 256: 1284.8}
_PAPER_FLUTE = {4: (5.2, 4), 16: (57.2, 8), 64: (296.4, 12), 256: (1284.4, 16)}
_PAPER_MILLIONAIRES = {32: (5414, 132), 64: (10838, 276)}


def rotl(link: Link, count: int = 65536, table_size: int = 256, bits: int = 32) -> Case:
    """A public table at additively shared indices."""
    sketch, index_bits = Sketch(count, bits), _index_bits(table_size)
    table, indices = sketch.draw(bits, 2**index_bits), sketch.rng.integers(0, table_size, count)
    index = sketch.shared(indices, index_bits)
    entries = sketch.emit(ops.Rotl(index_bits, table.tolist()), [index], [bits])
    paper = _PAPER_ROTL_OFFLINE.get(table_size) if bits in (8, 16, 32, 64) else None
    online = 2 * index_bits + 4 * bits + 2
    case = sketch.finish(entries, bits, table[indices], link)
    return _beside_the_paper(case, (paper, online) if paper else None)


def flute(link: Link, count: int = 65536, table_size: int = 256, bits: int = 8) -> Case:
    """A public table at indices whose bits are shared."""
    sketch, index_bits = Sketch(count, bits), _index_bits(table_size)
    require_within("--count times --bits", count * bits, 1, _MAX_RESULT_BITS)
    table, indices = sketch.draw(bits, 2**index_bits), sketch.rng.integers(0, table_size, count)
    index = [sketch.shared(indices >> place & 1, 1) for place in range(index_bits)]
    entries = sketch.emit(ops.Flute(table.tolist()), index, [1] * bits)
    # A revealed bit is signed.
    case = sketch.finish(entries, 1, -(table[indices, None] >> np.arange(bits) & 1), link)
    return _beside_the_paper(case, _PAPER_FLUTE.get(table_size))


def millionaires(link: Link, count: int = 65536, bits: int = 32) -> Case:
    """Whether the client's number is less than the server's."""
    sketch, ring = Sketch(count, bits), min(bits + 1, 64)
    own, other = sketch.draw(bits, count), sketch.draw(bits, count)
    numbers = [sketch.from_client(own, ring), sketch.from_server(other, ring)]
    less = sketch.emit(ops.Negative(ring), sketch.emit(ops.Sub(), numbers, [ring]), [1])
    if bits == ring:
        # The difference can overflow, but only where the signs differ, and then they decide.
        signs = [sketch.from_client(own >> 63, 1), sketch.from_server(other >> 63, 1)]
        less = sketch.emit(ops.Flute([0, 1, 1, 1, 0, 0, 0, 1]), less + signs, [1])
    case = sketch.finish(less, 1, -(own < other).astype(np.int64), link)
    return _beside_the_paper(case, _PAPER_MILLIONAIRES.get(bits))


def _beside_the_paper(case: Case, paper: tuple[float, float] | None) -> Case:
    """The paper's results stay shared, so opening ours for the check is not counted."""

    def figures(stats: Stats) -> Figures:
        total = stats.offline.bytes + stats.online.bytes
        found: Figures = {"bits_each": round(8 * total / case.count, 2)}
        if paper:
            found["paper_bits_each"] = round(sum(paper), 1)
        found["online_bits_each"] = round(8 * stats.online.bytes / case.count, 2)
        if paper:
            found["paper_online_bits_each"] = paper[1]
        return found

    opening = case.variant.plan.schedule.costs[-1].online_bytes + limits.EXCHANGE_OVERHEAD_BYTES
    return replace(case, figures=figures, uncounted=Phase(bytes=opening, rounds=1))


def _index_bits(table_size: int) -> int:
    require_within("--table-size", table_size, 2, _MAX_TABLE_SIZE)
    return (table_size - 1).bit_length()


BENCHMARKS: dict[str, Callable[..., Case]] = {
    "rotl": rotl,
    "flute": flute,
    "millionaires": millionaires,
}
