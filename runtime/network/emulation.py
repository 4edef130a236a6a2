"""A relay that gives a local connection the bandwidth and delay of a real link."""

from __future__ import annotations

import math
import os
import queue
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from obliq.errors import InputError

_CHUNK = 1 << 18
# How far a sender may run ahead of the link, as it would into a socket's buffer.
_BUFFER_SECONDS = 0.02


@dataclass(frozen=True)
class EmulatedLink:
    # In each direction.
    megabits_per_second: float
    round_trip_ms: float


_NAMED = {"lan": EmulatedLink(3000, 0.8), "wan": EmulatedLink(100, 50)}


def parse_link(text: str | None) -> EmulatedLink | None:
    """From "lan", "wan" or "MBITS,RTT_MS"."""
    if text is None:
        return None
    if text in _NAMED:
        return _NAMED[text]
    with suppress(ValueError):
        rate, delay = map(float, text.split(","))
        if 0 < rate < math.inf and 0 <= delay < math.inf:
            return EmulatedLink(rate, delay)
    raise InputError(
        f"Cannot emulate {text!r}. Give lan, wan, or Mbit/s and a round trip in ms, as in 100,50."
    )


@contextmanager
def emulated(connection: socket.socket, link: EmulatedLink | None) -> Iterator[socket.socket]:
    """A socket that reaches `connection`'s peer over the link. Closes `connection` on exit."""
    if link is None:
        with connection:
            yield connection
        return
    connection.settimeout(None)
    near, far = socket.socketpair()
    outgoing, incoming = _Lane(far, connection, link), _Lane(connection, far, link)
    owner = os.getpid()
    with connection, far:
        try:
            with near:
                yield near
        finally:
            # A shutdown in a forked process would also end the parent's connection.
            if os.getpid() == owner:
                # What was sent last still arrives, unless the peer has stopped reading.
                outgoing.join(link.round_trip_ms / 1000 + 0.5)
                for end in (connection, far):
                    with suppress(OSError):
                        end.shutdown(socket.SHUT_RDWR)
                outgoing.join()
                incoming.join()


class _Lane:
    """One direction: a thread stamps each chunk with its arrival time, and another waits for it."""

    def __init__(self, source: socket.socket, target: socket.socket, link: EmulatedLink) -> None:
        self._in_flight: queue.Queue[tuple[float, bytes]] = queue.Queue()
        self._broken = threading.Event()
        self._threads = [
            threading.Thread(target=self._depart, args=(source, link), daemon=True),
            threading.Thread(target=self._arrive, args=(target,), daemon=True),
        ]
        for thread in self._threads:
            thread.start()

    def join(self, timeout: float | None = None) -> None:
        for thread in self._threads:
            thread.join(timeout)

    def _depart(self, source: socket.socket, link: EmulatedLink) -> None:
        free_at = 0.0
        with suppress(OSError):
            while not self._broken.is_set() and (chunk := source.recv(_CHUNK)):
                now = time.monotonic()
                free_at = max(free_at, now) + len(chunk) * 8e-6 / link.megabits_per_second
                self._in_flight.put((free_at + link.round_trip_ms / 2000, chunk))
                self._broken.wait(max(0.0, free_at - now - _BUFFER_SECONDS))
        self._in_flight.put((0.0, b""))

    def _arrive(self, target: socket.socket) -> None:
        with suppress(OSError):
            while (item := self._in_flight.get())[1]:
                time.sleep(max(0.0, item[0] - time.monotonic()))
                target.sendall(item[1])
            target.shutdown(socket.SHUT_WR)
        self._broken.set()
