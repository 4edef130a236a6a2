"""Both parties in one process, over the real protocols."""

from __future__ import annotations

import socket
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice
from typing import Any

from obliq import _kernels
from obliq.errors import ObliqError, PeerError
from obliq.formatting import format_bytes
from obliq.plan import Plan
from obliq.plan.encoding import bind_inputs
from obliq.plan.variant import Variant
from obliq.runtime.client.batch import Answer, Batch, group_size
from obliq.runtime.machine import usable_memory
from obliq.runtime.network.emulation import emulated, parse_link
from obliq.runtime.stats import Result, Stats

# A party that fails closes its socket, so this only has to outlast the longest computation.
_TIMEOUT = 3600.0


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
    """The client runs in this thread, and the server in another."""
    _require_memory(variant.plan)
    batch = Batch(variant.plan, bind_inputs(variant.plan, (), inputs))
    schedule, weights = variant.plan.schedule, variant.encoded_weights
    stats = Stats()
    with connected_pair(emulate) as (client_end, server_end), ThreadPoolExecutor(1) as pool:
        client = _kernels.Session(client_end.fileno(), server=False, timeout=_TIMEOUT)
        server = _kernels.Session(server_end.fileno(), server=True, timeout=_TIMEOUT)
        size = group_size(variant.plan)
        groups = [min(size, batch.count - done) for done in range(0, batch.count, size)]
        serving = pool.submit(_serve, server, server_end, schedule, weights, groups)
        queries, answers = batch.queries(), list[Answer]()

        def report(fraction: float) -> None:
            if progress:
                progress((len(answers) + group * fraction) / batch.count)

        try:
            with stats.setup.timed():
                stats.setup.add(client.setup())
                stats.setup.add(client.introduce(schedule, None))
            for group in groups:
                with stats.offline.timed():
                    stocks, traffic = client.prepare_many(
                        schedule, None, group, progress and report
                    )
                stats.offline.add(traffic)
                inputs_of_group = list(islice(queries, group))
                with stats.online.timed():
                    revealed, traffic = client.run_many(stocks, inputs_of_group)
                stats.online.add(traffic)
                answers += revealed
        except BaseException as error:
            server.cancel()
            if isinstance(error, _kernels.LinkError):
                cause = serving.exception() or error
                raise PeerError(f"The local server failed: {cause!r}") from cause
            raise
        serving.result()
    return batch.result(answers, stats)


def _require_memory(plan: Plan) -> None:
    """The system would end the process halfway, without a word."""
    each, memory = plan.schedule.stock_bytes, usable_memory()
    if 2 * each > memory:
        raise ObliqError(
            f"A query takes up to {format_bytes(each)} of memory in each party, and this machine "
            f"has {format_bytes(memory)} for both. Use simulate, or run `obliq serve` and its "
            "client on two machines."
        )


def _serve(
    session: _kernels.Session,
    end: socket.socket,
    schedule: _kernels.Schedule,
    weights: _kernels.EncodedWeights,
    groups: list[int],
) -> None:
    try:
        session.setup()
        for group in groups:
            stocks, _ = session.prepare_many(schedule, weights, group)
            session.run_many(stocks, [[]] * group)
    except BaseException:
        end.shutdown(socket.SHUT_RDWR)
        raise
