"""Fits a function with the cheapest table that is accurate enough."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from obliq._kernels import limits
from obliq.compiler.calibration import exponent_above
from obliq.compiler.lowering.fixed import require_formats
from obliq.ir.functions import Reals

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
_OT_BITS = 40  # what one OT costs, in traffic and time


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

    @property
    def degree(self) -> int:
        return len(self.coefficients) - 1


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


def fit(curve: Curve, low: float, high: float, tolerance: float) -> Spline:
    """A table for low <= x <= high. If none is accurate enough, the most accurate one."""
    require_formats(tolerance)
    points = np.linspace(low, high, _SCAN_POINTS)
    values = curve(points)
    slope = float(np.abs(np.diff(values) / np.diff(points)).max())
    value_bits = exponent_above(float(np.abs(values).max()) / tolerance)
    span = exponent_above((high - low) * _SPAN_MARGIN)
    index_bits = min(max(span + exponent_above(slope / tolerance / 1.2), 8), 36)

    def cost(shape: tuple[int, int]) -> float:
        cell_bits, degree = shape
        shift = index_bits - cell_bits
        ring = value_bits + degree * shift
        one_hot = 2 * cell_bits * _OT_BITS + (3 << cell_bits)
        return one_hot + 2 * degree * shift * (_OT_BITS + ring)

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
        spline = _fit_cells(curve, grid, degree, tolerance, slope)
        if spline.spread <= 3 * tolerance:
            return spline
        tried.append(spline)
    return min(tried, key=lambda spline: spline.error)


@dataclass(frozen=True)
class _Grid:
    low: float
    high: float
    span: int
    in_fraction: int
    shift: int
    cell_bits: int


def _fit_cells(curve: Curve, grid: _Grid, degree: int, tolerance: float, slope: float) -> Spline:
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
    rest = np.ldexp(np.where(usable[:, None], rest, 0), out_fraction)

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
        math.ldexp(float(np.abs(errors[used]).max()), -out_fraction) + slope * step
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
    )
