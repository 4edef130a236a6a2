"""Reads the tensors stored in a model."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import onnx
from obliq._kernels import limits
from obliq.converters.split_model import SplitModel, is_external
from obliq.converters.strings import STRING, Strings
from obliq.errors import UnsupportedModelError
from obliq.ir.builder import GraphError, check_size, kind_of
from obliq.ir.evaluate import Array

# The kernels take no larger tensor.
MAX_WEIGHT_SIZE = limits.MAX_REGISTER_SIZE


def check_weight_size(name: str, shape: Sequence[int]) -> None:
    """Lets a model be refused before any of its weights is read or copied."""
    if math.prod(shape) > MAX_WEIGHT_SIZE:
        raise UnsupportedModelError(
            f"The weight {name!r} has the shape {tuple(shape)}, which is past the limit of "
            f"{MAX_WEIGHT_SIZE:,} entries for one tensor. Split that layer into smaller ones."
        )


def read_tensor(
    tensor: onnx.TensorProto | onnx.SparseTensorProto,
    strings: Strings | None = None,
    model: SplitModel | None = None,
) -> Array:
    """`model` is needed for an initializer that it holds apart."""
    check_size(tensor.dims, MAX_WEIGHT_SIZE)
    if strings and isinstance(tensor, onnx.TensorProto) and tensor.data_type == STRING:
        return strings.tensor(tensor)
    if isinstance(tensor, onnx.SparseTensorProto):
        values, places = read_tensor(tensor.values), read_tensor(tensor.indices)
        dense = np.zeros(tuple(tensor.dims), values.dtype)
        # The places are flat, or a row of coordinates each.
        shape = dense.shape if places.ndim > 1 else (dense.size,)
        dense.flat[np.ravel_multi_index(tuple(places.reshape(-1, len(shape)).T), shape)] = values
        return dense
    array = model.held_apart(tensor) if model else None
    if array is None:
        if is_external(tensor):
            raise GraphError(
                "its data is in another file; pass the model's path, or load that data"
            )
        array = onnx.numpy_helper.to_array(tensor)
    if kind_of(array.dtype) == "float" and np.isnan(array).any():
        raise GraphError("it holds NaN; repair the weights")
    if array.dtype == np.uint64 and (array >> np.uint64(63)).any():
        raise GraphError("it holds an integer of more than 63 bits; use smaller values")
    if array.dtype == np.float16:
        # The lowest float16 is a mask that absorbs a score, like the lowest float32.
        lowest = array == np.finfo(np.float16).min
        return np.where(lowest, np.finfo(np.float32).min, array.astype(np.float32))
    return array
