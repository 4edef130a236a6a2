"""`obliq.compile`: recognises the kind of model that it is given."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

import onnx
from obliq.compiler.settings import DEFAULT_TOLERANCE, Settings
from obliq.errors import InputError
from obliq.frontend.compiling import Progress, compile_source
from obliq.frontend.onnx_source import OnnxSource
from obliq.frontend.ranges import Ranges, finite_ranges
from obliq.frontend.samples import Shapes
from obliq.frontend.source import Source
from obliq.models.pretrained import bundle_of, is_pretrained, open_pretrained
from obliq.models.tabular import estimator_bundle, is_estimator, onnx_table_bundle
from obliq.plan import Link, Rounding
from obliq.runtime.budget import return_to_system
from obliq.runtime.program import Program
from obliq.runtime.tables.rows import is_table
from obliq.runtime.task import Task

if TYPE_CHECKING:
    import torch


def compile(
    source: torch.nn.Module | onnx.ModelProto | str | os.PathLike[str] | Source | Any,
    example_inputs: Any = None,
    *,
    calibration: Iterable[Any] | None = None,
    input_ranges: Ranges | None = None,
    shapes: Shapes | None = None,
    tokens: Sequence[int] | int | None = None,
    task: Task | None = None,
    link: Link = "lan",
    rounding: Rounding = "hidden",
    tolerance: float = DEFAULT_TOLERANCE,
    outputs: Sequence[str] | None = None,
    labels_only: bool = False,
    progress: Progress | None = None,
) -> Program:
    """Compile a model for private inference.

    Args:
        source: A torch module, an ONNX model, the path of an ONNX file, a Hugging Face model's
            name or folder, or a fitted estimator of scikit-learn, XGBoost or LightGBM.
        example_inputs: An array, a tuple of them, or a dict by input name. It fixes the shapes
            and is the first calibration sample. A table model takes a DataFrame, of any length.
        calibration: More inputs in that form. Together they set each value's range. A Hugging
            Face model needs none, and takes texts, pairs of texts or images here.
        input_ranges: `{name: (low, high)}`, in place of the ranges that the samples suggest.
        shapes: `{name: shape}`, for an ONNX model with dynamic axes.
        tokens: A text model's length buckets. The default is `[16, 32, 64, 128]`. For text
            generation it is the longest prompt and reply together, by default 128.
        task: What `predict` answers for a Hugging Face model: `"text-classification"`,
            `"token-classification"`, `"question-answering"`, `"embedding"` or
            `"image-classification"`. By default the model's configuration decides.
            `"text-generation"` must be asked for, and is for `generate`.
        link: `"lan"` for the least time on a fast link, `"wan"` for the fewest bytes.
        rounding: `"hidden"` keeps the weights from a client that studies the rounding errors.
            `"fast"` is cheaper, and is for weights that are public anyway.
        tolerance: The error to aim for, as a share of each output column's size.
        outputs: The names of the outputs that the client gets. By default it gets all.
        labels_only: The client gets the index of the largest entry along each output's last axis,
            and no score.
        progress: Called with a line of text as each long step starts.

    Raises:
        UnsupportedModelError: Lists every node that cannot be compiled.
        InputError: The file, a sample or an option is unusable.

    Warns:
        AccuracyWarning: The tolerance is missed or a label changes on the samples, or those look
            unfit.
    """
    if is_pretrained(source):
        settings = Settings(link, rounding, tolerance, outputs, labels_only)
        samples = _raw_samples(example_inputs, calibration)
        ranges = finite_ranges(input_ranges or {})
        model = open_pretrained(os.fsdecode(cast(str, source)), task)
        buckets = [tokens] if isinstance(tokens, int) else tokens
        made = bundle_of(model, samples, buckets, shapes or {}, ranges, settings, progress)
        return_to_system()  # Compiling frees several times the size of the weights.
        return Program.from_bundle(made)
    if tokens is not None or task is not None:
        raise InputError(
            "tokens and task are for a Hugging Face model that is given by its name or folder. "
            "Leave them out."
        )
    settings = Settings(link, rounding, tolerance, outputs, labels_only)
    ranges = finite_ranges(input_ranges or {})
    calibration = _listed(calibration)
    samples = [*([] if example_inputs is None else [example_inputs]), *calibration]
    if is_estimator(source):
        if shapes:
            raise InputError("An estimator takes any number of rows. Leave out shapes.")
        return Program.from_bundle(estimator_bundle(source, samples, ranges, settings, progress))
    opened = _open(source, example_inputs)
    if isinstance(opened, OnnxSource) and (
        bundle := onnx_table_bundle(opened, samples, shapes or {}, ranges, settings, progress)
    ):
        return Program.from_bundle(bundle)
    return compile_source(
        opened,
        example_inputs,
        calibration=calibration,
        input_ranges=input_ranges,
        shapes=shapes,
        link=link,
        rounding=rounding,
        tolerance=tolerance,
        outputs=outputs,
        labels_only=labels_only,
        progress=progress,
    )


def _listed(calibration: Any) -> list[Any]:
    """A DataFrame is one sample with many rows. Going through it would give its names."""
    if isinstance(calibration, Mapping):
        raise InputError("calibration is a dict; give a list with one dict for each sample.")
    if calibration is None:
        return []
    return [calibration] if is_table(calibration) else list(calibration)


def _raw_samples(example: Any, calibration: Iterable[Any] | None) -> list[Any]:
    if isinstance(calibration, str | Mapping) or not isinstance(calibration, Iterable | None):
        raise InputError("calibration must be a list of samples, such as texts or images.")
    return [*([] if example is None else [example]), *([] if calibration is None else calibration)]


def _open(source: Any, example_inputs: Any) -> Source:
    if isinstance(source, Source):
        return source
    if isinstance(source, onnx.ModelProto | str | os.PathLike):
        return OnnxSource(source)
    if "torch" in sys.modules and isinstance(source, sys.modules["torch"].nn.Module):
        from obliq.torch_plugin.source import ModuleSource

        return ModuleSource(source, example_inputs)
    raise InputError(
        f"A {type(source).__name__} cannot be compiled. Give a torch module, an onnx.ModelProto, "
        "the path of an ONNX file, a fitted estimator, or a Hugging Face model's name or "
        "folder."
    )
