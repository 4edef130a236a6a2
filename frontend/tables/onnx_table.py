"""An ONNX file of a table model, as skl2onnx and onnxmltools write it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from obliq.converters.model import DTYPES, client_inputs, convert_table
from obliq.converters.registry import attributes_of
from obliq.converters.strings import STRING, Strings
from obliq.converters.tables.tracing import Originals
from obliq.converters.tables.views import with_views
from obliq.errors import InputError
from obliq.frontend.onnx_source import OnnxSource
from obliq.frontend.samples import Shapes
from obliq.frontend.tables.source import cells_of
from obliq.ir.graph import Graph
from obliq.plan.encoding import Arrays
from obliq.plan.table import UNKNOWN, Category, Column, Labels, Table, Tensor, positions_of
from obliq.runtime.tables.cells import Readings
from obliq.runtime.tables.rows import Rows, TableFile, is_frame, is_table, rows_of, rows_of_tensors

_EXPORTERS = ("skl2onnx", "onnxmltools")
# What ONNX calls a string that an encoder does not list.
_UNLISTED = "_Unused"


def tensors_of(model: onnx.ModelProto, shapes: Shapes) -> list[Tensor] | None:
    """None unless each input is a batch of rows, or of single cells."""
    tensors = []
    for info in client_inputs(model):
        shape = shapes.get(info.name) or [x.dim_value for x in info.type.tensor_type.shape.dim]
        if len(shape) not in (1, 2) or min(shape[1:], default=1) < 1:
            return None
        tensors.append(Tensor(info.name, shape[1] if len(shape) == 2 else None))
    return tensors or None


def is_for_tables(model: onnx.ModelProto) -> bool:
    return (
        model.producer_name.lower() in _EXPORTERS
        or any(node.domain == "ai.onnx.ml" for node in model.graph.node)
        or has_strings(model)
    )


def has_strings(model: onnx.ModelProto) -> bool:
    boundary = (*client_inputs(model), *model.graph.output)
    return any(info.type.tensor_type.elem_type == STRING for info in boundary)


class OnnxTable:
    has_independent_rows = False

    def __init__(self, source: OnnxSource, tensors: list[Tensor], example: Any) -> None:
        """An example with a header names the columns of an input that has several."""
        self._source, self._model, self._tensors = source, source.model, tensors
        self._strings = Strings(self._model)
        types = [info.type.tensor_type for info in client_inputs(self._model)]
        self.fixed_batch = max([0, *(x.dim_value for t in types for x in t.shape.dim[:1])]) or None
        widths = [tensor.width or 1 for tensor in tensors]
        self._positions = positions_of(tensors)
        known = tuple(map(float, range(len(self._strings.values) + UNKNOWN + 1)))
        self._columns = [
            Column(position, self._strings.values, known)
            if t.elem_type == STRING
            else Column(position)
            for t, own in zip(types, self._positions, strict=True)
            for position in own
        ]
        self._names = tuple(tensor.name for tensor in tensors) if max(widths) == 1 else None
        header = list(example.columns) if is_frame(example) else None
        if isinstance(example, TableFile) and not self._names:
            header = example.header(sum(widths))
        if header is not None and not self._names:
            if len(header) != sum(widths):
                raise InputError(
                    f"The samples have {len(header)} columns, and the model takes {sum(widths)} "
                    "without naming them. Give exactly those, in its order."
                )
            is_named = all(isinstance(name, str) for name in header)
            self._names = tuple(map(str, header)) if is_named else None

    def converted(self, rows: int, outputs: Sequence[str] | None) -> tuple[Graph, Table]:
        shapes = {x.name: (rows, x.width) if x.width else (rows,) for x in self._tensors}
        graph = convert_table(self._source.split, shapes, outputs)
        doubles = {
            tensor.name: self._source.split.array(tensor)
            for tensor in self._model.graph.initializer
            if tensor.data_type == onnx.TensorProto.DOUBLE
        }
        inputs = dict(zip(graph.inputs, self._positions, strict=True))
        graph, columns, views = with_views(graph, inputs, self._columns, Originals(doubles))
        names = [output.name for output in graph.outputs]
        texts = (*self._strings.values, _UNLISTED)
        labels = [Labels(name, texts, "object") for name in names if name in self._text_outputs()]
        table = Table(
            tuple(self._tensors), tuple(columns), tuple(views), self._names, tuple(labels), names[0]
        )
        for output in graph.outputs:
            if "float" in output.dtype and "probabilit" in output.name:
                classes = self._classes()
                fits = output.node.shape[1:] == (len(classes),)
                table = replace(table, probabilities=output.name, classes=classes if fits else ())
        return graph, table

    def rows_of(self, table: Table, sample: Any) -> Rows:
        if is_table(sample):
            return rows_of(table, sample)
        return rows_of_tensors(table, self._source.named_inputs(sample))

    def cell_types(self) -> list[Any]:
        pairs = zip(client_inputs(self._model), self._positions, strict=True)
        return [
            np.dtype(DTYPES.get(x.type.tensor_type.elem_type, object))
            for x, own in pairs
            for _ in own
        ]

    def has_ties(self, table: Table, readings: Readings) -> NDArray[np.bool_]:
        return np.zeros(len(readings), bool)

    def answers(self, table: Table, readings: Readings) -> Arrays | None:
        cells = [cells_of(*pair) for pair in zip(table.columns, readings.T, strict=True)]
        feeds = {
            tensor.name: np.stack([cells[i] for i in own], 1) if tensor.width else cells[own[0]]
            for tensor, own in zip(self._tensors, self._positions, strict=True)
        }
        outputs = self._source.float_outputs(feeds) or self._source.second_opinion(feeds)
        for name in self._text_outputs() if outputs else ():
            assert outputs is not None
            outputs[name] = self._strings.codes(outputs[name].flat).reshape(outputs[name].shape)
        return outputs

    def _text_outputs(self) -> list[str]:
        return [y.name for y in self._model.graph.output if y.type.tensor_type.elem_type == STRING]

    def _classes(self) -> tuple[Category, ...]:
        """The names of the probabilities, from the last node that lists labels."""
        for node in reversed(self._model.graph.node):
            if any(attribute.name.startswith("classlabels_") for attribute in node.attribute):
                return next(
                    tuple(x)
                    for name, x in attributes_of(node).items()
                    if name.startswith("classlabels_")
                )
        return ()
