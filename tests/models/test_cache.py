from contextlib import contextmanager

import obliq
import pytest
from obliq.compiler.settings import Settings
from obliq.models import cache
from support import tiny


@pytest.fixture
def compilations(tmp_path, monkeypatch):
    """Asks a new CachedModel for a bundle; returns its folder and whether it was compiled."""
    monkeypatch.chdir(tmp_path)
    tiny.save_text_model(tmp_path / "model")

    def ask(tokens=4, link="lan"):
        steps = []

        @contextmanager
        def step(description):
            steps.append(description)
            yield steps.append

        folder = cache.CachedModel("model", step, tmp_path / "cache").bundle(tokens, Settings(link))
        return folder, any(text.startswith("Compiling for") for text in steps)

    return ask


def test_each_bucket_and_link_is_compiled_once(compilations):
    asked = [(4, "lan"), (4, "lan"), (8, "lan"), (4, "wan"), (8, "lan")]
    assert [compilations(*key)[1] for key in asked] == [True, False, True, True, False]


def test_a_changed_compiler_compiles_again_and_old_bundles_go(compilations, monkeypatch):
    folders = []
    for digest in "abc":
        monkeypatch.setattr(cache, "compiler_digest", digest.__str__)
        folder, compiled = compilations()
        assert compiled
        folders.append(folder)
    assert [folder.exists() for folder in folders] == [False, True, True]


def test_a_damaged_cache_is_mended(compilations):
    folder, _ = compilations()
    next(folder.glob("private-*")).write_bytes(b"")
    (folder.parent / "vocabulary.json").write_text("{")
    assert compilations() == (folder, True)
    assert obliq.load(folder).labels == ("NO", "YES")
