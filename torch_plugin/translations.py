"""Exports for torch operators whose usual ONNX form branches on the input."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from onnxscript import ir
from onnxscript.onnx_opset import opset21

op: Any = opset21

_SUM, _MEAN, _MAX = range(3)


def _embedding_bag(
    weight: Any,
    indices: Any,
    offsets: Any,
    scale_grad_by_freq: bool = False,
    mode: int = _SUM,
    sparse: bool = False,
    per_sample_weights: Any = None,
    include_last_offset: bool = False,
    padding_idx: int | None = -1,
) -> tuple[Any, Any, Any, Any]:
    """A 0/1 matrix of which id is in which bag stands in for the loop over the bags."""
    count, bags = indices.shape[0], offsets.shape[0] - include_last_offset
    bounds = op.Concat(op.Cast(offsets, to=ir.DataType.INT64), _integers(count), axis=0)
    starts, ends = (
        op.Reshape(op.Slice(bounds, _integers(first), _integers(first + bags)), _integers(-1, 1))
        for first in (0, 1)
    )
    places = op.Range(
        op.Constant(value_int=0), op.Constant(value_int=count), op.Constant(value_int=1)
    )
    member = op.And(op.LessOrEqual(starts, places), op.Less(places, ends))
    if padding_idx is not None and padding_idx >= 0:
        member = op.And(member, op.Not(op.Equal(indices, op.CastLike(padding_idx, indices))))
    rows = op.Gather(weight, indices)
    if per_sample_weights is not None:
        rows = op.Mul(rows, op.Reshape(per_sample_weights, _integers(-1, 1)))
    shares = op.CastLike(member, weight)
    sizes = op.ReduceSum(shares, _integers(1))
    if mode == _MAX:
        lowest = op.ReduceMin(op.Gather(weight, indices), _integers(0))
        spread = op.Where(op.Unsqueeze(member, _integers(2)), rows, lowest)
        largest = op.ReduceMax(spread, _integers(1), keepdims=0)
        result = op.Where(
            op.Greater(sizes, op.CastLike(0, weight)), largest, op.CastLike(0, weight)
        )
    else:
        result = op.MatMul(shares, rows)
        if mode == _MEAN:
            result = op.Div(result, op.Max(sizes, op.CastLike(1, weight)))
    # The other three results serve the backward pass alone.
    return result, op.Identity(offsets), op.Identity(offsets), op.Identity(offsets)


def _integers(*values: int) -> Any:
    return op.Constant(value=ir.tensor(np.array(values, np.int64)))


TRANSLATIONS: dict[Callable[..., Any], Callable[..., Any]] = dict.fromkeys(
    (
        torch.ops.aten.embedding_bag.default,
        torch.ops.aten.embedding_bag.padding_idx,
        torch.ops.aten._embedding_bag.default,
        torch.ops.aten._embedding_bag_forward_only.default,
    ),
    _embedding_bag,
)
