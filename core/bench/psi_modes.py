"""`obliq bench psi --checked` and `obliq bench pir-psi`, against servers on loopback."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import ExitStack

import numpy as np
from obliq.bench.case import Figures, Trial
from obliq.bench.sketch import require_within
from obliq.errors import ObliqError
from obliq.hashing import LIMBS
from obliq.plan import Link
from obliq.runtime.client.connection import Route
from obliq.runtime.client.psi_modes import Matches, query_active, query_pair
from obliq.runtime.network import psi_modes as modes
from obliq.runtime.network.address import Address
from obliq.runtime.network.emulation import parse_link
from obliq.runtime.server.psi_modes import ActiveSet, PairedSet, Pairing, table_of
from obliq.runtime.server.service import Responder
from obliq.runtime.serving import serve
from obliq.runtime.stats import Stats

_TIMEOUT = 3600.0

# By each set's items and by epsilon: the seconds on one thread and a LAN, and the megabytes. Those
# without leakage are the dual execution of the thesis's Tables 4.2 and 4.4; the others, Table 5.2.
_PAPER_ACTIVE = {
    (2**8, 0.0): (0.13, 0.25),
    (2**12, 0.0): (0.23, 3.5),
    (2**16, 0.0): (1.3, 61.0),
    (2**20, 0.0): (18.0, 1092.0),
    (2**12, 1.0): (0.216, 3.0),
    (2**16, 1.0): (0.905, 49.5),
    (2**20, 0.5): (13.56, 971.2),
    (2**20, 1.0): (12.995, 853.8),
    (2**20, 2.0): (10.735, 728.8),
    (2**20, 4.0): (10.018, 619.0),
}
# By the servers' and the client's items: the seconds on one thread and the MiB of the faster
# setting in Table 8.2.
_PAPER_PAIRED = {
    (2**20, 1): (0.13, 0.03),
    (2**20, 2**8): (0.20, 1.95),
    (2**20, 2**10): (0.22, 2.10),
    (2**24, 1): (0.16, 0.03),
    (2**24, 2**8): (0.49, 4.81),
    (2**24, 2**10): (0.67, 8.61),
}


def checked_psi(
    link: Link, count: int | None = None, table_size: int | None = None, epsilon: float = 0
) -> Trial:
    """The sets have the same size unless both are given. Half of the client's items match."""
    asked = count or table_size or 2**20
    served, leak = table_size or asked, float(epsilon)
    require_within("--count", asked, 1, modes.MAX_ACTIVE_ITEMS)
    require_within("--table-size", served, 1, modes.MAX_ACTIVE_ITEMS)
    modes.require_epsilon("--epsilon", leak)

    def run(emulate: str | None) -> tuple[Stats, Figures]:
        keys, items, expected = _sets(served, asked)
        with ExitStack() as stack:
            route = _started(stack, ActiveSet(keys, leak), emulate)
            return _checked(query_active(route, items, leak, lambda _: None), expected), {}

    def figures(stats: Stats) -> Figures:
        is_listed = asked == served and (asked, leak) in _PAPER_ACTIVE
        size, paper_epsilon = (asked, leak) if is_listed else (2**20, 1.0 if leak else 0.0)
        seconds, megabytes = _PAPER_ACTIVE[size, paper_epsilon]
        return {
            "table_size": served,
            "epsilon": leak,
            "megabytes": (stats.setup.bytes + stats.online.bytes) / 1e6,
            "paper_megabytes": megabytes,
            "seconds": stats.setup.seconds + stats.online.seconds,
            "paper_seconds": seconds,
            "paper_setting": f"{size} items each, epsilon {paper_epsilon:g}, one thread",
        }

    return Trial(run, asked, figures)


def pir_psi(link: Link, count: int = 2**10, table_size: int = 2**20) -> Trial:
    """Half of the client's items match. The two servers read one copy of their equal tables."""
    require_within("--count", count, 1, modes.MAX_PAIRED_QUERY)
    require_within("--table-size", table_size, 1, modes.MAX_PAIRED_ITEMS)

    def run(emulate: str | None) -> tuple[Stats, Figures]:
        keys, items, expected = _sets(table_size, count)
        started = time.perf_counter()
        table = table_of(keys)
        model_seconds = time.perf_counter() - started
        # Each learns its peer's port once that is open.
        unknown = Address("127.0.0.1", 0)
        first, second = Pairing(1, unknown, None), Pairing(2, unknown, None)
        with ExitStack() as stack:
            routes = [_started(stack, PairedSet(table, each), emulate) for each in (first, second)]
            second.peer, first.peer = (route.server for route in routes)
            return _checked(query_pair(routes, items), expected), {"model_seconds": model_seconds}

    def figures(stats: Stats) -> Figures:
        setting = (table_size, count) if (table_size, count) in _PAPER_PAIRED else (2**24, 2**10)
        seconds, mebibytes = _PAPER_PAIRED[setting]
        return {
            "table_size": table_size,
            "mebibytes": (stats.setup.bytes + stats.online.bytes) / 2**20,
            "paper_mebibytes": mebibytes,
            "seconds": stats.setup.seconds + stats.online.seconds,
            "paper_seconds": seconds,
            "paper_setting": f"{setting[0]} against {setting[1]} items, one thread",
        }

    return Trial(run, count, figures)


def _sets(served: int, asked: int) -> tuple[modes.Digests, modes.Digests, list[bool]]:
    """Return the server's items, the client's, and which of those the server has."""
    random = np.random.default_rng(0)
    keys, items = (random.integers(-(2**15), 2**15, (n, LIMBS), np.int16) for n in (served, asked))
    shared = np.arange(0, asked, 2)[:served]
    items[shared] = keys[random.choice(served, len(shared), replace=False)]
    return keys, items, np.isin(np.arange(asked), shared).tolist()


def _started(stack: ExitStack, responder: Responder, emulate: str | None) -> Route:
    server = stack.enter_context(serve(lambda: responder, timeout=_TIMEOUT))
    address = Address.parse(server.address)
    return Route(address, None, _TIMEOUT, _TIMEOUT, None, None, parse_link(emulate))


def _checked(matches: Matches, expected: list[bool]) -> Stats:
    if matches.found.tolist() != expected:
        raise ObliqError(
            "The intersection differs from the plain one. This is a bug in obliq; please report it."
        )
    return matches.stats


BENCHMARKS: dict[str, Callable[..., Trial]] = {"pir-psi": pir_psi}
