"""The values of a model that its plan gives away, besides shapes and number formats."""

from __future__ import annotations

import numpy as np
from obliq.formatting import format_list
from obliq.ir.builder import compact, is_public, value_of
from obliq.ir.evaluate import Array
from obliq.ir.graph import Disclosure, Graph
from obliq.plan import PublicValue

_MOST_LISTED = 1024


def public_values(graph: Graph) -> tuple[PublicValue, ...]:
    """List the disclosures and the literals of a simplified graph, each once."""
    named = [(name_of(item), value_of(item.constant)) for item in graph.disclosures]
    for node in graph.nodes():
        for literal in filter(is_public, node.inputs):
            value = compact(value_of(literal))
            if value.size > 1 or value.item() not in (-1, 0, 1):
                named.append((f"literal in {node.origin.name}", value))
    values = (PublicValue(name, _listed(value)) for name, value in named)
    return tuple({repr(value): value for value in values}.values())


def name_of(disclosure: Disclosure) -> str:
    sources = sorted(disclosure.constant.attributes["sources"]) or ["a literal"]
    shown = ", ".join(name.removeprefix("wrapped_module.") for name in sources[:3])
    return f"{shown}, as the {disclosure.role} of {disclosure.reader.name}"


def may_be_learned(disclosure: Disclosure, has_literals: bool) -> bool:
    """A foreign file does not tell weights from literals, so there the value has to decide."""
    value = value_of(disclosure.constant).reshape(-1)
    if has_literals:
        return bool(disclosure.constant.attributes["sources"])
    if disclosure.role == "exponent":
        return bool((2 * value % 1).any())
    is_slice = not np.diff(value.astype(float), 2).any()
    return disclosure.role in ("mask", "sequence_lens") or (
        disclosure.role == "indices" and not is_slice
    )


def _listed(value: Array) -> int | float | str | list[int] | list[float]:
    entries = (value.astype(int) if value.dtype == bool else value).reshape(-1).tolist()
    if len(entries) > _MOST_LISTED or not np.isfinite(value).all():
        return format_list(entries)
    listed: int | float | list[int] | list[float] = entries[0] if len(entries) == 1 else entries
    return listed
