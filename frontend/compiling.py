"""Compiles a `Source`, and checks the result against it."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from obliq.compiler.key_samples import with_drawn_keys, without_keys
from obliq.compiler.pipeline import compile_graph
from obliq.compiler.public_values import may_be_learned, name_of
from obliq.compiler.settings import DEFAULT_TOLERANCE, Settings
from obliq.converters import convert
from obliq.errors import DisclosureWarning, InputError, UnsupportedModelError
from obliq.formatting import format_list, printable
from obliq.frontend.agreement import is_rowwise, measured_errors
from obliq.frontend.ranges import Ranges, all_ranges, finite_ranges
from obliq.frontend.revealed import labelled_graph
from obliq.frontend.samples import (
    Shapes,
    finite_arrays,
    fitted,
    reindexed,
    require_acceptable_shapes,
    shapes_of,
    typed,
)
from obliq.frontend.source import Source
from obliq.ir.graph import Graph
from obliq.ir.keys import key_inputs
from obliq.plan import Link, Rounding
from obliq.plan.encoding import Arrays
from obliq.runtime.budget import return_to_system
from obliq.runtime.program import Program

Progress = Callable[[str], None]
# `compile_graph` measures its error on all samples. A few suffice to catch a faulty conversion.
_COMPARED_SAMPLES = 2


def compile_source(
    model: Source,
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
    """The arguments are those of `obliq.compile`."""
    settings = Settings(link, rounding, tolerance, outputs, labels_only)
    ranges, report = finite_ranges(input_ranges or {}), progress or (lambda step: None)
    if isinstance(calibration, Mapping):
        raise InputError("calibration is a dict; give a list with one dict for each sample.")
    examples = [] if example_inputs is None else [example_inputs]
    examples += [] if calibration is None else list(calibration)
    samples = [finite_arrays(model.named_inputs(example)) for example in examples]
    require_acceptable_shapes(model, samples)

    def compile_for(wanted: Shapes, samples: list[Arrays]) -> Program:
        report("Converting the model")
        example = fitted(samples[0], wanted)[0] if samples else None
        graph = convert(
            model.to_onnx(example), wanted, has_literals=model.has_literals, outputs=outputs
        )
        graph = labelled_graph(graph) if labels_only else graph
        _warn_of_disclosures(graph, model.has_literals)
        pieces = [typed(graph, piece) for sample in samples for piece in fitted(sample, wanted)]
        if pieces and key_inputs(graph):
            pieces = with_drawn_keys(graph, pieces)
            _require_finite_miss(model, without_keys(graph, pieces[0]))
        compiled = compile_graph(graph, pieces, all_ranges(graph, ranges), settings, progress)
        report("Checking against the float model")
        program = Program(compiled.plan, compiled.weights, compiled.error)
        error = dict(compiled.error)
        for sample in pieces[:_COMPARED_SAMPLES]:
            answer = program.simulate(**sample).outputs
            for name, found in measured_errors(
                model, sample, answer, compiled.error, settings
            ).items():
                error[name] = max(error.get(name, 0.0), found)
        bounds = {spec.name: (spec.low, spec.high) for spec in compiled.plan.inputs}
        plan = replace(compiled.plan, rowwise=is_rowwise(model, graph, bounds))
        can_change = model.accepts_other_shapes
        return Program(plan, compiled.weights, error, recompile if can_change else None)

    def recompile(call: Arrays) -> Program:
        wanted = shapes_of(call)  # Never its values: they are the client's secret.
        return compile_for(wanted, [reindexed(model, sample, wanted) for sample in samples])

    first = (shapes_of(samples[0]) if samples else {}) | dict(shapes or {})
    program = compile_for(first, samples)
    return_to_system()  # Compiling frees several times the size of the weights.
    return program


def _warn_of_disclosures(graph: Graph, has_literals: bool) -> None:
    learned = [name_of(item) for item in graph.disclosures if may_be_learned(item, has_literals)]
    if learned:
        warnings.warn(
            "These values of the model stand in its public plan, which every client gets: "
            f"{printable(format_list(list(dict.fromkeys(learned))))}. If one is a secret, compute "
            "with it in another way: a product with a 0/1 matrix keeps an order secret.",
            DisclosureWarning,
            stacklevel=5,
        )


def _require_finite_miss(source: Source, sample: Arrays) -> None:
    for name, output in (source.float_outputs(sample) or {}).items():
        if not np.isfinite(output).all():
            raise UnsupportedModelError(
                f"The output {name!r} holds NaN or infinity where a string is no key, and its row "
                "is zeros. Keep divisors and logarithms away from 0, as with clamp."
            )
