"""From ONNX to the IR. To add an operator, add one rule under `rules/`."""

from obliq.converters.model import convert

__all__ = ["convert"]
