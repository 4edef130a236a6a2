"""Results to standard output; progress and messages to standard error."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from obliq.formatting import format_bytes, printable
from obliq.runtime.stats import Phase, Stats
from rich import progress
from rich.console import Console

CONSOLE = Console(stderr=True)


def say(message: str) -> None:
    """A message may quote a model's or a peer's text, so control characters are escaped."""
    print("\n".join(map(printable, message.split("\n"))), file=sys.stderr, flush=True)


def print_json(value: Any) -> None:
    print(json.dumps(value), flush=True)


@contextmanager
def step(description: str, *, announce: bool = False) -> Iterator[Callable[[float | str], None]]:
    """A progress bar on a terminal. Elsewhere nothing, or one line if `announce` is set.

    Yields a function that takes the fraction done, or a word on the present stage.
    """
    if not sys.stderr.isatty():
        if announce:
            say(f"{description} ...")
        yield lambda news: None
        return
    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        console=CONSOLE,
        transient=True,
        refresh_per_second=4,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task(printable(description), total=None)

        def update(news: float | str) -> None:
            if isinstance(news, str):
                bar.update(task, description=printable(f"{description}: {news}"))
            else:
                bar.update(task, total=1, completed=news)

        yield update


def format_stats(stats: Stats) -> str:
    phases = {"setup": stats.setup, "offline": stats.offline, "online": stats.online}
    total = Phase()
    for phase in phases.values():
        total.add(phase)
    rows = [
        f"{name:<8}{phase.seconds:>9.2f}{format_bytes(phase.bytes):>11}{phase.rounds:>8}"
        for name, phase in (phases | {"total": total}).items()
    ]
    return "\n".join([f"{'phase':<8}{'seconds':>9}{'traffic':>11}{'rounds':>8}", *rows])
