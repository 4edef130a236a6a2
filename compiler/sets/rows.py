"""A key's row of texts, as the 12-bit entries that a set holds."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from obliq._kernels import sets

# In UTF-8, with one more byte for each text.
MAX_ROW_BYTES = 4096

# UTF-8 never has this byte, so any text survives, and zeros can pad a row.
_END = b"\xff"
# The plan shows the longest row's length, rounded up to a multiple of this.
_WIDTH_STEP = 12
_BITS = sets.ENTRY_BITS


def row_bytes(texts: Sequence[str]) -> bytes:
    return _END.join(map(str.encode, texts)) + _END


def row_texts(row: bytes) -> list[str]:
    """Raises UnicodeDecodeError for bytes that `row_bytes` did not give."""
    return [text.decode() for text in row.split(_END)[:-1]]


def to_entries(rows: Sequence[bytes]) -> NDArray[np.int16]:
    """Pad the rows to one length. Three bytes make two entries."""
    width = -(-max(map(len, rows)) // _WIDTH_STEP) * _WIDTH_STEP
    triples = np.array(rows, f"S{width}").view(np.uint8).reshape(len(rows), -1, 3).astype(np.int32)
    numbers = triples[..., 0] | triples[..., 1] << 8 | triples[..., 2] << 16
    pairs = np.stack([numbers % 2**_BITS, numbers >> _BITS], -1)
    return pairs.astype(np.int16).reshape(len(rows), -1)


def from_entries(entries: NDArray[Any]) -> NDArray[np.uint8]:
    """The padded bytes of each row. Only the low bits of an entry count."""
    low = entries.astype(np.int32) % 2**_BITS
    numbers = low[:, 0::2] | low[:, 1::2] << _BITS
    triples = np.stack([numbers, numbers >> 8, numbers >> 16], -1).astype(np.uint8)
    return triples.reshape(len(entries), 3 * numbers.shape[1])
