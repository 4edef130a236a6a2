"""`obliq bench psi`, and `bench keyed` for the lookup of a `KeyedEmbedding`."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from obliq._kernels import sets
from obliq.bench.case import Case, Figures
from obliq.bench.sketch import require_within
from obliq.compiler.lowering.context import Context
from obliq.compiler.lowering.linear.weights import WEIGHT_BITS
from obliq.compiler.lowering.lookups.key_layout import MAX_ENTRIES
from obliq.compiler.lowering.lookups.keyed import find
from obliq.compiler.sets import answers
from obliq.compiler.sets.encoding import encode
from obliq.compiler.sets.layout import most_keys
from obliq.compiler.sets.members import Members
from obliq.compiler.sets.plans import FOUND, INPUT, ROWS, match_plan
from obliq.compiler.sets.rows import MAX_ROW_BYTES
from obliq.hashing import LIMB_RANGE, LIMBS, MAX_KEYS
from obliq.plan import InputSpec, Layer, Link, OutputSpec, Plan
from obliq.plan.encoding import Arrays
from obliq.plan.variant import Variant
from obliq.runtime.stats import Stats

_MAX_COUNT = 2**14
_MAX_BITS = 2**16

# Tables 7.2 to 7.4 of the thesis. By the server's keys, the client's items and a label's bits: the
# online seconds on one thread, and the megabytes.
PAPER = {
    (2**20, 128, 0): (0.9, 4.7),
    (2**20, 256, 0): (2.4, 5.2),
    (2**20, 512, 0): (1.0, 5.4),
    (2**20, 1024, 0): (2.0, 7.4),
    (2**20, 2048, 0): (2.1, 9.3),
    (2**20, 4096, 0): (4.2, 15.6),
    (2**20, 5535, 0): (4.23, 16.13),
    (2**20, 11041, 0): (4.49, 20.49),
    (2**24, 128, 0): (9.1, 11.2),
    (2**24, 256, 0): (9.1, 11.2),
    (2**24, 512, 0): (9.1, 11.2),
    (2**24, 1024, 0): (17.7, 11.2),
    (2**24, 2048, 0): (12.6, 24.5),
    (2**24, 4096, 0): (22.0, 24.6),
    (2**24, 5535, 0): (22.01, 25.09),
    (2**24, 11041, 0): (20.1, 53.3),
    (2**20, 256, 8 * 288): (4.6, 17.6),
}


@dataclass(frozen=True)
class _Sample:
    members: Members
    hashes: NDArray[np.int16]
    # Each item's row or zeros, or else whether it is a key.
    expected: NDArray[np.int64]


def psi(link: Link, count: int = 1024, table_size: int = 2**20, bits: int = 0) -> Case:
    """Half of the client's items are keys. With `bits`, each key has a label of that width.

    Labels that are too large for a served set are looked up as in `keyed`.
    """
    require_within("--count", count, 1, _MAX_COUNT)
    require_within("--bits", bits, 0, _MAX_BITS)
    columns = -(-bits // sets.ENTRY_BITS)
    require_within("--table-size", table_size, 1, max(most_keys(columns), MAX_KEYS))
    if bits > 8 * MAX_ROW_BYTES or table_size > most_keys(columns):
        return keyed(link, count, table_size, bits)
    sample = _sample(count, table_size, columns, range(2**sets.ENTRY_BITS))
    started = time.perf_counter()
    encoded = encode(sample.members, ("key", "label") if bits else ())
    seconds = time.perf_counter() - started
    layout = encoded.layout
    plans = [match_plan(layout, batch, encoded.names, link) for batch in layout.batches]
    plan = answers.plan_for(plans, count)

    def read(outputs: Arrays) -> NDArray[Any]:
        if bits:
            return np.asarray(answers.by_string(outputs, ROWS, count) % 2**sets.ENTRY_BITS)
        return answers.by_string(outputs, FOUND, count)

    variant = Variant(plan, [encoded.table], {})
    inputs = {INPUT: answers.padded(plan, sample.hashes)}
    figures = partial(_beside_the_paper, count, table_size, bits)
    return Case(variant, inputs, sample.expected, 0, count, figures, read=read, built_in=seconds)


def keyed(link: Link, count: int = 1, table_size: int = MAX_KEYS, bits: int = 256) -> Case:
    """As `psi`, but each row is routed to its item as shares, before it is opened for the check."""
    require_within("--count", count, 1, _MAX_COUNT)
    require_within("--table-size", table_size, 1, MAX_KEYS)
    require_within("--bits", bits, 1, min(_MAX_BITS, MAX_ENTRIES // table_size * WEIGHT_BITS))
    sample = _sample(count, table_size, -(-bits // WEIGHT_BITS), range(-(2**15), 2**15))
    context = Context(precision=0, link=link)
    hashes = context.assembler.input(0, count * LIMBS)
    rows = find(context, sample.members.keys, sample.members.rows, hashes)
    context.assembler.reveal(rows, WEIGHT_BITS, 0)
    plan = Plan(
        *context.assembler.finish(),
        layers=(Layer("keyed", "KeyedLookup", WEIGHT_BITS, 0),),
        inputs=(InputSpec("x", (count, LIMBS), "int16", 0, *LIMB_RANGE, is_id=False),),
        outputs=(OutputSpec("y", sample.expected.shape, "int16", 0),),
        has_range_bit=False,
        link=link,
    )
    variant = Variant(plan, context.assembler.weights, {})
    figures = partial(_beside_the_paper, count, table_size, bits)
    return Case(variant, {"x": sample.hashes}, sample.expected, 0, count, figures)


def _sample(count: int, table_size: int, columns: int, entries: range) -> _Sample:
    random = np.random.default_rng(0)
    keys, strangers = (
        random.integers(-(2**15), 2**15, (size, LIMBS), np.int16) for size in (table_size, count)
    )
    rows = random.integers(entries.start, entries.stop, (table_size, columns), np.int16)
    places, is_key = random.integers(0, table_size, count), np.arange(count) % 2 == 0
    expected = rows[places] * is_key[:, None] if columns else is_key
    hashes = np.where(is_key[:, None], keys[places], strangers)
    return _Sample(Members(keys, rows), hashes, expected.astype(np.int64))


def _beside_the_paper(count: int, table_size: int, bits: int, stats: Stats) -> Figures:
    """Take the paper's smallest setting that is at least as large, or else its largest."""
    alike = [setting for setting in PAPER if bool(setting[2]) == bool(bits)]
    keys = min((x[0] for x in alike if x[0] >= table_size), default=alike[-1][0])
    alike = [setting for setting in alike if setting[0] == keys]
    setting = next((x for x in alike if x[1] >= count), alike[-1])
    seconds, megabytes = PAPER[setting]
    labeled = f", labels of {setting[2]} bits in the clear" if bits else ""
    return {
        "megabytes": (stats.offline.bytes + stats.online.bytes) / 1e6,
        "paper_megabytes": megabytes,
        "online_seconds": stats.online.seconds,
        "paper_online_seconds": seconds,
        "paper_setting": f"{keys} against {setting[1]} items{labeled}, one thread",
    }


BENCHMARKS: dict[str, Callable[..., Case]] = {"psi": psi, "keyed": keyed}
