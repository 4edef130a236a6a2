"""An embedding whose rows are found by strings."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any, Self

import numpy as np
import torch
from obliq import hashing
from obliq.errors import InputError
from obliq.ir.keys import places_of


class KeyedEmbedding(torch.nn.Module):
    """Gives each string's row of `weight`, or zeros for a string that is no key.

    Call it with `obliq.hash_keys(strings)`. In a compiled model the keys and the rows are the
    server's secrets, and neither party learns whether a string matched.

    Args:
        keys: Up to 2^20 distinct strings. Only their hashes are kept.
        weight: One row for each key. Floats become a parameter, and integers a buffer.
    """

    key_hashes: torch.Tensor
    weight: torch.Tensor

    def __init__(self, keys: Iterable[str], weight: Any) -> None:
        super().__init__()
        keys = _distinct(keys)
        rows = _matrix(weight, len(keys))
        self.register_buffer("key_hashes", torch.from_numpy(hashing.digests(keys)))
        self.register_load_state_dict_pre_hook(_require_whole_hashes)  # type: ignore[no-untyped-call]
        if rows.is_floating_point():
            is_parameter = isinstance(rows, torch.nn.Parameter)
            self.weight = rows if is_parameter else torch.nn.Parameter(rows.detach())
        else:
            self.register_buffer("weight", rows)

    def forward(self, hashes: Any) -> torch.Tensor:
        """Return one row for each string that `obliq.hash_keys` has hashed."""
        if not hasattr(hashes, "shape"):
            raise InputError("A KeyedEmbedding takes hashes. Pass obliq.hash_keys(strings).")
        hashes = torch.as_tensor(hashes)
        if hashes.is_floating_point() or hashes.shape[-1:] != (hashing.LIMBS,):
            raise InputError(
                f"A KeyedEmbedding got {hashes.dtype} of the shape {tuple(hashes.shape)}. Pass "
                f"obliq.hash_keys(strings), which has {hashing.LIMBS} integers for each string."
            )
        rows: torch.Tensor = keyed_lookup(self.key_hashes, self.weight, hashes)
        return rows

    def extra_repr(self) -> str:
        """Return the sizes that `print` shows, which name no key."""
        return f"keys={self.weight.shape[0]}, columns={self.weight.shape[1]}"

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Self:
        """`Module.type` casts integer buffers too, and rounded hashes would match nothing."""
        hashes = self.key_hashes
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        if self.key_hashes.dtype != hashes.dtype:
            self.key_hashes = hashes.to(self.key_hashes.device)
        return self


def _require_whole_hashes(_: Any, state: dict[str, Any], prefix: str, *rest: Any) -> None:
    hashes = state.get(f"{prefix}key_hashes")
    if hashes is not None and hashes.dtype not in (torch.int16, torch.int32, torch.int64):
        raise InputError(
            f"The state's {prefix}key_hashes were cast to {hashes.dtype}, so that no string might "
            "match. Cast only the tensors that hold floats."
        )


def _distinct(keys: Iterable[str]) -> list[str]:
    if isinstance(keys, str | bytes) or not isinstance(keys, Iterable):
        raise InputError(f"keys is a {type(keys).__name__}; give a list of strings.")
    if isinstance(keys, set | frozenset):
        raise InputError("keys is a set, which has no order; give a list in the rows' order.")
    listed = list(keys)
    if not listed:
        raise InputError("keys is empty; give at least one.")
    hashing.require_few_enough(len(listed), "The KeyedEmbedding")
    # `digests` reports the keys that are no strings.
    counts = Counter(key for key in listed if isinstance(key, str))
    if repeated := [key for key, count in counts.items() if count > 1]:
        first = listed.index(repeated[0])
        raise InputError(
            f"The keys must be distinct, but {repeated[0]!r} is a duplicate, at {first} and "
            f"{listed.index(repeated[0], first + 1)} ({len(repeated):,} in all). Merge their "
            "rows, or keep one of each."
        )
    return listed


def _matrix(weight: Any, count: int) -> torch.Tensor:
    try:
        # torch takes no array that runs backwards.
        rows = torch.as_tensor(np.array(weight) if isinstance(weight, np.ndarray) else weight)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"weight is not a matrix of numbers: {error}") from error
    if rows.ndim != 2 or len(rows) != count or not rows.numel() or rows.is_complex():
        raise InputError(
            f"weight is {rows.dtype} of the shape {tuple(rows.shape)}, for {count:,} keys. Give "
            "one row of real numbers for each key."
        )
    if rows.dtype in (torch.uint16, torch.uint32, torch.uint64):  # torch cannot compute on these.
        signed = rows.to(torch.int64)
        if signed.min() < 0:
            raise InputError("weight holds integers of 64 bits; split them into several columns.")
        return signed
    return rows


def _places(keys: torch.Tensor, hashes: torch.Tensor) -> torch.Tensor:
    return torch.from_numpy(places_of(keys.cpu().numpy(), hashes.cpu().numpy()))


# One operator, so that it reaches ONNX and torch.compile's graph whole.
@torch.library.custom_op("obliq::keyed_lookup", mutates_args=())
def keyed_lookup(keys: torch.Tensor, table: torch.Tensor, hashes: torch.Tensor) -> torch.Tensor:
    places = _places(keys, hashes).to(table.device)
    return table[places].masked_fill(places.unsqueeze(-1) < 0, 0)


@keyed_lookup.register_fake
def _shape(keys: torch.Tensor, table: torch.Tensor, hashes: torch.Tensor) -> torch.Tensor:
    return table.new_empty((*hashes.shape[:-1], table.shape[1]))


def _remember(ctx: Any, inputs: tuple[torch.Tensor, ...], output: torch.Tensor) -> None:
    keys, _, hashes = inputs
    ctx.save_for_backward(keys, hashes)


def _gradient(ctx: Any, rows: torch.Tensor) -> tuple[None, torch.Tensor, None]:
    keys, hashes = ctx.saved_tensors
    places = _places(keys, hashes).to(rows.device).reshape(-1)
    rows = rows.reshape(-1, rows.shape[-1])
    table = rows.new_zeros(len(keys), rows.shape[1])
    return None, table.index_add_(0, places[places >= 0], rows[places >= 0]), None


keyed_lookup.register_autograd(_gradient, setup_context=_remember)
