"""Bounds on the chance that cuckoo hashing with three homes for each item fails.

By Hall's theorem it fails only if some k items have k - 1 homes in all. In a smallest such set,
each of those homes belongs to two items or more. The bounds sum over these sets.
"""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.typing import NDArray

_Logs = NDArray[np.float64]

# Of the n! [x^n] (e^x - 1 - x)^j ways to hit each of j places twice or more in n throws, any
# x gives a bound. This one is the best for three throws a place.
_X = 2.149
_LOG_TWICE = math.log(math.exp(_X) - 1 - _X)


def distinct_failure(items: int, places: int) -> float:
    """Each item has three distinct homes among all places."""
    k, factorials = np.arange(4, items + 1), _log_factorials(3 * max(items, places))
    anyhow = k * (factorials[k - 1] - factorials[k - 4])
    twice = factorials[3 * k] + _log_coefficient(k)
    every = k * math.log(places * (places - 1) * (places - 2))
    return _union(items, places, np.minimum(anyhow, twice) - every)


def parted_failure(items: int, positions: int) -> float:
    """Each item has one home in each of three parts of `positions` places."""
    k, factorials = np.arange(4, items + 1), _log_factorials(items)
    anyhow = 3 * k * np.log((k - 1) / 3)
    twice = 3 * factorials[k] + _log_coefficient(k)
    return _union(items, 3 * positions, np.minimum(anyhow, twice) - 3 * k * math.log(positions))


@cache
def fewest_places(items: int, failure: float) -> int:
    if items <= 3:
        return items
    return _first(items, lambda places: distinct_failure(items, places) <= failure)


def fewest_positions(items: int, failure: float) -> int:
    return _first(-(-items // 3), lambda positions: parted_failure(items, positions) <= failure)


def largest_load(items: int, chance: float, failure: float) -> int:
    """How many of the items, each there with this chance, a bucket holds: by Chernoff's bound."""
    mean = items * chance

    def is_rare(load: int) -> bool:
        return load - mean + load * math.log(mean / load) <= math.log(failure)

    return min(items, _first(math.ceil(mean), is_rare))


def _first(least: int, holds: Callable[[int], bool]) -> int:
    most = least
    while not holds(most):
        least, most = most + 1, 2 * most
    return least + bisect.bisect(range(least, most), False, key=holds)


def _log_coefficient(k: NDArray[np.int64]) -> _Logs:
    return (k - 1) * _LOG_TWICE - 3 * k * math.log(_X)


def _union(items: int, places: int, chances: _Logs) -> float:
    """`chances` is, from k = 4 on, that of given k items and k - 1 places."""
    if items > places:
        return 1.0
    k, factorials = np.arange(4, items + 1), _log_factorials(places)
    sets = factorials[items] - factorials[k] - factorials[items - k]
    homes = factorials[places] - factorials[k - 1] - factorials[places - k + 1]
    return min(1.0, float(np.exp(np.minimum(sets + homes + chances, 0)).sum()))


def _log_factorials(last: int) -> _Logs:
    return np.concatenate([[0], np.cumsum(np.log(np.arange(1, last + 1)))])
