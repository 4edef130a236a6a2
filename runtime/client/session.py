"""The party that has the input."""

from __future__ import annotations

import numbers
import socket
import ssl
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import TracebackType
from typing import Any

from obliq import _kernels
from obliq.errors import InputError, PeerError
from obliq.formatting import format_bytes, printable
from obliq.plan import Plan
from obliq.plan.encoding import Arrays, Integers, bind_inputs
from obliq.runtime import budget
from obliq.runtime.bundle import public
from obliq.runtime.client.batch import Batch, choose_plan
from obliq.runtime.network import tls, wire
from obliq.runtime.network.address import Address
from obliq.runtime.network.emulation import EmulatedLink, emulated, parse_link
from obliq.runtime.network.ot import Backend, check_backend
from obliq.runtime.network.tunnel import Tunnel
from obliq.runtime.network.wire import Kind
from obliq.runtime.stats import Phase, Result, Stats
from obliq.runtime.text import plan_for_tokens, tokenize

MAX_TIMEOUT = 1_000_000


def connect(
    address: str,
    ca: tls.File = None,
    cert: tls.File = None,
    key: tls.File = None,
    insecure: bool = False,
    timeout: float = 60,
    *,
    phase_timeout: float = wire.PHASE_TIMEOUT,
    fingerprint: str | None = None,
    max_memory: int | None = None,
    ot: Backend | None = None,
    emulate: str | None = None,
) -> Session:
    """Open a session with `obliq serve` at HOST:PORT.

    TLS is used if `ca` or `cert` is given, and beyond loopback unless `insecure` is set.
    `timeout` is the seconds that the server may stay silent, and `phase_timeout` those that one
    phase of a query may take in all. `fingerprint` pins the plan, and `ot` the OT extension.
    `max_memory` limits the bytes of prepared queries; the default is half of the machine's.
    `emulate` slows the link to "lan", "wan" or "MBITS,RTT_MS", for measurements.
    """
    for name, limit in (("timeout", timeout), ("phase timeout", phase_timeout)):
        if not isinstance(limit, numbers.Real) or not 0 < limit <= MAX_TIMEOUT:
            raise InputError(f"The {name} is {limit!r}; give seconds, above 0 up to {MAX_TIMEOUT}.")
    if ot is not None:
        check_backend(ot)
    server = Address.parse(address)
    secure = (ca, cert, key) != (None, None, None) or not (insecure or server.is_loopback)
    return Session(
        server,
        tls.client_context(ca, cert, key) if secure else None,
        float(timeout),
        float(phase_timeout),
        fingerprint,
        ot,
        budget.default_limit() if max_memory is None else max_memory,
        parse_link(emulate),
    )


class Session:
    """A connection that serves many queries. Made by `obliq.connect`.

    The server cannot tell a `RangeError` from a result, unless the caller then acts otherwise.
    """

    def __init__(
        self,
        server: Address,
        context: ssl.SSLContext | None,
        timeout: float,
        phase_timeout: float,
        fingerprint: str | None,
        ot: Backend | None,
        max_memory: int,
        link: EmulatedLink | None,
    ) -> None:
        # Called with the fraction done of a `prepare` or a `run`.
        self.progress: Callable[[float], Any] | None = None
        self._server = server
        self._timeout = timeout
        self._budget = budget.Budget(max_memory)
        self._stock: defaultdict[int, deque[tuple[_kernels.Stock, Phase]]] = defaultdict(deque)
        self._resources = ExitStack()
        self._lock = threading.RLock()
        self._closed = False
        self._setup = Phase()
        with self._setup.timed(), self._talking():
            raw = self._resources.enter_context(emulated(self._dial(context), link))
            self._socket: wire.Stream = raw
            if context:
                self._socket = Tunnel(raw, context, server.host)
                self._socket.handshake(timeout)
            terms = self._request(Kind.HELLO, wire.VERSIONS.pack(*wire.own_versions()), self._setup)
            _, offer = wire.receive(self._socket, (Kind.OFFER,), timeout)
            self._setup.bytes += wire.HEADER.size + len(offer)
            self.ot = self._agree(printable(terms.decode(errors="replace")), ot)
            self.fingerprint = public.fingerprint(offer)
            self._check_pin(fingerprint)
            self._public = public.decode_public(offer, max(public.CHECK_SECONDS, timeout / 6))
            self._kernel = wire.kernel_session(
                self._socket, server=False, timeout=timeout, phase_timeout=phase_timeout, ot=self.ot
            )
            self._setup.add(self._kernel.setup())

    @property
    def plans(self) -> tuple[Plan, ...]:
        return self._public.plans

    @property
    def input_names(self) -> list[str]:
        return [spec.name for spec in self._public.plans[0].inputs]

    @property
    def labels(self) -> tuple[str, ...]:
        """A text classifier's names for its logits."""
        return self._public.vocabulary.labels if self._public.vocabulary else ()

    def tokenize(self, text: str) -> Arrays:
        """The inputs of a text model for `text`, padded to the smallest bucket that holds it."""
        return tokenize(self._public.vocabulary, self._public.plans, text)

    def prepare(self, count: int = 1, *, tokens: int | None = None) -> None:
        """Run the offline phase of `count` more queries together, before any input exists.

        For a text model, `tokens` picks the length bucket; the default is the first.
        """
        if not isinstance(count, numbers.Integral) or count < 0:
            raise InputError(f"Cannot prepare {count!r} queries; give a whole number from 0.")
        index = plan_for_tokens(self._public.plans, tokens)
        with self._lock:
            self._check_memory(index, count)
            for done in range(0, count, _kernels.MAX_TOGETHER):
                group = int(min(count - done, _kernels.MAX_TOGETHER))
                self._prepare(index, group, self._reporter(done, group, count), continues=False)

    def run(self, /, *inputs: Any, **named_inputs: Any) -> Result:
        """One private query, or several for a larger batch. Prepares what is not in stock.

        The stats hold the query's offline phase, whenever it ran, or its share of one for
        several. Only the session's first result holds the setup.
        """
        arrays = bind_inputs(self._public.plans[0], inputs, named_inputs)
        index = choose_plan(self._public.plans, arrays)
        # Before any array of the plan's size is made.
        self._check_memory(index, 0 if self._stock[index] else 1)
        batch = Batch(self._public.plans[index], arrays)
        offline, online = Phase(), Phase()
        asked = 0

        def ask(query: Integers) -> Integers:
            nonlocal asked
            if not self._stock[index]:
                self._prepare(index, 1, self._reporter(asked, 1, len(batch.queries)), asked > 0)
            asked += 1
            stock, cost = self._stock[index].popleft()
            offline.add(cost)
            try:
                with online.timed():
                    return self._run(index, stock, query, online)
            finally:
                self._budget.give_back(budget.query_bytes(self._public.plans[index]))

        with self._lock:
            outputs = batch.evaluate(ask)
            setup, self._setup = self._setup, Phase()
        return Result(outputs, Stats(setup, offline, online))

    def close(self) -> None:
        """End the session, and discard what was prepared. Another thread's call is cut off."""
        if hasattr(self, "_kernel"):
            self._kernel.cancel()
        with self._lock:
            self._closed = True
            self._stock.clear()
            self._resources.close()

    def __enter__(self) -> Session:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.close()

    def _prepare(
        self, index: int, count: int, report: Callable[[float], Any] | None, continues: bool
    ) -> None:
        plan, cost = self._public.plans[index], Phase()
        with cost.timed(), self._talking():
            self._check_idle()
            self._request(Kind.PREPARE, wire.REQUEST.pack(index, count, continues), cost)
            stocks, traffic = self._kernel.prepare_many(plan.schedule, None, count, report)
        cost.add(traffic)
        self._budget.take(count * budget.query_bytes(plan))
        self._stock[index].extend(zip(stocks, cost.split(count), strict=True))

    def _run(self, index: int, stock: _kernels.Stock, query: Integers, cost: Phase) -> Integers:
        with self._talking():
            self._check_idle()
            request = wire.REQUEST.pack(index, 1, False)
            cost.bytes += wire.send(self._socket, Kind.RUN, request, self._timeout)
            revealed, traffic = self._kernel.run(stock, query)
        cost.add(traffic)
        return revealed

    def _request(self, kind: Kind, payload: bytes, cost: Phase) -> bytes:
        sent = wire.send(self._socket, kind, payload, self._timeout)
        wanted = Kind.TERMS if kind == Kind.HELLO else Kind.ACCEPT
        answer, content = wire.receive(self._socket, (wanted, Kind.REFUSAL), self._timeout)
        if answer == Kind.REFUSAL:
            # A refused PREPARE leaves the session and its stock as they were.
            raise (_Declined if kind == Kind.PREPARE else PeerError)(self._refusal(content))
        cost.add(Phase(bytes=sent + wire.HEADER.size + len(content), rounds=1))
        return content

    def _check_idle(self) -> None:
        """Between queries, a server speaks only to say why it has closed the session."""
        if wire.has_spoken(self._socket, 0):
            _, content = wire.receive(self._socket, (Kind.REFUSAL,), self._timeout)
            raise PeerError(self._refusal(content))

    def _refusal(self, content: bytes) -> str:
        return f"The server at {self._server} says: {printable(content.decode(errors='replace'))}"

    def _agree(self, offered: str, wanted: Backend | None) -> str:
        uses = f"The server at {self._server} uses the OT back end {offered!r}"
        if wanted not in (None, offered):
            raise PeerError(f"{uses}, not {wanted!r}. Give both the same --ot (ot=).")
        if offered not in _kernels.OT_BACKENDS:
            raise PeerError(
                f"{uses}, which this build of obliq lacks. See docs/design/ot.md, or ask its owner to "
                "serve without --ot."
            )
        return offered

    def _check_pin(self, pinned: str | None) -> None:
        if pinned is not None and pinned.strip().lower() != self.fingerprint:
            raise PeerError(
                f"The server at {self._server} runs another model: its fingerprint is "
                f"{self.fingerprint}, not {pinned}. Ask its owner for the current one."
            )

    def _check_memory(self, index: int, count: int) -> None:
        each = budget.query_bytes(self._public.plans[index])
        limit = format_bytes(self._budget.limit)
        if each > self._budget.limit:
            raise PeerError(
                f"The server's plan needs {format_bytes(each)} of memory for a query, and the "
                f"limit is {limit}. If you expect that, raise max_memory (--max-memory)."
            )
        room = (self._budget.limit - self._budget.used) // each
        if count > room:
            raise InputError(
                f"The memory limit of {limit} leaves room for {room} more queries, not {count}. "
                "Prepare fewer, use those in stock, or raise max_memory."
            )

    def _reporter(self, done: int, group: int, count: int) -> Callable[[float], Any] | None:
        progress = self.progress
        return (lambda fraction: progress((done + group * fraction) / count)) if progress else None

    def _dial(self, context: ssl.SSLContext | None) -> socket.socket:
        try:
            return self._server.dial(self._timeout)
        except OSError as error:
            mode = " for TLS (--insecure turns that off)" if context else ""
            raise PeerError(
                f"Cannot reach {self._server}{mode}: {error.strerror or error}. Check the "
                "address, and that `obliq serve` is running there."
            ) from error

    @contextmanager
    def _talking(self) -> Iterator[None]:
        """Names what went wrong in an exchange. One that was cut off ends the session."""
        if self._closed:
            raise PeerError(f"The session with {self._server} is closed. Connect again.")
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
                raise PeerError(f"Cannot use the server at {self._server}: {cause}.") from error
            raise


class _Declined(Exception):
    pass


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
