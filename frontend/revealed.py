"""Cuts down what the client gets, as `outputs=` and `labels_only=` ask."""

from __future__ import annotations

import math
from dataclasses import replace

from obliq.compiler.settings import Settings
from obliq.converters.selection import arg_max
from obliq.errors import InputError
from obliq.ir.builder import Builder
from obliq.ir.graph import Graph, Origin, Output, Shape
from obliq.plan.encoding import Arrays


def labelled_graph(graph: Graph) -> Graph:
    return replace(graph, outputs=tuple(map(_label, graph.outputs)))


def revealed_arrays(outputs: Arrays, settings: Settings) -> Arrays:
    """Cut the float model's outputs as the graph's were cut."""
    return {
        name: y.argmax(-1) if settings.labels_only and _has_scores(y.dtype.name, y.shape) else y
        for name, y in outputs.items()
        if name in (settings.outputs or outputs)
    }


def _has_scores(dtype: str, shape: Shape) -> bool:
    """Integers with one entry for each row are labels already."""
    return "float" in dtype or math.prod(shape[1:][-1:]) > 1


def _label(output: Output) -> Output:
    shape = output.node.shape
    if not _has_scores(output.dtype, shape):
        return output
    if math.prod(shape[-1:]) == 1:
        raise InputError(
            f"labels_only needs several scores to choose among, but the output {output.name!r} has "
            f"the shape {shape}. Leave it out with outputs=, or compare it to a threshold in the "
            "model."
        )
    # A softmax keeps the order, so there is no need to compute it.
    node = output.node
    scores = node.inputs[0] if node.op == "softmax" and len(node.inputs) == 1 else node
    b = Builder(Origin(output.name, "ArgMax"))
    return Output(output.name, b.reshape(arg_max(b, scores)[1], shape[:-1]), "int64")
