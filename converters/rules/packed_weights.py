"""Weights of a few bits, with a scale for each block. The server unpacks them when it compiles."""

from __future__ import annotations

import numpy as np
import onnx
from obliq.converters.contrib import contrib_rule
from obliq.converters.registry import Operator
from obliq.converters.rules.indexing import gathered
from obliq.converters.rules.linear import product
from obliq.ir.builder import Builder, GraphError, is_constant, positive_axis
from obliq.ir.evaluate import Array
from obliq.ir.graph import Node

# At this `accuracy_level` onnxruntime rounds the activations to int8.
_INT8_LEVEL = 4


@contrib_rule(
    "MatMulNBits",
    inputs=6,
    attributes=["K", "N", "accuracy_level", "bits", "block_size"],
    unset=["weight_prepacked"],
    refused_inputs={4: "g_idx"},
    note="2, 4 or 8 bits",
)
def matmul_n_bits(b: Builder, op: Operator) -> Node:
    inner, columns, block = map(op.attribute, ("K", "N", "block_size"))
    bits, blocks = op.attribute("bits", 4), -(-inner // block)
    levels = _unpacked(b, b.reshape(op[1], [columns, -1]), bits, inner)
    zeros = op.optional(3)
    if zeros:
        zeros = b.reshape(zeros, [columns, -1])
        zeros = _unpacked(b, zeros, bits, blocks) if zeros.kind == "int" else zeros
    scales = b.reshape(op[2], [columns, blocks])
    weights = _dequantized(b, levels, scales, zeros or b.lift(2 ** (bits - 1)), 1, block)
    is_rounded = op.attribute("accuracy_level", 0) == _INT8_LEVEL
    x = op.quantizer.in_blocks(b, op[0], block) if is_rounded else op[0]
    return b.add(product(b, x, b.transpose(weights, [1, 0])), op.optional(5) or 0)


@contrib_rule(
    "GatherBlockQuantized",
    inputs=4,
    attributes=["bits", "block_size", "gather_axis", "quantize_axis"],
    note="Of integers. An id outside the table is an error",
)
def gather_blocks(b: Builder, op: Operator) -> Node:
    levels, scales, zeros, rank = op[0], op[2], op.optional(3), len(op[0].shape)
    if levels.kind != "int":
        raise GraphError("its table holds floats, which is not supported; quantise to integers")
    if op.types[0] == onnx.TensorProto.UINT8:
        bits = op.attribute("bits", 4)
        levels = _unpacked(b, levels, bits, levels.shape[-1] * 8 // bits)
        zeros = _unpacked(b, zeros, bits, scales.shape[-1]) if zeros else b.lift(2 ** (bits - 1))
    axis = positive_axis(op.attribute("quantize_axis", 1), rank)
    block = op.attribute("block_size", 128)
    table = _dequantized(b, levels, scales, zeros or b.lift(0), axis, block)
    return gathered(b, op, table, op[1], positive_axis(op.attribute("gather_axis", 0), rank))


def _unpacked(b: Builder, packed: Node, bits: int, count: int) -> Node:
    """The first `count` numbers of each row of bytes. A byte's lowest bits come first."""
    if bits not in (2, 4, 8):
        raise GraphError(f"weights of {bits} bits are not supported; use 2, 4 or 8")
    if not is_constant(packed):
        raise GraphError("its packed weights depend on the input; make them an initializer")

    def unpack(rows: Array) -> Array:
        numbers = rows.astype(np.uint8)[..., None] >> np.arange(0, 8, bits, dtype=np.uint8)
        return np.asarray(numbers & (2**bits - 1)).reshape(*rows.shape[:-1], -1)

    return b.slice(b.fold(unpack, packed), -1, 0, count)


def _dequantized(
    b: Builder, levels: Node, scales: Node, zeros: Node, axis: int, block: int
) -> Node:
    blocks = np.arange(levels.shape[axis]) // block
    zeros = b.take(zeros, axis, blocks) if zeros.shape else zeros
    return b.mul(b.sub(levels, zeros), b.take(scales, axis, blocks))
