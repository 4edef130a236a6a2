from collections.abc import Callable, Mapping, Sequence
from ssl import SSLError
from typing import Any

import numpy as np
from numpy.typing import NDArray
from obliq.runtime.network.tunnel import Tunnel

_Integers = NDArray[np.int64]
_Weights = Sequence[NDArray[np.int16] | NDArray[np.int64]]
_Instruction = tuple[str, Sequence[int], Sequence[int], Mapping[str, int | list[int]]]

# Changes whenever a message of any protocol does.
WIRE_VERSION: int
# The most queries that one `prepare_many` takes.
MAX_TOGETHER: int
# The values of a session's `ot` that this build has.
OT_BACKENDS: list[str]

# The names of the attributes that each instruction may have.
INSTRUCTIONS: dict[str, list[str]]

class limits:
    """Sizes that the kernels fix; see protocols/limits.h."""

    MAX_RING: int
    MAX_MATRIX_RING: int
    PRIME_CLOSENESS_BITS: int
    SHARED_PRIME_CLOSENESS_BITS: int
    MAX_REGISTER_SIZE: int
    NARROW_WEIGHT_BITS: int
    MAX_TABLE_BITS: int
    MAX_SPLINE_DEGREE: int
    MAX_BLOCK_BITS: int
    MAX_JOINED_BLOCKS: int
    LPN_ROW_STEP: int
    FABLE_SLOTS: int
    MAX_SHARED_IDS: int
    MAX_SHARED_ROWS: int
    MAX_SHARED_BUCKETS: int
    SELECTION_SLOTS: int
    MAX_DIGIT_BITS: int
    KEY_LIMBS: int
    KEY_SLOTS: int
    KEY_SLAB: int
    KEY_TAG_SLOTS: int
    MAX_KEY_CELLS: int
    MEMORY_KEY_WORDS: int
    MAX_SCATTERED_ROWS: int
    MAX_CHECKED_ACCESSES: int
    MAX_CHECKED_ROWS: int
    EXCHANGE_OVERHEAD_BYTES: int

class sets:
    """The encoded set of `obliq psi`; see protocols/set_table.h."""

    PRIME: int
    SLOTS: int
    TAGS: int
    ENTRY_BITS: int

    class Layout:
        def __init__(
            self, capacity: int, groups: int, ways: int, cells: int, columns: int
        ) -> None: ...
        @property
        def size(self) -> int: ...
        @property
        def failure(self) -> float: ...
        @property
        def ciphertext_bytes(self) -> tuple[int, int]: ...
        def encode(
            self,
            keys: NDArray[np.int16],
            rows: NDArray[np.int16],
            changed: NDArray[np.int16] | None,
            table: NDArray[np.int16],
            progress: Callable[[float], object],
        ) -> float: ...

class costs:
    """The one cost model; see correlations/link_cost.h. Prices are in nanoseconds."""

    class LinkCost:
        byte: float
        round: float
        work: float
        ot: float

    @staticmethod
    def of_link(*, few_bytes: bool) -> costs.LinkCost: ...
    @staticmethod
    def cheapest_tile(
        members: Sequence[tuple[int, int, int]],
        *,
        rows: int,
        bits: int,
        weight_bits: int,
        both_query: bool,
        shifts: Sequence[int],
        slots: bool,
        cached: bool = False,
        few_bytes: bool,
    ) -> tuple[tuple[int, ...], float] | None:
        """A pool's `tile`, and the price of its products; see correlations/product_tile.h."""

class failure:
    """Upper bounds on the chances to fail; see primitives/failure_bounds.h."""

    # What a query may risk in all, what a string risks of a false match, and what a table of
    # `fable_shared` may risk under one OPRF key.
    OF_A_QUERY: float
    OF_A_TAG: float
    OF_A_KEY: float

    @staticmethod
    def distinct_homes(items: int, places: int, /) -> float: ...
    @staticmethod
    def parted_homes(items: int, positions: int, /) -> float: ...
    @staticmethod
    def largest_load(items: int, chance: float, failure: float, /) -> int: ...
    @staticmethod
    def overflow(ids: int, rows: int, buckets: int, positions: int, /) -> float: ...
    @staticmethod
    def sparse_overflow(ids: int, rows: int, buckets: int, positions: int, /) -> float: ...
    @staticmethod
    def dependent_keys(keys: int, buckets: int, partitions: int, cells: int, /) -> float: ...

class PlanError(ValueError):
    """A malformed plan, or weights or inputs that do not fit it."""

class LinkError(RuntimeError):
    """The peer is gone, silent or sent something malformed, or the session was cancelled."""

class PlacementError(RuntimeError):
    """The client's ids did not fit their buckets. Raised after the query has run to its end."""

class ForkError(RuntimeError):
    """A session was used in another process than the one that made it. Nothing was sent."""

class Traffic:
    """Both directions together, frame headers included."""

    bytes: int
    rounds: int

class Cost:
    protocol: str  # "local", or names joined by ","
    reply_bytes: int  # that a connection gets once
    offline_bytes: int
    online_bytes: int
    rounds: int
    # Whether a result depends on the client's own shares.
    rounds_by_shares: bool
    # Whether every message of the server stays masked whatever the client sends.
    withstands_cheating: bool

class Schedule:
    """A validated plan. No valid plan opens anything to the server, so it may be the peer's."""

    def __init__(
        self,
        registers: Sequence[tuple[int, int]],
        instructions: Sequence[_Instruction],
        *,
        few_bytes: bool,
        seconds: float = ...,
    ) -> None:
        """Refuses a plan whose checks take more than `seconds` of processor time."""
    @property
    def costs(self) -> list[Cost]:
        """One for each instruction, without frame headers."""
    @property
    def offline(self) -> Traffic:
        """Exactly what the offline phase of one block moves."""
    @property
    def runs(self) -> int:
        """Of a block. They share the triples of some pools."""
    @property
    def replies(self) -> Traffic:
        """What `Session.introduce` moves on a connection that has none of these replies."""
    @property
    def price(self) -> float:
        """Of a connection's first query, without its rounds."""
    @property
    def online(self) -> Traffic:
        """Exactly what `Session.run` moves, besides rows of the state that its block lacks."""
    @property
    def catch_up_bytes(self) -> int:
        """What those rows take if the state is full. Only a block's first run has any."""
    @property
    def stock_bytes(self) -> int:
        """The memory that one prepared query takes in either party, at most."""
    @property
    def block_bytes(self) -> int:
        """What a block of several runs takes besides."""
    @property
    def state_bytes(self) -> int:
        """What the state takes. It is 0 only for a plan that has none."""
    @property
    def failure(self) -> float:
        """A bound on the chance that anything in one query fails."""
    @property
    def input_sizes(self) -> list[int]: ...
    @property
    def output_sizes(self) -> list[int]: ...
    def simulate(
        self, weights: _Weights, inputs: Sequence[_Integers], state: State | None = None
    ) -> list[_Integers]: ...

class EncodedWeights:
    """The server's weights, encoded once. Sessions in any number of threads may share it."""

    def __init__(
        self, schedule: Schedule, weights: _Weights, siblings: Sequence[EncodedWeights] = ()
    ) -> None:
        """It shares what a sibling has encoded alike, from the same memory."""

class Stock:
    """One party's correlations for one query. `Session.run` empties it."""

    @property
    def turn(self) -> int:
        """Its place in its block."""

class State:
    """The shares that one party keeps between runs; see protocols/state.h. It starts empty."""

class TlsError(SSLError):
    """Its one argument is OpenSSL's reason."""

class CertificateError(TlsError):
    """The peer's certificate failed the check that the argument names."""

RECORDS_PER_KEY: int

class TlsContext:
    """One party's settings for TLS 1.3; see transport/tls.h. Paths are in the system's encoding."""

    def __init__(self, *, server: bool) -> None: ...
    def trust_file(self, path: bytes, /) -> None: ...
    def trust_folder(self, path: bytes, /) -> None: ...
    def identify(self, chain: bytes, key: bytes, /) -> None: ...

class TlsRecords:
    """One TLS connection, apart from its socket; see transport/tls.h."""

    def __init__(
        self, context: TlsContext, server_name: bytes, records_per_key: int, /
    ) -> None: ...
    def handshake(self, arrived: bytes, /) -> bool: ...
    def outgoing(self) -> bytes: ...
    def encrypt(self, plain: bytes, /) -> bytes: ...
    def decrypt(self, arrived: bytes, limit: int, /) -> bytes: ...
    @property
    def pending(self) -> bool: ...
    @property
    def cipher(self) -> str: ...
    @property
    def peer_certificate(self) -> bytes | None: ...

class Session:
    """One party's end of a connection. Both parties make the same calls in the same order.

    Calls release the GIL and honour Ctrl-C. Between calls nothing is read from the
    socket, so the caller may use it. After any error in a call the session is dead.
    """

    def __init__(
        self,
        fd: int,
        *,
        server: bool,
        timeout: float,
        phase_timeout: float = ...,
        tls: Tunnel | None = None,
        ot: str = "auto",
    ) -> None:
        """Borrows a connected stream socket, which may be blocking or not.

        With `tls`, the socket's own tunnel, the bytes go through that. The parties name one `ot`.
        """
    def setup(self) -> Traffic: ...
    def introduce(self, schedule: Schedule, weights: EncodedWeights | None) -> Traffic:
        """Move the plan's standing replies, unless that has happened. Preparing does it too."""
    def prepare(
        self,
        schedule: Schedule,
        weights: EncodedWeights | None,
        progress: Callable[[float], Any] | None = None,
    ) -> tuple[Stock, Traffic]:
        """The offline phase. `weights` is the server's, and None in the client."""
    def prepare_many(
        self,
        schedule: Schedule,
        weights: EncodedWeights | None,
        queries: int,
        progress: Callable[[float], Any] | None = None,
    ) -> tuple[list[Stock], Traffic]:
        """One offline phase for several queries, which share its rounds."""
    def draw_cots(
        self, count: int
    ) -> tuple[NDArray[np.uint64], NDArray[np.uint8], tuple[int, int], Traffic]:
        """This party's blocks, choices and delta of COTs in which the client chooses.

        For measurements and tests. It ends the session.
        """
    def run(
        self, stock: Stock, inputs: Sequence[_Integers], state: State | None = None
    ) -> tuple[list[_Integers], Traffic]:
        """The online phase. Inputs and outputs are flat; the server has none of either.

        One plan's stocks run in the order of their preparation. After a PlanError or a
        PlacementError the session lives on.
        """
    def run_many(
        self,
        stocks: Sequence[Stock],
        queries: Sequence[Sequence[_Integers]],
        state: State | None = None,
    ) -> tuple[list[list[_Integers] | None], Traffic]:
        """One online phase for several queries of one plan. None stands for a PlacementError."""
    def discard(self, stock: Stock) -> None:
        """Empty its plan's oldest stock without running it."""
    def join(self, maker: Session) -> None:
        """Let this connection run the stocks that `maker` prepares. It needs no setup."""
    def cancel(self) -> None:
        """From any thread: make the running call, and all later ones, raise LinkError."""
    def require_own_process(self) -> None:
        """Raise ForkError in a forked process, as all the other calls do."""

class CheatingError(RuntimeError): ...

class ActiveMemory:
    """One party of the paper's actively secure memory, on a connected socket that it borrows."""

    def __init__(self, fd: int, *, server: bool, timeout: float) -> None: ...
    def setup(self) -> Traffic: ...
    def run(
        self, offsets: list[int], values: list[int], *, index_bits: int, bits: int, period: int
    ) -> tuple[list[int], Traffic]:
        """Takes XOR shares. Gives the client what each access read; see active/memory.h."""

class SetChannel:
    """One party of one intersection, on a connected socket that it borrows; see active/psi.h."""

    MAX_ITEMS: int
    EPSILON_RANGE: tuple[float, float]
    def __init__(
        self, fd: int, *, timeout: float, phase_timeout: float, tls: Tunnel | None = None
    ) -> None: ...
    def cancel(self) -> None: ...
    def setup(self, *, server: bool) -> Traffic: ...
    def intersect(
        self, digests: NDArray[np.int16], peer_items: int, epsilon: float, /
    ) -> Traffic: ...
    def matches(self) -> bytes:
        """A byte for each of the client's items. Close the socket first: its time shows them."""

    @staticmethod
    def server_memory(client_items: int, server_items: int, /) -> int: ...

class PirTable:
    """The set of one of two servers; see active/pir_psi.h."""

    MAX_ITEMS: int
    def __init__(self, digests: NDArray[np.int16], /) -> None: ...
    def __len__(self) -> int: ...
    def query_memory(self, batches: int, /) -> int: ...
    def answer(self, channel: SetChannel, role: int, secret: bytes, batches: int, /) -> Traffic: ...

class PirQuery:
    BATCH: int
    MAX_BATCHES: int
    def __init__(self, digests: NDArray[np.int16], served: int, /) -> None: ...
    def ask(self, channel: SetChannel, role: int, /) -> Traffic: ...
    def matches(self) -> bytes | None:
        """A byte for each item, or None if the servers' sets or secrets differ."""

class Wires:
    """Secret bits of one run, the lowest first. `+` joins them."""

    def __len__(self) -> int: ...
    def __getitem__(self, part: slice, /) -> Wires: ...
    def __add__(self, higher: Wires, /) -> Wires: ...
    def __xor__(self, other: Wires, /) -> Wires: ...

class Circuit:
    """See active/circuit.h."""

    def __init__(self, inputs: int, gates: list[int], outputs: list[int], /) -> None: ...
    @property
    def ands(self) -> int: ...

class ActiveParty:
    """One party of a run under dual execution, on a connected socket that it borrows."""

    def __init__(self, fd: int, *, server: bool, timeout: float) -> None: ...
    def setup(self) -> Traffic: ...
    def constant(self, packed: bytes, bits: int, /) -> Wires: ...
    def input(self, of_server: bool, packed: bytes, bits: int, /) -> Wires: ...
    def evaluate(self, circuit: Circuit, inputs: Wires, /) -> Wires: ...
    def reveal(self, wires: Wires, /) -> list[int]: ...
    def take_traffic(self) -> Traffic: ...

class CheckedArray:
    """See Array in active/arrays.h."""

    def __init__(self, party: ActiveParty, index_bits: int, bits: int, period: int, /) -> None: ...
    def store(self, first: int, entries: Wires, /) -> None: ...
    def load(self, first: int, count: int, /) -> Wires: ...
    def read(self, address: Wires, /) -> Wires: ...
    def write_back(self, value: Wires, /) -> None: ...

class CheckedTable:
    """See Table in active/arrays.h."""

    def __init__(
        self, party: ActiveParty, of_server: bool, entries: bytes, index_bits: int, bits: int, /
    ) -> None: ...
    def read(self, address: Wires, /) -> Wires: ...

def instruction_sets() -> list[str]:
    """The vector paths that this CPU can run, from the portable one to the default."""

def use_instruction_set(name: str) -> None: ...
def threads() -> int: ...
def set_threads(count: int) -> None:
    """Limit the threads that compute at one time, over all sessions of the process."""
