"""The unary functions that become tables. A new function is one entry."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

Reals = NDArray[np.float64]


@dataclass(frozen=True)
class Function:
    """A continuous function. The fitter finds flat and linear tails by itself."""

    evaluate: Callable[[Reals], Reals]
    # Set where f(x) = x**power, or 0 for the logarithm: the argument is then
    # normalised by its leading bit, which keeps the error relative.
    power: float | None = None
    domain: tuple[float, float] = (-math.inf, math.inf)


# Beyond this erf is 1 in float64. Lines between its samples err by less than 2^-30.
_ERF_REACH, _ERF_STEPS = 6, 2**17


@cache
def _erf_samples() -> tuple[Reals, Reals]:
    points = np.linspace(-_ERF_REACH, _ERF_REACH, _ERF_STEPS + 1)
    values = np.array([math.erf(point) for point in points])
    return values, np.diff(values, append=1.0)


def _erf(x: Reals) -> Reals:
    """As `np.interp`, which would search for each place."""
    values, rises = _erf_samples()
    places = (np.clip(x, -_ERF_REACH, _ERF_REACH) / (2 * _ERF_REACH) + 0.5) * _ERF_STEPS
    below = np.fmax(places, 0).astype(np.intp)
    return np.asarray(values[below] + (places - below) * rises[below])


def _sigmoid(x: Reals) -> Reals:
    return 0.5 + 0.5 * np.tanh(0.5 * x)


def _softplus(x: Reals) -> Reals:
    return np.asarray(np.logaddexp(x, 0.0))


def _gelu_tanh(x: Reals) -> Reals:
    return x * _sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x))


_POSITIVE = (0.0, math.inf)

FUNCTIONS: dict[str, Function] = {
    "asinh": Function(np.arcsinh),
    "atan": Function(np.arctan),
    "cos": Function(np.cos),
    "elu": Function(lambda x: np.maximum(x, 0) + np.expm1(np.minimum(x, 0))),
    "erf": Function(_erf),
    "exp": Function(np.exp),
    "gelu": Function(lambda x: 0.5 * x * (1 + _erf(x / math.sqrt(2)))),
    "gelu_tanh": Function(_gelu_tanh),
    "log": Function(np.log, power=0, domain=_POSITIVE),
    "mish": Function(lambda x: x * np.tanh(_softplus(x))),
    "reciprocal": Function(lambda x: 1 / x, power=-1),
    "rsqrt": Function(lambda x: 1 / np.sqrt(x), power=-0.5, domain=_POSITIVE),
    "sigmoid": Function(_sigmoid),
    "silu": Function(lambda x: x * _sigmoid(x)),
    "sin": Function(np.sin),
    "softplus": Function(_softplus),
    "sqrt": Function(np.sqrt, power=0.5, domain=_POSITIVE),
    "tanh": Function(np.tanh),
}
