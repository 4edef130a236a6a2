"""What all of a server's connections share."""

from __future__ import annotations

import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from obliq import _kernels
from obliq.errors import InputError
from obliq.formatting import format_bytes
from obliq.runtime import budget
from obliq.runtime.bundle.contents import Bundle
from obliq.runtime.network.ot import Backend
from obliq.runtime.network.wire import PHASE_TIMEOUT, Stream
from obliq.runtime.server.telemetry import Metrics
from obliq.runtime.stats import Phase

if TYPE_CHECKING:
    from obliq.runtime.server.ledger import Client, Ledger


@dataclass(frozen=True)
class Limits:
    sessions: int = 16
    # For the prepared and running queries of all sessions together.
    memory_bytes: int = field(default_factory=budget.default_limit)
    # Seconds: to say hello, of silence inside a phase and between queries, and to finish up.
    greeting_timeout: float = 5.0
    timeout: float = 60.0
    idle_timeout: float = 60.0
    drain_timeout: float = 120.0
    # Seconds without a query, for a client that keeps its session alive.
    keep_alive: float = 3600.0
    phase_timeout: float = PHASE_TIMEOUT
    # The part of the sessions and of the memory that one client may hold.
    client_share: float = 1.0
    # For each client, over all its connections.
    queries: int | None = None

    def __post_init__(self) -> None:
        if not 0 < self.client_share <= 1:
            raise InputError(f"--client-share is {self.client_share}; give above 0, up to 1.")


class Model:
    """One bundle, ready to serve. It lives as long as a session uses it."""

    def __init__(self, bundle: Bundle, limits: Limits) -> None:
        """Encodes the weights, which is the work that depends on the model alone."""
        self.plans = bundle.plans
        self.query_bytes = [budget.query_bytes(plan) for plan in bundle.plans]
        self.state_bytes = budget.state_bytes(bundle.plans)
        # What a client needs to get anywhere: its state, and one block of the largest plan.
        blocks = (sum(budget.charges(plan, plan.schedule.runs)) for plan in bundle.plans)
        self.least_bytes = self.state_bytes + max(blocks)
        if self.least_bytes > limits.memory_bytes:
            raise InputError(
                f"One query needs {format_bytes(self.least_bytes)} of memory, and the limit "
                f"is {format_bytes(limits.memory_bytes)}. Raise --max-memory."
            )
        self.id = bundle.model_id
        self.offer = bundle.public
        self.rounding = bundle.plans[0].rounding
        self.schedules = [plan.schedule for plan in bundle.plans]
        self.weights = [variant.encoded_weights for variant in bundle.variants]


@dataclass(frozen=True)
class Visit:
    """A connection whose client has said hello."""

    stream: Stream
    client: Client
    service: Service
    # Times a phase of that name, for the log and the metrics.
    phase: Callable[[str], AbstractContextManager[Phase]]


class Responder(ABC):
    """Is served in place of a bundle, and speaks a protocol that has no plan."""

    mode: str

    @abstractmethod
    def respond(self, visit: Visit, request: bytes) -> None:
        """`request` is what follows the versions in the client's hello."""


class Service:
    def __init__(
        self,
        bundle: Bundle | Responder,
        context: _kernels.TlsContext | None,
        limits: Limits,
        ot: Backend = "auto",
    ) -> None:
        self.context = context
        self.limits = limits
        self.ot = ot
        share = limits.client_share
        self.sessions = budget.Budget(limits.sessions, max(int(share * limits.sessions), 1))
        self.stock = budget.Budget(limits.memory_bytes, int(share * limits.memory_bytes))
        # A query counts from its preparation, and is given back only if it never ran.
        self.queries = budget.Budget(sys.maxsize, limits.queries)
        self.metrics = Metrics(self.sessions, self.stock)
        self.draining = threading.Event()
        # By the hash of each token, so that the time of a lookup tells nothing of one.
        self.by_token: dict[bytes, Ledger] = {}
        self.responder: Responder | None = None
        self.load(bundle)

    def load(self, bundle: Bundle | Responder) -> None:
        """New sessions get this model. If it cannot be served, they keep getting the old one."""
        if isinstance(bundle, Responder):
            self.responder = bundle
            return
        model = Model(bundle, self.limits)
        # Whatever its share, a client can run one query.
        self.stock.quota = max(self.stock.quota, model.least_bytes)
        self.model = model
