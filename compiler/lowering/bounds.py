"""Proved bounds on a tensor's values, rounding included.

Intervals alone grow by the square root of the width at each matrix product. So each row (the last
axis) also lies in a ball, which a product stretches only by the matrix's spectral norm.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from obliq.ir.functions import Reals
from obliq.ir.graph import Shape

# Beyond this side the Frobenius norm stands in for the spectral one.
_LARGEST_GRAM = 2048
_SQUARINGS = 4


@dataclass(frozen=True)
class Ball:
    center: Reals
    radius: float


@dataclass(frozen=True)
class Bounds:
    """All arrays have the tensor's shape."""

    low: Reals
    high: Reals
    known_ball: Ball | None = None
    # A bound on the sum of the magnitudes in a row, where one is known.
    row_sum: float = math.inf

    @staticmethod
    def between(low: ArrayLike, high: ArrayLike, shape: Shape) -> Bounds:
        ends = [np.broadcast_to(np.asarray(end, np.float64), shape) for end in (low, high)]
        return Bounds(ends[0], ends[1])

    @cached_property
    def magnitude(self) -> float:
        return max(-float(_distinct(self.low).min()), float(_distinct(self.high).max()), 0.0)

    @cached_property
    def ball(self) -> Ball:
        boxed = Ball((self.low + self.high) / 2, _row_norm((self.high - self.low) / 2))
        if self.known_ball is not None and self.known_ball.radius < boxed.radius:
            return self.known_ball
        return boxed

    @property
    def row_norm(self) -> float:
        boxed = _row_norm(np.maximum(-self.low, self.high))
        return min(boxed, _row_norm(self.ball.center) + self.ball.radius)

    @property
    def _width(self) -> int:
        return int(self.low.shape[-1]) if self.low.ndim else 1

    def moved(self, move: Callable[[Reals], Reals], *, within_rows: bool) -> Bounds:
        """Follow a change of layout. With `within_rows`, each new row is part of one old row."""
        if self.known_ball is None and _distinct(self.low).size == _distinct(self.high).size == 1:
            shape = move(np.broadcast_to(np.int8(0), self.low.shape)).shape
            same = Bounds.between(self.low.flat[0], self.high.flat[0], shape)
            return replace(same, row_sum=self.row_sum if within_rows else math.inf)
        if not within_rows:
            return Bounds(move(self.low), move(self.high))
        ball = self.known_ball and Ball(move(self.known_ball.center), self.known_ball.radius)
        return Bounds(move(self.low), move(self.high), ball, self.row_sum)

    def widened(self, error: float) -> Bounds:
        ball = self.known_ball and replace(
            self.known_ball, radius=self.known_ball.radius + error * math.sqrt(self._width)
        )
        low, high = _each(np.subtract, self.low, error), _each(np.add, self.high, error)
        return Bounds(low, high, ball, self.row_sum + error * self._width)

    def rounded(self, step: float) -> Bounds:
        """Bound the values after each was rounded to a neighbouring multiple of `step`."""
        low = _each(lambda ends: np.floor(ends / step) * step, self.low)
        high = _each(lambda ends: np.ceil(ends / step) * step, self.high)
        return replace(self.widened(step), low=low, high=high)

    def clipped(self, low: float, high: float) -> Bounds:
        """Tighten the bounds, given that no value is outside these limits."""
        return replace(
            self, low=_each(np.clip, self.low, low, high), high=_each(np.clip, self.high, low, high)
        )

    def __add__(self, other: Bounds) -> Bounds:
        ball = None
        if self.known_ball or other.known_ball:
            ball = Ball(self.ball.center + other.ball.center, self.ball.radius + other.ball.radius)
        return Bounds(
            _each(np.add, self.low, other.low), _each(np.add, self.high, other.high), ball
        )

    def __neg__(self) -> Bounds:
        ball = self.known_ball and Ball(-self.known_ball.center, self.known_ball.radius)
        return Bounds(
            _each(np.negative, self.high), _each(np.negative, self.low), ball, self.row_sum
        )

    def __mul__(self, other: Bounds) -> Bounds:
        ends = product((self.low, self.high), (other.low, other.high))
        corners = [_each(np.multiply, a, b) for a, b in ends]
        low, high = (reduce(partial(_each, pick), corners) for pick in (np.minimum, np.maximum))
        return Bounds(low, high)

    def scaled(self, factors: Reals) -> Bounds:
        ends = self.low * factors, self.high * factors
        ball = self.known_ball and Ball(
            self.known_ball.center * factors, self.known_ball.radius * float(np.abs(factors).max())
        )
        return Bounds(np.minimum(*ends), np.maximum(*ends), ball)

    def largest(self, axis: int) -> Bounds:
        shape = self.low.shape[:axis] + self.low.shape[axis + 1 :]
        return Bounds.between(_distinct(self.low).max(axis), _distinct(self.high).max(axis), shape)

    def either(self, other: Bounds) -> Bounds:
        return Bounds(np.minimum(self.low, other.low), np.maximum(self.high, other.high))

    def times_matrix(self, weights: Reals, column_norms: Reals, stretch: float) -> Bounds:
        """Bound the product of these [batch, rows, inner] with [batch, inner, columns] weights.

        `stretch` is at least their spectral norm.
        """
        both = np.concatenate([(self.low + self.high) / 2, self.ball.center], -2) @ weights
        middle, center = np.split(both, 2, -2)
        reach = (self.high - self.low) / 2 @ np.abs(weights)
        spread = self.ball.radius * column_norms
        return Bounds(
            np.maximum(middle - reach, center - spread),
            np.minimum(middle + reach, center + spread),
            Ball(center, self.ball.radius * stretch),
        )

    def times_secret_matrix(self, other: Bounds) -> Bounds:
        left, right = np.maximum(-self.low, self.high), np.maximum(-other.low, other.high)
        reach = np.minimum(left @ right, self.row_norm * np.linalg.norm(right, axis=-2)[:, None])
        if math.isfinite(self.row_sum):
            reach = np.minimum(reach, self.row_sum * right.max(-2, keepdims=True))
        return Bounds(-reach, reach)


def _distinct(values: ArrayLike) -> Reals:
    """Keep one entry of each axis along which an array is only broadcast."""
    array = np.asarray(values)
    return np.asarray(array[tuple(slice(None if stride else 1) for stride in array.strides)])


def _each(operation: Callable[..., Any], *operands: ArrayLike) -> Reals:
    """Work entry by entry, but only once on those that repeat."""
    shape = np.broadcast_shapes(*map(np.shape, operands))
    return np.broadcast_to(operation(*map(_distinct, operands)), shape)


def _row_norm(values: Reals) -> float:
    return float(np.linalg.norm(np.atleast_1d(values), axis=-1).max())


def spectral_norm(matrices: NDArray[Any]) -> float:
    """An upper bound, a few percent loose: the Frobenius norm of a power of the Gram matrix."""
    if min(matrices.shape[-2:]) > _LARGEST_GRAM:
        return float(np.linalg.norm(matrices.astype(np.float64), axis=(-2, -1)).max())
    wide = matrices if matrices.shape[-2] < matrices.shape[-1] else matrices.swapaxes(-2, -1)
    power, logarithm = wide.astype(np.float64), 0.0
    for step in range(1, _SQUARINGS + 1):
        power = power @ power.swapaxes(-2, -1)
        size = float(np.linalg.norm(power, axis=(-2, -1)).max())
        if not size:
            return 0.0
        power, logarithm = power / size, logarithm + math.log(size) / 2**step
    return math.exp(logarithm) * (1 + 1e-6)
