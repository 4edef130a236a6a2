"""The memory and the processors that this process may use, under any control group."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def usable_memory(root: Path = Path("/")) -> int:
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for group in _groups(root, "memory"):
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            limits += _numbers(group / name)
    return min(limits)


def usable_processors(root: Path = Path("/")) -> int:
    """Threads beyond a quota would be paused for the rest of each period."""
    limits = [len(os.sched_getaffinity(0))]
    for group in _groups(root, "cpu"):
        first_version = _numbers(group / "cpu.cfs_quota_us") + _numbers(group / "cpu.cfs_period_us")
        for numbers in (_numbers(group / "cpu.max"), first_version):
            if len(numbers) == 2:
                limits.append(math.ceil(numbers[0] / numbers[1]))
    return min(limits)


def _groups(root: Path, controller: str) -> Iterator[Path]:
    """The process's group and all that contain it, in either version of cgroups.

    In a container the deeper ones may not exist, and the top one is the container's.
    """
    lines = ["0::/"]
    with suppress(OSError):
        lines += (root / "proc/self/cgroup").read_text().splitlines()
    for _, controllers, path in (line.split(":", 2) for line in lines):
        if not controllers or controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            yield from (root / "sys/fs/cgroup" / controllers / part for part in (own, *own.parents))


def _numbers(path: Path) -> list[int]:
    """No limit is spelled `max` or -1, and gives no number."""
    try:
        return [int(word) for word in path.read_text().split() if word.isdigit() and int(word)]
    except OSError:
        return []
