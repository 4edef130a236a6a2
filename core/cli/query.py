"""`obliq run` and `obliq query`: one call, with both parties here or against a server."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from obliq.cli import options
from obliq.cli.files import read_arrays, replacing, write_arrays
from obliq.cli.terminal import format_stats, print_json, say, step
from obliq.errors import InputError
from obliq.formatting import printable
from obliq.plan.encoding import Arrays
from obliq.runtime.client.session import Session, connect
from obliq.runtime.local import run_locally
from obliq.runtime.network.ot import Backend
from obliq.runtime.network.wire import PHASE_TIMEOUT
from obliq.runtime.program import Program, load
from obliq.runtime.stats import Result

_Input = Annotated[
    Path | None, typer.Option("--input", metavar="X.npz", help="One array for each input name.")
]
_Text = Annotated[str | None, typer.Option(help="A text, for a model that has a tokenizer.")]
_Output = Annotated[Path | None, typer.Option(metavar="Y.npz", help="Save the outputs here.")]


def run(
    folder: options.Folder,
    input_file: _Input = None,
    text: _Text = None,
    output: _Output = None,
    simulate: options.Simulate = False,
    json: options.Json = False,
) -> None:
    """Run a bundle with both parties on this machine."""
    _check_one_source(input_file, text)
    with _saving(output) as save, step("Running") as progress:
        program = load(folder)
        inputs = _inputs(program, input_file, text)
        if simulate:
            result = program.simulate(**inputs)
        else:
            result = run_locally(*program.bind((), inputs), progress=progress)
        save(result.outputs)
    _print(result, program.labels, json)


def query(
    address: options.ServerAddress,
    input_file: _Input = None,
    text: _Text = None,
    output: _Output = None,
    ca: options.Ca = None,
    cert: options.Certificate = None,
    key: options.Key = None,
    insecure: options.Insecure = False,
    timeout: options.Timeout = 60,
    phase_timeout: options.PhaseTimeout = PHASE_TIMEOUT,
    fingerprint: Annotated[
        str | None, typer.Option(metavar="HEX", help="Refuse any other plan. See `obliq inspect`.")
    ] = None,
    max_memory: options.MaxMemory = None,
    ot: Annotated[
        Backend | None, typer.Option("--ot", help="Refuse a server with another OT extension.")
    ] = None,
    json: options.Json = False,
) -> None:
    """Ask a server, which sees neither the input nor the result."""
    _check_one_source(input_file, text)
    limit = None if max_memory is None else options.parse_size(max_memory)
    with _saving(output) as save, step("Querying") as progress:
        with connect(
            address,
            ca,
            cert,
            key,
            insecure,
            timeout,
            phase_timeout=phase_timeout,
            fingerprint=fingerprint,
            max_memory=limit,
            ot=ot,
        ) as session:
            session.progress = progress
            result = session.run(**_inputs(session, input_file, text))
        save(result.outputs)
    _print(result, session.labels, json)


def _check_one_source(input_file: Path | None, text: str | None) -> None:
    if (input_file is None) == (text is None):
        raise InputError("Give either --input X.npz or --text TEXT.")


def _inputs(model: Program | Session, input_file: Path | None, text: str | None) -> Arrays:
    if input_file is None:
        return model.tokenize(text or "")
    return read_arrays(input_file, model.input_names)


@contextmanager
def _saving(output: Path | None) -> Iterator[Callable[[Arrays], None]]:
    """Opens the output first, so that a bad path does not cost a finished query."""
    if output is None:
        yield lambda arrays: None
        return
    with replacing(output) as file:
        yield partial(write_arrays, file)


def _print(result: Result, labels: Sequence[str], json: bool) -> None:
    if json:
        outputs = {name: array.tolist() for name, array in result.outputs.items()}
        print_json({"outputs": outputs, "stats": result.stats and result.stats.to_dict()})
        return
    for name, array in result.outputs.items():
        print(f"{printable(name)} {array.shape}:")
        print(np.array2string(array, precision=4, suppress_small=True, threshold=200))
        if name == "logits" and len(labels) > 1 and array.shape[1:] == (len(labels),):
            print("label:", *(printable(labels[index]) for index in array.argmax(-1)))
    if result.stats:
        say(format_stats(result.stats))
