"""The queries that a client has prepared, within its limit on memory."""

from __future__ import annotations

import itertools
import threading
from collections import deque
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from obliq import _kernels
from obliq.errors import InputError, PeerError
from obliq.formatting import format_bytes
from obliq.plan import Plan
from obliq.runtime.budget import query_bytes, state_bytes
from obliq.runtime.stats import Phase


class Prepared(NamedTuple):
    # The server has numbered its half alike.
    id: int
    stock: _kernels.Stock
    # Its share of its offline phase.
    cost: Phase


class Stockroom:
    """Each plan has a queue, which is named by the plan's index. Threads may share it."""

    def __init__(self, plans: Sequence[Plan], limit: int) -> None:
        self._sizes = [query_bytes(plan) for plan in plans]
        self._runs = [plan.schedule.runs for plan in plans]
        self._state_bytes = state_bytes(plans)
        self._queues: list[deque[Prepared]] = [deque() for _ in plans]
        self._limit = limit
        self._ids = itertools.count()
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return sum(map(len, self._queues))

    def count(self, index: int) -> int:
        return len(self._queues[index])

    def add(self, index: int, prepared: Iterable[tuple[_kernels.Stock, Phase]]) -> None:
        with self._lock:
            self._queues[index].extend(Prepared(next(self._ids), *pair) for pair in prepared)

    def take(self, index: int, most: int) -> list[Prepared]:
        with self._lock:
            queue = self._queues[index]
            return [queue.popleft() for _ in range(min(most, len(queue)))]

    def take_rest(self, *, only_begun: bool) -> list[Prepared]:
        """Take all, or only the rest of each block of which some runs are done."""
        rest = []
        with self._lock:
            for queue in self._queues:
                while queue and (queue[0].stock.turn or not only_begun):
                    rest.append(queue.popleft())
        return rest

    def clear(self) -> None:
        with self._lock:
            for queue in self._queues:
                queue.clear()

    def room(self, index: int) -> int:
        """How many more queries of that plan fit."""
        used = sum(len(queue) * size for queue, size in zip(self._queues, self._sizes, strict=True))
        return (self._limit - self._state_bytes - used) // self._sizes[index]

    def require_room(self, index: int, count: int) -> None:
        each, limit = (
            self._runs[index] * self._sizes[index] + self._state_bytes,
            format_bytes(self._limit),
        )
        if each > self._limit:
            raise PeerError(
                f"The server's plan needs {format_bytes(each)} of memory for a query, and the "
                f"limit is {limit}. If you expect that, raise max_memory (--max-memory)."
            )
        if count > (room := self.room(index)):
            raise InputError(
                f"The memory limit of {limit} leaves room for {room} more queries, not {count}. "
                "Prepare fewer, use those in stock, or raise max_memory."
            )
