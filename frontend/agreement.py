"""Checks on a conversion that use the float model itself, and nothing of the converter."""

from __future__ import annotations

import warnings
from collections.abc import Mapping

import numpy as np
from obliq.compiler.key_samples import draw_keys
from obliq.compiler.settings import Settings
from obliq.errors import UnsupportedModelError
from obliq.frontend.revealed import revealed_arrays
from obliq.frontend.source import Source
from obliq.ir.evaluate import Array
from obliq.ir.graph import Graph
from obliq.ir.keys import key_inputs
from obliq.plan.encoding import Arrays

# Relative to an output's largest value: what rounding in the float model itself explains.
_FLOAT_NOISE, _HALF_NOISE = 2e-3, 5e-2
_NOTABLE_ERROR = 0.05


def measured_errors(
    source: Source,
    sample: Arrays,
    outputs: Arrays,
    rounding: Mapping[str, float],
    settings: Settings,
) -> dict[str, float]:
    """Each output's distance from the float model's.

    `rounding` is the distance from the converted graph in floats. Much more than that means
    that the graph is not the model, and raises `UnsupportedModelError`.
    """
    expected = source.float_outputs(sample)
    if expected is None:
        return {}
    expected = revealed_arrays(expected, settings)
    if faulty := _unexplained(source, outputs, expected, rounding):
        expected = revealed_arrays(source.second_opinion(sample) or {}, settings)
        if not expected or _unexplained(source, outputs, expected, rounding):
            raise UnsupportedModelError(
                f"The compiled model's output {faulty[0]!r} differs from the float model's on "
                "the example, by more than rounding explains. If the model is deterministic and "
                "the example is an ordinary input, this is a fault in obliq; please report it."
            )
    errors = {name: _distance(output, expected[name]) for name, output in outputs.items()}
    for name, error in errors.items():
        largest = _largest(expected[name])
        if outputs[name].dtype.kind == "f" and error > _NOTABLE_ERROR * largest > 0:
            warnings.warn(
                f"The output {name!r} is off by up to {error:.3g} on the calibration data, where "
                f"it reaches {largest:.3g}. Narrower input_ranges give more precision.",
                stacklevel=2,
            )
    return errors


def is_rowwise(source: Source, graph: Graph, bounds: Mapping[str, tuple[float, float]]) -> bool:
    """Whether the first axis of each input and output counts samples that do not interact."""
    boundary = [*graph.inputs, *(output.node for output in graph.outputs)]
    first_axes = {node.shape[:1] for node in boundary}
    if len(first_axes) != 1 or first_axes == {()}:
        return False
    ((size,),) = first_axes
    random = np.random.default_rng(0)
    rows, lookups = {}, key_inputs(graph)
    for node in graph.inputs:
        low, high = bounds[node.attributes["name"]]
        shape = (2 * size, *node.shape[1:])
        if node.kind == "float":  # Near zero, where a model is less likely to saturate.
            values = np.clip(0, low, high) + random.uniform(low, high, shape) / 8
        elif node in lookups:
            values = draw_keys(lookups[node], shape, random)
        else:
            values = random.integers(int(max(low, min(0, high))), int(high), shape, endpoint=True)
        rows[node.attributes["name"]] = values.clip(low, high).astype(node.attributes["dtype"])

    def answers(*batches: Array) -> Arrays | None:
        parts = [source.float_outputs({k: v[batch] for k, v in rows.items()}) for batch in batches]
        known = [part for part in parts if part is not None]
        if len(known) < len(parts) or any(not y.ndim for part in known for y in part.values()):
            return None
        return {name: np.concatenate([part[name] for part in known]) for name in known[0]}

    order = np.arange(2 * size)
    apart = answers(*order.reshape(2, size))
    if source.accepts_batch(2 * size):
        order = order[::-1]
        mixed = answers(order)
    else:
        order = np.roll(order, 1)
        mixed = answers(*order.reshape(2, size))
    if apart is None or mixed is None:
        return False
    noise = _HALF_NOISE if source.is_half else 1e-4
    return all(
        len(apart[name]) == 2 * size
        and np.isfinite(output).any()
        and _distance(output, apart[name][order]) <= noise * _largest(output)
        for name, output in mixed.items()
    )


def _unexplained(
    source: Source, outputs: Arrays, expected: Arrays, rounding: Mapping[str, float]
) -> list[str]:
    noise = _HALF_NOISE if source.is_half else _FLOAT_NOISE
    faulty = []
    for name, output in outputs.items():
        allowed = 2 * rounding.get(name, 0.0) + noise * _largest(expected[name]) + 1e-6
        if output.dtype.kind != "f" and output.shape == expected[name].shape:
            # A near tie can fall either way, so only a wrong majority counts.
            is_faulty = np.mean(output != expected[name]) > 0.5 and not rounding.get(name)
        else:
            is_faulty = _distance(output, expected[name]) > allowed
        if is_faulty:
            faulty.append(name)
    return faulty


def _distance(output: Array, expected: Array) -> float:
    """Entries where the float model has no number, as in a row masked throughout, are left out."""
    if output.shape != expected.shape:
        return float("inf")
    wanted = expected.astype(np.float64)
    known = ~np.isnan(wanted)
    with np.errstate(invalid="ignore"):
        return float(np.abs(output.astype(np.float64) - wanted).max(initial=0, where=known))


def _largest(array: Array) -> float:
    values = np.abs(array.astype(np.float64))
    return float(values.max(initial=0, where=np.isfinite(values)))
