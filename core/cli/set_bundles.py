"""An encoded set as a bundle: to serve it, to save it, and to change a saved one."""

from __future__ import annotations

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from obliq.cli.set_files import LabelFile, read_keys
from obliq.cli.terminal import say
from obliq.compiler.sets.answers import is_of_a_set, names_in
from obliq.compiler.sets.encoding import EncodedSet, Progress, encode, update
from obliq.compiler.sets.layout import SetLayout
from obliq.compiler.sets.members import Members, TwoRowsError, gather
from obliq.compiler.sets.plans import all_plans
from obliq.errors import InputError
from obliq.formatting import format_list
from obliq.hashing import LIMBS
from obliq.plan import Link, Weights
from obliq.plan import instructions as ops
from obliq.plan.variant import Variant
from obliq.runtime.bundle.contents import Bundle
from obliq.runtime.bundle.folder import read_bundle, write_bundle
from obliq.runtime.server.telemetry import log
from obliq.runtime.tables.cells import shown

_LOCK = ".obliq-update"


def encode_file(file: Path, *, labels: bool, progress: Progress = lambda _: None) -> EncodedSet:
    if not labels:
        return encode(read_keys(file), (), progress)
    table = LabelFile(file)
    return encode(table.members(), table.names, progress)


def bundle_to_serve(source: Path, link: Link, *, labels: bool, count_only: bool) -> Bundle:
    """From a set's file, or from its folder. The keys themselves are not needed to answer."""
    if labels and count_only:
        raise InputError("--count gives no rows, so it cannot go with --labels. Drop one of them.")
    saved = read_bundle(source) if source.is_dir() else None
    encoded = _set_in(saved, source) if saved else encode_file(source, labels=labels)
    if labels and not encoded.names:
        raise InputError(f"{source} has no labels. Make it with `obliq psi encode --labels`.")
    if encoded.names and not count_only:
        log("public_columns", names=encoded.names)
    variants = _variants(encoded, link, count_only=count_only)
    return Bundle(variants, model_id=saved.model_id) if saved else Bundle(variants)


def save_set(folder: Path, encoded: EncodedSet) -> None:
    """The first variant also holds the keys and the rows, from which an update solves."""
    first, *others = _variants(encoded, "lan", count_only=False)
    weights: Weights = [encoded.table, encoded.members.keys, encoded.members.rows]
    write_bundle(folder, Bundle([replace(first, weights=weights), *others]))


def load_set(folder: Path) -> EncodedSet:
    return _set_in(read_bundle(folder), folder)


def update_folder(folder: Path, add: Path | None, remove: Path | None, progress: Progress) -> None:
    """Removal comes first, so a key in both files gets its new row."""
    with _one_update_at_a_time(folder):
        old = load_set(folder)
        unwanted = read_keys(remove).keys if remove else np.zeros((0, LIMBS), np.int16)
        kept = old.members.without(unwanted)
        members, wanted = _with_file(kept, old.names, add) if add else (kept, unwanted[:0])
        new, share = update(old, members, np.concatenate([unwanted, wanted]), progress)
        save_set(folder, new)
    say(
        f"Removed {len(old.members) - len(kept):,} keys and added {len(members) - len(kept):,}, "
        f"which leaves {len(members):,}. Encoded {share:.2%} of the set again."
    )


def _with_file(
    kept: Members, names: tuple[str, ...], file: Path
) -> tuple[Members, NDArray[np.int16]]:
    """Return all members, and the file's keys."""
    table = LabelFile(file) if names else None
    if table and table.names != names:
        raise InputError(
            f"{file} has the columns {format_list(table.names)}, and the set has "
            f"{format_list(names)}. Give it the same header."
        )
    added = table.members() if table else read_keys(file)
    try:
        return gather([kept, added], f"With {file}, the set"), added.keys
    except TwoRowsError as error:
        assert table
        line, key, _ = next(table.rows_with(error.key))
        raise InputError(
            f"The key {shown(key)} in line {line} of {file} is in the set already, with a "
            "different row. To replace that row, also list the key in the file for --remove."
        ) from None


def _variants(encoded: EncodedSet, link: Link, *, count_only: bool) -> list[Variant]:
    plans = all_plans(encoded.layout, encoded.names, link, count_only=count_only)
    return [Variant(plan, [encoded.table], {}) for plan in plans]


def _set_in(bundle: Bundle, folder: Path) -> EncodedSet:
    first = bundle.variants[0]
    lookups = [x.attributes for x in first.plan.instructions if x.op == ops.SetLookup.name]
    if is_of_a_set(first.plan) and lookups and len(first.weights) == 3:
        layout = SetLayout(*(np.ravel(lookups[0][x.name]).item() for x in fields(SetLayout)))
        table, keys, rows = (np.asarray(weight, np.int16) for weight in first.weights)
        shapes = table.shape, keys.shape[1:], rows.shape
        if shapes == ((layout.kernel.size,), (LIMBS,), (*keys.shape[:1], layout.columns)):
            return EncodedSet(Members(keys, rows), names_in(bundle.plans), layout, table)
    raise InputError(
        f"{folder} holds a model, not a set. Use `obliq serve`, or a folder from `psi encode`."
    )


@contextmanager
def _one_update_at_a_time(folder: Path) -> Iterator[None]:
    """Of two updates that read the same bundle, the later would undo the earlier."""
    if not folder.is_dir():
        raise InputError(f"{folder} is no folder. Give one that `obliq psi encode` wrote.")
    with (folder / _LOCK).open("ab") as lock:
        # Some network file systems have no locks.
        with suppress(OSError):
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield
