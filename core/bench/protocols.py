"""Tables and comparisons. Their results are exact."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from obliq.bench.case import Case
from obliq.bench.sketch import Sketch, require_within
from obliq.runtime.plan import Link

_MAX_TABLE_SIZE = 4096


def rotl(link: Link, count: int = 65536, table_size: int = 256, bits: int = 32) -> Case:
    """A public table at additively shared indices."""
    sketch, index_bits = Sketch(count, bits), _index_bits(table_size)
    table, indices = sketch.draw(bits, 2**index_bits), sketch.rng.integers(0, table_size, count)
    entries = sketch.emit(
        "spline",
        [sketch.shared(indices, index_bits)],
        [max(bits, 2)],
        shift=0,
        cell_bits=index_bits,
        top_bits=0,
        degree=0,
        coefficients=table.tolist(),
    )
    return sketch.finish(entries, bits, table[indices], link)


def flute(link: Link, count: int = 65536, table_size: int = 256, bits: int = 8) -> Case:
    """A public table at indices whose bits are shared."""
    sketch, index_bits = Sketch(count, bits), _index_bits(table_size)
    table, indices = sketch.draw(bits, 2**index_bits), sketch.rng.integers(0, table_size, count)
    index = [sketch.shared(indices >> place & 1, 1) for place in range(index_bits)]
    entries = sketch.emit("flute", index, [1] * bits, table=table.tolist())
    # A revealed bit is signed.
    return sketch.finish(entries, 1, -(table[indices, None] >> np.arange(bits) & 1), link)


def millionaires(link: Link, count: int = 65536, bits: int = 32) -> Case:
    """Whether the client's number is less than the server's."""
    sketch, ring = Sketch(count, bits), min(bits + 1, 64)
    own, other = sketch.draw(bits, count), sketch.draw(bits, count)
    numbers = [sketch.from_client(own, ring), sketch.from_server(other, ring)]
    less = sketch.emit("negative", sketch.emit("sub", numbers, [ring]), [1], bits=ring)
    if bits == ring:
        # The difference can overflow, but only where the signs differ, and then they decide.
        signs = [sketch.from_client(own >> 63, 1), sketch.from_server(other >> 63, 1)]
        less = sketch.emit("flute", less + signs, [1], table=[0, 1, 1, 1, 0, 0, 0, 1])
    return sketch.finish(less, 1, -(own < other).astype(np.int64), link)


def _index_bits(table_size: int) -> int:
    require_within("--table-size", table_size, 2, _MAX_TABLE_SIZE)
    return (table_size - 1).bit_length()


BENCHMARKS: dict[str, Callable[..., Case]] = {
    "rotl": rotl,
    "flute": flute,
    "millionaires": millionaires,
}
