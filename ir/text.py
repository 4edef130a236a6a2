"""A graph as text, with one line for each node. A secret constant's value is never shown.

%0 = input(name='x', dtype='float32') : float[2, 3]  # x
%1 = relu(%0) : float[2, 3]  # first
output 'y' = %1 : float32
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from obliq.formatting import format_list, printable

if TYPE_CHECKING:
    from obliq.ir.graph import Graph, Node


def graph_text(graph: Graph) -> str:
    names = {node: f"%{number}" for number, node in enumerate(graph.nodes())}
    lines = []
    for node, name in names.items():
        arguments = ", ".join([*(names[source] for source in node.inputs), *_attributes(node)])
        result = f"{node.kind}{list(node.shape)}"
        lines.append(f"{name} = {node.op}({arguments}) : {result}  # {node.origin.name}")
    lines += [f"output {y.name!r} = {names[y.node]} : {y.dtype}" for y in graph.outputs]
    return "\n".join(map(printable, lines))


def _attributes(node: Node) -> list[str]:
    if node.op == "constant":
        return [_value(node.attributes["value"]) if node.attributes["public"] else "secret"]
    return [f"{name}={_value(value)}" for name, value in node.attributes.items()]


def _value(value: Any) -> str:
    return format_list(list(value.flat)) if isinstance(value, np.ndarray) else repr(value)
