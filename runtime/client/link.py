"""One session with one server: its connections, and the stock that lives and ends with them."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from itertools import islice

from obliq import _kernels
from obliq.errors import PeerError
from obliq.plan.encoding import Integers
from obliq.runtime.client.batch import Answer
from obliq.runtime.client.connection import Connection, FirstConnection, Route, SecondConnection
from obliq.runtime.client.stockroom import Stockroom
from obliq.runtime.network.wire import Kind
from obliq.runtime.stats import Stats

# Behind a proxy, a second connection may reach other replicas before it reaches the session's.
_JOIN_ATTEMPTS = 32

Report = Callable[[float], object] | None


class Link:
    """Threads may share it. A thread that holds `_running` may take `_first_in_use`, and not the
    other way round."""

    def __init__(self, route: Route, max_memory: int) -> None:
        self.first = FirstConnection(route)
        self.stock = Stockroom(self.first.public.plans, max_memory)
        self.has_ended = False
        self._second: SecondConnection | None = None
        self._has_tried_to_join = False
        self._first_in_use = threading.RLock()
        # Queries run one phase at a time, in the order of their stocks.
        self._running = threading.RLock()
        # What has been paid once, and is in no result yet.
        self._setups = [self.first.setup]

    def prepare(
        self,
        index: int,
        wanted: Callable[[], int],
        report: Report,
        continues: bool,
        *,
        is_timed: bool = True,
    ) -> None:
        """Run one offline phase. `wanted` says for how many, once no other is under way.

        Unless `is_timed`, its seconds are left out of the stats, since they overlap another phase.
        """
        with self._ending_on_failure(), self._first_in_use:
            if (count := min(wanted(), _kernels.MAX_TOGETHER)) > 0:
                self.stock.require_room(index, count)
                prepared, setup = self.first.prepare(index, count, report, continues)
                for cost in () if is_timed else (setup, *(cost for _, cost in prepared)):
                    cost.seconds = 0
                self._setups.append(setup)
                self.stock.add(index, prepared)

    def run(
        self,
        index: int,
        queries: Iterator[Integers],
        most: int,
        stats: Stats,
        state: _kernels.State | None = None,
    ) -> list[Answer]:
        """Run one online phase for as many of the queries as are in stock, which may be none."""
        with self._ending_on_failure(), self._running:
            if not self.stock.count(index):
                return []
            with self._free_connection() as connection:
                connection.check()
                prepared = self.stock.take(index, min(most, _kernels.MAX_TOGETHER))
                if not prepared:
                    return []
                try:
                    encoded, stocks = (
                        list(islice(queries, len(prepared))),
                        [x.stock for x in prepared],
                    )
                    answers, cost = connection.run(index, prepared[0].id, stocks, encoded, state)
                except BaseException:
                    connection.close()  # The server still holds these stocks.
                    raise
            stats.online.add(cost)
            for each in prepared:
                stats.offline.add(each.cost)
            while self._setups:
                stats.setup.add(self._setups.pop())
            return answers

    def end_reply(self, stats: Stats) -> None:
        """Have the server forget the state. A block that has begun on it cannot serve another."""
        with self._ending_on_failure(), self._running, self._free_connection() as connection:
            self._discard(connection, Kind.END, stats)

    def clear(self, stats: Stats) -> None:
        """Have both parties drop all stock, which makes room for what is needed now."""
        with self._ending_on_failure(), self._running, self._first_in_use:
            self._discard(self.first, Kind.CLEAR, stats)

    def join(self) -> bool:
        """Open the second connection, unless that has been tried. Return whether there is one."""
        with self._running, ExitStack() as strays, suppress(PeerError):
            for _ in range(0 if self._has_tried_to_join else _JOIN_ATTEMPTS):
                self._has_tried_to_join = True
                second = SecondConnection(self.first)
                self._setups.append(second.setup)
                if second.has_joined:
                    self._second = second
                    break
                # While it stays open, a proxy sends the next one to a replica that has fewer.
                strays.callback(second.close)
        return self._second is not None

    def check(self, *, ping: bool) -> None:
        """Raise PeerError if the server has left. A connection that is in use is left alone."""
        for connection, lock in ((self.first, self._first_in_use), (self._second, self._running)):
            with self._ending_on_failure(), _if_free(lock) as is_free:
                if connection and is_free:
                    connection.check(ping=ping)

    def close(self) -> None:
        """Cut off the calls of other threads, and free the stock."""
        self.has_ended = True
        for connection in filter(None, (self.first, self._second)):
            connection.cancel()
        with self._running, self._first_in_use:
            for connection in filter(None, (self.first, self._second)):
                connection.close()
            self.stock.clear()

    def _discard(self, connection: Connection, kind: Kind, stats: Stats) -> None:
        rest = self.stock.take_rest(only_begun=kind == Kind.END)
        stats.online.add(connection.discard(kind, [each.stock for each in rest]))
        for each in rest:
            stats.offline.add(each.cost)

    @contextmanager
    def _free_connection(self) -> Iterator[Connection]:
        with (
            _if_free(self._first_in_use) if self._second is None else nullcontext(False) as is_free
        ):
            if is_free:
                yield self.first
                return
        if self.join():
            assert self._second
            yield self._second
            return
        with self._first_in_use:
            yield self.first

    @contextmanager
    def _ending_on_failure(self) -> Iterator[None]:
        try:
            yield
        finally:
            if self.first.closed or (self._second and self._second.closed):
                self.close()


@contextmanager
def _if_free(lock: threading.RLock) -> Iterator[bool]:
    is_free = lock.acquire(blocking=False)
    try:
        yield is_free
    finally:
        if is_free:
            lock.release()
