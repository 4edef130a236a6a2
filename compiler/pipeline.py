"""From a graph to a plan whose error has been measured."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
from obliq.compiler.accuracy import Trial, Yardstick, differences, largest_errors, to_measure
from obliq.compiler.balancing import Balanced, balance
from obliq.compiler.calibration import Calibration, Sample, calibrate
from obliq.compiler.lowering import lower
from obliq.compiler.passes import simplify
from obliq.compiler.public_values import public_values
from obliq.compiler.settings import Settings
from obliq.compiler.small_inputs import Limits, Prober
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
# A margin for small inputs is worth no more bits than this.
_MOST_BITS_FOR_A_MARGIN = 15
# Past this many times the tolerance, scaling the columns is tried before more bits are.
_FAR_OFF = 4
# As a share of an output's largest magnitude.
_UNUSABLE = 0.05
_FEW_SAMPLES = 8

Ranges = Mapping[str, tuple[float, float]]


@dataclass(frozen=True)
class Compilation:
    variant: Variant
    # What the variant's errors were measured on, against the graph in floating point.
    trials: list[Trial]
    yardstick: Yardstick
    is_wrong_on_zeros: bool


@dataclass(frozen=True)
class _Attempt:
    variant: Variant
    trials: list[Trial]
    # As shares: the largest error of a column, the labels that changed, and the error that a
    # twentieth of an output's entries reach.
    worst: float = math.inf
    changed: float = math.inf
    common: float = math.inf
    limits: Limits = field(default_factory=lambda: Limits({}))


def compile_graph(
    graph: Graph,
    samples: Sequence[Sample],
    input_ranges: Ranges,
    settings: Settings,
    progress: Callable[[str], None] | None = None,
) -> Compilation:
    report = progress or (lambda step: None)
    report("Simplifying the graph")
    graph = simplify(graph)
    report("Calibrating")
    search = _Search(graph, samples, input_ranges, settings, report)
    best = search.best_attempt()
    if best.common > _UNUSABLE:
        raise UnsupportedModelError(
            "In 64-bit fixed point the model does not follow its float version on the calibration "
            "data: its values span too many orders of magnitude. Rescale its inputs or weights, "
            "or declare narrower input_ranges."
        )
    plan = replace(best.limits.applied_to(best.variant.plan), public_values=public_values(graph))
    variant = replace(best.variant, plan=plan)
    return Compilation(variant, best.trials, search.yardstick, best.limits.is_wrong_on_zeros)


class _Search:
    """Looks for the cheapest plan that meets the tolerance."""

    def __init__(
        self,
        graph: Graph,
        samples: Sequence[Sample],
        ranges: Ranges,
        settings: Settings,
        report: Callable[[str], None],
    ) -> None:
        self._graph, self._samples, self._ranges = graph, samples, ranges
        self._settings, self._report = settings, report
        self._calibration = calibrate(graph, samples, ranges)
        self.yardstick = Yardstick(graph, self._calibration, settings.tolerance)
        # A few samples miss the inputs on which a deep model errs most. Where bytes are cheap, a
        # margin makes up for that.
        is_cautious = settings.link == "lan" and len(samples) < _FEW_SAMPLES
        self._goal = settings.tolerance / (2 if is_cautious else 1)

    def best_attempt(self) -> _Attempt:
        first, *others = _PRECISIONS[self._settings.link]
        form, attempt = self._first_attempt(*first)
        attempts, met = [attempt], [attempt] if self._meets_goal(attempt) else []
        for precision, table_slack in others:
            if met and (not met[-1].limits.shortfall or precision > _MOST_BITS_FOR_A_MARGIN):
                break
            try:
                attempts.append(self._attempt(*form, precision, table_slack))
            except UnsupportedModelError:
                break
            met += attempts[-1:] if self._meets_goal(attempts[-1]) else []
        if met:
            return min(met, key=lambda attempt: attempt.limits.shortfall)
        # Judge by the common error first, so that a flipped tie buys no more bits.
        tolerance = self._settings.tolerance
        best = min(
            attempts,
            key=lambda x: (
                max(x.common, tolerance),
                x.changed,
                math.ceil(math.log2(max(min(x.worst, 1e9) / tolerance, 1))),
            ),
        )
        return self._probed(best) if best.trials and not self._meets_goal(best) else best

    def _first_attempt(
        self, precision: int, table_slack: int
    ) -> tuple[tuple[Balanced, Calibration], _Attempt]:
        """Decide whether the columns get scales of their own."""
        plain = Balanced(self._graph, {}, {}), self._calibration
        options, refusal = [], None
        try:
            options.append((plain, self._attempt(*plain, precision, table_slack)))
        except UnsupportedModelError as error:
            refusal = error
        is_near = options and options[0][1].worst <= _FAR_OFF * self._goal
        if not (is_near and not options[0][1].changed) and (
            balanced := balance(self._graph, self._calibration, self._ranges)
        ):
            self._report("Scaling the columns")
            samples = [balanced.scaled(sample) for sample in self._samples]
            form = balanced, calibrate(balanced.graph, samples, self._ranges)
            with suppress(UnsupportedModelError):
                options.append((form, self._attempt(*form, precision, table_slack)))
        if refusal and not options:
            raise refusal

        def badness(option: tuple[tuple[Balanced, Calibration], _Attempt]) -> float:
            """Scales narrow the ranges of small columns, so they must halve the error to pay."""
            form, attempt = option
            return (attempt.worst + attempt.changed) * (1 if form is plain else 2)

        return min(options, key=badness)

    def _meets_goal(self, attempt: _Attempt) -> bool:
        return attempt.worst <= self._goal and not attempt.changed

    def _attempt(
        self, form: Balanced, calibration: Calibration, precision: int, table_slack: int
    ) -> _Attempt:
        self._report(f"Choosing formats and tables for {precision} bits of precision")
        plan, weights = lower(form.graph, calibration, precision, self._settings, table_slack)
        attempt = self._measured(form.with_scales(plan), weights)
        return self._probed(attempt) if attempt.trials and self._meets_goal(attempt) else attempt

    def _measured(self, plan: Plan, weights: Weights) -> _Attempt:
        trials = []
        for inputs, expected in to_measure(self._calibration.references, plan):
            try:
                trials.append(Trial(inputs, simulate(plan, weights, inputs), expected))
            except RangeError:
                if self._samples:
                    return _Attempt(Variant(plan, weights, {}), [])
        accuracy = self.yardstick.accuracy(trials)
        return _Attempt(
            Variant(plan, weights, largest_errors(trials), accuracy if trials else None),
            trials,
            worst=max((error.share for error in accuracy.columns.values()), default=0.0),
            changed=max(accuracy.changed.values(), default=0.0),
            common=_common_error(trials),
        )

    def _probed(self, attempt: _Attempt) -> _Attempt:
        prober = Prober(self._graph, self._calibration, self.yardstick, attempt.variant)
        return replace(attempt, limits=prober.limits())


def _common_error(trials: Sequence[Trial]) -> float:
    shares = [0.0]
    for name in trials[0].found if trials else ():
        errors = np.array([differences(t.found[name], t.expected[name]) for t in trials])
        scale = max(float(np.abs(t.expected[name], dtype=np.float64).max()) for t in trials)
        shares.append(float(np.quantile(errors, 0.95, method="lower")) / (scale or 1.0))
    return max(shares)
