"""A torch module as something to compile."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from obliq.converters import convert
from obliq.converters.split_model import SplitModel
from obliq.errors import InputError
from obliq.ir.evaluate import Array
from obliq.ir.graph import Graph
from obliq.torch_plugin.exporting import check_weight_sizes, export_split
from obliq.torch_plugin.flat_module import FlatModule, split_example


class ModuleSource:
    accepts_other_shapes = True
    has_literals = True

    def __init__(self, module: torch.nn.Module, example_inputs: Any) -> None:
        if example_inputs is None:
            raise InputError("A torch module needs example_inputs, which fix its shapes.")
        check_weight_sizes(module)
        self.flat = FlatModule(module, example_inputs)
        self.flat.warn_if_training()
        self._fingerprint = self.flat.fingerprint()
        tensors = (*module.parameters(), *self.flat.example.values())
        self.is_half = any(tensor.dtype in (torch.float16, torch.bfloat16) for tensor in tensors)

    def has_changed(self) -> bool:
        return self.flat.fingerprint() != self._fingerprint

    def named_inputs(self, example: Any) -> dict[str, Any]:
        return self.flat.inputs_of(*split_example(example))

    def to_graph(
        self,
        example: Mapping[str, Array] | None,
        shapes: Mapping[str, Sequence[int]],
        outputs: Sequence[str] | None,
        rounds: bool,
    ) -> Graph:
        return convert(
            self._exported(example),
            shapes,
            has_literals=True,
            outputs=outputs,
            rounds_activations=rounds,
        )

    def _exported(self, example: Mapping[str, Array] | None) -> SplitModel:
        tensors = self.flat.tensors(example) if example else self.flat.example
        shapes = {name: tuple(tensor.shape) for name, tensor in tensors.items()}
        is_new = any(shapes[name] != tensor.shape for name, tensor in self.flat.example.items())
        if is_new and example and self.float_outputs(example) is None:
            raise InputError(f"The module fails on inputs of the shapes {shapes}. Reshape them.")
        return export_split(self.flat, tensors)

    def accepts_batch(self, size: int) -> bool:
        return True

    def float_outputs(self, inputs: Mapping[str, Array]) -> dict[str, Array] | None:
        try:
            return self.flat.float_outputs(inputs)
        except Exception:  # The module's own code refuses these inputs.
            return None

    def second_opinion(self, inputs: Mapping[str, Array]) -> None:
        """There is none: a torch module is its own reference."""
