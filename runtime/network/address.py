"""HOST:PORT, and the sockets behind it."""

from __future__ import annotations

import ipaddress
import select
import socket
import time
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from obliq.errors import InputError, ObliqError, PeerError


@dataclass(frozen=True)
class Address:
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Address:
        host, _, port = str(text).rpartition(":")
        host = host.removeprefix("[").removesuffix("]")
        if not host or "/" in host or not port.isdecimal() or len(port) > 5 or int(port) > 65535:
            raise InputError(f"{text!r} is no address. Give HOST:PORT, as in 127.0.0.1:7433.")
        return cls(host, int(port))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def is_loopback(self) -> bool:
        return all(ipaddress.ip_address(place[0]).is_loopback for _, place in self._resolved)

    def dial(self, timeout: float) -> socket.socket:
        """Raises OSError if none of the host's addresses answers."""
        deadline = time.monotonic() + timeout
        failure: OSError = TimeoutError("timed out")
        for index, (family, place) in enumerate(self._resolved):
            connection = socket.socket(family, socket.SOCK_STREAM)
            try:
                share = (deadline - time.monotonic()) / (len(self._resolved) - index)
                connection.settimeout(max(share, 0.001))
                connection.connect(place)
            except OSError as error:
                connection.close()
                failure = error
            else:
                send_at_once(connection)
                return connection
        raise failure

    def listen(self) -> socket.socket:
        family, place = self._resolved[0]
        try:
            return socket.create_server(place, family=family, backlog=128)
        except OSError as error:
            cause = str(error.strerror).partition(" (while")[0]
            raise ObliqError(
                f"Cannot listen on {self}: {cause}. Choose another address, or port 0 for any "
                "free port."
            ) from error

    @cached_property
    def _resolved(self) -> list[tuple[socket.AddressFamily, Any]]:
        """Looked up once, so that the address used is the one that was checked."""
        try:
            found = socket.getaddrinfo(self.host, self.port, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError) as error:
            raise PeerError(f"Cannot find the host {self.host!r}. Check its name.") from error
        return sorted(((family, place) for family, _, _, _, place in found), key=lambda f: f[0])


def send_at_once(connection: socket.socket) -> None:
    """The online phase is hundreds of small flights, which Nagle's algorithm would delay."""
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def readable(connection: socket.socket | int, timeout: float) -> bool:
    poller = select.poll()
    poller.register(connection, select.POLLIN)
    return bool(poller.poll(timeout * 1000))
