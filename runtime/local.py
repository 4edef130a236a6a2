"""Both parties in one process, over the real protocols."""

from __future__ import annotations

import socket
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import Any, TypeVar

from obliq import _kernels
from obliq.errors import ObliqError, PeerError, RangeError
from obliq.formatting import format_bytes
from obliq.plan import Plan
from obliq.plan.encoding import Integers, bind_inputs
from obliq.plan.variant import Variant
from obliq.runtime.client.batch import Answer, Batch, group_size, required
from obliq.runtime.generation import Runs, block_at
from obliq.runtime.machine import usable_memory
from obliq.runtime.network.emulation import emulated, parse_link
from obliq.runtime.stats import Phase, Result, Stats

# A party that fails closes its socket, so this only has to outlast the longest computation.
_TIMEOUT = 3600.0

_Value = TypeVar("_Value")
# The client's half of a query's stock, and the server's.
_Stocks = tuple[_kernels.Stock, _kernels.Stock]


@contextmanager
def connected_pair(emulate: str | None = None) -> Iterator[tuple[socket.socket, socket.socket]]:
    """The two ends of a connection, with the bandwidth and delay that `emulate` names."""
    link = parse_link(emulate)
    near, far = socket.socketpair()
    with far, emulated(near, link) as end:
        yield end, far


def run_locally(
    variant: Variant,
    inputs: Mapping[str, Any],
    emulate: str | None = None,
    progress: Callable[[float], Any] | None = None,
) -> Result:
    _require_memory(variant.plan)
    batch = Batch(variant.plan, bind_inputs(variant.plan, (), inputs))
    schedule, weights = variant.plan.schedule, variant.encoded_weights
    size, queries, answers = group_size(variant.plan), batch.queries(), list[Answer]()

    def report(fraction: float) -> None:
        if progress:
            progress((len(answers) + group * fraction) / batch.count)

    with _pair(emulate) as pair:
        for done in range(0, batch.count, size):
            group = min(size, batch.count - done)
            stocks = pair.prepare(schedule, weights, group, progress and report)
            answers += pair.run(stocks, list(islice(queries, group)))
    return batch.result(answers, pair.stats)


class _Pair:
    """The client runs in the caller's thread, and the server in another."""

    def __init__(
        self, client_end: socket.socket, server_end: socket.socket, pool: Executor
    ) -> None:
        self.client = _kernels.Session(client_end.fileno(), server=False, timeout=_TIMEOUT)
        self.server = _kernels.Session(server_end.fileno(), server=True, timeout=_TIMEOUT)
        self.stats = Stats()
        self._server_end, self._pool = server_end, pool

    def both(
        self, phase: Phase, client: Callable[[], _Value], server: Callable[[], _Value]
    ) -> tuple[_Value, _Value]:
        def serve() -> _Value:
            try:
                return server()
            except BaseException:
                self._server_end.shutdown(socket.SHUT_RDWR)
                raise

        serving = self._pool.submit(serve)
        try:
            with phase.timed():
                own = client()
                return own, serving.result()
        except BaseException as error:
            self.server.cancel()
            if isinstance(error, _kernels.LinkError):
                cause = serving.exception() or error
                raise PeerError(f"The local server failed: {cause!r}") from cause
            raise

    def prepare(
        self,
        schedule: _kernels.Schedule,
        weights: _kernels.EncodedWeights,
        count: int,
        report: Callable[[float], Any] | None = None,
    ) -> list[_Stocks]:
        replies, _ = self.both(
            self.stats.setup,
            partial(self.client.introduce, schedule, None),
            partial(self.server.introduce, schedule, weights),
        )
        self.stats.setup.add(replies)
        (own, traffic), (others, _) = self.both(
            self.stats.offline,
            partial(self.client.prepare_many, schedule, None, count, report),
            partial(self.server.prepare_many, schedule, weights, count),
        )
        self.stats.offline.add(traffic)
        return list(zip(own, others, strict=True))

    def run(
        self,
        stocks: Sequence[_Stocks],
        queries: Sequence[Integers],
        states: Sequence[_kernels.State | None] = (None, None),
    ) -> list[Answer]:
        own, others = zip(*stocks, strict=True)
        (answers, traffic), _ = self.both(
            self.stats.online,
            partial(self.client.run_many, own, queries, states[0]),
            partial(self.server.run_many, others, [[]] * len(stocks), states[1]),
        )
        self.stats.online.add(traffic)
        return answers


@contextmanager
def _pair(emulate: str | None = None) -> Iterator[_Pair]:
    with connected_pair(emulate) as ends, ThreadPoolExecutor(1) as pool:
        pair = _Pair(*ends, pool)
        traffic, _ = pair.both(pair.stats.setup, pair.client.setup, pair.server.setup)
        pair.stats.setup.add(traffic)
        yield pair


class _LocalRuns:
    failure: RangeError | None = None

    def __init__(self, pair: _Pair, variants: Sequence[Variant], order: Sequence[int]) -> None:
        self.stats: Stats | None = pair.stats
        self._pair, self._variants, self._order = pair, variants, order
        self._states = _kernels.State(), _kernels.State()
        self._stocks, self._done = list[_Stocks](), 0

    def run(self, query: Integers) -> Integers:
        if not self._stocks:
            variant = self._variants[self._order[self._done]]
            count = block_at([x.plan for x in self._variants], self._order, self._done)
            self._stocks = self._pair.prepare(variant.plan.schedule, variant.encoded_weights, count)
        self._done += 1
        (answer,) = self._pair.run([self._stocks.pop(0)], [query], self._states)
        return required(answer)


@contextmanager
def local_runs(variants: Sequence[Variant], order: Sequence[int]) -> Iterator[Runs]:
    for index in set(order):
        _require_memory(variants[index].plan)
        variants[index].encoded_weights  # noqa: B018 (encodes the weights)
    with _pair() as pair:
        yield _LocalRuns(pair, variants, order)


class SimulatedRuns:
    stats: Stats | None = None

    def __init__(self, variants: Sequence[Variant], order: Sequence[int]) -> None:
        self.failure: RangeError | None = None
        self._variants = (variants[index] for index in order)
        self._state = _kernels.State()

    def run(self, query: Integers) -> Integers:
        outcome = next(self._variants).checked_simulator.run(query, self._state)
        self.failure = self.failure or outcome.failure
        return outcome.revealed


def _require_memory(plan: Plan) -> None:
    """The system would end the process halfway, without a word."""
    schedule, memory = plan.schedule, usable_memory()
    each = schedule.runs * schedule.stock_bytes + schedule.block_bytes + schedule.state_bytes
    if 2 * each > memory:
        raise ObliqError(
            f"A query takes up to {format_bytes(each)} of memory in each party, and this machine "
            f"has {format_bytes(memory)} for both. Use simulate, or run `obliq serve` and its "
            "client on two machines."
        )
