"""The meaning of the IR, in NumPy. Floats are float32, integers int64."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from obliq.errors import InputError
from obliq.formatting import printable
from obliq.ir.formulas import FORMULAS, by_formula
from obliq.ir.functions import FUNCTIONS
from obliq.ir.graph import Graph, Kind, Node
from obliq.ir.keys import rows_by_key

Array = NDArray[Any]

DTYPES: dict[Kind, type[np.generic]] = {"float": np.float32, "int": np.int64, "bool": np.bool_}


def evaluate(
    graph: Graph,
    inputs: Mapping[str, Array],
    observe: Callable[[Node, Array], None] | None = None,
    forced: Mapping[Node, Array] | None = None,
) -> dict[str, Array]:
    """Run the graph in floating point. `observe` sees every node but the constants.

    `inputs` also holds what earlier runs have left in each state, by its name.
    A node in `forced` takes the value that it has there.
    """
    nodes = graph.nodes()
    readers = Counter(source for node in nodes for source in node.inputs)
    readers.update(output.node for output in graph.outputs)
    values: dict[Node, Array] = {}
    for node in nodes:
        if node.op == "constant":
            values[node] = node.attributes["value"]
            continue
        if node.op == "input":
            given = np.asarray(inputs[node.attributes["name"]], DTYPES[node.kind])
            values[node] = given.reshape(node.shape)
        elif node.op == "load":
            values[node] = inputs.get(node.attributes["state"], np.zeros(node.shape, np.float32))
        elif node.op == "append":
            earlier = inputs.get(node.attributes["state"])
            values[node] = _appended(node, earlier, values[node.inputs[0]])
        elif forced and node in forced:
            values[node] = forced[node]
        else:
            values[node] = compute(node, [values[source] for source in node.inputs])
        if observe is not None:
            observe(node, values[node])
        for source in node.inputs:
            readers[source] -= 1
            if not readers[source]:
                del values[source]
    return {output.name: values[output.node].astype(output.dtype) for output in graph.outputs}


def compute(node: Node, operands: Sequence[Array]) -> Array:
    """One node's value, given those of its inputs."""
    with np.errstate(all="ignore"):
        return np.asarray(_MEANINGS[node.op](node, *operands), DTYPES[node.kind])


def _appended(node: Node, earlier: Array | None, x: Array) -> Array:
    rows = x if earlier is None else np.concatenate([earlier, x], 1)
    return np.pad(rows, [(0, 0), (0, node.shape[1] - rows.shape[1]), (0, 0)])


def _cached_matmul(node: Node, a: Array, rows: Array) -> Array:
    return np.asarray(a @ (rows.swapaxes(1, 2) if node.attributes["transposed"] else rows))


def _slice(node: Node, x: Array) -> Array:
    axis, start, step = (node.attributes[key] for key in ("axis", "start", "step"))
    before = (slice(None),) * axis
    return x[(*before, slice(start, None, step))][(*before, slice(node.shape[axis]))]


def _windows(node: Node, x: Array) -> Array:
    axis, step, dilation = (node.attributes[key] for key in ("axis", "step", "dilation"))
    view = sliding_window_view(x, (node.shape[-1] - 1) * dilation + 1, axis)
    starts = slice(0, node.shape[axis] * step, step)
    return np.asarray(view[(slice(None),) * axis + (starts,)][..., ::dilation])


def _matmul(node: Node, a: Array, b: Array) -> Array:
    if b.ndim == 2:  # One large product is much faster than a batch of small ones.
        return np.asarray(a.reshape(-1, a.shape[-1]) @ b).reshape(node.shape)
    return np.asarray(a @ b)


def _exact_floor(node: Node, *operands: Array) -> Array:
    formula = node.attributes["formula"]
    if formula == "quotient" and not operands[1].all():
        raise InputError(f"In {printable(node.origin.name)} a divisor is 0. Use other inputs.")
    if formula == "quotient" and not node.attributes["float32"]:
        return np.asarray(np.floor_divide(*map(_widened, operands)))
    value = FORMULAS[formula](*map(_widened, operands))
    return np.asarray(np.floor(value.astype(np.float32) if node.attributes["float32"] else value))


def _exact_less(node: Node, *operands: Array) -> Array:
    sides = by_formula(node.attributes["formulas"], list(map(_widened, operands)))
    values = [FORMULAS[formula](*own) for formula, own in sides]
    rounded = [value.astype(np.float32) for value in values]
    return np.asarray(np.less(*(rounded if node.attributes["float32"] else values)))


def _quantize(
    node: Node, x: Array, zero: Array, factor: Array, divisor: Array | None = None
) -> Array:
    whole = np.rint(x * factor if divisor is None else np.where(x, x / divisor, 0))
    return np.asarray(np.clip(whole + zero, node.attributes["low"], node.attributes["high"]))


def _widened(x: Array) -> Array:
    """A product of two float32 numbers is exact in float64."""
    return x.astype(np.float64) if x.dtype.kind == "f" else x


def _logic(node: Node, *bits: Array) -> Array:
    index = sum(bit.astype(np.intp) << place for place, bit in enumerate(bits))
    return np.asarray(np.asarray(node.attributes["table"])[index])


def _gather(node: Node, table: Array, ids: Array) -> Array:
    outside = ids[(ids < -len(table)) | (ids >= len(table))]
    if outside.size and (reason := node.attributes["reason"]):
        raise InputError(f"In {printable(node.origin.name)} {reason}. Use other inputs.")
    if outside.size:
        raise InputError(
            f"The id {outside.flat[0]} is outside the table of {printable(node.origin.name)}, "
            f"which has {len(table)} rows. Pass ids from 0 to {len(table) - 1}."
        )
    return np.asarray(table[ids])


def _position(node: Node, ids: Array, length: int) -> Array:
    outside = ids[(ids < -length) | (ids >= length)]
    if outside.size:
        raise InputError(
            f"The index {outside.flat[0]} is outside the axis that {printable(node.origin.name)} "
            f"indexes, which has {length} entries. Pass indices from 0 to {length - 1}."
        )
    return ids % length


def _places(node: Node, array: Array, ids: Array) -> tuple[Array, Array]:
    return np.arange(len(array))[:, None], _position(node, ids, array.shape[1])


def _write(node: Node, array: Array, ids: Array, rows: Array) -> Array:
    result = array.copy()
    if node.attributes["accumulate"]:
        np.add.at(result, _places(node, array, ids), rows)
    else:
        result[_places(node, array, ids)] = rows
    return result


def _forest(node: Node, high: Array, low: Array | None = None) -> Array:
    features = high if low is None else (high << 32) + low
    return np.asarray(node.attributes["forest"].sums(features))


def _recode(node: Node, x: Array) -> Array:
    keys, values = node.attributes["keys"], node.attributes["values"]
    order = np.argsort(keys, kind="stable")
    nearest = order[np.searchsorted(keys[order], x).clip(max=len(keys) - 1)]
    return np.asarray(np.where(keys[nearest] == x, values[nearest], node.attributes["default"]))


def _softmax(node: Node, x: Array, keep: Array | None = None) -> Array:
    if keep is not None:
        x = np.where(keep, x, -np.inf)
    powers = np.exp(x - x.max(-1, keepdims=True))
    result = powers / powers.sum(-1, keepdims=True)
    if keep is None:
        return np.asarray(result)
    filler = 1 / node.shape[-1] if node.attributes["empty_rows"] == "uniform" else 0.0
    return np.where(np.broadcast_to(keep, x.shape).any(-1, keepdims=True), result, filler)


def _normalize(node: Node, x: Array) -> Array:
    if node.attributes["center"]:
        x = x - x.mean(-1, keepdims=True)
    return np.asarray(x / np.sqrt((x * x).mean(-1, keepdims=True) + node.attributes["epsilon"]))


_MEANINGS: dict[str, Callable[..., Any]] = {
    "reshape": lambda node, x: x.reshape(node.shape),
    "transpose": lambda node, x: x.transpose(node.attributes["perm"]),
    "slice": _slice,
    "broadcast": lambda node, x: np.broadcast_to(x, node.shape),
    "windows": _windows,
    "take": lambda node, x: x.take(node.attributes["indices"], node.attributes["axis"]),
    "concat": lambda node, *parts: np.concatenate(parts, node.attributes["axis"]),
    "add": lambda node, a, b: a + b,
    "sub": lambda node, a, b: a - b,
    "mul": lambda node, a, b: a * b,
    "matmul": _matmul,
    "sum": lambda node, x: x.sum(node.attributes["axis"], keepdims=True),
    "max": lambda node, x: x.max(node.attributes["axis"], keepdims=True),
    "relu": lambda node, x: np.maximum(x, 0),
    "floor": lambda node, x: np.floor(x),
    "exact_floor": _exact_floor,
    "exact_less": _exact_less,
    "remainder": lambda node, a, b, quotient: _widened(a) - quotient * _widened(b),
    "quantize": _quantize,
    "level_width": lambda node, x: x / np.float32(node.attributes["levels"]),
    "function": lambda node, x: FUNCTIONS[node.attributes["name"]].evaluate(x.astype(np.float64)),
    "less": lambda node, a, b: a < b,
    "equal": lambda node, a, b: a == b,
    "logic": _logic,
    "where": lambda node, bit, a, b: np.where(bit, a, b),
    "cast": lambda node, x: x,
    "gather": _gather,
    "lookup": lambda node, keys, table, hashes: rows_by_key(keys, table, hashes),
    "position": lambda node, ids: _position(node, ids, node.attributes["length"]),
    "read": lambda node, array, ids: array[_places(node, array, ids)],
    "write": _write,
    "softmax": _softmax,
    "normalize": _normalize,
    "forest": _forest,
    "argmax": lambda node, x, noise: (x + noise).argmax(-1),
    "store": lambda node, x: x,
    "cached_matmul": _cached_matmul,
    "is_missing": lambda node, x: np.isnan(x),
    "recode": _recode,
    "trees": _forest,
}
