"""`obliq.serve`, and the server that it gives."""

from __future__ import annotations

import atexit
import numbers
import os
import threading
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from types import TracebackType

from obliq import _kernels
from obliq.errors import InputError
from obliq.runtime import budget
from obliq.runtime.bundle.contents import Bundle
from obliq.runtime.bundle.folder import read_bundle
from obliq.runtime.bundle.public import fingerprint
from obliq.runtime.network import tls
from obliq.runtime.network.address import Address
from obliq.runtime.network.ot import Backend, check_backend
from obliq.runtime.network.wire import require_seconds
from obliq.runtime.program import Program
from obliq.runtime.server.listener import Listener, check_exposure
from obliq.runtime.server.service import Limits, Responder, Service
from obliq.runtime.server.telemetry import log, serve_metrics

# The function is for the commands, which may have to build a bundle first.
Source = Program | str | os.PathLike[str] | Callable[[], Bundle | Responder]


def serve(
    program: Source,
    listen: str = "127.0.0.1:0",
    *,
    cert: tls.File = None,
    key: tls.File = None,
    client_ca: tls.File = None,
    insecure: bool = False,
    max_sessions: int = Limits.sessions,
    max_memory: int | str | None = None,
    max_queries: int | None = None,
    threads: int | None = None,
    client_share: float = Limits.client_share,
    timeout: float = Limits.timeout,
    idle_timeout: float = Limits.idle_timeout,
    keep_alive: float = Limits.keep_alive,
    phase_timeout: float = Limits.phase_timeout,
    drain_timeout: float = Limits.drain_timeout,
    metrics: str | None = None,
    ot: Backend = "auto",
) -> Server:
    """Serve a model from threads of this process. It returns once the port is open.

    Args:
        program: A `Program`, or the folder of a bundle.
        listen: `HOST:PORT`. Port 0 picks a free one.
        cert: The server's TLS certificate chain, which any address but loopback needs.
        key: That certificate's key.
        client_ca: Require client certificates from this authority.
        insecure: Go without TLS beyond loopback too.
        max_sessions: Clients at once; more are told that the server is busy.
        max_memory: For all prepared queries, in bytes or as in `"4GB"`. The default is half of the
            memory.
        max_queries: For each client, over all its connections.
        threads: For the whole process. The default is the usable processors, within a quota.
        client_share: Of the sessions and the memory, for any one client.
        timeout: The seconds that a client may stay silent in a query.
        idle_timeout: The seconds that a client may stay silent between queries.
        keep_alive: The seconds that a client with `keep_prepared` may go without a query.
        phase_timeout: The seconds that one phase of a query may take in all.
        drain_timeout: The seconds that running queries get once the server is closed.
        metrics: Answer `/health` and `/metrics` at this `HOST:PORT`.
        ot: The OT extension. `"auto"` is SoftSpoken, or Ferret for `link="wan"`.

    Raises:
        InputError: An option or the bundle is unusable, or the port is taken.
    """
    check_backend(ot)
    context = tls.server_context(cert, key, client_ca)
    addresses = [Address.parse(text) for text in (listen, *filter(None, [metrics]))]
    for exposed in addresses:
        check_exposure(exposed, context, insecure)
    memory = budget.parse_size(max_memory) if isinstance(max_memory, str) else max_memory
    counts = {
        "max_sessions": max_sessions,
        "max_memory": memory,
        "max_queries": max_queries,
        "threads": threads,
    }
    for name, count in counts.items():
        if count is not None and (not isinstance(count, numbers.Integral) or count < 1):
            raise InputError(f"{name} is {count!r}; give a whole number from 1.")
    limits = Limits(
        max_sessions,
        memory or budget.default_limit(),
        timeout=require_seconds("timeout", timeout),
        idle_timeout=require_seconds("idle timeout", idle_timeout),
        keep_alive=require_seconds("limit on keeping alive", keep_alive),
        phase_timeout=require_seconds("phase timeout", phase_timeout),
        drain_timeout=require_seconds("drain timeout", drain_timeout),
        client_share=client_share,
        queries=max_queries,
    )
    # Before the slow loading, so that a taken port is reported at once.
    for wanted in addresses:
        wanted.listen().close()
    if threads:
        _kernels.set_threads(threads)
    service = Service(_bundle_of(program), context, limits, ot)
    budget.return_to_system()
    return Server(service, program, *addresses)


class Server:
    """A running server. `obliq.serve` makes one, and `with` closes it.

    It logs one JSON object for each event to the logger `obliq.server`.

    Attributes:
        address: The `HOST:PORT` that it listens on.
        metrics_address: That of `/health` and `/metrics`, or None.
    """

    def __init__(
        self, service: Service, source: Source, address: Address, metrics: Address | None = None
    ) -> None:
        self._service, self._source = service, source
        self._reloading = threading.Lock()
        self._process = os.getpid()
        self.metrics_address: str | None = None
        with ExitStack() as resources:
            socket = resources.enter_context(address.listen())
            if metrics:
                probes = serve_metrics(metrics, service.metrics, service.draining)
                self.metrics_address = str(resources.enter_context(probes))
                log("metrics", address=self.metrics_address)
            self.address = str(Address(address.host, socket.getsockname()[1]))
            self._log_model("listening", address=self.address, tls=service.context is not None)
            self._listener = Listener(socket, service)
            self._resources = resources.pop_all()
        self._stopped = threading.Event()
        threading.Thread(target=self._serve, name="obliq server", daemon=True).start()
        # The interpreter must not end while a thread is inside the kernels.
        atexit.register(self._abort)

    @property
    def model_id(self) -> str:
        """That of the model which a new session gets."""
        return self._service.model.id

    def reload(self, program: Source | None = None) -> None:
        """Give new sessions another model, or the same folder as it is now.

        Open sessions keep their model, so both are in memory until the last of those ends.

        Raises:
            InputError: The bundle is damaged or too large. The old model goes on serving.
        """
        with self._reloading:
            source = self._source if program is None else program
            self._service.load(_bundle_of(source))
            self._source = source
        budget.return_to_system()
        self._log_model("reloaded")

    def close(self) -> None:
        """Close the port, and return once the running queries have finished or timed out."""
        if os.getpid() == self._process:
            self._listener.drain()
            self.wait()

    def wait(self) -> None:
        """Return once the server has been closed. Ctrl-C stops it at once."""
        try:
            self._stopped.wait()
        finally:
            self._abort()

    def __enter__(self) -> Server:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if isinstance(error, KeyboardInterrupt):
            self._abort()
        self.close()

    def _serve(self) -> None:
        try:
            with self._resources:
                self._listener.serve()
        finally:
            self._stopped.set()

    def _abort(self) -> None:
        if os.getpid() == self._process:
            self._listener.abort()
            self._stopped.wait()
            atexit.unregister(self._abort)

    def _log_model(self, event: str, **fields: object) -> None:
        if responder := self._service.responder:
            log(event, **fields, mode=responder.mode)
            return
        model = self._service.model
        names = {"fingerprint": fingerprint(model.offer), "model_id": model.id}
        log(event, **fields, **names, rounding=model.rounding)


def _bundle_of(source: Source) -> Bundle | Responder:
    if isinstance(source, Program):
        return source.bundle
    if isinstance(source, str | os.PathLike):
        return read_bundle(Path(source))
    if hasattr(source, "forward") or not callable(source):
        raise InputError(
            f"A {type(source).__name__} cannot be served. Give a Program, or a bundle's folder."
        )
    return source()
