"""Holds a compiled model against the float model itself, and nothing of the converter."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache

import numpy as np
from obliq.compiler.accuracy import Trial, differences, largest_errors
from obliq.compiler.pipeline import Compilation
from obliq.compiler.settings import Settings
from obliq.errors import UnsupportedModelError
from obliq.frontend.revealed import revealed_arrays
from obliq.frontend.source import Source
from obliq.ir.evaluate import Array
from obliq.plan.encoding import Arrays
from obliq.plan.variant import Variant

# Relative to an output's largest value: what rounding in the float model itself explains.
FLOAT_NOISE, HALF_NOISE = 2e-3, 5e-2
# A faulty conversion shows on the first few samples. Later ones count towards the error.
_DECISIVE_SAMPLES = 2


def held_against(
    source: Source,
    compiled: Compilation,
    settings: Settings,
    has_samples: bool,
    slack: Mapping[str, float] = {},
) -> tuple[Variant | None, list[Trial]]:
    """The variant with its errors from the model's own library, or None if that cannot run it.

    Also returns the trials, with that library's answers. `slack` is the further error of each
    output that a quantised model's own rounding explains.

    Raises `UnsupportedModelError` where rounding does not explain a difference on a sample.
    """

    @cache
    def answer(reference: Callable[[Arrays], Arrays | None], number: int) -> Arrays | None:
        outputs = reference(compiled.trials[number].inputs)
        return None if outputs is None else revealed_arrays(outputs, settings)

    variant = compiled.variant
    rounding = {name: error + slack.get(name, 0.0) for name, error in variant.error.items()}
    references = [source.float_outputs, source.second_opinion]
    trials: list[Trial] = []
    for number, trial in enumerate(compiled.trials[:_DECISIVE_SAMPLES]):
        faults = []
        for reference in references:
            if (expected := answer(reference, number)) is None:
                continue
            faults.append(_unexplained(source, trial.found, expected, rounding))
            if not faults[-1]:
                references = [reference]
                break
        if faults and faults[-1] and has_samples:
            raise UnsupportedModelError(
                f"The compiled model's output {faults[0][0]!r} differs from the float model's on "
                "the example, by more than rounding explains. If the model is deterministic and "
                "the example is an ordinary input, this is a fault in obliq; please report it."
            )
    # The second opinion is too slow for all samples.
    count = None if references[0] == source.float_outputs else _DECISIVE_SAMPLES
    for number, trial in enumerate(compiled.trials[:count]):
        expected = answer(references[0], number)
        if expected and all(y.shape == expected[name].shape for name, y in trial.found.items()):
            trials.append(replace(trial, expected=expected))
    if not trials:
        return None if compiled.trials else variant, []
    if len(trials) < len(compiled.trials):
        answered = {id(trial.inputs) for trial in trials}
        trials += [trial for trial in compiled.trials if id(trial.inputs) not in answered]
    # A model in 16-bit floats is further from its own exact result than the tolerance is.
    accuracy = variant.accuracy if source.is_half else compiled.yardstick.accuracy(trials)
    return replace(variant, error=largest_errors(trials), accuracy=accuracy), trials


def _unexplained(
    source: Source, outputs: Arrays, expected: Arrays, rounding: Mapping[str, float]
) -> list[str]:
    """`rounding` is each output's distance from the converted graph in floats."""
    noise = HALF_NOISE if source.is_half else FLOAT_NOISE
    faulty = []
    for name, output in outputs.items():
        allowed = 2 * rounding.get(name, 0.0) + noise * largest(expected[name]) + 1e-6
        if output.dtype.kind != "f" and output.shape == expected[name].shape:
            # A near tie can fall either way, so only a wrong majority counts.
            is_faulty = np.mean(output != expected[name]) > 0.5 and not rounding.get(name)
        else:
            is_faulty = distance(output, expected[name]) > allowed
        if is_faulty:
            faulty.append(name)
    return faulty


def distance(output: Array, expected: Array) -> float:
    return float(differences(output, expected).max()) if output.shape == expected.shape else np.inf


def largest(array: Array) -> float:
    values = np.abs(array.astype(np.float64))
    return float(values.max(initial=0, where=np.isfinite(values)))
