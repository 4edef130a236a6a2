"""Compiles a `Source`, and checks the result against it."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from obliq.compiler.key_samples import with_drawn_keys, without_keys
from obliq.compiler.lowering.context import MOST_TABLE_BITS
from obliq.compiler.lowering.parameters import Parameters
from obliq.compiler.pipeline import Compilation, compile_graph
from obliq.compiler.public_values import may_be_learned, name_of
from obliq.compiler.row_verdicts import with_row_verdicts
from obliq.compiler.settings import DEFAULT_TOLERANCE, Settings
from obliq.converters.tables.views import reads_rounded_features
from obliq.errors import (
    AccuracyWarning,
    ChangedModelError,
    DisclosureWarning,
    InputError,
    UnsupportedModelError,
)
from obliq.formatting import format_list, printable
from obliq.frontend.agreement import held_against
from obliq.frontend.fitness import junk_entries
from obliq.frontend.quantized import has_rounding, nearest_form
from obliq.frontend.quantized_warnings import rounding_warnings
from obliq.frontend.ranges import Ranges, all_ranges, finite_ranges
from obliq.frontend.revealed import labelled_graph
from obliq.frontend.rows import is_rowwise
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
from obliq.ir.rows import batch_size, rows_are_independent
from obliq.plan import Link, Rounding
from obliq.plan.encoding import Arrays
from obliq.plan.variant import Variant
from obliq.runtime.budget import return_to_system
from obliq.runtime.bundle.contents import Bundle
from obliq.runtime.program import Program

Progress = Callable[[str], None]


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
    ranges = finite_ranges(input_ranges or {})
    if isinstance(calibration, Mapping):
        raise InputError("calibration is a dict; give a list with one dict for each sample.")
    examples = [] if example_inputs is None else [example_inputs]
    examples += [] if calibration is None else list(calibration)
    samples = [finite_arrays(model.named_inputs(example)) for example in examples]
    require_acceptable_shapes(model, samples)

    compiler = ShapeCompiler(model, samples, ranges, settings, progress)
    variant = compiler.first_variant(shapes or {})
    return_to_system()  # Compiling frees several times the size of the weights.
    return Program.from_bundle(Bundle([variant]), compiler if model.accepts_other_shapes else None)


@dataclass
class ShapeCompiler:
    """Compiles one model, with one set of samples, for any input shapes."""

    model: Source
    samples: list[Arrays]
    ranges: Ranges
    settings: Settings
    progress: Progress | None = None
    parameters: Parameters = field(default_factory=Parameters)
    # The search for a precision starts here.
    least_precision: int = 0
    # By output name: how far the model's own library may be from the exact result.
    slack: Mapping[str, float] = field(default_factory=dict)
    _is_rowwise: bool = False

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"progress": None}

    def __call__(self, call: Arrays) -> Program:
        """The program for a call's shapes. Its values are the client's secret, and play no part."""
        if self.model.has_changed():
            raise ChangedModelError(
                "The module's weights have changed since it was compiled, so inputs of other "
                "shapes would meet another model. Compile it again, or use obliq.wrap."
            )
        wanted = shapes_of(call)
        samples = [reindexed(self.model, sample, wanted) for sample in self.samples]
        variant, graph, _ = self._compiled(wanted, samples)
        rowwise = self._is_rowwise and rows_are_independent(graph)
        return Program.from_bundle(Bundle([_by_rows(variant) if rowwise else variant]))

    def first_variant(self, shapes: Shapes, has_independent_rows: bool | None = None) -> Variant:
        """The one that is saved. Unless the caller knows, its graph shows whether rows interact."""
        wanted = (shapes_of(self.samples[0]) if self.samples else {}) | dict(shapes)
        variant, graph, sample = self._compiled(wanted, self.samples)

        def for_batch(size: int) -> Graph:
            names = [node.attributes["name"] for node in graph.inputs]
            larger = {
                name: (size, *x.shape[1:]) for name, x in zip(names, graph.inputs, strict=True)
            }
            return self._converted(larger, self.samples, has_rounding(graph))

        if has_independent_rows is None:
            has_independent_rows = is_rowwise(self.model, graph, sample, for_batch)
        self._is_rowwise = has_independent_rows and batch_size(graph) is not None
        return _by_rows(variant) if self._is_rowwise else variant

    def _converted(self, shapes: Shapes, samples: list[Arrays], rounds: bool = True) -> Graph:
        example = fitted(samples[0], shapes)[0] if samples else None
        graph = self.model.to_graph(example, shapes, self.settings.outputs, rounds)
        return labelled_graph(graph) if self.settings.labels_only else graph

    def _compiled(
        self, shapes: Shapes, samples: list[Arrays]
    ) -> tuple[Variant, Graph, Arrays | None]:
        """Also return the graph, and an input that it was measured on."""
        report = self.progress or (lambda step: None)
        report("Converting the model")
        graph = self._converted(shapes, samples)
        warn_of_disclosures(graph, self.model.has_literals)
        pieces = [typed(graph, piece) for sample in samples for piece in fitted(sample, shapes)]
        if pieces and key_inputs(graph):
            pieces = with_drawn_keys(graph, pieces)
            _require_finite_miss(self.model, without_keys(graph, pieces[0]))
        ranges = all_ranges(graph, self.ranges)
        for fact in junk_entries(samples, ranges):
            _warn(f"{fact}. Remove that sample, or give more that are like it.")
        precision = self.least_precision
        if reads_rounded_features(graph):
            precision = MOST_TABLE_BITS
            _warn(
                "The trees read features that are computed from several columns, and so are "
                "rounded. A row that is very near a threshold may take the other branch. For exact "
                "paths, put only scalers, imputers, encoders and selectors before the trees."
            )

        def compiled_as(form: Graph) -> Compilation:
            result = compile_graph(
                form, pieces, ranges, self.settings, self.progress, self.parameters, precision
            )
            report("Checking against the float model")
            return result

        if has_rounding(graph):
            smooth = self._converted(shapes, samples, rounds=False)
            form = nearest_form(
                self.model, graph, smooth, compiled_as, self.settings, bool(samples)
            )
            graph, compiled, variant, _ = form
            misses = list(rounding_warnings(self.model, form, self.settings))
        else:
            compiled = compiled_as(graph)
            variant, _ = held_against(
                self.model, compiled, self.settings, bool(samples), self.slack
            )
            misses = _misses(variant or compiled.variant)
        for message in [*misses, *_shortcomings(compiled, variant)]:
            _warn(message)
        sample = compiled.trials[0].inputs if compiled.trials else None
        return variant or compiled.variant, graph, sample


def _by_rows(variant: Variant) -> Variant:
    return replace(variant, plan=with_row_verdicts(replace(variant.plan, rowwise=True)))


def _warn(message: str) -> None:
    warnings.warn(message, AccuracyWarning, stacklevel=6)


def _misses(variant: Variant) -> list[str]:
    if variant.accuracy and (misses := variant.accuracy.misses()):
        return [
            f"On the calibration data the compiled model misses the float model. "
            f"{'. '.join(misses)}. Give samples without extreme values, narrower input_ranges, or "
            "a larger tolerance."
        ]
    return []


def _shortcomings(compiled: Compilation, checked: Variant | None) -> list[str]:
    messages = []
    if compiled.is_wrong_on_zeros:
        messages.append(
            "On an input of zeros the compiled model misses the tolerance. If such inputs occur, "
            "add one to the calibration data."
        )
    if checked is None:
        messages.append(
            "The model's own library cannot run it, so its conversion is unchecked. Compare the "
            "results yourself, or export the model at an opset that onnxruntime loads."
        )
    return messages


def warn_of_disclosures(graph: Graph, has_literals: bool) -> None:
    learned = [name_of(item) for item in graph.disclosures if may_be_learned(item, has_literals)]
    if learned:
        warnings.warn(
            "These values of the model stand in its public plan, which every client gets: "
            f"{printable(format_list(list(dict.fromkeys(learned))))}. If one is a secret, compute "
            "with it in another way: a product with a 0/1 matrix keeps an order secret.",
            DisclosureWarning,
            stacklevel=6,
        )


def _require_finite_miss(source: Source, sample: Arrays) -> None:
    for name, output in (source.float_outputs(sample) or {}).items():
        if not np.isfinite(output).all():
            raise UnsupportedModelError(
                f"The output {name!r} holds NaN or infinity where a string is no key, and its row "
                "is zeros. Keep divisors and logarithms away from 0, as with clamp."
            )
