"""A module that runs privately, with the call and the result of the one it wraps."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch
from obliq.errors import InputError
from obliq.frontend.compiling import compile_source
from obliq.runtime.program import Program
from obliq.runtime.stats import Stats
from obliq.torch_plugin.source import ModuleSource
from torch.utils import _pytree as pytree


class SecureModule(torch.nn.Module):
    """Each call runs both parties on this machine. `stats` describes the last call."""

    def __init__(
        self, model: torch.nn.Module, example_inputs: Any, options: dict[str, Any]
    ) -> None:
        super().__init__()
        self.stats: Stats | None = None
        if isinstance(options.get("calibration"), Iterator):
            options = options | {"calibration": list(options["calibration"])}
        # A later compilation must see the example as it is now.
        self._example = pytree.tree_map_only(
            torch.Tensor, lambda x: x.detach().clone(), example_inputs
        )
        self._options = options
        self._compile(model)
        self._options = options | {"progress": None}  # It is for this first compilation.

    @property
    def program(self) -> Program:
        """Compiled again whenever the wrapped module's weights have changed."""
        if self._source.has_changed():
            self._compile(self._source.flat.wrapped_module)
        return self._program

    @program.setter
    def program(self, program: Program) -> None:
        self._program = program

    def _compile(self, model: torch.nn.Module) -> None:
        source = ModuleSource(model, self._example)
        self._program = compile_source(source, self._example, **self._options)
        self._source = source

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if "self" in kwargs:  # torch's own call cannot pass an argument of that name on.
            return self.forward(*args, **kwargs)
        return super().__call__(*args, **kwargs)

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        result = self.program.run(**self._source.flat.inputs_of(args, kwargs))
        self.stats = result.stats
        return self._source.flat.result_of(result.outputs)


def wrap(model: torch.nn.Module, example_inputs: Any, **options: Any) -> SecureModule:
    """Return a module that has the call and the result of `model`, and computes privately.

    Each call runs both parties on this machine, over the real protocols. The module's `program` is
    the compiled `Program`, and its `stats` are the `Stats` of the last call. If the weights of
    `model` change, the next call compiles it again.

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
    return SecureModule(model, example_inputs, options)
