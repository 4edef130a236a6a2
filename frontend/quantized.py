"""Compiles a model that rounds its activations, in the form that is nearest to its library.

The form that rounds as the model does is exact while every rounding falls the same way. In a deep
model a near tie falls the other way now and then, and the change spreads. The form that only
saturates is cheaper, and its error is the model's own quantisation noise.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from obliq.compiler.accuracy import Trial, Yardstick, differences, largest_errors
from obliq.compiler.pipeline import Compilation
from obliq.compiler.settings import Settings
from obliq.errors import InputError, UnsupportedModelError
from obliq.frontend.agreement import held_against
from obliq.frontend.onnx_sessions import session
from obliq.frontend.onnx_source import OnnxSource
from obliq.frontend.source import Source
from obliq.ir.evaluate import evaluate
from obliq.ir.graph import Graph
from obliq.plan.accuracy import Accuracy
from obliq.plan.variant import Variant

# The noise is negligible if it stays below a quarter of the tolerance on this many samples.
_ENOUGH_SAMPLES = 16
# Where both forms miss, the dearer one must have at most this share of the other's error.
_WORTH_ROUNDING = 0.5
# A flipped rounding errs by a whole level, twice the most that dropping it does. Samples may also
# show only half of that.
_NOISE_MARGIN = 4


class Form(NamedTuple):
    graph: Graph
    compiled: Compilation
    # With its errors from the library, and that library's answers. None if it cannot run.
    checked: Variant | None
    trials: list[Trial]

    @property
    def misses(self) -> list[str]:
        accuracy = (self.checked or self.compiled.variant).accuracy
        return accuracy.misses() if accuracy else []


def has_rounding(graph: Graph) -> bool:
    return any(node.op == "quantize" for node in graph.nodes())


def nearest_form(
    source: Source,
    rounded: Graph,
    smooth: Graph,
    compile_graph: Callable[[Graph], Compilation],
    settings: Settings,
    has_samples: bool,
) -> Form:
    """`rounded` and `smooth` are the model's graphs with and without the rounding."""

    def form(graph: Graph, other: Graph | None) -> Form:
        compiled = compile_graph(graph)
        noise = largest_errors(_beside(other, compiled.trials)) if other else {}
        slack = {name: _NOISE_MARGIN * error for name, error in noise.items()}
        found = Form(graph, compiled, *held_against(source, compiled, settings, has_samples, slack))
        if not (found.misses and isinstance(source, OnnxSource)):
            return found
        # As it is written, a QDQ file has sums in floats. A usual session makes them exact.
        fused = source.with_session(session(source.split, "exact sums"))
        second = Form(graph, compiled, *held_against(fused, compiled, settings, False, slack))
        return second if second.checked and not second.misses else found

    if any(y.node.kind == "float" and np.dtype(y.dtype).kind != "f" for y in smooth.outputs):
        return form(rounded, None)  # An output is a level itself.
    try:
        exact = form(rounded, smooth)
    except UnsupportedModelError:  # Its flips look like a lack of bits.
        return form(smooth, rounded)
    yardstick, trials = exact.compiled.yardstick, exact.trials or exact.compiled.trials

    def is_nearer_than(others: Sequence[Trial]) -> bool:
        own, other = (_mean_error(yardstick, x) for x in (trials, others))
        return not exact.misses or own < _WORTH_ROUNDING * other

    in_floats = _beside(smooth, trials)
    noise = yardstick.accuracy(in_floats)
    may_suffice = not noise.misses() if exact.misses else _is_negligible(noise)
    if not may_suffice and is_nearer_than(in_floats):
        return exact
    try:
        cheap = form(smooth, rounded)
    except UnsupportedModelError:
        return exact
    return exact if cheap.misses and is_nearer_than(cheap.trials) else cheap


def _beside(graph: Graph, trials: Sequence[Trial]) -> list[Trial]:
    """The trials with the answers that this graph has in floating point."""
    answered = []
    for trial in trials:
        with np.errstate(all="ignore"), suppress(InputError):
            answered.append(replace(trial, found=evaluate(graph, trial.inputs)))
    return answered


def _is_negligible(noise: Accuracy) -> bool:
    """Samples cannot show that no label will change."""
    is_small = all(error.share <= noise.tolerance / 4 for error in noise.columns.values())
    return is_small and not noise.changed and noise.measured >= _ENOUGH_SAMPLES


def _mean_error(yardstick: Yardstick, trials: Sequence[Trial]) -> float:
    """The largest among the outputs: as a share of each column's size, or of the labels."""
    sizes, shares = yardstick.sizes, [0.0]
    for name in trials[0].found if trials else ():
        errors = np.array([differences(x.found[name], x.expected[name]) for x in trials])
        shares.append(float(np.mean(errors / sizes[name] if name in sizes else errors > 0)))
    return max(shares)
