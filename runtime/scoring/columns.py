"""A model's outputs as the named columns of a table."""

from __future__ import annotations

from collections.abc import Sequence

from obliq.plan.encoding import Arrays
from obliq.plan.table import Table
from obliq.runtime.tables.calls import as_probabilities


def named_columns(table: Table | None, outputs: Arrays, reserved: Sequence[str] = ()) -> Arrays:
    """The outputs must share their first axis. A name that is taken gets an underscore."""
    columns: Arrays = {}
    for name, array in outputs.items():
        own = array.reshape(len(array), -1).T
        suffixes: Sequence[object] = range(len(own))
        if table and name == table.probabilities:
            name, suffixes, own = "probability", table.classes or suffixes, as_probabilities(own)
        elif table and name == table.prediction:
            name = "prediction"
        for suffix, column in zip(suffixes, own, strict=True):
            title = name if len(own) == 1 else f"{name}_{suffix}"
            while title in columns or title in reserved:
                title += "_"
            columns[title] = column
    return columns
