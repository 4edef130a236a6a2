"""The frames of the actively secure intersection, and of that with two servers.

A connection carries one query, and its HELLO names the mode after the versions.

client                     server
HELLO (a request)      ->
                       <-  TERMS, or REFUSAL
With two servers, once both have answered:
PING                   ->
           each sends its peer HELLO (a half of the key), and gets ACCEPT
                       <-  ACCEPT, or REFUSAL
           the kernels
"""

from __future__ import annotations

import struct
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from obliq import _kernels
from obliq.errors import InputError
from obliq.runtime.network import wire
from obliq.runtime.network.tunnel import Tunnel

# One row for each item, from `obliq.hashing.digests`. The items are distinct.
Digests = NDArray[np.int16]
Role = Literal[1, 2]

ACTIVE, PAIRED, PEER = b"psi:active", b"psi:paired", b"psi:server"
ID_BYTES = 16
HALF_BYTES = 32
# The mode, the client's items, and the largest epsilon that it accepts.
ACTIVE_REQUEST = struct.Struct("<10sId")
# The server's items, and its epsilon or 0.
ACTIVE_TERMS = struct.Struct("<Id")
# The mode, the batches, and a random id by which the servers know the query.
PAIRED_REQUEST = struct.Struct(f"<10sI{ID_BYTES}s")
# The server's items, and its role.
PAIRED_TERMS = struct.Struct("<IB")
# The mode, the sender's role, the query's id, and the sender's half of its key.
PEER_REQUEST = struct.Struct(f"<10sB{ID_BYTES}s{HALF_BYTES}s")

MAX_ACTIVE_ITEMS = _kernels.SetChannel.MAX_ITEMS
MAX_PAIRED_ITEMS = _kernels.PirTable.MAX_ITEMS
MAX_PAIRED_QUERY = _kernels.PirQuery.MAX_BATCHES * _kernels.PirQuery.BATCH


def is_epsilon(value: float) -> bool:
    """0 stands for no leakage."""
    least, most = _kernels.SetChannel.EPSILON_RANGE
    return value == 0 or least <= value <= most


def require_epsilon(option: str, value: float) -> None:
    if not is_epsilon(value):
        least, most = _kernels.SetChannel.EPSILON_RANGE
        raise InputError(
            f"{option} is {value:g}; give from {least:g} to {most:g}, or 0 for no leakage."
        )


def require_at_most(items: Digests, most: int, mode: str) -> None:
    if len(items) > most:
        raise InputError(
            f"The set has {len(items):,} distinct items, and the limit {mode} is {most:,} "
            f"(2^{most.bit_length() - 1}). Split it into several sets."
        )


def hello(request: bytes) -> bytes:
    return wire.VERSIONS.pack(*wire.own_versions()) + request


def channel_on(stream: wire.Stream, timeout: float, phase_timeout: float) -> _kernels.SetChannel:
    tls = stream if isinstance(stream, Tunnel) else None
    return _kernels.SetChannel(
        stream.fileno(), timeout=timeout, phase_timeout=phase_timeout, tls=tls
    )
