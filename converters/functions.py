"""A call of one of the model's own functions, as a graph."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Set

import onnx
from onnx import helper


def instantiated(function: onnx.FunctionProto, call: onnx.NodeProto) -> onnx.GraphProto:
    """The function's body with the call's attributes. Its inputs are those that the call gives."""
    given = [formal for formal, name in zip(function.input, call.input, strict=False) if name]
    wanted = [formal for formal, name in zip(function.output, call.output, strict=False) if name]
    inputs, outputs = (list(map(helper.make_empty_tensor_value_info, x)) for x in (given, wanted))
    body = helper.make_graph(function.node, function.name, inputs, outputs)
    attributes = {entry.name: entry for entry in (*function.attribute_proto, *call.attribute)}
    _bind(body, attributes, set(function.input) - set(given))
    for node in body.node:
        node.name = f"{call.name or call.op_type}/{node.name or node.op_type}"
    return body


def subgraphs(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.GraphProto]:
    """Those that the nodes hold directly."""
    for attribute in (attribute for node in nodes for attribute in node.attribute):
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def _bind(
    graph: onnx.GraphProto, attributes: Mapping[str, onnx.AttributeProto], absent: Set[str]
) -> None:
    for inner in subgraphs(graph.node):
        _bind(inner, attributes, absent)
    for node in graph.node:
        node.input[:] = ["" if name in absent else name for name in node.input]
        for attribute in [entry for entry in node.attribute if entry.ref_attr_name]:
            name, value = attribute.name, attributes.get(attribute.ref_attr_name)
            if value is None:
                node.attribute.remove(attribute)
            else:
                attribute.CopyFrom(value)
                attribute.name = name
