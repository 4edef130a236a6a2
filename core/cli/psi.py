"""`obliq psi`: private set intersection between two files of lines."""

from __future__ import annotations

import sys
import unicodedata
from pathlib import Path
from typing import Annotated

import typer
from obliq.cli import options
from obliq.cli.files import read_texts
from obliq.cli.serve import serve_bundle
from obliq.cli.terminal import format_stats, print_json, say, step
from obliq.errors import InputError, PeerError
from obliq.runtime.bundle.contents import Bundle
from obliq.runtime.client.session import connect
from obliq.runtime.server.service import Limits

app = typer.Typer(
    no_args_is_help=True, help="Find the lines that two files share. Only the client learns them."
)

_File = Annotated[Path, typer.Argument(metavar="FILE", help="One item a line.")]


@app.command()
def serve(
    file: _File,
    listen: options.Listen = options.DEFAULT_LISTEN,
    cert: options.Certificate = None,
    key: options.Key = None,
    client_ca: options.ClientCa = None,
    insecure: options.Insecure = False,
    max_sessions: options.MaxSessions = Limits.sessions,
    max_queries: options.MaxQueries = None,
    metrics: options.Metrics = None,
    link: options.LinkChoice = "lan",
) -> None:
    """Serve a set, without seeing the clients' items or which of them match."""
    from obliq.compiler.intersection import intersection, padded
    from obliq.hashing import digests, require_few_enough

    def load() -> Bundle:
        items = _read_set(file)
        require_few_enough(len(items), str(file))
        return Bundle([intersection(padded(digests(items)), link)])

    serve_bundle(
        load,
        listen=listen,
        cert=cert,
        key=key,
        client_ca=client_ca,
        insecure=insecure,
        max_sessions=max_sessions,
        max_queries=max_queries,
        metrics=metrics,
    )


@app.command()
def query(
    address: options.ServerAddress,
    file: _File,
    ca: options.Ca = None,
    cert: options.Certificate = None,
    key: options.Key = None,
    insecure: options.Insecure = False,
    timeout: options.Timeout = 60,
    json: options.Json = False,
) -> None:
    """Print the lines of FILE that the server has too, and learn nothing of its others."""
    from obliq.compiler.intersection import MAX_STRINGS, OUTPUT, is_intersection
    from obliq.hashing import digests

    items = _read_set(file)
    if len(items) > MAX_STRINGS:
        raise InputError(
            f"{file} has {len(items):,} distinct lines, and the limit is {MAX_STRINGS:,} (2^23). "
            "Split it into several files."
        )
    hashes = digests(items)
    with (
        step("Querying") as progress,
        connect(address, ca, cert, key, insecure, timeout) as session,
    ):
        if not all(map(is_intersection, session.plans)):
            raise PeerError(
                f"The server at {address} serves a model, not a set. Use `obliq query`, or the "
                "address of `obliq psi serve`."
            )
        session.progress = progress
        result = session.run(hashes)
    found = result.outputs[OUTPUT]
    matches = [line for line, is_match in zip(items.values(), found, strict=True) if is_match]
    assert result.stats is not None
    if json:
        print_json({"matches": matches, "stats": result.stats.to_dict()})
        return
    # Whatever the locale: these lines are data for the next tool.
    sys.stdout.buffer.write("".join(f"{line}\n" for line in matches).encode())
    sys.stdout.flush()
    say(f"{len(matches):,} of {len(items):,} lines match.\n{format_stats(result.stats)}")


def _read_set(file: Path) -> dict[str, str]:
    """Each distinct item, with the line that first has it. An accent may be spelled two ways."""
    items: dict[str, str] = {}
    for line in read_texts(file):
        items.setdefault(unicodedata.normalize("NFC", line), line)
    return items
