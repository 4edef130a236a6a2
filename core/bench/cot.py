"""`obliq bench cot`: random correlated OTs in which the client chooses."""

from __future__ import annotations

import math
import socket
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from obliq import _kernels
from obliq.bench.case import Figures, Trial
from obliq.bench.sketch import require_within
from obliq.errors import ObliqError
from obliq.plan import Link
from obliq.runtime.local import connected_pair
from obliq.runtime.network.ot import check_backend
from obliq.runtime.stats import Stats

_MAX_COUNT = 2**26
_TIMEOUT = 3600.0
_CHECKED_AT_ONCE = 2**16


@dataclass(frozen=True)
class Cots:
    """Both parties' halves. A block is a row of two words."""

    keys: NDArray[np.uint64]
    delta: NDArray[np.uint64]
    chosen: NDArray[np.uint64]
    choices: NDArray[np.uint8]


def cot(link: Link, count: int = 2**20, backend: str | None = None) -> Trial:
    require_within("--count", count, 1, _MAX_COUNT)
    name = backend or ("ferret" if link == "wan" else "softspoken")
    check_backend(name)

    def run(emulate: str | None) -> tuple[Stats, Figures]:
        cots, stats = draw(count, name, emulate)
        if problem := fault(cots):
            raise ObliqError(f"{name}: {problem}. This is a bug in obliq; please report it.")
        return stats, {
            "backend": name,
            "nanoseconds_each": 1e9 * stats.offline.seconds / count,
            "bits_each": 8 * stats.offline.bytes / count,
        }

    return Trial(run, count)


def draw(count: int, backend: str, emulate: str | None = None) -> tuple[Cots, Stats]:
    def party(end: socket.socket, server: bool) -> _Half:
        session = _kernels.Session(end.fileno(), server=server, timeout=_TIMEOUT, ot=backend)
        stats = Stats()
        try:
            with stats.setup.timed():
                stats.setup.add(session.setup())
            with stats.offline.timed():
                blocks, choices, delta, traffic = session.draw_cots(count)
        except BaseException:
            end.shutdown(socket.SHUT_RDWR)
            raise
        stats.offline.add(traffic)
        return blocks, choices, delta, stats

    with connected_pair(emulate) as (client_end, server_end), ThreadPoolExecutor(1) as pool:
        serving = pool.submit(party, server_end, True)
        chosen, choices, _, stats = party(client_end, False)
        keys, _, delta, server_stats = serving.result()
    # In SoftSpoken the sender is the last to compute.
    stats.offline.seconds = max(stats.offline.seconds, server_stats.offline.seconds)
    return Cots(keys, np.array(delta, np.uint64), chosen, choices), stats


def fault(cots: Cots) -> str | None:
    """Also refuses what is correlated only because it is constant."""
    count = len(cots.choices)
    for first in range(0, count, _CHECKED_AT_ONCE):
        part = slice(first, first + _CHECKED_AT_ONCE)
        offsets = cots.choices[part, None] * cots.delta
        if not np.array_equal(cots.keys[part] ^ offsets, cots.chosen[part]):
            return "the outputs are not correlated"
    # By Hoeffding's inequality, fair bits pass with probability above 1 - 2^-70.
    if abs(np.count_nonzero(cots.choices) - count / 2) > 5 * math.sqrt(count):
        return "the choices are biased"
    if not cots.delta.all() or (cots.keys[1:, 1] == cots.keys[:-1, 1]).any():
        return "the blocks are not random"
    return None


_Half = tuple[NDArray[np.uint64], NDArray[np.uint8], tuple[int, int], Stats]

BENCHMARKS: dict[str, Callable[..., Trial]] = {"cot": cot}
