"""`obliq bench memory`: accesses that each read a row and replace it.

Each address depends on the value read before it, so no two accesses can share their rounds.
`obliq bench indices` makes many accesses at once, at known indices and at shared ones.
"""

from __future__ import annotations

import math
import socket
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from obliq import _kernels
from obliq.bench.assembly import Assembly, signed, words
from obliq.bench.case import Case, Figures, Trial
from obliq.bench.sketch import require_within
from obliq.compiler.lowering.assembler import Wire
from obliq.compiler.lowering.oblivious_memory import arrays
from obliq.errors import ObliqError, PeerError
from obliq.plan import Link
from obliq.runtime.local import connected_pair, run_locally
from obliq.runtime.stats import Stats

_MAX_COUNT = _kernels.limits.MAX_CHECKED_ACCESSES
_MAX_TABLE_SIZE = _kernels.limits.MAX_CHECKED_ROWS
# The actively secure memory's period is a multiple of this, which fills two stash rows of 16.
_STASH_ROW = 32
_TIMEOUT = 3600.0
_MOST_RUNS, _ENOUGH_SECONDS = 3, 0.25

_Integers = NDArray[np.int64]


@dataclass(frozen=True)
class _Workload:
    index_bits: int
    bits: int
    addresses: _Integers
    values: _Integers
    rng: np.random.Generator

    @staticmethod
    def draw(count: int, index_bits: int, bits: int) -> _Workload:
        rng = np.random.default_rng(0)
        addresses = rng.integers(0, 2**index_bits, count)
        # Half return to an earlier one, which may be in the stash or in a later copy.
        for turn in range(1, count, 2):
            addresses[turn] = addresses[rng.integers(turn)]
        return _Workload(index_bits, bits, addresses, signed(words(rng, count), bits), rng)

    def replay(self, table: _Integers) -> _Integers:
        """What each access reads. It changes the table."""
        read = np.empty_like(self.values)
        for turn, address in enumerate(self.addresses):
            read[turn], table[address] = table[address], self.values[turn]
        return read


def memory(
    link: Link,
    count: int | None = None,
    table_size: int = 2**16,
    bits: int = 64,
    checked: bool = False,
) -> Case | Trial:
    """The size is rounded up to a power of two. By default two read-only copies are used up."""
    require_within("--table-size", table_size, 2, _MAX_TABLE_SIZE)
    require_within("--bits", bits, 1, 64)
    index_bits = (table_size - 1).bit_length()
    access = arrays.Access(batch=1, length=2**index_bits, width=1, count=1, bits=bits)
    period = arrays.refresh_period(access, link)
    count = min(2 * period, _MAX_COUNT) if count is None else count
    require_within("--count", count, 1, _MAX_COUNT)
    workload = _Workload.draw(count, index_bits, bits)
    if checked:
        return _actively_secure(workload)
    return _semi_honest(workload, access, period, link)


def _semi_honest(workload: _Workload, access: arrays.Access, period: int, link: Link) -> Case:
    """The plan that the compiler makes for a large array. It ends on the array's sum."""
    bits, count = workload.bits, len(workload.values)
    sketch = Assembly(workload.rng, link)
    context, assembler, shared = sketch.context, sketch.context.assembler, sketch.shared

    table = signed(words(workload.rng, access.length), bits)
    array = shared(table)
    expected = workload.replay(table)
    # A value narrower than an address moves its top bits.
    stride = 1 << max(workload.index_bits - bits, 0)
    offsets = shared(workload.addresses - stride * np.append(0, expected[:-1]))
    values = shared(workload.values)

    read: list[Wire] = []
    for turn in range(count):
        address, value = (assembler.view(x, (1,), [1], turn) for x in (offsets, values))
        if read:
            address = assembler.add(address, assembler.scale(read[-1], [stride]))
        read.append(arrays.read_copy(context, access, array, address))
        change = assembler.subtract(value, read[-1])
        array = arrays.add_by_dpf(context, access, array, address, change)
    total = assembler.total(array, access.length, 1)
    case = sketch.finish([*read, total], bits, np.append(expected, table.sum()), count)
    figures = _figures(workload, period, "traffic grows as the square root of the size")
    return replace(case, figures=figures)


def indices(link: Link, count: int = 64, table_size: int = 2**20, bits: int = 32) -> Trial:
    """Read and add `count` entries at indices that the client knows, and then at shared ones.

    The compiler picks each way. The stats are the sums of the two runs at known indices.
    """
    require_within("--count", count, 1, _MAX_COUNT)
    require_within("--table-size", table_size, 2, _MAX_TABLE_SIZE)
    require_within("--bits", bits, 1, 64)
    access = arrays.Access(1, 2 ** (table_size - 1).bit_length(), 1, count, bits)
    cases = {
        (step, known): _batch(replace(access, known=known), link, writes=step == "write")
        for step in ("read", "write")
        for known in (True, False)
    }

    def run(emulate: str | None) -> tuple[Stats, Figures]:
        total, figures = Stats(), Figures(table_size=access.length)
        for step in ("read", "write"):
            known, shared = (_best_run(cases[step, known], emulate) for known in (True, False))
            for name, phase in vars(total).items():
                phase.add(getattr(known, name))
            figures |= {
                f"{step}_speedup": _seconds(shared) / _seconds(known),
                f"{step}_seconds_known": _seconds(known),
                f"{step}_seconds_shared": _seconds(shared),
                f"{step}_bytes_known": known.offline.bytes + known.online.bytes,
                f"{step}_bytes_shared": shared.offline.bytes + shared.online.bytes,
            }
        return total, figures | {"paper": "up to 10 times the speed of Floram"}

    return Trial(run, count)


def _batch(access: arrays.Access, link: Link, *, writes: bool) -> Case:
    """One step on a shared array. A write is checked by sums along both sides of a grid."""
    workload = _Workload.draw(access.count, access.index_bits, access.bits)
    sketch, table = Assembly(workload.rng, link), words(workload.rng, access.length)
    context, array = sketch.context, sketch.shared(table)
    places = (sketch.own if access.known else sketch.shared)(workload.addresses)
    if not writes:
        rows = arrays.cheapest_reader(context, access, array)(context, access, array, places)
        return sketch.finish([rows], access.bits, table[workload.addresses], access.count)
    rows = sketch.shared(workload.values)
    array = arrays.cheapest_writer(access, link, rows)(context, access, array, places, rows)
    np.add.at(table, workload.addresses, workload.values)
    grid = table.reshape(2 ** (access.index_bits // 2), -1)
    sums = [context.assembler.total(array, *sizes) for sizes in (grid.shape, (grid.shape[1], 1))]
    return sketch.finish(sums, access.bits, np.append(grid.sum(0), grid.sum(1)), access.count)


def _best_run(case: Case, emulate: str | None) -> Stats:
    """A short run is mostly page faults at first, so it is repeated."""
    runs: list[Stats] = []
    while len(runs) < _MOST_RUNS and sum(map(_seconds, runs)) < _ENOUGH_SECONDS:
        result = run_locally(case.variant, case.inputs, emulate)
        if not np.array_equal(result.outputs["y"], case.expected):
            raise ObliqError(
                "indices differs from the plain result. This is a bug in obliq; please report it."
            )
        assert result.stats is not None
        runs.append(result.stats)
    return min(runs, key=_seconds)


def _seconds(stats: Stats) -> float:
    return stats.offline.seconds + stats.online.seconds


def _actively_secure(workload: _Workload) -> Trial:
    """The paper's own protocol, on a memory that starts as zeros."""
    index_bits, bits, count = workload.index_bits, workload.bits, len(workload.values)
    # A refresh moves about as much as 100 entries of the stash do for every 2**14 rows.
    period = _STASH_ROW * math.ceil(2 ** (index_bits / 2) / 8 / _STASH_ROW)
    read = workload.replay(np.zeros(2**index_bits, np.int64))
    expected = read.view(np.uint64) & np.uint64(2**bits - 1)
    offsets = workload.addresses ^ np.append(0, expected[:-1].view(np.int64))
    secrets = np.stack([offsets, workload.values])
    servers = words(workload.rng, secrets.size).reshape(secrets.shape)

    def play(end: socket.socket, shares: _Integers, stats: Stats, *, server: bool) -> list[int]:
        party = _kernels.ActiveMemory(end.fileno(), server=server, timeout=_TIMEOUT)
        own_offsets, own_values = shares.view(np.uint64).tolist()
        try:
            with stats.setup.timed():
                stats.setup.add(party.setup())
            with stats.online.timed():
                found, traffic = party.run(
                    own_offsets, own_values, index_bits=index_bits, bits=bits, period=period
                )
        except BaseException:
            _hang_up(end)
            raise
        stats.online.add(traffic)
        return found

    def run(emulate: str | None) -> tuple[Stats, Figures]:
        stats = Stats()
        with connected_pair(emulate) as (near, far), ThreadPoolExecutor(2) as pool:
            server = pool.submit(play, far, servers, Stats(), server=True)
            client = pool.submit(play, near, secrets ^ servers, stats, server=False)
            try:
                found = client.result()
                server.result()
            except (_kernels.LinkError, _kernels.CheatingError) as error:
                raise PeerError(f"The actively secure memory stopped: {error}.") from error
            finally:
                _hang_up(near)
        if found != expected.tolist():
            raise ObliqError(
                "memory differs from the plain result. This is a bug in obliq; please report it."
            )
        return stats, {}

    return Trial(run, count, _figures(workload, period, "about twice the time of Floram on a LAN"))


def _figures(workload: _Workload, period: int, paper: str) -> Callable[[Stats], Figures]:
    count = len(workload.values)
    return lambda stats: {
        "table_size": 2**workload.index_bits,
        "accesses_per_refresh": period,
        "bytes_per_access": (stats.offline.bytes + stats.online.bytes) / count,
        "seconds_per_access": _seconds(stats) / count,
        "paper": paper,
    }


def _hang_up(end: socket.socket) -> None:
    with suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)


BENCHMARKS: dict[str, Callable[..., Case | Trial]] = {"memory": memory, "indices": indices}
