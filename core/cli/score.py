"""`obliq score`: a whole file against a server."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from obliq.cli import options
from obliq.cli.scoring.output import Run, open_output, require_csv_path
from obliq.cli.scoring.ray_cluster import ray_cluster, require_ray
from obliq.cli.scoring.ray_data import score_on_ray
from obliq.cli.scoring.sources import open_source, require_file
from obliq.cli.scoring.threads import score_on_threads
from obliq.cli.terminal import say, step
from obliq.errors import ObliqError
from obliq.runtime.budget import parse_size
from obliq.runtime.client.session import connect
from obliq.runtime.network.wire import PHASE_TIMEOUT
from obliq.runtime.scoring.method import ERROR
from obliq.runtime.scoring.scorer import Scored, Scorer, method_of

_MOST_WORKERS = 1024


def score(
    address: options.ServerAddress,
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="CSV, Parquet, or a text on each line.")
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="OUT", help="The CSV file of answers.")
    ],
    workers: Annotated[
        int | None,
        typer.Option(min=1, max=_MOST_WORKERS, help="Sessions at once. Default: 1, or 2 on Ray."),
    ] = None,
    ray: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="Run on Ray Data: local, auto or a head's HOST:PORT."),
    ] = None,
    decimal: options.DecimalMark = None,
    ca: options.Ca = None,
    cert: options.Certificate = None,
    key: options.Key = None,
    insecure: options.Insecure = False,
    timeout: options.Timeout = 60,
    phase_timeout: options.PhaseTimeout = PHASE_TIMEOUT,
    fingerprint: options.Fingerprint = None,
    max_memory: options.MaxMemory = None,
    threads: options.Threads = None,
) -> None:
    """Answer each row of a file. Run it again to go on where it stopped."""
    require_file(file)
    require_csv_path(output)
    if ray is not None:
        require_ray(ray)
    options.use_threads(threads)
    # Ray's actors have another working directory.
    files = {"ca": ca, "cert": cert, "key": key}
    settings: dict[str, Any] = {name: path and path.absolute() for name, path in files.items()} | {
        "insecure": insecure,
        "timeout": timeout,
        "phase_timeout": phase_timeout,
        "fingerprint": fingerprint,
        "max_memory": None if max_memory is None else parse_size(max_memory),
    }
    with connect(address, **settings) as session:
        method, model_id = method_of(session), session.model_id
        model = f"{model_id} {session.fingerprint}"
    with step(f"Reading {file}"):
        source = open_source(file, method, decimal)
    run = Run(source.digest, model, source.count)
    new_scorer = partial(Scorer, address, model_id=model_id, **settings)
    with open_output(output, run, [*method.blank(1), ERROR]) as out:
        if out.done:
            say(f"{output} has {out.done:,} of {source.count:,} rows already.")
        with step("Scoring", announce=out.done < source.count) as progress:

            def show() -> None:
                progress(out.done / source.count)
                progress(f"{out.done:,} of {source.count:,} rows, {out.failed:,} failed")

            def deliver(scored: Scored) -> None:
                out.add(scored)
                show()

            show()
            start, size = out.done, method.chunk_size
            if start < source.count and ray is None:
                score_on_threads(source.chunks(start, size), new_scorer, workers or 1, deliver)
            elif start < source.count and ray is not None:
                with ray_cluster(ray, workers or 2):
                    score_on_ray(source, start, size, new_scorer, workers or 2, deliver)
    if out.done != source.count:
        raise ObliqError(f"{output} has {out.done:,} of {source.count:,} rows. Run it again.")
    failures = f" {out.failed:,} failed: see its column {ERROR!r}." if out.failed else ""
    say(f"{output} has all {out.done:,} rows.{failures}")
