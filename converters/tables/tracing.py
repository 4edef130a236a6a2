"""Proves from a graph that an entry is a function of one of the user's columns, and gives it."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from obliq.converters.tables.features import Feature
from obliq.ir.builder import is_constant, value_of
from obliq.ir.evaluate import Array, compute
from obliq.ir.graph import LAYOUT, Node
from obliq.plan.table import SPECIAL_CODES, UNREAD, Column

# The reason of the range check behind an encoder that refuses what it does not know.
UNKNOWN_CATEGORY = "a category is unknown"
ENTRYWISE = frozenset(
    {"add", "sub", "mul", "relu", "floor", "function", "less", "equal", "logic", "where", "cast"}
    | {"exact_floor", "exact_less", "remainder", "is_missing", "recode"}
)
_ARITHMETIC: dict[str, np.ufunc] = {"add": np.add, "sub": np.subtract, "mul": np.multiply}
_DEEPEST = 32

# The flat place of one entry in each row of the batch.
Places = NDArray[np.int64]


@dataclass(frozen=True)
class Traced:
    # None for a constant.
    column: int | None
    function: Callable[[Array], Array]
    is_monotone: bool = True
    # Whether it is the column itself, but for missing values.
    is_raw: bool = False
    # Whether the column's bits beyond those of a float32 can change it.
    is_double: bool = False
    holes: tuple[float, ...] = ()


@dataclass(frozen=True)
class Originals:
    """What is known of a model more exactly than its graph of float32 says."""

    # The weights of float64, by name.
    doubles: Mapping[str, Array] = field(default_factory=dict)
    # For a matrix, the library's own function behind each column that has one.
    features: Mapping[Node, Sequence[Feature | None]] = field(default_factory=dict)
    # The columns among which a selector has chosen in secret.
    candidates: Set[int] = frozenset()


class Tracer:
    def __init__(
        self,
        inputs: Mapping[Node, Sequence[int]],
        columns: Sequence[Column],
        originals: Originals,
    ) -> None:
        """`inputs` gives the columns of each input."""
        self._inputs, self._columns = inputs, columns
        self._doubles, self._features = originals.doubles, originals.features
        self._moves: dict[Node, list[Places]] = {}
        self._known: dict[tuple[Node, bytes], Traced | None] = {}

    def producer(self, node: Node, places: Places) -> tuple[Node, Places]:
        """Go back to the node that computed these entries, through ops that only move them."""
        while node.op in LAYOUT | {"concat", "cast"} and not self._own_feature(node, places):
            if node.op == "cast":
                node = node.inputs[0]
                continue
            parts, moved = (x[places] for x in self._sources(node))
            if parts.min() != parts.max():
                break
            node, places = node.inputs[parts[0]], moved
        return node, places

    def traced(self, node: Node, places: Places, depth: int = _DEEPEST) -> Traced | None:
        node, places = self.producer(node, places)
        key = node, places.tobytes()
        if key not in self._known:
            self._known[key] = self._trace(node, places, depth - 1) if depth else None
        return self._known[key]

    def codes_of(self, column: int) -> int:
        categories = self._columns[column].categories
        return 0 if categories is None else len(categories) + SPECIAL_CODES

    def feature(self, traced: Traced | None) -> Feature | None:
        """None unless the cuts on it can be moved to its column."""
        if traced is None or traced.column is None:
            return None
        codes = self.codes_of(traced.column)
        feature = Feature(traced.column, traced.function, codes, traced.holes)
        return feature if codes or traced.is_monotone else None

    def _own_feature(self, node: Node, places: Places) -> Feature | None:
        place = _column_at(node, places) if node in self._features else None
        return None if place is None else self._features[node][place]

    def _sources(self, node: Node) -> list[Places]:
        """For each entry, the input that it comes from and its place there."""
        if node not in self._moves:
            numbers = [np.broadcast_to(i, x.shape) for i, x in enumerate(node.inputs)]
            places = [_numbered(x) for x in node.inputs]
            moves = (compute(replace(node, kind="int"), each) for each in (numbers, places))
            self._moves[node] = [move.reshape(-1) for move in moves]
        return self._moves[node]

    def _trace(self, node: Node, places: Places, depth: int) -> Traced | None:
        if known := self._own_feature(node, places):
            return Traced(known.column, known.function, is_double=True, holes=known.holes)
        if node in self._inputs:
            place = _column_at(node, places)
            column = UNREAD if place is None else self._inputs[node][place]
            return None if column == UNREAD else Traced(column, np.asarray, is_raw=True)
        if is_constant(node):
            values = self._as_stored(node, value_of(node)).reshape(-1)[places]
            is_uniform = (values == values[0]).all()
            return Traced(None, lambda x: np.full(len(x), values[0])) if is_uniform else None
        if node.op == "gather":
            return self._gathered(node, places, depth)
        if node.op not in ENTRYWISE:
            return None
        coordinates = np.unravel_index(places, node.shape)
        operands = []
        for source in node.inputs:
            own = coordinates[len(node.shape) - len(source.shape) :]
            at = np.ravel_multi_index(own, source.shape, mode="clip") if own else 0 * places
            if (operand := self.traced(self._divisor(source) or source, at, depth)) is None:
                return None
            operands.append(operand)
        columns = {operand.column for operand in operands} - {None}
        return self._combined(node, operands, columns.pop()) if len(columns) == 1 else None

    def _combined(self, node: Node, operands: list[Traced], column: int | None) -> Traced:
        varying = [operand for operand in operands if operand.column is not None]

        def values(x: Array) -> list[Array]:
            return [operand.function(x) for operand in operands]

        if node.op in _ARITHMETIC and node.kind == "float" and len(varying) == 1:
            constant = operands[operands[0].column is not None].function(np.zeros(1))
            is_quotient = node.op == "mul" and "inverts" in node.inputs[1].attributes
            step = np.divide if is_quotient else _ARITHMETIC[node.op]
            return replace(
                varying[0],
                function=lambda x: step(*(y.astype(constant.dtype) for y in values(x))),
                is_raw=False,
                is_double=varying[0].is_double or constant.dtype == np.float64,
            )
        if node.op == "where":
            chosen = replace(operands[2], function=lambda x: np.where(*values(x)))
            is_fill = operands[1].column is None
            if is_fill and is_imputer(node):
                return chosen
            test = node.inputs[0]
            if is_fill and chosen.is_raw and test.op == "equal" and node.inputs[2] in test.inputs:
                marker = test.inputs[1]
                if is_constant(marker) and math.prod(marker.shape) == 1:
                    return replace(chosen, holes=(*chosen.holes, float(value_of(marker).item())))
            return Traced(column, chosen.function, is_monotone=False)
        return Traced(column, lambda x: compute(node, values(x)), is_monotone=False)

    def _gathered(self, node: Node, places: Places, depth: int) -> Traced | None:
        """Follow only lookups that cannot fail, or whose failure the client finds by itself."""
        table, ids = node.inputs
        rows, own = np.divmod(places, table.shape[1])
        index = self.traced(ids, rows, depth)
        if index is None or index.column is None or own.min() != own.max():
            return None
        codes = self.codes_of(index.column)
        is_safe = index.is_raw and codes <= table.shape[0]
        if not codes or not (is_safe or node.attributes["reason"] == UNKNOWN_CATEGORY):
            return None
        entries = value_of(table)[:, own[0]]
        return Traced(
            index.column, lambda x: entries.take(index.function(x).astype(int), mode="clip"), False
        )

    def _divisor(self, node: Node) -> Node | None:
        """A product with a constant's reciprocal stands for a quotient."""
        if "inverts" not in node.attributes:
            return None
        return replace(node, attributes={**node.attributes, "value": node.attributes["inverts"]})

    def _as_stored(self, constant: Node, value: Array) -> Array:
        """A graph's constants are float32. Return the float64 weight that rounds to this one."""
        for name in constant.attributes["sources"] & self._doubles.keys():
            for stored in (self._doubles[name], -self._doubles[name]):
                if np.array_equal(stored.astype(np.float32).reshape(-1), value.reshape(-1)):
                    return stored
        return value


def is_imputer(node: Node) -> bool:
    """Match `where(is_missing(x), fill, x)`."""
    if node.op != "where":
        return False
    return node.inputs[0].op == "is_missing" and node.inputs[0].inputs[0] is node.inputs[2]


def column_places(node: Node) -> list[Places]:
    """For each entry of a row, its places in all the rows."""
    return list(_numbered(node).reshape(node.shape[0], -1).T)


def _column_at(node: Node, places: Places) -> int | None:
    """None unless the places are one whole column, in the order of its rows."""
    rows, columns = np.divmod(places, math.prod(node.shape[1:]))
    is_one = np.array_equal(rows, np.arange(node.shape[0])) and columns.min() == columns.max()
    return int(columns[0]) if is_one else None


def _numbered(node: Node) -> NDArray[Any]:
    return np.arange(math.prod(node.shape)).reshape(node.shape)
