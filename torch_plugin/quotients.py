"""Whole quotients and remainders. torch's exporter rounds a quotient first, and torch does not."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from onnxscript import ir
from onnxscript.function_libs.torch_lib.ops.core import aten_div_mode, aten_floor_divide
from onnxscript.onnx_opset import opset21

op: Any = opset21
_aten = torch.ops.aten


def _alike(x: Any, y: Any) -> tuple[Any, Any]:
    """Either may be a Python number."""
    dtype = (x if isinstance(x, ir.Value) else y).dtype
    x, y = (
        z if isinstance(z, ir.Value) else op.Constant(value=ir.tensor(z, dtype)) for z in (x, y)
    )
    x.dtype = y.dtype = dtype
    return x, y


def _floor_divide(x: Any, y: Any) -> Any:
    x, y = _alike(x, y)
    if x.dtype.is_integer():
        return aten_floor_divide(x, y)
    wide = (op.Cast(z, to=ir.DataType.DOUBLE) for z in (x, y))
    return op.Cast(op.Floor(op.Div(*wide)), to=x.dtype)


def _divide(x: Any, y: Any, rounding_mode: str | None = None) -> Any:
    if rounding_mode == "floor":
        return _floor_divide(x, y)
    x, y = _alike(x, y)
    is_whole = rounding_mode == "trunc" and x.dtype.is_integer()
    return op.Div(x, y) if is_whole else aten_div_mode(x, y, rounding_mode)


def _remainder(x: Any, y: Any) -> Any:
    x, y = _alike(x, y)
    if x.dtype.is_integer():
        return op.Mod(x, y)
    rest, zero = op.Mod(x, y, fmod=1), op.CastLike(0, x)
    signs_differ = op.And(
        op.Xor(op.Less(y, zero), op.Less(rest, zero)), op.Not(op.Equal(rest, zero))
    )
    return op.Where(signs_differ, op.Add(rest, y), rest)


QUOTIENTS: dict[Callable[..., Any], Callable[..., Any]] = {
    _aten.floor_divide.default: _floor_divide,
    _aten.div.Tensor_mode: _divide,
    _aten.div.Scalar_mode: _divide,
    _aten.remainder.Tensor: _remainder,
    _aten.remainder.Scalar: _remainder,
    _aten.remainder.Scalar_Tensor: _remainder,
}
