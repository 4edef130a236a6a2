"""`obliq.connect`, and the session that it gives."""

from __future__ import annotations

import asyncio
import itertools
import numbers
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from types import TracebackType
from typing import Any

from obliq import _kernels
from obliq.errors import InputError, PeerError
from obliq.plan import Plan
from obliq.plan.choice import choose_plan, plan_for_rows
from obliq.plan.encoding import Arrays, bind_inputs
from obliq.runtime import budget
from obliq.runtime.asking import Asking
from obliq.runtime.bundle.public import PublicPart
from obliq.runtime.client.batch import Answer, Batch, group_size
from obliq.runtime.client.connection import DeclinedError, Route, StoppingError
from obliq.runtime.client.keeper import Keeper, first_plans
from obliq.runtime.client.link import Link
from obliq.runtime.client.reply_runs import ReplyRuns
from obliq.runtime.generation import Runs
from obliq.runtime.network import tls, wire
from obliq.runtime.network.address import Address
from obliq.runtime.network.emulation import parse_link
from obliq.runtime.network.ot import Backend, check_backend
from obliq.runtime.stats import Result, Stats
from obliq.runtime.text import Vocabulary, choose_bucket, plan_for_tokens

# Calls that are awaited run in so many threads, and more wait for their turn.
_ASYNC_THREADS = 4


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
    keep_prepared: int = 0,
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
        keep_prepared: Keep so many queries in stock, from a background thread. The session then
            also stays alive while it is idle, and connects again after it has lost its server.

    Raises:
        PeerError: The server is unreachable, untrusted, busy or of another release.
    """
    limits = (
        wire.require_seconds("timeout", timeout),
        wire.require_seconds("phase timeout", phase_timeout),
    )
    if not isinstance(keep_prepared, numbers.Integral) or keep_prepared < 0:
        raise InputError(f"keep_prepared is {keep_prepared!r}; give a whole number from 0.")
    if ot is not None:
        check_backend(ot)
    server = Address.parse(address)
    secure = (ca, cert, key) != (None, None, None) or not (insecure or server.is_loopback)
    context = tls.client_context(ca, cert, key) if secure else None
    link = parse_link(emulate)
    route = Route(server, context, *limits, fingerprint, ot, link)
    memory = budget.default_limit() if max_memory is None else max_memory
    return Session(route, memory, int(keep_prepared))


class Session(Asking):
    """A connection that serves many queries. `obliq.connect` makes one, and `with` closes it.

    The server cannot tell a `RangeError` from a result, unless the caller then acts otherwise.
    Threads may share a session. A forked process may not, and gets an `ObliqError`.

    Attributes:
        progress: Set this to a function, which then gets the fraction done of each call.
    """

    def __init__(self, route: Route, max_memory: int, keep_prepared: int = 0) -> None:
        self.progress: Callable[[float], Any] | None = None
        self._route, self._max_memory = route, max_memory
        self._only_link: Link | None = None
        self._keeper: Keeper | None = None
        self._workers = ThreadPoolExecutor(_ASYNC_THREADS, "obliq")
        # A session has one state, so its replies take turns.
        self._replying = threading.RLock()
        self._is_replying = False
        link = Link(route, max_memory)
        if not keep_prepared:
            self._only_link = link
            return
        try:
            link.stock.require_room(0, keep_prepared)
            self._keeper = Keeper(link, keep_prepared, self._reconnect)
        except BaseException:
            link.close()
            raise

    @property
    def fingerprint(self) -> str:
        """Names the server's plans and tokenizer, as `obliq inspect` does."""
        return self._link.first.fingerprint

    @property
    def model_id(self) -> str:
        """Names the server's model. It changes with the weights, and tells nothing of them."""
        return self._link.first.ticket.model_id

    @property
    def ot(self) -> str:
        """The OT extension that the server has chosen."""
        return self._link.first.ot

    @property
    def prepared(self) -> int:
        """How many queries are in stock, over all plans."""
        return len(self._link.stock)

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
        model, `rows` picks the batch size that a call with so many rows will use. For text
        generation a query is a prompt of so many `tokens`, with its first 16 steps.
        """
        if not isinstance(count, numbers.Integral) or count < 0:
            raise InputError(f"Cannot prepare {count!r} queries; give a whole number from 0.")
        link = self._live_link()
        plans = link.first.public.plans
        if link.first.public.decoding and rows is None:
            self._prepare_replies(link, int(count), 1 if tokens is None else tokens)
            return
        index = plan_for_tokens(plans, tokens)
        if rows is not None:
            if not isinstance(rows, numbers.Integral) or rows < 1 or not self._public.table:
                raise InputError("rows is for a table model, and is a whole number from 1.")
            index = plan_for_rows(plans, rows)
        link.stock.require_room(index, count)
        for done in range(0, count, _kernels.MAX_TOGETHER):
            group = int(min(count - done, _kernels.MAX_TOGETHER))
            link.prepare(index, partial(int, group), self._reporter(done, group, count), False)
        if self._keeper:
            self._keeper.note_use(index)

    def run(self, /, *inputs: Any, **named_inputs: Any) -> Result:
        """Ask one private query, or several for a larger batch. Prepares what is not in stock.

        The stats hold the query's offline phase, whenever it ran, or its share of one for
        several. Only the session's first result holds the setup. A later one holds a little
        more of it if its plan has weights that no earlier plan had.
        """
        return self._labelled(self._inputs(inputs, named_inputs), simulate=False)

    async def run_async(self, /, *inputs: Any, **named_inputs: Any) -> Result:
        """As `run`, without blocking the event loop.

        If it is cancelled, the phase that is under way ends in the background, and no other
        starts. So the session stays usable.
        """
        self._link.first.require_own_process()
        cancelled = threading.Event()

        def run() -> Result:
            return self._labelled(self._inputs(inputs, named_inputs), False, cancelled=cancelled)

        try:
            future = self._workers.submit(run)
        except RuntimeError:
            raise PeerError(
                f"The session with {self._route.server} is closed. Connect again."
            ) from None
        try:
            return await asyncio.wrap_future(future)
        except asyncio.CancelledError:
            cancelled.set()
            raise

    def close(self) -> None:
        """End the session, and discard what was prepared. Another thread's call is cut off.

        In a forked process this does nothing, since the session is the parent's.
        """
        with suppress(_kernels.ForkError):
            if self._keeper:
                self._keeper.stop()
            self._link.close()
            self._workers.shutdown(wait=False)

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
    def _link(self) -> Link:
        link = self._keeper.link if self._keeper else self._only_link
        assert link
        return link

    @property
    def _public(self) -> PublicPart:
        return self._link.first.public

    def _live_link(self) -> Link:
        self._link.first.require_own_process()
        return self._keeper.live_link() if self._keeper else self._link

    def _reconnect(self) -> Link:
        """A text may be tokenized already, so the new model must read inputs as the old did."""
        link = Link(self._route, self._max_memory)
        if _reading(link.first.public) != _reading(self._public):
            link.close()
            raise PeerError(
                f"The server at {self._route.server} now has a model with other inputs, labels or "
                "another tokenizer. Connect again."
            )
        return link

    @property
    def _live_public(self) -> PublicPart:
        return self._live_link().first.public

    def _prepare_replies(self, link: Link, count: int, tokens: int) -> None:
        public = link.first.public
        assert public.decoding
        choose_bucket([public.decoding.tokens - 1], tokens)
        order = first_plans(public, tokens)
        for index in set(order):
            link.stock.require_room(
                index, count * order.count(index) * public.plans[index].schedule.runs
            )
        for done, index in enumerate(order * count):
            report = self._reporter(done, 1, count * len(order))
            link.prepare(index, partial(int, public.plans[index].schedule.runs), report, False)

    @contextmanager
    def _reply_runs(
        self, public: PublicPart, order: Sequence[int], simulate: bool
    ) -> Iterator[Runs]:
        _refuse_to_simulate(simulate)
        done = itertools.count(1)

        def on_run(index: int) -> None:
            if self._keeper:
                self._keeper.note_use(index)
            if self.progress:
                self.progress(next(done) / len(order))

        self._link.first.require_own_process()
        with self._replying, ExitStack() as cleanup:
            if self._is_replying:
                raise InputError(
                    "A session generates one reply at a time. To generate inside on_text, use "
                    "another session."
                )
            self._is_replying = True
            cleanup.callback(setattr, self, "_is_replying", False)
            cleanup.enter_context(self._keeper.paused() if self._keeper else nullcontext())
            link = self._live_link()
            if link.first.public is not public and link.first.public != public:
                raise PeerError(f"The server at {self._route.server} has a new model. Try again.")
            runs = ReplyRuns(link, order, self._workers, on_run)
            cleanup.callback(runs.end)
            yield runs

    def _evaluate(
        self, inputs: Arrays, simulate: bool, cancelled: threading.Event | None = None
    ) -> Result:
        _refuse_to_simulate(simulate)
        link, stats = self._live_link(), Stats()
        try:
            return self._ask(link, inputs, stats, cancelled)
        except PeerError as error:
            if self._keeper and isinstance(error, StoppingError):
                link.close()
            # The server may have left before the keeper saw it. A call tries one more.
            if not (self._keeper and link.has_ended):
                raise
        return self._ask(self._live_link(), inputs, stats, cancelled)

    def _ask(
        self, link: Link, inputs: Arrays, stats: Stats, cancelled: threading.Event | None
    ) -> Result:
        plans = link.first.public.plans
        arrays = bind_inputs(plans[0], (), inputs)
        index = choose_plan(plans, arrays)
        # This comes before any array of the plan's size is made.
        link.stock.require_room(index, 0)
        batch, group = Batch(plans[index], arrays), group_size(plans[index])
        queries, answers = batch.queries(), list[Answer]()

        def lacking() -> int:
            return 0 if link.stock.count(index) else max(min(count, link.stock.room(index)), 1)

        while (left := batch.count - len(answers)) and not (cancelled and cancelled.is_set()):
            if answered := link.run(index, queries, left, stats):
                answers += answered
                if self._keeper:
                    self._keeper.note_use(index)
                if self.progress and batch.count > 1:
                    self.progress(len(answers) / batch.count)
                continue
            count = min(left, group)
            try:
                link.prepare(
                    index, lacking, self._reporter(len(answers), count, batch.count), bool(answers)
                )
            except DeclinedError as error:
                if count == 1 or isinstance(error, StoppingError):
                    raise
                group = count // 2  # The server may have room for fewer.
        if left:
            raise asyncio.CancelledError
        return batch.result(answers, stats, model_id=link.first.ticket.model_id)

    def _reporter(self, done: int, group: int, count: int) -> Callable[[float], Any] | None:
        progress = self.progress
        return (lambda fraction: progress((done + group * fraction) / count)) if progress else None


def _refuse_to_simulate(simulate: bool) -> None:
    if simulate:
        raise InputError("A session cannot simulate, as it has no weights. Use obliq.load.")


def _reading(public: PublicPart) -> object:
    """All that decides how a call's raw input is read, and how its answer is."""
    return replace(public, plans=()), [spec.name for spec in public.plans[0].inputs]
