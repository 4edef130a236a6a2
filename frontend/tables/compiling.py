"""Compiles a table model for a ladder of batch sizes, so that the user need not pick one."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from obliq.compiler.lowering.context import MOST_TABLE_BITS
from obliq.compiler.lowering.parameters import Parameters
from obliq.compiler.settings import Settings
from obliq.compiler.shared_encodings import with_shared_encodings
from obliq.errors import DisclosureWarning, UnsupportedModelError
from obliq.formatting import format_list, printable
from obliq.frontend.compiling import Progress, ShapeCompiler
from obliq.frontend.ranges import Ranges
from obliq.frontend.samples import shapes_of
from obliq.frontend.tables import samples as sampling
from obliq.frontend.tables.source import TableModel, TableSource
from obliq.ir.graph import Graph, before_layout
from obliq.plan.choice import batch_of, price_of_query
from obliq.plan.ordering import MISSING_WORD, WORD_BITS
from obliq.plan.table import SPECIAL_CODES, UNREAD, Table
from obliq.plan.variant import Variant
from obliq.runtime.bundle.contents import Bundle
from obliq.runtime.tables.cells import Readings, read_cells
from obliq.runtime.tables.views import views_of

_LADDER = (1, 16, 128, 1024, 8192)
# The ladder ends where a prepared query would take more memory than this,
_LARGEST_STOCK = 2**29
# or where its last step has left a row with more than this share of its price.
_USELESS_STEP = 0.8
# Each batch size is calibrated on at most this many batches, and rows. Trees on keys need no
# calibration, and are only checked against their library.
_CALIBRATION_BATCHES = 512
_MOST_ROWS, _CHECKED_ROWS = 2**16, 256
_PRECISION_FOR_LABELS = 15
# libsvm iterates towards its probabilities, and stops up to this far from them.
_LIBSVM_ERROR = 0.005


def compile_table(
    model: TableModel,
    examples: Sequence[Any],
    ranges: Ranges,
    settings: Settings,
    progress: Progress | None = None,
    batch: int | None = None,
) -> Bundle:
    """`batch` is a number of rows that the user has asked for. Its plan comes first."""
    graph, table = model.converted(model.fixed_batch or 2, settings.outputs)
    if settings.labels_only and graph.outputs[0].node.kind == "int" and not settings.outputs:
        settings = replace(settings, outputs=[table.prediction])
        graph, table = model.converted(model.fixed_batch or 2, settings.outputs)
    if settings.labels_only:
        table = replace(table, probabilities=None, classes=())
    _warn_of_categories(table)
    # Going through an array of rows, as `calibration=` does, gives them one at a time.
    examples = [
        x[None] if isinstance(x, np.ndarray) and x.shape == (table.width,) != (1,) else x
        for x in examples
    ]
    given = [read_cells(table, model.rows_of(table, example)) for example in examples]
    rows, ranges = _calibration(model, table, graph, given, ranges)
    has_numbers = bool(sampling.numbers_in_fixed_point(table))
    precision = _least_precision(graph) if has_numbers else 0
    has_svm = any(node.origin.op == "SVMClassifier" for node in graph.nodes())
    slack = {table.probabilities: _LIBSVM_ERROR} if has_svm and table.probabilities else {}
    source, parameters = TableSource(model, table), Parameters()

    def compiled(size: int) -> Variant:
        most = max(min(size * _CALIBRATION_BATCHES, _MOST_ROWS), size)
        own = sampling.spread(table, rows, most if has_numbers else _CHECKED_ROWS)
        samples = [views_of(table, own)] if len(own) else []
        for sample in samples:
            source.expect(sample)
        compiler = ShapeCompiler(
            source, samples, ranges, settings, progress, parameters, precision, slack
        )
        return compiler.first_variant(
            shapes_of(views_of(table, np.zeros((size, len(table.columns)))))
        )

    with _each_warning_once():
        variants = [compiled(model.fixed_batch or batch or _LADDER[0])]
        if variants[0].plan.rowwise and not model.fixed_batch:
            variants += _further_variants(variants[0], compiled)
    return Bundle(with_shared_encodings(variants), table=table)


def _least_precision(graph: Graph) -> int:
    """A choice is right or wrong, and for the rows of a table more bits cost little."""
    lookups = (node for node in graph.nodes() if node.op == "gather")
    if any(before_layout(node.inputs[1]).op != "input" for node in lookups):
        return MOST_TABLE_BITS  # It picks among stored rows, as nearest neighbours do.
    return _PRECISION_FOR_LABELS if any(y.node.kind == "int" for y in graph.outputs) else 0


def _further_variants(first: Variant, compiled: Callable[[int], Variant]) -> Iterator[Variant]:
    last = first
    for size in _LADDER:
        is_larger = size > batch_of(last.plan)
        if size == batch_of(first.plan):
            continue
        if is_larger and last.plan.schedule.stock_bytes * size > _LARGEST_STOCK * batch_of(
            last.plan
        ):
            return
        try:
            variant = compiled(size)
        except UnsupportedModelError:  # A batch of this size passes a limit on tensors.
            return
        yield variant
        if is_larger:
            before, now = (price_of_query(x.plan) / batch_of(x.plan) for x in (last, variant))
            if now > _USELESS_STEP * before and size >= 4 * batch_of(last.plan):
                return
            last = variant


def _calibration(
    model: TableModel, table: Table, graph: Graph, given: list[Readings], declared: Ranges
) -> tuple[Readings, Ranges]:
    """Return the rows to calibrate on, and the ranges of the plan's inputs that are known."""
    rows = np.concatenate([np.zeros((0, len(table.columns))), *given])
    ranges = _ranges_of_views(table)
    is_plain = not ranges and all(view.encoding == "values" for view in table.views)
    ranges |= {view.name: declared[view.name] for view in table.views if view.name in declared}
    if not is_plain:
        rows = np.concatenate([rows, sampling.made_up_rows(table, graph, rows, model.cell_types())])
    # The calibration reaches the ends of an input's range by itself, but not those of a column's.
    of_columns = {name: ends for name, ends in declared.items() if name not in ranges}
    if of_columns:
        like = rows if len(rows) else np.zeros((1, len(table.columns)))
        rows = np.concatenate([rows, sampling.rows_at_the_ends(table, of_columns, like)])
    return sampling.without_ties(model, table, rows) if len(rows) else rows, ranges


def _ranges_of_views(table: Table) -> dict[str, tuple[float, float]]:
    ranges: dict[str, tuple[float, float]] = {}
    for view in table.views:
        lists = [table.columns[number].categories for number in view.columns if number != UNREAD]
        if view.encoding == "keys":
            ranges[view.name] = -MISSING_WORD, MISSING_WORD
        elif view.encoding == "low_words":
            ranges[view.name] = 0, 2**WORD_BITS - 1
        elif view.encoding == "values" and lists and None not in lists:
            ranges[view.name] = 0, max(len(own or ()) for own in lists) + SPECIAL_CODES - 1
    return ranges


def _warn_of_categories(table: Table) -> None:
    listed = [x for x in table.columns if x.categories is not None or x.accepted is not None]
    if names := list(dict.fromkeys(table.name_of(column.position) for column in listed)):
        warnings.warn(
            f"The categories of the columns {printable(format_list(names))} stand in the public "
            "plan, since the client encodes its own cells. If their names are a secret, train on "
            "pseudonyms.",
            DisclosureWarning,
            stacklevel=5,
        )


@contextmanager
def _each_warning_once() -> Iterator[None]:
    """Each batch size warns of the same things. The last one has seen the most rows."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield
    for warning in {str(x.message).partition(". ")[0]: x for x in caught}.values():
        warnings.warn(warning.message, stacklevel=6)
