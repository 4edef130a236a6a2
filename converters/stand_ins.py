"""The types of a node's results, where the node itself could not be converted.

With them the nodes after it are checked too, so that one refusal lists every obstacle.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

import onnx
from obliq.ir.builder import is_constant, value_of
from obliq.ir.graph import Node, Shape

# An operand that fixes a shape has no more entries than this.
_LONGEST_SHAPE = 64


class TensorType(NamedTuple):
    shape: Shape
    element: int


def result_types(
    proto: onnx.NodeProto,
    operands: Mapping[str, tuple[Node, int]],
    declared: Mapping[str, onnx.TypeProto.Tensor],
    opset: int,
) -> dict[str, TensorType]:
    """By what the model declares, or else by what ONNX infers from the operands."""
    lengths: dict[str, int] = {}
    for name in operands.keys() & declared.keys():
        for axis, length in zip(declared[name].shape.dim, operands[name][0].shape, strict=False):
            if axis.dim_param:
                lengths[axis.dim_param] = length
    found = {}
    for tensors in (_inferred(proto, operands, opset), declared):
        for name in tensors.keys() & set(proto.output):
            axes = tensors[name].shape.dim
            shape = tuple(axis.dim_value or lengths.get(axis.dim_param, 0) for axis in axes)
            if tensors[name].HasField("shape") and min(shape, default=1) > 0:
                found[name] = TensorType(shape, tensors[name].elem_type)
    return found


def _inferred(
    proto: onnx.NodeProto, operands: Mapping[str, tuple[Node, int]], opset: int
) -> dict[str, onnx.TypeProto.Tensor]:
    with suppress(Exception):  # ONNX's errors have no common base.
        schema = onnx.defs.get_schema(proto.op_type, opset, proto.domain)
        types = {
            name: onnx.helper.make_tensor_type_proto(element, x.shape)
            for name, (x, element) in operands.items()
        }
        data = {
            name: onnx.numpy_helper.from_array(value_of(x))
            for name, (x, _) in operands.items()
            if is_constant(x) and math.prod(x.shape) <= _LONGEST_SHAPE
        }
        results = onnx.shape_inference.infer_node_outputs(schema, proto, types, data)
        return {name: result.tensor_type for name, result in results.items()}
    return {}
