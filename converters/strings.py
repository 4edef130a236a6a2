"""A model's strings as integers: each is its place among all of them, in sorted order."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np
import onnx
from obliq.converters.functions import subgraphs
from obliq.ir.evaluate import Array

STRING = onnx.TensorProto.STRING
_ATTRIBUTES = frozenset({"cats_strings", "classlabels_strings", "keys_strings", "values_strings"})


class Strings:
    def __init__(self, model: onnx.ModelProto) -> None:
        self.values = tuple(sorted({text.decode(errors="replace") for text in _all(model.graph)}))
        self._codes = {text: code for code, text in enumerate(self.values)}

    def codes(self, texts: Iterable[str]) -> Array:
        """A string that the model does not list gets the code of an unknown one."""
        return np.array([self._codes.get(text, len(self.values)) for text in texts], np.int64)

    def tensor(self, tensor: onnx.TensorProto) -> Array:
        texts = (text.decode(errors="replace") for text in tensor.string_data)
        return self.codes(texts).reshape(tuple(tensor.dims))


def _all(graph: onnx.GraphProto) -> Iterator[bytes]:
    for tensor in graph.initializer:
        yield from tensor.string_data
    for node in graph.node:
        for attribute in node.attribute:
            yield from attribute.t.string_data
            if attribute.name in _ATTRIBUTES or (
                attribute.name == "default_string" and attribute.s
            ):
                yield from attribute.strings or [attribute.s]
    for inner in subgraphs(graph.node):
        yield from _all(inner)
