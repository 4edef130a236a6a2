"""Measures a plan's outputs against the float model's, column by column."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from obliq.compiler.calibration import Calibration, Sample
from obliq.compiler.sizes import along, column_axes, entry_sizes
from obliq.ir.functions import Reals
from obliq.ir.graph import Graph, Node, before_layout
from obliq.plan import Plan
from obliq.plan.accuracy import Accuracy, ColumnError

# Simulating all samples may take this many entries of registers. Past that, a subset stands in.
_ENTRIES_TO_SIMULATE = 2**30
_FEWEST_MEASURED = 64
# A column below this share of the largest stands for 0, and is measured by the largest.
_DEAD_COLUMN = 2.0**-50

Reference = tuple[Sample, Sample]


@dataclass(frozen=True)
class Trial:
    inputs: Sample
    found: Sample
    expected: Sample


class Yardstick:
    """What each output's errors are measured against."""

    def __init__(self, graph: Graph, calibration: Calibration, tolerance: float) -> None:
        self.tolerance = tolerance
        self.samples = len(calibration.references)
        self._axes = {y.name: column_axes(graph, y.node.shape) for y in graph.outputs}
        nodes = {y.node for y in graph.outputs}
        by_node = {node: size for node, size in entry_sizes(graph, calibration) if node in nodes}
        # By the name of each output that holds no whole numbers.
        self.sizes: dict[str, Reals] = {}
        for y in graph.outputs:
            if not _holds_whole_numbers(y.node):
                seen = np.zeros(y.node.shape)
                for _, outputs in calibration.references:
                    np.maximum(seen, np.abs(outputs[y.name]), out=seen)
                top = seen.max() or 1.0
                self.sizes[y.name] = self._by_column(
                    y.name, np.maximum(seen, np.minimum(by_node[y.node], top))
                )

    def accuracy(self, trials: Sequence[Trial]) -> Accuracy:
        columns, changed = {}, {}
        for name, axes in self._axes.items() if trials else ():
            if name not in self.sizes:
                pairs = [trial.found[name] != trial.expected[name] for trial in trials]
                changed[name] = float(np.mean(pairs))
                continue
            shares = np.zeros(trials[0].found[name].shape)
            for trial in trials:
                np.maximum(shares, self._shares(name, trial), out=shares)
            place = np.unravel_index(shares.argmax(), shares.shape)
            columns[name] = ColumnError(float(shares.max()), int(place[axes[0]]) if axes else None)
        return Accuracy(self.tolerance, len(trials), self.samples, columns, changed)

    def _shares(self, name: str, trial: Trial) -> Reals:
        """An input beyond the samples may have larger outputs, and is then measured by those."""
        expected = np.nan_to_num(np.abs(trial.expected[name], dtype=np.float64), posinf=0)
        sizes = np.maximum(self.sizes[name], expected)
        return np.asarray(differences(trial.found[name], trial.expected[name]) / sizes)

    def _by_column(self, name: str, sizes: Reals) -> Reals:
        top = np.asarray(sizes.max() or 1.0)
        columns = top
        for axis in self._axes[name]:
            columns = np.minimum(columns, along(sizes, axis))
        return np.where(columns > top * _DEAD_COLUMN, columns, top)


def differences(found: NDArray[Any], expected: NDArray[Any]) -> Reals:
    """Entries where the float model has no number, as in a row masked throughout, are right."""
    with np.errstate(invalid="ignore"):
        distance = np.abs(found.astype(np.float64) - expected.astype(np.float64))
    return np.where(np.isnan(expected.astype(np.float64)), 0.0, distance)


def largest_errors(trials: Sequence[Trial]) -> dict[str, float]:
    return {
        name: max(float(differences(t.found[name], t.expected[name]).max()) for t in trials)
        for name in (trials[0].found if trials else ())
    }


def to_measure(references: Sequence[Reference], plan: Plan) -> list[Reference]:
    """All references, or where that is too slow a subset that spans their sizes."""
    entries = sum(register.size for register in plan.registers)
    count = max(_ENTRIES_TO_SIMULATE // entries, _FEWEST_MEASURED)
    if len(references) <= count:
        return list(references)
    sizes = np.array([_sizes_of({**inputs, **outputs}) for inputs, outputs in references])
    each = max((count - 2) // sizes.shape[1], 2)
    ranks = np.linspace(0, len(references) - 1, each).round().astype(int)
    picked = {0, 1, *np.argsort(sizes, axis=0, kind="stable")[ranks].ravel().tolist()}
    return [references[number] for number in sorted(picked)]


def _sizes_of(arrays: Mapping[str, NDArray[Any]]) -> list[float]:
    """For each array, its largest row and its smallest."""
    rows = [np.abs(np.atleast_1d(x), dtype=np.float64) for x in arrays.values()]
    norms = [x.reshape(len(x), -1).mean(1) for x in rows]
    return [float(end) for x in norms for end in (x.min(), x.max())]


def _holds_whole_numbers(node: Node) -> bool:
    source = before_layout(node)
    return source.kind != "float" or source.op == "cast"
