"""A module seen as ONNX sees it: named tensors in, named tensors out."""

from __future__ import annotations

import contextlib
import inspect
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from obliq.errors import InputError, UnsupportedModelError
from obliq.formatting import format_list
from obliq.ir.evaluate import Array
from obliq.torch_plugin.state import Snapshot, fingerprint, tensors_of
from torch.utils import _pytree as pytree


def split_example(example: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The positional and keyword arguments that an example stands for."""
    if isinstance(example, Mapping):
        return (), dict(example)
    return (tuple(example) if isinstance(example, tuple | list) else (example,)), {}


def to_array(tensor: torch.Tensor) -> Array:
    tensor = tensor.detach().cpu()
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()


class FlatModule(torch.nn.Module):
    """Arguments that are no tensors are fixed at the example's values."""

    def __init__(self, module: torch.nn.Module, example_inputs: Any) -> None:
        super().__init__()
        # The converter strips this name from the paths that it reports.
        self.wrapped_module = module
        self._signature = _signature(module)
        self._arguments = self._bind(*split_example(example_inputs))
        self._leaves, self._input_structure = _named_leaves(self._arguments, "")
        self.example = {name: _tensor(x) for name, x in self._leaves.items() if _is_tensor(x)}
        if not self.example:
            raise InputError("The example has no tensor. Pass the module's arguments as tensors.")
        result = self._first_result()
        leaves, self._output_structure = _named_leaves(result, "output")
        self._results = {_fresh(name, self.example): leaf for name, leaf in leaves.items()}
        self.output_names = [name for name, leaf in self._results.items() if _is_tensor(leaf)]
        for name, leaf in self._results.items():
            if not isinstance(leaf, torch.Tensor | str | None):
                raise UnsupportedModelError(
                    f"The module's result {name!r} is a {type(leaf).__name__}. "
                    "Return tensors, alone or in tuples, lists and dicts."
                )

    def _first_result(self) -> Any:
        """Run the example twice, and refuse a module that one call leaves changed for the next."""
        example = list(self.example.values())
        try:
            with self.evaluating(guard_parameters=True) as state:
                result, again = self._seeded_call(example), self._seeded_call(example)
                written = state.written()
        except Exception as error:
            raise InputError(
                f"The module fails on the example input with {type(error).__name__}: {error}. "
                "Pass an example that it accepts."
            ) from error
        if written or _fingerprint_of(result) != _fingerprint_of(again):
            raise UnsupportedModelError(
                f"The module's forward changes {format_list(written) if written else 'its state'} "
                "in place, and a compiled model keeps nothing between calls. Take that state as an "
                "input, and return its new value as an output."
            )
        return result

    def _seeded_call(self, tensors: Sequence[torch.Tensor]) -> Any:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            return self._call(tensors)

    def fingerprint(self) -> bytes:
        """It changes with any tensor of the module, and with all else that moves the example."""
        weights = fingerprint(tensor for _, tensor in tensors_of(self.wrapped_module))
        try:
            with self.evaluating():
                return weights + _fingerprint_of(self._seeded_call(list(self.example.values())))
        except Exception:  # It has changed so that it refuses the example.
            return weights

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(filter(_is_tensor, pytree.tree_leaves(self._call(tensors))))

    def float_outputs(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        with self.evaluating():
            outputs = self.forward(*self.tensors(inputs).values())
        return dict(zip(self.output_names, map(to_array, outputs), strict=True))

    def tensors(self, inputs: Mapping[str, Array]) -> dict[str, torch.Tensor]:
        return {name: _tensor(inputs[name]).to(like.dtype) for name, like in self.example.items()}

    def inputs_of(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Array]:
        """The arrays of a call, which must have the example's form."""
        leaves, _ = _named_leaves(self._bind(args, kwargs), "")
        given = {name: to_array(_tensor(x)) for name, x in leaves.items() if _is_tensor(x)}
        if given.keys() != self.example.keys():
            raise InputError(
                f"The call has the tensors {list(given)}, but the module was compiled for "
                f"{list(self.example)}. Pass the same arguments as in the example."
            )
        for name in (leaves.keys() | self._leaves.keys()) - given.keys():
            default = getattr(self._signature.parameters.get(name), "default", None)
            now, fixed = leaves.get(name, default), self._leaves.get(name, default)
            if now != fixed:
                raise InputError(
                    f"The argument {name!r} is no tensor, so it was fixed at {fixed!r} and cannot "
                    f"be {now!r}. Make it a tensor, or compile again with that value."
                )
        return {name: given[name] for name in self.example}

    def result_of(self, outputs: Mapping[str, Array]) -> Any:
        """Return the outputs in the module's own structure, with None for one that is withheld."""

        def restored(name: str, like: Any) -> Any:
            if name not in outputs:
                return None if _is_tensor(like) else like
            is_label = outputs[name].ndim < like.ndim
            return _tensor(outputs[name]).to(torch.int64 if is_label else like.dtype)

        leaves = [restored(name, leaf) for name, leaf in self._results.items()]
        return pytree.tree_unflatten(leaves, self._output_structure)

    def warn_if_training(self) -> None:
        if any(part.training for part in self.wrapped_module.modules()):
            warnings.warn(
                "The module is in training mode; obliq compiles its evaluation behaviour. "
                "Call module.eval() to silence this.",
                stacklevel=4,
            )

    @contextlib.contextmanager
    def evaluating(self, *, guard_parameters: bool = False) -> Iterator[Snapshot]:
        """Evaluation behaviour for a while, after which the module is as it was."""
        # The fused attention kernels cannot be exported, and zero a padded token's output.
        fast_path = torch.backends.mha.get_fastpath_enabled()
        with torch.inference_mode(False), torch.no_grad():
            state = Snapshot(self.wrapped_module, parameters=guard_parameters)
            try:
                torch.backends.mha.set_fastpath_enabled(False)
                for part in self.modules():
                    part.training = False
                yield state
            finally:
                torch.backends.mha.set_fastpath_enabled(fast_path)
                state.restore()

    def _bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """All arguments by name, so that a call may spell them otherwise than the example did."""
        try:
            bound = self._signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise InputError(f"The inputs do not fit forward{self._signature}: {error}.") from None
        named: dict[str, Any] = {}
        for name, value in bound.items():
            is_bundle = self._signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD
            named |= value if is_bundle else {name: value}
        if "use_cache" in self._signature.parameters:
            named.setdefault("use_cache", False)  # A Hugging Face cache is no tensor.
        return named

    def _call(self, tensors: Sequence[torch.Tensor]) -> Any:
        # Copies, as a module may change its arguments in place.
        leaves = self._leaves | {n: x.clone() for n, x in zip(self.example, tensors, strict=True)}
        named = pytree.tree_unflatten(list(leaves.values()), self._input_structure)
        args: list[Any] = []
        for name, parameter in self._signature.parameters.items():
            if name not in named or parameter.kind >= parameter.KEYWORD_ONLY:
                break
            value = named.pop(name)
            args += value if parameter.kind is parameter.VAR_POSITIONAL else [value]
        return self.wrapped_module(*args, **named)


def _fingerprint_of(result: Any) -> bytes:
    return fingerprint(map(_tensor, filter(_is_tensor, pytree.tree_leaves(result))))


def _signature(module: torch.nn.Module) -> inspect.Signature:
    signature = inspect.signature(module.forward)
    bare = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    return inspect.Signature(bare)


def _is_tensor(value: Any) -> bool:
    return isinstance(value, torch.Tensor | np.ndarray)


def _tensor(value: torch.Tensor | Array) -> torch.Tensor:
    if isinstance(value, torch.Tensor):
        return value.detach().clone()
    try:
        return torch.from_numpy(np.array(value, order="C"))
    except (TypeError, ValueError):
        raise InputError(f"An input has the type {value.dtype}. Pass numbers.") from None


def _named_leaves(tree: Any, unnamed: str) -> tuple[dict[str, Any], pytree.TreeSpec]:
    """Each leaf by its path: `logits`, `pair_0`, or `unnamed` where the path starts with no key."""
    entries, structure = pytree.tree_flatten_with_path(tree)
    leaves: dict[str, Any] = {}
    for path, leaf in entries:
        steps = [str(step).strip(".[]'") for step in path]
        if not steps or steps[0].isdigit():
            steps.insert(0, unnamed)
        leaves[_fresh("_".join(steps), leaves)] = leaf
    return leaves, structure


def _fresh(name: str, taken: Mapping[str, Any]) -> str:
    return _fresh(f"{name}_", taken) if name in taken else name
