"""The server's side of one client, from its first byte to its last."""

from __future__ import annotations

import logging
import socket
import time
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict

from obliq import _kernels
from obliq.runtime import budget
from obliq.runtime.network import tls, wire
from obliq.runtime.network.address import Address, send_at_once
from obliq.runtime.network.tunnel import Tunnel
from obliq.runtime.network.wire import Kind
from obliq.runtime.server.service import Service
from obliq.runtime.server.telemetry import log
from obliq.runtime.stats import Phase

_POLL_SECONDS = 0.1
# While the server drains, a client has this long to go on with a query.
_DRAIN_IDLE_SECONDS = 1.0
_FAREWELL_SECONDS = 0.5
_STOPPING = "It is shutting down. Connect again."


class _Refusal(Exception):
    """A reason for the metrics, and a message for the client."""


class Connection:
    def __init__(self, raw: socket.socket, peer: Address, number: int, service: Service) -> None:
        # False while the client has yet to say hello, and holds no session.
        self.admitted = False
        self._raw = raw
        self._socket: wire.Stream = raw
        self._names = {"connection": number, "peer": str(peer)}
        # Whose share this session counts against: its certificate if it has one, else its host.
        self._client: bytes | str = peer.host
        self._service = service
        self._limits = service.limits
        self._kernel: _kernels.Session | None = None
        self._stock: defaultdict[int, deque[_kernels.Stock]] = defaultdict(deque)
        self._introduced: set[int] = set()
        self._reserved = 0
        self._prepared = 0
        self._unused = 0

    def serve(self) -> None:
        """Never raises: what one client does must not reach the others."""
        with self._raw:
            try:
                self._converse()
            except wire.Closed:
                pass
            except _Refusal as refusal:
                with suppress(OSError):
                    self._refuse(*refusal.args)
            except Exception as error:
                self._service.metrics.failures.inc()
                cause = f"{type(error).__name__}: {error}"
                self._log("failed", logging.WARNING, cause=cause)
            finally:
                self._release()
            self._linger()

    def abort(self) -> None:
        """From any thread."""
        if kernel := self._kernel:
            kernel.cancel()
        with suppress(OSError):
            self._raw.shutdown(socket.SHUT_RDWR)

    def _converse(self) -> None:
        send_at_once(self._raw)
        self._greet()
        with self._phase("setup") as setup:
            setup.rounds += 1
            setup.bytes += self._send(Kind.TERMS, self._service.ot.encode())
            setup.bytes += self._send(Kind.OFFER, self._service.offer)
            kernel = wire.kernel_session(
                self._socket,
                server=True,
                timeout=self._limits.timeout,
                phase_timeout=self._limits.phase_timeout,
                ot=self._service.ot,
            )
            self._kernel = kernel
            setup.add(kernel.setup())
        while True:
            kind, index, count, continues = self._next_request()
            if kind == Kind.PREPARE:
                self._prepare(kernel, index, count, continues)
            else:
                self._run(kernel, index)

    def _greet(self) -> None:
        timeout = self._limits.greeting_timeout
        if context := self._service.context:
            self._raw.settimeout(timeout)
            first = self._raw.recv(1, socket.MSG_PEEK)
            if not first:
                raise wire.Closed
            if first != tls.HANDSHAKE_RECORD:
                raise _Refusal("tls", "It requires TLS. Give its authority with --ca (ca=).")
            self._socket = Tunnel(self._raw, context, None)
            self._socket.handshake(timeout)
            self._client = self._socket.peer_certificate or self._client
        _, hello = self._receive((Kind.HELLO,), timeout)
        theirs, ours = wire.VERSIONS.unpack_from(hello), wire.own_versions()
        if theirs != ours:
            raise _Refusal(
                "version",
                f"It speaks wire version {ours[0]}.{ours[1]}, and this client "
                f"{theirs[0]}.{theirs[1]}. Install the same release of obliq on both.",
            )
        if not self._service.sessions.take(1, self._client):
            raise _Refusal(
                "sessions", "It is busy: it has no session left for this client. Try again later."
            )
        self.admitted = True

    def _next_request(self) -> tuple[Kind, int, int, bool]:
        start = time.monotonic()
        while not wire.has_spoken(self._socket, _POLL_SECONDS):
            idle = time.monotonic() - start
            if self._service.draining.is_set() and idle > _DRAIN_IDLE_SECONDS:
                raise _Refusal("stopping", _STOPPING)
            if idle > self._limits.idle_timeout:
                raise _Refusal(
                    "idle",
                    f"The session was idle for {self._limits.idle_timeout:g} s, and is closed. "
                    "Connect again.",
                )
        kind, payload = self._receive((Kind.PREPARE, Kind.RUN), self._limits.greeting_timeout)
        index, count, continues = wire.REQUEST.unpack(payload)
        if index >= len(self._service.weights) or (kind == Kind.RUN and not self._stock[index]):
            raise _Refusal("malformed", "The request names no plan, or no prepared query.")
        if not 1 <= count <= (_kernels.MAX_TOGETHER if kind == Kind.PREPARE else 1):
            raise _Refusal("malformed", f"A request cannot be for {count} queries.")
        return kind, index, count, continues

    def _prepare(self, kernel: _kernels.Session, index: int, count: int, continues: bool) -> None:
        service = self._service
        # A session's first query, and the rest of a batch, count as running already.
        if service.draining.is_set() and self._prepared and not continues:
            self._refuse("stopping", _STOPPING)
            return
        if not service.queries.take(count, self._client):
            self._refuse(
                "queries",
                f"It answers at most {self._limits.queries} queries for each client, and this "
                "request would pass that limit. Ask its owner for a higher --max-queries.",
            )
            return
        needed = count * service.query_bytes[index]
        if not service.stock.take(needed, self._client):
            service.queries.give_back(count, self._client)
            wanted, cure = (
                (f"{count} queries", "Prepare fewer") if count > 1 else ("a query", "Wait")
            )
            self._refuse(
                "memory", f"It is busy: it has no memory left for {wanted}. {cure}, and try again."
            )
            return
        self._reserved += needed
        self._prepared += count
        self._unused += count
        self._send(Kind.ACCEPT, b"")
        schedule, weights = service.schedules[index], service.weights[index]
        if index not in self._introduced and schedule.replies.bytes:
            with self._phase("replies") as replies:
                replies.add(kernel.introduce(schedule, weights))
            self._introduced.add(index)
        with self._phase("offline") as offline:
            stocks, traffic = kernel.prepare_many(schedule, weights, count)
            offline.add(traffic)
        self._stock[index].extend(stocks)

    def _run(self, kernel: _kernels.Session, index: int) -> None:
        self._unused -= 1
        with self._phase("online") as online:
            online.add(kernel.run(self._stock[index].popleft(), [])[1])
        self._reserved -= self._service.query_bytes[index]
        self._service.stock.give_back(self._service.query_bytes[index], self._client)
        self._service.metrics.queries.inc()

    def _release(self) -> None:
        self._kernel = None
        self._stock.clear()
        self._service.stock.give_back(self._reserved, self._client)
        self._service.queries.give_back(self._unused, self._client)
        if self.admitted:
            self._service.sessions.give_back(1, self._client)
            self._log("closed")
            budget.return_to_system()

    def _linger(self) -> None:
        """Closing over unread bytes resets the connection, which may destroy a last message."""
        deadline = time.monotonic() + _FAREWELL_SECONDS
        with suppress(OSError):
            self._raw.shutdown(socket.SHUT_WR)
            self._raw.settimeout(_FAREWELL_SECONDS)
            while time.monotonic() < deadline and self._raw.recv(1 << 16):
                pass

    def _receive(self, expected: tuple[Kind, ...], timeout: float) -> tuple[Kind, bytes]:
        try:
            return wire.receive(self._socket, expected, timeout)
        except wire.FrameError as error:
            raise _Refusal("malformed", f"The client is refused: {error}.") from error

    def _send(self, kind: Kind, payload: bytes) -> int:
        return wire.send(self._socket, kind, payload, self._limits.timeout)

    def _refuse(self, reason: str, message: str) -> None:
        self._service.metrics.refusals.labels(reason).inc()
        self._log("refused", logging.WARNING, reason=reason, message=message)
        wire.send(self._socket, Kind.REFUSAL, message.encode(), _FAREWELL_SECONDS)

    @contextmanager
    def _phase(self, name: str) -> Iterator[Phase]:
        phase = Phase()
        with phase.timed():
            yield phase
        self._service.metrics.record(name, phase)
        self._log(name, **asdict(phase) | {"seconds": round(phase.seconds, 4)})

    def _log(self, event: str, level: int = logging.INFO, /, **fields: object) -> None:
        log(event, level, **self._names, **fields)
