"""Quantises and dequantises, and remembers which floats are whole numbers times a scale.

A rounding falls as it does in onnxruntime only if its operand has no error. So products of
dequantised tensors are taken on their whole numbers, as onnxruntime's own kernels do.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import onnx
from obliq.converters import algebra
from obliq.ir.builder import Builder, GraphError, is_constant, is_public, public_scalar, value_of
from obliq.ir.graph import HUGE, LAYOUT, Node

_DEEPEST_SEARCH = 24
_LEVELS = {
    f"{sign}INT{bits}": (low, low + 2**bits - 1)
    for bits in (2, 4, 8, 16)
    for sign, low in (("U", 0), ("", -(2 ** (bits - 1))))
}
# Dynamic quantisation always gives uint8.
_DYNAMIC_TOP = 255


class Scaled(NamedTuple):
    """The tensor `whole * scale`. The scale broadcasts."""

    whole: Node
    scale: Node


class Quantizer:
    """Without `rounds`, activations are scaled and saturated, but keep their fractions."""

    def __init__(self, rounds: bool) -> None:
        self._rounds = rounds
        # Each scale in here is a positive constant.
        self._known: dict[Node, Scaled] = {}

    def dequantize(self, b: Builder, x: Scaled) -> Node:
        result = b.mul(*x)
        if x.whole.kind == "int" and is_constant(x.scale):
            if is_constant(x.whole):
                signs = b.fold(lambda scale: np.sign(scale).astype(np.int64), x.scale)
                self._known[result] = Scaled(b.mul(x.whole, signs), b.fold(np.abs, x.scale))
            elif (value_of(x.scale) > 0).all():
                self._known[result] = x
        return result

    def quantize(self, b: Builder, x: Node, scale: Node, zero: Node, element: int) -> Node:
        """Return x / scale + zero, as an integer of the type `element`."""
        low, high = _levels(element)
        if is_constant(scale) and not (value_of(scale) > 0).all():
            raise GraphError("its scale is not positive; quantise the model again")
        if is_constant(scale) and value_of(scale).max() > HUGE:
            raise GraphError(
                "its scale spans an attention mask, which erases the scores beside it; quantise "
                "the model again with op_types_to_quantize=['MatMul']"
            )
        source = x.inputs[0] if x.op == "broadcast" else x
        if source.op == "where" and all(map(is_constant, [*source.inputs[1:], scale, zero])):
            # This is how a mask is made. Its huge constant saturates, and so never gets encoded.
            bit, *choices = source.inputs
            levels = (self.quantize(b, choice, scale, zero, element) for choice in choices)
            return b.broadcast(b.where(bit, *levels), x.shape)
        if not self._rounds and not is_constant(x):
            return algebra.clip(b, b.add(algebra.divide(b, x, scale), zero), low, high)
        if not is_constant(scale):
            x = b.unless(b.negate(b.less(0, scale)), x, "a scale is not positive")
            # Beyond this x saturates anyway, and a table's reciprocal would be too coarse for it.
            reach = b.mul(scale, high - low + 1)
            x = algebra.clip(b, x, algebra.negative(b, reach), reach)
        elif found := self.scaled(b, x):
            if found.scale is scale:
                return algebra.clip(b, b.add(found.whole, zero), low, high)
            # A larger factor saturates every number but 0 just as well.
            factor = b.fold(
                lambda own, new: np.minimum(own / new, high - low + 1), found.scale, scale
            )
            return b.quantize(found.whole, zero, factor, low=low, high=high)
        return b.quantize(
            x,
            zero,
            b.function("reciprocal", scale),
            scale,
            low=low,
            high=high,
            is_fitted=not is_constant(scale),
        )

    def dynamic(self, b: Builder, x: Node) -> tuple[Node, Node, Node]:
        """Return uint8 levels that span all of x and 0, with their scale and zero point."""
        if not self._rounds and not is_constant(x):
            return x, b.lift(1.0), b.lift(0)
        entries = b.reshape(x, [-1])
        above, below = (
            b.reshape(b.relu(b.max(side, 0)), ()) for side in (entries, b.mul(entries, -1))
        )
        scale, level = _fitted(b, b.add(above, below), 0, _DYNAMIC_TOP)
        zero = level(below, b.lift(0))
        return level(x, zero), scale, zero

    def dynamic_scaled(self, b: Builder, x: Node) -> Scaled:
        levels, scale, zero = self.dynamic(b, x)
        return Scaled(b.sub(levels, zero), scale)

    def in_blocks(self, b: Builder, x: Node, size: int) -> Node:
        """Return x after a round trip through int8, with a scale for each block of a row."""
        if not self._rounds:
            return x
        length, top = x.shape[-1], np.iinfo(np.int8).max
        padded = algebra.pad(b, x, len(x.shape) - 1, 0, -length % size)
        blocks = b.reshape(padded, [*x.shape[:-1], -1, size])
        scale, level = _fitted(b, b.max(algebra.absolute(b, blocks), -1), -top, top)
        whole = level(blocks, b.lift(0))
        return b.slice(b.reshape(b.mul(whole, scale), padded.shape), -1, 0, length)

    def scaled(self, b: Builder, x: Node, depth: int = _DEEPEST_SEARCH) -> Scaled | None:
        """Express x by whole numbers, if every step since its dequantisation keeps a scale."""
        if x in self._known or not depth or x.kind != "float":
            return self._known.get(x)
        if x.op == "mul":
            first, second = (self.scaled(b, y, depth // 2) for y in x.inputs)
            if first and second:
                return Scaled(b.mul(first.whole, second.whole), b.mul(first.scale, second.scale))
            if first and is_public(x.inputs[1]) and (value_of(x.inputs[1]) > 0).all():
                return Scaled(b.broadcast(first.whole, x.shape), b.mul(first.scale, x.inputs[1]))
        # Padding is a concatenation with zeros, which suit any scale.
        operands = [y for y in x.inputs if x.op != "concat" or public_scalar(y) != 0]
        if x.op not in LAYOUT | {"concat", "relu", "max", "sum"} or len(operands) != 1:
            return None
        inner = self.scaled(b, operands[0], depth - 1)
        if inner is None or (inner.scale.shape and x.op != "relu"):
            return None
        wholes = [inner.whole if y in operands else b.full(y.shape, 0, "int") for y in x.inputs]
        return Scaled(b.like(x, wholes), inner.scale)

    def factors(
        self, b: Builder, x: Node, weights: Node, column_axis: int
    ) -> tuple[Scaled, Scaled] | None:
        """The two sides of a product, if no scale changes along the axes that it sums over.

        The scale of the weights comes back as a scalar or a vector.
        """
        left, right = self.scaled(b, x), self.scaled(b, weights)
        if left is None or right is None or left.scale.shape or len(weights.shape) < 2:
            return None
        if not right.scale.shape:
            return left, right
        shape = ((1,) * len(weights.shape) + right.scale.shape)[-len(weights.shape) :]
        if shape[column_axis] != math.prod(shape):
            return None
        return left, Scaled(right.whole, b.reshape(right.scale, [-1]))

    def with_bias(self, b: Builder, x: Scaled, bias: Node | None, axes_after: int = 0) -> Node:
        """Dequantise a product, and add its bias. Their channels have so many axes after them."""

        def spread(vector: Node) -> Node:
            return b.reshape(vector, vector.shape + (1,) * axes_after) if vector.shape else vector

        sums, scale = x.whole, spread(x.scale)
        if bias and is_constant(bias) and (known := self._known.get(bias)):
            # A quantiser gives a bias the scale of its product, and then this rounds nothing.
            ratio = b.fold(np.divide, known.scale, x.scale)
            whole = b.fold(lambda n, by: np.rint(n * by).astype(np.int64), known.whole, ratio)
            sums, bias = b.add(sums, spread(whole)), None
        result = self.dequantize(b, Scaled(sums, scale))
        return b.add(result, spread(bias)) if bias else result


def _fitted(
    b: Builder, span: Node, low: int, high: int
) -> tuple[Node, Callable[[Node, Node], Node]]:
    """Return the scale at which `high` levels cover the span, and the quantisation by it.

    A span of 0 has the scale 1.
    """
    width = b.level_width(span, high)
    scale = b.add(width, b.equal(span, 0))
    inverse = b.function("reciprocal", scale)
    return scale, lambda x, zero: b.quantize(
        x, zero, inverse, width, low=low, high=high, is_fitted=True
    )


def _levels(element: int) -> tuple[int, int]:
    name = onnx.TensorProto.DataType.Name(element)
    if name not in _LEVELS:
        raise GraphError(f"it quantises to {name}, which is not supported; quantise to integers")
    return _LEVELS[name]
