"""A module that runs privately, with the call and the result of the one it wraps."""

from __future__ import annotations

from typing import Any

import torch
from obliq.errors import InputError
from obliq.frontend.compiling import compile_source
from obliq.runtime.program import Program
from obliq.runtime.stats import Stats
from obliq.torch_plugin.flat_module import FlatModule
from obliq.torch_plugin.source import ModuleSource


class SecureModule(torch.nn.Module):
    """Each call runs both parties on this machine. `stats` describes the last call."""

    def __init__(self, flat: FlatModule, program: Program) -> None:
        super().__init__()
        self.program = program
        self.stats: Stats | None = None
        self._inputs_of, self._result_of = flat.inputs_of, flat.result_of

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if "self" in kwargs:  # torch's own call cannot pass an argument of that name on.
            return self.forward(*args, **kwargs)
        return super().__call__(*args, **kwargs)

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        result = self.program.run(**self._inputs_of(args, kwargs))
        self.stats = result.stats
        return self._result_of(result.outputs)


def wrap(model: torch.nn.Module, example_inputs: Any, **options: Any) -> SecureModule:
    """Return a module that has the call and the result of `model`, and computes privately.

    Each call runs both parties on this machine, over the real protocols. The module's `program` is
    the compiled `Program`, and its `stats` are the `Stats` of the last call.

    Args:
        model: A torch module.
        example_inputs: A tensor, a tuple of arguments, or a dict by name. It fixes the shapes and
            is the first calibration sample.
        options: The keyword arguments of `obliq.compile`.
    """
    if not isinstance(model, torch.nn.Module):
        raise InputError(
            f"wrap takes a torch module, not a {type(model).__name__}. "
            "For an ONNX model use obliq.compile."
        )
    source = ModuleSource(model, example_inputs)
    return SecureModule(source.flat, compile_source(source, example_inputs, **options))
