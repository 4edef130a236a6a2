"""Fetches library sources from inside source packages on the user's Python package index."""

from __future__ import annotations

import configparser
import hashlib
import itertools
import os
import re
import shutil
import sys
import tarfile
from dataclasses import dataclass
from pathlib import Path


class BuildError(Exception):
    """The message names the cause and the cure."""


@dataclass(frozen=True)
class Source:
    project: str
    archive: str
    sha256: str
    # The library's folder inside the archive.
    folder: str


def unpack(source: Source, cache: Path, target: Path) -> Path:
    """Unpack the library under `target`, and return its folder."""
    archive = cache / source.archive
    if not archive.exists():
        _download(source, archive)
    if hashlib.sha256(archive.read_bytes()).hexdigest() != source.sha256:
        archive.unlink()
        raise BuildError(f"{archive} had the wrong checksum and was removed. Install again.")
    with tarfile.open(archive) as tar:
        members = [member for member in tar if member.name.startswith(f"{source.folder}/")]
        tar.extractall(target, members, filter="data")
    return target / source.folder


def _download(source: Source, archive: Path) -> None:
    for folder in (
        (_pip_setting("find-links") or os.environ.get("UV_FIND_LINKS", ""))
        .replace(",", " ")
        .split()
    ):
        if (copy := Path(folder.removeprefix("file://"), source.archive)).is_file():
            shutil.copyfile(copy, archive)
            return
    if (index_url := package_index()) is None:
        raise BuildError(
            f"Your settings allow no package index, and the build needs {source.archive}. Put that "
            f"file in {archive.parent} or in a folder of find-links, and install again."
        )
    import pypi_simple

    try:
        with pypi_simple.PyPISimple(index_url or pypi_simple.PYPI_SIMPLE_ENDPOINT) as index:
            index.s.verify = _pip_setting("cert") or True
            packages = index.get_project_page(source.project, timeout=120).packages
            package = {package.filename: package for package in packages}[source.archive]
            # The caller checks the pinned checksum, which the index's own could not replace.
            index.download_package(package, archive, verify=False, timeout=120)
    except (OSError, KeyError, pypi_simple.NoSuchProjectError) as error:
        raise BuildError(
            f"Cannot fetch {source.archive} from the package index ({type(error).__name__}). "
            f"Put that file in {archive.parent}, and install again."
        ) from error


def package_index() -> str | None:
    """The user's own index: empty for the public one, and None where they allow none."""
    switches = _pip_setting("no-index"), *map(os.environ.get, ("UV_NO_INDEX", "UV_OFFLINE"))
    if any(str(value).lower() in ("1", "true", "yes", "on") for value in switches):
        return None
    for name in ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_INDEX"):
        if entries := os.environ.get(name, "").split():
            return re.sub(r"^[\w.-]+=", "", entries[0])  # uv lets an index have a name.
    return _pip_setting("index-url") or ""


def _pip_setting(name: str) -> str | None:
    """pip's own setting. An isolated build cannot ask pip for it."""
    if value := os.environ.get("PIP_" + name.upper().replace("-", "_")):
        return value
    user = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    folders = [Path("/etc/xdg/pip"), Path("/etc"), Path.home() / ".pip", user / "pip"]
    files = [folder / "pip.conf" for folder in (*folders, Path(sys.prefix))]
    settings = configparser.RawConfigParser(strict=False)
    settings.read([*files, os.environ.get("PIP_CONFIG_FILE", os.devnull)])
    places = itertools.product(("install", "global"), (name, name.replace("-", "_")))
    return next(filter(None, (settings.get(*place, fallback=None) for place in places)), None)
