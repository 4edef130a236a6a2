"""`obliq run` and `obliq query`: one call, with both parties here or against a server."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import Annotated, Any, BinaryIO

import numpy as np
import typer
from obliq.cli import generation, options
from obliq.cli.csv_file import CsvFile, is_csv, write_csv
from obliq.cli.files import read_arrays, replacing, write_arrays
from obliq.cli.numbers import Decimal
from obliq.cli.terminal import format_stats, print_json, say, step
from obliq.errors import InputError
from obliq.formatting import printable
from obliq.plan import Plan
from obliq.plan.choice import choose_plan
from obliq.plan.encoding import Arrays, bind_inputs
from obliq.runtime.asking import Asking
from obliq.runtime.budget import parse_size
from obliq.runtime.bundle.public import PublicPart
from obliq.runtime.client.session import connect
from obliq.runtime.image import PIXELS
from obliq.runtime.network.ot import Backend
from obliq.runtime.network.wire import PHASE_TIMEOUT
from obliq.runtime.program import load
from obliq.runtime.questions import Question, about_rows, pose, why_no_predictions
from obliq.runtime.stats import Result
from obliq.runtime.tables.calls import plain_table, prediction, table_inputs
from obliq.runtime.task import Task
from obliq.runtime.text import Vocabulary, tokenize

# These are lists so that a repeat is refused, where the last one would win in silence.
_Input = Annotated[
    list[Path] | None,
    typer.Option(
        "--input", metavar="FILE", help="A CSV file, or an .npz with one array for each input."
    ),
]
_Text = Annotated[list[str] | None, typer.Option(help="A text, for a model that has a tokenizer.")]
_TextPair = Annotated[
    list[str] | None, typer.Option(help="A second text, such as the passage for a question.")
]
_Image = Annotated[
    list[Path] | None, typer.Option(metavar="FILE", help="A PNG or JPEG, for an image model.")
]
_Output = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Save the outputs here, as a CSV file or an .npz."),
]


def run(
    folder: options.Folder,
    input_file: _Input = None,
    text: _Text = None,
    text_pair: _TextPair = None,
    image: _Image = None,
    output: _Output = None,
    decimal: options.DecimalMark = None,
    max_new_tokens: generation.MaxNewTokens = None,
    temperature: generation.Temperature = None,
    seed: generation.Seed = None,
    chat: generation.Chat = False,
    all_steps: generation.AllSteps = False,
    simulate: options.Simulate = False,
    threads: options.Threads = None,
    json: options.Json = False,
) -> None:
    """Run a bundle with both parties on this machine."""
    request = _Request.of(input_file, text, text_pair, image)
    options.use_threads(threads)
    reply = generation.ReplyOptions(max_new_tokens, temperature, seed, chat, all_steps)
    with _opened(output) as file:
        with step("Loading"):
            program = load(folder)
        if program._public.decoding:
            _generate(program, request, reply, output, simulate, json)
            return
        reply.require_none()
        with step("Running") as progress:
            question = request.question(program._public, decimal)
            write = _writer(output, program._public)
            result = program._labelled(question.inputs, simulate, progress=progress)
        write(file, result.outputs)
    _print(result, question, program.bundle.vocabulary, json)


def query(
    address: options.ServerAddress,
    input_file: _Input = None,
    text: _Text = None,
    text_pair: _TextPair = None,
    image: _Image = None,
    output: _Output = None,
    decimal: options.DecimalMark = None,
    max_new_tokens: generation.MaxNewTokens = None,
    temperature: generation.Temperature = None,
    seed: generation.Seed = None,
    chat: generation.Chat = False,
    all_steps: generation.AllSteps = False,
    ca: options.Ca = None,
    cert: options.Certificate = None,
    key: options.Key = None,
    insecure: options.Insecure = False,
    timeout: options.Timeout = 60,
    phase_timeout: options.PhaseTimeout = PHASE_TIMEOUT,
    fingerprint: options.Fingerprint = None,
    max_memory: options.MaxMemory = None,
    ot: Annotated[
        Backend | None, typer.Option("--ot", help="Refuse a server with another OT extension.")
    ] = None,
    threads: options.Threads = None,
    json: options.Json = False,
) -> None:
    """Ask a server, which sees neither the input nor the result."""
    request = _Request.of(input_file, text, text_pair, image)
    options.use_threads(threads)
    limit = None if max_memory is None else parse_size(max_memory)
    reply = generation.ReplyOptions(max_new_tokens, temperature, seed, chat, all_steps)
    with _opened(output) as file:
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
            if session._public.decoding:
                _generate(session, request, reply, output, False, json)
                return
            reply.require_none()
            with step("Querying") as progress:
                session.progress = progress
                question = request.question(session._public, decimal)
                write = _writer(output, session._public)
                result = session._labelled(question.inputs, simulate=False)
        write(file, result.outputs)
    _print(result, question, session.vocabulary, json)


def _generate(
    party: Asking,
    request: _Request,
    options: generation.ReplyOptions,
    output: Path | None,
    simulate: bool,
    json: bool,
) -> None:
    if request.text is None or request.text_pair is not None or output:
        raise InputError(
            "This model generates text. Give its prompt with --text alone, and no --output: the "
            "reply goes to standard output."
        )
    reply = options.reply(party, request.text, simulate=simulate, streams=not json)
    if json:
        print_json(
            {
                "outputs": {"tokens": reply.tokens},
                "predictions": {"text": reply.text, "tokens": reply.tokens},
                "stats": reply.stats and reply.stats.to_dict(),
            }
        )


@dataclass(frozen=True)
class _Request:
    input_file: Path | None
    text: str | None
    text_pair: str | None
    image: Path | None

    @staticmethod
    def of(
        files: list[Path] | None,
        texts: list[str] | None,
        pairs: list[str] | None,
        images: list[Path] | None,
    ) -> _Request:
        request = _Request(
            options.only_one("--input", files),
            options.only_one("--text", texts, "For a pair, give the second as --text-pair."),
            options.only_one("--text-pair", pairs),
            options.only_one("--image", images),
        )
        if sum(map(bool, (files, texts, images))) != 1:
            raise InputError("Give either --input X.npz or --text TEXT or --image FILE.")
        if pairs and request.text is None:
            raise InputError("--text-pair is the second text. Give the first with --text.")
        return request

    def question(self, public: PublicPart, decimal: Decimal | None) -> Question:
        """Where `predict` has no answer, the question reads None, and the outputs still come."""
        if self.input_file and is_csv(self.input_file):
            if (table := public.table or plain_table(public.plans[0])) is None:
                raise InputError("This model's inputs are no rows of a table. Give an .npz file.")
            return about_rows(table, public.plans, CsvFile(self.input_file, decimal))
        if self.input_file and public.table:
            tensors = read_arrays(self.input_file, [tensor.name for tensor in public.table.tensors])
            inputs = table_inputs(public.table, public.plans, (), tensors)
            return Question(inputs, partial(prediction, public.table))
        if self.input_file:
            return Question(_read_inputs(self.input_file, public.plans), lambda outputs: None)
        has_answer = not why_no_predictions(public)
        if self.image:
            if public.image is None:
                raise InputError(
                    "This model has no image settings, so give it --text or --input. To query with "
                    "--image, convert a Hugging Face image model by its name or folder."
                )
            if has_answer:
                return pose(public, self.image)
            return Question({PIXELS: public.image.pixel_values(self.image)}, lambda outputs: None)
        if public.vocabulary and has_answer and self._suits(public.task):
            return pose(public, self.text, self.text_pair)
        inputs = tokenize(public.vocabulary, public.plans, self.text or "", self.text_pair)
        return Question(inputs, lambda outputs: None)

    def _suits(self, task: Task | None) -> bool:
        """The model also runs on texts that its task has no answer for."""
        if task == "question-answering":
            if not self.text_pair:
                say("For an answer, give the question as --text and its context as --text-pair.")
            return bool(self.text_pair)
        return self.text_pair is None or task == "text-classification"


def _read_inputs(path: Path, plans: Sequence[Plan]) -> Arrays:
    def check(shapes: Mapping[str, tuple[int, ...]]) -> None:
        if max(map(math.prod, shapes.values())) >= sys.maxsize:
            raise InputError(f"{path} is damaged: an array has an impossible size.")
        blanks = {name: np.broadcast_to(False, shape) for name, shape in shapes.items()}
        choose_plan(plans, bind_inputs(plans[0], (), blanks))

    specs = plans[0].inputs
    optional = {spec.name for spec in specs if spec.is_optional}
    return read_arrays(path, [spec.name for spec in specs], optional, check)


def _opened(output: Path | None) -> AbstractContextManager[BinaryIO]:
    """Open the output first, so that a bad path does not cost a finished query."""
    return nullcontext(BytesIO()) if output is None else replacing(output)


def _writer(output: Path | None, public: PublicPart) -> Callable[[BinaryIO, Arrays], None]:
    if output is None:
        return lambda file, arrays: None
    if not is_csv(output):
        return write_arrays
    batches = {spec.shape[:1] for spec in public.plans[0].outputs}
    if len(batches) > 1 or () in batches:
        raise InputError("This model's outputs are no rows of a table. Save them as an .npz file.")
    return lambda file, arrays: write_csv(file, public.table, arrays)


def _print(result: Result, question: Question, vocabulary: Vocabulary | None, json: bool) -> None:
    predictions = question.read(result.outputs)
    if json:
        print_json(
            {
                "outputs": {name: array.tolist() for name, array in result.outputs.items()},
                "predictions": (
                    predictions.tolist() if isinstance(predictions, np.ndarray) else predictions
                ),
                "stats": result.stats and result.stats.to_dict(),
            }
        )
        return
    for name, array in result.outputs.items():
        print(f"{printable(name)} {array.shape}:")
        print(np.array2string(array, precision=4, suppress_small=True, threshold=200))
    if isinstance(predictions, list | dict):
        for answer in predictions if isinstance(predictions, list) else [predictions]:
            print(_line(answer))
        if not predictions:
            print("no entities")
    logits = result.outputs.get("logits", np.empty(0))
    if vocabulary and logits.shape[1:] == (len(vocabulary.labels),) and logits.dtype.kind == "f":
        for chosen in map(vocabulary.chosen_labels, logits):
            if chosen is not None:
                print(f"label: {printable(', '.join(chosen))}" if chosen else "no label applies")
    if result.stats:
        say(format_stats(result.stats))


def _line(answer: Mapping[str, Any]) -> str:
    parts = [] if answer["score"] is None else [f"{answer['score']:.4f}"]
    parts += [answer[key] for key in ("label", "entity_group", "word", "answer") if key in answer]
    parts += [f"[{answer['start']}:{answer['end']}]"] if "start" in answer else []
    return printable("  ".join(parts))
