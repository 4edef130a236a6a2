"""The programs of `obliq psi`: which of the client's strings the server has, or how many.

A set has a plan of each kind for each size of batch, and all of them read one table. An input's
first axis counts queries. That of a count has one more axis, for the batches of one query.
"""

from __future__ import annotations

from dataclasses import asdict

from obliq._kernels import sets
from obliq.compiler.lowering.assembler import Assembler, Form, Wire
from obliq.compiler.sets.layout import Batch, SetLayout
from obliq.hashing import LIMB_RANGE, LIMBS
from obliq.plan import InputSpec, Layer, Link, OutputSpec, Plan, PublicValue
from obliq.plan import instructions as ops

INPUT = "psi_hashes"
# By bucket, whether it holds a key and its row; by string, its bucket.
FOUND, ROWS, BUCKETS = "psi_found", "psi_rows", "psi_buckets"
COUNT = "psi_count"
NAMES = "names of the columns"

# A false match among this many is rarer than a query may fail.
MAX_STRINGS = 2**23
# A count is one query, since counts of parts would tell more. So all of it is in memory at once.
MAX_COUNTED = 2**17
# A set with labels may have batches of one plane alone, whose placement fails once in 2^47.
MAX_STRINGS_FOR_ROWS = 2**16

_LIMB_BITS = 16
# So many batches of the largest size may make up a count. A query is padded to the next of them.
_REPEATS = (2, 3, 4, 6, 8, 12, 16, 24, 32, 48)


def input_spec(*sizes: int) -> InputSpec:
    return InputSpec(INPUT, (1, *sizes, LIMBS), "int16", 0, *LIMB_RANGE, is_id=False)


def all_plans(
    layout: SetLayout, names: tuple[str, ...], link: Link, *, count_only: bool = False
) -> list[Plan]:
    batches = layout.batches
    most = -(-(MAX_STRINGS_FOR_ROWS if layout.columns else MAX_COUNTED) // batches[-1].strings)
    repeats = [count for count in _REPEATS if count < most] + [most]
    return [
        *(match_plan(layout, batch, names, link) for batch in batches if not count_only),
        *(count_plan(layout, batch, 1, link) for batch in batches),
        *(count_plan(layout, batches[-1], count, link) for count in repeats),
    ]


def match_plan(layout: SetLayout, batch: Batch, names: tuple[str, ...], link: Link) -> Plan:
    """Open each bucket's bit and row. The client knows its buckets, so it routes them itself."""
    assembler, buckets = Assembler(), batch.planes * sets.SLOTS
    hashes = assembler.input(0, batch.strings * LIMBS)
    differences, places, *rows = _look_up(assembler, layout, batch, hashes, with_rows=bool(names))
    matches = _matches(assembler, differences, batch.tags)
    assembler.reveal(assembler.total(matches, layout.ways, buckets), 1, 0)
    assembler.reveal(places, buckets.bit_length() + 1, 1)
    outputs = [
        OutputSpec(FOUND, (1, buckets), "bool", 0),
        OutputSpec(BUCKETS, (1, batch.strings), "int32", 0),
    ]
    if rows:
        own = assembler.select(matches, *rows)
        merged = assembler.total(own, layout.ways, buckets * layout.columns)
        assembler.reveal(merged, sets.ENTRY_BITS, 2)
        outputs.append(OutputSpec(ROWS, (1, buckets, layout.columns), "int16", 0))
    return _finish(assembler, input_spec(batch.strings), outputs, names, link)


def count_plan(layout: SetLayout, batch: Batch, repeats: int, link: Link) -> Plan:
    """Sum the buckets' bits as shares, and open that sum alone."""
    assembler, size = Assembler(), batch.strings * LIMBS
    hashes = assembler.input(0, repeats * size)
    parts = [assembler.view(hashes, [size], [1], first) for first in range(0, hashes.size, size)]
    differences = [_look_up(assembler, layout, batch, x, with_rows=False)[0] for x in parts]
    matches = _matches(assembler, assembler.join(differences, batch.tags * layout.ways), batch.tags)
    found = assembler.total(matches, layout.ways, matches.size // layout.ways)
    ones = assembler.select(found, assembler.constant([1], found.size, with_client=False))
    bits = (repeats * batch.strings).bit_length() + 1
    assembler.reveal(assembler.total(ones, ones.size, 1), bits, 0)
    outputs = [OutputSpec(COUNT, (1,), "int64", 0)]
    return _finish(assembler, input_spec(repeats, batch.strings), outputs, (), link)


def _look_up(
    assembler: Assembler, layout: SetLayout, batch: Batch, hashes: Wire, *, with_rows: bool
) -> list[Wire]:
    candidates = layout.ways * batch.planes * sets.SLOTS
    outputs = [Wire(batch.tags * candidates), Wire(batch.strings, with_client=True)]
    outputs += [Wire(candidates * layout.columns)] if with_rows else []
    operation = ops.SetLookup(**asdict(layout), planes=batch.planes, tags=batch.tags, table=0)
    assembler.emit([hashes], outputs, lambda _: Form(operation, [_LIMB_BITS]))
    return outputs


def _matches(assembler: Assembler, differences: Wire, tags: int) -> Wire:
    """For each way of each bucket, whether all its tags are equal."""
    size = differences.size // tags
    equal = assembler.reading(ops.IsZero(sets.PRIME.bit_length()), differences, differences.size)
    each = [assembler.view(equal, [size], [1], tag * size) for tag in range(tags)]
    return assembler.modular(ops.Flute([0] * (2**tags - 1) + [1]), each, size, local=False)


def _finish(
    assembler: Assembler,
    hashes: InputSpec,
    outputs: list[OutputSpec],
    names: tuple[str, ...],
    link: Link,
) -> Plan:
    registers, instructions = assembler.finish()
    return Plan(
        registers=registers,
        instructions=instructions,
        layers=(Layer("intersection", "SetLookup", 1, 0),),
        inputs=(hashes,),
        outputs=tuple(outputs),
        has_range_bit=False,
        link=link,
        rowwise=True,
        rounding="hidden",  # It rounds nothing.
        public_values=(PublicValue(NAMES, list(names)),) if names else (),
    )
