"""`obliq serve`."""

from __future__ import annotations

import logging
import os
import signal
import sys
import threading
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer
from obliq.cli import options
from obliq.cli.terminal import step
from obliq.runtime import memory, tls
from obliq.runtime.address import Address
from obliq.runtime.bundle import read_bundle
from obliq.runtime.public import fingerprint
from obliq.runtime.server import Server, check_exposure
from obliq.runtime.service import Limits, Service
from obliq.runtime.telemetry import LOGGER, log, serve_metrics


def _seconds(meaning: str) -> object:
    return typer.Option(metavar="S", callback=options.check_seconds, help=meaning)


def serve(
    folder: options.Folder,
    listen: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Port 0 picks a free port.")
    ] = "127.0.0.1:7433",
    cert: options.Certificate = None,
    key: options.Key = None,
    client_ca: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Require client certificates from this authority."),
    ] = None,
    insecure: options.Insecure = False,
    max_sessions: Annotated[
        int, typer.Option(min=1, help="Clients at once; more are told that the server is busy.")
    ] = Limits.sessions,
    max_memory: options.MaxMemory = None,
    timeout: Annotated[
        float, _seconds("Seconds that a client may stay silent in a query.")
    ] = Limits.timeout,
    idle_timeout: Annotated[
        float, _seconds("Seconds that a client may stay silent between queries.")
    ] = Limits.idle_timeout,
    phase_timeout: Annotated[
        float, _seconds("Seconds that one phase of a query may take in all.")
    ] = Limits.phase_timeout,
    drain_timeout: Annotated[
        float, _seconds("Seconds that running queries get after SIGTERM.")
    ] = Limits.drain_timeout,
    metrics: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Answer /health and /metrics here.")
    ] = None,
    # For a parent process that must not leave a server behind, even if it is killed.
    until_stdin_closes: Annotated[bool, typer.Option(hidden=True)] = False,
) -> None:
    """Serve a bundle to clients, without seeing their inputs or results."""
    if until_stdin_closes:
        threading.Thread(target=_stop_with_stdin, daemon=True).start()
    context = tls.server_context(cert, key, client_ca)
    address, metrics_address = Address.parse(listen), Address.parse(metrics) if metrics else None
    for exposed in filter(None, (address, metrics_address)):
        check_exposure(exposed, context, insecure)
    limits = Limits(
        sessions=max_sessions,
        memory_bytes=options.parse_size(max_memory) if max_memory else memory.default_limit(),
        timeout=timeout,
        idle_timeout=idle_timeout,
        phase_timeout=phase_timeout,
        drain_timeout=drain_timeout,
    )
    # Before the slow loading, so that a taken port is reported at once.
    for wanted in filter(None, (address, metrics_address)):
        wanted.listen().close()
    with step("Loading the model"):
        service = Service(read_bundle(folder), context, limits)
    memory.return_to_system()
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
        log("listening", address=str(bound), tls=context is not None, fingerprint=plan)
        print(f"listening on {bound}", flush=True)
        server.serve()


def _stop_with_stdin() -> None:
    while os.read(sys.stdin.fileno(), 1024):
        pass
    os.kill(os.getpid(), signal.SIGTERM)
