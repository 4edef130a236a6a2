"""The rows that a table model is calibrated and checked on."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from obliq.errors import AccuracyWarning, InputError
from obliq.frontend.ranges import Ranges
from obliq.frontend.tables.source import TableModel
from obliq.ir.graph import Graph
from obliq.plan.ordering import keys_of, values_of
from obliq.plan.table import SPECIAL_CODES, UNREAD, Column, Encoding, Table
from obliq.runtime.tables.cells import Readings

_MADE_UP_ROWS = 64
# More are made where a column has more categories, up to this many.
_MOST_MADE_UP_ROWS = 512
_MISSING_SHARE = 0.1
# Beyond this a cut only sets missing values apart.
_LARGEST_CUT = 1e30
# Scores that are closer than this are a tie, which float rounding may break either way.
_TIE = 1e-6
_RARE_TIES = 0.01


def columns_in(table: Table, encoding: Encoding) -> set[int]:
    return {c for view in table.views if view.encoding == encoding for c in view.columns} - {UNREAD}


def numbers_in_fixed_point(table: Table) -> list[int]:
    """The columns whose range has to be calibrated."""
    return sorted(c for c in columns_in(table, "values") if table.columns[c].categories is None)


def made_up_rows(table: Table, graph: Graph, given: Readings, types: Sequence[Any]) -> Readings:
    """Rows with each category, with missing values, and with numbers on either side of the cuts."""
    random = np.random.default_rng(0)
    choices = {number: _choices(column) for number, column in enumerate(table.columns)}
    longest = (
        max(len(own) for own in choices.values() if own is not None) if any(choices.values()) else 0
    )
    count = min(max(longest, _MADE_UP_ROWS), _MOST_MADE_UP_ROWS)
    rows = (
        random.choice(given, count)
        if len(given)
        else random.normal(size=(count, len(table.columns))).round()
    )
    cuts = _cuts_by_column(table, graph)
    for number, column in enumerate(table.columns):
        if own := choices[number]:
            rows[:, number] = np.resize(random.permutation(own), count)
        elif len(cuts.get(number, ())) and number not in columns_in(table, "values"):
            rows[:, number] = random.choice(cuts[number], count)
        if column.categories is None and types[column.position].kind in "biu":
            rows[:, number] = rows[:, number].clip(-(2**31), 2**31).astype(types[column.position])
        elif column.accepts_missing:
            rows[random.random(count) < _MISSING_SHARE, number] = np.nan
    return _with_one_cell_each(table, rows)


def _with_one_cell_each(table: Table, rows: Readings) -> Readings:
    """Where a column is read in several ways, make all of them read the same cell."""
    read = sorted(table.columns_read)
    for position in {table.columns[number].position for number in read}:
        numbers = [number for number in read if table.columns[number].position == position]
        known = max((table.columns[number].categories or () for number in numbers), key=len)
        for number in numbers if len(numbers) > 1 and known else ():
            own = table.columns[number].categories
            codes = (
                known if own is None else [own.index(x) if x in own else len(own) for x in known]
            )
            rows[:, number] = np.resize(codes, len(rows))
    return rows


def rows_at_the_ends(table: Table, ranges: Ranges, like: Readings) -> Readings:
    """Two rows that reach the ranges declared for columns, which the calibration then covers."""
    rows = np.tile(like[:1], (2, 1))
    for name, ends in ranges.items():
        numbers = [
            number
            for number, column in enumerate(table.columns)
            if column.categories is None
            and name in (_tensor_of(table, column), table.names and table.names[column.position])
        ]
        if not numbers:
            known = [*(table.names or ()), *(tensor.name for tensor in table.tensors)]
            raise InputError(f"input_ranges names {name!r}, which is no number among {known}.")
        rows[:, numbers] = np.array(ends)[:, None]
    return rows


def without_ties(model: TableModel, table: Table, rows: Readings) -> Readings:
    """Leave out the rows on which the library's own answer is arbitrary."""
    is_tied = model.has_ties(table, rows)
    if is_tied.mean() > _RARE_TIES:
        warnings.warn(
            f"For {is_tied.mean():.0%} of the sample rows, several stored rows are as near as the "
            "last neighbour. The library picks among those in an order of its own, so its answers "
            "to such rows will differ. Drop repeated rows, or use more features.",
            AccuracyWarning,
            stacklevel=6,
        )
    has_votes = table.probabilities and columns_in(table, "keys") and not model.fixed_batch
    answers = model.answers(table, rows) if has_votes else None
    if answers and (scores := answers[table.probabilities or ""]).shape[1:] not in ((), (1,)):
        second, best = np.sort(scores, 1)[:, -2:].T
        is_tied |= best - second <= _TIE
    return rows if is_tied.all() else rows[~is_tied]


def spread(table: Table, rows: Readings, count: int) -> Readings:
    """About that many of the rows, with the largest and the smallest of each calibrated column."""
    if len(rows) <= count:
        return rows
    sizes = np.nan_to_num(rows[:, numbers_in_fixed_point(table)])
    even = np.linspace(0, len(rows) - 1, count).astype(int)
    return np.asarray(rows[np.unique(np.concatenate([even, sizes.argmin(0), sizes.argmax(0)]))])


def _tensor_of(table: Table, column: Column) -> str:
    return [x.name for x in table.tensors for _ in range(x.width or 1)][column.position]


def _choices(column: Column) -> list[float] | None:
    if column.accepted is None and column.categories is not None:
        return list(range(len(column.categories) + SPECIAL_CODES))
    return None if column.accepted is None else list(column.accepted)


def _cuts_by_column(table: Table, graph: Graph) -> dict[int, Readings]:
    """For each column that a tree reads: its cuts, and the floats just below them."""
    keyed = [view.columns for view in table.views if view.encoding == "keys"]
    forests = [node.attributes["forest"] for node in graph.nodes() if node.op == "forest"]
    bits, found = table.key_bits, {}
    for place, number in enumerate(keyed[0] if keyed else ()):
        places = place, place + len(keyed[0])
        cuts = np.concatenate([x.cuts[np.isin(x.features, places)].ravel() for x in forests])
        cuts = np.unique(cuts[np.abs(cuts) < keys_of(_LARGEST_CUT, bits)])
        found[number] = values_of(np.concatenate([cuts, cuts - 1]), bits)
    return found
