"""The matrices that an estimator's steps compute in private. Only those that are read get built."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np
import onnx
from obliq.converters.model import convert_table
from obliq.converters.tables.features import Feature
from obliq.errors import UnsupportedModelError
from obliq.formatting import printable
from obliq.ir.builder import Builder
from obliq.ir.graph import Disclosure, Node, Origin

_OPSETS = {"": 18, "ai.onnx.ml": 3}


@dataclass(frozen=True, eq=False)
class Layer:
    origin: Origin
    make: Callable[[Builder, Build], Node]


# A layer, and a column of its matrix.
Entry = tuple[Layer, int]


@dataclass
class Build:
    """One graph, for one batch size."""

    # The user's columns as numbers, and the codes of each `Column` that has categories.
    numbers: Node
    codes: dict[int, Node]
    disclosures: list[Disclosure] = field(default_factory=list)
    # One line for each step that cannot be converted.
    obstacles: list[str] = field(default_factory=list)
    # For the matrix that an exported model reads, since trees may be inside it.
    features: dict[Node, list[Feature | None]] = field(default_factory=dict)
    # For each `Column`, the codes that a table in the graph has no number for.
    undefined: dict[int, set[int]] = field(default_factory=dict)
    _made: dict[Layer, Node] = field(default_factory=dict)

    def matrix(self, b: Builder, entries: Sequence[Entry]) -> Node:
        parts = []
        for layer, group in groupby(entries, lambda entry: entry[0]):
            if layer not in self._made:
                self._made[layer] = layer.make(Builder(layer.origin), self)
            parts.append(b.take(self._made[layer], 1, [column for _, column in group]))
        return b.cast(b.concat(parts, 1), "float")


@dataclass
class Exported:
    """A step as skl2onnx converts it, on a matrix of floats."""

    step: Any
    width: int

    @cached_property
    def model(self) -> onnx.ModelProto:
        from skl2onnx import convert_sklearn
        from skl2onnx.common.data_types import FloatTensorType

        types = [("X", FloatTensorType([None, self.width]))]
        step = copy(self.step)
        # The exporter refuses this setting, which no prediction depends on, and boolean labels.
        if getattr(step, "flatten_transform", False):
            step.flatten_transform = False
        if np.asarray(vars(step).get("classes_", 0)).dtype == bool:
            step.classes_ = step.classes_.astype(np.int64)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                exported: onnx.ModelProto = convert_sklearn(
                    step, "step", types, target_opset=_OPSETS
                )
        except Exception as error:  # Its converters raise errors of many unrelated classes.
            cause = str(error).partition("\n")[0][:200]
            raise UnsupportedModelError(f"skl2onnx cannot export it ({cause})") from error
        return exported

    def outputs(self, build: Build, x: Node, count: int = 1) -> list[Node] | None:
        """Return the first outputs, or None after noting why the step cannot be converted."""
        try:
            names = [info.name for info in self.model.graph.output[:count]]
            graph = convert_table(self.model, {"X": x}, names)
        except UnsupportedModelError as error:
            reasons = [line.strip() for line in str(error).splitlines() if line.startswith("  ")]
            build.obstacles += [
                printable(f"{type(self.step).__name__}: {reason}")
                for reason in reasons or [str(error)]
            ]
            return None
        build.disclosures += graph.disclosures
        return [output.node for output in graph.outputs]
