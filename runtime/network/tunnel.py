"""A TLS connection whose cipher is apart from its socket, so that the kernels can drive both."""

from __future__ import annotations

import socket
import time
from contextlib import suppress

from obliq import _kernels

_CHUNK = 1 << 16


class Tunnel:
    """Borrows a connected socket. It reads ahead, so ask `pending` before waiting for that."""

    def __init__(
        self, raw: socket.socket, context: _kernels.TlsContext, server_name: str | None
    ) -> None:
        """A client names the server that it expects."""
        self._raw = raw
        name = (server_name or "").encode("idna")
        self.records = _kernels.TlsRecords(context, name, _kernels.RECORDS_PER_KEY)
        self._deadline = 0.0

    def handshake(self, timeout: float) -> None:
        self.settimeout(timeout)
        arrived = b""
        while True:
            try:
                complete = self.records.handshake(arrived)
            except _kernels.TlsError:
                with suppress(OSError):
                    self._send(self.records.outgoing())  # the alert that says why
                raise
            self._send(self.records.outgoing())
            if complete:
                return
            if not (arrived := self._receive()):
                raise _kernels.TlsError("the peer closed the connection during the handshake")

    @property
    def peer_certificate(self) -> bytes | None:
        return self.records.peer_certificate

    @property
    def pending(self) -> bool:
        return self.records.pending

    # The rest is as for a socket, but a timeout counts for all calls until the next one is set.

    def fileno(self) -> int:
        return self._raw.fileno()

    def settimeout(self, timeout: float) -> None:
        self._deadline = time.monotonic() + timeout

    def sendall(self, plain: bytes) -> None:
        self._send(self.records.encrypt(plain))

    def recv(self, limit: int) -> bytes:
        arrived = b""
        while not (plain := self.records.decrypt(arrived, min(limit, _CHUNK))):
            if not (arrived := self._receive()):
                break
        return plain

    def _send(self, records: bytes) -> None:
        self._timed().sendall(records)

    def _receive(self) -> bytes:
        return self._timed().recv(_CHUNK)

    def _timed(self) -> socket.socket:
        left = self._deadline - time.monotonic()
        if left <= 0:
            raise TimeoutError("timed out")
        self._raw.settimeout(left)
        return self._raw
