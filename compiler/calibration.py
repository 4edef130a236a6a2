"""What the float model's values look like on sample inputs.

Calibration sets precision, and the limits of range checks. It never stands in for a proof: a
value that leaves what it saw is either still right or caught.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from obliq.compiler.key_samples import joined_rows, with_extreme_keys, with_ordinary_keys
from obliq.compiler.zero_rows import may_hold_zero_rows
from obliq.errors import InputError
from obliq.ir.evaluate import DTYPES, evaluate
from obliq.ir.graph import Graph, Node
from obliq.ir.keys import MAX_INTEGER_KEY, is_join

Sample = dict[str, NDArray[Any]]

# Without a declared range, an input may be this many times the largest sample.
_INPUT_MARGIN = 4
# Stands in for the samples of an input that has none, or only zeros.
_ORDINARY_INPUT = 4.0
# Fewer samples than this are joined by made-up ones, so that luck does not set the limits.
_ENOUGH_SAMPLES = 4
_LAYOUT_OPS = frozenset({"reshape", "transpose", "broadcast"})


def exponent_above(value: float) -> int:
    """The least e with value <= 2**e."""
    mantissa, exponent = math.frexp(max(value, 2.0**-200))
    return exponent - 1 if mantissa == 0.5 else exponent


@dataclass(frozen=True)
class Seen:
    """The magnitudes that calibration saw of one tensor. All are positive, even for only zeros."""

    smallest: float
    # A tenth of the values that are not 0 lie below this.
    small: float
    typical: float
    largest: float
    has_zero: bool = False

    @property
    def fine(self) -> float:
        """The typical value, or less where the values span many orders of magnitude."""
        return min(self.typical, max(16 * self.small, self.typical / 2**24))

    @staticmethod
    def assumed(magnitude: float) -> Seen:
        magnitude = magnitude or 1.0
        return Seen(magnitude / 16, magnitude / 16, magnitude / 4, magnitude)


class Columns(NamedTuple):
    """For each place along an axis: the largest magnitude, and how many entries were not 0."""

    largest: NDArray[np.float64]
    entries: NDArray[np.int64]

    @staticmethod
    def of(sizes: NDArray[Any], axis: int = -1) -> Columns:
        rows = np.moveaxis(np.atleast_1d(sizes), axis, -1)
        rows = rows.reshape(-1, rows.shape[-1])
        largest = rows.max(0).astype(np.float64)
        largest[~np.isfinite(largest)] = 0
        is_full = bool(rows.all())
        entries = np.full(len(largest), len(rows)) if is_full else np.count_nonzero(rows, 0)
        return Columns(largest, entries)

    def joined(self, other: Columns) -> Columns:
        return Columns(np.maximum(self.largest, other.largest), self.entries + other.entries)


class InputRange(NamedTuple):
    low: float
    high: float
    is_id: bool = False


@dataclass(frozen=True)
class Calibration:
    inputs: Mapping[str, InputRange]
    values: Mapping[Node, Seen]
    columns: Mapping[Node, Columns]
    # For each `normalize` node, of the root mean squares of its rows.
    deviations: Mapping[Node, Seen]
    # Inputs with the float model's outputs, to measure the error on.
    references: Sequence[tuple[Sample, Sample]]
    # By the graph's structure, these may hold a row of zeros.
    zero_rows: Set[Node]


class _Tally:
    def __init__(self) -> None:
        self.smallest, self.largest, self.has_zero = math.inf, 0.0, False
        self.scales: dict[bool, list[tuple[float, float]]] = {True: [], False: []}
        self.columns: dict[bool, Columns] = {}

    def add(self, values: NDArray[Any], *, given: bool) -> None:
        sizes = np.abs(values.astype(np.float32, copy=False)).reshape(-1)
        usable, smallest, largest = sizes, float(sizes.min()), float(sizes.max())
        if not 0 < smallest <= largest < math.inf:
            usable = sizes[(sizes > 0) & (sizes < math.inf)]
            smallest, largest = float(usable.min(initial=math.inf)), float(usable.max(initial=0))
            self.has_zero |= given and not sizes.all()
        if usable.size:
            self.smallest, self.largest = min(self.smallest, smallest), max(self.largest, largest)
            scaled, spaced = usable / largest, usable[:: usable.size // 2048 | 1]
            tenth = int(0.1 * (spaced.size - 1))
            small = float(np.partition(spaced, tenth)[tenth])
            typical = largest * math.sqrt(float(scaled @ scaled) / usable.size)
            self.scales[given].append((small, typical))
            columns, before = Columns.of(sizes.reshape(values.shape)), self.columns.get(given)
            self.columns[given] = before.joined(columns) if before else columns

    def seen(self) -> Seen:
        scales = self.scales[True] or self.scales[False]
        if not scales:
            return Seen(1.0, 1.0, 1.0, 1.0, self.has_zero)
        small, typical = np.quantile(scales, 0.25, axis=0).tolist()
        return Seen(self.smallest, small, typical, self.largest, self.has_zero)


def calibrate(
    graph: Graph,
    samples: Sequence[Sample],
    declared: Mapping[str, tuple[float, float]],
    *,
    keeps_outputs: bool = True,
) -> Calibration:
    """Without `keeps_outputs`, the references have none. That is for outputs that are large."""
    ranges = _input_ranges(graph, samples, declared)
    values: dict[Node, _Tally] = defaultdict(_Tally)
    deviations: dict[Node, _Tally] = defaultdict(_Tally)
    normalisers: dict[Node, list[Node]] = defaultdict(list)
    for node in graph.nodes():
        if node.op == "normalize":
            normalisers[node.inputs[0]].append(node)

    def observe_rows(node: Node, value: NDArray[Any], given: bool = False) -> None:
        for reader in normalisers.get(node, ()):
            rows = value - value.mean(-1, keepdims=True) if reader.attributes["center"] else value
            deviations[reader].add(np.sqrt(np.square(rows, dtype=float).mean(-1)), given=given)
            deviations[reader].has_zero |= not rows.any(-1).all()

    def run(
        sample: Sample, given: bool, forced: Mapping[Node, NDArray[Any]] | None = None
    ) -> Sample:
        def observe(node: Node, value: NDArray[Any]) -> None:
            values[node].add(value, given=given)
            observe_rows(node, value, given)

        with np.errstate(all="ignore"):
            return evaluate(graph, sample, observe, forced)

    made_up = _made_up_samples(graph, samples, declared, ranges)
    keyed = with_ordinary_keys(graph, samples or made_up)
    references = []
    for sample in [*samples, *keyed]:
        outputs = run(sample, True)
        _require_finite(outputs)
        references.append((sample, outputs if keeps_outputs else {}))
    for sample in [*made_up, *with_extreme_keys(graph, samples or made_up)]:
        try:
            outputs = run(sample, False)
        except InputError:
            if samples:
                continue  # ids that were computed from it left their table
            raise
        if not samples and all(np.isfinite(x.astype(np.float64)).all() for x in outputs.values()):
            references.append((sample, outputs))
    for rows in joined_rows(graph):
        with suppress(InputError):
            run((samples or made_up)[0], False, rows)
    if normalisers and (blank := blank_sample(graph, (samples or made_up)[0], ranges)):
        with np.errstate(all="ignore"), suppress(InputError):
            evaluate(graph, blank, observe_rows)
    zero_rows = may_hold_zero_rows(graph)
    for node in zero_rows & normalisers.keys():
        for reader in normalisers[node]:
            deviations[reader].has_zero = True
    for node, tally in values.items():
        if node.op == "read":  # Another index may reach any entry, however few were read.
            array = node.inputs[0]
            whole = values.get(array) or _Tally()
            if array.op == "constant":
                whole.add(array.attributes["value"], given=False)
            tally.largest = max(tally.largest, whole.largest)
        elif node.op == "forest":  # Likewise, another row may reach any leaf.
            tally.largest = max(tally.largest, node.attributes["forest"].reach)
    return Calibration(
        ranges,
        {node: tally.seen() for node, tally in values.items()},
        {node: t.columns[max(t.columns)] for node, t in values.items() if t.columns},
        {node: tally.seen() for node, tally in deviations.items()},
        references,
        zero_rows,
    )


def _require_finite(outputs: Sample) -> None:
    for name, output in outputs.items():
        if not np.isfinite(output.astype(np.float64)).all():
            raise InputError(
                f"On a sample the float model's output {name!r} holds NaN or infinity, which "
                "fixed point cannot express. Calibrate on inputs that give finite outputs."
            )


def blank_sample(graph: Graph, like: Sample, ranges: Mapping[str, InputRange]) -> Sample | None:
    """The sample with zeros for its floats, if it has any that may be 0."""
    names = [node.attributes["name"] for node in graph.inputs if node.kind == "float"]
    zeros = {x: np.zeros_like(like[x]) for x in names if ranges[x].low <= 0 <= ranges[x].high}
    return like | zeros if zeros else None


def _table_rows(graph: Graph) -> dict[Node, int]:
    """For each input that is used as ids, the rows of its smallest table."""
    rows: dict[Node, int] = {}
    for node in graph.nodes():
        if node.op == "gather":
            table, ids = node.inputs
            while ids.op in _LAYOUT_OPS:
                ids = ids.inputs[0]
            rows[ids] = min(rows.get(ids, table.shape[0]), table.shape[0])
    return rows


def _largest_keys(graph: Graph) -> dict[Node, float]:
    """For each node whose integers are looked up, the size of the table's largest key."""
    sizes: dict[Node, float] = {}
    for node in filter(is_join, graph.nodes()):
        keys, wanted = node.inputs[0].attributes["value"], node.inputs[2]
        while wanted.op in _LAYOUT_OPS | {"slice", "take"}:
            wanted = wanted.inputs[0]
        sizes[wanted] = max(sizes.get(wanted, 0), -float(keys.min()), float(keys.max()))
    return sizes


def _axis_lengths(graph: Graph, through: frozenset[str]) -> dict[Node, list[int]]:
    """For each node that reaches a secret index through these ops, the lengths of those axes."""
    lengths: dict[Node, list[int]] = defaultdict(list)
    for node in graph.nodes():
        if node.op == "position":
            ids, length = node.inputs[0], node.attributes["length"]
        elif node.op in ("read", "write"):
            ids, length = node.inputs[1], node.inputs[0].shape[1]
        else:
            continue
        while ids.op in through:
            ids = ids.inputs[0]
        lengths[ids].append(length)
    return dict(lengths)


def _input_ranges(
    graph: Graph, samples: Sequence[Sample], declared: Mapping[str, tuple[float, float]]
) -> dict[str, InputRange]:
    tables = _table_rows(graph)
    indices = _axis_lengths(graph, _LAYOUT_OPS)
    partly_indices = _axis_lengths(graph, _LAYOUT_OPS | {"slice", "take"})
    keys = _largest_keys(graph)
    ranges = {}
    for node in graph.inputs:
        name = node.attributes["name"]
        arrays = [sample[name].astype(np.float64) for sample in samples]
        if node.kind == "bool":
            found = InputRange(0.0, 1.0)
        elif node in tables:
            found = InputRange(-float(tables[node]), tables[node] - 1.0, is_id=True)
        elif name in declared:
            found = _representable(*declared[name], node)
        elif node in indices:
            found = InputRange(-float(min(indices[node])), min(indices[node]) - 1.0)
        else:
            largest = max((float(np.abs(array).max()) for array in arrays), default=0.0)
            # The range is public, so it is rounded up to a power of two.
            usual = _INPUT_MARGIN * (largest or _ORDINARY_INPUT)
            reach = 2.0 ** exponent_above(max(usual, *partly_indices.get(node, [0])))
            if node in keys:  # Every key of the table can be asked for.
                reach = min(max(reach, 2.0 ** exponent_above(keys[node])), float(MAX_INTEGER_KEY))
            found = InputRange(-reach, reach)
        if any(array.min() < found.low or array.max() > found.high for array in arrays):
            raise InputError(
                f"A sample of the input {name!r} lies outside its range [{found.low:g}, "
                f"{found.high:g}]. Widen the range, or leave that sample out."
            )
        ranges[name] = found
    return ranges


def _representable(low: float, high: float, node: Node) -> InputRange:
    """The ends stay inside the range when they are rounded to float32."""
    if node.kind != "float":
        return InputRange(low, high)
    with np.errstate(over="ignore"):
        ends = np.nan_to_num(np.array([low, high]).astype(np.float32)).tolist()
    return InputRange(min(low, ends[0]), max(high, ends[1]))


def _made_up_samples(
    graph: Graph,
    samples: Sequence[Sample],
    declared: Mapping[str, tuple[float, float]],
    ranges: Mapping[str, InputRange],
) -> list[Sample]:
    """Samples like the given ones, and samples that reach the ends of each declared range."""
    generator = np.random.default_rng(0)
    indices = _axis_lengths(graph, _LAYOUT_OPS | {"slice", "take"})

    def make(node: Node, number: int, *, extreme: bool) -> NDArray[Any]:
        name, shape = node.attributes["name"], node.shape
        low, high, is_id = ranges[name]
        value: Any = samples[number % len(samples)][name] if samples else np.zeros(shape)
        if node.kind == "float" and name in declared and (extreme or not value.any()):
            ends = [low, high, generator.choice([low, high], shape)] if extreme else []
            value = ends[number] if number < len(ends) else generator.uniform(low, high, shape)
        elif node.kind == "float" and value.any():
            value = value * generator.uniform(0.5, 1.5, shape)
            value = generator.permuted(value, axis=0) if value.ndim > 1 else value
        elif node.kind == "float":
            value = generator.normal(size=shape)
        elif is_id:
            value = generator.integers(0, int(high) + 1, shape)
        elif node in indices:
            value = generator.integers(0, min(indices[node]), shape)
        elif not samples:
            # Probably a mask or a small count.
            value = 1 if high == 1 and node.kind == "int" else generator.integers(0, 5, shape)
        return np.broadcast_to(np.clip(value, low, high), shape).astype(DTYPES[node.kind])

    floats = [node.attributes["name"] for node in graph.inputs if node.kind == "float"]
    blank = any(not any(sample[name].any() for sample in samples) for name in floats)
    ordinary = _ENOUGH_SAMPLES if blank else max(_ENOUGH_SAMPLES - len(samples), 0)
    extremes = _ENOUGH_SAMPLES if declared.keys() & floats else 0
    return [
        {node.attributes["name"]: make(node, number, extreme=extreme) for node in graph.inputs}
        for extreme, count in ((False, ordinary), (True, extremes))
        for number in range(count)
    ]
