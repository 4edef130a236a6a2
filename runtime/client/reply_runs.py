"""The runs of one reply against a server. Later blocks are prepared while earlier ones run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future
from contextlib import suppress

from obliq import _kernels
from obliq.errors import InputError, PeerError, RangeError
from obliq.plan.encoding import Integers
from obliq.runtime.client.batch import required
from obliq.runtime.client.connection import DeclinedError, StoppingError
from obliq.runtime.client.link import Link
from obliq.runtime.generation import block_at
from obliq.runtime.stats import Stats


class ReplyRuns:
    failure: RangeError | None = None

    def __init__(
        self, link: Link, order: Sequence[int], workers: Executor, on_run: Callable[[int], None]
    ) -> None:
        """`on_run` gets the index of each plan that has run."""
        self._own_stats = Stats()
        self.stats: Stats | None = self._own_stats
        self._link, self._order, self._workers, self._on_run = link, order, workers, on_run
        self._plans = link.first.public.plans
        self._state = _kernels.State()
        self._done = 0
        self._ahead: Future[None] | None = None
        for index in set(order):
            link.stock.require_room(index, 0)

    def run(self, query: Integers) -> Integers:
        link, index = self._link, self._order[self._done]
        if not link.stock.count(index):
            self._await_ahead()
            try:
                self._prepare_now()
            except StoppingError:
                raise
            except (DeclinedError, InputError):
                link.clear(self._own_stats)  # The stock of other plans may be in the way.
                self._prepare_now()
        self._look_ahead()
        answers = link.run(index, iter([query]), 1, self._own_stats, self._state)
        if not answers:
            self._await_ahead()
            raise PeerError("The session was closed in the middle of a reply. Connect again.")
        self._done += 1
        self._on_run(index)
        return required(answers[0])

    def end(self) -> None:
        """A server that has gone has forgotten the state too, and the reply is still good."""
        if self._done and not self._link.has_ended:
            with suppress(PeerError):
                self._link.end_reply(self._own_stats)

    def _prepare_now(self) -> None:
        stock, index = self._link.stock, self._order[self._done]
        count = block_at(self._plans, self._order, self._done)
        self._link.prepare(index, lambda: 0 if stock.count(index) else count, None, self._done > 0)

    def _look_ahead(self) -> None:
        """Start on the next block once no more than a quarter of one is left in stock."""
        if self._ahead and (not self._ahead.done() or self._ahead.exception()):
            return
        place, used = self._done, Counter[int]()
        for index in self._order[self._done :]:
            used[index] += 1
            if used[index] > self._link.stock.count(index):
                break
            place += 1
        in_stock = self._order[self._done + 1 : place]
        if (
            place == len(self._order)
            or sum(1 / self._plans[i].schedule.runs for i in in_stock) > 1 / 4
        ):
            return
        count = block_at(self._plans, self._order, place)
        with suppress(RuntimeError):  # The session has been closed, which the run will say.
            self._ahead = self._workers.submit(
                self._link.prepare, self._order[place], lambda: count, None, True, is_timed=False
            )

    def _await_ahead(self) -> None:
        """A party may have had no room for two blocks. The caller then asks again for one."""
        ahead, self._ahead = self._ahead, None
        if ahead:
            with suppress(DeclinedError, InputError), self._own_stats.offline.timed():
                ahead.result()
