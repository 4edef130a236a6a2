"""`obliq bench memory`: accesses that each read a row and replace it.

Each address depends on the value read before it, so no two accesses can share their rounds.
"""

from __future__ import annotations

import math
import socket
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from obliq import _kernels
from obliq.bench.case import Case, Figures, Trial
from obliq.bench.sketch import require_within
from obliq.compiler.lowering.assembler import Wire
from obliq.compiler.lowering.context import Context
from obliq.compiler.lowering.oblivious_memory import arrays
from obliq.errors import ObliqError, PeerError
from obliq.plan import InputSpec, Layer, Link, OutputSpec, Plan
from obliq.plan.encoding import Arrays
from obliq.plan.variant import Variant
from obliq.runtime.local import connected_pair
from obliq.runtime.stats import Stats

_MAX_COUNT = _kernels.limits.MAX_CHECKED_ACCESSES
_MAX_TABLE_SIZE = _kernels.limits.MAX_CHECKED_ROWS
# The actively secure memory's stash is scanned in rows of this many entries.
_STASH_ROW = 32
_TIMEOUT = 3600.0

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
        return _Workload(index_bits, bits, addresses, _signed(_words(rng, count), bits), rng)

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
    context = Context(0, link)
    assembler = context.assembler
    inputs: Arrays = {}

    def shared(values: _Integers) -> Wire:
        share, own = _words(workload.rng, values.size), assembler.input(len(inputs), values.size)
        inputs[f"x{len(inputs)}"] = values - share
        return assembler.add(own, assembler.weight(share))

    table = _signed(_words(workload.rng, access.length), bits)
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
    assembler.reveal(assembler.join([*read, total]), bits, 0)

    registers, instructions = assembler.finish()
    plan = Plan(
        registers=registers,
        instructions=instructions,
        layers=(Layer("bench", "bench", bits, 0),),
        inputs=tuple(
            InputSpec(name, x.shape, "int64", 0, -(2.0**63), 2.0**63, is_id=False)
            for name, x in inputs.items()
        ),
        outputs=(OutputSpec("y", (count + 1,), "int64", 0),),
        has_range_bit=False,
        link=link,
    )
    results = _signed(np.append(expected, table.sum()), bits)
    figures = _figures(workload, period, "traffic grows as the square root of the size")
    return Case(Variant(plan, assembler.weights, {}), inputs, results, 0, count, figures)


def _actively_secure(workload: _Workload) -> Trial:
    """The paper's own protocol, on a memory that starts as zeros."""
    index_bits, bits, count = workload.index_bits, workload.bits, len(workload.values)
    # A refresh moves about as much as 100 entries of the stash do for every 2**14 rows.
    period = _STASH_ROW * math.ceil(2 ** (index_bits / 2) / 8 / _STASH_ROW)
    read = workload.replay(np.zeros(2**index_bits, np.int64))
    expected = read.view(np.uint64) & np.uint64(2**bits - 1)
    offsets = workload.addresses ^ np.append(0, expected[:-1].view(np.int64))
    secrets = np.stack([offsets, workload.values])
    servers = _words(workload.rng, secrets.size).reshape(secrets.shape)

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
        "seconds_per_access": (stats.offline.seconds + stats.online.seconds) / count,
        "paper": paper,
    }


def _hang_up(end: socket.socket) -> None:
    with suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)


def _words(rng: np.random.Generator, count: int) -> _Integers:
    return rng.integers(-(2**63), 2**63, count)


def _signed(values: _Integers, bits: int) -> _Integers:
    return (values << (64 - bits)) >> (64 - bits)


BENCHMARKS: dict[str, Callable[..., Case | Trial]] = {"memory": memory}
