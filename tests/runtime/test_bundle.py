import errno
import json
import os
import shutil

import numpy as np
import obliq
import pytest
from obliq.runtime.bundle.contents import Bundle
from obliq.runtime.bundle.folder import MANIFEST, read_bundle, write_bundle
from support import tiny

FILES = [MANIFEST, "public-*", "private-*"]


@pytest.fixture
def folder(mlp_bundle, tmp_path):
    return shutil.copytree(mlp_bundle, tmp_path / "bundle")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_what_is_saved_is_loaded(tmp_path):
    program = tiny.compile_mlp()
    program.save(tmp_path / "new" / "folder")
    loaded = obliq.load(tmp_path / "new" / "folder")
    assert loaded.report() == program.report()
    for saved, original in zip(loaded.weights, program.weights, strict=True):
        np.testing.assert_array_equal(saved, original, strict=True)
        assert not saved.flags.owndata


def test_only_the_owner_reads_the_weights(folder):
    (private,) = folder.glob("private-*")
    assert private.stat().st_mode & 0o777 == 0o600


def test_equal_weights_are_stored_once(mlp_program, tmp_path):
    variant = mlp_program.bundle.variants[0]
    write_bundle(tmp_path, Bundle([variant, variant]))
    first, second = read_bundle(tmp_path).variants
    assert [w.ctypes.data for w in first.weights] == [w.ctypes.data for w in second.weights]


@pytest.mark.parametrize("pattern", FILES)
@pytest.mark.parametrize("damage", ["empty", "cut", "flipped", "missing"])
def test_a_damaged_file_is_named(folder, pattern, damage):
    (path,) = folder.glob(pattern)
    data = bytearray(path.read_bytes())
    data[-10] ^= 1
    path.write_bytes({"cut": data[: len(data) // 2], "flipped": data}.get(damage, b""))
    if damage == "missing":
        path.unlink()
    with pytest.raises(obliq.InputError, match=path.name):
        obliq.load(folder)


def test_a_later_format_asks_for_an_upgrade(folder):
    (folder / MANIFEST).write_text(json.dumps({"version": 5}))
    with pytest.raises(obliq.InputError, match=r"version 5.*Upgrade"):
        obliq.load(folder)


def test_a_manifest_cannot_point_outside_the_folder(folder):
    manifest = json.loads((folder / MANIFEST).read_text()) | {"public_sha256": "/../../x"}
    (folder / MANIFEST).write_text(json.dumps(manifest))
    with pytest.raises(obliq.InputError, match="checksum is malformed"):
        obliq.load(folder)


@pytest.mark.parametrize("failing_write", range(4))
def test_a_full_disk_leaves_the_earlier_bundle(folder, monkeypatch, failing_write):
    before, other = contents(folder), tiny.compile_mlp(scale=8)
    writes = iter(range(10))

    def fsync(descriptor):
        if next(writes) == failing_write:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(obliq.InputError, match=f"{folder}.*No space left"):
        other.save(folder)
    assert contents(folder) == before


def test_saving_again_replaces_only_the_bundle(folder):
    (folder / "notes.txt").write_text("mine")
    earlier, x = obliq.load(folder), tiny.rows()
    tiny.compile_mlp(scale=-1).save(folder)
    assert len(contents(folder)) == 4
    assert contents(folder)["notes.txt"] == b"mine"
    assert tiny.is_right(-obliq.load(folder).simulate(x).outputs["y"], x)
    assert tiny.is_right(earlier.simulate(x).outputs["y"], x)


@pytest.mark.parametrize("kept", [1, 0], ids=["overwritten", "truncated"])
def test_a_loaded_program_keeps_its_weights_when_the_file_changes(folder, kept):
    program, x = obliq.load(folder), tiny.rows()
    (private,) = folder.glob("private-*")
    private.write_bytes(bytes(kept * private.stat().st_size))
    assert tiny.is_right(program.run(x).outputs["y"], x)
