"""Scores chunks on Ray Data's actors, each with a session of its own.

A row of the dataset is one pickled chunk. So Ray cannot cut a chunk that fills a query, and an
error of obliq's comes back as it was raised.
"""

from __future__ import annotations

import logging
import pickle
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from obliq.cli.scoring.sources import Source
from obliq.errors import InputError, ObliqError
from obliq.formatting import printable
from obliq.runtime.scoring.scorer import Scored, Scorer

# A dict of columns, or a table of pyarrow.
_Batch = Any


def score_on_ray(
    source: Source,
    start: int,
    size: int,
    new_scorer: Callable[[], Scorer],
    workers: int,
    deliver: Callable[[Scored], None],
) -> None:
    """Deliver the answers in the rows' order. Ray gives a lost actor's chunks to a new one."""
    import ray
    import ray.data

    if workers > (processors := ray.cluster_resources().get("CPU", 0)):
        raise InputError(
            f"Each worker takes one processor, and the cluster has {processors:g}. Give fewer "
            "--workers, or add nodes."
        )
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False
    context.execution_options.preserve_order = True
    # Each chunk leaves the reader at once, as a block of its own.
    context.target_max_block_size = 1
    # Only this machine is known to have the file.
    here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
    answers = (
        ray.data.from_items([{"start": start}])
        .map_batches(partial(_read, source, size), batch_size=None, num_cpus=0, label_selector=here)
        .map_batches(
            ChunkScorer,
            fn_constructor_args=(new_scorer,),
            batch_size=None,
            compute=ray.data.ActorPoolStrategy(size=workers),
            num_cpus=1,
        )
    )
    try:
        for batch in answers.iter_batches(batch_size=None, prefetch_batches=0):
            for answer in map(pickle.loads, batch["pickle"]):
                if isinstance(answer, ObliqError):
                    raise answer
                deliver(answer)
    except ray.exceptions.RayError as error:
        cause = printable(str(error).strip().rpartition("\n")[2])
        raise ObliqError(
            f"Ray could not finish: {cause} Check that each node has this release of obliq, and "
            "run the command again to go on."
        ) from error


def _read(source: Source, size: int, batch: _Batch) -> Iterator[_Batch]:
    try:
        for chunk in source.chunks(int(batch["start"][0]), size):
            yield _packed([chunk])
    except ObliqError as error:
        yield _packed([error])


class ChunkScorer:
    def __init__(self, new_scorer: Callable[[], Scorer]) -> None:
        self._scorer = new_scorer()

    def __call__(self, batch: _Batch) -> _Batch:
        return _packed([self._answer(pickle.loads(chunk)) for chunk in batch["pickle"]])

    def _answer(self, chunk: Any) -> Scored | ObliqError:
        try:
            return chunk if isinstance(chunk, ObliqError) else self._scorer._score(*chunk)
        except ObliqError as error:
            return error


def _packed(values: list[Any]) -> Any:
    import pyarrow

    return pyarrow.table({"pickle": pyarrow.array(map(pickle.dumps, values), pyarrow.binary())})
