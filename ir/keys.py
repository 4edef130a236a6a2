"""What the `lookup` operation means in the clear, and which inputs hold its hashes."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray
from obliq.hashing import LIMBS
from obliq.ir.graph import Graph, Node, in_order

_Array = NDArray[Any]

# The largest size of an integer key. The protocol adds a sign and one more bit to it.
MAX_INTEGER_KEY = 2**61


def is_join(node: Node) -> bool:
    """Whether it looks up integers, which stand for themselves, and not the hashes of strings."""
    return node.op == "lookup" and node.inputs[0].shape[1] == 1


def places_of(keys: _Array, hashes: _Array) -> NDArray[np.int64]:
    """For each hash, the number of the key that equals it, or -1."""
    wanted = hashes.reshape(-1, keys.shape[1])
    candidates = np.flatnonzero(np.isin(_first_bits(keys), _first_bits(wanted), kind="sort"))
    places = dict(zip(map(tuple, keys[candidates].tolist()), candidates.tolist(), strict=True))
    found = [places.get(tuple(limbs), -1) for limbs in wanted.tolist()]
    return np.array(found, np.int64).reshape(hashes.shape[:-1])


def _first_bits(hashes: _Array) -> _Array:
    if hashes.shape[1] == 1:
        return hashes[:, 0]
    return np.ascontiguousarray(hashes[:, :2], np.int16).view(np.int32).reshape(-1)


def rows_by_key(keys: _Array, table: _Array, hashes: _Array) -> _Array:
    places = places_of(keys, hashes)
    return np.where(places[..., None] < 0, table.dtype.type(0), table[places])


def key_inputs(graph: Graph) -> dict[Node, list[Node]]:
    """The inputs that hold hashes, each with the lookups that read it."""
    lookups: dict[Node, list[Node]] = {}
    for node in graph.nodes():
        for source in (
            in_order(node.inputs[2:]) if node.op == "lookup" and not is_join(node) else ()
        ):
            if source.op == "input" and source.kind == "int" and source.shape[-1:] == (LIMBS,):
                lookups.setdefault(source, []).append(node)
    return lookups
