"""Limits on the memory that prepared queries take."""

from __future__ import annotations

import ctypes
import re
import threading
from collections import Counter
from collections.abc import Hashable, Iterable
from contextlib import suppress

from obliq.errors import InputError
from obliq.plan import Plan
from obliq.runtime.machine import usable_memory

# Even an empty query costs bookkeeping, so that no number of them is free.
_LEAST_BYTES = 1 << 14
_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "ki": 2**10, "mi": 2**20, "gi": 2**30}


def default_limit() -> int:
    """Half of the machine's memory, or of the container's."""
    return usable_memory() // 2


def query_bytes(plan: Plan) -> int:
    """What a party reserves for one query, from its offline phase to its result.

    The standing replies count too, though a connection holds them only once. Each run of a block
    counts its share of what the block takes.
    """
    runs = plan.schedule.runs
    return -(-sum(charges(plan, runs)) // runs)


def charges(plan: Plan, count: int) -> list[int]:
    """For so many queries that are prepared together. A block is freed with its last run."""
    schedule = plan.schedule
    largest = max((register.size for register in plan.registers), default=0)
    once = schedule.block_bytes + schedule.replies.bytes + 8 * largest
    is_last = [(number + 1) % schedule.runs == 0 or number + 1 == count for number in range(count)]
    return [max(schedule.stock_bytes + once * last, _LEAST_BYTES) for last in is_last]


def state_bytes(plans: Iterable[Plan]) -> int:
    """Of a session's one state. Plans from a peer might each keep other things there."""
    return sum(plan.schedule.state_bytes for plan in plans)


def return_to_system() -> None:
    """glibc would keep what a finished session has freed."""
    with suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)


class Budget:
    """An amount that threads take from and give back to. No holder gets more than `quota`."""

    def __init__(self, limit: int, quota: int | None = None) -> None:
        self.limit = limit
        self.used = 0
        self.quota = limit if quota is None else quota
        self._held: Counter[Hashable] = Counter()
        self._lock = threading.Lock()

    def take(self, amount: int, holder: Hashable = None) -> bool:
        with self._lock:
            if self.used + amount > self.limit or self._held[holder] + amount > self.quota:
                return False
            self.used += amount
            self._held[holder] += amount
            return True

    def give_back(self, amount: int, holder: Hashable = None) -> None:
        with self._lock:
            self.used -= amount
            self._held[holder] -= amount
            if not self._held[holder]:
                del self._held[holder]


def parse_size(text: str) -> int:
    match = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) ?([kmg]i?)?b?", text.strip().lower())
    if not match:
        raise InputError(f"{text!r} is no size. Give one such as 500MB or 4GiB.")
    return int(float(match[1]) * _UNITS[match[2] or ""])
