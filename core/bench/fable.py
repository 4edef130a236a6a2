"""`obliq bench fable` and `join`: a private table at shared ids, and at shared sparse keys."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from obliq.bench.case import Case, Figures
from obliq.bench.sketch import Sketch, require_within
from obliq.compiler.lowering.lookups import shared_layout
from obliq.errors import InputError
from obliq.plan import Link, Register
from obliq.plan import instructions as ops
from obliq.runtime.stats import Stats

# The paper's Table 4, for 4,096 ids and entries as wide as an id. By that width and the OPRF: the
# megabytes, and the seconds on a LAN with 32 server threads.
_PAPER = {
    20: {"lowmc": (984.08, 6.61), "aes": (2833.37, 11.70)},
    24: {"lowmc": (1273.30, 39.58), "aes": (3122.59, 45.85)},
}
# Its section 6.4.
_PAPER_JOIN: Figures = {
    "paper_setting": "4096 rows into a million",
    "paper_seconds_lan": 10,
    "paper_seconds_wan": 155,
}


class _Lookup(Sketch):
    def look_up(
        self, table: NDArray[np.int64], ids: NDArray[np.int64], bits: int, oprf: str
    ) -> int:
        shared = self.shared(ids, shared_layout.id_bits(ids.size, table.size) + 1)
        self._weights.append(table)
        weight = len(self._weights) - 1
        operation = shared_layout.operation(ids.size, table.size, 1, bits, oprf, weight)
        return self.emit(operation, [shared], [bits])[0]

    def join(
        self,
        keys: NDArray[np.int64],
        table: NDArray[np.int64],
        wanted: NDArray[np.int64],
        bits: int,
    ) -> list[int]:
        """Return the registers of the values and of the bits for "found"."""
        self._weights += [table, keys]
        numbers = len(self._weights) - 2, len(self._weights) - 1
        operation = shared_layout.join(wanted.size, table.size, 1, bits, bits, *numbers)
        (rows,) = self.emit(operation, [self.shared(wanted, operation.id_bits + 1)], [bits])
        self._registers[rows] = Register(2 * wanted.size, bits)
        return [self.emit(ops.View([wanted.size], [2], x), [rows], [bits])[0] for x in (0, 1)]


def fable(
    link: Link, count: int = 4096, table_size: int = 2**20, bits: int = 20, oprf: str = "aes"
) -> Case:
    """A quarter of the ids repeat another."""
    require_within("--count", count, 1, shared_layout.MAX_IDS)
    require_within("--table-size", table_size, 2, shared_layout.MAX_ROWS)
    if oprf not in shared_layout.OPRFS:
        raise InputError(f"--oprf is {oprf!r}; it must be {' or '.join(shared_layout.OPRFS)}.")
    sketch = _Lookup(count, bits)
    table, ids = sketch.draw(bits, table_size), sketch.rng.integers(0, table_size, count)
    ids[: count // 4] = sketch.rng.choice(ids[count // 4 :], count // 4)
    case = sketch.finish([sketch.look_up(table, ids, bits, oprf)], bits, table[ids], link)
    return replace(case, figures=lambda stats: _figures(stats, table_size, oprf))


def join(link: Link, count: int = 4096, table_size: int = 10**6, bits: int = 32) -> Case:
    """Keys and values have `bits` bits. A quarter of the keys miss, and a quarter are repeats."""
    require_within("--count", count, 1, shared_layout.MAX_IDS)
    require_within("--table-size", table_size, 1, shared_layout.MAX_ROWS)
    least_bits = shared_layout.id_bits(1, table_size + count) + 1
    require_within("--bits", bits, least_bits, shared_layout.MAX_KEY_BITS)
    sketch = _Lookup(count, bits)
    numbers = sketch.rng.choice(2**bits - 1, table_size + count, replace=False) - 2 ** (bits - 1)
    table, places = sketch.draw(bits, table_size), sketch.rng.integers(0, table_size, count)
    places[: count // 4] = table_size + np.arange(count // 4)
    places[count // 4 : count // 2] = sketch.rng.choice(places, count // 2 - count // 4)
    places = sketch.rng.permutation(places)
    found = places < table_size
    expected = np.stack([table[places % table_size] * found, found], 1)
    results = sketch.join(numbers[:table_size], table, numbers[places], bits)
    case = sketch.finish(results, bits, expected, link)
    return replace(case, figures=lambda stats: _totals(stats) | _PAPER_JOIN)


def _totals(stats: Stats) -> Figures:
    phases = (stats.setup, stats.offline, stats.online)
    return {
        "megabytes": sum(phase.bytes for phase in phases) / 1e6,
        "seconds": sum(phase.seconds for phase in phases),
    }


def _figures(stats: Stats, table_size: int, oprf: str) -> Figures:
    width = min(_PAPER, key=lambda known: abs(known - table_size.bit_length() + 1))
    return {
        "oprf": oprf,
        **_totals(stats),
        "paper_setting": f"4096 ids, 2^{width} rows of {width} bits, 32 server threads",
        **{f"paper_megabytes_{name}": figure for name, (figure, _) in _PAPER[width].items()},
        "paper_seconds": _PAPER[width][oprf][1],
    }


BENCHMARKS: dict[str, Callable[..., Case]] = {"fable": fable, "join": join}
