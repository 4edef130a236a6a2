"""`obliq bench`: one protocol or workload between two parties, timed and checked."""

from __future__ import annotations

import inspect
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from obliq.bench import (
    cot,
    fable,
    functions,
    memory,
    protocols,
    psi,
    psi_modes,
    ram,
    vole,
    workloads,
)
from obliq.bench.case import Case, Figures, Trial
from obliq.errors import InputError, ObliqError
from obliq.ir.builder import GraphError
from obliq.plan import Link
from obliq.runtime.budget import default_limit, query_bytes
from obliq.runtime.local import run_locally
from obliq.runtime.network.emulation import parse_link
from obliq.runtime.stats import Stats

# A shorter run is mostly page faults and the start of threads, so it is made twice.
_SHORT_SECONDS = 0.5

# Each takes the link, and its own options with their defaults.
BENCHMARKS: dict[str, Callable[..., Case | Trial]] = {
    name: benchmark
    for family in (cot, vole, protocols, functions, fable, psi, psi_modes, memory, ram, workloads)
    for name, benchmark in family.BENCHMARKS.items()
}


def run_bench(
    name: str,
    *,
    link: Link | None = None,
    emulate: str | None = None,
    **options: float | str | None,
) -> dict[str, Any]:
    """The JSON object of `obliq bench`. Raises `ObliqError` if the result is wrong."""
    parse_link(emulate)
    case = make_case(name, link or "lan", **options)
    stats, more = case.run(emulate) if isinstance(case, Trial) else _run(name, case, emulate)
    return {
        "name": name,
        "count": case.count,
        "checked": True,
        **more,
        **case.figures(stats),
        "stats": stats.to_dict(),
    }


def _run(name: str, case: Case, emulate: str | None) -> tuple[Stats, Figures]:
    if query_bytes(case.variant.plan) > default_limit():
        raise InputError(
            f"The two parties of this {name} would not fit in memory; make it smaller."
        )
    started = time.perf_counter()
    case.variant.encoded_weights  # noqa: B018 (encodes the weights)
    model_seconds = case.built_in + time.perf_counter() - started

    stats, error = _compared_run(name, case, emulate)
    figures: Figures = {"max_abs_error": error, "model_seconds": model_seconds}
    first = stats.offline.seconds + stats.online.seconds
    if emulate is None and stats.setup.seconds + first < _SHORT_SECONDS:
        stats, again = _compared_run(name, case, emulate)
        figures |= {"max_abs_error": max(error, again), "first_run_seconds": first}
    if case.uncounted.bytes:
        figures["uncounted_opening_bytes"] = case.uncounted.bytes
    stats.online.bytes -= case.uncounted.bytes
    stats.online.rounds -= case.uncounted.rounds
    return stats, figures


def _compared_run(name: str, case: Case, emulate: str | None) -> tuple[Stats, float]:
    """On a new connection. Also returns the largest error."""
    result = run_locally(case.variant, case.inputs, emulate)
    error = np.abs((case.read(result.outputs) - case.expected).astype(float))
    if not (error <= case.tolerance).all():
        raise ObliqError(
            f"{name} differs from the plain result by {error.max():g}, where at most "
            f"{case.tolerance:g} is right. This is a bug in obliq; please report it."
        )
    assert result.stats is not None
    return result.stats, float(error.max())


def traffic_of(name: str, link: Link, **options: int | str) -> dict[str, dict[str, int]]:
    """Return the bytes and rounds that `run_bench` counts.

    A plan declares them, so only a trial, which has none, is run for this. A `reply` is sent once a
    connection, as part of its setup.
    """
    case = make_case(name, link, **options)
    if isinstance(case, Trial):
        stats, _ = case.run(None)
        phases = {"offline": stats.offline, "online": stats.online}
        return {name: {"bytes": p.bytes, "rounds": p.rounds} for name, p in phases.items()}
    schedule = case.variant.plan.schedule
    return {
        **({"reply": {"bytes": schedule.replies.bytes}} if schedule.replies.bytes else {}),
        "offline": {"bytes": schedule.offline.bytes, "rounds": schedule.offline.rounds},
        "online": {
            "bytes": schedule.online.bytes - case.uncounted.bytes,
            "rounds": schedule.online.rounds - case.uncounted.rounds,
        },
    }


def make_case(name: str, link: Link, **options: float | str | None) -> Case | Trial:
    if name not in BENCHMARKS:
        raise InputError(
            f"The benchmark {name!r} does not exist. Choose from {', '.join(BENCHMARKS)}."
        )
    given = {option: value for option, value in options.items() if value is not None}
    is_checked_psi = name == "psi" and (given.pop("checked", False) or "epsilon" in given)
    benchmark: Callable[..., Case | Trial] = (
        psi_modes.checked_psi if is_checked_psi else BENCHMARKS[name]
    )
    _, *accepted = inspect.signature(benchmark).parameters
    if "rounding" not in accepted:  # A bare protocol rounds nothing.
        given.pop("rounding", None)
    if unknown := [option for option in given if option not in accepted]:
        raise InputError(f"{name} does not take {_flags(unknown)}; it takes {_flags(accepted)}.")
    try:
        return benchmark(link, **given)
    except GraphError as error:
        raise InputError(f"This {name} cannot be built: {error}.") from error


def _flags(options: list[str]) -> str:
    return ", ".join(f"--{option.replace('_', '-')}" for option in options)
