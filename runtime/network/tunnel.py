"""A TLS connection whose cipher is apart from its socket, so that the kernels can drive both."""

from __future__ import annotations

import socket
import ssl
import time
from contextlib import suppress

from obliq import _kernels

_CHUNK = 1 << 16
_RECORD_BYTES = 1 << 14
# RFC 8446 allows 2^24.5 records under one key. The kernels and this module each count their own.
RECORDS_PER_KEY = 1 << 23


def _suites(context: ssl.SSLContext) -> str:
    """List the ciphers that OpenSSL is configured for, with the fastest first if it is there."""
    allowed = [suite["name"] for suite in context.get_ciphers() if suite["protocol"] == "TLSv1.3"]
    return ":".join(sorted(allowed, key=lambda name: name != "TLS_AES_128_GCM_SHA256"))


class Tunnel:
    """Borrows a connected socket. It reads ahead, so ask `pending` before waiting for that."""

    def __init__(
        self, raw: socket.socket, context: ssl.SSLContext, server_name: str | None
    ) -> None:
        """A client names the server that it expects."""
        self._raw = raw
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls, self.native = _kernels.with_records(
            lambda: context.wrap_bio(
                self._incoming, self._outgoing, server_name is None, server_name
            ),
            _suites(context),
            RECORDS_PER_KEY,
        )
        self._records = 0
        self._deadline = 0.0

    def handshake(self, timeout: float) -> None:
        self.settimeout(timeout)
        while True:
            try:
                self._tls.do_handshake()
            except ssl.SSLWantReadError:
                self._send(self._outgoing.read())
            except ssl.SSLError:
                with suppress(OSError):
                    self._send(self._outgoing.read())  # the alert that says why
                raise
            else:
                return self._send(self._outgoing.read())
            if arrived := self._receive():
                self._incoming.write(arrived)
            else:
                self._incoming.write_eof()

    @property
    def peer_certificate(self) -> bytes | None:
        return self._tls.getpeercert(binary_form=True)

    @property
    def pending(self) -> bool:
        return bool(self._incoming.pending or self._tls.pending())

    def encrypt(self, plain: bytes | memoryview) -> bytes:
        self._records += -(-len(plain) // _RECORD_BYTES)
        if self._records > RECORDS_PER_KEY:
            raise ConnectionError("its TLS key is worn out, and this Python cannot renew one")
        self._tls.write(plain)
        return self._outgoing.read()

    def decrypt(self, arrived: bytes | memoryview, into: memoryview) -> int:
        """Returns the bytes filled, which are all unless more must arrive first."""
        self._incoming.write(arrived)
        filled, wanted = 0, len(into)
        try:
            # OpenSSL gives one record a call. With a buffer, `read` returns a count.
            while filled < wanted and self.pending:
                count: int = self._tls.read(min(wanted - filled, _CHUNK), into[filled:])  # type: ignore[assignment]
                if not count:
                    raise ConnectionError("the peer ended the TLS session")
                filled += count
        except ssl.SSLWantReadError:
            pass
        return filled

    # The rest is as for a socket, but a timeout counts for all calls until the next one is set.

    def fileno(self) -> int:
        return self._raw.fileno()

    def settimeout(self, timeout: float) -> None:
        self._deadline = time.monotonic() + timeout

    def sendall(self, plain: bytes) -> None:
        self._send(self.encrypt(plain))

    def recv(self, limit: int) -> bytes:
        plain, arrived = memoryview(bytearray(limit)), b""
        while not (count := self.decrypt(arrived, plain)):
            if not (arrived := self._receive()):
                break
        return bytes(plain[:count])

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
