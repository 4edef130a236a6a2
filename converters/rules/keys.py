"""obliq's own operator, in the domain `obliq`."""

from __future__ import annotations

from obliq.converters.registry import Operator, Outputs, rule
from obliq.ir.builder import Builder


@rule("KeyedLookup", note="What a [`KeyedEmbedding`](../guide/keys.md) exports as")
def keyed_lookup(b: Builder, op: Operator) -> Outputs:
    return b.lookup(op[0], op[1], op[2])
