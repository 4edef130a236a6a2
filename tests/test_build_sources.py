import importlib
import os
from pathlib import Path

import pytest

OWN = "https://packages.example/simple"


@pytest.fixture
def sources(monkeypatch, tmp_path):
    """The build's module, with no setting but those of an empty pip.conf."""
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    monkeypatch.syspath_prepend(Path(__file__).parents[1])
    return importlib.import_module("buildtools.sources")


@pytest.mark.parametrize(
    ("name", "value"),
    [("PIP_INDEX_URL", OWN), ("UV_INDEX_URL", OWN), ("UV_DEFAULT_INDEX", f"own={OWN}")],
)
def test_an_index_in_the_environment(sources, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    assert sources.package_index() == OWN


@pytest.mark.parametrize("key", ["index-url", "index_url"])
def test_an_index_in_pips_file(sources, tmp_path, key):
    (tmp_path / "pip.conf").write_text(f"[install]\n{key} = {OWN}\n")
    assert sources.package_index() == OWN


def test_without_an_index_only_local_folders_are_read(sources, monkeypatch, tmp_path):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    source, cache = sources.Source("a", "a.tar.gz", "0" * 64, "a"), tmp_path / "cache"
    cache.mkdir()
    with pytest.raises(sources.BuildError, match="allow no package index"):
        sources.unpack(source, cache, tmp_path)
    (tmp_path / "a.tar.gz").write_text("something else")
    with pytest.raises(sources.BuildError, match="wrong checksum"):
        sources.unpack(source, cache, tmp_path)
