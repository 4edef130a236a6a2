"""Attention."""

from __future__ import annotations

import math

import numpy as np
from obliq.converters import algebra
from obliq.converters.registry import Operator, Outputs, rule
from obliq.ir.builder import Builder
from obliq.ir.graph import Node


@rule("Attention")
def attention(b: Builder, op: Operator) -> Outputs:
    query = _by_head(b, op, 0, "q_num_heads")
    key, value = (_by_head(b, op, index, "kv_num_heads") for index in (1, 2))
    if op.optional(4):
        key, value = b.concat([op[4], key], 2), b.concat([op[5], value], 2)
    batch, heads, length, size = query.shape
    keys, values = (b.take(x, 1, np.arange(heads) // (heads // x.shape[1])) for x in (key, value))
    scale = op.attribute("scale", 1 / math.sqrt(size))
    raw = b.mul(b.matmul(query, b.move_axis(keys, 3, 2)), scale)
    cap = op.attribute("softcap", 0.0)
    capped = b.mul(b.function("tanh", b.mul(raw, 1 / cap)), cap) if cap > 0 else raw
    masked = _masked(b, op, capped)
    shares = b.softmax(masked)
    result = b.matmul(shares, values)
    if len(op[0].shape) == 3:
        result = b.reshape(b.move_axis(result, 1, 2), [batch, length, -1])
    stage = [raw, capped, masked, shares][op.attribute("qk_matmul_output_mode", 0)]
    return result, key, value, stage


def _by_head(b: Builder, op: Operator, index: int, count: str) -> Node:
    x = op[index]
    if len(x.shape) == 4:
        return x
    return b.move_axis(b.reshape(x, [*x.shape[:2], op.attribute(count), -1]), 2, 1)


def _masked(b: Builder, op: Operator, scores: Node) -> Node:
    """Hidden entries are minus infinity, which the mask pass turns into bits."""
    queries, keys = scores.shape[2:]
    key_places = np.arange(keys)
    conditions = []
    if mask := op.optional(3):
        conditions.append(b.lift(key_places < mask.shape[-1]))
        mask = algebra.pad(b, mask, len(mask.shape) - 1, 0, keys - mask.shape[-1])
        if mask.kind == "bool":
            conditions.append(mask)
        else:
            scores = b.add(scores, mask)
    earlier = b.lift(op[4].shape[2] if op.optional(4) else 0)
    if op.optional(6):
        valid = b.reshape(op[6], [-1, 1, 1, 1])
        conditions.append(b.less(key_places, valid))
        earlier = b.sub(valid, queries)
    ahead = b.sub(key_places - np.arange(queries)[:, None], earlier)
    left = op.attribute("left_window_size", -1)
    right = 0 if op.attribute("is_causal", 0) else op.attribute("right_window_size", -1)
    if left >= 0:
        conditions.append(b.less(-left - 1, ahead))
    if right >= 0:
        conditions.append(b.less(ahead, right + 1))
    for condition in conditions:
        scores = b.where(condition, scores, -math.inf)
    return scores
