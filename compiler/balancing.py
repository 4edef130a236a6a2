"""Gives each column its own scale, so that one number format suits a whole tensor.

Each float node is replaced by itself times a gain: powers of two that bring its small columns up to
its large ones. Weights absorb the gains between two nodes, so those stay secret. The gains of the
inputs and outputs are public, since the client applies them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
from obliq.compiler.calibration import Calibration, Sample
from obliq.compiler.passes.affine import fold_affine_maps
from obliq.compiler.sizes import along, column_axes, entry_sizes
from obliq.ir.builder import Builder, compact, is_constant, is_public, value_of
from obliq.ir.functions import FUNCTIONS, Reals
from obliq.ir.graph import LAYOUT, Graph, Node
from obliq.ir.verify import verify
from obliq.plan import ColumnScales, Plan

# Columns within this many bits of the largest share its format.
_EVEN_BITS = 4
_MOST_GAIN_BITS = 60


@dataclass(frozen=True)
class Balanced:
    graph: Graph
    # By name, for the inputs and the outputs whose columns are scaled.
    input_scales: dict[str, ColumnScales]
    output_scales: dict[str, ColumnScales]

    def scaled(self, sample: Sample) -> Sample:
        return sample | {
            name: np.ldexp(sample[name], scales.spread_over(sample[name].shape))
            for name, scales in self.input_scales.items()
        }

    def with_scales(self, plan: Plan) -> Plan:
        return replace(
            plan,
            inputs=tuple(replace(x, scales=self.input_scales.get(x.name)) for x in plan.inputs),
            outputs=tuple(replace(y, scales=self.output_scales.get(y.name)) for y in plan.outputs),
        )


@dataclass(frozen=True)
class _Scaled:
    """`node` is a node of the old graph times `gain`, a constant of its rank."""

    node: Node
    gain: Node
    # Of the old node's entries.
    sizes: Reals


def balance(graph: Graph, calibration: Calibration, unscaled: Collection[str]) -> Balanced | None:
    """None if all columns are even. The inputs in `unscaled` keep one range for all columns."""
    new: dict[Node, _Scaled] = {}
    input_scales: dict[str, ColumnScales] = {}
    output_scales: dict[str, ColumnScales] = {}
    for node, sizes in entry_sizes(graph, calibration):
        step = _Step(node, sizes, [new[source] for source in node.inputs])
        if node.op == "input" and node.kind == "float" and node.attributes["name"] not in unscaled:
            scales, gain = step.public_gain(column_axes(graph, node.shape))
            input_scales |= {node.attributes["name"]: scales} if scales else {}
            new[node] = _Scaled(node, gain, sizes)
        else:
            new[node] = _Scaled(*step.balanced(), sizes)
    outputs = []
    for y in graph.outputs:
        step = _Step(y.node, new[y.node].sizes, [])
        is_float = y.node.kind == "float" and not is_constant(y.node)
        scales, gain = step.public_gain(column_axes(graph, y.node.shape) if is_float else [])
        output_scales |= {y.name: scales} if scales else {}
        outputs.append(replace(y, node=step.at(new[y.node], gain)))
    if all((value_of(scaled.gain) == 1).all() for scaled in new.values()):
        return None
    balanced = fold_affine_maps(replace(graph, outputs=tuple(outputs)))
    verify(balanced)
    return Balanced(balanced, input_scales, output_scales)


def _exponents(sizes: Reals) -> Reals:
    """Even ones, so that a root of the gain is a power of two too."""
    with np.errstate(divide="ignore", invalid="ignore"):
        bits = np.where(sizes > 0, np.log2(sizes.max() / sizes), 0).clip(0, _MOST_GAIN_BITS)
    return np.where(bits < _EVEN_BITS, 0, bits // 2 * 2)


class _Step:
    """Balances one node, given its balanced operands."""

    def __init__(self, node: Node, sizes: Reals, operands: list[_Scaled]) -> None:
        self.node, self.sizes, self.operands = node, sizes, operands
        self.b = Builder(node.origin)

    def public_gain(self, axes: Sequence[int]) -> tuple[ColumnScales | None, Node]:
        """Choose the axis along which the sizes differ most."""
        options = [(axis, _exponents(along(self.sizes, axis))) for axis in axes]
        uneven = [(axis, exponents) for axis, exponents in options if exponents.any()]
        if not uneven:
            return None, self._one(self.node)
        axis, exponents = max(uneven, key=lambda option: option[1].max())
        scales = ColumnScales(axis, tuple(exponents.astype(int).ravel().tolist()))
        return scales, self.b.constant(np.exp2(exponents), public=True)

    def balanced(self) -> tuple[Node, Node]:
        node = self.node
        if not node.inputs:
            return node, self._one(node)
        if node.op in ("less", "equal"):
            return self.b.like(node, self._at_common_gain(self.operands)[0]), self._one(node)
        rules = {
            **dict.fromkeys(LAYOUT, self._layout),
            **dict.fromkeys(("add", "sub", "where"), self._sum),
            **dict.fromkeys(("sum", "max"), self._reduction),
            **dict.fromkeys(("gather", "lookup"), self._table),
            "concat": self._concat,
            "mul": self._product,
            "matmul": self._matmul,
            "relu": self._relu,
            "function": self._function,
        }
        return rules.get(node.op if node.kind == "float" else "", self._unscaled)()

    def at(self, x: _Scaled, gain: Node) -> Node:
        """The operand, with this gain in place of its own."""
        if x.node.kind != "float":
            return x.node
        return self.b.mul(x.node, self._combined(np.divide, gain, x.gain))

    def _unscaled(self) -> tuple[Node, Node]:
        plain = [self.at(x, self._one(x.node)) for x in self.operands]
        return self.b.like(self.node, plain), self._one(self.node)

    def _layout(self) -> tuple[Node, Node]:
        (x,) = self.operands
        moved = self.b.like(self.node, [self.b.broadcast(x.gain, x.node.shape)])
        return self.b.like(self.node, [x.node]), self._combined(np.asarray, moved)

    def _concat(self) -> tuple[Node, Node]:
        """A factor for each part, which only changes its format, brings them to one size."""
        axis = self.node.attributes["axis"]
        secrets = [x for x in self.operands if not is_constant(x.node)]
        tops = [float((x.sizes * value_of(x.gain)).max()) for x in secrets]
        factors = dict(zip(map(id, secrets), np.exp2(_exponents(np.array(tops))), strict=True))
        # Padding takes its neighbour's gain, so that gains do not come to vary along that axis.
        beside = self._combined(lambda gain: gain.min(axis, keepdims=True), secrets[0].gain)
        gains = [
            self._combined(np.multiply, x.gain, self.b.lift(factors[id(x)]))
            if id(x) in factors
            else beside
            for x in self.operands
        ]
        pairs = list(zip(self.operands, gains, strict=True))
        joined = self.b.concat([self.b.broadcast(gain, x.node.shape) for x, gain in pairs], axis)
        parts = [self.at(x, gain) for x, gain in pairs]
        return self.b.concat(parts, axis), self._combined(np.asarray, joined)

    def _sum(self) -> tuple[Node, Node]:
        *bits, first, second = self.operands
        terms, gain = self._at_common_gain([first, second])
        result = self.b.like(self.node, [*(bit.node for bit in bits), *terms])
        return result, self.b.reshape(gain, self._padded(gain))

    def _at_common_gain(self, operands: list[_Scaled]) -> tuple[list[Node], Node]:
        """A constant takes any gain for free. Of two secrets, the larger term decides."""
        secrets = [x for x in operands if not is_constant(x.node)]
        gain = secrets[0].gain if secrets else self._evening(self.sizes)
        if len(secrets) > 1:
            sizes = np.maximum(*(x.sizes for x in secrets))
            even = [x.gain for x in secrets if not _exponents(sizes * value_of(x.gain)).any()]
            gain = even[0] if even else self._evening(sizes)
        return [self.at(x, gain) for x in operands], gain

    def _reduction(self) -> tuple[Node, Node]:
        (x,), axis = self.operands, self.node.attributes["axis"]
        gain = self._combined(lambda gain: gain.min(axis, keepdims=True), x.gain)
        return self.b.like(self.node, [self.at(x, gain)]), gain

    def _table(self) -> tuple[Node, Node]:
        *keys, table, ids = (x.node for x in self.operands)
        gain = self._evening(self.sizes)
        table = self.b.mul(table, self.b.reshape(gain, [-1]))
        return self.b.like(self.node, [*keys, table, ids]), gain

    def _product(self) -> tuple[Node, Node]:
        x, y = self.operands
        if is_public(y.node) and value_of(y.node).size == 1:
            return self.b.mul(x.node, y.node), self.b.reshape(x.gain, self._padded(x.gain))
        x = self._evened(x)
        if not is_constant(y.node):
            y = self._evened(y)
            return self.b.mul(x.node, y.node), self._combined(np.multiply, x.gain, y.gain)
        gain = self._evening(self.sizes)
        weights = self.b.mul(y.node, self._combined(np.divide, gain, x.gain))
        return self.b.mul(x.node, weights), gain

    def _matmul(self) -> tuple[Node, Node]:
        left, right = self.operands
        if not is_constant(left.node) and not is_constant(right.node):
            return self._unscaled()
        x, weights, inner = (left, right, -1) if is_constant(right.node) else (right, left, -2)
        x = self._evened(x)
        # The weights can undo only a gain that varies along the inner axis or their own batch.
        kept = {inner, *(-k for k, n in enumerate(weights.node.shape[::-1], 1) if k > 2 and n > 1)}

        def shared(values: Reals, reduce: np.ufunc, axes: set[int]) -> Reals:
            others = tuple(axis for axis in range(-values.ndim, 0) if axis not in axes)
            return np.asarray(reduce.reduce(values, others, keepdims=True))

        before = self._combined(lambda gain: shared(gain, np.minimum, kept), x.gain)
        after = self._evening(shared(self.sizes, np.maximum, kept))
        change = self._combined(lambda new, old: new / old.swapaxes(-2, -1), after, before)
        rank = len(weights.node.shape)
        matrix = self.b.mul(weights.node, self.b.reshape(change, change.shape[-rank:]))
        return self.b.matmul(*(self.at(x, before), matrix)[:: 1 if inner == -1 else -1]), after

    def _relu(self) -> tuple[Node, Node]:
        x = self._evened(self.operands[0])
        return self.b.relu(x.node), x.gain

    def _function(self) -> tuple[Node, Node]:
        power = FUNCTIONS[self.node.attributes["name"]].power
        if power is None:
            return self._unscaled()
        x = self._evened(self.operands[0])
        result = self.b.like(self.node, [x.node])
        if not power:
            return self.b.sub(result, self._combined(np.log, x.gain)), self._one(result)
        gain = self._combined(lambda gain: gain**power, x.gain)
        is_exact = (np.frexp(value_of(gain))[0] == 0.5).all()
        return (result, gain) if is_exact else self._unscaled()

    def _evened(self, x: _Scaled) -> _Scaled:
        """Spend a product where a sum has cancelled in some columns, before they are rounded."""
        gain = self._evening(x.sizes * value_of(x.gain))
        if is_public(gain):
            return x
        gain = self._combined(np.multiply, x.gain, gain)
        return _Scaled(self.at(x, gain), gain, x.sizes)

    def _evening(self, sizes: Reals) -> Node:
        """The secret gain that makes these sizes even along each axis, or a public 1."""
        exponents = np.zeros((1,) * sizes.ndim)
        for axis in reversed(range(sizes.ndim)):
            exponents = exponents + _exponents(along(sizes * np.exp2(exponents), axis))
        exponents = compact(exponents.clip(0, _MOST_GAIN_BITS))
        return self.b.constant(np.exp2(exponents), public=not exponents.any())

    def _combined(self, function: Callable[..., Reals], *gains: Node) -> Node:
        """A gain that is the same throughout is a number format, and so is public."""
        value = compact(np.asarray(function(*map(value_of, gains))))
        is_format = value.size == 1 and math.frexp(value.item())[0] in (0, 0.5)
        return self.b.constant(value, public=is_format or all(map(is_public, gains)))

    def _one(self, node: Node) -> Node:
        return self.b.full((1,) * len(node.shape), 1, "float")

    def _padded(self, gain: Node) -> tuple[int, ...]:
        return (1,) * (len(self.node.shape) - len(gain.shape)) + gain.shape
