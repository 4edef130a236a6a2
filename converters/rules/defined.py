"""Operators that the ONNX standard itself defines in terms of others."""

from __future__ import annotations

import onnx
import onnx.inliner
from obliq.converters.registry import Operator, Outputs, rule
from obliq.ir.builder import Builder, GraphError
from onnx import helper


@rule(
    "CausalConvWithState",
    "GeGLU",
    "LinearAttention",
    "RotaryEmbedding",
    "SwiGLU",
    note="Expanded by its definition in the standard",
)
def defined(b: Builder, op: Operator) -> Outputs:
    names = {name: index for index, name in enumerate(op.proto.input) if name}
    inputs = [helper.make_tensor_value_info(n, op.types[i], op[i].shape) for n, i in names.items()]
    outputs = [helper.make_empty_tensor_value_info(name) for name in op.proto.output if name]
    alone = helper.make_model(
        helper.make_graph([op.proto], "alone", inputs, outputs),
        opset_imports=[helper.make_opsetid("", op.opset)],
    )
    try:
        body = onnx.inliner.inline_selected_functions(
            alone, [("", op.proto.op_type)], inline_schema_functions=True
        ).graph
    except RuntimeError as error:
        raise GraphError(f"onnx cannot expand it: {error}") from error
    if any(node.op_type == op.proto.op_type for node in body.node):
        raise GraphError("the installed onnx has no definition of it at this opset; upgrade onnx")
    for node in body.node:
        node.name = b.origin.name
    results = iter(op.expand(body, [op[index] for index in names.values()]))
    return tuple(next(results) if name else None for name in op.proto.output)
