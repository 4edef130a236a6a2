"""Lookups by hashed key, in the clear."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray


def rows_by_key(keys: NDArray[Any], table: NDArray[Any], hashes: NDArray[Any]) -> NDArray[Any]:
    places = {key.tobytes(): place for place, key in enumerate(keys)}
    rows = np.zeros((*hashes.shape[:-1], table.shape[1]), table.dtype)
    for index in np.ndindex(hashes.shape[:-1]):
        if (place := places.get(hashes[index].tobytes())) is not None:
            rows[index] = table[place]
    return rows
