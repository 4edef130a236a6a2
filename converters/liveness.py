"""Which nodes of an ONNX graph its wanted outputs depend on."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import onnx


def live_nodes(graph: onnx.GraphProto, outputs: Iterable[str]) -> list[onnx.NodeProto]:
    needed, live = set(outputs), []
    for node in reversed(graph.node):
        if not needed.isdisjoint(filter(None, node.output)):
            needed.update(names_read(node))
            live.append(node)
    return live[::-1]


def names_read(node: onnx.NodeProto) -> Iterator[str]:
    """A subgraph reads the values around it without listing them."""
    yield from node.input
    for attribute in node.attribute:
        for graph in (attribute.g, *attribute.graphs):
            yield from (info.name for info in graph.output)
            for inner in graph.node:
                yield from names_read(inner)
