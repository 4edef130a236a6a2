"""`obliq.compile`: recognises the kind of model that it is given."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import onnx
from obliq.compiler.settings import DEFAULT_TOLERANCE
from obliq.errors import InputError
from obliq.frontend.compiling import Progress, compile_source
from obliq.frontend.onnx_source import OnnxSource
from obliq.frontend.ranges import Ranges
from obliq.frontend.samples import Shapes
from obliq.frontend.source import Source
from obliq.plan import Link, Rounding
from obliq.runtime.program import Program

if TYPE_CHECKING:
    import torch


def compile(
    source: torch.nn.Module | onnx.ModelProto | str | os.PathLike[str] | Source,
    example_inputs: Any = None,
    *,
    calibration: Iterable[Any] | None = None,
    input_ranges: Ranges | None = None,
    shapes: Shapes | None = None,
    link: Link = "lan",
    rounding: Rounding = "hidden",
    tolerance: float = DEFAULT_TOLERANCE,
    outputs: Sequence[str] | None = None,
    labels_only: bool = False,
    progress: Progress | None = None,
) -> Program:
    """Compile a model for private inference.

    Args:
        source: A torch module, an ONNX model, or the path of an ONNX file.
        example_inputs: An array, a tuple of them, or a dict by input name. It fixes the shapes
            and is the first calibration sample.
        calibration: More inputs in that form. Together they set each value's range.
        input_ranges: `{name: (low, high)}`, in place of the ranges that the samples suggest.
        shapes: `{name: shape}`, for an ONNX model with dynamic axes.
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
    return compile_source(
        _open(source, example_inputs),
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


def _open(source: Any, example_inputs: Any) -> Source:
    if isinstance(source, Source):
        return source
    if isinstance(source, onnx.ModelProto | str | os.PathLike):
        return OnnxSource(source)
    if "torch" in sys.modules and isinstance(source, sys.modules["torch"].nn.Module):
        from obliq.torch_plugin.source import ModuleSource

        return ModuleSource(source, example_inputs)
    raise InputError(
        f"A {type(source).__name__} cannot be compiled. Give a torch module, an onnx.ModelProto "
        "or the path of an ONNX file."
    )
