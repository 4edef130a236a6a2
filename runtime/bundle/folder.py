"""A compiled model as a folder.

The two parts are named by their content, and the manifest that points to them is replaced
last. So the folder holds either the old bundle or the new one, whenever a save is cut off.
"""

from __future__ import annotations

import fcntl
import hashlib
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import xxhash
from obliq.errors import InputError
from obliq.runtime.bundle.contents import Bundle, new_model_id
from obliq.runtime.bundle.private import decode_private, encode_private
from obliq.runtime.bundle.public import (
    FormatError,
    Versioned,
    decode_public,
    parse_json,
    version_of,
)
from obliq.runtime.bundle.upgrades import VERSION
from pydantic import TypeAdapter

MANIFEST = "obliq.json"
_DRAFT = ".obliq-draft"
_PART = re.compile(r"(public|private)-[0-9a-f]{16}\.bin")
_MAX_MANIFEST_BYTES = 1 << 16
# The public part's is its fingerprint. On the weights, SHA-256 would be much of a server's start.
_CHECKSUMS: dict[str, Callable[..., Any]] = {"public": hashlib.sha256, "private": xxhash.xxh3_128}


@dataclass(frozen=True)
class _Manifest(Versioned):
    public_sha256: str
    private_xxh128: str

    def digests(self) -> dict[str, str]:
        """By the kind of part, the public one first."""
        return {"public": self.public_sha256, "private": self.private_xxh128}


_MANIFEST = TypeAdapter(_Manifest)


def write_bundle(folder: Path, bundle: Bundle) -> None:
    public = bundle.public
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with _locked(folder, fcntl.LOCK_EX) as descriptor:
            try:
                manifest = _Manifest(
                    VERSION,
                    _write_part(folder, "public", [public], 0o666),
                    _write_part(folder, "private", list(encode_private(bundle)), 0o600),
                )
                _write_draft(folder, MANIFEST, [_MANIFEST.dump_json(manifest, indent=2)], 0o666)
                os.fsync(descriptor)
                (folder / _DRAFT).replace(folder / MANIFEST)
                os.fsync(descriptor)
            finally:
                _remove_unused(folder)
    except OSError as error:
        raise InputError(
            f"Cannot write {error.filename or folder}: {error.strerror}. Free some space or "
            "choose another folder; an earlier bundle there is intact."
        ) from error


def read_bundle(folder: Path) -> Bundle:
    (public_path, public_data), (private_path, private_data) = _read_parts(folder)
    with _reading(public_path):
        public = decode_public(public_data)
    with _reading(private_path):
        variants, model_id = decode_private(private_data, public.plans)
    return Bundle(
        variants,
        public.vocabulary,
        public.task,
        public.image,
        public.table,
        stored_public=public_data,
        model_id=model_id or new_model_id(),
        decoding=public.decoding,
    )


def verify_bundle(folder: Path) -> None:
    """Raises InputError unless the files match their checksums."""
    _read_parts(folder)


def _read_parts(folder: Path) -> list[tuple[Path, bytes]]:
    """Copy the files into memory. A mapped file would change when someone overwrites it."""
    parts = []
    with _reading(folder / MANIFEST), _locked(folder, fcntl.LOCK_SH):
        for kind, digest in _read_manifest(folder / MANIFEST).digests().items():
            path = folder / _file_name(kind, digest)
            with _reading(path):
                content = path.read_bytes()
                if _CHECKSUMS[kind](content).hexdigest() != digest:
                    raise FormatError(f"its checksum differs from that in {MANIFEST}")
            parts.append((path, content))
    return parts


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot read {path}: {error.strerror}. Give a folder that `obliq convert` or "
            "`Program.save` wrote, as the user who owns it."
        ) from error
    except FormatError as error:
        raise InputError(
            f"{path} is damaged: {error}. Copy the bundle again, or convert the model again."
        ) from error


@contextmanager
def _locked(folder: Path, mode: int) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        # Some network file systems have no locks; checksums still catch a clash there.
        with suppress(OSError):
            fcntl.flock(descriptor, mode)
        yield descriptor
    finally:
        os.close(descriptor)


def _file_name(kind: str, digest: str) -> str:
    return f"{kind}-{digest[:16]}.bin"


def _write_part(folder: Path, kind: str, pieces: Sequence[bytes | memoryview], mode: int) -> str:
    checksum = _CHECKSUMS[kind]()
    for piece in pieces:
        checksum.update(piece)
    digest: str = checksum.hexdigest()
    _write_draft(folder, f"{kind}-*.bin", pieces, mode)
    (folder / _DRAFT).replace(folder / _file_name(kind, digest))
    return digest


def _write_draft(folder: Path, name: str, pieces: Iterable[bytes | memoryview], mode: int) -> None:
    draft = folder / _DRAFT
    try:
        draft.unlink(missing_ok=True)
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            file.writelines(pieces)
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(folder / name)) from error


def _remove_unused(folder: Path) -> None:
    (folder / _DRAFT).unlink(missing_ok=True)
    try:
        digests = _read_manifest(folder / MANIFEST).digests()
    except FileNotFoundError:
        digests = {}
    except (FormatError, InputError):
        return  # Nothing tells which parts that manifest needs.
    used = {_file_name(kind, digest) for kind, digest in digests.items()}
    for path in folder.iterdir():
        if _PART.fullmatch(path.name) and path.name not in used:
            path.unlink()


def _read_manifest(path: Path) -> _Manifest:
    with path.open("rb") as file:
        text = file.read(_MAX_MANIFEST_BYTES)
    if not 1 <= (version := version_of(text)) <= VERSION:
        raise InputError(
            f"{path} has bundle format version {version}, and this obliq reads versions 1 to "
            f"{VERSION}. Upgrade obliq, or convert the model again."
        )
    manifest: _Manifest = parse_json(_MANIFEST, text)
    if not all(re.fullmatch("[0-9a-f]{32,64}", digest) for digest in manifest.digests().values()):
        raise FormatError("a checksum is malformed")
    return manifest
