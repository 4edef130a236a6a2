"""obliq's own operator, in the domain `obliq`."""

from __future__ import annotations

from obliq.converters.registry import Operator, Outputs, rule
from obliq.ir.builder import Builder


@rule("KeyedLookup", note="What a [`KeyedEmbedding`](../guide/keys.md) exports as")
def keyed_lookup(b: Builder, op: Operator) -> Outputs:
    table, found = op[1], bool(op.attribute("found", 0))
    if found and len(table.shape) == 2:
        table = b.concat([table, b.full((table.shape[0], 1), 1, table.kind)], 1)
    return b.lookup(op[0], table, op[2], found=found)
