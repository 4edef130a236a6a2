"""`obliq convert`."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar, cast

import numpy as np
import typer
from obliq.cli import options
from obliq.cli.csv_file import CsvFile, is_csv
from obliq.cli.files import holds_arrays, read_arrays, read_texts
from obliq.cli.numbers import Decimal
from obliq.cli.terminal import say, step
from obliq.compiler.settings import DEFAULT_TOLERANCE, Settings
from obliq.errors import InputError
from obliq.models.pretrained import bundle_of, is_pretrained, open_pretrained
from obliq.models.text_model import TextModel
from obliq.plan.encoding import Arrays
from obliq.runtime.bundle.contents import Bundle
from obliq.runtime.bundle.folder import write_bundle
from obliq.runtime.report.costs import build_report
from obliq.runtime.report.privacy import other_rounding_fact
from obliq.runtime.task import Task

if TYPE_CHECKING:
    from obliq.models.image_model import ImageModel
    from obliq.models.pretrained import Pretrained

_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg")

_Number = TypeVar("_Number", int, float)
_Shapes = Mapping[str, tuple[int, ...]]


def convert(
    model: Annotated[
        str, typer.Argument(help="An ONNX file, or a Hugging Face model's name or folder.")
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="Where the bundle goes.")
    ],
    calibration_files: Annotated[
        list[Path] | None,
        typer.Option(
            "--calibration",
            metavar="FILE",
            help="Typical inputs: an .npz whose first axis counts samples, a CSV file, a file of "
            "texts, or images or their folder.",
        ),
    ] = None,
    decimal: options.DecimalMark = None,
    shape: Annotated[
        list[str] | None, typer.Option(metavar="NAME=1,32", help="Fix an input's dynamic axes.")
    ] = None,
    input_range: Annotated[
        list[str] | None,
        typer.Option("--range", metavar="NAME=LOW,HIGH", help="Declare an input's range."),
    ] = None,
    tokens: Annotated[
        str | None,
        typer.Option(
            metavar="N,N",
            help="A text model's length buckets. Default: 16,32,64,128. For generation, the "
            "longest prompt and reply together. Default: 128.",
        ),
    ] = None,
    task: Annotated[
        Task | None, typer.Option(help="Of a Hugging Face model. Default: its configuration's.")
    ] = None,
    link: options.LinkChoice = "lan",
    rounding: options.RoundingChoice = "hidden",
    tolerance: Annotated[
        float, typer.Option(help="The error to aim for, as a share of each output column's size.")
    ] = DEFAULT_TOLERANCE,
    outputs: Annotated[
        str | None, typer.Option(metavar="A,B", help="The outputs that the client gets.")
    ] = None,
    labels_only: Annotated[
        bool, typer.Option("--labels-only", help="Give the index of the best score, and no score.")
    ] = False,
) -> None:
    """Compile a model into a bundle."""
    chosen = None if outputs is None else [name.strip() for name in outputs.split(",")]
    settings = Settings(link, rounding, tolerance, chosen, labels_only)
    shapes = _named(shape, _length, "--shape", "x=1,32")
    ranges = {}
    for name, bounds in _named(input_range, _bound, "--range", "x=-1,1").items():
        if len(bounds) != 2 or bounds[0] > bounds[1]:
            raise InputError(f"The range of {name!r} needs a low and then a high end: x=-1,1.")
        ranges[name] = (bounds[0], bounds[1])
    if output.exists() and not output.is_dir():
        raise InputError(f"{output} is a file. Give -o a folder for the bundle.")
    if is_pretrained(model):
        buckets = None if tokens is None else _numbers(tokens, _length, "--tokens", "32,128")
        with step(f"Loading {model}"):
            opened = open_pretrained(model, task)
            samples = [x for path in calibration_files or [] for x in _raw_samples(path, opened)]
        with step("Compiling") as progress:
            bundle = bundle_of(opened, samples, buckets, shapes, ranges, settings, progress)
    else:
        if tokens:
            raise InputError("--tokens is for Hugging Face models. For an ONNX file use --shape.")
        if task:
            raise InputError("--task is for Hugging Face models. For an ONNX file leave it out.")
        hint = "Join the files' arrays."
        calibration = options.only_one("--calibration", calibration_files, hint)
        bundle = _from_onnx(Path(model), calibration, decimal, shapes, ranges, settings)
    write_bundle(output, bundle)
    report = build_report(bundle)
    other = [] if bundle.decoding else [other_rounding_fact(bundle.plans[0])]
    say("\n".join([f"Wrote {output}.", *report.facts(), *other]))


def _from_onnx(
    path: Path,
    calibration: Path | None,
    decimal: Decimal | None,
    shapes: _Shapes,
    ranges: Mapping[str, tuple[float, float]],
    settings: Settings,
) -> Bundle:
    from obliq.compilation import compile
    from obliq.models.onnx_file import input_shapes

    samples: Sequence[Any] = []
    if calibration and is_csv(calibration):
        samples = [CsvFile(calibration, decimal)]
    elif calibration:
        declared = input_shapes(path)
        # An open axis stays open for the samples, which are repeated or shortened to fit --shape.
        axes = {name: [*shapes.get(name, own)[:1], *own[1:]] for name, own in declared.items()}
        axes |= {name: list(shape) for name, shape in shapes.items() if not declared.get(name)}
        samples = _samples(calibration, axes)
    with step("Compiling") as progress:
        return compile(
            path,
            samples[0] if samples else None,
            calibration=samples[1:] or None,
            input_ranges=ranges or None,
            shapes=shapes or None,
            progress=progress,
            **asdict(settings),
        ).bundle


def _raw_samples(path: Path, model: Pretrained) -> Sequence[Any]:
    if model.task == "text-generation":
        return read_texts(path)
    if isinstance(model, TextModel):
        if holds_arrays(path):
            return _samples(path, dict.fromkeys(model.input_names, (1, None)), {"token_type_ids"})
        # A tab parts the texts of a pair.
        return [line.split("\t", 1) if "\t" in line else line for line in read_texts(path)]
    if holds_arrays(path):
        shape = cast("ImageModel", model).image.shape
        return _samples(path, dict.fromkeys(model.input_names, shape))
    if not path.is_dir():
        return [path]
    files = [file for file in path.rglob("[!.]*") if file.suffix.lower() in _IMAGE_SUFFIXES]
    if not files:
        raise InputError(f"{path} holds no PNG or JPEG file. Give a folder of typical images.")
    return sorted(files)


def _samples(
    path: Path, shapes: Mapping[str, Sequence[int | None]], optional: Set[str] = frozenset()
) -> list[Arrays]:
    """A sample is a whole input, or one row of its batch axis."""
    arrays = read_arrays(path, list(shapes), optional, partial(_check_sample_shape, path, shapes))
    if not shapes.keys() - optional <= arrays.keys() <= shapes.keys():
        raise _wrong_names(path, arrays, shapes)
    counts = {len(array) if array.ndim else 0 for array in arrays.values()}
    if len(counts) != 1 or 0 in counts:
        raise InputError(
            f"The first axis of each array in {path} counts samples, so all need the same "
            "length, of 1 or more."
        )
    count = counts.pop()
    batches = {
        name: shapes[name][0] or 1
        for name, array in arrays.items()
        if array.ndim == len(shapes[name])
    }
    stride = min(batches.values()) if len(batches) == len(arrays) else 1
    return [
        {
            name: array[np.arange(start, start + batches[name]) % count]
            if name in batches
            else np.asarray(array[start])
            for name, array in arrays.items()
        }
        for start in range(0, count, stride)
    ]


def _check_sample_shape(
    path: Path, shapes: Mapping[str, Sequence[int | None]], found: Mapping[str, Sequence[int]]
) -> None:
    for name, shape in found.items():
        if name not in shapes:
            raise _wrong_names(path, found, shapes)
        inner = shapes[name][1:]
        fits = len(shape) - len(shapes[name]) in (0, 1) and all(
            wanted in (None, length)
            for wanted, length in zip(inner[::-1], shape[::-1], strict=False)
        )
        if shapes[name] and not fits:
            raise InputError(
                f"{path} holds {name!r} in the shape {tuple(shape)}, but that input has the shape "
                f"{list(shapes[name])}. Save samples of that shape, counted by the first axis."
            )


def _wrong_names(path: Path, found: Iterable[str], inputs: Iterable[str]) -> InputError:
    return InputError(
        f"{path} holds {list(found)}, but the model's inputs are {list(inputs)}. Save one array "
        "for each with numpy.savez."
    )


def _named(
    items: list[str] | None, parse: Callable[[str], _Number], option: str, example: str
) -> dict[str, tuple[_Number, ...]]:
    named = {}
    for item in items or []:
        name, _, numbers = item.rpartition("=")
        if not name or name in named:
            raise InputError(f"Give {option} once for each input, as in {option} {example}.")
        named[name] = _numbers(numbers, parse, option, example)
    return named


def _numbers(
    text: str, parse: Callable[[str], _Number], option: str, example: str
) -> tuple[_Number, ...]:
    try:
        return tuple(map(parse, text.split(",")))
    except ValueError as error:
        raise InputError(f"Cannot use {text!r} in {option}. Write {option} {example}.") from error


def _length(text: str) -> int:
    if not 0 < int(text) < 2**31:
        raise ValueError(text)
    return int(text)


def _bound(text: str) -> float:
    if not math.isfinite(float(text)):
        raise ValueError(text)
    return float(text)
