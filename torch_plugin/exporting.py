"""From a torch module to ONNX."""

from __future__ import annotations

import contextlib
import io
import logging
import warnings
from collections.abc import Iterator, Mapping
from typing import Any
from unittest import mock

import onnx
import torch
from obliq.errors import UnsupportedModelError
from obliq.torch_plugin.flat_module import FlatModule
from obliq.torch_plugin.translations import TRANSLATIONS

OPSET = 21
# Protobuf holds no more.
MAX_WEIGHT_BYTES = 2**31 - 2**24


def export(module: torch.nn.Module, example_inputs: Any) -> onnx.ModelProto:
    """Export at the example's shapes, with evaluation behaviour. The module is left as it was.

    `example_inputs` is a tensor, a tuple of arguments, or a dict of keyword arguments.
    """
    flat = FlatModule(module, example_inputs)
    return export_flat(flat, flat.example)


def export_flat(flat: FlatModule, example: Mapping[str, torch.Tensor]) -> onnx.ModelProto:
    size = sum(weight.nbytes for weight in (*flat.parameters(), *flat.buffers()))
    if size > MAX_WEIGHT_BYTES:
        raise UnsupportedModelError(
            f"The model has {size / 2**30:.1f} GiB of weights; the limit is 2. Use a smaller model."
        )
    try:
        with flat.evaluating(), _quiet(), _without_causal_detection():
            program = torch.onnx.export(
                flat,
                tuple(example.values()),
                dynamo=True,
                opset_version=OPSET,
                # The optimiser turns literals into initializers, which would count as secrets.
                optimize=False,
                verbose=False,
                custom_translation_table=TRANSLATIONS,
            )
    except torch.onnx.OnnxExporterError as error:
        raise UnsupportedModelError(_explained(error)) from error
    assert program is not None
    _name_boundary(program.model.graph, list(flat.example), flat.output_names)
    model: onnx.ModelProto = program.model_proto
    return model


def _name_boundary(graph: Any, inputs: list[str], outputs: list[str]) -> None:
    """Unlike the exporter's own renaming, this copes with clashes and with repeated outputs."""
    from onnxscript import ir

    taken = {*inputs, *outputs}
    made = [value for node in graph for value in node.outputs]
    for value in [*made, *graph.initializers.values()]:
        if value.name in taken:
            value.name += ".inner"
    for value, name in zip(graph.inputs, inputs, strict=True):
        value.name = name
    for place, name in enumerate(outputs):
        source = graph.outputs[place]
        named = ir.Value(name=name, shape=source.shape, type=source.type)
        graph.append(ir.Node("", "Identity", [source], outputs=[named]))
        graph.outputs[place] = named


def _explained(error: BaseException) -> str:
    while error.__cause__ is not None:
        error = error.__cause__
    cause = str(error).strip().partition("\n")[0][:300]
    if "data-dependent" in cause or "DataDependent" in type(error).__name__:
        return (
            "The model's control flow or shapes depend on its input, which is secret. Replace "
            f"the `if`, loop or mask on tensor values with torch.where. torch says: {cause}"
        )
    return f"torch cannot export the model to ONNX: {cause} Replace the step that it names."


def _without_causal_detection() -> contextlib.AbstractContextManager[object]:
    """nn.Transformer branches on a mask's values, only to pick a faster kernel."""
    return mock.patch.object(
        torch.nn.modules.transformer,
        "_detect_is_causal_mask",
        lambda mask, is_causal=None, size=None: is_causal is True,
    )


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """The exporter logs its internals, and prints whole graphs when it fails."""
    loggers = [logging.getLogger(name) for name in ("torch", "torch.onnx", "onnxscript")]
    levels = [logger.level for logger in loggers]
    try:
        for logger in loggers:
            logger.setLevel(logging.CRITICAL)
        with warnings.catch_warnings(), contextlib.redirect_stderr(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
