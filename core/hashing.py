"""`obliq.hash_keys`."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any

import numpy as np
from obliq.compiler.keys import LIMBS, digests
from obliq.errors import InputError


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
