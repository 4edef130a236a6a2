"""Scores chunks on threads of this process, each with a session of its own."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from queue import SimpleQueue

from obliq.cli.scoring.sources import Chunk
from obliq.runtime.scoring.scorer import Scored, Scorer


def score_on_threads(
    chunks: Iterable[Chunk],
    new_scorer: Callable[[], Scorer],
    workers: int,
    deliver: Callable[[Scored], None],
) -> None:
    """Deliver the answers in the chunks' order. One chunk is read ahead of the workers."""
    scorers = [new_scorer() for _ in range(workers)]
    idle: SimpleQueue[Scorer] = SimpleQueue()
    for scorer in scorers:
        idle.put(scorer)

    def score(chunk: Chunk) -> Scored:
        scorer = idle.get()
        try:
            return scorer._score(*chunk)
        finally:
            idle.put(scorer)

    pool = ThreadPoolExecutor(workers)
    pending: deque[Future[Scored]] = deque()
    try:
        for chunk in chunks:
            pending.append(pool.submit(score, chunk))
            if len(pending) > workers:
                deliver(pending.popleft().result())
        while pending:
            deliver(pending.popleft().result())
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        for scorer in scorers:
            scorer.close()
