"""`obliq demo`: a pretrained model in one process, and your text in another."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from obliq.cli import generation, options
from obliq.cli.files import read_texts
from obliq.cli.server_process import TIMEOUT, server_process
from obliq.cli.terminal import format_stats, print_json, say, step
from obliq.compiler.settings import Settings
from obliq.errors import InputError, ObliqError, PeerError
from obliq.formatting import printable
from obliq.models.cache import CachedModel
from obliq.runtime.client.session import Session, connect
from obliq.runtime.generation import Reply
from obliq.runtime.network.emulation import parse_link
from obliq.runtime.network.ot import Backend, check_backend
from obliq.runtime.program import Program, load
from obliq.runtime.stats import Result
from obliq.runtime.text import choose_bucket

SENTIMENT_MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
EMBEDDING_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
LANGUAGE_MODEL = "distilbert/distilgpt2"
_SHORTEST_CONTEXT = 128
# Room for what a chat template puts around a message.
_CHAT_MARKERS = 64
BUCKETS = (16, 32, 64, 128, 256)
_MAX_SIMILARITY_COLUMNS = 12
# Both models meet this at the cheapest precision, which is enough for a label or a similarity.
_TOLERANCE = 0.02

app = typer.Typer(no_args_is_help=True, help="Try a pretrained model on your own text.")

_Texts = Annotated[list[str] | None, typer.Argument(metavar="[TEXT]...", show_default=False)]
_File = Annotated[
    list[Path] | None, typer.Option(metavar="F", help="More texts, one on each line.")
]


@dataclass(frozen=True)
class _Route:
    settings: Settings
    simulate: bool
    emulate: str | None
    ot: Backend


@app.command()
def sentiment(
    texts: _Texts = None,
    file: _File = None,
    simulate: options.Simulate = False,
    link: options.LinkChoice = "lan",
    rounding: options.RoundingChoice = "fast",
    emulate: options.Emulate = None,
    ot: options.Ot = "auto",
    json: options.Json = False,
) -> None:
    """Classify texts as positive or negative with DistilBERT."""
    texts = _gather(texts, file, ["a charming and often affecting journey"])
    model = CachedModel(SENTIMENT_MODEL, partial(step, announce=True))
    results = _evaluate(
        model, texts, _Route(Settings(link, rounding, _TOLERANCE), simulate, emulate, ot)
    )
    entries = []
    for text, result in zip(texts, results, strict=True):
        logits = result.outputs["logits"][0].astype(float)
        label = model.vocabulary.labels[logits.argmax()]
        entries.append(_entry(text, result, label=label, logits=logits.tolist()))
        if not json:
            confidence = 1 / np.exp(logits - logits.max()).sum()
            _show(f"{label} ({confidence:.2%})  {printable(text)}", result)
    if json:
        print_json({"results": entries})


@app.command()
def embed(
    texts: _Texts = None,
    file: _File = None,
    simulate: options.Simulate = False,
    link: options.LinkChoice = "lan",
    rounding: options.RoundingChoice = "fast",
    emulate: options.Emulate = None,
    ot: options.Ot = "auto",
    json: options.Json = False,
) -> None:
    """Embed texts with MiniLM, and compare them."""
    examples = ["A dog runs on the beach.", "A puppy plays by the sea.", "Interest rates rose."]
    texts = _gather(texts, file, examples)
    model = CachedModel(EMBEDDING_MODEL, partial(step, announce=True))
    results = _evaluate(
        model, texts, _Route(Settings(link, rounding, _TOLERANCE), simulate, emulate, ot)
    )
    vectors = np.array([result.outputs["embedding"][0] for result in results], dtype=float)
    # The model normalises too, but in fixed point.
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    rows = list(zip(texts, results, vectors, strict=True))
    if json:
        print_json({"results": [_entry(t, r, embedding=v.tolist()) for t, r, v in rows]})
        return
    for number, (text, result, vector) in enumerate(rows, 1):
        start = " ".join(f"{value:+.4f}" for value in vector[:5])
        _show(f"{number}. {printable(text)}\n   [{start} ...] ({len(vector)} values)", result)
    if len(texts) > 1:
        print(_similarities(vectors))


@app.command()
def generate(
    prompt: Annotated[str, typer.Argument(help="The text to continue.")] = "Once upon a time",
    model: Annotated[
        str, typer.Option(metavar="NAME", help="A Hugging Face decoder's name or folder.")
    ] = LANGUAGE_MODEL,
    max_new_tokens: generation.MaxNewTokens = None,
    temperature: generation.Temperature = None,
    seed: generation.Seed = None,
    chat: generation.Chat = False,
    all_steps: generation.AllSteps = False,
    simulate: options.Simulate = False,
    link: options.LinkChoice = "lan",
    rounding: options.RoundingChoice = "fast",
    emulate: options.Emulate = None,
    ot: options.Ot = "auto",
    json: options.Json = False,
) -> None:
    """Continue a text with DistilGPT-2, token by token."""
    parse_link(emulate)
    check_backend(ot)
    route = _Route(Settings(link, rounding), simulate, emulate, ot)
    wanted = generation.ReplyOptions(max_new_tokens, temperature, seed, chat, all_steps)
    with tempfile.TemporaryDirectory() as scratch:
        # A folder's weights may change under one name, so its bundle is not kept.
        root = Path(scratch) if Path(model).is_dir() else None
        cached = CachedModel(model, partial(step, announce=True), root)
        tokens = len(cached.vocabulary.tokens(prompt).ids) + wanted.steps + chat * _CHAT_MARKERS
        context = max(1 << (tokens - 1).bit_length(), _SHORTEST_CONTEXT)
        with _opened(cached.generating_bundle(context, route.settings), route) as party:
            if not json:
                say(f"{prompt} ...")
            reply = wanted.reply(party, prompt, simulate=simulate, streams=not json)
    if json:
        entry = _entry(prompt, reply, completion=reply.text, tokens=reply.tokens)
        print_json({"results": [entry]})


def _gather(texts: list[str] | None, files: list[Path] | None, examples: list[str]) -> list[str]:
    return [
        *(texts or []),
        *(text for file in files or [] for text in read_texts(file)),
    ] or examples


def _entry(text: str, result: Result | Reply, **fields: Any) -> dict[str, Any]:
    return {"text": text, **fields, "stats": result.stats and result.stats.to_dict()}


def _show(heading: str, result: Result) -> None:
    print(f"{heading}\n{format_stats(result.stats)}\n" if result.stats else heading)


def _similarities(vectors: Any) -> str:
    numbers = range(1, len(vectors) + 1)
    if len(vectors) <= _MAX_SIMILARITY_COLUMNS:
        lines = ["Cosine similarity", " " * 3 + "".join(f"{number:>7}" for number in numbers)]
        for number, row in zip(numbers, vectors @ vectors.T, strict=True):
            lines.append(f"{number:>3}" + "".join(f"{value:>7.3f}" for value in row))
        return "\n".join(lines)
    lines = ["Each text's nearest, by cosine similarity"]
    for number, vector in zip(numbers, vectors, strict=True):
        row = vectors @ vector
        row[number - 1] = -np.inf
        lines.append(f"{number:>5} {row.argmax() + 1:>5} {row.max():>7.3f}")
    return "\n".join(lines)


def _evaluate(model: CachedModel, texts: Sequence[str], route: _Route) -> list[Result]:
    """One bucket after another, so that only one is in memory."""
    parse_link(route.emulate)
    check_backend(route.ot)
    buckets: dict[int, list[int]] = {}
    for index, text in enumerate(texts):
        try:
            tokens = choose_bucket(BUCKETS, len(model.vocabulary.tokens(text).ids))
        except InputError as error:
            raise _about(index, texts, error) from error
        buckets.setdefault(tokens, []).append(index)
    results: dict[int, Result] = {}
    failures: list[ObliqError] = []
    for tokens, indices in sorted(buckets.items()):
        with (
            _opened(model.bundle(tokens, route.settings), route) as party,
            step("Simulating" if route.simulate else "Running the private query") as progress,
        ):
            if isinstance(party, Session):
                party.progress = lambda part: progress((len(results) + part) / len(texts))
            evaluate = party.run if isinstance(party, Session) else party.simulate
            for index in indices:
                try:
                    results[index] = evaluate(**party.tokenize(texts[index]))
                    progress(len(results) / len(texts))
                except PeerError:
                    raise
                except ObliqError as error:
                    # Stopping here would tell the server that this text failed.
                    failures.append(_about(index, texts, error))
    if failures:
        raise failures[0]
    return [results[index] for index in range(len(texts))]


def _about(index: int, texts: Sequence[str], error: ObliqError) -> ObliqError:
    return type(error)(f"Text {index + 1}: {error}") if len(texts) > 1 else error


@contextmanager
def _opened(bundle: Path, route: _Route) -> Iterator[Program | Session]:
    if route.simulate:
        yield load(bundle)
        return
    with ExitStack() as resources:
        with step("Starting the server"):
            address = resources.enter_context(server_process(bundle, f"--ot={route.ot}"))
        yield resources.enter_context(
            connect(address, timeout=TIMEOUT, phase_timeout=TIMEOUT, emulate=route.emulate)
        )
