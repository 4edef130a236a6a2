"""Constants and types."""

from __future__ import annotations

import math

import numpy as np
import onnx
from obliq.converters.algebra import wrapped
from obliq.converters.registry import Operator, rule
from obliq.converters.steps import nonzero, truncate
from obliq.converters.tensors import read_tensor
from obliq.ir.builder import Builder, GraphError, check_size, is_constant
from obliq.ir.evaluate import DTYPES
from obliq.ir.graph import Node

_TYPES = onnx.TensorProto
_FLOATS = (_TYPES.FLOAT, _TYPES.DOUBLE, _TYPES.FLOAT16, _TYPES.BFLOAT16)


@rule(
    "Constant",
    note="The server's secret, except for a single value or bits in a torch module's code",
)
def constant(b: Builder, op: Operator) -> Node:
    stored = op.attribute(op.proto.attribute[0].name)
    is_tensor = isinstance(stored, onnx.TensorProto | onnx.SparseTensorProto)
    return op.literal(b, read_tensor(stored, op.strings) if is_tensor else np.asarray(stored))


@rule("ConstantOfShape")
def constant_of_shape(b: Builder, op: Operator) -> Node:
    stored = op.attribute("value", None)
    value = b.lift(0.0) if stored is None else op.literal(b, read_tensor(stored).reshape(()))
    return b.broadcast(value, op.structure(0, "shape"))


@rule("Shape")
def shape(b: Builder, op: Operator) -> Node:
    lengths = op[0].shape[op.attribute("start", 0) : op.attribute("end", None)]
    return b.lift(np.array(lengths, np.int64))


@rule("Size")
def size(b: Builder, op: Operator) -> Node:
    return b.lift(math.prod(op[0].shape))


@rule("Range", note="Constant operands")
def range_(b: Builder, op: Operator) -> Node:
    # Only the count becomes public, as a shape.
    start, limit, delta = (op.fixed(operand, "shape").item() for operand in op.tensors())
    count = max(math.ceil((limit - start) / delta), 0)
    check_size([count])
    return b.derived(start + delta * np.arange(count), op.tensors())


@rule("EyeLike")
def eye_like(b: Builder, op: Operator) -> Node:
    rows, columns = op[0].shape
    ones = b.lift(np.eye(rows, columns, op.attribute("k", 0), DTYPES[op[0].kind]))
    return _cast(b, ones, op.attribute("dtype", op.types[0]))


@rule("Cast", "CastLike", note="Among floats of 16 bits or more, integers and booleans")
def cast(b: Builder, op: Operator) -> Node:
    target = op.attribute("to") if op.proto.op_type == "Cast" else op.types[1]
    if op.types[0] == _TYPES.STRING != target:
        raise GraphError("it reads a number from a string; give the model the number")
    return op[0] if target == op.types[0] else _cast(b, op[0], target, op.is_float32)


def _cast(b: Builder, x: Node, target: int, float32: bool = False) -> Node:
    if target in _FLOATS:
        return b.cast(x, "float")
    if target == _TYPES.BOOL:
        return nonzero(b, x)
    dtype = onnx.helper.tensor_dtype_to_np_dtype(target)
    if dtype.kind not in "iu" or not dtype.name.endswith(("8", "16", "32", "64")):
        raise GraphError(f"a cast to {dtype} is not supported; use a standard numeric type")
    whole = truncate(b, x, float32)
    return wrapped(b, whole, target) if x.kind == "int" or is_constant(x) else whole
