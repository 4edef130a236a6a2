"""A relay between one client and a server, which records the traffic and can break it."""

import socket
import threading
import time
from contextlib import suppress

from support.servers import dial


class Relay:
    """Once `after` bytes have passed in all, `fault` is called before each further piece.

    It gets the relay, the piece and whether that goes to the server, and returns what to send.
    """

    def __init__(self, target, fault=None, after=0):
        self.to_server, self.to_client = bytearray(), bytearray()
        self.faulted = threading.Event()
        self._fault, self._after = fault, after
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._ends = []
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._connect, args=(target,), daemon=True).start()

    @property
    def moved(self):
        self._catch_up()
        return self._recorded()

    def _recorded(self):
        return len(self.to_server) + len(self.to_client)

    def _catch_up(self):
        """A query can return while the client's last frame still waits here, unread."""
        deadline = time.monotonic() + 5
        with suppress(OSError, IndexError):
            while self._ends[0].recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT):
                if self.faulted.is_set() or time.monotonic() > deadline:
                    return
                time.sleep(0.001)

    def hang_up(self):
        for end in self._ends:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._catch_up()
        self.hang_up()
        for end in [self._listener, *self._ends]:
            end.close()

    def _connect(self, target):
        self._ends = client, server = self._listener.accept()[0], dial(target)
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        server.settimeout(None)
        threading.Thread(
            target=self._copy, args=(server, client, self.to_client), daemon=True
        ).start()
        self._copy(client, server, self.to_server)

    def _copy(self, source, target, record):
        with suppress(OSError):
            while piece := source.recv(1 << 16, socket.MSG_PEEK):
                record += piece
                source.recv(len(piece), socket.MSG_WAITALL)
                if self._fault and self._recorded() > self._after:
                    self.faulted.set()
                    piece = self._fault(self, piece, record is self.to_server)
                target.sendall(piece)
        if self._fault is not stall:
            with suppress(OSError):
                target.shutdown(socket.SHUT_WR)


def cut(relay, piece, to_server):
    relay.hang_up()
    return b""


def stall(relay, piece, to_server):
    return b""


def inside(stats, phase):
    """A byte count that falls in the middle of that phase of a session's first query."""
    sizes = {name: cost["bytes"] for name, cost in stats.to_dict().items()}
    before = list(sizes)[: list(sizes).index(phase)]
    return sum(sizes[name] for name in before) + sizes[phase] // 2
