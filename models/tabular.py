"""Recognises the models that take the rows of a table, and compiles them."""

from __future__ import annotations

from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

import numpy as np
from obliq.compiler.settings import Settings
from obliq.errors import InputError, ObliqError
from obliq.frontend.compiling import Progress
from obliq.frontend.onnx_source import OnnxSource
from obliq.frontend.quantized import has_rounding
from obliq.frontend.ranges import Ranges
from obliq.frontend.samples import Shapes
from obliq.frontend.tables.compiling import compile_table
from obliq.frontend.tables.onnx_table import OnnxTable, has_strings, is_for_tables, tensors_of
from obliq.ir.rows import rows_are_independent
from obliq.plan.table import Column
from obliq.runtime.bundle.contents import Bundle
from obliq.runtime.tables.rows import TableFile, is_table

_LIBRARIES = {"sklearn", "xgboost", "lightgbm"}


def is_estimator(source: Any) -> bool:
    return any(kind.__module__.partition(".")[0] in _LIBRARIES for kind in type(source).__mro__)


def estimator_bundle(
    model: Any,
    samples: Sequence[Any],
    ranges: Ranges,
    settings: Settings,
    progress: Progress | None,
) -> Bundle:
    if not all(map(find_spec, ("pandas", "skl2onnx", "sklearn"))):
        raise ObliqError(
            f"Compiling a {type(model).__name__} needs more packages. Install obliq with its extra "
            "[tabular], or give the model's ONNX file."
        )
    from obliq.models.estimators.estimator import Estimator

    estimator = Estimator(model, samples[0] if samples else None)
    return compile_table(estimator, samples, ranges, settings, progress)


def onnx_table_bundle(
    source: OnnxSource,
    samples: Sequence[Any],
    shapes: Shapes,
    ranges: Ranges,
    settings: Settings,
    progress: Progress | None,
) -> Bundle | None:
    """None for a model that is compiled for arrays."""
    example = samples[0] if samples else None
    if not (is_table(example) or is_for_tables(source.model)):
        return None
    given = {} if example is None or is_table(example) else source.named_inputs(example)
    shapes = {name: np.shape(x) for name, x in given.items()} | dict(shapes)
    if (tensors := tensors_of(source.model, shapes)) is None:
        if isinstance(example, TableFile):
            raise InputError(
                "The model's inputs are no rows of a fixed number of columns, so a CSV file cannot "
                "calibrate it. Give an .npz file, or fix the columns with --shape."
            )
        return None
    model = OnnxTable(source, tensors, example)
    batch = next((shape[0] for shape in shapes.values() if shape), None)
    try:
        graph, table = model.converted(model.fixed_batch or 2, settings.outputs)
    except ObliqError:
        if isinstance(example, TableFile) or has_strings(source.model):
            raise
        return None  # Its first axes may count no rows.
    is_plain = (
        not table.labels
        and all(column == Column(column.position) for column in table.columns)
        and all(view.encoding == "values" for view in table.views)
    )
    is_for_arrays = has_rounding(graph) or not rows_are_independent(graph)
    if is_plain and is_for_arrays and not isinstance(example, TableFile):
        return None
    return compile_table(model, samples, ranges, settings, progress, batch if is_plain else None)
