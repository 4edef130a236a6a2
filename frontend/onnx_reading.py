"""Reads an ONNX file, with its external weights, and brings an old one to a supported opset."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

import onnx
import onnx.version_converter
from google.protobuf.message import DecodeError
from obliq.converters.functions import subgraphs
from obliq.converters.scope import OLDEST_OPSET
from obliq.converters.split_model import SplitModel, is_external, split_model
from obliq.converters.tensors import check_weight_size
from obliq.errors import InputError, UnsupportedModelError
from obliq.formatting import printable
from obliq.runtime.machine import usable_memory

# Protobuf parses no more. The weights of a larger model are in other files.
_MAX_PROTO_BYTES = 2**31
# That of a complex128.
_WIDEST_ENTRY_BYTES = 16

_FOREIGN_FILES = {
    b"PK\x03\x04": "a zip archive, such as a torch checkpoint; load the module and use obliq.wrap",
    b"\x80": "a pickle; load the model and use obliq.wrap, or export it to ONNX",
    b"\x89HDF": "an HDF5 file; export the model to ONNX",
    b"version https://git-lfs": "a Git LFS pointer; fetch the real file with `git lfs pull`",
}


def read_model(path: Path) -> onnx.ModelProto:
    """Reads this one file, and no external data."""
    try:
        if not path.is_file():
            raise InputError(f"There is no file {path}. Give the path of an ONNX file.")
        if (size := path.stat().st_size) >= _MAX_PROTO_BYTES:
            raise InputError(
                f"{path} holds {size / 2**30:.1f} GiB, and an ONNX file holds less than 2. Give "
                "the model's own file, with its weights beside it as external data."
            )
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error
    if not content:
        raise InputError(f"{path} is empty. Export or download the model again.")
    for magic, what in _FOREIGN_FILES.items():
        if content.startswith(magic):
            raise InputError(f"{path} is not an ONNX file. It is {what}.")
    try:
        model = onnx.load_model_from_string(content)
    except DecodeError:
        model = onnx.ModelProto()
    if not model.graph.output or not model.opset_import:
        # A model starts with field 1, its IR version.
        what = "truncated or damaged" if content.startswith(b"\x08") else "not an ONNX file"
        raise InputError(f"{path} is {what}. Export or download the model again.")
    return model


def read_with_weights(path: Path) -> SplitModel:
    proto = read_model(path)
    external = external_tensors(proto)
    for tensor in external:
        check_weight_size(tensor.name, tensor.dims)
    try:
        _check_memory(path, sum(length for *_, length in map(partial(_span, path), external)))
        model = split_model(proto, partial(_external_data, path))
        for tensor in external_tensors(model.proto):
            if model.held_apart(tensor) is None:
                tensor.raw_data = _external_data(path, tensor)
                tensor.data_location = onnx.TensorProto.DEFAULT
                del tensor.external_data[:]
    except (OSError, ValueError) as error:
        raise InputError(
            f"The weights of {path} are in another file, which cannot be read: {error} "
            "Put a whole copy of that file beside the model."
        ) from error
    return model


def external_tensors(model: onnx.ModelProto) -> list[onnx.TensorProto]:
    in_functions = (x for function in model.functions for x in _tensors_in(function.node))
    return list(filter(is_external, [*_tensors_of(model.graph), *in_functions]))


def at_supported_opset(model: onnx.ModelProto) -> onnx.ModelProto:
    versions = [entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")]
    if min(versions, default=OLDEST_OPSET) >= OLDEST_OPSET:
        return model
    try:
        return onnx.version_converter.convert_version(model, OLDEST_OPSET)
    except Exception as error:  # Its errors have no common base.
        raise UnsupportedModelError(
            f"The model uses opset {min(versions)}, and onnx cannot lift it to {OLDEST_OPSET}: "
            f"{printable(str(error))} Export it at a later opset."
        ) from error


def _span(model: Path, tensor: onnx.TensorProto) -> tuple[Path, int, int]:
    """The file with the tensor's data, and the data's start and length."""
    place = onnx.external_data_helper.ExternalDataInfo(tensor)
    file, start = _file_beside(model, place.location), place.offset or 0
    length = file.stat().st_size - start if place.length is None else place.length
    if not 0 <= start <= start + length <= file.stat().st_size:
        raise ValueError(f"{place.location!r} is cut short.")
    if length > _WIDEST_ENTRY_BYTES * math.prod(tensor.dims):
        raise ValueError(f"{place.location!r} has too much data for {tensor.name!r}.")
    return file, start, length


def _external_data(model: Path, tensor: onnx.TensorProto) -> bytes:
    file, start, length = _span(model, tensor)
    with file.open("rb") as data:
        data.seek(start)
        return data.read(length)


def _file_beside(model: Path, location: str) -> Path:
    """A foreign model must not make weights of any file on this machine.

    So a link may lead only to the model's own folder, or to the blobs of Hugging Face's cache.
    """
    file = Path(os.path.realpath(model.parent / location, strict=True))
    folders = model.parent.resolve(), model.resolve().parent
    is_inside = not Path(location).is_absolute() and ".." not in Path(location).parts
    is_near = any(map(file.is_relative_to, folders)) or "blobs" in file.parts[-3:-1]
    if not (is_inside and is_near and file.is_file()):
        raise ValueError(f"{location!r} is no file within the model's folder.")
    return file


def _tensors_of(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    yield from graph.initializer
    yield from (
        part for sparse in graph.sparse_initializer for part in (sparse.values, sparse.indices)
    )
    yield from _tensors_in(graph.node)


def _tensors_in(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.TensorProto]:
    for node in nodes:
        yield from (attribute.t for attribute in node.attribute if attribute.HasField("t"))
        yield from (tensor for graph in subgraphs([node]) for tensor in _tensors_of(graph))


def _check_memory(path: Path, size: int) -> None:
    if size > (memory := usable_memory()):
        raise UnsupportedModelError(
            f"{path} has {size / 2**30:.1f} GiB of weights, and this process may use "
            f"{memory / 2**30:.1f} GiB of memory. Compile it on a larger machine."
        )
