"""`obliq run` and `obliq query`: one call, with both parties here or against a server."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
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
from obliq.plan import Plan
from obliq.plan.encoding import Arrays, bind_inputs
from obliq.runtime.client.batch import choose_plan
from obliq.runtime.client.session import connect
from obliq.runtime.local import run_locally
from obliq.runtime.network.ot import Backend
from obliq.runtime.network.wire import PHASE_TIMEOUT
from obliq.runtime.program import load
from obliq.runtime.stats import Result
from obliq.runtime.text import Vocabulary, tokenize

# These are lists so that a repeat is refused, where the last one would win in silence.
_Input = Annotated[
    list[Path] | None,
    typer.Option("--input", metavar="X.npz", help="One array for each input name."),
]
_Text = Annotated[list[str] | None, typer.Option(help="A text, for a model that has a tokenizer.")]
_TextPair = Annotated[
    list[str] | None, typer.Option(help="A second text, such as the passage for a question.")
]
_Output = Annotated[Path | None, typer.Option(metavar="Y.npz", help="Save the outputs here.")]


def run(
    folder: options.Folder,
    input_file: _Input = None,
    text: _Text = None,
    text_pair: _TextPair = None,
    output: _Output = None,
    simulate: options.Simulate = False,
    threads: options.Threads = None,
    json: options.Json = False,
) -> None:
    """Run a bundle with both parties on this machine."""
    request = _Request.of(input_file, text, text_pair)
    options.use_threads(threads)
    with _saving(output) as save, step("Running") as progress:
        program = load(folder)
        inputs = request.inputs(program.bundle.plans, program.bundle.vocabulary)
        if simulate:
            result = program.simulate(**inputs)
        else:
            result = run_locally(*program.bind((), inputs), progress=progress)
        save(result.outputs)
    _print(result, program.bundle.vocabulary, json)


def query(
    address: options.ServerAddress,
    input_file: _Input = None,
    text: _Text = None,
    text_pair: _TextPair = None,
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
    threads: options.Threads = None,
    json: options.Json = False,
) -> None:
    """Ask a server, which sees neither the input nor the result."""
    request = _Request.of(input_file, text, text_pair)
    options.use_threads(threads)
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
            result = session.run(**request.inputs(session.plans, session.vocabulary))
        save(result.outputs)
    _print(result, session.vocabulary, json)


@dataclass(frozen=True)
class _Request:
    input_file: Path | None
    text: str | None
    text_pair: str | None

    @staticmethod
    def of(files: list[Path] | None, texts: list[str] | None, pairs: list[str] | None) -> _Request:
        request = _Request(
            options.only_one("--input", files),
            options.only_one("--text", texts, "For a pair, give the second as --text-pair."),
            options.only_one("--text-pair", pairs),
        )
        if (request.input_file is None) == (request.text is None):
            raise InputError("Give either --input X.npz or --text TEXT.")
        if pairs and request.text is None:
            raise InputError("--text-pair is the second text. Give the first with --text.")
        return request

    def inputs(self, plans: Sequence[Plan], vocabulary: Vocabulary | None) -> Arrays:
        if self.input_file is None:
            return tokenize(vocabulary, plans, self.text or "", self.text_pair)

        def check(shapes: Mapping[str, tuple[int, ...]]) -> None:
            if max(map(math.prod, shapes.values())) >= sys.maxsize:
                raise InputError(f"{self.input_file} is damaged: an array has an impossible size.")
            blanks = {name: np.broadcast_to(False, shape) for name, shape in shapes.items()}
            choose_plan(plans, bind_inputs(plans[0], (), blanks))

        specs = plans[0].inputs
        optional = {spec.name for spec in specs if spec.is_optional}
        return read_arrays(self.input_file, [spec.name for spec in specs], optional, check)


@contextmanager
def _saving(output: Path | None) -> Iterator[Callable[[Arrays], None]]:
    """Opens the output first, so that a bad path does not cost a finished query."""
    if output is None:
        yield lambda arrays: None
        return
    with replacing(output) as file:
        yield partial(write_arrays, file)


def _print(result: Result, vocabulary: Vocabulary | None, json: bool) -> None:
    if json:
        outputs = {name: array.tolist() for name, array in result.outputs.items()}
        print_json({"outputs": outputs, "stats": result.stats and result.stats.to_dict()})
        return
    for name, array in result.outputs.items():
        print(f"{printable(name)} {array.shape}:")
        print(np.array2string(array, precision=4, suppress_small=True, threshold=200))
        if name == "logits" and vocabulary and array.shape[1:] == (len(vocabulary.labels),):
            for chosen in map(vocabulary.chosen_labels, array):
                if chosen is not None:
                    print(
                        f"label: {printable(', '.join(chosen))}" if chosen else "no label applies"
                    )
    if result.stats:
        say(format_stats(result.stats))
