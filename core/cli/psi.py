"""`obliq psi`: private set intersection between two files."""

from __future__ import annotations

from functools import partial
from itertools import compress
from pathlib import Path
from typing import Annotated

import typer
from obliq.cli import options, psi_modes
from obliq.cli.serve import serve_bundle
from obliq.cli.terminal import say, step
from obliq.errors import InputError
from obliq.formatting import format_list
from obliq.hashing import digests
from obliq.runtime.client.session import connect
from obliq.runtime.network.psi_modes import Digests
from obliq.runtime.server.service import Limits

app = typer.Typer(
    no_args_is_help=True, help="Find the lines that two files share. Only the client learns them."
)

_File = Annotated[Path, typer.Argument(metavar="FILE", help="One item a line.")]
_Labels = Annotated[
    bool,
    typer.Option(
        "--labels", help="FILE is a CSV whose first column is the key. A match gets its row."
    ),
]


@app.command()
def serve(
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="One item a line, or a folder from `psi encode`.")
    ],
    labels: _Labels = False,
    count: Annotated[
        bool, typer.Option("--count", help="Tell clients only how many of their lines match.")
    ] = False,
    listen: options.Listen = options.DEFAULT_LISTEN,
    cert: options.Certificate = None,
    key: options.Key = None,
    client_ca: options.ClientCa = None,
    insecure: options.Insecure = False,
    max_sessions: options.MaxSessions = Limits.sessions,
    max_memory: options.MaxMemory = None,
    max_queries: options.MaxQueries = None,
    metrics: options.Metrics = None,
    link: options.LinkChoice = "lan",
    security: psi_modes.Security = "passive",
    epsilon: psi_modes.Epsilon = None,
    role: psi_modes.Role = None,
    peer: psi_modes.Peer = None,
    peer_ca: psi_modes.PeerCa = None,
) -> None:
    """Serve a set, without seeing the clients' items or which of them match."""
    from obliq.cli.set_bundles import bundle_to_serve, load_set
    from obliq.cli.set_files import read_keys

    def keys() -> Digests:
        return (load_set(file).members if file.is_dir() else read_keys(file)).keys

    mode = psi_modes.ServerMode(security, epsilon, role, peer, peer_ca, labels or count)
    serve_bundle(
        partial(bundle_to_serve, file, link, labels=labels, count_only=count)
        if mode.is_default
        else mode.loader(keys, cert, key, client_ca, insecure),
        listen=listen,
        cert=cert,
        key=key,
        client_ca=client_ca,
        insecure=insecure,
        max_sessions=max_sessions,
        max_memory=max_memory,
        max_queries=max_queries,
        metrics=metrics,
    )


@app.command()
def query(
    address: options.ServerAddress,
    file: _File,
    count: Annotated[
        bool, typer.Option("--count", help="Learn how many lines match, and not which.")
    ] = False,
    ca: options.Ca = None,
    cert: options.Certificate = None,
    key: options.Key = None,
    insecure: options.Insecure = False,
    timeout: options.Timeout = 60,
    json: options.Json = False,
    security: psi_modes.Security = "passive",
    max_epsilon: psi_modes.MaxEpsilon = None,
) -> None:
    """Print the lines of FILE that the server has too, and learn nothing of its others."""
    from obliq.cli.set_files import read_set
    from obliq.cli.set_query import Answer, ask_set, print_answer
    from obliq.compiler.sets import plans

    mode = psi_modes.ClientMode(address, security, max_epsilon, count)
    items = read_set(file, plans.MAX_COUNTED if count else plans.MAX_STRINGS)
    if not mode.is_default:
        result = mode.query(digests(items), ca, cert, key, insecure, timeout)
        matches = list(compress(items.values(), result.found))
        print_answer(Answer(len(items), len(matches), result.stats, matches), json=json)
        return
    session = partial(connect, address, ca, cert, key, insecure, timeout)
    print_answer(ask_set(session, address, items, count=count), json=json)


@app.command()
def encode(
    file: _File,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="The bundle.")],
    labels: _Labels = False,
) -> None:
    """Encode a set once and save it, for `psi serve` and `psi update`."""
    from obliq.cli.set_bundles import encode_file, save_set

    # A bad path fails before the long work.
    output.mkdir(parents=True, exist_ok=True)
    with step("Encoding") as progress:
        encoded = encode_file(file, labels=labels, progress=progress)
        save_set(output, encoded)
    columns = f", with the public column names {format_list(encoded.names)}" if labels else ""
    say(f"Saved {len(encoded.members):,} keys in {output}{columns}.")


@app.command()
def update(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A bundle from `psi encode`.")],
    add: Annotated[
        Path | None, typer.Option(metavar="FILE", help="New items, in the set's own format.")
    ] = None,
    remove: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Keys to remove first, one a line.")
    ] = None,
) -> None:
    """Add and remove keys, and encode only the parts that hold them. SIGHUP reloads a server."""
    from obliq.cli.set_bundles import update_folder

    if not (add or remove):
        raise InputError("There is nothing to change. Give --add FILE, --remove FILE or both.")
    with step("Updating") as progress:
        update_folder(folder, add, remove, progress)
