"""`obliq bench vole`: a random vector, and shares of it times the server's scalar."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from obliq.bench.case import Figures, Trial
from obliq.bench.sketch import require_within
from obliq.errors import InputError, ObliqError
from obliq.plan import Instruction, Layer, Link, OutputSpec, Plan, Register
from obliq.plan import instructions as ops
from obliq.plan.variant import Variant
from obliq.runtime.local import run_locally
from obliq.runtime.stats import Phase, Stats

_MODULI = {"z64": 2**64, "p61": 2**61 - 1}
_MAX_COUNT = 2**24
_CHECKED_AT_ONCE = 2**16
_PAPER = "2^20 values of a prime field in about 5 s on one thread, at 80-bit security"


def vole(link: Link, count: int = 2**20, field: str = "z64") -> Trial:
    require_within("--count", count, 1, _MAX_COUNT)
    if field not in _MODULI:
        raise InputError(f"--field is {field!r}; it must be {' or '.join(_MODULI)}.")
    modulus = _MODULI[field]
    scalar = np.random.default_rng(0).integers(0, modulus, 1, np.uint64)
    variant = Variant(_plan(count, field, link), [scalar.view(np.int64)], {})

    def run(emulate: str | None) -> tuple[Stats, Figures]:
        result = run_locally(variant, {}, emulate)
        vector, product = result.outputs["y"].view(np.uint64)
        if not is_vole(vector, int(scalar[0]), product, modulus):
            raise ObliqError(
                "vole differs from the plain result. This is a bug in obliq; please report it."
            )
        assert result.stats is not None
        # The online phase only opens the result for that check.
        stats = replace(result.stats, online=Phase())
        return stats, {
            "field": field,
            "nanoseconds_each": 1e9 * stats.offline.seconds / count,
            "bits_each": 8 * stats.offline.bytes / count,
            "paper": _PAPER,
        }

    return Trial(run, count)


def is_vole(
    vector: NDArray[np.uint64], scalar: int, product: NDArray[np.uint64], modulus: int
) -> bool:
    """Also refuses a vector that repeats itself, as one of zeros would pass."""
    for first in range(0, len(vector), _CHECKED_AT_ONCE):
        part = slice(first, first + _CHECKED_AT_ONCE)
        if ((vector[part].astype(object) * scalar - product[part].astype(object)) % modulus).any():
            return False
    return bool((vector[1:] != vector[:-1]).all())


def _plan(count: int, field: str, link: Link) -> Plan:
    return Plan(
        registers=(Register(2 * count, 64),),
        instructions=(
            Instruction.of(ops.Vole(weight=0, prime=field == "p61"), [], [0]),
            Instruction.of(ops.Reveal(position=0, bits=64), [0], []),
        ),
        layers=(Layer("bench", "bench", 64, 0),),
        inputs=(),
        outputs=(OutputSpec("y", (2, count), "int64", 0),),
        has_range_bit=False,
        link=link,
    )


BENCHMARKS: dict[str, Callable[..., Trial]] = {"vole": vole}
