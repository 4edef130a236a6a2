"""The party that has the weights: accepts clients, each in a thread of its own."""

from __future__ import annotations

import itertools
import logging
import socket
import threading
import time

from obliq import _kernels
from obliq.errors import InputError
from obliq.runtime.network.address import Address, readable
from obliq.runtime.server.connection import Connection
from obliq.runtime.server.service import Service
from obliq.runtime.server.telemetry import log

_POLL_SECONDS = 0.1
_ABORT_SECONDS = 1.0
# Connections that have not said hello yet. Past this, the oldest makes way.
MAX_UNGREETED = 128


def check_exposure(address: Address, context: _kernels.TlsContext | None, insecure: bool) -> None:
    if not (context or insecure or address.is_loopback):
        raise InputError(
            f"{address} can be reached from other machines, so it needs TLS: give --cert and "
            "--key, or --insecure if the network is protected in another way."
        )


class Listener:
    def __init__(self, listener: socket.socket, service: Service) -> None:
        """Takes over a listening socket."""
        self.service = service
        self._listener = listener
        self._running: dict[threading.Thread, Connection] = {}
        self._numbers = itertools.count(1)

    def serve(self) -> None:
        """Returns after `drain`, once running queries have finished. Ctrl-C cuts them off."""
        try:
            with self._listener:
                self._listener.setblocking(False)
                while not self.service.draining.is_set():
                    if readable(self._listener, _POLL_SECONDS):
                        self._accept()
                    self._running = {t: c for t, c in self._running.items() if t.is_alive()}
            log("draining", sessions=self.service.sessions.used)
            self._join(self.service.limits.drain_timeout)
        finally:
            for connection in self._running.values():
                connection.abort()
            self._join(_ABORT_SECONDS)
            log("stopped")

    def abort(self) -> None:
        """From any thread: stop without waiting for running queries."""
        self.drain()
        for connection in list(self._running.values()):
            connection.abort()

    def drain(self) -> None:
        """From any thread, or a signal handler."""
        self.service.draining.set()

    def _accept(self) -> None:
        ungreeted = [c for c in self._running.values() if not c.admitted]
        for connection in ungreeted[: max(0, len(ungreeted) + 1 - MAX_UNGREETED)]:
            connection.abort()
        try:
            raw, peer = self._listener.accept()
            connection = Connection(raw, Address(*peer[:2]), next(self._numbers), self.service)
            thread = threading.Thread(target=connection.serve, daemon=True)
            thread.start()
        except (OSError, RuntimeError) as error:
            # Out of descriptors or threads, which the clients that leave will give back.
            log("failed", logging.WARNING, cause=f"cannot accept: {error}")
            time.sleep(_POLL_SECONDS)
        else:
            self._running[thread] = connection

    def _join(self, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        for thread in self._running:
            thread.join(max(0.0, deadline - time.monotonic()))
