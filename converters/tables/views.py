"""Replaces a table model's inputs by the views of its columns that the client makes for free."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from obliq.converters import algebra
from obliq.converters.tables.keyed_trees import TracedTrees
from obliq.converters.tables.merging import merge_trees
from obliq.converters.tables.tracing import (
    UNKNOWN_CATEGORY,
    Originals,
    Tracer,
    column_places,
    is_imputer,
)
from obliq.ir.builder import Builder, is_constant
from obliq.ir.evaluate import Array, compute
from obliq.ir.graph import LAYOUT, Graph, Node, Origin, before_layout, in_order
from obliq.ir.rewriting import Replacements, rewrite
from obliq.plan.table import UNREAD, Column, Encoding, View

TABLE_OPS = frozenset({"is_missing", "recode", "trees"})

Inputs = Mapping[Node, Sequence[int]]


def reads_rounded_features(graph: Graph) -> bool:
    """Whether a tree's path hangs on a number that is computed, and so rounded, in private."""
    words = [node.inputs[0] for node in graph.nodes() if node.op == "forest"]
    return any(node.op == "floor" for node in in_order(words))


def without_table(graph: Graph) -> Graph:
    """For inputs that are no table. None is missing, and all features of trees are computed."""
    has_any = any(node.op in TABLE_OPS for node in graph.nodes())
    return with_views(graph, {}, [], Originals())[0] if has_any else graph


def with_views(
    graph: Graph, inputs: Inputs, columns: Sequence[Column], originals: Originals
) -> tuple[Graph, list[Column], list[View]]:
    """`inputs` gives the columns of each input."""
    rewriter = _Rewriter(merge_trees(graph), inputs, columns)
    rewriter.resolve_trees(originals)
    rewriter.resolve_missing_values()
    return rewriter.graph, rewriter.columns, rewriter.views


class _Rewriter:
    def __init__(self, graph: Graph, inputs: Inputs, columns: Sequence[Column]) -> None:
        self.graph, self._inputs, self.columns = graph, inputs, list(columns)
        self.views: list[View] = []
        self._added: list[Node] = []
        self._keyed: list[int] = []

    def resolve_trees(self, originals: Originals) -> None:
        tracer, nodes = Tracer(self._inputs, self.columns, originals), self.graph.nodes()
        wide = {
            column
            for node, own in self._inputs.items()
            for column in own
            if node.attributes["dtype"] not in ("float16", "float32")
            and not tracer.codes_of(column)
        }
        trees = {node: TracedTrees(node, tracer, wide) for node in nodes if node.op == "trees"}
        keyed = {column for traced in trees.values() for column in traced.columns}
        self._keyed = sorted(keyed and keyed | originals.candidates)
        keys = [self._view("keys", self._keyed, 2)] if self._keyed else []
        if any(traced.needs_doubles for traced in trees.values()):
            keys.append(self._view("low_words", self._keyed, 2))

        def resolve(b: Builder, node: Node, new: Replacements) -> Node | None:
            if node in trees:
                return trees[node].resolved(b, new, keys, self._keyed)
            is_guard = node.op == "gather" and node.attributes["reason"] == UNKNOWN_CATEGORY
            if is_guard and self._client_checks(tracer, node.inputs[1]):
                return b.full(node.shape, 0, "int")
            return None

        self.graph = rewrite(self.graph, resolve)

    def resolve_missing_values(self) -> None:
        carried, read, unguarded = _follow_columns(self.graph, self._inputs)
        asked = [carried.get(x.inputs[0]) for x in self.graph.nodes() if x.op == "is_missing"]
        tested = sorted({int(c) for own in asked if own is not None for c in own.flat} - {UNREAD})
        flags = self._view("missing", tested, 1) if tested else None

        def resolve(b: Builder, node: Node, new: Replacements) -> Node | None:
            if node.op == "recode":
                return _recoded(b, new[node.inputs[0]], **node.attributes)
            if node.op != "is_missing":
                return None
            own = carried.get(node.inputs[0])
            if own is None or flags is None:
                return b.full(node.shape, False, "bool")
            rows = np.arange(node.shape[0]).reshape(-1, *[1] * (own.ndim - 1))
            picked = b.pick(flags, rows * len(tested) + np.searchsorted(tested, own.clip(0)))
            return algebra.both(b, picked, b.lift(own[:1] != UNREAD))

        graph = rewrite(self.graph, resolve)
        kept = [x for x in graph.inputs if not self._added or read & set(self._inputs[x])]
        self.graph = replace(graph, inputs=(*kept, *self._added))
        self.views[:0] = [
            View(x.attributes["name"], "values", tuple(c if c in read else UNREAD for c in own))
            for x, own in self._inputs.items()
            if x in kept
        ]
        floats = {c for x, own in self._inputs.items() if x.kind == "float" for c in own}
        for number in floats & {*tested, *self._keyed} - unguarded:
            self.columns[number] = replace(self.columns[number], accepts_missing=True)

    def _view(self, encoding: Encoding, columns: Sequence[int], copies: int) -> Node:
        name = f"({encoding.replace('_', ' ')})"
        shape = self.graph.inputs[0].shape[0], copies * len(columns)
        dtype = "bool" if encoding == "missing" else "int64"
        self.views.append(View(name, encoding, tuple(columns)))
        self._added.append(Builder(Origin(name, "Input")).input(name, shape, dtype))
        return self._added[-1]

    def _client_checks(self, tracer: Tracer, failed: Node) -> bool:
        """Tell the client which values pass an encoder, so that it can name the others' cells."""
        accepted = []
        for places in column_places(failed) if failed.shape else ():
            traced = tracer.traced(failed, places)
            if traced is None or traced.column is None:
                return False
            codes = tracer.codes_of(traced.column)
            known = (
                np.arange(codes)
                if codes
                else before_layout(failed).attributes.get("keys", np.zeros(0))
            )
            passes = traced.function(known.astype(np.float64)) == 0
            beyond = np.array([known.min(initial=0) - 1.5, known.max(initial=0) + 1.5])
            # The encoder may not read the column itself. The check then stays in the plan.
            if not codes and not (passes.size and passes.all() and traced.function(beyond).all()):
                return False
            accepted.append((traced.column, known[passes].astype(float).tolist()))
        for number, values in accepted:
            before = self.columns[number].accepted
            values = sorted(set(values) & set(values if before is None else before))
            self.columns[number] = replace(self.columns[number], accepted=tuple(values))
        return bool(accepted)


def _follow_columns(
    graph: Graph, inputs: Inputs
) -> tuple[dict[Node, NDArray[np.int64]], set[int], set[int]]:
    """Follow each cell as far as a NaN in it would stay a NaN in one entry of its own row.

    Return the column behind each such entry, the columns whose values are read, and those that are
    also read without an imputer.
    """
    carried = {
        x: np.broadcast_to(own, (x.shape[0], len(own))).reshape(x.shape)
        for x, own in inputs.items()
    }
    rows = {x: np.indices(x.shape)[0] for x in inputs}
    read: set[int] = set()
    unguarded: set[int] = set()

    def note(source: Node, *sets: set[int]) -> None:
        for columns in sets if source in carried else ():
            columns.update(np.unique(carried[source]).tolist())

    for node in graph.nodes():
        sources = [x for x in node.inputs if x in carried]
        is_affine = node.op in ("add", "sub", "mul") and any(map(is_constant, node.inputs))
        if not sources:
            continue
        if node.op in LAYOUT or node.op == "concat":
            for known in (carried, rows):
                parts = [known.get(x, np.broadcast_to(UNREAD, x.shape)) for x in node.inputs]
                known[node] = compute(replace(node, kind="int"), parts)
        elif (is_affine or node.op == "cast") and sources[0].shape == node.shape:
            carried[node], rows[node] = carried[sources[0]], rows[sources[0]]
        elif node.op == "is_missing" or is_imputer(node):
            x = node.inputs[-1]
            if x in carried and not _stays_in_its_row(carried[x], rows[x]):
                note(x, read, unguarded)
                del carried[x]
            if node.op == "where":
                note(x, read)
                note(node.inputs[1], read, unguarded)
        else:
            for source in sources:
                note(source, read, unguarded)
    for output in graph.outputs:
        note(output.node, read, unguarded)
    return carried, read - {UNREAD}, unguarded


def _stays_in_its_row(columns: NDArray[np.int64], rows: NDArray[np.int64]) -> bool:
    if not columns.ndim or not (columns == columns[:1]).all():
        return False
    return bool((rows == np.indices(rows.shape)[0])[columns != UNREAD].all())


def _recoded(b: Builder, x: Node, keys: Array, values: Array, default: float) -> Node:
    """A default that is no finite number is an error."""
    hits = b.equal(algebra.unsqueeze(b, x, -1), b.constant(keys, public=False))
    base = b.constant(
        np.asarray(default if math.isfinite(default) else 0, values.dtype), public=False
    )
    gains = b.sub(b.constant(values, public=False), base)
    result = b.add(b.reshape(b.sum(b.where(hits, gains, 0), -1), x.shape), base)
    if math.isfinite(default):
        return result
    return b.unless(b.equal(b.reshape(b.sum(hits, -1), x.shape), 0), result, UNKNOWN_CATEGORY)
