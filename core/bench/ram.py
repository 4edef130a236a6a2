"""`obliq bench search`, `matching` and `scrypt`: RAM programs under dual execution.

They are those of Table 1 in "Efficient Actively Secure DPF and RAM-based 2PC with One-Bit
Leakage". They have no other mode, so `--checked` may be left out.
"""

from __future__ import annotations

import hashlib
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Protocol

import numpy as np
from obliq.bench.case import Case, Figures, Trial
from obliq.bench.sketch import require_within
from obliq.errors import InputError, ObliqError
from obliq.formatting import format_bytes
from obliq.plan import Link
from obliq.runtime.budget import default_limit
from obliq.runtime.ram.matching import Matching, Orders
from obliq.runtime.ram.party import run_both
from obliq.runtime.ram.scrypt import Scrypt
from obliq.runtime.ram.search import Search
from obliq.runtime.stats import Stats

# The paper's seconds on its LAN and its WAN, by --count and --table-size. It estimates the 19 days.
_Times = Mapping[tuple[int, int], tuple[float, float]]
_PAPER_SEARCH: _Times = {
    (1, 2**25): (81.68, 185.2),
    (2**5, 2**25): (120.42, 1118.7),
    (2**10, 2**25): (1894.23, 30989.6),
}
_PAPER_MATCHING: _Times = {
    (2**3, 2**3): (9.2, 268.7),
    (2**6, 2**6): (670.3, 19975.0),
    (2**9, 2**9): (44476.1, 19 * 86400.0),
}
_PAPER_SCRYPT: _Times = {
    (8, 2**5): (42.1, 1159.1),
    (1, 2**10): (167.6, 4721.4),
    (8, 2**10): (1396.4, 41022.7),
}

_MAX_SEARCHES, _MAX_NUMBERS = 2**12, 2**27
_MAX_PEOPLE = 2**12
_MAX_BLOCK_SIZE, _MAX_COST = 32, 2**15
# The plain numbers, a level of them on its way in, and both parties' copies.
_BYTES_PER_NUMBER = 40


class _Program(Protocol):
    @property
    def run(self) -> Callable[..., object]: ...


def search(link: Link, count: int = 1, table_size: int = 2**14, checked: bool = True) -> Trial:
    """`count` keys of the client in `table_size` sorted numbers of the server."""
    require_within("--count", count, 1, _MAX_SEARCHES)
    require_within("--table-size", table_size, 1, _MAX_NUMBERS)
    if (needed := _BYTES_PER_NUMBER * table_size) > default_limit():
        raise InputError(f"This search needs {format_bytes(needed)} of memory; make it smaller.")
    rng = np.random.default_rng(0)
    numbers = rng.integers(0, 2**64, table_size, np.uint64)
    numbers.sort()
    keys = rng.integers(0, 2**64, count, np.uint64)
    keys[::2] = rng.choice(numbers, keys[::2].size)
    smaller, not_larger = (np.searchsorted(numbers, keys, side) for side in ("left", "right"))
    expected = list(zip(smaller.tolist(), (smaller < not_larger).tolist(), strict=True))
    secrets = {"keys": keys.tolist()}, {"numbers": numbers}
    return _trial(Search, (count, table_size), secrets, expected, _PAPER_SEARCH)


def matching(
    link: Link, count: int | None = None, table_size: int | None = None, checked: bool = True
) -> Trial:
    """The client has `count` proposers, and the server `table_size` receivers, or as many."""
    count = count or table_size or 8
    table_size = table_size or count
    require_within("--count", count, 1, _MAX_PEOPLE)
    require_within("--table-size", table_size, 1, _MAX_PEOPLE)
    rng = np.random.default_rng(0)
    proposers = rng.random((count, table_size)).argsort(axis=1)
    receivers = rng.random((table_size, count)).argsort(axis=1)
    secrets = {"proposers": proposers}, {"receivers": receivers}
    expected = plain_matching(proposers, receivers)
    return _trial(Matching, (count, table_size), secrets, expected, _PAPER_MATCHING)


def scrypt(link: Link, count: int = 1, table_size: int = 2**4, checked: bool = True) -> Trial:
    """`table_size` is the cost N, and `count` the block size r."""
    require_within("--count", count, 1, _MAX_BLOCK_SIZE)
    require_within("--table-size", table_size, 2, _MAX_COST)
    if table_size & (table_size - 1):
        raise InputError(f"--table-size is {table_size}; scrypt's N must be a power of two.")
    rng = np.random.default_rng(0)
    password, salt, key_bytes = rng.bytes(16), rng.bytes(16), 64
    expected = hashlib.scrypt(
        password, salt=salt, n=table_size, r=count, p=1, dklen=key_bytes, maxmem=2**28
    )
    lengths = len(password), len(salt), key_bytes
    secrets = {"lengths": lengths, "password": password}, {"lengths": lengths, "salt": salt}
    return _trial(lambda r, n: Scrypt(n, r), (count, table_size), secrets, expected, _PAPER_SCRYPT)


def plain_matching(proposers: Orders, receivers: Orders) -> list[int | None]:
    ranks = receivers.argsort(axis=1)
    untried = [iter(order) for order in proposers]
    partners: list[int | None] = [None] * len(receivers)
    free = list(range(len(proposers)))
    while free:
        proposer = free.pop()
        for receiver in untried[proposer]:
            rival = partners[receiver]
            if rival is None or ranks[receiver, proposer] < ranks[receiver, rival]:
                partners[receiver] = proposer
                free += [] if rival is None else [rival]
                break
    return partners


def _trial(
    build: Callable[[int, int], _Program],
    size: tuple[int, int],
    secrets: tuple[Mapping[str, Any], Mapping[str, Any]],
    expected: object,
    paper: _Times,
) -> Trial:
    """`size` is --count and --table-size, and `secrets` are the client's and the server's."""

    def run(emulate: str | None) -> tuple[Stats, Figures]:
        started = time.perf_counter()
        program = build(*size)
        circuit_seconds = time.perf_counter() - started
        client, server = (partial(program.run, **own) for own in secrets)
        found, stats = run_both(client, server, emulate)
        if found != expected:
            raise ObliqError(
                "The result differs from the plain one. This is a bug in obliq; please report it."
            )
        seconds = circuit_seconds + stats.setup.seconds + stats.online.seconds
        return stats, {
            "table_size": size[1],
            "circuit_seconds": circuit_seconds,
            "seconds": seconds,
        }

    return Trial(run, size[0], lambda _: _paper_figures(size, paper))


def _paper_figures(size: tuple[int, int], paper: _Times) -> Figures:
    """Where Table 1 has no such size, its first row stands in."""
    count, table_size = row = size if size in paper else next(iter(paper))
    lan, wan = paper[row]
    figures: Figures = {
        "paper": f"{lan:,g} s on a LAN and {wan:,.0f} s on a WAN, "
        f"for --count {count} --table-size {table_size}, "
        "on its writable memory, where obliq reads one party's tables and scans short arrays"
    }
    return figures | ({"paper_lan_seconds": lan, "paper_wan_seconds": wan} if row == size else {})


BENCHMARKS: dict[str, Callable[..., Case | Trial]] = {
    "search": search,
    "matching": matching,
    "scrypt": scrypt,
}
