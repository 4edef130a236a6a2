"""Between readings and the inputs of a plan."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from obliq.errors import InputError
from obliq.plan import InputSpec, Plan, range_errors
from obliq.plan.encoding import Arrays, column_exponents
from obliq.plan.ordering import from_words, keys_of, missing_key, to_words, values_of
from obliq.plan.table import UNREAD, Table, View
from obliq.runtime.tables.cells import Readings, about_cell
from obliq.runtime.tables.rows import Rows


def views_of(table: Table, readings: Readings) -> Arrays:
    flat = {tensor.name for tensor in table.tensors if tensor.width is None}
    arrays = {view.name: _view(view, readings, table.key_bits) for view in table.views}
    return {name: array[:, 0] if name in flat else array for name, array in arrays.items()}


def readings_of(table: Table, arrays: Arrays) -> Readings:
    """Undo `views_of`, as far as the model can tell."""
    found = {view.encoding: (list(view.columns), arrays[view.name]) for view in table.views}
    readings = np.zeros((len(arrays[table.views[0].name]), len(table.columns) + 1))
    for view in table.views:
        if view.encoding == "values":
            readings[:, view.columns] = arrays[view.name].reshape(len(readings), -1)
    if "missing" in found:
        columns, flags = found["missing"]
        readings[:, columns] = np.where(flags, np.nan, readings[:, columns])
    if "keys" in found:
        words = [found[name][1] for name in ("keys", "low_words") if name in found]
        columns = found["keys"][0]
        readings[:, columns] = values_of(from_words(*words)[:, : len(columns)], table.key_bits)
    # The entries that are not read went to the last column.
    return readings[:, :UNREAD]


class CheckedNumbers(NamedTuple):
    # Of each column.
    lows: NDArray[Any]
    highs: NDArray[Any]
    # Each cell in the input's own float type.
    seen: NDArray[Any]
    # A fraction, where the input takes whole numbers.
    is_broken: NDArray[np.bool_]
    is_outside: NDArray[np.bool_]


def check_numbers(spec: InputSpec, values: NDArray[Any], exponents: NDArray[Any]) -> CheckedNumbers:
    lows, highs = np.ldexp(spec.low, -exponents), np.ldexp(spec.high, -exponents)
    is_broken = (values != np.rint(values)) & ("float" not in spec.dtype)
    with np.errstate(over="ignore"):
        seen = values.astype(spec.dtype) if spec.dtype in ("float16", "float32") else values
    return CheckedNumbers(lows, highs, seen, is_broken, (seen < lows) | (seen > highs))


def first_outlier(table: Table, plan: Plan, rows: Rows, arrays: Arrays) -> str | None:
    """Make the checks of `encode_inputs` here, where each cell's row and column are known.

    A cell that is no valid input is an `InputError`. One outside its range costs only its row.
    """
    specs, outliers = {spec.name: spec for spec in plan.inputs}, []
    for view in table.views:
        spec, values = specs[view.name], arrays[view.name].reshape(rows.count, -1)
        if view.encoding != "values" or (spec.scales and spec.scales.axis != 1):
            continue
        exponents = np.broadcast_to(column_exponents(spec), values.shape[1:])
        lows, highs, _, is_broken, is_outside = check_numbers(spec, values, exponents)
        is_wrong = is_broken if is_broken.any() else is_outside
        for row, place in np.argwhere(is_wrong & (np.array(view.columns) != UNREAD))[:1].tolist():
            position, value = table.columns[view.columns[place]].position, values[row, place]
            cause = (
                f"{value:g} is no whole number, and the model takes {spec.dtype}. Round it."
                if is_broken.any()
                else f"{value:g} is outside the range [{lows[place]:g}, {highs[place]:g}] that the "
                f"model was compiled for. {range_errors.CURES['large']}"
            )
            outliers.append((row, about_cell(table, rows, row, position, cause)))
            if is_broken.any() or spec.is_id:
                raise InputError(outliers[-1][1])
    return min(outliers)[1] if outliers else None


def _view(view: View, readings: Readings, key_bits: int) -> NDArray[Any]:
    values = np.where(np.array(view.columns) == UNREAD, 0, readings[:, view.columns])
    is_missing = np.isnan(values)
    if view.encoding == "missing":
        return np.asarray(is_missing)
    if view.encoding == "values":
        return np.where(is_missing, 0, values)
    keys, missing = keys_of(values, key_bits), missing_key(key_bits)
    both = np.concatenate([np.where(is_missing, end, keys) for end in (-missing, missing)], 1)
    return to_words(both, key_bits)[view.encoding == "low_words"]
