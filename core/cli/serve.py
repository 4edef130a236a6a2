"""`obliq serve`."""

from __future__ import annotations

import logging
import logging.handlers
import os
import signal
import sys
import threading
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

import typer
from obliq.cli import options
from obliq.cli.terminal import step
from obliq.errors import ObliqError
from obliq.runtime import serving
from obliq.runtime.server.service import Limits
from obliq.runtime.server.telemetry import LOGGER, log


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
    keep_alive: Annotated[
        float, options.seconds("Seconds that a client with keep_prepared may go without a query.")
    ] = Limits.keep_alive,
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
        folder,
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
        keep_alive=keep_alive,
        phase_timeout=phase_timeout,
        drain_timeout=drain_timeout,
    )


def serve_bundle(source: serving.Source, **settings: Any) -> None:
    """Serve until a signal stops it. The settings are those of `obliq.serve`."""
    # The log starts after the progress line, which shares its stream.
    early = logging.handlers.MemoryHandler(capacity=sys.maxsize, flushLevel=logging.CRITICAL + 1)
    LOGGER.addHandler(early)
    LOGGER.setLevel(logging.INFO)
    with step("Loading the model"):
        server = serving.serve(source, **settings)
    with server:
        early.setTarget(logging.StreamHandler(sys.stderr))
        early.flushLevel = logging.NOTSET
        early.flush()
        signal.signal(signal.SIGTERM, _in_a_thread(server.close))
        signal.signal(signal.SIGHUP, _in_a_thread(partial(_reload, server)))
        print(f"listening on {server.address}", flush=True)
        server.wait()


def _in_a_thread(work: Callable[[], None]) -> Callable[..., None]:
    return lambda *_: threading.Thread(target=work, daemon=True).start()


def _reload(server: serving.Server) -> None:
    try:
        server.reload()
    except (ObliqError, MemoryError) as error:
        log("failed", logging.ERROR, cause=f"cannot reload, so the old model stays: {error}")


def _stop_with_stdin() -> None:
    while os.read(sys.stdin.fileno(), 1024):
        pass
    os.kill(os.getpid(), signal.SIGTERM)
