"""The public part of a model as bytes, the same in a bundle and on the wire.

A client gets these bytes from the server, so the parser trusts nothing in them.
"""

from __future__ import annotations

import hashlib
import json
import math
import time
import zlib
from dataclasses import dataclass, fields
from typing import Any

from obliq import _kernels
from obliq.errors import UnsupportedModelError
from obliq.plan import InputSpec, OutputSpec, Plan
from obliq.plan.decoding import Decoding
from obliq.plan.decoding import fault_of as fault_of_decoding
from obliq.plan.table import Table
from obliq.runtime.bundle.upgrades import VERSION, upgraded
from obliq.runtime.image import PIXELS, ImageSettings
from obliq.runtime.tables.validation import fault_of
from obliq.runtime.task import Task
from obliq.runtime.text import Vocabulary
from pydantic import TypeAdapter, ValidationError
from pydantic_core import from_json, to_json

# Of the JSON, and so also of its compressed form.
MAX_BYTES = 64 << 20
# For a peer's plans. Those of DistilBERT take a hundredth of this.
CHECK_SECONDS = 10.0
_MAX_RANK = 32
_MAX_FRACTION = 1000
_DTYPES = {"bool", "bfloat16", "float16", "float32", "float64"} | {
    f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}


class FormatError(ValueError):
    """Bytes that are not what they should be. The caller knows whose they are."""


@dataclass(frozen=True)
class PublicPart:
    # One for each set of input shapes.
    plans: tuple[Plan, ...]
    vocabulary: Vocabulary | None
    task: Task | None = None
    image: ImageSettings | None = None
    table: Table | None = None
    decoding: Decoding | None = None
    version: int = VERSION


@dataclass(frozen=True)
class Versioned:
    """What every version of a file has."""

    version: int


_SCHEMA = TypeAdapter(PublicPart)
_VERSIONED = TypeAdapter(Versioned)


def encode_public(public: PublicPart) -> bytes:
    text = json.dumps(public, default=_to_json, separators=(",", ":"), allow_nan=False).encode()
    if len(text) > MAX_BYTES:
        raise UnsupportedModelError(
            f"The plan takes {len(text) >> 20} MiB, and the limit is {MAX_BYTES >> 20} MiB. "
            "Compile for smaller shapes or fewer length buckets."
        )
    return zlib.compress(text)


def decode_public(data: bytes, seconds: float = math.inf) -> PublicPart:
    """Raises FormatError unless the kernels accept every plan, in `seconds` of processor time."""
    inflater = zlib.decompressobj()
    try:
        text = inflater.decompress(data, MAX_BYTES)
    except zlib.error as error:
        raise FormatError(f"it cannot be decompressed ({error})") from error
    if not inflater.eof or inflater.unused_data:
        raise FormatError(f"it is cut, padded, or larger than {MAX_BYTES >> 20} MiB")
    public: PublicPart = parse_json(_SCHEMA, _in_present_format(text))
    names = {tuple(spec.name for spec in plan.inputs) for plan in public.plans}
    if len(names) != 1 and not public.decoding:
        raise FormatError("it holds no plan, or plans with different inputs")
    if public.vocabulary and not 0 <= public.vocabulary.pad_id < 2**31:
        raise FormatError("its padding token is out of range")
    if public.vocabulary and not 0 < (public.vocabulary.tokens_read or 1) < 2**31:
        raise FormatError("its limit on tokens is out of range")
    _check_task(public)
    deadline = time.thread_time() + seconds
    for plan in public.plans:
        _check_plan(plan, deadline - time.thread_time())
    if public.table and (fault := fault_of(public.table, public.plans)):
        raise FormatError(fault)
    if public.decoding and (fault := fault_of_decoding(public.decoding, public.plans)):
        raise FormatError(fault)
    return public


def fingerprint(data: bytes) -> str:
    """Names an encoded public part: its plans, and its tokenizer or image settings."""
    return hashlib.sha256(data).hexdigest()


def parse_json(schema: TypeAdapter[Any], text: bytes) -> Any:
    try:
        return schema.validate_json(text, strict=True)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        place = ".".join(map(str, first["loc"]))
        raise FormatError(f"{first['msg']} at {place[:100]!r}" if place else first["msg"]) from None


def version_of(text: bytes) -> int:
    version: int = parse_json(_VERSIONED, text).version
    return version


def _in_present_format(text: bytes) -> bytes:
    version = version_of(text)
    if not 1 <= version <= VERSION:
        raise FormatError(f"it has format version {version}, not 1 to {VERSION}; upgrade obliq")
    try:
        return text if version == VERSION else to_json(upgraded(from_json(text)))
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        raise FormatError(f"it does not have the fields of format version {version}") from error


def _to_json(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    return {field.name: getattr(value, field.name) for field in fields(value)}


def _check_task(public: PublicPart) -> None:
    if image := public.image:
        inputs = [[(spec.name, spec.shape) for spec in plan.inputs] for plan in public.plans]
        if not image.is_possible or inputs != [[(PIXELS, image.shape)]]:
            raise FormatError("its image settings are out of range, or do not fit its plan")
        is_fit = public.task in ("image-classification", "embedding") and not public.vocabulary
    elif public.vocabulary:
        is_fit = public.task != "image-classification"
    else:
        is_fit = public.task is None
    is_fit &= (public.task == "text-generation") == (public.decoding is not None)
    if not is_fit or (public.table and (image or public.vocabulary)):
        raise FormatError("its task does not fit its tokenizer or its image settings")


def _check_plan(plan: Plan, seconds: float) -> None:
    if seconds <= 0:
        raise FormatError("it takes too long to check")
    try:
        schedule = plan.check_within(seconds)
    except _kernels.PlanError as error:
        raise FormatError(str(error)) from error
    except (TypeError, OverflowError) as error:
        raise FormatError("a number in the plan is out of range") from error
    if not all(0 <= instruction.layer < len(plan.layers) for instruction in plan.instructions):
        raise FormatError("an instruction belongs to no layer")
    for specs in (plan.inputs, plan.outputs):
        if len({spec.name for spec in specs}) != len(specs):
            raise FormatError("two tensors have one name")
    if [_size(spec) for spec in plan.inputs] != schedule.input_sizes:
        raise FormatError("the inputs do not fit the instructions")
    batch = plan.inputs[0].shape[:1] if plan.rowwise and plan.inputs else ()
    verdicts = [[size] * plan.has_range_bit for size in (1, *batch)]
    if all([*map(_size, plan.outputs), *own] != schedule.output_sizes for own in verdicts):
        raise FormatError("the outputs do not fit the instructions")
    for spec in plan.inputs:
        limit = 2.0 ** (63 - max(spec.fraction, -900))
        if not -limit <= spec.low <= spec.high <= limit:
            raise FormatError(f"input {spec.name!r} has an impossible range")
        axes = spec.least.axes if spec.least else ()
        if len(set(axes)) < len(axes) or not all(0 <= axis < len(spec.shape) for axis in axes):
            raise FormatError(f"input {spec.name!r} has a least size over axes that it lacks")
    batch_axes = {spec.shape[:1] for spec in plan.inputs} | {s.shape[:1] for s in plan.outputs}
    if plan.rowwise and (len(batch_axes) != 1 or batch_axes & {(), (0,)}):
        raise FormatError("the inputs and outputs share no batch axis")


def _size(spec: InputSpec | OutputSpec) -> int:
    if (
        spec.dtype not in _DTYPES
        or abs(spec.fraction) > _MAX_FRACTION
        or len(spec.shape) > _MAX_RANK
        or not all(0 <= length < 2**31 for length in spec.shape)
    ):
        raise FormatError(f"{spec.name!r} has an impossible type or shape")
    if spec.scales and not (
        "float" in spec.dtype
        and spec.scales.axis >= 0
        and spec.shape[spec.scales.axis :][:1] == (len(spec.scales.exponents),)
        and all(abs(exponent) <= _MAX_FRACTION for exponent in spec.scales.exponents)
    ):
        raise FormatError(f"{spec.name!r} has impossible column scales")
    return math.prod(spec.shape)
