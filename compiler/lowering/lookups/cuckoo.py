"""The smallest cuckoo tables that fail rarely enough, by the kernels' bounds."""

from __future__ import annotations

import bisect
from collections.abc import Callable
from functools import cache

from obliq._kernels import failure


@cache
def fewest_places(items: int, risk: float) -> int:
    """Each item has three distinct homes among all places."""
    return first_from(items, lambda places: failure.distinct_homes(items, places) <= risk)


def first_from(least: int, holds: Callable[[int], bool]) -> int:
    """Return the first number for which a condition holds that then holds for all larger ones."""
    most = least
    while not holds(most):
        least, most = most + 1, 2 * most
    return least + bisect.bisect(range(least, most), False, key=holds)
