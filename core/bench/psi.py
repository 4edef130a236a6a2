"""`obliq bench psi`."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from obliq.bench.case import Case, Figures
from obliq.bench.sketch import require_within
from obliq.compiler.intersection import INPUT, intersection
from obliq.compiler.lowering.lookups.key_layout import MAX_ENTRIES
from obliq.hashing import LIMBS, MAX_KEYS
from obliq.plan import Link
from obliq.runtime.stats import Stats

_MAX_COUNT = 2**14
_MAX_LABEL_BITS = 2**16

# Tables 7.2 and 7.4 of the thesis, for 2^20 keys: by the client's items and the label's bits, the
# online seconds on one thread and the megabytes. Its labels end in the clear, and ours as shares.
_PAPER = {
    (128, 0): (0.9, 4.7),
    (256, 0): (2.4, 5.2),
    (512, 0): (1.0, 5.4),
    (1024, 0): (2.0, 7.4),
    (2048, 0): (2.1, 9.3),
    (4096, 0): (4.2, 15.6),
    (256, 8 * 288): (4.6, 17.6),
}


def psi(link: Link, count: int = 1024, table_size: int = MAX_KEYS, bits: int = 0) -> Case:
    """Half of the client's items are keys. With `bits`, each key has a label of that width."""
    require_within("--count", count, 1, _MAX_COUNT)
    require_within("--table-size", table_size, 1, MAX_KEYS)
    require_within("--bits", bits, 0, min(_MAX_LABEL_BITS, MAX_ENTRIES // table_size * 16))
    random = np.random.default_rng(0)

    def draw(rows: int, columns: int) -> np.typing.NDArray[np.int16]:
        return random.integers(-(2**15), 2**15, (rows, columns), np.int16)

    keys, places = draw(table_size, LIMBS), random.integers(0, table_size, count)
    is_key = np.arange(count) % 2 == 0
    hashes = np.where(is_key[:, None], keys[places], draw(count, LIMBS))
    labels = draw(table_size, -(-bits // 16)) if bits else None
    variant = intersection(keys, link, batch=count, labels=labels, output="y")
    expected = is_key if labels is None else labels[places] * is_key[:, None]

    def figures(stats: Stats) -> Figures:
        ours: Figures = {"megabytes": (stats.offline.bytes + stats.online.bytes) / 1e6}
        setting = (
            (count, bits) if (count, bits) in _PAPER else (256, 8 * 288) if bits else (1024, 0)
        )
        seconds, megabytes = _PAPER[setting]
        labeled = f", labels of {setting[1]} bits in the clear" if bits else ""
        return ours | {
            "paper_megabytes": megabytes,
            "online_seconds": stats.online.seconds,
            "paper_online_seconds": seconds,
            "paper_setting": f"{MAX_KEYS} against {setting[0]} items{labeled}, one thread",
        }

    return Case(variant, {INPUT: hashes}, expected.astype(np.int64), 0, count, figures)


BENCHMARKS: dict[str, Callable[..., Case]] = {"psi": psi}
