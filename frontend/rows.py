"""Decides whether a batch of another size may be run in pieces."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from obliq.errors import ObliqError
from obliq.frontend.agreement import FLOAT_NOISE, HALF_NOISE, distance, largest
from obliq.frontend.source import Source
from obliq.ir.graph import Graph
from obliq.ir.rows import batch_size, rows_are_independent
from obliq.plan.encoding import Arrays


def is_rowwise(
    source: Source, graph: Graph, sample: Arrays | None, for_batch: Callable[[int], Graph]
) -> bool:
    """Whether the first axis of each input and output counts samples that do not interact.

    `for_batch` converts the model for another batch size.
    """
    size = batch_size(graph)
    if size is None:
        return False
    if size == 1 and source.accepts_batch(2):
        # At this size a sum over the batch has left no trace in the graph.
        try:
            graph = for_batch(2)
        except ObliqError:
            return False
        if batch_size(graph) != 2:
            return False
    if not rows_are_independent(graph):
        return False
    return not (sample and _depends_on_batch_size(source, sample, size))


def _depends_on_batch_size(source: Source, sample: Arrays, size: int) -> bool:
    """A graph has the batch size as a plain number, so the model itself must show such a use."""
    if not source.accepts_batch(2 * size):
        return False
    once = source.float_outputs(sample)
    twice = source.float_outputs({name: np.concatenate([x, x]) for name, x in sample.items()})
    if once is None or twice is None:
        return once is not None
    noise = HALF_NOISE if source.is_half else FLOAT_NOISE / 20
    return any(
        not y.ndim or distance(twice[name], np.concatenate([y, y])) > noise * largest(y)
        for name, y in once.items()
    )
