"""`obliq bench vole`."""

from __future__ import annotations

from collections.abc import Callable

from obliq.bench.case import Case

BENCHMARKS: dict[str, Callable[..., Case]] = {}
