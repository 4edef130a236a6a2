"""What a server holds for one session: its model, its stocks, its state, and its budgets."""

from __future__ import annotations

import hashlib
import itertools
import secrets
import threading
import time
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from obliq import _kernels
from obliq.runtime import budget
from obliq.runtime.network import wire
from obliq.runtime.server.service import Service

# Whose share a session counts against: its certificate if it has one, else its host.
Client = bytes | str

# While the server drains, a client has this long to go on with a query.
_DRAIN_IDLE_SECONDS = 1.0


class Refusal(Exception):
    """A reason for the metrics, and a message for the client."""


class _Held(NamedTuple):
    id: int
    stock: _kernels.Stock
    # What it counts against the limit on memory.
    charge: int


class Ledger:
    """The session's first connection makes its stocks. A second one may run them too."""

    def __init__(self, service: Service, client: Client) -> None:
        if not service.sessions.take(1, client):
            raise Refusal(
                "sessions", "It is busy: it has no session left for this client. Try again later."
            )
        self.model = service.model
        self.token = secrets.token_bytes(wire.TOKEN_BYTES)
        # The first connection's, once it is set up.
        self.maker: _kernels.Session | None = None
        self.has_ended = False
        self._service, self._client = service, client
        self._changed = threading.Condition()
        self._stock: defaultdict[int, deque[_Held]] = defaultdict(deque)
        self._state: _kernels.State | None = None
        # A run on one connection may still be ending as the next request comes on the other.
        self._using_state = threading.Lock()
        self._has_room_for_state = False
        self._under_way: Counter[int] = Counter()
        self._made = self._unused = self._reserved = self._busy = 0
        self._connections = 1
        self._has_second = False
        self._last_frame = self._last_request = time.monotonic()
        service.by_token[_key(self.token)] = self

    @staticmethod
    def joined(service: Service, token: bytes, client: Client) -> Ledger:
        """Only the session's own client has its token, and it needs the same certificate too."""
        ledger = service.by_token.get(_key(token))
        if ledger is None or (isinstance(ledger._client, bytes) and ledger._client != client):
            raise Refusal("elsewhere", wire.ELSEWHERE)
        with ledger._changed:
            if ledger.has_ended or ledger._has_second:
                raise Refusal("malformed", "That session has ended, or has two connections.")
            ledger._has_second = True
            ledger._connections += 1
        return ledger

    def require_alive(self) -> None:
        """Refuse a session that has waited too long for its next request."""
        limits, now = self._service.limits, time.monotonic()
        if self._busy:
            return
        if self._service.draining.is_set() and now - self._last_request > _DRAIN_IDLE_SECONDS:
            raise Refusal("stopping", wire.STOPPING)
        for since, limit in (
            (self._last_frame, limits.idle_timeout),
            (self._last_request, max(limits.keep_alive, limits.idle_timeout)),
        ):
            if now - since > limit:
                message = f"The session was idle for {limit:g} s, and is closed. Connect again."
                raise Refusal("idle", message)

    def note_ping(self) -> None:
        self._last_frame = time.monotonic()

    @contextmanager
    def working(self) -> Iterator[None]:
        with self._changed:
            self._busy += 1
        try:
            yield
        finally:
            with self._changed:
                self._last_frame = self._last_request = time.monotonic()
                self._busy -= 1

    def reserve(self, index: int, count: int, continues: bool) -> None:
        """Take the budgets for that many queries, or refuse and take nothing."""
        service, needed = self._service, sum(budget.charges(self.model.plans[index], count))
        needed += 0 if self._has_room_for_state else self.model.state_bytes
        # A session's first query, and the rest of a batch, count as running already.
        if service.draining.is_set() and self._made and not continues:
            raise Refusal("stopping", wire.STOPPING)
        if not service.queries.take(count, self._client):
            raise Refusal(
                "queries",
                f"It answers at most {service.limits.queries} queries for each client, and this "
                "request would pass that limit. Ask its owner for a higher --max-queries.",
            )
        if not service.stock.take(needed, self._client):
            service.queries.give_back(count, self._client)
            wanted, cure = (
                (f"{count} queries", "Prepare fewer") if count > 1 else ("a query", "Wait")
            )
            raise Refusal(
                "memory", f"It is busy: it has no memory left for {wanted}. {cure}, and try again."
            )
        with self._changed:
            self._reserved += needed
            self._has_room_for_state = True
            self._unused += count
            self._under_way[index] += count

    def add(self, index: int, stocks: list[_kernels.Stock]) -> None:
        with self._changed:
            charges = budget.charges(self.model.plans[index], len(stocks))
            self._stock[index].extend(map(_Held, itertools.count(self._made), stocks, charges))
            self._made += len(stocks)
            self._under_way[index] -= len(stocks)
            self._changed.notify_all()

    @contextmanager
    def taken(self, index: int, count: int, first_id: int) -> Iterator[list[_kernels.Stock]]:
        """Hand out a plan's oldest stocks, once. The client may have finished making them first."""
        with self._changed:
            queue = self._stock[index]
            self._changed.wait_for(
                lambda: len(queue) >= count or not self._under_way[index] or self.has_ended,
                self._service.limits.timeout,
            )
            if len(queue) < count or queue[0].id != first_id:
                raise Refusal("malformed", "The request names no plan, or no prepared query.")
            held = [queue.popleft() for _ in range(count)]
            self._unused -= count
        yield [each.stock for each in held]
        self._give_back(held)

    @contextmanager
    def state(self, index: int) -> Iterator[_kernels.State | None]:
        """Lend the state for one run of that plan, if it has one."""
        if not self.model.schedules[index].state_bytes:
            yield None
            return
        with self._using_state:
            self._state = self._state or _kernels.State()
            yield self._state

    def discard(self, kernel: _kernels.Session, *, ends_reply: bool) -> None:
        """Forget the state and the rest of each block that has begun on it, or else all stock."""
        held = []
        with self._using_state, self._changed:
            self._state = None if ends_reply else self._state
            for queue in self._stock.values():
                while queue and (queue[0].stock.turn or not ends_reply):
                    held.append(queue.popleft())
                    kernel.discard(held[-1].stock)
            self._unused -= len(held)
        self._give_back(held)
        self._service.queries.give_back(len(held), self._client)

    def _give_back(self, held: list[_Held]) -> None:
        charge = sum(each.charge for each in held)
        with self._changed:
            self._reserved -= charge
        self._service.stock.give_back(charge, self._client)

    def leave(self) -> bool:
        """Either connection's end ends the session. Return whether this was the last of them."""
        with self._changed:
            self.has_ended = True
            self._changed.notify_all()
            self._connections -= 1
            if self._connections:
                return False
            self._stock.clear()
            self.maker = self._state = None
        del self._service.by_token[_key(self.token)]
        self._service.stock.give_back(self._reserved, self._client)
        self._service.queries.give_back(self._unused, self._client)
        self._service.sessions.give_back(1, self._client)
        return True


def _key(token: bytes) -> bytes:
    return hashlib.sha256(token).digest()
