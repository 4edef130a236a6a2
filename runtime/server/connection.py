"""The server's side of one client, from its first byte to its last."""

from __future__ import annotations

import logging
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict

from obliq import _kernels
from obliq.runtime import budget
from obliq.runtime.network import tls, wire
from obliq.runtime.network.address import Address, send_at_once
from obliq.runtime.network.tunnel import Tunnel
from obliq.runtime.network.wire import Kind
from obliq.runtime.server.ledger import Client, Ledger, Refusal
from obliq.runtime.server.service import Service, Visit
from obliq.runtime.server.telemetry import log
from obliq.runtime.stats import Phase

_POLL_SECONDS = 0.1
_FAREWELL_SECONDS = 0.5


class Connection:
    def __init__(self, raw: socket.socket, peer: Address, number: int, service: Service) -> None:
        # False while the client has yet to say hello, and holds no session.
        self.admitted = False
        self._raw = raw
        self._socket: wire.Stream = raw
        self._names = {"connection": number, "peer": str(peer)}
        self._client: Client = peer.host
        self._service = service
        self._limits = service.limits
        self._kernel: _kernels.Session | None = None
        self._ledger: Ledger | None = None
        self._introduced: set[int] = set()

    def serve(self) -> None:
        """Never raises: what one client does must not reach the others."""
        with self._raw:
            try:
                self._converse()
            except wire.Closed:
                pass
            except Refusal as refusal:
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
        token = self._greet()
        if responder := self._service.responder:
            self.admitted = True
            responder.respond(Visit(self._socket, self._client, self._service, self._phase), token)
            return
        if token:
            ledger = self._ledger = Ledger.joined(self._service, token, self._client)
            kernel = self._join(ledger)
        else:
            ledger = self._ledger = Ledger(self._service, self._client)
            kernel = self._set_up(ledger)
        expected = (Kind.RUN, Kind.END, Kind.PING, *(() if token else (Kind.PREPARE, Kind.CLEAR)))
        while True:
            kind, payload = self._next_frame(ledger, expected)
            if kind == Kind.PING:
                ledger.note_ping()
                continue
            if kind in (Kind.END, Kind.CLEAR):
                ledger.discard(kernel, ends_reply=kind == Kind.END)
                self._send(Kind.ACCEPT, b"")
                continue
            layout = wire.RUN_REQUEST if kind == Kind.RUN else wire.REQUEST
            index, count, detail = layout.unpack(payload)
            if index >= len(ledger.model.weights):
                raise Refusal("malformed", "The request names no plan, or no prepared query.")
            if not 1 <= count <= _kernels.MAX_TOGETHER:
                raise Refusal("malformed", f"A request cannot be for {count} queries.")
            with ledger.working():
                (self._run if kind == Kind.RUN else self._prepare)(
                    kernel, ledger, index, count, detail
                )

    def _new_kernel(self) -> _kernels.Session:
        self.admitted = True
        self._kernel = wire.kernel_session(
            self._socket,
            server=True,
            timeout=self._limits.timeout,
            phase_timeout=self._limits.phase_timeout,
            ot=self._service.ot,
        )
        return self._kernel

    def _set_up(self, ledger: Ledger) -> _kernels.Session:
        kernel, model, limits = self._new_kernel(), ledger.model, self._limits
        ledger.maker = kernel
        ticket = wire.TICKET.pack(
            ledger.token, bytes.fromhex(model.id), limits.idle_timeout, limits.keep_alive
        )
        with ledger.working(), self._phase("setup") as setup:
            setup.rounds += 1
            setup.bytes += self._send(Kind.TERMS, self._service.ot.encode())
            setup.bytes += self._send(Kind.OFFER, model.offer)
            setup.bytes += self._send(Kind.TICKET, ticket)
            setup.add(kernel.setup())
        return kernel

    def _join(self, ledger: Ledger) -> _kernels.Session:
        kernel = self._new_kernel()
        assert ledger.maker
        kernel.join(ledger.maker)
        self._send(Kind.ACCEPT, b"")
        return kernel

    def _greet(self) -> bytes:
        """Return the token of the session that the client wants to join, if any."""
        timeout = self._limits.greeting_timeout
        if context := self._service.context:
            self._raw.settimeout(timeout)
            first = self._raw.recv(1, socket.MSG_PEEK)
            if not first:
                raise wire.Closed
            if first != tls.HANDSHAKE_RECORD:
                raise Refusal("tls", "It requires TLS. Give its authority with --ca (ca=).")
            self._socket = Tunnel(self._raw, context, None)
            self._socket.handshake(timeout)
            self._client = self._socket.peer_certificate or self._client
        _, hello = self._receive((Kind.HELLO,), timeout)
        theirs, ours = wire.VERSIONS.unpack_from(hello), wire.own_versions()
        if theirs != ours:
            raise Refusal(
                "version",
                f"It speaks wire version {ours[0]}.{ours[1]}, and this client "
                f"{theirs[0]}.{theirs[1]}. Install the same release of obliq on both.",
            )
        return hello[wire.VERSIONS.size :]

    def _next_frame(self, ledger: Ledger, expected: tuple[Kind, ...]) -> tuple[Kind, bytes]:
        # Pings alone must not hold a session open, so this is checked before each frame.
        ledger.require_alive()
        while not wire.has_spoken(self._socket, _POLL_SECONDS):
            ledger.require_alive()
            if ledger.has_ended:
                raise wire.Closed
        return self._receive(expected, self._limits.greeting_timeout)

    def _prepare(
        self, kernel: _kernels.Session, ledger: Ledger, index: int, count: int, continues: int
    ) -> None:
        try:
            ledger.reserve(index, count, bool(continues))
        except Refusal as refusal:
            self._refuse(*refusal.args)
            return
        self._send(Kind.ACCEPT, b"")
        schedule, weights = ledger.model.schedules[index], ledger.model.weights[index]
        if index not in self._introduced and schedule.replies.bytes:
            with self._phase("replies") as replies:
                replies.add(kernel.introduce(schedule, weights))
            self._introduced.add(index)
        with self._phase("offline") as offline:
            stocks, traffic = kernel.prepare_many(schedule, weights, count)
            ledger.add(index, stocks)
            offline.add(traffic)

    def _run(
        self, kernel: _kernels.Session, ledger: Ledger, index: int, count: int, first_id: int
    ) -> None:
        with (
            ledger.state(index) as state,
            ledger.taken(index, count, first_id) as stocks,
            self._phase("online") as online,
        ):
            online.add(kernel.run_many(stocks, [[]] * count, state)[1])
        self._service.metrics.queries.inc(count)

    def _release(self) -> None:
        ledger, self._ledger, self._kernel = self._ledger, None, None
        if ledger and ledger.leave():
            self._log("closed")
            del ledger  # It may be the last holder of a model that was replaced.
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
            raise Refusal("malformed", f"The client is refused: {error}.") from error

    def _send(self, kind: Kind, payload: bytes) -> int:
        return wire.send(self._socket, kind, payload, self._limits.timeout)

    def _refuse(self, reason: str, message: str) -> None:
        self._service.metrics.refusals.labels(reason).inc()
        # Behind a proxy, a client's second connection tries the replicas in turn.
        level = logging.INFO if reason == "elsewhere" else logging.WARNING
        self._log("refused", level, reason=reason, message=message)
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
