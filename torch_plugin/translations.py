"""Exports for torch operators that have no ONNX form, or one that branches on the input."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from obliq.torch_plugin import keyed_embedding  # noqa: F401 (importing it registers its operator)
from obliq.torch_plugin.quotients import QUOTIENTS
from obliq.torch_plugin.scatters import SCATTERS
from onnx.defs import OpSchema
from onnxscript import ir, values
from onnxscript.function_libs.torch_lib.ops.core import aten_index_put
from onnxscript.function_libs.torch_lib.ops.nn import aten_avg_pool2d, aten_avg_pool3d
from onnxscript.onnx_opset import opset21

op: Any = opset21
_aten = torch.ops.aten

_SUM, _MEAN, _MAX = range(3)
_TABLE_TYPES = [
    "bfloat16",
    "float16",
    "float",
    "double",
    "bool",
    "uint8",
    "int8",
    "int16",
    "int32",
    "int64",
]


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
    places = op.Range(*map(_integer, (0, count, 1)))
    member = op.And(op.LessOrEqual(starts, places), op.Less(places, ends))
    if padding_idx is not None and padding_idx >= 0:
        member = op.And(member, op.Not(op.Equal(indices, op.CastLike(padding_idx, indices))))
    rows = op.Gather(weight, indices)
    if per_sample_weights is not None:
        rows = op.Mul(rows, op.Reshape(per_sample_weights, _integers(-1, 1)))
    shares = op.CastLike(member, weight)
    sizes = op.ReduceSum(shares, _integers(1))
    if mode == _MAX:
        lowest = op.ReduceMin(weight, _integers(0))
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


def _index_put(x: Any, indices: Sequence[Any], values: Any, accumulate: bool = False) -> Any:
    """`x[mask] = number` needs no list of the places where the mask is set."""
    mask = indices[0] if len(indices) == 1 else None
    if mask is None or mask.dtype != ir.DataType.BOOL or len(values.shape):
        return aten_index_put(x, indices, values, accumulate)
    mask = op.Reshape(mask, _integers(*mask.shape, *[1] * (len(x.shape) - len(mask.shape))))
    return op.Where(mask, op.Add(x, values) if accumulate else values, x)


def _adaptive_max_pool(x: Any, output_size: Sequence[int]) -> tuple[Any, Any]:
    """A window that is shorter than the others repeats its last entry."""
    shape = list(x.shape)
    places = op.Reshape(op.Range(*map(_integer, (0, math.prod(shape), 1))), _integers(*shape))
    places = op.Mod(places, _integer(math.prod(shape[-len(output_size) :])))
    for axis, count in reversed(list(enumerate(output_size, len(shape) - len(output_size)))):
        edges = np.arange(count + 1) * shape[axis] / count
        starts, ends = np.floor(edges[:-1, None]), np.ceil(edges[1:, None])
        picks = np.minimum(starts + np.arange((ends - starts).max()), ends - 1).astype(np.int64)
        x, places = (
            op.Gather(t, op.Constant(value=ir.tensor(picks)), axis=axis) for t in (x, places)
        )
        places = op.GatherElements(places, op.ArgMax(x, axis=axis + 1), axis=axis + 1)
        places = op.Squeeze(places, _integers(axis + 1))
        x = op.ReduceMax(x, _integers(axis + 1), keepdims=0)
    return x, places


def _average_pool(exported: Callable[..., Any], pool: Callable[..., Any]) -> Callable[..., Any]:
    """The exporter drops `divisor_override`. On ones, torch shows what that does to each mean."""

    def translated(
        x: Any,
        kernel_size: Sequence[int],
        stride: Sequence[int] = (),
        padding: Sequence[int] = (0,),
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Any:
        window = kernel_size, stride, padding, ceil_mode
        if divisor_override is None:
            return exported(x, *window, count_include_pad)
        axes = 2 if pool is torch.nn.functional.avg_pool2d else 3
        factors = pool(torch.ones(1, *x.shape[-axes:]), *window, False, divisor_override)
        scale = op.CastLike(op.Constant(value=ir.tensor(factors.numpy())), x)
        return op.Mul(exported(x, *window, False), scale)

    return translated


def _keyed_lookup(keys: Any, table: Any, hashes: Any, found: bool = False) -> Any:
    types = {
        "Keys": ["int16", "int64"],
        "Table": _TABLE_TYPES,
        "Hashes": ["int16", "int32", "int64"],
    }
    schema = OpSchema(
        "KeyedLookup",
        "obliq",
        1,
        inputs=[OpSchema.FormalParameter(name.lower(), name) for name in types],
        outputs=[OpSchema.FormalParameter("rows", "Table")],
        type_constraints=[(name, [f"tensor({t})" for t in types[name]], "") for name in types],
        attributes=[OpSchema.Attribute("found", OpSchema.AttrType.INT, required=False)],
    )
    lookup: Any = values.Op(values.Opset("obliq", 1), schema.name, schema)
    return lookup(keys, table, hashes, found=int(found))


def _integer(value: int) -> Any:
    return op.Constant(value_int=value)


def _integers(*values: int) -> Any:
    return op.Constant(value=ir.tensor(np.array(values, np.int64)))


TRANSLATIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    **QUOTIENTS,
    **SCATTERS,
    _aten.avg_pool2d.default: _average_pool(aten_avg_pool2d, torch.nn.functional.avg_pool2d),
    _aten.avg_pool3d.default: _average_pool(aten_avg_pool3d, torch.nn.functional.avg_pool3d),
    _aten.embedding_bag.default: _embedding_bag,
    _aten.embedding_bag.padding_idx: _embedding_bag,
    _aten._embedding_bag.default: _embedding_bag,
    _aten._embedding_bag_forward_only.default: _embedding_bag,
    _aten.index_put.default: _index_put,
    _aten.adaptive_max_pool2d.default: _adaptive_max_pool,
    _aten.adaptive_max_pool3d.default: _adaptive_max_pool,
    torch.ops.obliq.keyed_lookup.default: _keyed_lookup,
}
