"""Builds a manylinux wheel for each Python that is named, and prints their paths.

python -m buildtools.wheel [PYTHON]... [-o FOLDER]
"""

from __future__ import annotations

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

from buildtools.sources import BuildError

_ROOT = Path(__file__).resolve().parent.parent
_TOOLS = ("auditwheel>=6.3", "patchelf>=0.14.5")


class _Workshop:
    """A temporary environment with the tools, so that the caller's needs none of them."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._bin = folder / "tools" / "bin"
        venv.create(self._bin.parent, with_pip=True, symlinks=True)
        self._run("pip", "install", "--quiet", "--no-compile", *_TOOLS)

    def build(self, python: str, output: Path) -> Path:
        # setuptools would pack the files that an earlier build left here, deleted ones too.
        for stale in (*_ROOT.glob("build/lib.*"), *_ROOT.glob("build/bdist.*")):
            shutil.rmtree(stale)
        plain, repaired = (Path(tempfile.mkdtemp(dir=self._folder)) for _ in range(2))
        self._run("pip", "--python", python, "wheel", "--no-deps", "--wheel-dir", plain, _ROOT)
        # This copies OpenSSL into the wheel, and names the oldest glibc that the wheel runs on.
        self._run("auditwheel", "repair", "--wheel-dir", repaired, *plain.iterdir())
        (wheel,) = repaired.iterdir()
        output.mkdir(parents=True, exist_ok=True)
        return Path(shutil.move(wheel, output / wheel.name))

    def _run(self, tool: str, *arguments: str | Path) -> None:
        environment = os.environ | {"PATH": os.pathsep.join([str(self._bin), *os.get_exec_path()])}
        command = [self._bin / tool, *arguments]
        if subprocess.run(command, env=environment, stdout=sys.stderr, check=False).returncode:
            raise BuildError(f"`{' '.join(map(str, command))}` failed; its output is above.")


def _interpreter(name: str) -> str:
    if (path := shutil.which(name)) is None:
        raise argparse.ArgumentTypeError(f"there is no program {name}")
    return path


def main() -> None:
    parser = argparse.ArgumentParser("python -m buildtools.wheel")
    parser.add_argument(
        "pythons", nargs="*", type=_interpreter, metavar="PYTHON", help="default: this one"
    )
    parser.add_argument("-o", "--output", type=Path, default=_ROOT / "dist", metavar="FOLDER")
    options = parser.parse_args()
    try:
        with tempfile.TemporaryDirectory() as folder:
            workshop = _Workshop(Path(folder))
            for python in options.pythons or [sys.executable]:
                print(workshop.build(python, options.output), flush=True)
    except BuildError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
