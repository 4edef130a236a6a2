"""The server's part of a bundle as a file: an index, and then the arrays."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from obliq.plan import Plan
from obliq.plan.accuracy import Accuracy
from obliq.plan.variant import Variant
from obliq.runtime.bundle.contents import MODEL_ID_BYTES, Bundle
from obliq.runtime.bundle.public import FormatError, parse_json
from pydantic import Field, TypeAdapter

_LENGTH_BYTES = 8
_ALIGNMENT = 64
_MAX_INDEX_BYTES = 16 << 20


@dataclass(frozen=True)
class _Array:
    dtype: Literal["<i2", "<i8"]
    shape: tuple[int, ...]
    # From the end of the index.
    offset: int


@dataclass(frozen=True)
class _Entry:
    weights: tuple[_Array, ...]
    error: dict[str, float]
    accuracy: Accuracy | None = None
    revision: str | None = None
    # The same in each entry. An earlier bundle has none.
    model_id: Annotated[str, Field(pattern=f"^[0-9a-f]{{{2 * MODEL_ID_BYTES}}}$")] | None = None


_INDEX = TypeAdapter(list[_Entry], config={"ser_json_inf_nan": "constants"})


def encode_private(bundle: Bundle) -> Iterator[bytes | memoryview]:
    """The file's content, in pieces. An array that several variants have is stored once."""
    offsets: dict[bytes, int] = {}
    # By each array's identity, so that one in many variants is hashed once.
    digests: dict[int, bytes] = {}
    stored: list[memoryview] = []
    entries = []
    end = 0
    for variant in bundle.variants:
        arrays = []
        for weight in variant.weights:
            content = np.ascontiguousarray(weight).reshape(-1).view(np.uint8).data
            if id(weight) not in digests:
                digests[id(weight)] = hashlib.sha256(content).digest()
            digest = digests[id(weight)]
            if digest not in offsets:
                offsets[digest] = end
                stored.append(content)
                end += len(content) + -len(content) % _ALIGNMENT
            dtype: Literal["<i2", "<i8"] = "<i2" if weight.dtype == np.int16 else "<i8"
            arrays.append(_Array(dtype, weight.shape, offsets[digest]))
        error = {name: float(value) for name, value in variant.error.items()}
        entries.append(
            _Entry(tuple(arrays), error, variant.accuracy, variant.revision, bundle.model_id)
        )
    index = _INDEX.dump_json(entries)
    index += b" " * (-(_LENGTH_BYTES + len(index)) % _ALIGNMENT)
    yield len(index).to_bytes(_LENGTH_BYTES, "little") + index
    for content in stored:
        yield content
        yield bytes(-len(content) % _ALIGNMENT)


def decode_private(data: bytes, plans: Sequence[Plan]) -> tuple[list[Variant], str | None]:
    """Variants whose weights are read-only views of `data`, and the model's id."""
    length = int.from_bytes(data[:_LENGTH_BYTES], "little")
    start = _LENGTH_BYTES + length
    if length > _MAX_INDEX_BYTES or start > len(data) or start % _ALIGNMENT:
        raise FormatError("its index has an impossible length")
    entries: list[_Entry] = parse_json(_INDEX, data[_LENGTH_BYTES:start])
    if len(entries) != len(plans):
        raise FormatError("it belongs to another plan")
    variants = []
    for plan, entry in zip(plans, entries, strict=True):
        weights = [_view(data, start, array) for array in entry.weights]
        variants.append(Variant(plan, weights, entry.error, entry.accuracy, entry.revision))
    return variants, entries[0].model_id


def _view(data: bytes, start: int, array: _Array) -> NDArray[Any]:
    if min((array.offset, *array.shape)) < 0 or array.offset % _ALIGNMENT:
        raise FormatError("an array has an impossible shape or place")
    try:
        flat = np.frombuffer(data, array.dtype, math.prod(array.shape), start + array.offset)
        return flat.reshape(array.shape)
    except (ValueError, OverflowError) as error:
        raise FormatError("an array lies outside the file") from error
