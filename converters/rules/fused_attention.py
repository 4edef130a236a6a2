"""Attention as onnxruntime's transformer optimiser fuses it."""

from __future__ import annotations

import math
from operator import and_

import numpy as np
from obliq.converters import algebra
from obliq.converters.contrib import contrib_rule
from obliq.converters.quantizer import Scaled
from obliq.converters.registry import Operator, Outputs
from obliq.converters.rules.quantized_products import centered, parameter, scaled_product
from obliq.ir.builder import Builder, GraphError
from obliq.ir.graph import Node

_ATTRIBUTES = ["mask_filter_value", "num_heads", "scale", "unidirectional"]
_UNSET = ["do_rotary", "past_present_share_buffer"]
_USUAL_FILL = -10000.0
# Added to a score, a fill below this leaves nothing of it in float32.
_ABSORBING = -1e8


@contrib_rule(
    "Attention",
    inputs=6,
    attributes=[*_ATTRIBUTES, "qkv_hidden_sizes"],
    unset=[*_UNSET, "rotary_embedding_dim"],
    refused_inputs={6: "past_sequence_length"},
)
def attention(b: Builder, op: Operator) -> Outputs:
    projected = b.add(b.matmul(op[0], op[1]), op.optional(2) or 0)
    return _self_attention(b, op, projected, op.optional(3), op.optional(4), op.optional(5))


@contrib_rule("QAttention", inputs=9, attributes=_ATTRIBUTES, unset=_UNSET)
def quantized_attention(b: Builder, op: Operator) -> Outputs:
    x, weights = (Scaled(centered(b, op, i, i + 6), parameter(b, op, i + 3)) for i in (0, 1))
    projected = scaled_product(b, x, weights, op[2])
    return _self_attention(b, op, projected, op.optional(5), op.optional(8), None)


@contrib_rule(
    "MultiHeadAttention",
    inputs=8,
    attributes=_ATTRIBUTES,
    refused_inputs={8: "past_sequence_length", 9: "cache_indirection"},
    note="Query, key and value are not packed",
)
def multi_head_attention(b: Builder, op: Operator) -> Outputs:
    if len(op[0].shape) != 3 or not op.optional(2):
        raise GraphError("packed operands are not supported; optimise the model for the CPU")
    parts, width = [op[0], op[1], op[2]], op[0].shape[-1]
    if bias := op.optional(3):
        biases = algebra.chunks(b, bias, 0, [width, width, bias.shape[0] - 2 * width])
        # A key or a value that is split into heads comes from a cache, and has its bias already.
        parts = [
            b.add(x, own) if len(x.shape) == 3 else x for x, own in zip(parts, biases, strict=True)
        ]
    query, key, value = (_by_head(b, op, x) for x in parts)
    earlier = op[6].shape[2] if op.optional(6) else 0
    if op.optional(6):
        key, value = b.concat([op[6], key], 2), b.concat([op[7], value], 2)
    return (
        _attended(b, op, (query, key, value), op.optional(4), op.optional(5), earlier),
        key,
        value,
    )


def _self_attention(
    b: Builder,
    op: Operator,
    projected: Node,
    mask: Node | None,
    past: Node | None,
    bias: Node | None,
) -> Outputs:
    widths = op.attribute("qkv_hidden_sizes", [projected.shape[-1] // 3] * 3)
    query, key, value = (_by_head(b, op, x) for x in algebra.chunks(b, projected, -1, widths))
    if past:
        key, value = (
            b.concat([algebra.entry(b, past, 0, i), x], 2) for i, x in enumerate((key, value))
        )
    result = _attended(b, op, (query, key, value), mask, bias, past.shape[3] if past else 0)
    return result, algebra.stack(b, [key, value], 0) if op.wants(1) else None


def _by_head(b: Builder, op: Operator, x: Node) -> Node:
    if len(x.shape) == 4:
        return x
    return b.move_axis(b.reshape(x, [*x.shape[:2], op.attribute("num_heads"), -1]), 2, 1)


def _attended(
    b: Builder,
    op: Operator,
    operands: tuple[Node, Node, Node],
    mask: Node | None,
    bias: Node | None,
    earlier: int,
) -> Node:
    """`earlier` counts the keys that come before the first query."""
    query, key, value = operands
    batch, _, length, size = query.shape
    scale = op.attribute("scale", 0.0) or 1 / math.sqrt(size)
    scores = b.add(b.mul(b.matmul(query, b.move_axis(key, 3, 2)), scale), bias or 0)
    keep = mask and _kept(b, mask, batch, key.shape[2])
    fill = op.attribute("mask_filter_value", _USUAL_FILL)
    if op.attribute("unidirectional", 0) and length > 1:
        visible = b.lift(np.arange(key.shape[2]) <= np.arange(length)[:, None] + earlier)
        scores = _causal(b, scores, visible, keep, fill)
    elif keep:
        scores = b.add(scores, b.where(keep, 0.0, fill))
    return b.reshape(b.move_axis(b.matmul(b.softmax(scores), value), 1, 2), [batch, length, -1])


def _causal(b: Builder, scores: Node, visible: Node, keep: Node | None, fill: float) -> Node:
    """A query whose visible keys are all padding attends to those, and still to no later one."""
    if keep and fill > _USUAL_FILL:
        scores = b.add(scores, b.where(keep, 0.0, fill))
    elif keep:
        has_none = b.equal(b.sum(b.logic(and_, keep, visible), -1), 0)
        visible = b.logic(lambda v, k, n: v and (k or n), visible, keep, has_none)
        scores = b.where(has_none, 0.0, scores) if fill <= _ABSORBING else scores
    return b.where(visible, scores, -math.inf)


def _kept(b: Builder, mask: Node, batch: int, keys: int) -> Node:
    """The keys that each query may see, as bits that broadcast over the scores."""
    if len(mask.shape) in (2, 3):
        return b.reshape(b.less(0, mask), [mask.shape[0], 1, -1, mask.shape[-1]])
    if mask.shape not in ((batch,), (2 * batch,)):
        raise GraphError(
            f"a mask of shape {mask.shape} is not supported; optimise the model for the CPU"
        )
    # First come the ends of the sequences, and then perhaps their starts.
    before = b.less(np.arange(keys), b.reshape(mask, [-1, 1, 1, 1]))
    if mask.shape == (batch,):
        return before
    return b.logic(lambda end, start: end and not start, *algebra.chunks(b, before, 0, [batch] * 2))
