"""What an ONNX file says about its inputs."""

from __future__ import annotations

from pathlib import Path

from obliq.converters.model import client_inputs
from obliq.frontend.onnx_reading import read_model


def input_shapes(path: Path) -> dict[str, list[int | None]]:
    """None stands for a dynamic axis."""
    return {
        info.name: [max(axis.dim_value, 0) or None for axis in info.type.tensor_type.shape.dim]
        for info in client_inputs(read_model(path))
    }
