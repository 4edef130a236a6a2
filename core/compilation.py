"""`obliq.compile`: from a model to a `Program`, checked against the float model."""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx
from numpy.typing import NDArray
from obliq.compiler.builder import MAX_TENSOR_SIZE
from obliq.compiler.graph import Graph
from obliq.compiler.keys import LIMB_RANGE, key_inputs, with_drawn_keys, without_keys
from obliq.compiler.passes.masks import mask_inputs
from obliq.compiler.pipeline import compile_graph
from obliq.converters import convert
from obliq.converters.agreement import Source, is_rowwise, measured_errors
from obliq.converters.source import OnnxSource
from obliq.errors import InputError, UnsupportedModelError
from obliq.runtime.encoding import Arrays, as_array
from obliq.runtime.memory import return_to_system
from obliq.runtime.plan import Link
from obliq.runtime.program import Program

if TYPE_CHECKING:
    import torch

Ranges = Mapping[str, tuple[float, float]]
Shapes = Mapping[str, Sequence[int]]
Progress = Callable[[str], None]

# `compile_graph` measures its error on all samples. A few suffice to catch a faulty conversion.
_CHECKED_SAMPLES = 2


def compile(
    source: torch.nn.Module | onnx.ModelProto | str | os.PathLike[str] | Source,
    example_inputs: Any = None,
    *,
    calibration: Iterable[Any] | None = None,
    input_ranges: Ranges | None = None,
    shapes: Shapes | None = None,
    link: Link = "lan",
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
        link: `"lan"` for the least time on a fast link, `"wan"` for the fewest bytes and rounds.
        progress: Called with a line of text as each long step starts.

    Raises:
        UnsupportedModelError: Lists every node that cannot be compiled.
        InputError: The file, a sample or an option is unusable.
    """
    model = _open(source, example_inputs)
    if link not in ("lan", "wan"):
        raise InputError(f"link is {link!r}; it must be 'lan' or 'wan'.")
    ranges, report = _checked_ranges(input_ranges or {}), progress or (lambda step: None)
    if isinstance(calibration, Mapping):
        raise InputError("calibration is a dict; give a list with one dict for each sample.")
    examples = [] if example_inputs is None else [example_inputs]
    examples += [] if calibration is None else list(calibration)
    samples = [_finite_arrays(model.named_inputs(example)) for example in examples]
    _require_acceptable_shapes(model, samples)

    def compile_for(wanted: Shapes, samples: list[Arrays]) -> Program:
        report("Converting the model")
        example = _fitted(samples[0], wanted)[0] if samples else None
        graph = convert(model.to_onnx(example), wanted)
        fitted = [_typed(graph, piece) for sample in samples for piece in _fitted(sample, wanted)]
        if fitted and key_inputs(graph):
            fitted = with_drawn_keys(graph, fitted)
            _require_finite_miss(model, without_keys(graph, fitted[0]))
        compiled = compile_graph(graph, fitted, _all_ranges(graph, ranges), link, progress)
        report("Checking against the float model")
        program = Program(compiled.plan, compiled.weights, compiled.error)
        error = dict(compiled.error)
        for sample in fitted[:_CHECKED_SAMPLES]:
            outputs = program.simulate(**sample).outputs
            for name, found in measured_errors(model, sample, outputs, compiled.error).items():
                error[name] = max(error.get(name, 0.0), found)
        bounds = {spec.name: (spec.low, spec.high) for spec in compiled.plan.inputs}
        plan = replace(compiled.plan, rowwise=is_rowwise(model, graph, bounds))
        can_change = model.accepts_other_shapes
        return Program(plan, compiled.weights, error, recompile if can_change else None)

    def recompile(call: Arrays) -> Program:
        wanted = _shapes_of(call)  # Never its values: they are the client's secret.
        return compile_for(wanted, [_reindexed(model, sample, wanted) for sample in samples])

    first = (_shapes_of(samples[0]) if samples else {}) | dict(shapes or {})
    program = compile_for(first, samples)
    return_to_system()  # Compiling frees several times the size of the weights.
    return program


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


def _shapes_of(arrays: Arrays) -> dict[str, Sequence[int]]:
    return {name: array.shape for name, array in arrays.items()}


def _finite_arrays(inputs: Mapping[str, Any]) -> Arrays:
    arrays = {name: as_array(name, value) for name, value in inputs.items()}
    for name, array in arrays.items():
        if not array.size:
            raise InputError(f"A sample of the input {name!r} is empty; give it some entries.")
        if not np.isfinite(array).all():
            raise InputError(f"A sample of the input {name!r} holds NaN or infinity; remove it.")
    return arrays


def _require_acceptable_shapes(source: Source, samples: list[Arrays]) -> None:
    """A sample may differ from the first in its batch size, or in an axis the model leaves open."""
    seen: set[tuple[tuple[int, ...], ...]] = set()
    for sample in samples:
        inner = tuple(array.shape[1:] for array in sample.values())
        if seen and inner not in seen:
            shapes = {name: samples[0][name].shape[:1] + x.shape[1:] for name, x in sample.items()}
            fails = source.float_outputs(_fitted(sample, shapes)[0]) is None
            if fails and source.float_outputs(samples[0]) is not None:
                raise InputError(
                    f"A calibration sample has the shapes {_shapes_of(sample)}, which the model "
                    f"does not take. Give samples like the first: {_shapes_of(samples[0])}."
                )
        seen.add(inner)


def _require_finite_miss(source: Source, sample: Arrays) -> None:
    for name, output in (source.float_outputs(sample) or {}).items():
        if not np.isfinite(output).all():
            raise UnsupportedModelError(
                f"The output {name!r} holds NaN or infinity where a string is no key, and its row "
                "is zeros. Keep divisors and logarithms away from 0, as with clamp."
            )


def _typed(graph: Graph, sample: Arrays) -> Arrays:
    typed = {}
    for node in graph.inputs:
        name, dtype = node.attributes["name"], node.attributes["dtype"]
        typed[name] = sample[name].astype(dtype)
        if node.kind != "float" and (typed[name] != sample[name]).any():
            raise InputError(f"The input {name!r} is {dtype}, but a sample holds other numbers.")
    return typed


def _fitted(sample: Arrays, shapes: Shapes) -> list[Arrays]:
    """A sample in the given shapes: cut into batches, with other axes repeated or shortened."""
    pieces = 1
    for name, array in sample.items():
        if array.ndim != len(shapes[name]) or 0 in shapes[name]:
            raise InputError(
                f"The input {name!r} has the shape {array.shape} in one place and "
                f"{tuple(shapes[name])} in another. Give it the same axes throughout, none empty."
            )
        if math.prod(shapes[name]) > MAX_TENSOR_SIZE:
            raise UnsupportedModelError(
                f"The input {name!r} has more than {MAX_TENSOR_SIZE:,} entries; make it smaller."
            )
        pieces = max(pieces, -(-len(array) // shapes[name][0]) if array.ndim else 1)

    def piece(array: NDArray[Any], shape: Sequence[int], number: int) -> NDArray[Any]:
        for axis, length in enumerate(shape):
            first = number * length if axis == 0 else 0
            array = array.take(np.arange(first, first + length), axis, mode="wrap")
        return array

    return [{name: piece(x, shapes[name], i) for name, x in sample.items()} for i in range(pieces)]


def _reindexed(source: Source, sample: Arrays, shapes: Shapes) -> Arrays:
    """A sample's indices may point beyond an axis that these shapes shorten. They then wrap."""
    shortened = [
        (old, new)
        for name, array in sample.items()
        for old, new in zip(array.shape, shapes[name], strict=False)
        if 0 < new < old
    ]

    def wrapped(array: NDArray[Any]) -> NDArray[Any]:
        reach = max(int(array.max()) + 1, -int(array.min())) if array.dtype.kind == "i" else 0
        lengths = [new for old, new in shortened if new < reach <= old]
        return array % min(lengths) if lengths else array

    def runs(candidate: Arrays) -> bool:
        return all(source.float_outputs(piece) is not None for piece in _fitted(candidate, shapes))

    changed = {name: wrapped(array) for name, array in sample.items()}
    if all(changed[name] is sample[name] for name in sample) or runs(sample):
        return sample
    return changed if runs(changed) else sample


def _checked_ranges(ranges: Ranges) -> Ranges:
    checked = {}
    for name, bounds in ranges.items():
        try:
            low, high = map(float, bounds)
        except (TypeError, ValueError):
            low = high = math.nan
        if not -math.inf < low <= high < math.inf:
            raise InputError(f"The range of {name!r} is {bounds}; give a finite (low, high).")
        checked[name] = low, high
    return checked


def _all_ranges(graph: Graph, ranges: Ranges) -> Ranges:
    names = [node.attributes["name"] for node in graph.inputs]
    if unknown := ranges.keys() - names:
        raise InputError(f"input_ranges names {sorted(unknown)}, but the inputs are {names}.")
    hashes = {node.attributes["name"]: LIMB_RANGE for node in key_inputs(graph)}
    return {**ranges, **dict.fromkeys(mask_inputs(graph), (0.0, 1.0)), **hashes}
