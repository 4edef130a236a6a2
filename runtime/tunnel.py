"""Gives the kernels, which talk on a plain socket, a way through a TLS connection."""

from __future__ import annotations

import select
import socket
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_BUFFER = 1 << 18
_FLUSH_SECONDS = 1.0


@contextmanager
def plain_end(connection: socket.socket) -> Iterator[socket.socket]:
    """A plain socket to `connection`'s peer. Only that one may be used while it is open."""
    if not isinstance(connection, ssl.SSLSocket):
        yield connection
        return
    near, far = socket.socketpair()
    for end in (near, far):
        end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4 * _BUFFER)
    # One thread serves both directions: an OpenSSL connection is not thread-safe.
    pump = threading.Thread(target=_pump, args=(connection, far), daemon=True)
    pump.start()
    try:
        with near:
            yield near
    finally:
        pump.join(_FLUSH_SECONDS)
        if pump.is_alive():
            # SSLSocket's own shutdown would drop the encryption under the running thread.
            with suppress(OSError):
                socket.socket.shutdown(connection, socket.SHUT_RDWR)
            pump.join()


class _Lane:
    """One direction. It never blocks, so a full lane cannot stop the other."""

    def __init__(self, source: socket.socket, target: socket.socket) -> None:
        self.source, self.target = source, target
        self.pending = memoryview(b"")
        self.ended = False
        self._buffer = memoryview(bytearray(_BUFFER))

    def advance(self) -> tuple[socket.socket, int] | None:
        """Move one buffer. Returns what to wait for, or None if there may be more to move."""
        wait = None if self.pending else self._fill()
        try:
            while self.pending:
                self.pending = self.pending[self.target.send(self.pending) :]
        except ssl.SSLWantReadError:
            return self.target, select.POLLIN
        except (BlockingIOError, ssl.SSLWantWriteError):
            return self.target, select.POLLOUT
        return wait

    def _fill(self) -> tuple[socket.socket, int] | None:
        filled, wait = 0, None
        try:
            while filled < _BUFFER and not self.ended:
                count = self.source.recv_into(self._buffer[filled:])
                filled += count
                self.ended = count == 0
        except ssl.SSLWantWriteError:
            wait = self.source, select.POLLOUT
        except (BlockingIOError, ssl.SSLWantReadError):
            wait = self.source, select.POLLIN
        except OSError:
            self.ended = True
        self.pending = self._buffer[:filled]
        return wait


def _pump(secure: ssl.SSLSocket, plain: socket.socket) -> None:
    """Ends once either side has closed and its last bytes are delivered."""
    with plain, suppress(OSError):
        secure.setblocking(False)
        plain.setblocking(False)
        lanes = (_Lane(secure, plain), _Lane(plain, secure))
        while True:
            waits = [lane.advance() for lane in lanes]
            if any(lane.ended and not lane.pending for lane in lanes):
                return
            if None in waits:
                continue
            events: dict[socket.socket, int] = {}
            for end, event in filter(None, waits):
                events[end] = events.get(end, 0) | event
            poller = select.poll()
            for end, event in events.items():
                poller.register(end, event)
            poller.poll()
