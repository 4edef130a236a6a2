"""Recognise activations that an exporter spelled out, so that each becomes one table.

Exporters order the steps in many ways, so a formula is recognised by its values. Only analytic
steps are followed: two such formulas that agree on a grid agree in between.
"""

from __future__ import annotations

import numpy as np
from obliq.ir.builder import Builder, is_constant
from obliq.ir.evaluate import Array, compute
from obliq.ir.functions import FUNCTIONS
from obliq.ir.graph import Graph, Node
from obliq.ir.rewriting import (
    Replacements,
    is_function,
    rewrite,
    scalar,
    with_constant,
)

_ACTIVATIONS = ("gelu", "gelu_tanh", "silu", "mish")
_SMOOTH_FUNCTIONS = ("erf", "tanh", "sigmoid", "softplus")
_DEEPEST_FORMULA = 12
_GRID = np.concatenate([np.linspace(-8, 8, 129), [-1e4, -100, -20, 20, 100, 1e4]])
# Admits constants rounded to float16, and still tells the two GELUs apart.
_TOLERANCE = 2e-4


def recognise_activations(graph: Graph) -> Graph:
    return rewrite(graph, _activation)


def _activation(b: Builder, node: Node, new: Replacements) -> Node | None:
    if node.op != "mul" or node.kind != "float":
        return None
    for x in _factors(node, depth=2):
        values = _on_grid(node, x, _DEEPEST_FORMULA) if x.shape == node.shape else None
        if values is None:
            continue
        for name in _ACTIVATIONS:
            if np.allclose(values, FUNCTIONS[name].evaluate(_GRID), rtol=1e-6, atol=_TOLERANCE):
                return b.function(name, new[x])
    for x, gate in (node.inputs, node.inputs[::-1]):  # x * sigmoid(k * x), the "quick" GELU.
        scaled = with_constant(gate.inputs[0], "mul") if is_function(gate, "sigmoid") else None
        if scaled and scaled[0] is x and scalar(scaled[1]):
            return b.mul(b.function("silu", new[gate.inputs[0]]), b.fold(np.reciprocal, scaled[1]))
    return None


def _factors(product: Node, depth: int) -> list[Node]:
    found = [factor for factor in product.inputs if not is_constant(factor)]
    inner = [factor for factor in found if factor.op == "mul" and depth > 1]
    return found + [deeper for factor in inner for deeper in _factors(factor, depth - 1)]


def _on_grid(node: Node, x: Node, depth: int) -> Array | None:
    """The values of `node` where x is the grid, if it is a smooth formula in x alone."""
    if node is x:
        return _GRID
    if (value := scalar(node)) is not None:
        return np.array(value)
    smooth = any(is_function(node, name) for name in _SMOOTH_FUNCTIONS)
    if not depth or not (smooth or node.op in ("add", "sub", "mul")):
        return None
    operands = []
    for source in node.inputs:
        if (values := _on_grid(source, x, depth - 1)) is None:
            return None
        operands.append(values)
    return compute(node, operands)
