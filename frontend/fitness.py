"""Finds calibration samples that would give a bad number format."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np
from obliq.ir.evaluate import Array
from obliq.plan.encoding import Arrays

# An entry looks like junk if it is this many times larger than all that are not.
_GAP = 64
# At most one entry in this many is taken for junk. More are a part of the data.
_RARITY = 50
# With fewer rows than this, a large entry cannot be told from a large column.
_FEWEST_ROWS = 4
# Stands in for the other entries where they are all 0.
_ORDINARY_SIZE = 4.0


def junk_entries(samples: Sequence[Arrays], declared: Collection[str]) -> list[str]:
    """A sentence for each float input whose format a few outlying entries would set."""
    found = []
    for name, first in samples[0].items() if samples else ():
        if first.dtype.kind != "f" or name in declared:
            continue
        width = first.shape[-1] if first.ndim else 1
        alike = [x[name] for x in samples if x[name].shape[-1:] == first.shape[-1:]]
        sizes = np.abs(np.concatenate([x.reshape(-1, width) for x in alike]), dtype=np.float64)
        junk = _outliers(sizes) if len(sizes) >= _FEWEST_ROWS else []
        if not junk and sizes.size >= _FEWEST_ROWS and (sizes != 0).sum(0).min() < _FEWEST_ROWS:
            junk = _outliers(sizes.reshape(-1, 1), zeros_count=True)
        if junk:
            found.append(
                f"A sample of the input {name!r} holds {max(junk):g}, which is far beyond the "
                "other entries and sets the number format for all"
            )
    return found


def _outliers(sizes: Array, zeros_count: bool = False) -> list[float]:
    """The largest entry of each column whose top few stand far above its others."""
    count = max(len(sizes) // _RARITY, 1) + 1
    top = -np.sort(np.partition(-sizes, count - 1, axis=0)[:count], axis=0)
    others = np.where(top[1:] > 0, top[1:], _ORDINARY_SIZE if zeros_count else np.inf)
    return [float(size) for size in top[0, (top[:-1] > _GAP * others).any(0)]]
