"""The clients of the actively secure intersection, and of that with two servers.

Each ends its connections before it looks for matches, so that no server can time that work.
"""

from __future__ import annotations

import secrets
import socket
import struct
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from obliq import _kernels
from obliq.errors import InputError, PeerError
from obliq.runtime.client.connection import Connection, Route
from obliq.runtime.network import psi_modes as modes
from obliq.runtime.network import wire
from obliq.runtime.network.wire import Kind
from obliq.runtime.stats import Phase, Stats

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Matches:
    # For each of the client's items.
    found: NDArray[np.bool_]
    stats: Stats


def query_active(
    route: Route, items: modes.Digests, max_epsilon: float, announce: Callable[[float], object]
) -> Matches:
    """The server's epsilon holds only up to `max_epsilon`, since the leakage is the client's.

    `announce` gets an epsilon above 0 before anything leaks, since a query that fails leaks too.
    """
    modes.require_at_most(items, modes.MAX_ACTIVE_ITEMS, "with --security active")
    stats = Stats()
    with closing(_SetConnection(route)) as server:
        with stats.setup.timed():
            request = modes.ACTIVE_REQUEST.pack(modes.ACTIVE, len(items), max_epsilon)
            cure = "--security active. Start it with that, or query without it"
            served, offered = server.greet(request, modes.ACTIVE_TERMS, cure, stats.setup)
            server.require(1 <= served <= modes.MAX_ACTIVE_ITEMS and modes.is_epsilon(offered))
            if epsilon := min(offered, max_epsilon):
                announce(epsilon)
            stats.setup.add(*_together([server], lambda _: server.channel.setup(server=False)))
        with stats.online.timed():
            costs = _together([server], lambda _: server.channel.intersect(items, served, epsilon))
        stats.online.add(*costs)
    with stats.online.timed():
        found = server.channel.matches()
    return Matches(np.frombuffer(found, np.bool_), stats)


def query_pair(routes: Sequence[Route], items: modes.Digests) -> Matches:
    """The two servers may come in either order."""
    modes.require_at_most(items, modes.MAX_PAIRED_QUERY, "of a query of two servers")
    batches = -(-len(items) // _kernels.PirQuery.BATCH)
    request = modes.PAIRED_REQUEST.pack(modes.PAIRED, batches, secrets.token_bytes(modes.ID_BYTES))
    both = " and ".join(str(route.server) for route in routes)
    differ = PeerError(f"The servers at {both} hold different sets. Give both the same file.")
    stats = Stats()
    with ExitStack() as stack:
        servers = [stack.enter_context(closing(_SetConnection(route))) for route in routes]
        with stats.setup.timed():
            cure = "--role. Start it with --role and --peer, or query it alone"
            sizes, roles = zip(
                *(each.greet(request, modes.PAIRED_TERMS, cure, stats.setup) for each in servers),
                strict=True,
            )
            for server, size, role in zip(servers, sizes, roles, strict=True):
                server.require(1 <= size <= modes.MAX_PAIRED_ITEMS and role in (1, 2))
            if roles[0] == roles[1]:
                raise PeerError(
                    f"The servers at {both} both have --role {roles[0]}. Give one of each role."
                )
            if sizes[0] != sizes[1]:
                raise differ
            _add_parallel(stats.setup, _together(servers, _SetConnection.await_pairing))
        with stats.online.timed():
            try:
                query = _kernels.PirQuery(items, sizes[0])
            except _kernels.PlanError as error:
                raise InputError(f"Cannot query: {error}. Split the set.") from error
            role_of = dict(zip(servers, roles, strict=True))
            costs = _together(servers, lambda each: query.ask(each.channel, role_of[each]))
            _add_parallel(stats.online, costs)
    with stats.online.timed():
        if (found := query.matches()) is None:
            raise differ
    return Matches(np.frombuffer(found, np.bool_), stats)


class _SetConnection(Connection):
    channel: _kernels.SetChannel

    def greet(
        self, request: bytes, terms: struct.Struct, cure: str, cost: Phase
    ) -> tuple[Any, ...]:
        route = self._route
        with self._talking():
            self._open()
            is_welcome, answer = self._request(Kind.HELLO, modes.hello(request), Kind.TERMS, cost)
            # Any other server takes the request for the token of a session.
            if not is_welcome and answer == wire.ELSEWHERE.encode():
                raise PeerError(f"The server at {route.server} runs without {cure}.")
            if not is_welcome:
                raise PeerError(self._refusal(answer))
            self.channel = modes.channel_on(self._socket, route.timeout, route.phase_timeout)
        self.require(len(answer) == terms.size)
        return terms.unpack(answer)

    def require(self, are_terms_possible: bool) -> None:
        if not are_terms_possible:
            raise PeerError(
                f"The server at {self._route.server} offers impossible terms. Tell its owner."
            )

    def await_pairing(self) -> Phase:
        cost = Phase()
        is_accepted, reason = self._request(Kind.PING, b"", Kind.ACCEPT, cost)
        if not is_accepted:
            raise PeerError(self._refusal(reason))
        return cost

    def perform(self, work: Callable[[_SetConnection], _Result]) -> _Result:
        with self._talking(), self._naming_failed_checks():
            return work(self)

    def cancel(self) -> None:
        self.channel.cancel()
        # This wakes a thread that waits for a frame.
        with suppress(OSError):
            self._raw.shutdown(socket.SHUT_RD)

    @contextmanager
    def _naming_failed_checks(self) -> Iterator[None]:
        try:
            yield
        except (_kernels.CheatingError, _kernels.PlanError) as error:
            raise PeerError(
                f"The query of {self._route.server} has stopped without a result: {error}."
            ) from error


def _together(
    servers: Sequence[_SetConnection], work: Callable[[_SetConnection], _Result]
) -> list[_Result]:
    """Each has a thread, so that Ctrl-C or the first failure can end them all."""
    with ThreadPoolExecutor(len(servers)) as pool:
        futures = [pool.submit(server.perform, work) for server in servers]
        try:
            for future in as_completed(futures):
                future.result()
        except BaseException:
            for server in servers:
                server.cancel()
            raise
    return [future.result() for future in futures]


def _add_parallel(phase: Phase, costs: Sequence[Phase | _kernels.Traffic]) -> None:
    phase.bytes += sum(cost.bytes for cost in costs)
    phase.rounds += max(cost.rounds for cost in costs)
