"""Floats as integers in the same order, so that a comparison needs no number format."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

# A key enters a plan as one word for a float32, and as a high and a low one for a float64.
WORD_BITS = 32
# A high word beyond that of infinity. It stands for a missing value, and so does its negative.
MISSING_WORD = 2**31 - 2**16


def keys_of(values: ArrayLike, bits: int) -> NDArray[np.int64]:
    """Round to a float of that width, and count the floats from 0 to there."""
    with np.errstate(over="ignore"):
        floats = np.asarray(values, np.float64).astype(f"float{bits}")
    sizes = np.asarray(np.abs(floats)).view(f"int{bits}").astype(np.int64)
    return np.where(floats < 0, -sizes, sizes)


def values_of(keys: NDArray[np.int64], bits: int) -> NDArray[np.float64]:
    sizes = np.asarray(np.abs(keys)).astype(f"int{bits}").view(f"float{bits}")
    with np.errstate(invalid="ignore"):
        return np.where(keys < 0, -sizes, sizes).astype(np.float64)


def missing_key(bits: int) -> int:
    return MISSING_WORD << bits - WORD_BITS


def to_words(keys: NDArray[np.int64], bits: int) -> list[NDArray[np.int64]]:
    return [keys] if bits == WORD_BITS else [keys >> WORD_BITS, keys % 2**WORD_BITS]


def from_words(high: NDArray[Any], low: NDArray[Any] | None = None) -> NDArray[np.int64]:
    return np.asarray(high if low is None else (high << WORD_BITS) + low, np.int64)
