"""Refuse constants that fixed point cannot hold."""

from __future__ import annotations

from obliq.errors import UnsupportedModelError
from obliq.ir.builder import is_constant, value_of
from obliq.ir.faults import Faults
from obliq.ir.graph import HUGE, Graph, Node


def require_finite_constants(graph: Graph) -> Graph:
    readers = [node for node in graph.nodes() if any(map(_is_unbounded, node.inputs))]
    readers += [output.node for output in graph.outputs if _is_unbounded(output.node)]
    if readers:
        faults = Faults()
        for node in readers:
            faults.add(node.origin, f"it uses a constant that is NaN, infinite or above {HUGE:g}")
        raise UnsupportedModelError(
            "The model cannot be compiled:\n"
            + "\n".join(f"  {fault}" for fault in faults)
            + "\nSuch a value can only be the mask of a softmax or a maximum. "
            "Check the weights, or use a finite value. Keep a mask out of a quantisation."
        )
    return graph


def _is_unbounded(node: Node) -> bool:
    if not is_constant(node) or node.kind != "float":
        return False
    return not -HUGE < value_of(node).min() <= value_of(node).max() < HUGE
