"""Between the user's arrays and the integers that the protocols compute on."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from obliq.errors import InputError, RangeError
from obliq.plan import InputSpec, OutputSpec, Plan, range_errors

Arrays = dict[str, NDArray[Any]]
Integers = list[NDArray[np.int64]]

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
    optional = [spec.name for spec in plan.inputs[1:] if spec.is_optional]
    given = named_arguments(names, positional, named, optional)
    arrays = {name: as_array(name, value) for name, value in given.items()}
    return {
        x: arrays[x] if x in arrays else np.broadcast_to(0, arrays[names[0]].shape) for x in names
    }


def named_arguments(
    names: Sequence[str],
    positional: Sequence[Any],
    named: Mapping[str, Any],
    optional: Sequence[str] = (),
) -> dict[str, Any]:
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
        if name not in given and name not in optional:
            raise InputError(f"Input {name!r} is missing. {expected}")
    return given


def encode_inputs(plan: Plan, inputs: Mapping[str, Any]) -> Integers:
    """Check the inputs in the clear, and give each as flat fixed-point integers."""
    arrays, query, errors = bind_inputs(plan, (), inputs), [], []
    for spec in plan.inputs:
        try:
            query.append(_encode(spec, arrays[spec.name]))
        except RangeError as error:
            errors.append(error)
    if errors:
        rows = {row for error in errors for row in error.rows if plan.rowwise}
        raise RangeError(str(min(errors, key=lambda error: error.rows[:1])), rows=sorted(rows))
    return query


def decode_outputs(
    plan: Plan, revealed: Sequence[NDArray[np.int64]], query: Sequence[Any] = ()
) -> Arrays:
    """The outputs by name, in graph order."""
    if plan.has_range_bit and not revealed[-1].all():
        raise range_errors.somewhere(plan, query)
    return decoded(plan, revealed)


def decoded(plan: Plan, revealed: Sequence[NDArray[np.int64]]) -> Arrays:
    """As `decode_outputs`, with zeros for what failed a range check."""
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
    if spec.dtype in ("float16", "float32"):
        values = _as_the_model_sees(values, spec.dtype)
    exponents = np.broadcast_to(column_exponents(spec), spec.shape).reshape(-1)
    with np.errstate(over="ignore"):
        values = np.ldexp(values, exponents)
    _check_range(spec, flat, values, exponents)
    if flat.dtype.kind in "iu" and "float" not in spec.dtype and spec.fraction >= 0:
        # Doubles would round integers above 2**53.
        return flat.astype(np.int64) << spec.fraction
    return rounded_to_odd(np.ldexp(values, spec.fraction))


def rounded_to_odd(values: NDArray[np.float64]) -> NDArray[np.int64]:
    """Round so that no value crosses or meets an even number, such as 0, that it differs from."""
    below = np.floor(values)
    return np.asarray(below.astype(np.int64) | (below != values))


def _as_the_model_sees(values: NDArray[np.float64], dtype: str) -> NDArray[np.float64]:
    """Round to the input's type. A value that overflows it stays, for the range check to name."""
    with np.errstate(over="ignore"):
        rounded = values.astype(dtype)
    return np.where(np.isfinite(rounded), rounded, values)


def _check_range(
    spec: InputSpec, given: NDArray[Any], scaled: NDArray[np.float64], exponents: NDArray[np.int64]
) -> None:
    is_outside = (scaled < spec.low) | (scaled > spec.high)
    outside = np.flatnonzero(is_outside)
    if outside.size and spec.is_id:
        raise InputError(
            f"Input {spec.name!r} holds the id {given[outside[0]]}, which is outside its table. "
            f"Ids run from {spec.low:.0f} to {spec.high:.0f}."
        )
    is_small: Any = False
    if spec.least:
        sizes = np.abs(scaled).reshape(spec.shape).max(spec.least.axes, keepdims=True)
        is_small = (sizes > 0) & (sizes < spec.least.size)
    if not outside.size and not np.any(is_small):
        return
    failed = np.atleast_1d(is_outside.reshape(spec.shape) | is_small)
    rows = np.flatnonzero(failed.reshape(len(failed), -1).any(1)).tolist()
    if outside.size:
        low, high = np.ldexp([spec.low, spec.high], -exponents[outside[0]])
        place = np.unravel_index(outside[0], spec.shape)
        column = f" in column {place[spec.scales.axis]}" if spec.scales else ""
        index = _INDEX if spec.dtype.startswith("int") else ""
        raise RangeError(
            f"Input {spec.name!r} holds {given[outside[0]]:g}{column}, outside the range "
            f"[{low:g}, {high:g}] that it was compiled for. {range_errors.CURES['large']}{index}",
            rows=rows,
        )
    assert spec.least
    raise RangeError(
        f"A row of the input {spec.name!r} is below the range that it was compiled for: "
        f"none of its entries reaches {spec.least.size:g}, and the model would amplify "
        f"their rounding. {range_errors.CURES['small']}",
        rows=rows,
    )


def column_exponents(spec: InputSpec | OutputSpec) -> NDArray[np.int64] | int:
    return spec.scales.spread_over(spec.shape) if spec.scales else 0


def _decode(spec: OutputSpec, integers: NDArray[np.int64]) -> NDArray[Any]:
    dtype = np.dtype("float32" if spec.dtype == "bfloat16" else spec.dtype)
    values: NDArray[Any] = integers.reshape(spec.shape)
    if dtype.kind != "b" and (spec.fraction != 0 or spec.scales):
        values = np.ldexp(values.astype(np.float64), -spec.fraction - column_exponents(spec))
        if dtype.kind != "f":
            values = np.rint(values)
    return np.asarray(values, dtype)
