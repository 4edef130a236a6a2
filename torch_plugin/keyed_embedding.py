"""An embedding whose rows are found by strings or by sparse integers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sized
from itertools import islice
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from obliq import hashing
from obliq._kernels import limits
from obliq.errors import InputError
from obliq.ir.keys import MAX_INTEGER_KEY, places_of


class KeyedEmbedding(torch.nn.Module):
    """Gives each key's row of `weight`, or zeros for a string or an integer that is no key.

    For strings, call it with `obliq.hash_keys(strings)`. For integers, call it with a tensor of
    them, which the model may have computed. In a compiled model the keys and the rows are the
    server's secrets, and neither party learns whether a key matched.

    Args:
        keys: Up to 2^20 distinct strings, of which only the hashes are kept. Or up to 2^24 distinct
            integers from -2^61 to 2^61.
        weight: One row for each key. Floats become a parameter, and integers a buffer.
    """

    # The hashes of strings. An integer stands for itself, in a single column.
    key_hashes: torch.Tensor
    weight: torch.Tensor

    def __init__(self, keys: Iterable[str] | Iterable[int], weight: Any) -> None:
        super().__init__()
        stored = _stored(keys)
        rows = _matrix(weight, len(stored))
        self.register_buffer("key_hashes", torch.from_numpy(stored))
        self.register_load_state_dict_pre_hook(_require_whole_hashes)  # type: ignore[no-untyped-call]
        if rows.is_floating_point():
            is_parameter = isinstance(rows, torch.nn.Parameter)
            self.weight = rows if is_parameter else torch.nn.Parameter(rows.detach())
        else:
            self.register_buffer("weight", rows)

    def forward(self, hashes: Any, return_found: bool = False) -> Any:
        """Return one row for each integer, or for each string that `obliq.hash_keys` has hashed.

        With `return_found`, return the rows and a tensor of booleans that says which are keys.
        """
        wanted = _integers(hashes) if self.key_hashes.shape[1] == 1 else _hashes(hashes)
        rows = keyed_lookup(self.key_hashes, self.weight, wanted, return_found)
        if not return_found:
            return rows
        marks = rows[..., -1]
        return rows[..., :-1], marks > 0.5 if marks.is_floating_point() else marks.bool()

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


def _require_whole_hashes(module: Any, state: dict[str, Any], prefix: str, *rest: Any) -> None:
    hashes, own = state.get(f"{prefix}key_hashes"), module.key_hashes.dtype
    if hashes is not None and hashes.dtype not in (
        own,
        torch.int64,
        torch.promote_types(own, torch.int32),
    ):
        raise InputError(
            f"The state's {prefix}key_hashes were cast to {hashes.dtype}, so that no key might "
            "match. Cast only the tensors that hold floats."
        )


def _hashes(hashes: Any) -> torch.Tensor:
    if not hasattr(hashes, "shape"):
        raise InputError("A KeyedEmbedding takes hashes. Pass obliq.hash_keys(strings).")
    limbs = torch.as_tensor(hashes)
    if limbs.is_floating_point() or limbs.shape[-1:] != (hashing.LIMBS,):
        raise InputError(
            f"A KeyedEmbedding got {limbs.dtype} of the shape {tuple(limbs.shape)}. Pass "
            f"obliq.hash_keys(strings), which has {hashing.LIMBS} integers for each string."
        )
    return limbs


def _integers(keys: Any) -> torch.Tensor:
    try:
        numbers = torch.as_tensor(keys)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"This KeyedEmbedding has integer keys. Pass a tensor of them: {error}"
        ) from error
    if numbers.is_floating_point() or numbers.is_complex():
        raise InputError(
            f"This KeyedEmbedding has integer keys, but got {numbers.dtype}, which may have "
            "rounded them. Compute the keys as integers."
        )
    return numbers.long().unsqueeze(-1)


def _stored(keys: Any) -> NDArray[Any]:
    """Return a row of integers for each key."""
    if (
        isinstance(keys, str | bytes)
        or not isinstance(keys, Iterable)
        or not getattr(keys, "ndim", 1)
    ):
        raise InputError(
            f"keys is one {type(keys).__name__}; give a list of strings or of integers."
        )
    if isinstance(keys, set | frozenset):
        raise InputError("keys is a set, which has no order; give a list in the rows' order.")
    keys = keys if isinstance(keys, Sized) else list(islice(keys, limits.MAX_SHARED_ROWS + 1))
    if len(keys) > limits.MAX_SHARED_ROWS:
        raise InputError(
            f"The KeyedEmbedding has too many keys; the limit is {limits.MAX_SHARED_ROWS:,}. Drop "
            "some, or split them into several tables."
        )
    listed = keys.tolist() if hasattr(keys, "tolist") else list(keys)
    if not listed:
        raise InputError("keys is empty; give at least one.")
    if not isinstance(listed[0], str):
        return _integer_keys(listed)[:, None]
    hashing.require_few_enough(len(listed), "The KeyedEmbedding")
    digests = hashing.digests(listed)
    _require_distinct(listed)
    return digests


def _integer_keys(keys: list[Any]) -> NDArray[np.int64]:
    for place, key in enumerate(keys):
        if type(key) is not int and not isinstance(key, np.integer):
            raise InputError(
                f"Key {place} is of type {type(key).__name__}. The keys must be all strings or all "
                "integers; convert them with str() or int()."
            )
        if not -MAX_INTEGER_KEY <= key <= MAX_INTEGER_KEY:
            raise InputError(
                f"Key {place} is beyond ±2^61. Reduce the keys modulo 2^61, or use them as strings."
            )
    _require_distinct(keys)
    return np.array(keys, np.int64)


def _require_distinct(keys: list[Any]) -> None:
    if len(set(keys)) == len(keys):
        return
    repeated = [key for key, count in Counter(keys).items() if count > 1]
    first = keys.index(repeated[0])
    raise InputError(
        f"The keys must be distinct, but {repeated[0]!r} is a duplicate, at {first} and "
        f"{keys.index(repeated[0], first + 1)} ({len(repeated):,} in all). Merge their rows, or "
        "keep one of each."
    )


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
def keyed_lookup(
    keys: torch.Tensor, table: torch.Tensor, hashes: torch.Tensor, found: bool = False
) -> torch.Tensor:
    """With `found`, one more column is 1 where there is such a key."""
    places = _places(keys, hashes).to(table.device).unsqueeze(-1)
    rows = table[places[..., 0]].masked_fill(places < 0, 0)
    return torch.cat([rows, (places >= 0).to(rows.dtype)], -1) if found else rows


@keyed_lookup.register_fake
def _shape(
    keys: torch.Tensor, table: torch.Tensor, hashes: torch.Tensor, found: bool = False
) -> torch.Tensor:
    return table.new_empty((*hashes.shape[:-1], table.shape[1] + found))


def _remember(ctx: Any, inputs: tuple[torch.Tensor, ...], output: torch.Tensor) -> None:
    keys, table, hashes, _ = inputs
    ctx.save_for_backward(keys, hashes)
    ctx.columns = table.shape[1]


def _gradient(ctx: Any, rows: torch.Tensor) -> tuple[None, torch.Tensor, None, None]:
    keys, hashes = ctx.saved_tensors
    places = _places(keys, hashes).to(rows.device).reshape(-1)
    rows = rows.reshape(-1, rows.shape[-1])[:, : ctx.columns]
    table = rows.new_zeros(len(keys), ctx.columns)
    return None, table.index_add_(0, places[places >= 0], rows[places >= 0]), None, None


keyed_lookup.register_autograd(_gradient, setup_context=_remember)
