"""The servers of the actively secure intersection, and of that with two servers."""

from __future__ import annotations

import queue
import secrets
import ssl
import struct
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from obliq import _kernels
from obliq.errors import InputError, PeerError
from obliq.formatting import printable
from obliq.runtime.network import psi_modes as modes
from obliq.runtime.network import wire
from obliq.runtime.network.address import Address
from obliq.runtime.network.tunnel import Tunnel
from obliq.runtime.network.wire import Kind
from obliq.runtime.server.ledger import Refusal
from obliq.runtime.server.service import Responder, Visit

_POLL_SECONDS = 0.1
# A refusal has room for this many characters of a cause, at 4 bytes each.
_LONGEST_CAUSE = 200


class ActiveSet(Responder):
    mode = "active"

    def __init__(self, items: modes.Digests, epsilon: float = 0) -> None:
        modes.require_at_most(items, modes.MAX_ACTIVE_ITEMS, "with --security active")
        self._items, self._epsilon = items, epsilon

    def respond(self, visit: Visit, request: bytes) -> None:
        cure = "It serves a set with --security active. Use `obliq psi query --security active`."
        count, most_epsilon = _unpack(request, modes.ACTIVE, modes.ACTIVE_REQUEST, cure)
        if not (1 <= count <= modes.MAX_ACTIVE_ITEMS and modes.is_epsilon(most_epsilon)):
            raise Refusal("malformed", "The request has an impossible size or epsilon.")
        with _admitted(visit, 1, _kernels.SetChannel.server_memory(count, len(self._items))):
            channel = _channel(visit)
            with visit.phase("setup") as setup:
                terms = modes.ACTIVE_TERMS.pack(len(self._items), self._epsilon)
                setup.bytes += _send(visit, Kind.TERMS, terms)
                setup.add(channel.setup(server=True))
            with visit.phase("online") as online:
                epsilon = min(self._epsilon, most_epsilon)
                online.add(channel.intersect(self._items, count, epsilon))


class Pairing:
    """Agrees a key for each query with the other server.

    Each server draws a half, and sends it only to the address that its owner gave. So whoever poses
    as the peer, by sending a half, still lacks the other one.
    """

    def __init__(
        self, role: modes.Role, peer: Address, context: _kernels.TlsContext | None
    ) -> None:
        self.role, self.peer, self._context = role, peer, context
        self._awaited: dict[bytes, queue.SimpleQueue[bytes]] = {}

    @contextmanager
    def expecting(self, query: bytes) -> Iterator[None]:
        box = queue.SimpleQueue[bytes]()
        if self._awaited.setdefault(query, box) is not box:
            raise Refusal("malformed", "It has that query already. Give two different servers.")
        try:
            yield
        finally:
            del self._awaited[query]

    def take_half(self, role: int, query: bytes, half: bytes) -> None:
        box = self._awaited.get(query)
        if role != 3 - self.role:
            raise Refusal("peer", f"It has --role {self.role} too.")
        if box is None or not box.empty():
            raise Refusal("peer", "It is not the client's other server.")
        box.put(half)

    def agree(self, visit: Visit, query: bytes) -> bytes:
        timeout = visit.service.limits.timeout
        own = secrets.token_bytes(modes.HALF_BYTES)
        # The client must get the reason before its own wait ends.
        self._send_half(query, own, visit.service.limits.greeting_timeout)
        deadline = time.monotonic() + timeout
        while time.monotonic() < deadline:
            with suppress(queue.Empty):
                other = self._awaited[query].get(timeout=_POLL_SECONDS)
                return own + other if self.role == 1 else other + own
            if wire.has_spoken(visit.stream, 0):
                raise wire.Closed
        raise Refusal("peer", f"Its peer was silent for {timeout:g} s. Check that one's --peer.")

    def _send_half(self, query: bytes, half: bytes, timeout: float) -> None:
        request = modes.PEER_REQUEST.pack(modes.PEER, self.role, query, half)
        try:
            with self.peer.dial(timeout) as raw:
                stream: wire.Stream = raw
                if self._context:
                    stream = Tunnel(raw, self._context, self.peer.host)
                    stream.handshake(timeout)
                wire.send(stream, Kind.HELLO, modes.hello(request), timeout)
                kind, said = wire.receive(stream, (Kind.ACCEPT, Kind.REFUSAL), timeout)
        except ssl.SSLError as error:
            cause = f"TLS failed ({error.args[-1]}). Check --peer-ca, and both certificates."
        except (OSError, wire.FrameError, PeerError) as error:
            cause = f"{str(getattr(error, 'strerror', None) or error).rstrip('.')}."
        else:
            if kind == Kind.ACCEPT:
                return
            is_plain = said == wire.ELSEWHERE.encode()
            cause = "It has no --role." if is_plain else printable(said.decode(errors="replace"))
        raise Refusal(
            "peer",
            f"It cannot use its peer at {self.peer}: {cause[:_LONGEST_CAUSE]} Each server's --peer "
            "must be the address of the other.",
        )


class PairedSet(Responder):
    mode = "two servers"

    def __init__(self, table: _kernels.PirTable, pairing: Pairing) -> None:
        self._table, self._pairing = table, pairing

    def respond(self, visit: Visit, request: bytes) -> None:
        pairing = self._pairing
        cure = (
            "It is one of two servers of a set. Give `obliq psi query` both addresses, as in "
            "HOST:PORT,HOST:PORT, and no --security."
        )
        if request.startswith(modes.PEER):
            pairing.take_half(*_unpack(request, modes.PEER, modes.PEER_REQUEST, cure))
            _send(visit, Kind.ACCEPT, b"")
            return
        batches, query = _unpack(request, modes.PAIRED, modes.PAIRED_REQUEST, cure)
        if not 1 <= batches <= _kernels.PirQuery.MAX_BATCHES:
            raise Refusal("malformed", f"A request cannot be for {batches} batches.")
        with _admitted(visit, batches, self._table.query_memory(batches)), pairing.expecting(query):
            with visit.phase("setup") as setup:
                terms = modes.PAIRED_TERMS.pack(len(self._table), pairing.role)
                setup.bytes += _send(visit, Kind.TERMS, terms)
                wire.receive(visit.stream, (Kind.PING,), visit.service.limits.timeout)
                secret = pairing.agree(visit, query)
                setup.bytes += _send(visit, Kind.ACCEPT, b"")
            with visit.phase("online") as online:
                online.add(self._table.answer(_channel(visit), pairing.role, secret, batches))


def table_of(items: modes.Digests) -> _kernels.PirTable:
    modes.require_at_most(items, modes.MAX_PAIRED_ITEMS, "of two servers")
    try:
        return _kernels.PirTable(items)
    except _kernels.PlanError as error:
        raise InputError(f"Cannot serve this set: {error}. Serve it without --role.") from error


def _unpack(request: bytes, mode: bytes, layout: struct.Struct, cure: str) -> tuple[Any, ...]:
    if not request.startswith(mode) or len(request) != layout.size:
        raise Refusal("mode", cure)
    return layout.unpack(request)[1:]


@contextmanager
def _admitted(visit: Visit, queries: int, memory: int) -> Iterator[None]:
    """Hold a session and the memory. The queries stay spent unless the request is refused."""
    service, client = visit.service, visit.client
    budgets = [
        (service.sessions, 1, "sessions", "It is busy: it has no session left. Try again later."),
        (
            service.stock,
            memory,
            "memory",
            "It has no memory left for this query. Try again later, or with fewer items.",
        ),
    ]
    with ExitStack() as held:
        for budget, amount, *refusal in budgets:
            if not budget.take(amount, client):
                raise Refusal(*refusal)
            held.callback(budget.give_back, amount, client)
        if not service.queries.take(queries, client):
            raise Refusal(
                "queries",
                f"This client has used up its limit of {service.limits.queries} queries, or would "
                "pass it. Ask the server's owner for a higher --max-queries.",
            )
        try:
            yield
        except (Refusal, wire.Closed):
            service.queries.give_back(queries, client)
            raise
        service.metrics.queries.inc(queries)


def _channel(visit: Visit) -> _kernels.SetChannel:
    limits = visit.service.limits
    return modes.channel_on(visit.stream, limits.timeout, limits.phase_timeout)


def _send(visit: Visit, kind: Kind, payload: bytes) -> int:
    return wire.send(visit.stream, kind, payload, visit.service.limits.timeout)
