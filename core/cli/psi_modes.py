"""The options of `obliq psi` for a peer that may cheat, and for two servers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import typer
from obliq.cli.terminal import say, step
from obliq.errors import InputError
from obliq.runtime.client.connection import Route
from obliq.runtime.client.psi_modes import Matches, query_active, query_pair
from obliq.runtime.network import tls, wire
from obliq.runtime.network.address import Address
from obliq.runtime.network.psi_modes import Digests, require_epsilon
from obliq.runtime.server.psi_modes import ActiveSet, PairedSet, Pairing, table_of
from obliq.runtime.server.service import Responder

_DEFAULT_MAX_EPSILON = 1.0
_NOT_BOTH = (
    "Two servers are trusted to follow the protocol, so they take no --security active. Drop it, "
    "or use one server."
)
_ONLY_MATCHES = (
    "With --security active or two servers, a client gets its matches and nothing else. Drop "
    "--labels and --count, or use one server without --security."
)

Security = Annotated[
    Literal["passive", "active"],
    typer.Option(help="active: for a peer that may cheat, and two sets of like size."),
]
Epsilon = Annotated[
    float | None,
    typer.Option(
        metavar="E",
        help="With --security active: less traffic, for leakage of each client's set that is "
        "E-differentially private in each query.",
    ),
]
MaxEpsilon = Annotated[
    float | None,
    typer.Option(
        metavar="E",
        help="With --security active: the most of a server's --epsilon to accept. 0 leaks "
        f"nothing. Default: {_DEFAULT_MAX_EPSILON:g}.",
    ),
]
Role = Annotated[
    int | None,
    typer.Option(
        min=1, max=2, metavar="1|2", help="Be one of two servers, which must not collude."
    ),
]
Peer = Annotated[
    str | None, typer.Option(metavar="HOST:PORT", help="With --role: the other server.")
]
PeerCa = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="The authority of the --peer. Default: --client-ca."),
]


@dataclass(frozen=True)
class ServerMode:
    security: str
    epsilon: float | None
    role: int | None
    peer: str | None
    peer_ca: Path | None
    has_labels_or_count: bool = False

    def __post_init__(self) -> None:
        if self.has_labels_or_count and not self.is_default:
            raise InputError(_ONLY_MATCHES)
        if self.epsilon is not None:
            if self.security != "active":
                raise InputError("--epsilon belongs to --security active. Give both, or neither.")
            require_epsilon("--epsilon", self.epsilon)
        if (self.role is None) != (self.peer is None) or (self.peer_ca and not self.peer):
            raise InputError("Each of two servers needs both --role and --peer. Give them.")
        if self.role and self.security == "active":
            raise InputError(_NOT_BOTH)

    @property
    def is_default(self) -> bool:
        return self.security != "active" and not self.role

    def loader(
        self,
        read: Callable[[], Digests],
        cert: Path | None,
        key: Path | None,
        client_ca: Path | None,
        insecure: bool,
    ) -> Callable[[], Responder]:
        """The function is called again for each reload."""
        if self.peer is None:
            return lambda: ActiveSet(read(), self.epsilon or 0)
        route = _route(self.peer, self.peer_ca or client_ca, cert, key, insecure, wire.MAX_TIMEOUT)
        pairing = Pairing(1 if self.role == 1 else 2, route.server, route.context)
        return lambda: PairedSet(table_of(read()), pairing)


@dataclass(frozen=True)
class ClientMode:
    address: str
    security: str
    max_epsilon: float | None
    has_count: bool = False

    def __post_init__(self) -> None:
        if self.has_count and not self.is_default:
            raise InputError(_ONLY_MATCHES)
        if self.max_epsilon is not None:
            if self.security != "active":
                raise InputError("--max-epsilon belongs to --security active. Give both.")
            require_epsilon("--max-epsilon", self.max_epsilon)
        if (count := len(self._addresses)) > 2:
            raise InputError(f"{self.address!r} has {count} addresses. Give one, or two servers.")
        if count == 2 and self.security == "active":
            raise InputError(_NOT_BOTH)

    @property
    def is_default(self) -> bool:
        return self.security != "active" and len(self._addresses) == 1

    @property
    def _addresses(self) -> list[str]:
        return [address.strip() for address in self.address.split(",")]

    def query(
        self,
        items: Digests,
        ca: Path | None,
        cert: Path | None,
        key: Path | None,
        insecure: bool,
        timeout: float,
    ) -> Matches:
        routes = [_route(each, ca, cert, key, insecure, timeout) for each in self._addresses]
        most = _DEFAULT_MAX_EPSILON if self.max_epsilon is None else self.max_epsilon
        with step("Querying"):
            if routes[1:]:
                return query_pair(routes, items)
            return query_active(routes[0], items, most, _announce_leakage)


def _announce_leakage(epsilon: float) -> None:
    say(
        f"The server gets noisy counts of these lines, with epsilon {epsilon:g}, even if the query "
        "then fails. That adds up over queries; --max-epsilon 0 prevents it."
    )


def _route(
    address: str, ca: tls.File, cert: tls.File, key: tls.File, insecure: bool, timeout: float
) -> Route:
    """TLS is used by the rule of `obliq.connect`."""
    server = Address.parse(address)
    is_plain = not (ca or cert or key) and (insecure or server.is_loopback)
    context = None if is_plain else tls.client_context(ca, cert, key)
    return Route(server, context, timeout, wire.PHASE_TIMEOUT, None, None, None)
