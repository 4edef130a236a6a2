"""One party of a program. Both call the same methods in the same order, each with its secrets."""

from __future__ import annotations

import math
import operator
import socket
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import accumulate, pairwise
from typing import Literal, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray
from obliq import _kernels
from obliq._kernels import Wires
from obliq.errors import InputError, PeerError
from obliq.runtime.local import connected_pair
from obliq.runtime.ram.circuit import Circuit
from obliq.runtime.stats import Stats

Role = Literal["client", "server"]
Numbers = NDArray[np.uint64]
_Result = TypeVar("_Result")

# A scan moves 48 bytes each way for an entry of one word, and an AES circuit 184 kB. A read takes
# one such circuit from a table, and two from an array.
_MOST_SCANNED_IN_A_TABLE = 2**11
_MOST_SCANNED_IN_AN_ARRAY = 2**12
# A party that ends shuts its socket, so this only has to outlast the longest step.
_LOCAL_TIMEOUT = 3600.0


class Table(Protocol):
    def read(self, address: Wires, /) -> Wires: ...


class Party:
    """It borrows a connected socket, for one run.

    A step raises `_kernels.CheatingError` or `_kernels.LinkError` if the peer is caught or gone.
    """

    def __init__(self, connection: socket.socket, role: Role, timeout: float = 60) -> None:
        self.role = role
        self.stats = Stats()
        self._steps = _kernels.ActiveParty(
            connection.fileno(), server=role == "server", timeout=timeout
        )
        with self.stats.setup.timed():
            self.stats.setup.add(self._steps.setup())

    def constant(self, value: int | bytes, bits: int) -> Wires:
        return self._steps.constant(_packed(value, bits), bits)

    def input(self, owner: Role, value: int | bytes | None, bits: int) -> Wires:
        """The peer of the owner gives None. Bytes and numbers start with their lowest bit."""
        self._require_owner(owner, value)
        packed = b"" if value is None else _packed(value, bits)
        return self._steps.input(owner == "server", packed, bits)

    def evaluate(self, circuit: Circuit, *values: Wires) -> list[Wires]:
        if (widths := tuple(map(len, values))) != circuit.inputs:
            raise InputError(f"This circuit takes values of {circuit.inputs} bits, not {widths}.")
        inputs = sum(values[1:], values[0]) if values else self.constant(0, 0)
        outputs = self._steps.evaluate(circuit.gates, inputs)
        return [outputs[first:end] for first, end in pairwise([0, *accumulate(circuit.outputs)])]

    def array(self, index_bits: int, bits: int, period: int | None = None) -> _kernels.CheckedArray:
        """Entries that are read and written. They are 0 until `store` gives them first contents.

        `period` is the number of writes between two refreshes, or 0 for an array that is scanned.
        """
        if period is None:
            size = 2**index_bits
            # A refresh takes 16 bytes an entry and the stash about 2,600, which balance here.
            period = 0 if size <= _MOST_SCANNED_IN_AN_ARRAY else math.isqrt(size) // 8
        return _kernels.CheckedArray(self._steps, index_bits, bits, period)

    def table(self, owner: Role, entries: Numbers | None, index_bits: int, bits: int) -> Table:
        """Numbers of up to 64 bits that one party knows, and that are only read."""
        self._require_owner(owner, entries)
        if not 1 <= bits <= 64:
            raise InputError(f"A table has entries of 1 to 64 bits, not {bits}.")
        if entries is not None and (
            entries.dtype.kind != "u" or entries.size != 2**index_bits or int(entries.max()) >> bits
        ):
            raise InputError(f"This table takes {2**index_bits} unsigned numbers below 2^{bits}.")
        width = max(8, 1 << (bits - 1).bit_length())
        packed = (
            None if entries is None else entries.astype(f"<u{width // 8}", copy=False).tobytes()
        )
        if 2**index_bits > _MOST_SCANNED_IN_A_TABLE:
            large = _kernels.CheckedTable(
                self._steps, owner == "server", packed or b"", index_bits, width
            )
            return _LowBits(large, bits)
        small = self.array(index_bits, width)
        small.store(0, self.input(owner, packed, width << index_bits))
        return _LowBits(small, bits)

    def reveal(self, wires: Wires) -> int | None:
        """Ends the run with its one check. The client gets the bits, and the server None."""
        bits = np.array(self._steps.reveal(wires), np.uint8)
        self.stats.online.add(self._steps.take_traffic())
        if self.role == "server":
            return None
        return int.from_bytes(np.packbits(bits, bitorder="little").tobytes(), "little")

    def _require_owner(self, owner: Role, secret: object) -> None:
        if (secret is not None) != (owner == self.role):
            raise InputError(f"The {owner} gives this input, and its peer gives None.")


class _LowBits:
    def __init__(self, table: Table, bits: int) -> None:
        self._table, self._bits = table, bits

    def read(self, address: Wires, /) -> Wires:
        return self._table.read(address)[: self._bits]


def _packed(value: int | bytes, bits: int) -> bytes:
    if isinstance(value, bytes):
        return value
    value = operator.index(value)  # NumPy's integers have no to_bytes.
    if value < 0 or value >> bits:
        raise InputError(f"This input must be from 0 to 2^{bits} - 1.")
    return value.to_bytes(-(-bits // 8), "little")


def fields(number: int, bits: int, count: int) -> list[int]:
    """Cuts what `reveal` gave into values of one width."""
    return [number >> (place * bits) & (2**bits - 1) for place in range(count)]


def run_both(
    client: Callable[[Party], _Result],
    server: Callable[[Party], object],
    emulate: str | None = None,
) -> tuple[_Result, Stats]:
    """Runs the client in this thread, and the server in another."""

    def serve(end: socket.socket) -> None:
        try:
            server(Party(end, "server", _LOCAL_TIMEOUT))
        finally:
            _hang_up(end)

    with connected_pair(emulate) as (near, far), ThreadPoolExecutor(1) as pool:
        serving = pool.submit(serve, far)
        try:
            party = Party(near, "client", _LOCAL_TIMEOUT)
            with party.stats.online.timed():
                result = client(party)
        except BaseException as error:
            _hang_up(near)
            if isinstance(error, _kernels.LinkError):
                cause = serving.exception() or error
                raise PeerError(f"The local server failed: {cause!r}") from cause
            if isinstance(error, _kernels.CheatingError):
                raise PeerError(f"The actively secure run stopped: {error}.") from error
            raise
        _hang_up(near)
        try:
            serving.result()
        except _kernels.LinkError as error:
            raise PeerError(f"The client ended before the local server: {error}.") from error
    return result, party.stats


def _hang_up(end: socket.socket) -> None:
    """A peer that waits for more then stops. What was sent before still arrives."""
    with suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
