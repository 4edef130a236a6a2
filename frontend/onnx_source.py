"""An ONNX model as something to compile, and to run in floating point."""

from __future__ import annotations

import copy
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from obliq.converters.model import client_inputs, convert
from obliq.converters.split_model import split_model
from obliq.errors import InputError
from obliq.frontend.onnx_reading import at_supported_opset, read_with_weights
from obliq.frontend.onnx_sessions import reference_session
from obliq.ir.evaluate import Array
from obliq.ir.graph import Graph


class OnnxSource:
    has_literals = False

    def __init__(self, source: onnx.ModelProto | str | os.PathLike[str]) -> None:
        # A proto is copied, since the caller may change it while a program still compiles from it.
        model = (
            split_model(source)
            if isinstance(source, onnx.ModelProto)
            else read_with_weights(Path(source))
        )
        self.split = replace(model, proto=at_supported_opset(model.proto))
        self._inputs = client_inputs(self.model)
        self.accepts_other_shapes = any(
            not tensor.HasField("shape") or any(axis.dim_value <= 0 for axis in tensor.shape.dim)
            for tensor in (info.type.tensor_type for info in self._inputs)
        )
        self.is_half = any(
            tensor.data_type in (onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16)
            for tensor in self.model.graph.initializer
        ) or any(
            info.type.tensor_type.elem_type in (onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16)
            for info in (*self._inputs, *self.model.graph.output)
        )

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_session"}

    def has_changed(self) -> bool:
        return False

    def named_inputs(self, example: Any) -> dict[str, Any]:
        names = [info.name for info in self._inputs]
        if not isinstance(example, Mapping):
            several = isinstance(example, tuple) or (isinstance(example, list) and len(names) > 1)
            values = example if several else [example]
            if len(values) != len(names):
                raise InputError(f"A sample has {len(values)} inputs, but the model takes {names}.")
            return dict(zip(names, values, strict=True))
        if example.keys() != set(names):
            raise InputError(f"A sample has the inputs {list(example)}; the model takes {names}.")
        return {name: example[name] for name in names}

    @property
    def model(self) -> onnx.ModelProto:
        """It lacks the data of the large weights, which `split` has."""
        return self.split.proto

    def to_graph(
        self,
        example: Mapping[str, Array] | None,
        shapes: Mapping[str, Sequence[int]],
        outputs: Sequence[str] | None,
        rounds: bool,
    ) -> Graph:
        return convert(self.split, shapes, outputs=outputs, rounds_activations=rounds)

    def accepts_batch(self, size: int) -> bool:
        first_axes = [axis for info in self._inputs for axis in info.type.tensor_type.shape.dim[:1]]
        return all(axis.dim_value <= 0 or axis.dim_value == size for axis in first_axes)

    def float_outputs(self, inputs: Mapping[str, Array]) -> dict[str, Array] | None:
        """None where onnxruntime cannot run the model: it lacks kernels for some types."""
        return self.outputs_of(self._session, inputs)

    def with_session(self, session: Any) -> OnnxSource:
        """The same model, with its float outputs from another session."""
        other = copy.copy(self)
        other._session = session
        return other

    def outputs_of(self, session: Any, inputs: Mapping[str, Array]) -> dict[str, Array] | None:
        try:
            return self._run(session, inputs) if session else None
        except Exception:  # Its errors have no common base.
            return None

    def second_opinion(self, inputs: Mapping[str, Array]) -> dict[str, Array] | None:
        """ONNX's own slow evaluator. onnxruntime departs from the standard in a few corners."""
        from onnx.model_container import ModelContainer
        from onnx.reference import ReferenceEvaluator

        container = ModelContainer()
        container.model_proto = self.model
        container.set_large_initializers(dict(self.split.weights))
        try:
            return self._run(ReferenceEvaluator(container), inputs)
        except Exception:
            return None

    @cached_property
    def _session(self) -> Any:
        return reference_session(self.split)

    def _run(self, runner: Any, inputs: Mapping[str, Array]) -> dict[str, Array]:
        feeds = {
            info.name: inputs[info.name].astype(
                onnx.helper.tensor_dtype_to_np_dtype(info.type.tensor_type.elem_type)
            )
            for info in self._inputs
        }
        results = zip(self.model.graph.output, runner.run(None, feeds), strict=True)
        return {info.name: _as_array(value) for info, value in results}


def _as_array(value: Any) -> Array:
    """ZipMap gives one dict of scores for each row."""
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return np.array([list(row.values()) for row in value], np.float32)
    return np.asarray(value)
