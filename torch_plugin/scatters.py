"""Exports for torch's scatters, which allow more than ONNX's `ScatterElements` does.

The exporter's own turn the reduction "mean" into a plain write, start a maximum from infinity,
and pass on a source that is larger than the indices.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from onnxscript import ir
from onnxscript.onnx_opset import opset21

op: Any = opset21
_aten = torch.ops.aten

_REDUCTIONS = {"sum": "add", "mean": "add", "prod": "mul", "amax": "max", "amin": "min"}


def _scatter(x: Any, dim: int, index: Any, src: Any) -> Any:
    return _scattered(x, dim, index, src, "none")


def _scatter_add(x: Any, dim: int, index: Any, src: Any) -> Any:
    return _scattered(x, dim, index, src, "add")


def _scatter_reduce(
    x: Any, dim: int, index: Any, src: Any, reduce: str, include_self: bool = True
) -> Any:
    shape, dtype, places = list(x.shape), x.dtype, list(index.shape)

    def full(sizes: list[int], value: int) -> Any:
        return op.Expand(op.Constant(value=ir.tensor(value, dtype)), _integers(sizes))

    def write(old: Any, new: Any, reduction: str) -> Any:
        return _elements(old, shape, dim, index, new, reduction)

    src = _cropped(src, places)
    if not include_self:
        # Any of its terms is neutral for a maximum or a minimum.
        neutral = src if reduce in ("amax", "amin") else full(places, int(reduce == "prod"))
        x = write(x, neutral, "none")
    total = write(x, src, _REDUCTIONS[reduce])
    if reduce != "mean":
        return total
    one = full([], 1)
    count = write(full(shape, 0), full(places, 1), "add")
    count = op.Add(count, one) if include_self else op.Max(count, one)
    if dtype.is_integer():  # torch rounds down, and ONNX towards zero.
        total = op.Sub(total, op.Mod(total, count))
    return op.Div(total, count)


def _scattered(x: Any, dim: int, index: Any, src: Any, reduction: str) -> Any:
    return _elements(x, list(x.shape), dim, index, _cropped(src, list(index.shape)), reduction)


def _elements(x: Any, shape: list[int], dim: int, index: Any, src: Any, reduction: str) -> Any:
    """torch takes a scalar for a vector of one entry."""
    if len(shape) > 1:
        return op.ScatterElements(x, index, src, axis=dim, reduction=reduction)
    vectors = (op.Reshape(tensor, _integers([-1])) for tensor in (x, index, src))
    return op.Reshape(op.ScatterElements(*vectors, reduction=reduction), _integers(shape))


def _cropped(src: Any, shape: list[int]) -> Any:
    if not len(src.shape) or list(src.shape) == shape:
        return src
    return op.Slice(src, _integers([0] * len(src.shape)), _integers(shape or [1]))


def _integers(values: list[int]) -> Any:
    return op.Constant(value=ir.tensor(np.array(values, np.int64)))


SCATTERS: dict[Callable[..., Any], Callable[..., Any]] = {
    _aten.scatter.src: _scatter,
    _aten.scatter_add.default: _scatter_add,
    _aten.scatter_reduce.two: _scatter_reduce,
}
