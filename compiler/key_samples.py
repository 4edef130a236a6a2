"""Calibration samples for a model that looks up keys: hits, misses and extreme rows."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from obliq.hashing import LIMBS
from obliq.ir.graph import Graph, Node
from obliq.ir.keys import is_join, key_inputs

_Array = NDArray[Any]
_Sample = dict[str, _Array]

# Calibration sees at least this many rows of each table, in at most so many more samples.
_ENOUGH_ROWS = 64
_MAX_SAMPLES = 16


def draw_keys(lookups: Sequence[Node], shape: Sequence[int], random: np.random.Generator) -> _Array:
    """Hashes that these lookups know, chosen by row number. Random ones would all miss."""
    tables = [lookup.inputs[0].attributes["value"] for lookup in lookups]
    count = math.prod(shape[:-1])
    keys = np.concatenate([table[random.integers(0, len(table), count)] for table in tables])
    return np.asarray(random.permutation(keys)[:count], np.int64).reshape(shape)


def with_drawn_keys(graph: Graph, samples: Sequence[_Sample]) -> list[_Sample]:
    """The samples with other strings. The plan would otherwise show which of theirs are keys."""
    inputs, random = key_inputs(graph), np.random.default_rng(1)
    return [sample | _hits(inputs, random) for sample in samples]


def with_ordinary_keys(graph: Graph, samples: Sequence[_Sample]) -> list[_Sample]:
    """More samples, whose strings hit or miss. A miss must pass the range checks like a hit."""
    inputs, random = key_inputs(graph), np.random.default_rng(0)
    if not inputs or not samples:
        return []
    misses = [without_keys(graph, {})]
    for node in inputs:
        for kept in [np.zeros(node.shape, bool), *_halves(node)]:
            hits, name = _hits(inputs, random), node.attributes["name"]
            misses.append(hits | {name: hits[name] * kept})
    fewest = min(math.prod(node.shape[:-1]) for node in inputs)
    count = max(min(_ENOUGH_ROWS // fewest, _MAX_SAMPLES), len(misses))
    strings = [*misses, *(_hits(inputs, random) for _ in range(count))]
    return [samples[number % len(samples)] | own for number, own in enumerate(strings)]


def without_keys(graph: Graph, sample: _Sample) -> _Sample:
    """Return the sample with hashes of 0, which no string has, so that every lookup misses."""
    inputs = key_inputs(graph)
    return sample | {node.attributes["name"]: np.zeros(node.shape, np.int64) for node in inputs}


def with_extreme_keys(graph: Graph, samples: Sequence[_Sample]) -> list[_Sample]:
    """More samples, which read the outermost rows, so that those pass the range checks too."""
    inputs, random = key_inputs(graph), np.random.default_rng(2)
    strings = []
    for node, lookups in inputs.items() if samples else ():
        name, halves = node.attributes["name"], _halves(node) or [np.ones(node.shape, bool)]
        for lookup in lookups:
            keys, table = (source.attributes["value"] for source in lookup.inputs[:2])
            for row, half in itertools.product(_outermost_rows(table), halves):
                hits = _hits(inputs, random)
                strings.append(hits | {name: np.where(half, keys[row], hits[name])})
    return [samples[number % len(samples)] | own for number, own in enumerate(strings)]


def joined_rows(graph: Graph) -> Iterator[dict[Node, _Array]]:
    """Results for the lookups of integers: misses, drawn rows, and the outermost rows.

    Their keys may be computed, so no choice of the inputs is sure to reach these.
    """
    random = np.random.default_rng(3)
    tables = {node: node.inputs[1].attributes["value"] for node in graph.nodes() if is_join(node)}

    def drawn() -> dict[Node, _Array]:
        return {x: rows[random.integers(0, len(rows), x.shape[:-1])] for x, rows in tables.items()}

    for node, table in tables.items():
        count = math.prod(node.shape[:-1])
        yield from (drawn() for _ in range(min(_ENOUGH_ROWS // count + 1, _MAX_SAMPLES)))
        is_even = np.arange(count).reshape(*node.shape[:-1], 1) % 2 == 0
        for row in [np.zeros_like(table[0]), *table[_outermost_rows(table)]]:
            for replaced in (is_even, ~is_even, True):
                hits = drawn()
                yield hits | {node: np.where(replaced, row, hits[node])}


def _hits(inputs: dict[Node, list[Node]], random: np.random.Generator) -> _Sample:
    return {
        node.attributes["name"]: draw_keys(lookups, node.shape, random)
        for node, lookups in inputs.items()
    }


def _halves(node: Node) -> list[NDArray[np.bool_]]:
    """The even strings and the odd ones, if there are several: a model may compare their rows."""
    numbers = np.arange(math.prod(node.shape)).reshape(node.shape) // LIMBS
    return [numbers % 2 == 0, numbers % 2 == 1] if numbers.any() else []


def _outermost_rows(table: _Array) -> list[int]:
    """The longest row, and those that stand out most from the rest of some column."""
    rows = np.concatenate([table.argmax(0), table.argmin(0)])
    ends = np.abs(np.concatenate([table.max(0), table.min(0)]), dtype=float)
    usual = np.tile(np.abs(table[:: len(table) // 1024 + 1], dtype=float).mean(0), 2)
    order = np.argsort(-ends / (usual + 1e-30), kind="stable")
    longest = np.einsum("ij,ij->i", table, table, dtype=float).argmax()
    return list(dict.fromkeys([int(longest), *rows[order].tolist()]))[: 2 * _MAX_SAMPLES]
