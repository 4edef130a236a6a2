"""Options that several commands share."""

from __future__ import annotations

import math
import re
from pathlib import Path
from typing import Annotated

import typer
from obliq.errors import InputError
from obliq.runtime.client import MAX_TIMEOUT
from obliq.runtime.plan import Link

_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "ki": 2**10, "mi": 2**20, "gi": 2**30}


def parse_size(text: str) -> int:
    match = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) ?([kmg]i?)?b?", text.strip().lower())
    if not match:
        raise InputError(f"{text!r} is no size. Give one such as 500MB or 4GiB.")
    return int(float(match[1]) * _UNITS[match[2] or ""])


def check_seconds(seconds: float) -> float:
    if math.isnan(seconds) or not 0 < seconds <= MAX_TIMEOUT:
        raise typer.BadParameter(f"give seconds, above 0 up to {MAX_TIMEOUT}.")
    return seconds


Folder = Annotated[Path, typer.Argument(metavar="DIR", help="A bundle from `obliq convert`.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Simulate = Annotated[
    bool, typer.Option("--simulate", help="The same arithmetic in the clear. Nothing is private.")
]
LinkChoice = Annotated[
    Link, typer.Option(help="lan: the least time on a fast link. wan: the fewest bytes and rounds.")
]
Emulate = Annotated[
    str | None,
    typer.Option(
        metavar="LINK",
        help="Slow the link: lan (3 Gbit/s, 0.8 ms round trip), wan (100 Mbit/s, 50 ms), or "
        "MBITS,RTT_MS.",
    ),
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
