"""Typed constructors for the IR's nodes.

Each infers its node's shape and kind, folds constants, and drops steps that do nothing. Only
public values ever steer that: the form of the graph must say nothing about the weights.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from obliq.ir.evaluate import DTYPES, Array, compute
from obliq.ir.forest import Forest
from obliq.ir.formulas import Formula
from obliq.ir.graph import Kind, Node, Origin, Shape

MAX_TENSOR_SIZE = 2**27
MAX_CONSTANT_SIZE = 2**29

Operand = Node | float | Array
EmptyRows = Literal["uniform", "zero"]


class GraphError(ValueError):
    """A step that the IR cannot express. The message is for the model's author."""


def kind_of(dtype: np.dtype[Any]) -> Kind:
    if dtype.kind == "b":
        return "bool"
    if dtype.kind in "iu" or dtype.name.startswith(("int", "uint")):
        return "int"
    if dtype.kind == "f" or "float" in dtype.name:
        return "float"
    raise GraphError(f"tensors of type {dtype} are not supported; use numbers or booleans")


def is_constant(node: Node) -> bool:
    return node.op == "constant"


def is_public(node: Node) -> bool:
    return is_constant(node) and bool(node.attributes["public"])


def value_of(node: Node) -> Array:
    value: Array = node.attributes["value"]
    return value


def public_scalar(node: Node) -> float | None:
    """The one value of a public constant, if it has only one."""
    if not is_public(node) or 0 in node.shape:
        return None
    value = compact(value_of(node))
    return value.item() if value.size == 1 else None


def compact(array: Array) -> Array:
    """Cut each axis along which nothing changes to length 1."""
    for axis in range(array.ndim):
        first = array[(slice(None),) * axis + (slice(1),)]
        if array.strides[axis] == 0 or (array == first).all():
            array = first
    return array


def broadcast_shape(*shapes: Shape) -> Shape:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise GraphError(f"the shapes {', '.join(map(str, shapes))} do not broadcast") from None


def check_size(shape: Sequence[int], limit: int = MAX_TENSOR_SIZE) -> None:
    if math.prod(shape) > limit:
        raise GraphError(
            f"a tensor of shape {tuple(shape)} is past the limit of {limit:,} entries; "
            "use a smaller batch, input or layer"
        )


def positive_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise GraphError(f"there is no axis {axis} in a tensor of rank {rank}")
    return axis % rank


class Builder:
    """Makes nodes for one part of the user's model. Plain numbers become public constants."""

    def __init__(self, origin: Origin) -> None:
        self.origin = origin

    # Sources

    def input(self, name: str, shape: Sequence[int], dtype: str) -> Node:
        check_size(shape)
        attributes = {"name": name, "dtype": dtype}
        return Node("input", (), tuple(shape), kind_of(np.dtype(dtype)), self.origin, attributes)

    def constant(self, value: ArrayLike, *, public: bool, sources: Iterable[str] = ()) -> Node:
        array = np.asarray(value)
        check_size(array.shape, MAX_CONSTANT_SIZE)
        kind = kind_of(array.dtype)
        if array.dtype == np.float64:  # float64's lowest value must stay a finite mask.
            largest = float(np.finfo(np.float32).max)
            array = np.where(np.isfinite(array), array.clip(-largest, largest), array)
        attributes = {
            "value": np.asarray(array, DTYPES[kind]),
            "public": public,
            "sources": frozenset(sources),
        }
        return Node("constant", (), array.shape, kind, self.origin, attributes)

    def lift(self, x: Operand) -> Node:
        return x if isinstance(x, Node) else self.constant(x, public=True)

    def full(self, shape: Sequence[int], value: float, kind: Kind) -> Node:
        return self.constant(np.broadcast_to(np.array(value, DTYPES[kind]), shape), public=True)

    def fold(self, function: Callable[..., ArrayLike], *constants: Node) -> Node:
        """A constant computed from others, and secret if any of them is."""
        with np.errstate(all="ignore"):
            value = function(*map(value_of, constants))
        return self.derived(value, constants)

    def derived(self, value: ArrayLike, constants: Collection[Node]) -> Node:
        sources = (name for constant in constants for name in constant.attributes["sources"])
        return self.constant(value, public=all(map(is_public, constants)), sources=sources)

    # Layout

    def reshape(self, x: Node, shape: Sequence[int]) -> Node:
        size = math.prod(x.shape)
        known = math.prod(length for length in shape if length != -1)
        target = tuple(size // max(known, 1) if length == -1 else int(length) for length in shape)
        if math.prod(target) != size or min(target, default=0) < 0:
            raise GraphError(f"a tensor of shape {x.shape} cannot take the shape {tuple(shape)}")
        if x.op == "reshape":
            x = x.inputs[0]
        return x if target == x.shape else self._node("reshape", [x], target, x.kind)

    def transpose(self, x: Node, perm: Sequence[int]) -> Node:
        perm = tuple(positive_axis(axis, len(x.shape)) for axis in perm)
        if sorted(perm) != list(range(len(x.shape))):
            raise GraphError(f"{perm} is no order of the axes of the shape {x.shape}")
        if x.op == "transpose":
            x, perm = x.inputs[0], tuple(x.attributes["perm"][axis] for axis in perm)
        shape = tuple(x.shape[axis] for axis in perm)
        moved = [axis for axis in perm if x.shape[axis] != 1]
        if moved == sorted(moved):
            return self.reshape(x, shape)
        return self._node("transpose", [x], shape, x.kind, perm=perm)

    def move_axis(self, x: Node, source: int, target: int) -> Node:
        rank = len(x.shape)
        perm = list(range(rank))
        perm.insert(positive_axis(target, rank), perm.pop(positive_axis(source, rank)))
        return self.transpose(x, perm)

    def slice(self, x: Node, axis: int, start: int, count: int, step: int = 1) -> Node:
        axis = positive_axis(axis, len(x.shape))
        last = start + (count - 1) * step
        if count < 0 or (count and not 0 <= min(start, last) <= max(start, last) < x.shape[axis]):
            raise GraphError(f"entries {start} to {last} are outside an axis of {x.shape[axis]}")
        if x.op == "slice" and x.attributes["axis"] == axis:
            outer = x.attributes
            x, start, step = (
                x.inputs[0],
                outer["start"] + start * outer["step"],
                step * outer["step"],
            )
        step = step if count > 1 else 1
        if step == 1 and count == x.shape[axis]:
            return x
        shape = _with(x.shape, axis, count)
        return self._node("slice", [x], shape, x.kind, axis=axis, start=start, step=step)

    def take(self, x: Node, axis: int, indices: ArrayLike) -> Node:
        axis = positive_axis(axis, len(x.shape))
        length = x.shape[axis]
        picks = np.asarray(indices, np.int64).reshape(-1)
        outside = picks[(picks < -length) | (picks >= length)]
        if outside.size:
            raise GraphError(f"the index {outside[0]} is outside an axis of length {length}")
        picks = np.where(picks < 0, picks + length, picks)
        steps = np.diff(picks)
        if picks.size <= 1 or (steps[0] and (steps == steps[0]).all()):
            start = int(picks[0]) if picks.size else 0
            return self.slice(x, axis, start, picks.size, int(steps[0]) if steps.size else 1)
        shape = _with(x.shape, axis, picks.size)
        return self._node("take", [x], shape, x.kind, axis=axis, indices=picks)

    def pick(self, x: Node, positions: Array) -> Node:
        """`x.flat[positions]`, with repeats along an axis left to a broadcast."""
        few = compact(positions)
        if few.size == math.prod(x.shape) and (few.reshape(-1) == np.arange(few.size)).all():
            picked = x
        else:
            picked = self.take(self.reshape(x, [math.prod(x.shape)]), 0, few)
        return self.broadcast(self.reshape(picked, few.shape), positions.shape)

    def broadcast(self, x: Node, shape: Sequence[int]) -> Node:
        target = tuple(shape)
        if broadcast_shape(x.shape, target) != target:
            raise GraphError(f"the shape {x.shape} does not broadcast to {target}")
        if x.op == "broadcast":
            x = x.inputs[0]
        if math.prod(x.shape) == math.prod(target) > 0:
            return self.reshape(x, target)
        return self._node("broadcast", [x], target, x.kind)

    def windows(self, x: Node, axis: int, size: int, step: int = 1, dilation: int = 1) -> Node:
        axis = positive_axis(axis, len(x.shape))
        if min(size, step, dilation) < 1 or (size - 1) * dilation >= x.shape[axis]:
            raise GraphError(f"a window of {size} does not fit an axis of length {x.shape[axis]}")
        count = (x.shape[axis] - (size - 1) * dilation - 1) // step + 1
        shape = (*_with(x.shape, axis, count), size)
        if size == 1:
            return self.reshape(self.slice(x, axis, 0, count, step), shape)
        return self._node("windows", [x], shape, x.kind, axis=axis, step=step, dilation=dilation)

    def concat(self, parts: Sequence[Node], axis: int) -> Node:
        parts = [part for part in parts if 0 not in part.shape] or parts
        axis = positive_axis(axis, len(parts[0].shape))
        if len({(len(part.shape), _with(part.shape, axis, 0)) for part in parts}) != 1:
            raise GraphError(f"the shapes {[part.shape for part in parts]} cannot be joined")
        if len(parts) == 1:
            return parts[0]
        if any(part.kind != "bool" for part in parts):
            parts = self._numbers(*parts)
        shape = _with(parts[0].shape, axis, sum(part.shape[axis] for part in parts))
        return self._node("concat", parts, shape, parts[0].kind, axis=axis)

    # Arithmetic. A constant operand goes to the right, so that passes have one form to match.

    def add(self, a: Operand, b: Operand) -> Node:
        return self._commuting("add", a, b, neutral=0)

    def sub(self, a: Operand, b: Operand) -> Node:
        a, b = self._numbers(a, b)
        if is_constant(b):
            return self.add(a, self.fold(np.negative, b))
        return self._elementwise("sub", [a, b], a.kind)

    def mul(self, a: Operand, b: Operand) -> Node:
        return self._commuting("mul", a, b, neutral=1)

    def matmul(self, a: Operand, b: Operand) -> Node:
        a, b = self._numbers(a, b)
        if min(len(a.shape), len(b.shape)) < 2 or a.shape[-1] != b.shape[-2]:
            raise GraphError(f"matrices of shapes {a.shape} and {b.shape} cannot be multiplied")
        shape = (*broadcast_shape(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
        if not a.shape[-1]:
            return self.full(shape, 0, a.kind)
        return self._node("matmul", [a, b], shape, a.kind)

    def sum(self, x: Node, axis: int) -> Node:
        return self._reduction("sum", x, axis)

    def max(self, x: Node, axis: int) -> Node:
        return self._reduction("max", x, axis)

    def relu(self, x: Node) -> Node:
        (x,) = self._numbers(x)
        return x if x.op == "relu" else self._elementwise("relu", [x], x.kind)

    def floor(self, x: Node) -> Node:
        """The result's kind is int."""
        if x.op == "cast":
            x = x.inputs[0]
        return self._elementwise("floor", [x], "int") if x.kind == "float" else self.cast(x, "int")

    def exact_floor(self, *operands: Node, formula: Formula, float32: bool) -> Node:
        numbers = self._numbers(*operands)
        return self._elementwise("exact_floor", numbers, "int", formula=formula, float32=float32)

    def remainder(self, a: Node, b: Node, quotient: Node) -> Node:
        a, b = self._numbers(a, b)
        return self._elementwise("remainder", [a, b, quotient], a.kind)

    def quantize(
        self, x: Node, zero: Node, *scales: Node, low: int, high: int, is_fitted: bool = False
    ) -> Node:
        """`scales` are a factor, and perhaps the divisor that it stands for."""
        inputs = [self.cast(x, "float"), self.cast(zero, "int"), *scales]
        return self._elementwise("quantize", inputs, "int", low=low, high=high, is_fitted=is_fitted)

    def level_width(self, span: Node, levels: int) -> Node:
        return self._elementwise("level_width", [span], "float", levels=levels)

    def function(self, name: str, x: Node) -> Node:
        if name == "reciprocal" and x.op == "function" and x.attributes["name"] == "sqrt":
            name, x = "rsqrt", x.inputs[0]
        return self._elementwise("function", [self.cast(x, "float")], "float", name=name)

    def cast(self, x: Node, kind: Kind) -> Node:
        """Widen: from bool to int to float."""
        if x.kind == kind:
            return x
        if x.kind == "float" or kind == "bool":
            raise GraphError(f"an operand is {x.kind} where {kind} is needed")
        return self._elementwise("cast", [x.inputs[0] if x.op == "cast" else x], kind)

    # Bits

    def less(self, a: Operand, b: Operand) -> Node:
        return self._comparison("less", np.less, a, b)

    def equal(self, a: Operand, b: Operand) -> Node:
        return self._comparison("equal", np.equal, a, b)

    def exact_less(self, *operands: Node, formulas: tuple[Formula, Formula], float32: bool) -> Node:
        numbers = self._numbers(*operands)
        return self._elementwise("exact_less", numbers, "bool", formulas=formulas, float32=float32)

    def logic(self, function: Callable[..., object], *bits: Node) -> Node:
        """Any function of a few bits. Negations, repeats and known bits go into its table."""
        if any(bit.kind != "bool" for bit in bits):
            raise GraphError("the operands of a logical operator must be boolean")
        shape = broadcast_shape(*(bit.shape for bit in bits))
        literals = [_literal(bit) for bit in bits]

        def table_over(sources: Sequence[Node]) -> tuple[bool, ...]:
            rows = [
                {source: row >> place & 1 for place, source in enumerate(sources)}
                for row in range(2 ** len(sources))
            ]
            return tuple(
                bool(function(*(values[row.get(source, 0)] for source, values in literals)))
                for row in rows
            )

        sources = list(dict.fromkeys(source for source, _ in literals))
        table = table_over(sources)
        sources = [
            source
            for place, source in enumerate(sources)
            if any(entry != table[row ^ 1 << place] for row, entry in enumerate(table))
        ]
        table = table_over(sources)
        if not sources:
            return self.full(shape, table[0], "bool")
        if table == (False, True):
            return self.broadcast(sources[0], shape)
        return self.broadcast(self._elementwise("logic", sources, "bool", table=table), shape)

    def negate(self, bit: Node) -> Node:
        return self.logic(lambda value: not value, bit)

    def where(self, bit: Node, a: Operand, b: Operand) -> Node:
        a, b = self.lift(a), self.lift(b)
        if a.kind == b.kind == "bool":
            return self.logic(lambda chosen, first, second: first if chosen else second, bit, a, b)
        a, b = self._numbers(a, b)
        shape = broadcast_shape(bit.shape, a.shape, b.shape)
        source, (when_clear, when_set) = _literal(self.cast(bit, "bool"))
        a, b = (a if when_set else b), (a if when_clear else b)
        result = a if a is b else self._elementwise("where", [source, a, b], a.kind)
        return self.broadcast(result, shape)

    # Whole layers

    def gather(self, table: Node, ids: Node, reason: str = "") -> Node:
        """`reason` is what an id outside the table means, where it is not the user's own."""
        if not is_constant(table) or len(table.shape) != 2 or ids.kind != "int":
            raise GraphError("a lookup needs a constant matrix and integer ids")
        (table,) = self._numbers(table)
        shape = (*ids.shape, table.shape[1])
        if is_constant(ids):
            return self.reshape(self.take(table, 0, value_of(ids)), shape)
        return self._node("gather", [table, ids], shape, table.kind, reason=reason)

    def lookup(self, keys: Node, table: Node, hashes: Node, *, found: bool = False) -> Node:
        matrices = all(is_constant(x) and len(x.shape) == 2 for x in (keys, table))
        if not matrices or keys.shape[0] != table.shape[0]:
            raise GraphError("a lookup by key needs a constant row for each constant key")
        if (keys.kind, hashes.kind) != ("int", "int") or hashes.shape[-1:] != keys.shape[1:]:
            raise GraphError("a lookup by key takes integers, or the result of obliq.hash_keys")
        (table,) = self._numbers(table)
        shape = (*hashes.shape[:-1], table.shape[1])
        return self._node("lookup", [keys, table, hashes], shape, table.kind, found=found)

    def position(self, ids: Node, length: int) -> Node:
        if ids.kind != "int" or length < 1:
            raise GraphError("an index must be an integer, into an axis that is not empty")
        return self._node("position", [ids], ids.shape, "int", length=length)

    def read(self, array: Node, ids: Node) -> Node:
        (array,) = self._numbers(array)
        return self._node("read", [array, ids], _rows_shape(array, ids), array.kind)

    def write(self, array: Node, ids: Node, rows: Node, accumulate: bool) -> Node:
        array, rows = self._numbers(array, rows)
        if rows.shape != _rows_shape(array, ids):
            raise GraphError(f"updates of shape {rows.shape} do not fit indices of {ids.shape}")
        if 0 in rows.shape:
            return array
        if not accumulate and math.prod(ids.shape) * ids.shape[1] > MAX_TENSOR_SIZE:
            raise GraphError(
                f"{math.prod(ids.shape):,} secret indices are too many to compare with each other; "
                "write fewer at once, or use the reduction 'add'"
            )
        inputs = [array, ids, rows]
        return self._node("write", inputs, array.shape, array.kind, accumulate=accumulate)

    def unless(self, failed: Node, x: Node, reason: str = "a value is out of range") -> Node:
        """x, with a range check that fails where the bit is set: a lookup in a table of one 0."""
        zero = self.gather(self.full((1, 1), 0, "int"), self.cast(failed, "int"), reason)
        return self.add(x, self.reshape(zero, failed.shape))

    def softmax(self, x: Node, keep: Node | None = None, empty_rows: EmptyRows = "uniform") -> Node:
        inputs = [self.cast(x, "float")]
        if keep is not None and public_scalar(keep) != 1:
            if keep.kind != "bool" or broadcast_shape(keep.shape, x.shape) != x.shape:
                raise GraphError(f"a mask of shape {keep.shape} does not fit the shape {x.shape}")
            inputs.append(keep)
        return self._node("softmax", inputs, x.shape, "float", empty_rows=empty_rows)

    def normalize(self, x: Node, epsilon: float, center: bool) -> Node:
        x = self.cast(x, "float")
        return self._node("normalize", [x], x.shape, "float", epsilon=epsilon, center=center)

    def argmax(self, x: Node, noise: Node) -> Node:
        if not x.shape or x.shape != noise.shape:
            raise GraphError(f"noise of shape {noise.shape} does not fit the shape {x.shape}")
        return self._node("argmax", self._numbers(x, noise), x.shape[:-1], "int")

    # State

    def load(self, state: str, shape: Sequence[int]) -> Node:
        check_size(shape)
        return Node("load", (), tuple(shape), "float", self.origin, {"state": state})

    def store(self, x: Node, state: str) -> Node:
        return self._node("store", [self.cast(x, "float")], x.shape, "float", state=state)

    def append(self, x: Node, state: str, capacity: int) -> Node:
        if len(x.shape) != 3 or x.shape[1] > capacity:
            raise GraphError(f"a tensor of shape {x.shape} is no batch of up to {capacity} rows")
        inputs, shape = [self.cast(x, "float")], _with(x.shape, 1, capacity)
        return self._node("append", inputs, shape, "float", state=state, capacity=capacity)

    def cached_matmul(self, a: Node, rows: Node, transposed: bool) -> Node:
        inner, columns = rows.shape[-2:][:: -1 if transposed else 1]
        if rows.op != "append" or len(a.shape) != 3 or a.shape[::2] != (rows.shape[0], inner):
            raise GraphError(f"a matrix of shape {a.shape} does not fit the rows of a state")
        inputs, shape = [self.cast(a, "float"), rows], (*a.shape[:2], columns)
        return self._node("cached_matmul", inputs, shape, "float", transposed=transposed)

    # Tables

    def forest(self, *words: Node, forest: Forest) -> Node:
        if any(x.kind != "int" or len(x.shape) != 2 or x.shape != words[0].shape for x in words):
            raise GraphError("a forest reads rows of integers")
        shape = words[0].shape[0], forest.leaves.shape[1]
        return self._node("forest", words, shape, "float", forest=forest)

    def trees(self, x: Node, forest: Forest, float32: bool) -> Node:
        if len(x.shape) != 2 or not ((forest.features >= 0) & (forest.features < x.shape[1])).all():
            raise GraphError(f"its trees read a feature that rows of the shape {x.shape} lack")
        if not np.isfinite(forest.leaves).all():
            raise GraphError("a leaf is NaN or infinite; train the model again")
        shape = x.shape[0], forest.leaves.shape[1]
        return self._node("trees", [x], shape, "float", forest=forest, float32=float32)

    def is_missing(self, x: Node) -> Node:
        if x.kind != "float":
            return self.full(x.shape, False, "bool")
        return self._elementwise("is_missing", [x], "bool")

    def recode(self, x: Node, keys: Array, values: Array, default: float) -> Node:
        if not len(keys) == len(values) > 0:
            raise GraphError("it needs one value for each of its keys, and at least one key")
        attributes = {"keys": keys, "values": values, "default": default}
        return self._elementwise("recode", self._numbers(x), kind_of(values.dtype), **attributes)

    def like(self, node: Node, inputs: Sequence[Node]) -> Node:
        """The same step as `node`, on other inputs."""
        given = node.attributes
        match node.op:
            case "input" | "constant" | "load":
                return node
            case "reshape":
                return self.reshape(inputs[0], node.shape)
            case "broadcast":
                return self.broadcast(inputs[0], node.shape)
            case "slice":
                return self.slice(inputs[0], count=node.shape[given["axis"]], **given)
            case "windows":
                return self.windows(inputs[0], size=node.shape[-1], **given)
            case "concat":
                return self.concat(inputs, given["axis"])
            case "function":
                return self.function(given["name"], inputs[0])
            case "cast":
                return self.cast(inputs[0], node.kind)
            case "logic":
                table = given["table"]
                return self.logic(
                    lambda *bits: table[sum(bit << place for place, bit in enumerate(bits))],
                    *inputs,
                )
        result: Node = getattr(self, node.op)(*inputs, **given)
        return result

    def _numbers(self, *operands: Operand) -> list[Node]:
        nodes = [self.lift(operand) for operand in operands]
        kind: Kind = "float" if any(node.kind == "float" for node in nodes) else "int"
        return [self.cast(node, kind) for node in nodes]

    def _commuting(self, op: str, a: Operand, b: Operand, neutral: int) -> Node:
        a, b = sorted(self._numbers(a, b), key=lambda node: (is_constant(node), is_public(node)))
        if public_scalar(b) == neutral:
            return self.broadcast(a, broadcast_shape(a.shape, b.shape))
        return self._elementwise(op, [a, b], a.kind)

    def _comparison(self, op: str, compare: np.ufunc, a: Operand, b: Operand) -> Node:
        a, b = self._numbers(a, b)
        shape = broadcast_shape(a.shape, b.shape)
        for number, other, order in ((a, b, 1), (b, a, -1)):
            bound = public_scalar(other)
            if bound is None or is_constant(number):
                continue
            if number.op == "cast" and number.inputs[0].kind == "bool":
                table = [compare(*(bit, bound)[::order]) for bit in (0, 1)]
                return self.broadcast(self.logic(table.__getitem__, number.inputs[0]), shape)
        return self._elementwise(op, [a, b], "bool")

    def _reduction(self, op: str, x: Node, axis: int) -> Node:
        (x,) = self._numbers(x)
        axis = positive_axis(axis, len(x.shape))
        if x.shape[axis] == 1:
            return x
        return self._node(op, [x], _with(x.shape, axis, 1), x.kind, axis=axis)

    def _elementwise(self, op: str, inputs: Sequence[Node], kind: Kind, **attributes: Any) -> Node:
        """Compute each distinct entry once, and broadcast afterwards."""
        shape = broadcast_shape(*(node.shape for node in inputs))
        few = [self._unrepeated(node) for node in inputs]
        few_shape = broadcast_shape(*(node.shape for node in few))
        return self.broadcast(self._node(op, few, few_shape, kind, **attributes), shape)

    def _unrepeated(self, node: Node) -> Node:
        if node.op == "broadcast":
            return node.inputs[0]
        if is_public(node) and (few := compact(value_of(node))).shape != node.shape:
            return self.constant(few, public=True)
        return node

    def _node(
        self, op: str, inputs: Sequence[Node], shape: Shape, kind: Kind, **attributes: Any
    ) -> Node:
        if 0 in shape:
            return self.full(shape, 0, kind)
        node = Node(op, tuple(inputs), shape, kind, self.origin, attributes)
        if all(map(is_constant, inputs)):
            check_size(shape, MAX_CONSTANT_SIZE)
            return self.fold(lambda *values: compute(node, values), *inputs)
        check_size(shape)
        return node


def _with(shape: Shape, axis: int, length: int) -> Shape:
    return (*shape[:axis], length, *shape[axis + 1 :])


def _rows_shape(array: Node, ids: Node) -> Shape:
    fits = (len(array.shape), len(ids.shape)) == (3, 2) and array.shape[0] == ids.shape[0]
    if not fits or ids.kind != "int" or (array.shape[1] == 0 and 0 not in ids.shape):
        raise GraphError(f"{ids.kind} indices of shape {ids.shape} do not fit {array.shape}")
    return (*ids.shape, array.shape[2])


def _literal(bit: Node) -> tuple[Node, tuple[bool, ...]]:
    """A source, and the values of `bit` where that source is clear and where it is set."""
    if bit.op == "broadcast":
        bit = bit.inputs[0]
    if (known := public_scalar(bit)) is not None:
        return bit, (bool(known), bool(known))
    if bit.op == "logic" and len(bit.inputs) == 1:
        return bit.inputs[0], bit.attributes["table"]
    return bit, (False, True)
