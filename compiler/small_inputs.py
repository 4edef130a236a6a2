"""Finds how far below its samples an input may lie before the answer goes wrong.

Rounding errors do not shrink with the input. Most models shrink with it, and keep their absolute
error. One that normalises, divides or takes a step amplifies that error instead.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

import numpy as np
from numpy.typing import NDArray
from obliq.compiler.accuracy import Trial, Yardstick
from obliq.compiler.calibration import Calibration, Sample, blank_sample, exponent_above
from obliq.compiler.sizes import column_axes
from obliq.errors import InputError, RangeError
from obliq.ir.evaluate import evaluate
from obliq.ir.formulas import STEPS, lossless_nodes
from obliq.ir.functions import FUNCTIONS
from obliq.ir.graph import Graph, Node
from obliq.plan import InputSpec, LeastSize, Plan
from obliq.plan.encoding import column_exponents
from obliq.plan.simulator import simulate
from obliq.plan.variant import Variant

# The samples are halved this many times, in turn.
_HALVINGS = (1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 30)
# A plan with more entries in its registers is too slow to simulate so often.
_LARGE_PLAN = 2**24
_HALVINGS_FOR_LARGE_PLANS = (2, 4, 8, 16, 30)
# A shrunken sample is wrong past this many times the tolerance, or with this share of labels more.
_SLACK, _MORE_CHANGES = 2, 0.1
# More bits are worth their cost until inputs may be this many halvings below the samples.
_WANTED_HALVINGS = 4


@dataclass(frozen=True)
class Limits:
    least: dict[str, LeastSize]
    # Of the margins that a model should have, how many this plan lacks. More bits may give them.
    shortfall: int = 0
    is_wrong_on_zeros: bool = False

    def applied_to(self, plan: Plan) -> Plan:
        inputs = tuple(replace(spec, least=self.least.get(spec.name)) for spec in plan.inputs)
        return replace(plan, inputs=inputs) if self.least else plan


def amplified_inputs(graph: Graph) -> list[str]:
    """The float inputs that reach a step which can amplify rounding errors."""
    lossless, nodes = lossless_nodes(graph), graph.nodes()
    reaching: set[Node] = set()
    for node in reversed(nodes):
        is_power = node.op == "function" and FUNCTIONS[node.attributes["name"]].power is not None
        is_step = node.op in STEPS and node not in lossless
        if node in reaching or is_power or is_step or node.op == "normalize":
            reaching.update(x for x in node.inputs if x.kind == "float")
    return [node.attributes["name"] for node in graph.inputs if node in reaching]


class Prober:
    """Runs one plan on shrunken samples."""

    def __init__(
        self, graph: Graph, calibration: Calibration, yardstick: Yardstick, variant: Variant
    ) -> None:
        assert variant.accuracy is not None
        self._graph, self._yardstick, self._accuracy = graph, yardstick, variant.accuracy
        self._plan = plan = variant.plan
        self._weights = variant.weights
        self._specs = {spec.name: spec for spec in plan.inputs}
        self._samples = [inputs for inputs, _ in calibration.references]
        self._blank = blank_sample(graph, self._samples[0], calibration.inputs)
        self._is_large = sum(register.size for register in plan.registers) > _LARGE_PLAN

    def limits(self) -> Limits:
        names = [
            name
            for name in amplified_inputs(self._graph)
            if self._specs[name].low <= 0 <= self._specs[name].high
            and any(sample[name].any() for sample in self._samples)
        ]
        least: dict[str, LeastSize] = {}
        shortfall = 0
        for group in [[name] for name in names] + [names] * (len(names) > 1):
            if len(group) > 1 and least:
                continue  # A limit on one of them covers their shrinking together.
            usual = self._usual_sample(group[0])
            halvings, needs_limit = self._halvings_that_hold(usual, group)
            shortfall += max(_WANTED_HALVINGS - halvings, 0)
            least |= {name: self._least(usual, name, halvings) for name in group if needs_limit}
        on_zeros = self._verdict(self._blank) if names and self._blank else True
        return Limits(least, shortfall + (on_zeros is False), on_zeros is False)

    def _usual_sample(self, name: str) -> Sample:
        filled = [sample for sample in self._samples if sample[name].any()]
        return sorted(filled, key=lambda sample: np.abs(sample[name]).max())[len(filled) // 2]

    def _halvings_that_hold(
        self, sample: Sample, names: Sequence[str], part: NDArray[np.int64] | int = 1
    ) -> tuple[int, bool]:
        """How often the sample may be halved, and whether a smaller one could be silently wrong.

        Only the entries where `part` is 1 are halved.
        """
        steps = _HALVINGS_FOR_LARGE_PLANS if self._is_large else _HALVINGS
        verdicts: list[bool | None] = []
        for halvings in steps:
            shrunken = {name: np.ldexp(sample[name], -halvings * part) for name in names}
            verdicts.append(self._verdict(sample | shrunken))
            # An answer below a refusal means that a row was rounded to zeros, and passed for them.
            is_past_a_refusal = None in verdicts and verdicts[-1] is not None
            if is_past_a_refusal or verdicts.count(False) == 2:
                break
        needs_limit = is_past_a_refusal or verdicts[-1] is False
        # One wrong answer between right ones is a near tie, and not amplified noise.
        held = (
            len(list(takewhile(bool, verdicts))) if needs_limit or None in verdicts else len(steps)
        )
        return steps[held - 1] if held else 0, needs_limit

    def _least(self, sample: Sample, name: str, halvings: int) -> LeastSize:
        """A row is the smallest part that goes wrong when it alone is tiny."""
        spec = self._specs[name]
        axes = column_axes(self._graph, spec.shape)
        for axis in axes if len(axes) > 1 else ():
            part = np.zeros(spec.shape, np.int64)
            np.moveaxis(part, axis, -1)[(0,) * (part.ndim - 1)] = 1
            if self._halvings_that_hold(sample, [name], part)[1]:
                axes = [axis]
                break
        usual = np.median(_row_sizes(spec, sample[name], axes))
        smallest = min(_row_sizes(spec, x[name], axes).min(initial=math.inf) for x in self._samples)
        size = min(math.ldexp(usual, -halvings), smallest / 2)
        return LeastSize(tuple(sorted(axes)), 2.0 ** (exponent_above(size) - 1))

    def _verdict(self, sample: Sample) -> bool | None:
        """Whether the plan's answer is right. None if it gives none, or the float model doesn't."""
        try:
            with np.errstate(all="ignore"):
                expected = evaluate(self._graph, sample)
            found = simulate(self._plan, self._weights, sample)
        except (InputError, RangeError):
            return None
        usual, own = self._accuracy, self._yardstick.accuracy([Trial(sample, found, expected)])
        return all(
            error.share <= _SLACK * max(usual.tolerance, usual.columns[name].share)
            for name, error in own.columns.items()
        ) and all(share <= usual.changed[x] + _MORE_CHANGES for x, share in own.changed.items())


def _row_sizes(spec: InputSpec, array: NDArray[Any], axes: Sequence[int]) -> NDArray[np.float64]:
    """The largest scaled entry of each row that is not all 0."""
    sizes = np.ldexp(np.abs(array, dtype=np.float64), column_exponents(spec)).max(tuple(axes))
    return np.asarray(sizes[sizes > 0])
