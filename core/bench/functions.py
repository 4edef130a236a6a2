"""The functions of Table 9 of "ROTL: Faster Lookup Table Evaluation", each from one table."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from obliq.bench.assembly import Assembly
from obliq.bench.case import Case, Figures
from obliq.bench.sketch import require_within
from obliq.compiler.lowering import formats
from obliq.compiler.lowering.assembler import MAX_RING
from obliq.compiler.lowering.bounds import Bounds
from obliq.compiler.lowering.fixed import Fixed
from obliq.compiler.lowering.nonlinear import fitting, pieces
from obliq.ir.functions import FUNCTIONS
from obliq.plan import Link
from obliq.runtime.stats import Stats

# The paper has 256 cubic pieces, and names no range or error. So these are obliq's own choice.
_RANGES = {
    **dict.fromkeys(("sigmoid", "tanh"), (-7.5, 7.5)),
    **dict.fromkeys(("rsqrt", "log", "sqrt"), (0.5, 15.5)),
}
_FRACTION = 16
# In steps of that fraction: 3 for a fit, as many for its bias, and 2 for rounding the result.
_TOLERANCE = 8
_MAX_COUNT = 2**20
# The table gives these for all five, for each of 10,000 values on one thread.
_PAPER: Figures = {
    "paper_bits_each": 10_843,
    "paper_online_bits_each": 1624,
    "paper_microseconds_each_lan": 130,
    "paper_microseconds_each_wan": 724,
}


def function(name: str, link: Link, count: int = 10_000) -> Case:
    """Operands and results are shared, with 16 bits after the point. The opening is counted."""
    require_within("--count", count, 1, _MAX_COUNT)
    (low, high), curve, one = _RANGES[name], FUNCTIONS[name].evaluate, 2**_FRACTION
    assembly = Assembly(np.random.default_rng(0), link)
    context, operands = assembly.context, np.linspace(low * one, high * one, count).astype(np.int64)
    x = Fixed(assembly.shared(operands), (count,), _FRACTION, Bounds.between(low, high, (count,)))
    table = fitting.fit(curve, low, high, 1 / one, pieces.usage_of(context, x))
    y = formats.with_fraction(context, pieces.read(context, x, table, alone=True).value, _FRACTION)
    expected = np.rint(curve(operands / one) * one).astype(np.int64)

    def figures(stats: Stats) -> Figures:
        return {
            "table": f"{2**table.cell_bits} pieces of degree {table.degree}, {low:g} to {high:g}",
            "error_unit": f"2^-{_FRACTION}",
            "bits_each": round(8 * (stats.offline.bytes + stats.online.bytes) / count, 2),
            "online_bits_each": round(8 * stats.online.bytes / count, 2),
            "microseconds_each": 1e6 * (stats.offline.seconds + stats.online.seconds) / count,
            **_PAPER,
        }

    case = assembly.finish([y.wire], MAX_RING, expected, count)
    return replace(case, tolerance=_TOLERANCE, figures=figures)


BENCHMARKS: dict[str, Callable[..., Case]] = {name: partial(function, name) for name in _RANGES}
