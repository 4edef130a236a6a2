"""Turn the huge negative constants in front of a softmax or a maximum into bits."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import reduce
from operator import and_, or_

import numpy as np
from obliq.ir.builder import Builder, compact, is_constant, is_public, public_scalar, value_of
from obliq.ir.evaluate import compute
from obliq.ir.graph import HUGE, LAYOUT, Graph, Node
from obliq.ir.rewriting import (
    ELEMENTWISE,
    Replacements,
    rewrite,
    scalar,
    with_constant,
)

# Just above -1e4 as bfloat16 rounds it.
_MASK_THRESHOLD = -9900.0
# Added to a score, a mask below this leaves nothing of it in float32.
_ABSORBING = -1e8
_DEEPEST_MASK = 24


@dataclass(frozen=True)
class _Masked:
    """A tensor that is `scores` where all of `keeps` are set, and about `fill` elsewhere."""

    scores: Node
    keeps: tuple[Node, ...]
    fill: float
    # Whether hidden entries are `scores + fill`, and not `fill` alone.
    additive: bool = True


def recognise_masks(graph: Graph) -> Graph:
    def rule(b: Builder, node: Node, new: Replacements) -> Node | None:
        if node.op == "softmax" and len(node.inputs) == 1:
            masked = _Splitter(b).split(new[node.inputs[0]])
            return _softmax(b, masked, node) if masked else None
        if node.op == "max" and node.kind == "float":
            masked = _Splitter(b).split(new[node.inputs[0]])
            return _maximum(b, masked, node) if masked and masked.fill < -HUGE else None
        return None

    return rewrite(graph, rule)


def mask_inputs(graph: Graph) -> set[str]:
    """The inputs that a mask's constant multiplies. They are read as bits, so must be 0 or 1."""
    names = set()
    for node in graph.nodes():
        if node.op == "softmax":
            splitter = _Splitter(Builder(node.origin))
            splitter.split(node.inputs[0])
            names |= splitter.inputs_read_as_bits
    return names


def _softmax(b: Builder, masked: _Masked, node: Node) -> Node:
    keeps = [_smallest(b, b.broadcast(keep, node.shape)) for keep in masked.keeps]
    if masked.additive and masked.fill > _ABSORBING:
        # A row that is hidden throughout is only shifted: its least hidden entries count.
        if len(keeps) == 1:
            keep = b.logic(or_, keeps[0], b.equal(b.sum(keeps[0], -1), 0))
        else:
            level = reduce(b.add, keeps)
            keep = b.equal(level, b.max(level, -1))
    else:
        keep = _all(b, keeps)
    scores = b.broadcast(masked.scores, node.shape)
    return b.softmax(scores, keep, "zero" if masked.fill == -math.inf else "uniform")


def _maximum(b: Builder, masked: _Masked, node: Node) -> Node:
    """Hidden entries take their row's minimum. A row with no other has no finite result."""
    axis, shape = node.attributes["axis"], node.inputs[0].shape
    scores, keep = b.broadcast(masked.scores, shape), b.broadcast(_all(b, masked.keeps), shape)
    lowest = b.mul(b.max(b.mul(scores, -1), axis), -1)
    none_kept = b.equal(b.sum(_smallest(b, keep), axis), 0)
    largest = b.max(b.where(keep, scores, lowest), axis)
    return b.unless(none_kept, largest, "a mask hides every entry of a maximum")


def _all(b: Builder, bits: list[Node] | tuple[Node, ...]) -> Node:
    return reduce(lambda first, second: b.logic(and_, first, second), bits)


class _Splitter:
    """Separates a tensor into scores and masks."""

    def __init__(self, b: Builder) -> None:
        self.b = b
        self.inputs_read_as_bits: set[str] = set()
        self._known: dict[Node, _Masked | None] = {}

    def split(self, node: Node, depth: int = _DEEPEST_MASK) -> _Masked | None:
        if node not in self._known:
            self._known[node] = self._split(node, depth - 1) if depth else None
        return self._known[node]

    def _split(self, node: Node, depth: int) -> _Masked | None:
        b = self.b
        if node.kind != "float":
            return None
        if is_constant(node):
            return self._constant(node)
        if node.op in LAYOUT and (inner := self.split(node.inputs[0], depth)):
            scores, *keeps = (
                b.like(node, [b.broadcast(part, node.inputs[0].shape)])
                for part in (inner.scores, *inner.keeps)
            )
            return replace(inner, scores=scores, keeps=tuple(keeps))
        if node.op == "add":
            return self._sum(node, depth)
        if node.op == "where":
            return self._choice(node, depth)
        if product := with_constant(node, "mul"):
            return self._product(*product, depth)
        return None

    def _constant(self, node: Node) -> _Masked | None:
        value = value_of(node)
        hidden = value <= _MASK_THRESHOLD
        if not hidden.any():
            return None
        fills, shown = value[hidden], value[~hidden]
        if fills.max() > _ABSORBING and (fills.min() != fills.max() or (shown < -1e3).any()):
            return None  # Large numbers, but no mask.
        # A constant of zeros and fills is a mask and nothing else: no weight hides in its scores.
        scores = self.b.fold(lambda x: np.where(hidden, 0, x), node) if shown.any() else 0.0
        keep = self.b.constant(~hidden, public=is_public(node) or not shown.size)
        return _Masked(self.b.lift(scores), (keep,), float(fills.max()))

    def _sum(self, node: Node, depth: int) -> _Masked | None:
        parts = [self._as_additive(self.split(term, depth)) for term in node.inputs]
        masks = [part for part in parts if part]
        if not masks:
            return None
        terms = (p.scores if p else term for p, term in zip(parts, node.inputs, strict=True))
        return _Masked(
            self.b.add(*terms),
            tuple(keep for mask in masks for keep in mask.keeps),
            max(mask.fill for mask in masks),
            all(mask.additive for mask in masks),
        )

    def _as_additive(self, masked: _Masked | None) -> _Masked | None:
        """Express a moderate fill as a sum, whose other terms count where a row is all hidden."""
        if masked is None or masked.additive or masked.fill <= _ABSORBING:
            return masked
        scores = self.b.where(_all(self.b, masked.keeps), masked.scores, 0.0)
        return replace(masked, scores=scores, additive=True)

    def _choice(self, node: Node, depth: int) -> _Masked | None:
        b = self.b
        bit, *branches = node.inputs
        parts = [self.split(branch, depth) for branch in branches]
        masks = [part for part in parts if part]
        if not masks:
            return None
        keeps = [_all(b, part.keeps) if part else b.lift(True) for part in parts]
        shown = [
            part.scores if part else branch
            for part, branch, keep in zip(parts, branches, keeps, strict=True)
            if public_scalar(keep) != 0
        ]
        scores = shown[0] if len(shown) == 1 else b.where(bit, *(shown or (0.0, 0.0)))
        if scalar(scores) == 0:
            scores = b.lift(0.0)
        additive = all(mask.additive for mask in masks) and (
            len(shown) == 2 or public_scalar(scores) == 0
        )
        fill = max(mask.fill for mask in masks)
        return _Masked(scores, (b.where(bit, *keeps),), fill, additive)

    def _product(self, x: Node, constant: Node, depth: int) -> _Masked | None:
        factor = scalar(constant)
        if factor is None:
            return None
        if factor > 0 and (inner := self.split(x, depth)):  # A temperature, after the mask.
            if inner.fill * factor > _MASK_THRESHOLD / 10:
                return None
            zero = public_scalar(inner.scores) == 0
            scores = inner.scores if zero else self.b.mul(inner.scores, constant)
            return replace(inner, scores=scores, fill=inner.fill * factor)
        if abs(factor) < -_MASK_THRESHOLD:
            return None
        # (1 - mask) * fill, (mask - 1) * -fill, or mask * fill.
        if x.op == "sub" and scalar(x.inputs[0]) == 1 and factor < 0:
            mask, kept = x.inputs[1], 1
        elif x.op == "add" and scalar(x.inputs[1]) == -1 and factor > 0:
            mask, kept = x.inputs[0], 1
        elif factor < 0:
            mask, kept = x, 0
        else:
            return None
        if not self._holds_bits(mask, allow_floats=kept == 1):
            return None
        if mask.op == "cast":
            mask = mask.inputs[0]
        return _Masked(self.b.lift(0.0), (self.b.equal(mask, kept),), -abs(factor))

    def _holds_bits(self, node: Node, allow_floats: bool) -> bool:
        """Whether all entries are 0 or 1, if the inputs that this records are."""
        if node.kind == "bool":
            return True
        if is_constant(node):
            return bool(np.isin(value_of(node), (0, 1)).all())
        if node.op == "input" and (allow_floats or node.kind == "int"):
            self.inputs_read_as_bits.add(node.attributes["name"])
            return True
        if node.op in LAYOUT or node.op in ("cast", "concat", "mul"):
            return all(self._holds_bits(source, allow_floats) for source in node.inputs)
        return False


def _smallest(b: Builder, node: Node, depth: int = _DEEPEST_MASK) -> Node:
    """The smallest tensor that broadcasts to `node`, with its logic done before its repeats."""
    chain = []
    source = node
    while source.op in LAYOUT:
        chain.append(source)
        source = source.inputs[0]
    if is_public(source):
        return b.constant(compact(value_of(source)), public=True)
    source_shape = source.shape
    if source.op in ELEMENTWISE and depth:
        source = b.like(source, [_smallest(b, operand, depth - 1) for operand in source.inputs])
    positions = np.arange(math.prod(source.shape)).reshape(source.shape)
    positions = np.broadcast_to(positions, source_shape)
    for step in reversed(chain):
        positions = compute(replace(step, kind="int"), [positions])
    return b.pick(source, compact(positions))
