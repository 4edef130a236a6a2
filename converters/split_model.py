"""A model with its large weights held as arrays beside it, since protobuf serialises only 2 GiB."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import onnx
from obliq.converters.liveness import names_read
from obliq.ir.evaluate import Array

# Smaller tensors stay in the proto, where shape inference can read them as shapes and axes.
LEAST_ENTRIES = 2**12

_TYPES = onnx.TensorProto
# onnxruntime takes these from memory as NumPy lays them out. It packs the narrower types.
_PLAIN_TYPES = frozenset(
    {_TYPES.BFLOAT16, _TYPES.BOOL, _TYPES.DOUBLE, _TYPES.FLOAT, _TYPES.FLOAT16}
    | {getattr(_TYPES, f"{kind}{bits}") for kind in ("INT", "UINT") for bits in (8, 16, 32, 64)}
)


@dataclass(frozen=True)
class SplitModel:
    """For each of the `weights`, the proto has an initializer with a type and a shape, but no data.

    The converted graph shares the arrays, so nobody may write to them.
    """

    proto: onnx.ModelProto
    # By the location that the initializer gives for its data.
    weights: Mapping[str, Array] = field(default_factory=dict)

    def held_apart(self, tensor: onnx.TensorProto) -> Array | None:
        return self.weights.get(location_of(tensor)) if is_external(tensor) else None

    def array(self, initializer: onnx.TensorProto) -> Array:
        held = self.held_apart(initializer)
        return onnx.numpy_helper.to_array(initializer) if held is None else held


def is_external(tensor: onnx.TensorProto) -> bool:
    return tensor.data_location == _TYPES.EXTERNAL


def location_of(tensor: onnx.TensorProto) -> str:
    return next((entry.value for entry in tensor.external_data if entry.key == "location"), "")


def location_in_memory(number: int) -> str:
    """By ONNX's convention, a location that starts with # names no file."""
    return f"#{number}"


def split_model(
    model: onnx.ModelProto, read_external: Callable[[onnx.TensorProto], bytes] | None = None
) -> SplitModel:
    """The result shares nothing with `model`. `read_external` gets data that is in other files."""
    # onnxruntime drops an unread initializer, and then refuses to be given its data.
    read = {name for node in model.graph.node for name in names_read(node)}
    proto, weights = copy.deepcopy(model), {}
    for number, tensor in enumerate(proto.graph.initializer):
        is_large = tensor.data_type in _PLAIN_TYPES and math.prod(tensor.dims) >= LEAST_ENTRIES
        if not is_large or tensor.name not in read:
            continue
        location = location_in_memory(number)
        # A malformed tensor stays where it is, and the converter reports it.
        with suppress(ValueError):
            if not is_external(tensor):
                weights[location] = onnx.numpy_helper.to_array(tensor)
            elif read_external:
                dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
                flat = np.frombuffer(read_external(tensor), dtype)
                weights[location] = flat.reshape(tuple(tensor.dims))
            else:
                continue
            tensor.CopyFrom(_without_data(tensor, location))
    # A proto keeps the memory of its cleared fields, and a copy of it does not.
    return SplitModel(copy.deepcopy(proto), weights)


def _without_data(tensor: onnx.TensorProto, location: str) -> onnx.TensorProto:
    return onnx.TensorProto(
        name=tensor.name,
        data_type=tensor.data_type,
        dims=tensor.dims,
        data_location=_TYPES.EXTERNAL,
        external_data=[onnx.StringStringEntryProto(key="location", value=location)],
    )
