"""Fits a function with the cheapest table that is accurate enough."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray
from obliq._kernels import limits
from obliq.compiler.calibration import exponent_above
from obliq.compiler.lowering.costs import price_for_each, rates
from obliq.compiler.lowering.fixed import require_formats
from obliq.ir.functions import Reals
from obliq.plan import Link
from obliq.plan import instructions as ops

Curve = Callable[[Reals], Reals]

# The largest table that the kernels take costs more than a polynomial of one more degree.
_MAX_CELL_BITS = limits.MAX_TABLE_BITS - 1
_MAX_DEGREE = limits.MAX_SPLINE_DEGREE
_SCAN_POINTS = 1 << 14
# A table starts a cell early, since the cell that the parties find may be one too low. This leaves
# room for that cell and half of another in a table of 2^7 cells or more.
_SPAN_MARGIN = 1.02
# Chebyshev's nodes on [0, 1], on which least squares is close to the best fit.
_NODES = (1 - np.cos(np.linspace(0, np.pi, 17))) / 2
# The offset in a cell is a sum of two random shares, so it is most often near the middle. A fit
# with these weights has no bias, which a sum over thousands of results would gather.
_LIKELIHOOD = np.gradient(_NODES) * np.minimum(_NODES, 1 - _NODES)


@dataclass(frozen=True)
class Line:
    slope: int  # 0 or 1
    intercept: float


@dataclass(frozen=True)
class Spline:
    """The attributes of a `spline` instruction whose operand is x - origin."""

    origin: float
    in_fraction: int
    shift: int
    cell_bits: int
    out_fraction: int
    coefficients: NDArray[np.int64]  # [power, cell]
    # The largest error, the operand's rounding included.
    error: float
    # The largest error before the table's bias was removed.
    spread: float
    # No result is larger for an operand in the range that was fitted.
    reach: float

    @property
    def degree(self) -> int:
        return len(self.coefficients) - 1


@dataclass(frozen=True)
class Usage:
    """What a table's price depends on, besides its shape."""

    link: Link
    hidden: bool | None
    # With those of the other tables that share its rounds.
    values: int
    # The operand's own. A table that reads all of its bits adds no error by rounding it.
    fraction: int

    def price(self, shift: int, cell_bits: int, degree: int, ring: int, top_bits: int = 0) -> float:
        each, rounds = _price(self.link, self.hidden, shift, cell_bits, top_bits, degree, ring)
        return self.values * each + rounds * rates(self.link).round


@cache
def _price(
    link: Link, hidden: bool | None, shift: int, cell_bits: int, top: int, degree: int, ring: int
) -> tuple[float, int]:
    table = ops.Spline(shift, cell_bits, top, degree, [0] * ((degree + 1) << cell_bits), hidden)
    results = [min(max(ring, shift + 2), limits.MAX_RING), *([1, 1] if top else [])]
    return price_for_each(table, [shift + cell_bits + top], results, link)


def scan(low: float, high: float) -> Reals:
    """Sorted points that are dense both across the interval and near 0."""
    reach = max(-low, high, 2.0**-30)
    near = np.geomspace(reach * 2.0**-40, reach, _SCAN_POINTS)
    points = np.concatenate([np.linspace(low, high, _SCAN_POINTS), near, -near])
    return np.unique(points.clip(low, high))


def tail(curve: Curve, points: Reals, tolerance: float) -> tuple[Line, float] | None:
    """The line that the curve follows from `points[0]` on, and the point where it stops."""
    values = curve(points)
    best = None
    for slope in (0, 1):
        rest = values - slope * points
        intercept = round(float(rest[0]) / tolerance * 16) * tolerance / 16
        apart = np.flatnonzero(np.abs(rest - intercept) > tolerance)
        stop = int(apart[0]) - 1 if apart.size else len(points) - 1
        if stop > 0 and (best is None or stop > best[0]):
            best = stop, Line(slope, intercept)
    return None if best is None else (best[1], float(points[best[0]]))


def fit(
    curve: Curve, low: float, high: float, tolerance: float, usage: Usage, *, relative: bool = False
) -> Spline:
    """A table for low <= x <= high. If none is accurate enough, the most accurate one.

    If `relative`, the tolerance and the errors are for the smallest value, and grow with it.
    """
    require_formats(tolerance)
    points = np.linspace(low, high, _SCAN_POINTS)
    values = curve(points)
    smallest = float(np.abs(values).min()) if relative else math.inf
    slope = float((np.abs(np.diff(values) / np.diff(points)) / _leeway(values[1:], smallest)).max())
    value_bits = exponent_above(float(np.abs(values).max()) / tolerance)
    span = exponent_above((high - low) * _SPAN_MARGIN)
    in_fraction = min(exponent_above(slope / tolerance / 1.2), usage.fraction)
    index_bits = min(max(span + in_fraction, 8), 36)
    rounding = 0.0 if index_bits - span >= usage.fraction else slope * 2.0 ** (span - index_bits)

    def cost(shape: tuple[int, int]) -> float:
        cell_bits, degree = shape
        shift = index_bits - cell_bits
        return usage.price(shift, cell_bits, degree, value_bits + degree * shift)

    shapes = [
        (cell_bits, degree)
        for cell_bits in range(2, min(index_bits - 1, _MAX_CELL_BITS) + 1)
        for degree in range(1, _MAX_DEGREE + 1)
        if high - low + 2.0 ** (span - cell_bits) * 1.5 < 2.0**span or cell_bits >= 7
        if degree == 1 or value_bits + degree * (index_bits - cell_bits) <= 58
    ]
    tried = []
    for cell_bits, degree in sorted(shapes, key=cost):
        grid = _Grid(low, high, span, index_bits - span, index_bits - cell_bits, cell_bits)
        spline = _fit_cells(curve, grid, degree, tolerance, rounding, smallest)
        if spline.spread <= 3 * tolerance:
            return spline
        tried.append(spline)
    return min(tried, key=lambda spline: spline.error)


def _leeway(values: Reals, smallest: float) -> Reals:
    return np.maximum(np.abs(values) / smallest, 1)


@dataclass(frozen=True)
class _Grid:
    low: float
    high: float
    span: int
    in_fraction: int
    shift: int
    cell_bits: int


def _fit_cells(
    curve: Curve, grid: _Grid, degree: int, tolerance: float, rounding: float, smallest: float
) -> Spline:
    step, cell = 2.0**-grid.in_fraction, 2.0 ** (grid.span - grid.cell_bits)
    spare = 2.0**grid.span - (grid.high - grid.low) - cell
    origin = math.floor((grid.low - cell - spare / 2) / step) * step
    starts = origin + cell * np.arange(2**grid.cell_bits)
    used = (starts + 2 * cell > grid.low - step) & (starts <= grid.high + step)
    reach = 2.0 ** (grid.shift + 1) - 2
    with np.errstate(all="ignore"):
        rest = curve(starts[:, None] + _NODES * reach * step)
    out_fraction = degree * grid.shift - exponent_above(tolerance)
    # A cell outside [low, high] is fitted too, since it may be read before a tail starts.
    usable = np.isfinite(rest).all(1) & (np.abs(rest).max(1) < 2.0 ** (61 - out_fraction))
    rest = np.where(usable[:, None], rest, 0)
    leeway, rest = _leeway(rest, smallest), np.ldexp(rest, out_fraction)

    # Round the coefficients from the top power down, so that the lower ones absorb each rounding.
    coefficients = np.zeros((degree + 1, len(starts)), np.int64)
    for power in range(degree, -1, -1):
        leading = rest @ np.linalg.pinv(np.vander(_NODES, power + 1))[0]
        rounded = np.rint(leading / reach**power).clip(-(2.0**62), 2.0**62)
        coefficients[power] = rounded
        rest -= rounded[:, None] * (_NODES * reach) ** power
    bias = np.rint(np.average(rest, 1, _LIKELIHOOD))
    coefficients[0] += bias.astype(np.int64)
    error, spread = (
        math.ldexp(float(np.abs(errors / leeway)[used].max()), -out_fraction) + rounding
        if usable[used].all()
        else math.inf
        for errors in (rest - bias[:, None], rest)
    )
    return Spline(
        origin,
        grid.in_fraction,
        grid.shift,
        grid.cell_bits,
        out_fraction,
        coefficients,
        error,
        spread,
        largest_result(coefficients[:, used], grid.shift, out_fraction),
    )


def largest_result(coefficients: NDArray[np.int64], shift: int, out_fraction: int) -> float:
    powers = 2.0 ** ((shift + 1) * np.arange(len(coefficients)))
    largest = min(float((powers @ np.abs(coefficients)).max()), 2.0 ** (limits.MAX_RING - 4))
    return math.ldexp(largest, -out_fraction)
