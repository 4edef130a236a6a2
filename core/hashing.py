"""The hashes that stand for strings in lookups by key."""

from __future__ import annotations

import hashlib
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from obliq._kernels import limits
from obliq.errors import InputError

MAX_KEYS = 2**20
# A hash has 128 bits, in limbs that every number type on the way holds exactly.
LIMBS = limits.KEY_LIMBS
LIMB_RANGE = (-(2.0**15), 2.0**15 - 1)


def hash_keys(strings: Iterable[Any]) -> Any:
    """The input of a `KeyedEmbedding`: eight integers for each string, on a new last axis.

    `strings` is a list of strings, or nested lists of equal lengths. Strings match only if they
    are equal, so bring case and spacing into one form first. The result is a tensor if torch has
    been imported, and otherwise a NumPy array. It is as private as the strings themselves.
    """
    if isinstance(strings, np.ndarray) and not strings.ndim:
        strings = strings.item()
    if isinstance(strings, str | bytes) or not isinstance(strings, Iterable):
        raise InputError(f"hash_keys got one {type(strings).__name__}; give a list of strings.")
    nested = np.array(list(strings), object)
    if any(isinstance(entry, list | tuple | np.ndarray) for entry in nested.flat):
        raise InputError("hash_keys got lists of different lengths. Pad them with any non-key.")
    hashes = digests(nested.flat).astype(np.int64).reshape(*nested.shape, LIMBS)
    torch = sys.modules.get("torch")
    return torch.from_numpy(hashes) if torch else hashes


def digests(strings: Iterable[str]) -> NDArray[np.int16]:
    """One row of limbs for each string."""
    joined = bytearray()
    for place, string in enumerate(strings):
        if not isinstance(string, str):
            raise InputError(
                f"Key {place} is of type {type(string).__name__}, not a string. Convert it with "
                "str(), in the same way on the client and on the server."
            )
        text = string.encode(errors="surrogatepass")
        joined += hashlib.blake2b(text, digest_size=2 * LIMBS, person=b"obliq keys 1").digest()
    return np.frombuffer(joined, "<i2").reshape(-1, LIMBS)


def require_few_enough(count: int, holder: str) -> None:
    if count > MAX_KEYS:
        raise InputError(
            f"{holder} has {count:,} keys, and the limit is {MAX_KEYS:,} (2^20). Drop some, or "
            "split them into several sets."
        )
