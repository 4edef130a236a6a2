"""`obliq bench vole` and `ope`: a random VOLE, and a polynomial at the client's point."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from obliq.bench.case import Figures, Trial
from obliq.bench.sketch import Sketch, require_within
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


class _Polynomial(Sketch):
    def evaluate(
        self, coefficients: NDArray[np.int64], point: NDArray[np.int64], *, prime: bool
    ) -> int:
        self._weights.append(coefficients)
        operation = ops.Ope(len(self._weights) - 1, prime, coefficients.size - 1)
        return self.emit(operation, [self.from_client(point, 64)], [64])[0]


def vole(link: Link, count: int = 2**20, field: str = "z64") -> Trial:
    require_within("--count", count, 1, _MAX_COUNT)
    modulus = _modulus(field)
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


def ope(link: Link, count: int = 2**20, field: str = "p61") -> Trial:
    """`count` is the polynomial's degree."""
    require_within("--count", count, 1, _MAX_COUNT)
    modulus, sketch = _modulus(field), _Polynomial(1, 64)
    drawn = sketch.rng.integers(0, modulus, count + 2, np.uint64)
    point, coefficients = drawn[:1], drawn[1:]
    expected, z = 0, int(point[0])
    for coefficient in map(int, coefficients[::-1]):
        expected = (expected * z + coefficient) % modulus
    value = sketch.evaluate(coefficients.view(np.int64), point.view(np.int64), prime=field == "p61")
    case = sketch.finish([value], 64, np.zeros(1, np.int64), link)

    def run(emulate: str | None) -> tuple[Stats, Figures]:
        result = run_locally(case.variant, case.inputs, emulate)
        if int(result.outputs["y"].view(np.uint64)[0]) % modulus != expected:
            raise ObliqError(
                "ope differs from the plain result. This is a bug in obliq; please report it."
            )
        assert result.stats is not None
        phases = result.stats.offline, result.stats.online
        return result.stats, {
            "field": field,
            "nanoseconds_each": 1e9 * sum(phase.seconds for phase in phases) / count,
            "bits_each": 8 * sum(phase.bytes for phase in phases) / count,
            "paper": f"no figure of its own; it takes one VOLE, and the paper makes {_PAPER}",
        }

    return Trial(run, count)


def _modulus(field: str) -> int:
    if field not in _MODULI:
        raise InputError(f"--field is {field!r}; it must be {' or '.join(_MODULI)}.")
    return _MODULI[field]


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


BENCHMARKS: dict[str, Callable[..., Trial]] = {"vole": vole, "ope": ope}
