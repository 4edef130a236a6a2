"""What a query returns: its outputs, and what each phase cost."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field

from obliq import _kernels
from obliq.plan.encoding import Arrays


@dataclass
class Phase:
    """Wall time, bytes in both directions together, and flights that a party waited for."""

    seconds: float = 0.0
    bytes: int = 0
    rounds: int = 0

    def add(self, traffic: _kernels.Traffic | Phase) -> None:
        self.bytes += traffic.bytes
        self.rounds += traffic.rounds
        if isinstance(traffic, Phase):
            self.seconds += traffic.seconds

    def split(self, count: int) -> list[Phase]:
        """Equal shares of a phase that served `count` queries. Bytes and seconds add up to it."""
        each, rest = divmod(self.bytes, count)
        rounds = -(-self.rounds // count)
        return [Phase(self.seconds / count, each + (i < rest), rounds) for i in range(count)]

    @contextmanager
    def timed(self) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds += time.perf_counter() - start


@dataclass(frozen=True)
class Stats:
    """What a query cost. Each phase has `seconds`, `bytes` in both directions, and `rounds`.

    Attributes:
        setup: Paid once a connection.
        offline: Paid once a query, without its input.
        online: Everything that needs the input.
    """

    setup: Phase = field(default_factory=Phase)
    offline: Phase = field(default_factory=Phase)
    online: Phase = field(default_factory=Phase)

    def to_dict(self) -> dict[str, dict[str, float]]:
        """Return the `stats` of the command line's JSON."""
        return asdict(self)


@dataclass(frozen=True)
class Result:
    """The answer to a query.

    Attributes:
        outputs: NumPy arrays by name, in the model's order.
        stats: The query's `Stats`, or None if it was simulated.
        model_id: That of the server's model that answered, or None if there was no server.
    """

    outputs: Arrays
    stats: Stats | None
    model_id: str | None = None
