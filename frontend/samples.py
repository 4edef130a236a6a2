"""The user's calibration samples, checked and brought into the shapes of one variant."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from obliq.errors import InputError, UnsupportedModelError
from obliq.frontend.source import Source
from obliq.ir.builder import MAX_TENSOR_SIZE
from obliq.ir.graph import Graph
from obliq.plan.encoding import Arrays, as_array

Shapes = Mapping[str, Sequence[int]]


def shapes_of(arrays: Arrays) -> dict[str, Sequence[int]]:
    return {name: array.shape for name, array in arrays.items()}


def finite_arrays(inputs: Mapping[str, Any]) -> Arrays:
    arrays = {name: as_array(name, value) for name, value in inputs.items()}
    for name, array in arrays.items():
        if not array.size:
            raise InputError(f"A sample of the input {name!r} is empty; give it some entries.")
        if not np.isfinite(array).all():
            raise InputError(f"A sample of the input {name!r} holds NaN or infinity; remove it.")
    return arrays


def require_acceptable_shapes(source: Source, samples: list[Arrays]) -> None:
    """A sample may differ from the first in its batch size, or in an axis the model leaves open."""
    seen: set[tuple[tuple[int, ...], ...]] = set()
    for sample in samples:
        inner = tuple(array.shape[1:] for array in sample.values())
        if seen and inner not in seen:
            shapes = {name: samples[0][name].shape[:1] + x.shape[1:] for name, x in sample.items()}
            fails = source.float_outputs(fitted(sample, shapes)[0]) is None
            if fails and source.float_outputs(samples[0]) is not None:
                raise InputError(
                    f"A calibration sample has the shapes {shapes_of(sample)}, which the model "
                    f"does not take. Give samples like the first: {shapes_of(samples[0])}."
                )
        seen.add(inner)


def typed(graph: Graph, sample: Arrays) -> Arrays:
    cast = {}
    for node in graph.inputs:
        name, dtype = node.attributes["name"], node.attributes["dtype"]
        cast[name] = sample[name].astype(dtype)
        if node.kind != "float" and (cast[name] != sample[name]).any():
            raise InputError(f"The input {name!r} is {dtype}, but a sample holds other numbers.")
    return cast


def fitted(sample: Arrays, shapes: Shapes) -> list[Arrays]:
    """A sample in the given shapes: cut into batches, with other axes repeated or shortened."""
    pieces = 1
    for name, array in sample.items():
        if array.ndim != len(shapes[name]) or 0 in shapes[name]:
            raise InputError(
                f"The input {name!r} has the shape {array.shape} in one place and "
                f"{tuple(shapes[name])} in another. Give it the same axes throughout, none empty."
            )
        if math.prod(shapes[name]) > MAX_TENSOR_SIZE:
            raise UnsupportedModelError(
                f"The input {name!r} has more than {MAX_TENSOR_SIZE:,} entries; make it smaller."
            )
        pieces = max(pieces, -(-len(array) // shapes[name][0]) if array.ndim else 1)

    def piece(array: NDArray[Any], shape: Sequence[int], number: int) -> NDArray[Any]:
        for axis, length in enumerate(shape):
            first = number * length if axis == 0 else 0
            array = array.take(np.arange(first, first + length), axis, mode="wrap")
        return array

    return [{name: piece(x, shapes[name], i) for name, x in sample.items()} for i in range(pieces)]


def reindexed(source: Source, sample: Arrays, shapes: Shapes) -> Arrays:
    """A sample's indices may point beyond an axis that these shapes shorten. They then wrap."""
    shortened = [
        (old, new)
        for name, array in sample.items()
        for old, new in zip(array.shape, shapes[name], strict=False)
        if 0 < new < old
    ]

    def wrapped(array: NDArray[Any]) -> NDArray[Any]:
        reach = max(int(array.max()) + 1, -int(array.min())) if array.dtype.kind == "i" else 0
        lengths = [new for old, new in shortened if new < reach <= old]
        return array % min(lengths) if lengths else array

    def runs(candidate: Arrays) -> bool:
        return all(source.float_outputs(piece) is not None for piece in fitted(candidate, shapes))

    changed = {name: wrapped(array) for name, array in sample.items()}
    if all(changed[name] is sample[name] for name in sample) or runs(sample):
        return sample
    return changed if runs(changed) else sample
