"""Between the user's arrays and the integers that the protocols compute on."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from obliq.errors import InputError, RangeError
from obliq.plan import InputSpec, OutputSpec, Plan

Arrays = dict[str, NDArray[Any]]
Integers = list[NDArray[np.int64]]

_WIDEN = (
    "Compile again with calibration data that looks like this input, or declare wider "
    "input_ranges (--calibration and --range of `obliq convert`)."
)
_INDEX = " If it is an index, keep it within its array instead."


def as_array(name: str, value: Any) -> NDArray[Any]:
    """A real-valued array from an array, a torch tensor or nested lists."""
    try:
        if hasattr(value, "detach"):
            value = value.detach().cpu()
            # NumPy has no bfloat16.
            value = value.float() if str(value.dtype) == "torch.bfloat16" else value
            value = value.numpy()
        array = np.asarray(value)
        if array.dtype.name == "bfloat16":
            array = array.astype(np.float32)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"Input {name!r} is not an array of numbers: {error}") from error
    if array.dtype.kind not in "biuf":
        raise InputError(f"Input {name!r} has type {array.dtype}; give real numbers or booleans.")
    return array


def bind_inputs(plan: Plan, positional: Sequence[Any], named: Mapping[str, Any]) -> Arrays:
    """Match a call's arguments to the plan's inputs, in the plan's order."""
    names = [spec.name for spec in plan.inputs]
    expected = f"The model's inputs are {', '.join(map(repr, names))}."
    if len(positional) > len(names):
        raise InputError(f"{len(positional)} inputs were given. {expected}")
    given = dict(zip(names, positional, strict=False))
    for name, value in named.items():
        if name not in names:
            raise InputError(f"There is no input {name!r}. {expected}")
        if name in given:
            raise InputError(f"Input {name!r} was given both by position and by name.")
        given[name] = value
    for name in names:
        if name not in given:
            raise InputError(f"Input {name!r} is missing. {expected}")
    return {name: as_array(name, given[name]) for name in names}


def encode_inputs(plan: Plan, inputs: Mapping[str, Any]) -> Integers:
    """Check the inputs in the clear, and give each as flat fixed-point integers."""
    arrays = bind_inputs(plan, (), inputs)
    return [_encode(spec, arrays[spec.name]) for spec in plan.inputs]


def decode_outputs(plan: Plan, revealed: Sequence[NDArray[np.int64]]) -> Arrays:
    """The outputs by name, in graph order."""
    if plan.has_range_bit and not revealed[-1].all():
        raise RangeError(
            f"A value inside the model left the range that it was compiled for. {_WIDEN}{_INDEX}"
        )
    return {
        spec.name: _decode(spec, integers)
        for spec, integers in zip(plan.outputs, revealed, strict=False)
    }


def _encode(spec: InputSpec, array: NDArray[Any]) -> NDArray[np.int64]:
    if array.shape != tuple(spec.shape):
        raise InputError(
            f"Input {spec.name!r} has shape {array.shape}, but the model was compiled for "
            f"{tuple(spec.shape)}. Reshape it, or compile for its shape."
        )
    flat = array.reshape(-1)
    values = flat.astype(np.float64)
    if not np.isfinite(values).all():
        raise InputError(f"Input {spec.name!r} holds NaN or infinity; replace those values.")
    if spec.dtype == "bool" and not np.isin(values, (0, 1)).all():
        raise InputError(f"Input {spec.name!r} is boolean, so give only 0 and 1.")
    if spec.dtype.startswith(("int", "uint")) and (values != np.rint(values)).any():
        raise InputError(f"Input {spec.name!r} has type {spec.dtype}, so give whole numbers.")
    outside = flat[(values < spec.low) | (values > spec.high)]
    if outside.size and spec.is_id:
        raise InputError(
            f"Input {spec.name!r} holds the id {outside[0]}, which is outside its table. "
            f"Ids run from {spec.low:.0f} to {spec.high:.0f}."
        )
    if outside.size:
        index = _INDEX if spec.dtype.startswith("int") else ""
        raise RangeError(
            f"Input {spec.name!r} holds {outside[0]:g}, outside the range "
            f"[{spec.low:g}, {spec.high:g}] that it was compiled for. {_WIDEN}{index}"
        )
    if flat.dtype.kind in "iu" and spec.fraction >= 0:
        # Doubles would round integers above 2**53.
        return flat.astype(np.int64) << spec.fraction
    return np.asarray(np.rint(np.ldexp(values, spec.fraction)), dtype=np.int64)


def _decode(spec: OutputSpec, integers: NDArray[np.int64]) -> NDArray[Any]:
    dtype = np.dtype("float32" if spec.dtype == "bfloat16" else spec.dtype)
    values: NDArray[Any] = integers
    if dtype.kind != "b" and spec.fraction != 0:
        values = np.ldexp(integers.astype(np.float64), -spec.fraction)
        if dtype.kind != "f":
            values = np.rint(values)
    return values.astype(dtype).reshape(spec.shape)
