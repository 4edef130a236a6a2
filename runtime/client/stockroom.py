"""The queries that a client has prepared, within its limit on memory."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Sequence

from obliq import _kernels
from obliq.errors import InputError, PeerError
from obliq.formatting import format_bytes
from obliq.plan import Plan
from obliq.runtime.budget import query_bytes
from obliq.runtime.stats import Phase

# A query's correlations, and what its offline phase cost.
Prepared = tuple[_kernels.Stock, Phase]


class Stockroom:
    """Each plan has a queue, which is named by the plan's index."""

    def __init__(self, plans: Sequence[Plan], limit: int) -> None:
        self._sizes = [query_bytes(plan) for plan in plans]
        self._queues: list[deque[Prepared]] = [deque() for _ in plans]
        self._limit = limit

    def has(self, index: int) -> bool:
        return bool(self._queues[index])

    def add(self, index: int, prepared: Iterable[Prepared]) -> None:
        self._queues[index].extend(prepared)

    def take(self, index: int) -> Prepared:
        return self._queues[index].popleft()

    def clear(self) -> None:
        for queue in self._queues:
            queue.clear()

    def require_room(self, index: int, count: int) -> None:
        each, limit = self._sizes[index], format_bytes(self._limit)
        if each > self._limit:
            raise PeerError(
                f"The server's plan needs {format_bytes(each)} of memory for a query, and the "
                f"limit is {limit}. If you expect that, raise max_memory (--max-memory)."
            )
        used = sum(len(queue) * size for queue, size in zip(self._queues, self._sizes, strict=True))
        if count > (room := (self._limit - used) // each):
            raise InputError(
                f"The memory limit of {limit} leaves room for {room} more queries, not {count}. "
                "Prepare fewer, use those in stock, or raise max_memory."
            )
