"""From a decoder's graph to the plans with which it generates text."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from obliq.compiler.calibration import Calibration, InputRange, calibrate
from obliq.compiler.generation.entries import LOGITS, CutDecoder, Joined
from obliq.compiler.generation.passages import Passage, Replayer, spread
from obliq.compiler.generation.tokenwise import with_position_tables
from obliq.compiler.lowering import Entry, lower_entries
from obliq.compiler.lowering.context import MOST_TABLE_BITS
from obliq.compiler.lowering.parameters import Parameters
from obliq.compiler.passes import simplify
from obliq.compiler.public_values import public_values
from obliq.compiler.settings import Settings
from obliq.errors import AccuracyWarning, RangeError, UnsupportedModelError
from obliq.ir.evaluate import evaluate
from obliq.ir.graph import Graph
from obliq.plan.decoding import (
    CHUNK,
    MAX_GUMBEL,
    MAX_TEMPERATURE,
    NOISE,
    POSITIONS,
    PREFILL,
    STEP,
)
from obliq.plan.variant import Variant

_PRECISIONS = (10, 11, 12, 14, 16, MOST_TABLE_BITS)
# The tolerance is a share of this span of logits. A token that lies so far below the best is never
# drawn. The default tolerance thus allows an error of 0.1.
LOGIT_SPAN = 20
# In logits. Past the first, the conversion is wrong. Past the second, the choices are.
_FLOAT_NOISE, _UNUSABLE = 0.02, 1.0
# Each further pair of plans has this many times the context, and is left out if the last is near.
_SHORTEST_CONTEXT, _CONTEXT_GROWTH = 64, 4
# The longest passage and these many others are measured in the simulator.
_SHORT_MEASURED = 3


def capacities_for(tokens: int) -> list[int]:
    """The rows of the cache in each pair of plans. A chunk's padding takes rows too."""
    largest, capacities = tokens + -tokens % CHUNK + CHUNK, []
    context = _SHORTEST_CONTEXT
    while 1.5 * (context + CHUNK) <= largest:
        capacities.append(context + CHUNK)
        context *= _CONTEXT_GROWTH
    return [*capacities, largest]


def compile_decoder(
    cut: Graph,
    passages: Sequence[Passage],
    tokens: int,
    settings: Settings,
    report: Callable[[str], None],
) -> list[Variant]:
    """`cut` is described in `entries.py`. The longest passage comes first, with all `tokens`."""
    report("Simplifying the graph")
    decoder = CutDecoder(with_position_tables(simplify(cut), tokens))
    capacities = capacities_for(tokens)
    report("Calibrating")
    whole = decoder.joined(CHUNK, capacities[-1])
    samples = [sample for passage in passages for sample in passage.chunks(capacities[-1])]
    known = calibrate(whole.graph, samples, {POSITIONS: (0, tokens - 1)}, keeps_outputs=False)
    reach = MAX_GUMBEL * MAX_TEMPERATURE
    known = replace(known, inputs={**known.inputs, NOISE: InputRange(-reach, reach)})
    measured = passages[: 1 + _SHORT_MEASURED]
    _check_against_library(whole, decoder.joined(1, capacities[-1]), measured, capacities[-1])

    entries = [x for capacity in capacities for x in _entries(decoder, capacity, whole, known)]
    variants = _most_fitting(entries, measured, settings, report)
    listed = public_values(decoder.graph)
    return [replace(x, plan=replace(x.plan, public_values=listed)) for x in variants]


def _entries(decoder: CutDecoder, capacity: int, whole: Joined, known: Calibration) -> list[Entry]:
    one, chunk = decoder.joined(1, capacity), decoder.joined(CHUNK, capacity)
    step, prefill = one.step(), chunk.prefill()
    return [
        Entry(step, one.calibrated_as(whole, known, step), STEP, runs=CHUNK),
        Entry(prefill, chunk.calibrated_as(whole, known, prefill), PREFILL),
    ]


def _check_against_library(
    chunk: Joined, step: Joined, passages: Sequence[Passage], capacity: int
) -> None:
    """Both graphs go on from the library's own cache, and must arrive at its last logits."""
    for passage in passages:
        for joined, rows in ((chunk, CHUNK), (step, 1)):
            start = max(len(passage.ids) - rows, 0)
            outputs = evaluate(joined.graph, passage.sample(start, rows, capacity))
            found = outputs[LOGITS][len(passage.ids) - start - 1]
            if not spread(found, passage.logits[-1]) <= _FLOAT_NOISE:
                raise UnsupportedModelError(
                    f"After {len(passage.ids)} tokens the model gives other logits than plain "
                    "causal attention does, so it masks or weights its scores in a way of its own. "
                    "Compile it for fewer tokens, or choose another model."
                )


def _most_fitting(
    entries: Sequence[Entry],
    passages: Sequence[Passage],
    settings: Settings,
    report: Callable[[str], None],
) -> list[Variant]:
    """Take the least precision that meets the tolerance, or else the one that comes nearest."""
    goal, parameters = settings.tolerance * LOGIT_SPAN, Parameters()
    best, least, refusal = list[Variant](), math.inf, ""
    precisions = iter(_PRECISIONS)
    precision = next(precisions, None)
    while precision is not None:
        report(f"Choosing formats and tables for {precision} bits of precision")
        error = math.inf
        try:
            lowered, weights = lower_entries(entries, precision, settings, parameters=parameters)
            plans, scores = zip(*lowered, strict=True)
            replayer = Replayer(plans, scores, weights)
            error = float(np.max([e for passage in passages for e in replayer.errors(passage)]))
        except UnsupportedModelError as failure:
            refusal = str(failure)
            break
        except RangeError as failure:
            refusal = f"Fixed point cannot follow the model on a sample. {failure}"
        if error < least:
            best, least = [Variant(plan, weights, {LOGITS: error}) for plan in plans], error
        if error <= goal:
            return best
        parameters.keep_only(best[0].weights if best else [])
        # Each further bit halves the error at the most.
        wanted = precision + (math.log2(error / goal) if error < _UNUSABLE else 2)
        precision = next((x for x in precisions if x >= min(wanted, _PRECISIONS[-1])), None)
    if least > _UNUSABLE:
        raise UnsupportedModelError(
            refusal
            or f"In fixed point the model's logits err by {least:.2g}. Choose another model."
        )
    warnings.warn(
        f"On the calibration texts the logits of likely tokens err by up to {least:.2g}, where the "
        f"tolerance allows {goal:.2g}. A token within that of the best may be chosen in its place.",
        AccuracyWarning,
        stacklevel=6,
    )
    return best
