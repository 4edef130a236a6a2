"""`obliq.connect`, and the session that it gives."""

from __future__ import annotations

import numbers
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import TracebackType
from typing import Any

from obliq import _kernels
from obliq.errors import InputError
from obliq.plan import Plan
from obliq.plan.choice import choose_plan, plan_for_rows
from obliq.plan.encoding import Arrays, Integers, bind_inputs
from obliq.runtime import budget
from obliq.runtime.asking import Asking
from obliq.runtime.bundle.public import PublicPart
from obliq.runtime.client.batch import Batch
from obliq.runtime.client.connection import Route, ServerConnection
from obliq.runtime.client.stockroom import Stockroom
from obliq.runtime.network import tls, wire
from obliq.runtime.network.address import Address
from obliq.runtime.network.emulation import parse_link
from obliq.runtime.network.ot import Backend, check_backend
from obliq.runtime.stats import Phase, Result, Stats
from obliq.runtime.text import Vocabulary, plan_for_tokens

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
    """Open a session with `obliq serve`.

    Args:
        address: The server's `HOST:PORT`.
        ca: A PEM file with the authority that signed the server's certificate. With this or
            `cert`, and beyond loopback, the connection uses TLS.
        cert: The client's own certificate, for a server that asks for one.
        key: That certificate's key.
        insecure: Go without TLS beyond loopback too.
        timeout: The seconds that the server may stay silent.
        phase_timeout: The seconds that one phase of a query may take in all.
        fingerprint: Refuse a server whose plan has another fingerprint than this.
        max_memory: The bytes that prepared queries may take. The default is half of the memory.
        ot: Refuse a server that uses another OT extension than this.
        emulate: Slow the link to `"lan"`, `"wan"` or `"MBITS,RTT_MS"`, for measurements.

    Raises:
        PeerError: The server is unreachable, untrusted, busy or of another release.
    """
    for name, limit in (("timeout", timeout), ("phase timeout", phase_timeout)):
        if not isinstance(limit, numbers.Real) or not 0 < limit <= MAX_TIMEOUT:
            raise InputError(f"The {name} is {limit!r}; give seconds, above 0 up to {MAX_TIMEOUT}.")
    if ot is not None:
        check_backend(ot)
    server = Address.parse(address)
    secure = (ca, cert, key) != (None, None, None) or not (insecure or server.is_loopback)
    context = tls.client_context(ca, cert, key) if secure else None
    link = parse_link(emulate)
    route = Route(server, context, float(timeout), float(phase_timeout), fingerprint, ot, link)
    memory = budget.default_limit() if max_memory is None else max_memory
    return Session(ServerConnection(route), memory)


class Session(Asking):
    """A connection that serves many queries. `obliq.connect` makes one, and `with` closes it.

    The server cannot tell a `RangeError` from a result, unless the caller then acts otherwise.
    Threads may share a session. A forked process may not, and gets an `ObliqError`.

    Attributes:
        fingerprint: Names the server's plans and tokenizer, as `obliq inspect` does.
        ot: The OT extension that the server has chosen.
        progress: Set this to a function, which then gets the fraction done of each call.
    """

    def __init__(self, connection: ServerConnection, max_memory: int) -> None:
        self.fingerprint = connection.fingerprint
        self.ot = connection.ot
        self.progress: Callable[[float], Any] | None = None
        self._connection = connection
        self._stock = Stockroom(self.plans, max_memory)
        self._lock = threading.RLock()

    @property
    def plans(self) -> tuple[Plan, ...]:
        """The server's public plans, one for each set of input shapes."""
        return self._public.plans

    @property
    def vocabulary(self) -> Vocabulary | None:
        """A text model's tokenizer and labels."""
        return self._public.vocabulary

    def prepare(
        self, count: int = 1, *, tokens: int | None = None, rows: int | None = None
    ) -> None:
        """Run the offline phase of `count` more queries together, before any input exists.

        For a text model, `tokens` picks the length bucket; the default is the first. For a table
        model, `rows` picks the batch size that a call with so many rows will use.
        """
        if not isinstance(count, numbers.Integral) or count < 0:
            raise InputError(f"Cannot prepare {count!r} queries; give a whole number from 0.")
        index = plan_for_tokens(self.plans, tokens)
        if rows is not None:
            if not isinstance(rows, numbers.Integral) or rows < 1 or not self._public.table:
                raise InputError("rows is for a table model, and is a whole number from 1.")
            index = plan_for_rows(self.plans, rows)
        with self._turn():
            self._stock.require_room(index, count)
            for done in range(0, count, _kernels.MAX_TOGETHER):
                group = int(min(count - done, _kernels.MAX_TOGETHER))
                report = self._reporter(done, group, count)
                self._stock.add(index, self._connection.prepare(index, group, report, False))

    def run(self, /, *inputs: Any, **named_inputs: Any) -> Result:
        """Ask one private query, or several for a larger batch. Prepares what is not in stock.

        The stats hold the query's offline phase, whenever it ran, or its share of one for
        several. Only the session's first result holds the setup. A later one holds a little
        more of it if its plan has weights that no earlier plan had.
        """
        return self._labelled(self._inputs(inputs, named_inputs), simulate=False)

    def close(self) -> None:
        """End the session, and discard what was prepared. Another thread's call is cut off.

        In a forked process this does nothing, since the session is the parent's.
        """
        try:
            self._connection.cancel()
        except _kernels.ForkError:
            return
        with self._lock:
            self._stock.clear()
            self._connection.close()

    def __enter__(self) -> Session:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.close()

    @property
    def _public(self) -> PublicPart:
        return self._connection.public

    def _evaluate(self, inputs: Arrays, simulate: bool) -> Result:
        if simulate:
            raise InputError("A session cannot simulate, as it has no weights. Use obliq.load.")
        arrays = bind_inputs(self.plans[0], (), inputs)
        index = choose_plan(self.plans, arrays)
        # This comes before any array of the plan's size is made.
        self._stock.require_room(index, 0 if self._stock.has(index) else 1)
        batch = Batch(self.plans[index], arrays)
        offline, online = Phase(), Phase()
        asked = 0

        def ask(query: Integers) -> Integers:
            nonlocal asked
            if not self._stock.has(index):
                report = self._reporter(asked, 1, len(batch.queries))
                self._stock.add(index, self._connection.prepare(index, 1, report, asked > 0))
            asked += 1
            stock, cost = self._stock.take(index)
            offline.add(cost)
            return self._connection.run(index, stock, query, online)

        with self._turn():
            outputs = batch.evaluate(ask)
            setup, self._connection.setup = self._connection.setup, Phase()
        return Result(outputs, Stats(setup, offline, online))

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """Keep other threads out, and free the stock once the connection has ended."""
        self._connection.require_own_process()
        with self._lock:
            try:
                yield
            finally:
                if self._connection.closed:
                    self._stock.clear()

    def _reporter(self, done: int, group: int, count: int) -> Callable[[float], Any] | None:
        progress = self.progress
        return (lambda fraction: progress((done + group * fraction) / count)) if progress else None
