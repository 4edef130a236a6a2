"""From a torch module to ONNX."""

from __future__ import annotations

import contextlib
import io
import logging
import warnings
from collections.abc import Iterator, Mapping
from typing import Any
from unittest import mock

import numpy as np
import onnx
import torch
from obliq.converters.split_model import LEAST_ENTRIES, SplitModel, location_in_memory
from obliq.converters.tensors import check_weight_size
from obliq.errors import UnsupportedModelError
from obliq.torch_plugin.flat_module import FlatModule
from obliq.torch_plugin.translations import TRANSLATIONS

OPSET = 21


def export(module: torch.nn.Module, example_inputs: Any) -> onnx.ModelProto:
    """Export at the example's shapes, with evaluation behaviour. The module is left as it was.

    `example_inputs` is a tensor, a tuple of arguments, or a dict of keyword arguments.
    """
    check_weight_sizes(module)
    flat = FlatModule(module, example_inputs)
    return export_flat(flat, flat.example)


def check_weight_sizes(module: torch.nn.Module) -> None:
    for name, weight in (*module.named_parameters(), *module.named_buffers()):
        if not torch.nn.parameter.is_lazy(weight):
            check_weight_size(name, weight.shape)


def export_flat(flat: FlatModule, example: Mapping[str, torch.Tensor]) -> onnx.ModelProto:
    """The proto has a copy of every weight. Past 2 GiB it can be converted, but not serialised."""
    model: onnx.ModelProto = _program(flat, example).model_proto
    return model


def export_split(flat: FlatModule, example: Mapping[str, torch.Tensor]) -> SplitModel:
    """As `export_flat`, but the large float32 weights are views of the module's own memory.

    A plan has only quantised copies of those, so training the module later does not change it.
    """
    from onnxscript import ir

    program, weights = _program(flat, example), {}
    for number, (name, value) in enumerate(program.model.graph.initializers.items()):
        tensor, location = value.const_value, location_in_memory(number)
        if tensor.dtype == ir.DataType.FLOAT and tensor.size >= LEAST_ENTRIES:
            weights[location] = np.ascontiguousarray(tensor.numpy()).view()
            weights[location].flags.writeable = False
            value.const_value = ir.ExternalTensor(
                location, None, None, tensor.dtype, shape=tensor.shape, name=name
            )
    return SplitModel(program.model_proto, weights)


def _program(flat: FlatModule, example: Mapping[str, torch.Tensor]) -> Any:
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
    return program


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
