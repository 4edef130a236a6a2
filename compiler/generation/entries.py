"""Builds the graphs of `prefill` and `step` from a decoder whose attention has been cut out.

The cut graph has the tokens on axis 0. For each layer it gives a scaled query, a key and a value
[tokens, heads, width], and takes what attention makes of them as an input.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, replace

import numpy as np
from obliq.compiler.calibration import Calibration
from obliq.compiler.generation.tokenwise import like_for_tokens, token_axes
from obliq.ir.builder import Builder, is_constant
from obliq.ir.graph import Graph, Node, Origin, Output, in_order
from obliq.ir.rewriting import with_constant
from obliq.ir.verify import verify
from obliq.plan.decoding import CHUNK, IDS, MASK, NOISE, POSITIONS, TOKEN

LOGITS = "logits"


def layer_names(layer: int) -> tuple[str, str, str, str]:
    """The query, the key, the value and the result. The second and third also name states."""
    return f"query.{layer}", f"key.{layer}", f"value.{layer}", f"attended.{layer}"


@dataclass(frozen=True)
class Joined:
    """A decoder with its attention. Its outputs are the states, and then the logits."""

    graph: Graph
    # For each node, a name that it has for any number of tokens and any capacity.
    roles: dict[Node, Hashable]

    def prefill(self) -> Graph:
        return replace(self.graph, outputs=self.graph.outputs[:-1])

    def step(self) -> Graph:
        *states, logits = self.graph.outputs
        noise = Builder(Origin(NOISE, "Input")).input(NOISE, logits.node.shape, "float32")
        token = Builder(Origin(TOKEN, "ArgMax")).argmax(logits.node, noise)
        return Graph((*self.graph.inputs, noise), (*states, Output(TOKEN, token, "int64")))

    def calibrated_as(self, other: Joined, known: Calibration, graph: Graph) -> Calibration:
        """Give a graph of these nodes what calibration has seen of those with the same roles."""
        twins = {role: node for node, role in other.roles.items()}
        values, deviations = {}, {}
        for node in graph.nodes():
            twin = twins.get(self.roles.get(node))
            if twin and twin in known.deviations and node.op == "normalize":
                deviations[node] = known.deviations[twin]
            if twin and twin in known.values:
                values[node] = known.values[twin]
            elif not is_constant(node):
                # It only moves its operand's entries, or its format is not chosen by its size.
                seen = (values[source] for source in node.inputs if source in values)
                values[node] = next(seen, known.values[other.graph.outputs[-1].node])
        zero_rows = {x for x in graph.nodes() if twins.get(self.roles.get(x)) in known.zero_rows}
        return Calibration(known.inputs, values, {}, deviations, (), zero_rows)


class CutDecoder:
    def __init__(self, graph: Graph) -> None:
        """`graph` is simplified, and takes `CHUNK` tokens."""
        self._outputs = {output.name: output.node for output in graph.outputs}
        self._outputs[LOGITS] = _centred(self._outputs[LOGITS])
        self._inputs = {node.attributes["name"]: node for node in graph.inputs}
        outputs = tuple(replace(y, node=self._outputs[y.name]) for y in graph.outputs)
        self.graph = replace(graph, outputs=outputs)
        self._axes = token_axes(self.graph)
        self.layers = len(graph.outputs) // 3

    def joined(self, tokens: int, capacity: int) -> Joined:
        """For runs of up to `CHUNK` tokens, on a cache with room for `capacity`."""
        assert tokens <= CHUNK
        new: dict[Node, Node] = {}
        roles: dict[Node, Hashable] = {}

        def rebuilt(*roots: Node) -> list[Node]:
            for node in in_order(roots, known=new):
                inputs = [new[source] for source in node.inputs]
                axis = self._axes.get(node, 0)
                new[node] = (
                    node if is_constant(node) else like_for_tokens(node, inputs, axis, tokens)
                )
                roles.setdefault(new[node], node)
            return [new[root] for root in roots]

        mask = Builder(Origin(MASK, "Input")).input(MASK, (tokens, capacity), "bool")
        roles[mask], states = MASK, list[Output]()
        inputs = rebuilt(self._inputs[IDS], self._inputs[POSITIONS])
        for layer in range(self.layers):
            *operands, result = layer_names(layer)
            steps = _attention(layer, mask, *rebuilt(*(self._outputs[name] for name in operands)))
            for place, node in enumerate(steps):
                roles.setdefault(node, (layer, place))
            states += [Output(x.attributes["state"], x, "float32") for x in steps[:2]]
            new[self._inputs[result]] = steps[-1]
        (logits,) = rebuilt(self._outputs[LOGITS])
        graph = Graph((*inputs, mask), (*states, Output(LOGITS, logits, "float32")))
        verify(graph)
        return Joined(graph, roles)


def _attention(layer: int, mask: Node, query: Node, key: Node, value: Node) -> list[Node]:
    """Return the two states, the steps that calibration has to see, and last the result."""
    b, (_, key_name, value_name, _) = (
        Builder(Origin(f"attention.{layer}", "Attention")),
        layer_names(layer),
    )
    (tokens, heads, _), groups, capacity = query.shape, key.shape[1], mask.shape[1]
    keys = b.append(b.transpose(key, (1, 0, 2)), key_name, capacity)
    values = b.append(b.transpose(value, (1, 0, 2)), value_name, capacity)
    # The heads of a group share their keys and values, so they are rows of one product.
    rows = (groups, heads // groups * tokens, -1)
    scores = b.cached_matmul(b.reshape(b.transpose(query, (1, 0, 2)), rows), keys, transposed=True)
    weights = b.softmax(b.reshape(scores, (heads, tokens, capacity)), mask)
    mixed = b.cached_matmul(b.reshape(weights, rows), values, transposed=False)
    result = b.transpose(b.reshape(mixed, (heads, tokens, -1)), (1, 0, 2))
    return [keys, values, scores, weights, mixed, result]


def _centred(logits: Node) -> Node:
    """Take each row's mean out of the last layer's weights, where that is a plain linear one.

    It changes no choice. GPT-2's logits lie around -100, which would cost them 5 bits of precision.
    """
    b, (source, *others) = Builder(logits.origin), logits.inputs or (logits,)
    if logits.op == "reshape" and source.shape[-1] == logits.shape[-1]:
        return b.like(logits, [_centred(source)])
    if not (with_constant(logits, "add") or with_constant(logits, "matmul")):
        return logits
    weights = b.fold(lambda w: w - np.atleast_1d(w).mean(-1, keepdims=True), others[0])
    return b.like(logits, [_centred(source) if logits.op == "add" else source, weights])
