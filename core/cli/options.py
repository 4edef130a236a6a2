"""Options that several commands share."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, TypeVar

import typer
from obliq import _kernels
from obliq.cli.numbers import Decimal
from obliq.errors import InputError
from obliq.plan import Link, Rounding
from obliq.runtime.network.ot import Backend
from obliq.runtime.network.wire import MAX_TIMEOUT

_Value = TypeVar("_Value")


def only_one(option: str, values: list[_Value] | None, hint: str = "") -> _Value | None:
    if values and len(values) > 1:
        raise InputError(f"{option} is given {len(values)} times; give it once. {hint}".strip())
    return values[0] if values else None


def use_threads(count: int | None) -> None:
    if count:
        _kernels.set_threads(count)


def seconds(meaning: str) -> object:
    def check(value: float) -> float:
        if not 0 < value <= MAX_TIMEOUT:
            raise typer.BadParameter(f"give seconds, above 0 up to {MAX_TIMEOUT}.")
        return value

    return typer.Option(metavar="S", callback=check, help=meaning)


Folder = Annotated[Path, typer.Argument(metavar="DIR", help="A bundle from `obliq convert`.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Simulate = Annotated[
    bool, typer.Option("--simulate", help="The same arithmetic in the clear. Nothing is private.")
]
LinkChoice = Annotated[
    Link, typer.Option(help="lan: the least time on a fast link. wan: the fewest bytes.")
]
RoundingChoice = Annotated[
    Rounding,
    typer.Option(help="hidden: keeps the weights from a client. fast: for public weights."),
]
DecimalMark = Annotated[
    Decimal | None,
    typer.Option("--decimal", help="A CSV file's decimal mark, where its numbers leave that open."),
]
Fingerprint = Annotated[
    str | None, typer.Option(metavar="HEX", help="Refuse any other plan. See `obliq inspect`.")
]
Emulate = Annotated[
    str | None,
    typer.Option(
        metavar="LINK",
        help="Slow the link: lan (3 Gbit/s, 0.8 ms round trip), wan (100 Mbit/s, 50 ms), or "
        "MBITS,RTT_MS.",
    ),
]
DEFAULT_LISTEN = "127.0.0.1:7433"
Listen = Annotated[str, typer.Option(metavar="HOST:PORT", help="Port 0 picks a free port.")]
ServerAddress = Annotated[str, typer.Argument(metavar="HOST:PORT", help="Where the server is.")]
Ca = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Use TLS, and trust this authority (PEM).")
]
ClientCa = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Require client certificates from this authority."),
]
MaxSessions = Annotated[
    int, typer.Option(min=1, help="Clients at once; more are told that the server is busy.")
]
MaxQueries = Annotated[
    int | None, typer.Option(min=1, help="For each client, over all its connections.")
]
Threads = Annotated[
    int | None,
    typer.Option(min=1, help="For the whole process. Default: its processors, within a quota."),
]
Metrics = Annotated[
    str | None, typer.Option(metavar="HOST:PORT", help="Answer /health and /metrics here.")
]
Timeout = Annotated[float, seconds("Seconds that the server may stay silent.")]
PhaseTimeout = Annotated[float, seconds("Seconds that one phase of a query may take in all.")]
Ot = Annotated[
    Backend,
    typer.Option("--ot", help="The OT extension. auto is SoftSpoken, or Ferret for --link wan."),
]
Certificate = Annotated[
    Path | None, typer.Option(metavar="FILE", help="This party's TLS certificate chain (PEM).")
]
Key = Annotated[Path | None, typer.Option(metavar="FILE", help="The certificate's key (PEM).")]
Insecure = Annotated[
    bool, typer.Option("--insecure", help="Allow an address beyond loopback without TLS.")
]
MaxMemory = Annotated[
    str | None,
    typer.Option(
        metavar="SIZE", help="Memory for prepared queries, as in 4GB. Default: half the machine's."
    ),
]
