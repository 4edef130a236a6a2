"""Tells the user why a quantised model's answers differ from onnxruntime's, where they do."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from obliq.compiler.settings import Settings
from obliq.frontend.onnx_sessions import EXACT_SUMS, nudged, reference_session, session
from obliq.frontend.onnx_source import OnnxSource
from obliq.frontend.quantized import Form, has_rounding
from obliq.frontend.revealed import revealed_arrays
from obliq.frontend.source import Source
from obliq.ir.formulas import quantizes_inexact_values
from obliq.plan.encoding import Arrays

# Near ties are looked for in about this many runs, of at most so many nudged models.
_TIE_RUNS, _MOST_NUDGES = 64, 8
# Any step has a near tie once in a while. A warning is due if they spoil this share of the runs.
_FREQUENT = 1 / 20
_CURE = (
    "Convert the model's float file, which costs no more under obliq, or accept the error with a "
    "larger tolerance."
)


def rounding_warnings(source: Source, form: Form, settings: Settings) -> Iterator[str]:
    if not isinstance(source, OnnxSource) or not form.trials:
        yield from [_miss(form, "")] if form.misses else []
        return
    runs, model, tolerance = _Runs(source, form, settings), source.split, settings.tolerance
    reference = [trial.expected for trial in form.trials]
    spread = runs.under_nudges() if form.misses or quantizes_inexact_values(form.graph) else [0.0]
    evidence = (
        f"onnxruntime's own answer moves by {_percent(max(spread))} when the weights change in "
        "their last bit. "
    ) * (max(spread) > tolerance)
    if form.misses:
        yield _miss(form, evidence)
    elif sum(share > tolerance for share in spread) >= _FREQUENT * len(spread):
        yield (
            "The compiled model meets the tolerance on the samples, but on some inputs it may "
            f"not: a near tie in the rounding of an activation can fall either way. {evidence}"
            f"{_CURE}"
        )
    usual, exact = (runs.answers(session(model, way)) for way in ("default", "exact sums"))
    if (overflow := max(runs.distances(usual, exact))) > tolerance:
        yield (
            f"On this processor onnxruntime answers up to {_percent(overflow)} differently, since "
            "its 16-bit sums of int8 products overflow. The compiled model has the exact sums, as "
            f"a processor with VNNI does. To compare the two, set {EXACT_SUMS} to 1 in the "
            "session, or quantise with reduce_range=True."
        )
    fused = max(runs.distances(exact or usual, reference))
    if fused > tolerance and not form.misses:
        yield (
            f"With its graph optimisations onnxruntime answers up to {_percent(fused)} "
            "differently, since its fused kernels round in another way. The compiled model follows "
            "the file as it is written. To compare the two, give the session ORT_DISABLE_ALL."
        )


@dataclass(frozen=True)
class _Runs:
    """Other sessions of onnxruntime, on the samples that the form was measured on."""

    source: OnnxSource
    form: Form
    settings: Settings

    def answers(self, runner: Any) -> list[Arrays]:
        """None of them if the session fails on a sample."""
        answers = [self.source.outputs_of(runner, trial.inputs) for trial in self.form.trials]
        return [revealed_arrays(x, self.settings) for x in answers if x] if all(answers) else []

    def distances(self, found: Sequence[Arrays], expected: Sequence[Arrays]) -> list[float]:
        """For each sample, the error of the worst column or the share of changed labels."""
        shares = []
        for trial, own, wanted in zip(self.form.trials, found, expected, strict=False):
            pair = replace(trial, found={name: own[name] for name in trial.found}, expected=wanted)
            accuracy = self.form.compiled.yardstick.accuracy([pair])
            shares.append(
                max([*(x.share for x in accuracy.columns.values()), *accuracy.changed.values()])
            )
        return shares or [0.0]

    def under_nudges(self) -> list[float]:
        model = self.source.split
        reference = self.answers(reference_session(model))
        seeds = range(min(math.ceil(_TIE_RUNS / len(self.form.trials)), _MOST_NUDGES))
        sessions = (reference_session(nudged(model, seed)) for seed in seeds)
        return [x for runner in sessions for x in self.distances(self.answers(runner), reference)]


def _miss(form: Form, evidence: str) -> str:
    if has_rounding(form.graph):
        cause = "a few near ties fall the other way under obliq"
    else:
        cause = "obliq leaves that noise out, since it could not imitate it closely"
        if (own := form.compiled.variant.accuracy) and own.misses():
            evidence += "Fixed point misses the tolerance too, so remove any extreme samples. "
    return (
        "On the calibration data the compiled model misses the quantised model. "
        f"{'. '.join(form.misses)}. That model rounds its activations, and {cause}. {evidence}"
        f"{_CURE}"
    )


def _percent(share: float) -> str:
    return f"{100 * share:.3g}%"
