"""What a server tells its operator: log events, metrics and health.

Only public facts pass through here: addresses, counts, sizes and times.
"""

from __future__ import annotations

import json
import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import prometheus_client as prometheus
from obliq.runtime.budget import Budget
from obliq.runtime.network.address import Address
from obliq.runtime.stats import Phase

LOGGER = logging.getLogger("obliq.server")
LOGGER.addHandler(logging.NullHandler())


def log(event: str, level: int = logging.INFO, /, **fields: Any) -> None:
    """One JSON object on one line."""
    now = datetime.now(UTC).isoformat(timespec="milliseconds")
    name = logging.getLevelName(level).lower()
    LOGGER.log(level, "%s", json.dumps({"time": now, "level": name, "event": event, **fields}))


class Metrics:
    def __init__(self, sessions: Budget, stock: Budget) -> None:
        self.registry = registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=registry)
        gauges: list[tuple[str, str, Callable[[], float]]] = [
            ("obliq_sessions", "Open sessions", lambda: sessions.used),
            ("obliq_sessions_limit", "The limit on sessions", lambda: sessions.limit),
            ("obliq_stock_bytes", "Memory reserved for queries", lambda: stock.used),
            ("obliq_stock_limit_bytes", "The limit on that memory", lambda: stock.limit),
        ]
        for name, meaning, read in gauges:
            prometheus.Gauge(name, meaning, registry=registry).set_function(read)
        self.queries = prometheus.Counter("obliq_queries", "Finished queries", registry=registry)
        self.refusals = prometheus.Counter(
            "obliq_refusals", "Refused requests", ["reason"], registry=registry
        )
        self.failures = prometheus.Counter(
            "obliq_failures", "Connections that ended in an error", registry=registry
        )
        self._bytes = prometheus.Counter(
            "obliq_traffic_bytes", "Traffic in both directions", ["phase"], registry=registry
        )
        self._seconds = prometheus.Histogram(
            "obliq_phase_seconds",
            "Wall time of a phase",
            ["phase"],
            buckets=(0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300),
            registry=registry,
        )

    def record(self, name: str, phase: Phase) -> None:
        self._bytes.labels(name).inc(phase.bytes)
        self._seconds.labels(name).observe(phase.seconds)


@contextmanager
def serve_metrics(
    address: Address, metrics: Metrics, draining: threading.Event
) -> Iterator[Address]:
    """Answer GET /health and GET /metrics over plain HTTP. Yields the bound address."""

    class Handler(BaseHTTPRequestHandler):
        timeout = 5

        def do_GET(self) -> None:
            status, body = HTTPStatus.NOT_FOUND, b"Try /health or /metrics.\n"
            path = self.path.partition("?")[0]
            if path == "/metrics":
                status, body = HTTPStatus.OK, prometheus.generate_latest(metrics.registry)
            elif path in ("/health", "/healthz") and not draining.is_set():
                status, body = HTTPStatus.OK, b"ok\n"
            elif path in ("/health", "/healthz"):
                status, body = HTTPStatus.SERVICE_UNAVAILABLE, b"stopping\n"
            self.send_response(status)
            self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: Any) -> None:
            """Probes come every second, and would drown the log."""

    class QuietServer(ThreadingHTTPServer):
        def handle_error(self, request: Any, client_address: Any) -> None:
            """A probe may hang up early; a traceback would break the log's format."""

    with QuietServer((address.host, address.port), Handler, bind_and_activate=False) as http:
        http.socket.close()
        http.socket = address.listen()
        threading.Thread(target=http.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield Address(address.host, http.socket.getsockname()[1])
        finally:
            http.shutdown()
