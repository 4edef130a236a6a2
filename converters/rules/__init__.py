"""One small rule per ONNX operator, in one file per family."""

from obliq.converters.rules import (
    activations,
    arithmetic,
    comparison,
    constants,
    indexing,
    layout,
    linear,
    normalization,
    reductions,
)

__all__ = [
    "activations",
    "arithmetic",
    "comparison",
    "constants",
    "indexing",
    "layout",
    "linear",
    "normalization",
    "reductions",
]
