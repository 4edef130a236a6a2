"""The client's side of one connection: its frames, its kernels, and its failures in words."""

from __future__ import annotations

import socket
import ssl
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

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


@dataclass(frozen=True)
class Route:
    """How to reach a server, and what to insist on. The fields are those of `obliq.connect`."""

    server: Address
    context: ssl.SSLContext | None
    timeout: float
    phase_timeout: float
    fingerprint: str | None
    ot: Backend | None
    link: EmulatedLink | None


class _Declined(Exception):
    """The server has refused to prepare a query, which leaves the connection as it was."""


class ServerConnection:
    """One thread at a time may use it, except for `cancel`."""

    def __init__(self, route: Route) -> None:
        # What has been paid once for this connection, and is in no result yet.
        self.setup = Phase()
        self._introduced: set[int] = set()
        self._route = route
        self._resources = ExitStack()
        self.closed = False
        with self.setup.timed(), self._talking():
            self._socket = self._open()
            terms = self._request(Kind.HELLO, wire.VERSIONS.pack(*wire.own_versions()), self.setup)
            _, offer = wire.receive(self._socket, (Kind.OFFER,), route.timeout)
            self.setup.bytes += wire.HEADER.size + len(offer)
            self.ot = self._agree(printable(terms.decode(errors="replace")))
            self.fingerprint = public.fingerprint(offer)
            self._check_pin()
            self.public = public.decode_public(offer, max(public.CHECK_SECONDS, route.timeout / 6))
            self._kernel = wire.kernel_session(
                self._socket,
                server=False,
                timeout=route.timeout,
                phase_timeout=route.phase_timeout,
                ot=self.ot,
            )
            self.setup.add(self._kernel.setup())

    def prepare(
        self, index: int, count: int, report: Callable[[float], object] | None, continues: bool
    ) -> list[tuple[_kernels.Stock, Phase]]:
        """Run one offline phase of the plan with that index. Each query gets its share of it."""
        schedule, cost = self.public.plans[index].schedule, Phase()
        with self._talking():
            with cost.timed():
                self._check_idle()
                self._request(Kind.PREPARE, wire.REQUEST.pack(index, count, continues), cost)
            if index not in self._introduced:
                with self.setup.timed():
                    self.setup.add(self._kernel.introduce(schedule, None))
                self._introduced.add(index)
            with cost.timed():
                stocks, traffic = self._kernel.prepare_many(schedule, None, count, report)
        cost.add(traffic)
        return list(zip(stocks, cost.split(count), strict=True))

    def run(self, index: int, stock: _kernels.Stock, query: Integers, cost: Phase) -> Integers:
        """Run one online phase, and add it to `cost`."""
        with cost.timed(), self._talking():
            self._check_idle()
            request = wire.REQUEST.pack(index, 1, False)
            cost.bytes += wire.send(self._socket, Kind.RUN, request, self._route.timeout)
            revealed, traffic = self._kernel.run(stock, query)
        cost.add(traffic)
        return revealed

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

    def close(self) -> None:
        self.closed = True
        self._resources.close()

    def _open(self) -> wire.Stream:
        route = self._route
        raw = self._resources.enter_context(emulated(self._dial(), route.link))
        if route.context is None:
            return raw
        tunnel = Tunnel(raw, route.context, route.server.host)
        tunnel.handshake(route.timeout)
        return tunnel

    def _dial(self) -> socket.socket:
        try:
            return self._route.server.dial(self._route.timeout)
        except OSError as error:
            mode = " for TLS (--insecure turns that off)" if self._route.context else ""
            raise PeerError(
                f"Cannot reach {self._route.server}{mode}: {error.strerror or error}. Check the "
                "address, and that `obliq serve` is running there."
            ) from error

    def _request(self, kind: Kind, payload: bytes, cost: Phase) -> bytes:
        sent = wire.send(self._socket, kind, payload, self._route.timeout)
        wanted = Kind.TERMS if kind == Kind.HELLO else Kind.ACCEPT
        answer, content = wire.receive(self._socket, (wanted, Kind.REFUSAL), self._route.timeout)
        if answer == Kind.REFUSAL:
            raise (_Declined if kind == Kind.PREPARE else PeerError)(self._refusal(content))
        cost.add(Phase(bytes=sent + wire.HEADER.size + len(content), rounds=1))
        return content

    def _check_idle(self) -> None:
        """Between queries, a server speaks only to say why it has closed the session."""
        if wire.has_spoken(self._socket, 0):
            _, content = wire.receive(self._socket, (Kind.REFUSAL,), self._route.timeout)
            raise PeerError(self._refusal(content))

    def _refusal(self, content: bytes) -> str:
        message = printable(content.decode(errors="replace"))
        return f"The server at {self._route.server} says: {message}"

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

    @contextmanager
    def _talking(self) -> Iterator[None]:
        """Name what went wrong in an exchange. One that was cut off ends the connection."""
        server = self._route.server
        if self.closed:
            raise PeerError(f"The session with {server} is closed. Connect again.")
        start = time.monotonic()
        try:
            yield
        except _Declined as error:
            raise PeerError(str(error)) from None
        except _kernels.PlacementError:
            raise
        except BaseException as error:
            self.close()
            if cause := _explain(error, time.monotonic() - start):
                raise PeerError(f"Cannot use the server at {server}: {cause}.") from error
            raise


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
