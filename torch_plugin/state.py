"""What a module holds: a fingerprint of it, and a guard that leaves it as it was."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import torch
import xxhash


def tensors_of(
    module: torch.nn.Module, *, parameters: bool = True
) -> Iterator[tuple[str, torch.Tensor]]:
    """Its buffers, its plain tensor attributes and its parameters, by their paths."""
    for path, part in module.named_modules():
        held = {**vars(part), **part._buffers, **(part._parameters if parameters else {})}
        for name, value in held.items():
            if isinstance(value, torch.Tensor) and not torch.nn.parameter.is_lazy(value):
                yield f"{path}.{name}".lstrip("."), value


def fingerprint(tensors: Iterable[torch.Tensor]) -> bytes:
    """Hash the contents, since `.data` and fused optimisers write without a trace."""
    digest = xxhash.xxh3_128()
    for tensor in tensors:
        dense = (
            tensor.detach().cpu() if tensor.layout == torch.strided else tensor.detach().to_dense()
        )
        digest.update(f"{dense.dtype}{tuple(dense.shape)}".encode())
        digest.update(dense.reshape(-1).contiguous().view(torch.uint8).numpy().data)
    return digest.digest()


class Snapshot:
    """A module's attributes and the contents of its tensors, to be put back after a trial run."""

    def __init__(self, module: torch.nn.Module, *, parameters: bool) -> None:
        self._module = module
        self._attributes: list[tuple[dict[str, Any], dict[str, Any]]] = [
            (holder, dict(holder))
            for part in module.modules()
            for holder in (vars(part), part._buffers, part._parameters)
        ]
        self._tensors = {
            name: (tensor, tensor.detach().clone(), _version(tensor))
            for name, tensor in tensors_of(module, parameters=parameters)
        }

    def written(self) -> list[str]:
        """The tensors that were changed in place, and the buffers that were replaced by others."""
        now = dict(self._module.named_buffers())
        return [
            name
            for name, (tensor, before, version) in self._tensors.items()
            if _version(tensor) != version
            or fingerprint([now.get(name, tensor)]) != fingerprint([before])
        ]

    def restore(self) -> None:
        for tensor, before, _ in self._tensors.values():
            if fingerprint([tensor]) != fingerprint([before]):
                tensor.data = tensor.data.copy_(before) if tensor.shape == before.shape else before
        for holder, entries in self._attributes:
            for name in holder.keys() - entries.keys():
                del holder[name]
            holder.update(entries)


def _version(tensor: torch.Tensor) -> int:
    return 0 if tensor.is_inference() else int(tensor._version)
