"""An estimate of each value's rounding error, for the steps that would amplify it."""

from __future__ import annotations

import math

import numpy as np
from obliq.compiler.calibration import Calibration
from obliq.ir.builder import is_constant, is_public, value_of
from obliq.ir.formulas import lossless_nodes
from obliq.ir.graph import Graph, Node

# Rounding at random to a step errs by this share of it, as a root mean square.
ROUNDING_ERROR = 0.4
# A table errs this many times as much as a rounding.
_TABLE = 4
# What these give does not depend on the size of their operands' errors, or is checked for it.
_FRESH = frozenset({"gather", "lookup", "forest", "softmax", "normalize", "load"})


class Noise:
    """Root mean squares of the errors. They do not shrink when the input does."""

    def __init__(
        self, graph: Graph, calibration: Calibration, precision: int, tolerance: float
    ) -> None:
        self._seen, self._deviations = calibration.values, calibration.deviations
        self._step = ROUNDING_ERROR * 2.0**-precision
        self.tolerance = tolerance
        self._errors: dict[Node, float] = {}
        lossless = lossless_nodes(graph)
        for node in graph.nodes():
            if node.kind == "float" and not is_constant(node) and node not in lossless:
                self._errors[node] = self._estimate(node)

    def __getitem__(self, node: Node) -> float:
        return self._errors.get(node, 0.0)

    def in_flattest_row(self) -> float:
        """The error to expect of the flattest row that calibration saw normalised, as a share."""
        shares = (
            self[node.inputs[0]] / math.sqrt(seen.smallest**2 + node.attributes["epsilon"])
            for node, seen in self._deviations.items()
        )
        return max(shares, default=0.0)

    def _estimate(self, node: Node) -> float:
        own, errors = self._step * self._seen[node].fine, [self[x] for x in node.inputs]
        if node.op in _FRESH:
            return own
        if node.op in ("mul", "matmul", "cached_matmul"):
            a, b = node.inputs
            terms = 1.0 if node.op == "mul" else math.sqrt(a.shape[-1])
            carried = terms * math.hypot(self[a] * self._size(b), self[b] * self._size(a))
            return carried if node.op == "mul" and is_public(b) else math.hypot(carried, own)
        if node.op == "sum":
            return errors[0] * math.sqrt(node.inputs[0].shape[node.attributes["axis"]])
        if node.op == "function" and node.attributes["name"] == "sqrt":
            # A root is right to the tolerance where its operand is right to twice that.
            return math.sqrt(errors[0] * self.tolerance / 2)
        if node.op in ("function", "relu"):
            gain = self._seen[node].fine / self._size(node.inputs[0])
            return math.hypot(errors[0] * min(gain, 1), own * (1 if node.op == "relu" else _TABLE))
        return math.hypot(*errors)

    def _size(self, node: Node) -> float:
        if is_constant(node):
            return math.sqrt(float(np.square(value_of(node), dtype=np.float64).mean()))
        return self._seen[node].fine
