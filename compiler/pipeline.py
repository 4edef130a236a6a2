"""From a graph to a plan whose error has been measured."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from obliq.compiler.calibration import Sample, calibrate
from obliq.compiler.lowering import lower
from obliq.compiler.passes import simplify
from obliq.compiler.public_values import public_values
from obliq.compiler.settings import Settings
from obliq.errors import RangeError, UnsupportedModelError
from obliq.ir.graph import Graph
from obliq.plan import Link, Plan, Weights
from obliq.plan.simulator import simulate
from obliq.plan.variant import Variant

# Tried in turn: the bits kept below each value's typical magnitude, and how many fewer the tables
# of smooth functions keep, whose size grows with them.
_PRECISIONS: dict[Link, list[tuple[int, int]]] = {
    "lan": [(10, 0), (12, 0), (15, 0), (19, 0)],
    "wan": [(10, 0), (12, 2), (12, 0), (15, 0), (19, 0)],
}
# Errors are measured against each output's largest magnitude.
_UNUSABLE = 0.05
_MEASURED_SAMPLES = 64
_FEW_SAMPLES = 8


@dataclass(frozen=True)
class _Attempt:
    variant: Variant
    # Relative errors: the largest, and the one that a twentieth of an output's entries reach.
    worst: float
    common: float


def compile_graph(
    graph: Graph,
    samples: Sequence[Sample],
    input_ranges: Mapping[str, tuple[float, float]],
    settings: Settings,
    progress: Callable[[str], None] | None = None,
) -> Variant:
    link, report = settings.link, progress or (lambda step: None)
    report("Simplifying the graph")
    graph = simplify(graph)
    report("Calibrating")
    calibration = calibrate(graph, samples, input_ranges)
    references = calibration.references[:_MEASURED_SAMPLES]
    attempts: list[_Attempt] = []
    # A few samples miss the inputs on which a deep model errs most. Where bytes are cheap, a margin
    # makes up for that.
    tolerance = settings.tolerance
    goal = tolerance / 2 if link == "lan" and len(samples) < _FEW_SAMPLES else tolerance
    for precision, table_slack in _PRECISIONS[link]:
        report(f"Choosing formats and tables for {precision} bits of precision")
        try:
            plan, weights = lower(graph, calibration, precision, settings, table_slack)
        except UnsupportedModelError:
            if not attempts:
                raise
            break
        plan = replace(plan, public_values=public_values(graph))
        attempts.append(_measure(plan, weights, references, bool(samples)))
        if attempts[-1].worst <= goal:
            return attempts[-1].variant
    # No attempt met the goal. Judge by the common error, so that a flipped tie buys no more bits.
    best = min(
        attempts, key=lambda attempt: (max(attempt.common, tolerance), round(attempt.worst, 3))
    )
    if best.common > _UNUSABLE:
        raise UnsupportedModelError(
            "In 64-bit fixed point the model does not follow its float version on the calibration "
            "data: its values span too many orders of magnitude. Rescale its inputs or weights, "
            "or declare narrower input_ranges."
        )
    return best.variant


def _measure(
    plan: Plan, weights: Weights, references: Sequence[tuple[Sample, Sample]], given: bool
) -> _Attempt:
    pairs = []
    for inputs, expected in references:
        try:
            pairs.append((simulate(plan, weights, inputs), expected))
        except RangeError:
            if given:
                return _Attempt(Variant(plan, weights, {}), np.inf, np.inf)
    error, worst, common = {}, 0.0, 0.0
    for spec in plan.outputs if pairs else ():
        found, wanted = (
            np.array([pair[side][spec.name] for pair in pairs], float) for side in (0, 1)
        )
        differences = np.abs(found - wanted)
        scale = float(np.abs(wanted).max()) or 1.0
        error[spec.name] = float(differences.max())
        # The largest of very many errors is an outlier, and counts half.
        bulk = float(np.quantile(differences, 0.999, method="higher"))
        worst = max(worst, bulk / scale, error[spec.name] / scale / 2)
        common = max(common, float(np.quantile(differences, 0.95, method="lower")) / scale)
    return _Attempt(Variant(plan, weights, error), worst, common)
