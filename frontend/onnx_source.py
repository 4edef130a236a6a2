"""An ONNX model as something to compile: reading it, and running it in floating point."""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from google.protobuf.message import DecodeError
from obliq.converters.model import client_inputs
from obliq.errors import InputError, UnsupportedModelError
from obliq.ir.evaluate import Array

MAX_MODEL_BYTES = 2**31

_FOREIGN_FILES = {
    b"PK\x03\x04": "a zip archive, such as a torch checkpoint; load the module and use obliq.wrap",
    b"\x80": "a pickle; load the model and use obliq.wrap, or export it to ONNX",
    b"\x89HDF": "an HDF5 file; export the model to ONNX",
    b"version https://git-lfs": "a Git LFS pointer; fetch the real file with `git lfs pull`",
}


class OnnxSource:
    has_literals = False

    def __init__(self, source: onnx.ModelProto | str | os.PathLike[str]) -> None:
        self._model = source if isinstance(source, onnx.ModelProto) else read_model(Path(source))
        self._inputs = client_inputs(self._model)
        self.accepts_other_shapes = any(
            not tensor.HasField("shape") or any(axis.dim_value <= 0 for axis in tensor.shape.dim)
            for tensor in (info.type.tensor_type for info in self._inputs)
        )
        self.is_half = any(
            tensor.data_type in (onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16)
            for tensor in self._model.graph.initializer
        ) or any(
            info.type.tensor_type.elem_type in (onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16)
            for info in (*self._inputs, *self._model.graph.output)
        )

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

    def to_onnx(self, example: Mapping[str, Array] | None) -> onnx.ModelProto:
        return self._model

    def accepts_batch(self, size: int) -> bool:
        first_axes = [axis for info in self._inputs for axis in info.type.tensor_type.shape.dim[:1]]
        return all(axis.dim_value <= 0 or axis.dim_value == size for axis in first_axes)

    def float_outputs(self, inputs: Mapping[str, Array]) -> dict[str, Array] | None:
        """None where onnxruntime cannot run the model: it lacks kernels for some types."""
        try:
            return self._run(self._session, inputs) if self._session else None
        except Exception:  # Its errors have no common base.
            return None

    def second_opinion(self, inputs: Mapping[str, Array]) -> dict[str, Array] | None:
        """ONNX's own slow evaluator. onnxruntime departs from the standard in a few corners."""
        from onnx.reference import ReferenceEvaluator

        try:
            return self._run(ReferenceEvaluator(self._model), inputs)
        except Exception:
            return None

    @cached_property
    def _session(self) -> Any:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        try:
            return onnxruntime.InferenceSession(
                self._model.SerializeToString(),
                options,
                providers=["CPUExecutionProvider"],
                enable_fallback=False,
            )
        except Exception:
            return None

    def _run(self, runner: Any, inputs: Mapping[str, Array]) -> dict[str, Array]:
        feeds = {
            info.name: inputs[info.name].astype(
                onnx.helper.tensor_dtype_to_np_dtype(info.type.tensor_type.elem_type)
            )
            for info in self._inputs
        }
        results = zip(self._model.graph.output, runner.run(None, feeds), strict=True)
        return {info.name: _as_array(value) for info, value in results}


def _as_array(value: Any) -> Array:
    """ZipMap gives one dict of scores for each row."""
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return np.array([list(row.values()) for row in value], np.float32)
    return np.asarray(value)


def read_model(path: Path) -> onnx.ModelProto:
    try:
        if not path.is_file():
            raise InputError(f"There is no file {path}. Give the path of an ONNX file.")
        _check_size(path, path.stat().st_size)
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error
    if not content:
        raise InputError(f"{path} is empty. Export or download the model again.")
    for magic, what in _FOREIGN_FILES.items():
        if content.startswith(magic):
            raise InputError(f"{path} is not an ONNX file. It is {what}.")
    try:
        model = onnx.load_model_from_string(content)
    except DecodeError:
        model = onnx.ModelProto()
    if not model.graph.output or not model.opset_import:
        # A model starts with field 1, its IR version.
        what = "truncated or damaged" if content.startswith(b"\x08") else "not an ONNX file"
        raise InputError(f"{path} is {what}. Export or download the model again.")
    _load_external_data(model, path)
    return model


def _load_external_data(model: onnx.ModelProto, path: Path) -> None:
    external = filter(onnx.external_data_helper.uses_external_data, model.graph.initializer)
    try:
        places = [onnx.external_data_helper.ExternalDataInfo(tensor) for tensor in external]
        _check_size(path, sum(place.length or 0 for place in places))
        onnx.load_external_data_for_model(model, str(path.parent))
    except (OSError, ValueError, onnx.checker.ValidationError) as error:
        raise InputError(
            f"The weights of {path} are in another file, which cannot be read: {error} "
            "Put a whole copy of that file beside the model."
        ) from error


def _check_size(path: Path, size: int) -> None:
    if size >= MAX_MODEL_BYTES:
        raise UnsupportedModelError(
            f"{path} holds {size / 2**30:.1f} GiB; the limit is 2. Use a smaller model."
        )
