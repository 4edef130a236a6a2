"""Keeps a session connected and stocked, from a thread of its own."""

from __future__ import annotations

import atexit
import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from obliq.errors import ObliqError
from obliq.plan.decoding import order_of_runs
from obliq.runtime.bundle.public import PublicPart
from obliq.runtime.client.link import Link

LOGGER = logging.getLogger("obliq.client")

_POLL_SECONDS = 0.1
# After a failure the keeper waits twice as long each time, up to this.
_LONGEST_PAUSE = 5.0
# A proxy on the way may have a timeout of its own.
_MOST_SECONDS_BETWEEN_PINGS = 20.0


class Keeper:
    def __init__(self, link: Link, count: int, reconnect: Callable[[], Link]) -> None:
        """It keeps `count` queries of the first plan, and of each other one that has been used.

        Where a plan runs in blocks, it keeps so many of those.
        """
        self.link = link
        self._count, self._reconnect = count, reconnect
        self._plans = first_plans(link.first.public)
        self._last_use = self._last_ping = time.monotonic()
        self._connecting = threading.Lock()
        self._wake, self._has_stopped = threading.Event(), False
        self._is_paused = False
        _join(link)
        self._thread = threading.Thread(target=self._keep, name="obliq keeper", daemon=True)
        self._thread.start()
        # The interpreter must not end while a thread is inside the kernels.
        atexit.register(self.stop)

    def live_link(self) -> Link:
        """The present link, or a new one in place of one that has ended."""
        with self._connecting:
            if self.link.has_ended and not self._has_stopped:
                link = self._reconnect()
                _join(link)
                self.link = link
                if self._has_stopped:
                    link.close()
            return self.link

    def note_use(self, index: int) -> None:
        """A call has used that plan, so its stock is refilled first."""
        self._plans = [index, *(other for other in self._plans if other != index)]
        self._last_use = time.monotonic()
        self._wake.set()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """A reply prepares its own blocks, and a refill might take their room."""
        self._is_paused = True
        try:
            yield
        finally:
            self._is_paused = False
            self._wake.set()

    def stop(self) -> None:
        atexit.unregister(self.stop)
        self._has_stopped = True
        self._wake.set()
        with suppress(ObliqError):
            self.link.first.require_own_process()
            self.link.close()
            # It may be dialling, and then closes that link by itself.
            self._thread.join(1.0)

    def _keep(self) -> None:
        pause, refill_at = _POLL_SECONDS, 0.0
        while not self._has_stopped:
            self._wake.clear()
            # Past the server's limit, the session rests until its next query.
            is_resting = time.monotonic() - self._last_use > self.link.first.ticket.keep_alive
            try:
                if not self.link.has_ended:
                    self._watch(self.link)
                if not is_resting and time.monotonic() >= refill_at:
                    has_refilled, pause = self._refill(self.live_link()), _POLL_SECONDS
                    if has_refilled:
                        continue
            except (ObliqError, MemoryError) as error:
                LOGGER.info("The stock cannot be refilled for now: %s", error)
                refill_at, pause = time.monotonic() + pause, min(2 * pause, _LONGEST_PAUSE)
            self._wake.wait(None if is_resting and self.link.has_ended else _POLL_SECONDS)

    def _watch(self, link: Link) -> None:
        interval = min(link.first.ticket.idle_timeout / 3, _MOST_SECONDS_BETWEEN_PINGS)
        is_due = time.monotonic() - self._last_ping >= interval - _POLL_SECONDS
        link.check(ping=is_due)
        self._last_ping = time.monotonic() if is_due else self._last_ping

    def _refill(self, link: Link) -> bool:
        for index in self._plans:
            if index < len(link.first.public.plans) and self._lacking(link, index) > 0:
                link.prepare(index, partial(self._lacking, link, index), None, continues=False)
                return True
        return False

    def _lacking(self, link: Link, index: int) -> int:
        """An empty stock gets one query first, since a caller may be waiting for it."""
        runs = link.first.public.plans[index].schedule.runs
        held = link.stock.count(index) // runs
        blocks = min(self._count - held, max(held, 1), link.stock.room(index) // runs)
        return 0 if self._is_paused else runs * blocks


def first_plans(public: PublicPart, tokens: int = 1) -> list[int]:
    """The plan of a first query. A reply has one for each chunk of its prompt, and then a step."""
    return order_of_runs(public.plans, tokens, 1) if public.decoding else [0]


def _join(link: Link) -> None:
    if not link.join():
        LOGGER.warning(
            "A second connection cannot reach the session's server, so a query may wait for a "
            "refill. Make a proxy send a client's connections to one replica."
        )
