"""The layers that onnxruntime's optimisers fuse. They cost what their parts do."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import onnx
from obliq.converters import algebra
from obliq.converters.contrib import WINDOW_ATTRIBUTES, contrib_rule
from obliq.converters.registry import Operator, Outputs
from obliq.converters.rules.activations import ACTIVATIONS
from obliq.converters.rules.convolution import conv
from obliq.converters.rules.indexing import gathered
from obliq.converters.rules.linear import gemm, product
from obliq.converters.rules.quantized_products import centered, parameter
from obliq.ir.builder import Builder, GraphError, positive_axis
from obliq.ir.graph import Node

_EPSILON = 1e-12
_QUICK_GELU_SLOPE = 1.702


@contrib_rule("Gelu", inputs=1)
@contrib_rule("BiasGelu", "FastGelu", inputs=2)
def gelu(b: Builder, op: Operator) -> Node:
    name = "gelu_tanh" if op.proto.op_type == "FastGelu" else "gelu"
    return b.function(name, b.add(op[0], op.optional(1) or 0))


@contrib_rule("QuickGelu", inputs=1, attributes=["alpha"])
def quick_gelu(b: Builder, op: Operator) -> Node:
    return ACTIVATIONS["Swish"][0](b, op[0], op.attribute("alpha", _QUICK_GELU_SLOPE))


@contrib_rule(
    "SimplifiedLayerNormalization",
    inputs=2,
    attributes=["axis", "epsilon", "stash_type"],
    domain="",
)
def simplified_normalization(b: Builder, op: Operator) -> Node:
    x = op[0]
    rows = b.reshape(x, [*x.shape[: positive_axis(op.attribute("axis", -1), len(x.shape))], -1])
    normalized = b.normalize(rows, op.attribute("epsilon", 1e-5), center=False)
    return b.mul(b.reshape(normalized, x.shape), op[1])


@contrib_rule("SkipLayerNormalization", inputs=5, attributes=["epsilon"])
@contrib_rule("SkipSimplifiedLayerNormalization", inputs=4, attributes=["epsilon"])
def skip_normalization(b: Builder, op: Operator) -> Outputs:
    center = op.proto.op_type == "SkipLayerNormalization"
    offset, bias = (op.optional(3), op.optional(4)) if center else (None, op.optional(3))
    total = b.add(b.add(op[0], bias or 0), op[1])
    normalized = b.normalize(total, op.attribute("epsilon", _EPSILON), center)
    return b.add(b.mul(normalized, op[2]), offset or 0), None, None, total


@contrib_rule(
    "EmbedLayerNormalization",
    inputs=9,
    attributes=["epsilon", "mask_index_type"],
    element=lambda op, index: onnx.TensorProto.INT32 if index == 1 else 0,
)
def embed(b: Builder, op: Operator) -> Outputs:
    batch, length = op[0].shape
    places = gathered(b, op, op[3], op[8], 0) if op.optional(8) else b.slice(op[3], 0, 0, length)
    total = b.add(gathered(b, op, op[2], op[0], 0), places)
    if op.optional(1):
        total = b.add(total, gathered(b, op, op[4], op[1], 0))
    normalized = b.normalize(total, op.attribute("epsilon", _EPSILON), center=True)
    mask = op.optional(7)
    lengths = b.sum(b.equal(mask, 1), 1) if mask else b.full([batch], 0, "int")
    return b.add(b.mul(normalized, op[5]), op[6]), b.reshape(lengths, [batch]), total


@contrib_rule(
    "QEmbedLayerNormalization",
    inputs=18,
    attributes=["epsilon"],
    element=lambda op, index: onnx.TensorProto.INT32 if index == 1 else 0,
)
def quantized_embed(b: Builder, op: Operator) -> Outputs:
    # The five weights are followed by the mask, their five scales and their five zero points.
    weights = [
        op.optional(i) and b.mul(centered(b, op, i, i + 11), parameter(b, op, i + 6))
        for i in range(2, 7)
    ]
    return embed(b, replace(op, inputs=[*op.inputs[:2], *weights, op.optional(7)]))


@contrib_rule(
    "FusedMatMul", inputs=2, attributes=["alpha", "transA", "transB", "transBatchA", "transBatchB"]
)
def fused_matmul(b: Builder, op: Operator) -> Node:
    def arranged(x: Node, side: str) -> Node:
        if op.attribute(f"transBatch{side}", 0):
            x = b.move_axis(x, 0, -2)
        return b.move_axis(x, -1, -2) if op.attribute(f"trans{side}", 0) and x.shape[1:] else x

    result = product(b, arranged(op[0], "A"), arranged(op[1], "B"))
    return b.mul(result, op.attribute("alpha", 1.0))


@contrib_rule(
    "FusedGemm",
    inputs=3,
    attributes=[
        *("alpha", "beta", "transA", "transB"),
        *("activation", "activation_alpha", "activation_beta", "activation_gamma"),
    ],
)
def fused_gemm(b: Builder, op: Operator) -> Node:
    _, defaults = ACTIVATIONS.get(op.attribute("activation", ""), (None, {}))
    given = [op.attribute(f"activation_{name}", usual) for name, usual in defaults.items()]
    return _activated(b, op, gemm(b, op), given)


@contrib_rule(
    "FusedConv",
    inputs=4,
    attributes=[*WINDOW_ATTRIBUTES, "dilations", "group", "activation", "activation_params"],
)
def fused_conv(b: Builder, op: Operator) -> Node:
    result = b.add(conv(b, op), op.optional(3) or 0)
    return _activated(b, op, result, op.attribute("activation_params", []))


def _activated(b: Builder, op: Operator, x: Node, parameters: Sequence[float]) -> Node:
    name = op.attribute("activation", "")
    if name == "Clip":
        # The optimiser has moved these here from initializers, which may be learned.
        low, high = (b.constant(end, public=False) for end in parameters or (-math.inf, math.inf))
        return algebra.clip(b, x, low, high)
    if name and name not in ACTIVATIONS:
        raise GraphError(f"its activation {name} is not supported; use another")
    return ACTIVATIONS[name][0](b, x, *parameters) if name else x
