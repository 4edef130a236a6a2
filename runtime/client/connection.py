"""The client's side of one connection: its frames, its kernels, and its failures in words."""

from __future__ import annotations

import socket
import ssl
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace

from obliq import _kernels
from obliq.errors import ObliqError, PeerError
from obliq.formatting import printable
from obliq.plan.encoding import Integers
from obliq.runtime.bundle import public
from obliq.runtime.network import tls, wire
from obliq.runtime.network.address import Address
from obliq.runtime.network.emulation import EmulatedLink, emulated
from obliq.runtime.network.ot import Backend
from obliq.runtime.network.tunnel import Tunnel
from obliq.runtime.network.wire import Kind
from obliq.runtime.stats import Phase

# A query can also wait for the first connection, so the second is not worth a long wait.
_JOIN_SECONDS = 5.0


@dataclass(frozen=True)
class Route:
    """How to reach a server, and what to insist on. The fields are those of `obliq.connect`."""

    server: Address
    context: _kernels.TlsContext | None
    timeout: float
    phase_timeout: float
    fingerprint: str | None
    ot: Backend | None
    link: EmulatedLink | None


class DeclinedError(PeerError):
    """The server has refused to prepare a query, which leaves the connection as it was."""


class StoppingError(DeclinedError):
    """It has refused because it is shutting down."""


@dataclass(frozen=True)
class Ticket:
    # Lets a second connection join the session.
    token: bytes = field(repr=False)
    model_id: str
    # The seconds for which the server waits for any frame, and for a query.
    idle_timeout: float
    keep_alive: float


class Connection:
    """It can run queries. One thread at a time may use it, except for `cancel`."""

    def __init__(self, route: Route) -> None:
        self._route = route
        self._resources = ExitStack()
        self._kernel: _kernels.Session
        self.closed = False

    def run(
        self,
        index: int,
        first_id: int,
        stocks: list[_kernels.Stock],
        queries: list[Integers],
        state: _kernels.State | None = None,
    ) -> tuple[list[Integers | None], Phase]:
        """Run one online phase for these queries."""
        cost = Phase()
        with cost.timed(), self._talking():
            self._check_idle()
            request = wire.RUN_REQUEST.pack(index, len(stocks), first_id)
            cost.bytes += wire.send(self._socket, Kind.RUN, request, self._route.timeout)
            revealed, traffic = self._kernel.run_many(stocks, queries, state)
        cost.add(traffic)
        return revealed, cost

    def discard(self, kind: Kind, unused: list[_kernels.Stock]) -> Phase:
        """Both parties discard these stocks. The answer keeps a later run from overtaking that."""
        cost = Phase()
        with self._talking(), cost.timed():
            for stock in unused:
                self._kernel.discard(stock)
            is_done, reason = self._request(kind, b"", Kind.ACCEPT, cost)
            if not is_done:
                raise PeerError(self._refusal(reason))
        return cost

    def check(self, *, ping: bool = False) -> None:
        """Raise PeerError if the server has left. A ping tells it that the client has not."""
        with self._talking():
            self._check_idle()
            if ping:
                wire.send(self._socket, Kind.PING, b"", self._route.timeout)

    def require_own_process(self) -> None:
        try:
            self._kernel.require_own_process()
        except _kernels.ForkError:
            raise ObliqError(
                "This session was opened in another process, and its copy here would use the same "
                "masks twice. Call obliq.connect in each worker, after the fork."
            ) from None

    def cancel(self) -> None:
        self._kernel.cancel()
        # This wakes a thread that waits for a frame.
        with suppress(OSError):
            self._raw.shutdown(socket.SHUT_RD)

    def close(self) -> None:
        self.closed = True
        self._resources.close()

    def _start_kernel(self, ot: str) -> None:
        route = self._route
        self._kernel = wire.kernel_session(
            self._socket,
            server=False,
            timeout=route.timeout,
            phase_timeout=route.phase_timeout,
            ot=ot,
        )

    def _open(self) -> None:
        route = self._route
        self._raw = self._resources.enter_context(emulated(self._dial(), route.link))
        self._socket: wire.Stream = self._raw
        if route.context is not None:
            self._socket = Tunnel(self._raw, route.context, route.server.host)
            self._socket.handshake(route.timeout)

    def _dial(self) -> socket.socket:
        try:
            return self._route.server.dial(self._route.timeout)
        except OSError as error:
            mode = " for TLS (--insecure turns that off)" if self._route.context else ""
            raise PeerError(
                f"Cannot reach {self._route.server}{mode}: {error.strerror or error}. Check the "
                "address, and that `obliq serve` is running there."
            ) from error

    def _request(self, kind: Kind, payload: bytes, wanted: Kind, cost: Phase) -> tuple[bool, bytes]:
        """Return whether the server gave the frame that was wanted, and not a refusal."""
        sent = wire.send(self._socket, kind, payload, self._route.timeout)
        answer, content = wire.receive(self._socket, (wanted, Kind.REFUSAL), self._route.timeout)
        cost.add(Phase(bytes=sent + wire.HEADER.size + len(content), rounds=1))
        return answer == wanted, content

    def _check_idle(self) -> None:
        """Between queries, a server speaks only to say why it has closed the session."""
        if wire.has_spoken(self._socket, 0):
            _, content = wire.receive(self._socket, (Kind.REFUSAL,), self._route.timeout)
            raise PeerError(self._refusal(content))

    def _refusal(self, content: bytes) -> str:
        message = printable(content.decode(errors="replace"))
        return f"The server at {self._route.server} says: {message}"

    @contextmanager
    def _talking(self) -> Iterator[None]:
        """Name what went wrong in an exchange. One that was cut off ends the connection."""
        server = self._route.server
        if self.closed:
            raise PeerError(f"The session with {server} is closed. Connect again.")
        start = time.monotonic()
        try:
            yield
        except DeclinedError:
            raise
        except BaseException as error:
            self.close()
            if cause := _explain(error, time.monotonic() - start):
                raise PeerError(f"Cannot use the server at {server}: {cause}.") from error
            raise


class FirstConnection(Connection):
    """It opens a session, and prepares its queries."""

    def __init__(self, route: Route) -> None:
        super().__init__(route)
        # What has been paid once for this connection.
        self.setup = Phase()
        self._introduced: set[int] = set()
        with self.setup.timed(), self._talking():
            self._open()
            hello = wire.VERSIONS.pack(*wire.own_versions())
            is_welcome, terms = self._request(Kind.HELLO, hello, Kind.TERMS, self.setup)
            if not is_welcome:
                raise PeerError(self._refusal(terms))
            offer = self._receive(Kind.OFFER)
            self.ot = self._agree(printable(terms.decode(errors="replace")))
            self.fingerprint = public.fingerprint(offer)
            self._check_pin()
            self.public = public.decode_public(offer, max(public.CHECK_SECONDS, route.timeout / 6))
            token, model_id, *seconds = wire.TICKET.unpack(self._receive(Kind.TICKET))
            if not all(0 < limit <= wire.MAX_TIMEOUT for limit in seconds):
                raise wire.FrameError("its ticket has an impossible time")
            self.ticket = Ticket(token, model_id.hex(), *seconds)
            self._start_kernel(self.ot)
            self.setup.add(self._kernel.setup())

    def prepare(
        self, index: int, count: int, report: Callable[[float], object] | None, continues: bool
    ) -> tuple[list[tuple[_kernels.Stock, Phase]], Phase]:
        """Run one offline phase of the plan with that index. Each query gets its share of it.

        Also return what that has added to the setup.
        """
        schedule, cost, setup = self.public.plans[index].schedule, Phase(), Phase()
        with self._talking():
            with cost.timed():
                self._check_idle()
                request = wire.REQUEST.pack(index, count, continues)
                is_accepted, reason = self._request(Kind.PREPARE, request, Kind.ACCEPT, cost)
            if not is_accepted:
                is_final = reason == wire.STOPPING.encode()
                raise (StoppingError if is_final else DeclinedError)(self._refusal(reason))
            if index not in self._introduced:
                with setup.timed():
                    setup.add(self._kernel.introduce(schedule, None))
                self._introduced.add(index)
            with cost.timed():
                stocks, traffic = self._kernel.prepare_many(schedule, None, count, report)
        cost.add(traffic)
        return list(zip(stocks, cost.split(count), strict=True)), setup

    def _receive(self, kind: Kind) -> bytes:
        _, payload = wire.receive(self._socket, (kind,), self._route.timeout)
        self.setup.bytes += wire.HEADER.size + len(payload)
        return payload

    def _agree(self, offered: str) -> str:
        uses = f"The server at {self._route.server} uses the OT back end {offered!r}"
        if self._route.ot not in (None, offered):
            raise PeerError(f"{uses}, not {self._route.ot!r}. Give both the same --ot (ot=).")
        if offered not in _kernels.OT_BACKENDS:
            raise PeerError(
                f"{uses}, which this build of obliq lacks. See docs/design/ot.md, or ask its "
                "owner to serve without --ot."
            )
        return offered

    def _check_pin(self) -> None:
        pinned = self._route.fingerprint
        if pinned is not None and pinned.strip().lower() != self.fingerprint:
            raise PeerError(
                f"The server at {self._route.server} runs another model: its fingerprint is "
                f"{self.fingerprint}, not {pinned}. Ask its owner for the current one."
            )


class SecondConnection(Connection):
    """It runs the first one's queries, while that prepares more."""

    def __init__(self, first: FirstConnection) -> None:
        timeout = min(first._route.timeout, _JOIN_SECONDS)
        super().__init__(replace(first._route, timeout=timeout))
        self.setup = Phase()
        with self.setup.timed(), self._talking():
            self._open()
            hello = wire.VERSIONS.pack(*wire.own_versions()) + first.ticket.token
            self.has_joined, reason = self._request(Kind.HELLO, hello, Kind.ACCEPT, self.setup)
            if not self.has_joined and reason != wire.ELSEWHERE.encode():
                raise PeerError(self._refusal(reason))
            self._route = first._route
            self._start_kernel(first.ot)
            self._kernel.join(first._kernel)


def _explain(error: BaseException, seconds: float) -> str | None:
    match error:
        case ssl.SSLError():
            return tls.explain(error)
        case TimeoutError():
            return f"it timed out after {seconds:.0f} s. Check the server, or raise the timeout"
        case OSError():
            return f"it is gone ({error.strerror or error}). Connect again, or see its log"
        case _kernels.LinkError():
            return f"{str(error).rstrip('.')}. Connect again, or see its log"
        case wire.FrameError():
            return f"{error}. Check that the address is that of `obliq serve`"
        case public.FormatError():
            return f"its plan is invalid: {printable(str(error))}. Tell its owner"
    return None
