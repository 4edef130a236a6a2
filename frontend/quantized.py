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
from obliq.compiler.accuracy import Trial, differences, largest_errors
from obliq.compiler.pipeline import Compilation
from obliq.compiler.settings import Settings
from obliq.errors import InputError, UnsupportedModelError
from obliq.frontend.agreement import held_against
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
    def form(graph: Graph, compiled: Compilation, noise: Sequence[Trial]) -> Form:
        slack = {name: _NOISE_MARGIN * error for name, error in largest_errors(noise).items()}
        return Form(graph, compiled, *held_against(source, compiled, settings, has_samples, slack))

    def smooth_form() -> Form:
        compiled = compile_graph(smooth)
        return form(smooth, compiled, _beside(rounded, compiled))

    if any(y.node.kind == "float" and np.dtype(y.dtype).kind != "f" for y in smooth.outputs):
        return form(rounded, compile_graph(rounded), [])  # An output is a level itself.
    try:
        compiled = compile_graph(rounded)
    except UnsupportedModelError:  # Its flips look like a lack of bits.
        return smooth_form()
    noise = _beside(smooth, compiled)
    exact = form(rounded, compiled, noise)
    if not exact.misses and not _is_negligible(compiled.yardstick.accuracy(noise)):
        return exact
    try:
        cheap = smooth_form()
    except UnsupportedModelError:
        return exact
    is_nearer = not exact.misses or _mean_error(exact) < _WORTH_ROUNDING * _mean_error(cheap)
    return exact if cheap.misses and is_nearer else cheap


def _beside(other: Graph, compiled: Compilation) -> list[Trial]:
    """Hold another form against the compiled one's graph, both in floating point."""
    trials = []
    for trial in compiled.trials:
        with np.errstate(all="ignore"), suppress(InputError):
            trials.append(replace(trial, found=evaluate(other, trial.inputs)))
    return trials


def _is_negligible(noise: Accuracy) -> bool:
    """Samples cannot show that no label will change."""
    is_small = all(error.share <= noise.tolerance / 4 for error in noise.columns.values())
    return is_small and not noise.changed and noise.measured >= _ENOUGH_SAMPLES


def _mean_error(form: Form) -> float:
    """The largest among the outputs: as a share of each column's size, or of the labels."""
    sizes, shares = form.compiled.yardstick.sizes, [0.0]
    for name in form.trials[0].found if form.trials else ():
        errors = np.array([differences(x.found[name], x.expected[name]) for x in form.trials])
        shares.append(float(np.mean(errors / sizes[name] if name in sizes else errors > 0)))
    return max(shares)
