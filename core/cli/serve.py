"""`obliq serve`."""

from __future__ import annotations

import logging
import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer
from obliq.cli import options
from obliq.cli.terminal import step
from obliq.runtime import budget
from obliq.runtime.bundle.contents import Bundle
from obliq.runtime.bundle.folder import read_bundle
from obliq.runtime.bundle.public import fingerprint
from obliq.runtime.network import tls
from obliq.runtime.network.address import Address
from obliq.runtime.network.ot import Backend, check_backend
from obliq.runtime.server.listener import Server, check_exposure
from obliq.runtime.server.service import Limits, Service
from obliq.runtime.server.telemetry import LOGGER, log, serve_metrics


def serve(
    folder: options.Folder,
    listen: options.Listen = options.DEFAULT_LISTEN,
    cert: options.Certificate = None,
    key: options.Key = None,
    client_ca: options.ClientCa = None,
    insecure: options.Insecure = False,
    max_sessions: options.MaxSessions = Limits.sessions,
    max_memory: options.MaxMemory = None,
    max_queries: options.MaxQueries = None,
    threads: options.Threads = None,
    client_share: Annotated[
        float,
        typer.Option(metavar="PART", help="Of the sessions and the memory, for any one client."),
    ] = Limits.client_share,
    timeout: Annotated[
        float, options.seconds("Seconds that a client may stay silent in a query.")
    ] = Limits.timeout,
    idle_timeout: Annotated[
        float, options.seconds("Seconds that a client may stay silent between queries.")
    ] = Limits.idle_timeout,
    phase_timeout: options.PhaseTimeout = Limits.phase_timeout,
    drain_timeout: Annotated[
        float, options.seconds("Seconds that running queries get after SIGTERM.")
    ] = Limits.drain_timeout,
    metrics: options.Metrics = None,
    ot: options.Ot = "auto",
    # For a parent process that must not leave a server behind, even if it is killed.
    until_stdin_closes: Annotated[bool, typer.Option(hidden=True)] = False,
) -> None:
    """Serve a bundle to clients, without seeing their inputs or results."""
    if until_stdin_closes:
        threading.Thread(target=_stop_with_stdin, daemon=True).start()
    serve_bundle(
        lambda: read_bundle(folder),
        listen=listen,
        cert=cert,
        key=key,
        client_ca=client_ca,
        insecure=insecure,
        max_sessions=max_sessions,
        max_memory=max_memory,
        max_queries=max_queries,
        threads=threads,
        metrics=metrics,
        ot=ot,
        client_share=client_share,
        timeout=timeout,
        idle_timeout=idle_timeout,
        phase_timeout=phase_timeout,
        drain_timeout=drain_timeout,
    )


def serve_bundle(
    load: Callable[[], Bundle],
    *,
    listen: str,
    cert: Path | None = None,
    key: Path | None = None,
    client_ca: Path | None = None,
    insecure: bool = False,
    max_sessions: int = Limits.sessions,
    max_memory: str | None = None,
    max_queries: int | None = None,
    threads: int | None = None,
    metrics: str | None = None,
    ot: Backend = "auto",
    **more_limits: float,
) -> None:
    """Checks the options, then calls `load`, and serves until it is stopped."""
    check_backend(ot)
    context = tls.server_context(cert, key, client_ca)
    address, metrics_address = Address.parse(listen), Address.parse(metrics) if metrics else None
    for exposed in filter(None, (address, metrics_address)):
        check_exposure(exposed, context, insecure)
    memory_bytes = options.parse_size(max_memory) if max_memory else budget.default_limit()
    limits = Limits(max_sessions, memory_bytes, queries=max_queries, **more_limits)
    options.use_threads(threads)
    # Before the slow loading, so that a taken port is reported at once.
    for wanted in filter(None, (address, metrics_address)):
        wanted.listen().close()
    with step("Loading the model"):
        service = Service(load(), context, limits, ot)
    budget.return_to_system()
    LOGGER.addHandler(logging.StreamHandler(sys.stderr))
    LOGGER.setLevel(logging.INFO)
    with ExitStack() as resources:
        listener = resources.enter_context(address.listen())
        server = Server(listener, service)
        signal.signal(signal.SIGTERM, lambda *_: server.drain())
        if metrics_address:
            probes = serve_metrics(metrics_address, service.metrics, service.draining)
            log("metrics", address=str(resources.enter_context(probes)))
        bound = Address(address.host, listener.getsockname()[1])
        plan = fingerprint(service.offer)
        log(
            "listening",
            address=str(bound),
            tls=context is not None,
            fingerprint=plan,
            rounding=service.rounding,
        )
        print(f"listening on {bound}", flush=True)
        server.serve()


def _stop_with_stdin() -> None:
    while os.read(sys.stdin.fileno(), 1024):
        pass
    os.kill(os.getpid(), signal.SIGTERM)
