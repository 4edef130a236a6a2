"""The frames with which a client and a server agree what the kernels do next.

client                     server
HELLO (versions)       ->
                       <-  TERMS (the OT back end), OFFER (the public part), TICKET
           the kernels' setup
PREPARE (plan, count)  ->
                       <-  ACCEPT
           the kernels' offline phase
RUN (plan, count, id)  ->
           the kernels' online phase
END (of a reply), or CLEAR (the stock) ->
                       <-  ACCEPT

A second connection, which runs queries while the first prepares more, starts with
HELLO (versions, token) ->
                       <-  ACCEPT

The server may send REFUSAL in place of an answer, or to an idle client. The header, HELLO and
REFUSAL never change, so that any two versions can tell each other that they differ.
"""

from __future__ import annotations

import numbers
import socket
import struct
import time
from enum import IntEnum

from obliq import _kernels
from obliq.errors import InputError
from obliq.runtime.bundle import public
from obliq.runtime.bundle.contents import MODEL_ID_BYTES
from obliq.runtime.network.address import readable
from obliq.runtime.network.tunnel import Tunnel

Stream = socket.socket | Tunnel

VERSION = 3
HEADER = struct.Struct("<4sBI")
MAGIC = b"OBLQ"
# The version of these frames, and that of the kernels' messages.
VERSIONS = struct.Struct("<II")
# The plan's index, the number of queries, and whether they continue a batch.
REQUEST = struct.Struct("<IH?")
# The plan's index, the number of queries, and the id of the first one's stock. Both parties number
# a session's stocks from 0 as they are made.
RUN_REQUEST = struct.Struct("<IHQ")
TOKEN_BYTES = 32
# The session's secret token, the model's id, and the seconds for which the server waits for any
# frame, and for a query.
TICKET = struct.Struct(f"<{TOKEN_BYTES}s{MODEL_ID_BYTES}sdd")
# The refusals after which a client can go on by itself.
STOPPING = "It is shutting down. Connect again."
ELSEWHERE = "It does not have that session."
# Seconds for one phase of one query: a peer that sends a byte now and then is never silent.
PHASE_TIMEOUT = 1800.0
MAX_TIMEOUT = 1_000_000
_CHUNK = 1 << 20


class Kind(IntEnum):
    HELLO = 1
    REFUSAL = 2
    OFFER = 3
    PREPARE = 4
    ACCEPT = 5
    RUN = 6
    TERMS = 7
    TICKET = 8
    PING = 9
    END = 10
    CLEAR = 11


_LENGTHS = {
    Kind.HELLO: range(VERSIONS.size, 257),
    Kind.REFUSAL: range(1025),
    Kind.OFFER: range(public.MAX_BYTES + 1),
    Kind.PREPARE: range(REQUEST.size, REQUEST.size + 1),
    Kind.ACCEPT: range(1),
    Kind.RUN: range(RUN_REQUEST.size, RUN_REQUEST.size + 1),
    Kind.TICKET: range(TICKET.size, TICKET.size + 1),
    Kind.PING: range(1),
    Kind.END: range(1),
    Kind.CLEAR: range(1),
    Kind.TERMS: range(1, 33),
}


class FrameError(ValueError):
    """The peer sent something other than the expected frame."""


class Closed(ConnectionError):
    """The peer closed the connection between two frames."""


def require_seconds(name: str, limit: object) -> float:
    if not isinstance(limit, numbers.Real) or not 0 < float(limit) <= MAX_TIMEOUT:
        raise InputError(f"The {name} is {limit!r}; give seconds, above 0 up to {MAX_TIMEOUT}.")
    return float(limit)


def own_versions() -> tuple[int, int]:
    return VERSION, _kernels.WIRE_VERSION


def kernel_session(
    connection: Stream, *, server: bool, timeout: float, phase_timeout: float, ot: str
) -> _kernels.Session:
    """Borrows the connection, on which frames and the kernels' calls then take turns."""
    tls = connection if isinstance(connection, Tunnel) else None
    return _kernels.Session(
        connection.fileno(),
        server=server,
        timeout=timeout,
        phase_timeout=phase_timeout,
        tls=tls,
        ot=ot,
    )


def has_spoken(connection: Stream, timeout: float) -> bool:
    """Whether the peer sends something, or leaves, within the timeout."""
    ahead = isinstance(connection, Tunnel) and connection.pending
    return ahead or readable(connection.fileno(), timeout)


def send(connection: Stream, kind: Kind, payload: bytes, timeout: float) -> int:
    """Returns the bytes sent."""
    connection.settimeout(timeout)
    connection.sendall(HEADER.pack(MAGIC, kind, len(payload)) + payload)
    return HEADER.size + len(payload)


def receive(connection: Stream, expected: tuple[Kind, ...], timeout: float) -> tuple[Kind, bytes]:
    """One frame, and not a byte more. All of it must arrive within the timeout."""
    deadline = time.monotonic() + timeout
    header = b""
    while len(header) < HEADER.size:
        piece = _read_some(connection, HEADER.size - len(header), deadline)
        if not piece and not header:
            raise Closed("the connection was closed")
        header += piece
        if not MAGIC.startswith(header[: len(MAGIC)]):
            raise FrameError("it does not speak obliq's protocol")
        if not piece:
            raise FrameError("a frame was cut off")
    _, kind, length = HEADER.unpack(header)
    if kind not in expected:
        raise FrameError(f"a frame of kind {kind} came out of turn")
    if length not in _LENGTHS[Kind(kind)]:
        raise FrameError(f"a frame has the impossible length {length}")
    # Grown as the bytes arrive, so that a length alone reserves nothing.
    payload = bytearray()
    while len(payload) < length:
        piece = _read_some(connection, min(length - len(payload), _CHUNK), deadline)
        if not piece:
            raise FrameError("a frame was cut off")
        payload += piece
    return Kind(kind), bytes(payload)


def _read_some(connection: Stream, limit: int, deadline: float) -> bytes:
    left = deadline - time.monotonic()
    if left <= 0:
        raise TimeoutError("timed out")
    connection.settimeout(left)
    return connection.recv(limit)
