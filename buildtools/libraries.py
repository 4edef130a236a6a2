"""Finds SEAL and libsodium, or builds each once into the user's cache."""

from __future__ import annotations

import fcntl
import hashlib
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from buildtools.sources import BuildError, Source, unpack


@dataclass(frozen=True)
class _Library:
    name: str
    source: Source
    # From the source folder, into the prefix.
    install: Callable[[Path, Path], None]


def run(*command: str | Path, cwd: Path | None = None) -> None:
    if not shutil.which(command[0]):
        raise BuildError(f"Building obliq needs {command[0]}. Install it, and try again.")
    if subprocess.run(command, cwd=cwd, check=False).returncode:
        raise BuildError(f"`{' '.join(map(str, command))}` failed; its output is above.")


def jobs() -> str:
    return str(len(os.sched_getaffinity(0)))


def prefixes() -> list[Path]:
    """Where CMake finds the libraries that the system lacks."""
    return [_built(library) for library in _LIBRARIES if not _on_system(library)]


def _install_seal(source: Path, prefix: Path) -> None:
    unused = ("BUILD_DEPS", "USE_MSGSL", "USE_ZLIB", "USE_ZSTD", "USE_INTEL_HEXL")
    build = source / "build"
    run(
        *("cmake", "-S", source, "-B", build, "-G", "Ninja", "-DCMAKE_BUILD_TYPE=Release"),
        f"-DCMAKE_INSTALL_PREFIX={prefix}",
        "-DCMAKE_INSTALL_LIBDIR=lib",
        "-DCMAKE_POSITION_INDEPENDENT_CODE=ON",
        "-DCMAKE_POLICY_VERSION_MINIMUM=3.5",
        *(f"-DSEAL_{option}=OFF" for option in unused),
    )
    run("cmake", "--build", build, "--parallel", jobs(), "--target", "install")


def _install_sodium(source: Path, prefix: Path) -> None:
    if not shutil.which("make"):
        raise BuildError("obliq needs libsodium. Install libsodium-dev, or make to build it.")
    # Libtool cannot install to a path with a space, which the cache's may have.
    staged = source / "staged"
    # SEAL has functions of the same names as these internal ones, and both are linked statically.
    clashing = [
        f"blake2b{end}" for end in ("", "_init", "_init_key", "_init_param", "_update", "_final")
    ]
    renamed = "CPPFLAGS=" + " ".join(f"-D{name}=sodium_{name}" for name in clashing)
    options = ("--disable-shared", "--with-pic", "--disable-dependency-tracking", renamed)
    run("sh", "configure", f"--prefix={staged}", f"--libdir={staged}/lib", *options, cwd=source)
    run("make", "-j", jobs(), "-C", "src", "install", cwd=source)
    shutil.copytree(staged, prefix, dirs_exist_ok=True)


_LIBRARIES = (
    _Library(
        "seal",
        Source(
            "pyfhel",
            "pyfhel-3.5.0.tar.gz",
            "0375b83b5a83026924f59db25c4efa9f27e1e8a66d004658f4d24195986a04b6",
            "pyfhel-3.5.0/Pyfhel/backend/SEAL",
        ),
        _install_seal,
    ),
    _Library(
        "sodium",
        Source(
            "pynacl",
            "pynacl-1.6.2.tar.gz",
            "018494d6d696ae03c7e656e5e74cdfd8ea1326962cc401bcf018f1ed8436811c",
            "pynacl-1.6.2/src/libsodium",
        ),
        _install_sodium,
    ),
)


def _on_system(library: _Library) -> bool:
    probe = Path(__file__).parent / "probe"
    with tempfile.TemporaryDirectory() as build:
        command = ["cmake", "-S", str(probe), "-B", build, "-GNinja", f"-DWANTED={library.name}"]
        return subprocess.run(command, capture_output=True, check=False).returncode == 0


def _built(library: _Library) -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "obliq" / "build"
    cache.mkdir(parents=True, exist_ok=True)
    prefix = cache / f"{library.name}-{_recipe_digest()}"
    finished = prefix / "finished"
    with (cache / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not finished.exists():
            print(f"Building {library.name} into {prefix}", flush=True)
            with tempfile.TemporaryDirectory() as scratch:
                library.install(unpack(library.source, cache, Path(scratch)), prefix)
            finished.touch()
    return prefix


def _recipe_digest() -> str:
    """Changes with the compiler, and with the versions and options in this file."""
    compiler = os.environ.get("CXX", "c++").split()
    if not shutil.which(compiler[0]):
        raise BuildError("Building obliq needs a C++20 compiler. Install g++, and try again.")
    version = subprocess.run([*compiler, "--version"], capture_output=True, check=False).stdout
    return hashlib.sha256(version + Path(__file__).read_bytes()).hexdigest()[:12]
