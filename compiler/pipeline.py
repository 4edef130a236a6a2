"""From a graph to a plan whose error has been measured."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from obliq.compiler.accuracy import Trial, Yardstick, differences, largest_errors, to_measure
from obliq.compiler.balancing import Balanced, balance
from obliq.compiler.calibration import Calibration, Sample, calibrate
from obliq.compiler.lowering import lower
from obliq.compiler.lowering.context import MOST_TABLE_BITS
from obliq.compiler.lowering.noise import Noise
from obliq.compiler.lowering.parameters import Parameters
from obliq.compiler.passes import simplify
from obliq.compiler.public_values import public_values
from obliq.compiler.settings import Settings
from obliq.compiler.small_inputs import Limits, Prober, amplified_inputs
from obliq.errors import RangeError, UnsupportedModelError
from obliq.ir.formulas import quantizes_inexact_values
from obliq.ir.graph import Graph
from obliq.plan import Link, Plan, Weights
from obliq.plan.encoding import encode_inputs
from obliq.plan.simulator import first_failed_check, simulate_each
from obliq.plan.variant import Variant

# Tried in turn: the bits kept below each value's typical magnitude, and how many fewer the tables
# of smooth functions keep, whose size grows with them.
_PRECISIONS: dict[Link, list[tuple[int, int]]] = {
    "lan": [(10, 0), (12, 0), (15, 0), (MOST_TABLE_BITS, 0)],
    "wan": [(10, 0), (11, 1), (12, 0), (15, 0), (MOST_TABLE_BITS, 0)],
}
# An activation that errs by 2^-p of a level is quantised to the wrong level about once in 2^p.
# Samples seldom show that, so such a model starts with float32's digits, and gets fewer only if
# those do not fit. The pairs are as above.
_PRECISIONS_TO_QUANTIZE = ((24, 0), (24, 2), (24, 5), (MOST_TABLE_BITS, 0))
# A margin for small inputs is worth no more bits than this.
_MOST_BITS_FOR_A_MARGIN = 15
# Past this many times the tolerance, scaling the columns is tried before more bits are.
_FAR_OFF = 4
# As a share of an output's largest magnitude.
_UNUSABLE = 0.05
_FEW_SAMPLES = 8
_TOO_WIDE = (
    "In 64-bit fixed point the model does not follow its float version on the calibration data: "
    "its values span too many orders of magnitude. Rescale its inputs or weights, or declare "
    "narrower input_ranges."
)
_FAILED_SAMPLE = (
    "Fixed point cannot resolve one of the calibration samples. {cause}. Leave that sample out, or "
    "give that layer a larger epsilon."
)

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
    # None where the graph could not be lowered.
    variant: Variant | None = None
    trials: list[Trial] = field(default_factory=list)
    # As shares: the largest error of a column, the labels that changed, and the error that a
    # twentieth of an output's entries reach.
    worst: float = math.inf
    changed: float = math.inf
    common: float = math.inf
    limits: Limits = field(default_factory=lambda: Limits({}))
    # What the user is told if this is the best attempt, and is still unusable.
    refusal: str = _TOO_WIDE

    @property
    def badness(self) -> float:
        return self.worst + self.changed


class _Form(NamedTuple):
    balanced: Balanced
    calibration: Calibration


def compile_graph(
    graph: Graph,
    samples: Sequence[Sample],
    input_ranges: Ranges,
    settings: Settings,
    progress: Callable[[str], None] | None = None,
    parameters: Parameters | None = None,
    least_precision: int = 0,
) -> Compilation:
    """Plans that are compiled with the same `parameters` share their weights where they can."""
    parameters = parameters or Parameters()
    report = progress or (lambda step: None)
    report("Simplifying the graph")
    graph = simplify(graph)
    report("Calibrating")
    search = _Search(graph, samples, input_ranges, settings, report, parameters, least_precision)
    best = search.best_attempt()
    assert best.variant is not None
    plan = replace(best.limits.applied_to(best.variant.plan), public_values=public_values(graph))
    variant = replace(best.variant, plan=plan)
    parameters.settle(plan, variant.weights)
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
        parameters: Parameters,
        least_precision: int,
    ) -> None:
        self._graph, self._samples, self._ranges = graph, samples, ranges
        self._settings, self._report, self._parameters = settings, report, parameters
        self._precisions = [x for x in _PRECISIONS[settings.link] if x[0] >= least_precision]
        self._calibration = calibrate(graph, samples, ranges)
        self.yardstick = Yardstick(graph, self._calibration, settings.tolerance)
        # A few samples miss the inputs on which a deep model errs most. Where bytes are cheap, a
        # margin makes up for that.
        is_cautious = settings.link == "lan" and len(samples) < _FEW_SAMPLES
        self._goal = settings.tolerance / (2 if is_cautious else 1)

    def best_attempt(self) -> _Attempt:
        plain = _Form(Balanced(self._graph, {}, {}), self._calibration)
        if quantizes_inexact_values(self._graph):
            return self._chosen([self._best_before_quantizing(plain)])
        start = self._start(plain)
        climbs, first = [[start]], self._precisions[0]
        if start.worst <= _FAR_OFF * self._goal and not start.changed:
            self._climb(plain, climbs[0])
        if not any(map(self._meets_goal, climbs[0])) and (scaled := self._scaled()):
            climbs.append([self._attempt(scaled, *first)])
            # Scales narrow the ranges of small columns, so they must halve the error to pay.
            is_better = 2 * climbs[1][0].badness <= start.badness
            for form, climb in [(plain, climbs[0]), (scaled, climbs[1])][:: -1 if is_better else 1]:
                if any(map(self._meets_goal, self._climb(form, climb))):
                    break
        else:
            self._climb(plain, climbs[0])
        return self._chosen([attempt for climb in climbs for attempt in climb])

    def _start(self, form: _Form) -> _Attempt:
        """Begin with fewer bits than were asked for, if so many do not fit."""
        attempt = self._attempt(form, *self._precisions[0])
        while attempt.variant is None and self._precisions != _PRECISIONS[self._settings.link]:
            self._precisions = _PRECISIONS[self._settings.link][-len(self._precisions) - 1 :]
            attempt = self._attempt(form, *self._precisions[0])
        return attempt

    def _best_before_quantizing(self, plain: _Form) -> _Attempt:
        """A flipped rounding spoils a few samples. If most miss, a column may be too small."""
        attempt = self._finest(plain)
        if self._median_error(attempt) <= self._goal or not (scaled := self._scaled()):
            return attempt
        other = self._finest(scaled)
        return other if 2 * self._median_error(other) < self._median_error(attempt) else attempt

    def _median_error(self, attempt: _Attempt) -> float:
        each = (self.yardstick.accuracy([trial]).columns.values() for trial in attempt.trials)
        errors = [max((error.share for error in columns), default=0.0) for columns in each]
        return float(np.median(errors or [math.inf]))

    def _finest(self, form: _Form) -> _Attempt:
        for precision, table_slack in _PRECISIONS_TO_QUANTIZE:
            attempt = self._attempt(form, precision, table_slack)
            if attempt.trials:
                break
        return attempt

    def _scaled(self) -> _Form | None:
        balanced = balance(self._graph, self._calibration, () if self._samples else self._ranges)
        if balanced is None:
            return None
        self._report("Scaling the columns")
        samples = [balanced.scaled(sample) for sample in self._samples]
        return _Form(balanced, calibrate(balanced.graph, samples, self._ranges))

    def _climb(self, form: _Form, attempts: list[_Attempt]) -> list[_Attempt]:
        """Add attempts with more bits, until one is good enough or the bits no longer fit."""
        for precision, table_slack in self._precisions[len(attempts) :]:
            met = [attempt.limits.shortfall for attempt in attempts if self._meets_goal(attempt)]
            is_done = met and (0 in met or precision > _MOST_BITS_FOR_A_MARGIN)
            if is_done or attempts[-1].variant is None:
                break
            attempts.append(self._attempt(form, precision, table_slack))
        return attempts

    def _chosen(self, attempts: list[_Attempt]) -> _Attempt:
        if met := [attempt for attempt in attempts if self._meets_goal(attempt)]:
            return min(met, key=lambda attempt: attempt.limits.shortfall)
        tolerance = self._settings.tolerance

        def rank(attempt: _Attempt) -> tuple[float, float, int]:
            """Judge by the common error first, so that a flipped tie buys no more bits."""
            doublings = math.log2(min(max(attempt.worst / tolerance, 1), 2**64))
            return max(attempt.common, tolerance), attempt.changed, math.ceil(doublings)

        best = min(attempts, key=rank)
        if best.common > _UNUSABLE:
            raise UnsupportedModelError(best.refusal)
        return self._probed(best)

    def _meets_goal(self, attempt: _Attempt) -> bool:
        return attempt.worst <= self._goal and not attempt.changed

    def _attempt(self, form: _Form, precision: int, table_slack: int) -> _Attempt:
        self._report(f"Choosing formats and tables for {precision} bits of precision")
        balanced, calibration = form
        try:
            plan, weights = lower(
                balanced.graph,
                calibration,
                precision,
                self._settings,
                table_slack,
                parameters=self._parameters,
            )
        except UnsupportedModelError as error:
            return _Attempt(refusal=str(error))
        attempt = self._measured(balanced.with_scales(plan), weights)
        if not self._meets_goal(attempt):
            return attempt
        attempt = self._probed(attempt)
        if not amplified_inputs(self._graph):
            return attempt
        # The flattest sample may have been right by luck, and the range check lets its like pass.
        noise = Noise(balanced.graph, calibration, precision, self._settings.tolerance)
        is_lucky = noise.in_flattest_row() > _FAR_OFF * noise.tolerance
        limits = attempt.limits
        return replace(attempt, limits=replace(limits, shortfall=limits.shortfall + is_lucky))

    def _measured(self, plan: Plan, weights: Weights) -> _Attempt:
        trials, references = [], to_measure(self._calibration.references, plan)
        results = simulate_each(plan, weights, [inputs for inputs, _ in references])
        for (inputs, expected), found in zip(references, results, strict=True):
            if not isinstance(found, RangeError):
                trials.append(Trial(inputs, found, expected))
            elif self._samples:
                cause = first_failed_check(plan, weights, encode_inputs(plan, inputs)) or found
                refusal = _FAILED_SAMPLE.format(cause=str(cause).partition(". ")[0])
                return _Attempt(Variant(plan, weights, {}), refusal=refusal)
        accuracy = self.yardstick.accuracy(trials)
        return _Attempt(
            Variant(plan, weights, largest_errors(trials), accuracy if trials else None),
            trials,
            worst=max((error.share for error in accuracy.columns.values()), default=0.0),
            changed=max(accuracy.changed.values(), default=0.0),
            common=_common_error(trials),
        )

    def _probed(self, attempt: _Attempt) -> _Attempt:
        if attempt.variant is None or not attempt.trials:
            return attempt
        prober = Prober(self._graph, self._calibration, self.yardstick, attempt.variant)
        return replace(attempt, limits=prober.limits())


def _common_error(trials: Sequence[Trial]) -> float:
    shares = [0.0]
    for name in trials[0].found if trials else ():
        errors = np.array([differences(t.found[name], t.expected[name]) for t in trials])
        scale = max(float(np.abs(t.expected[name], dtype=np.float64).max()) for t in trials)
        shares.append(float(np.quantile(errors, 0.95, method="lower")) / (scale or 1.0))
    return max(shares)
