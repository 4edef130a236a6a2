"""Configures and builds kernels/ with CMake.

python -m buildtools.kernels BUILD_FOLDER [CMAKE_OPTION]...   only configures
"""

from __future__ import annotations

import fcntl
import platform
import sys
from pathlib import Path

import pybind11

from buildtools.libraries import jobs, prefixes, run
from buildtools.sources import BuildError

_KERNELS = Path(__file__).resolve().parent.parent / "kernels"


def configure(build: Path, *options: str) -> None:
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        raise BuildError("obliq runs on Linux on x86-64 only.")
    run(
        *("cmake", "-S", _KERNELS, "-B", build, "-G", "Ninja"),
        "-DCMAKE_BUILD_TYPE=Release",
        f"-DCMAKE_PREFIX_PATH={';'.join(map(str, prefixes()))}",
        f"-DPython_EXECUTABLE={sys.executable}",
        f"-Dpybind11_DIR={pybind11.get_cmake_dir()}",
        *options,
    )


def build_module(output: Path) -> None:
    """Build the extension module into the folder `output`.

    All Pythons share one build folder, so a second one compiles only the bindings.
    """
    build = _KERNELS.parent / "build" / "kernels"
    build.mkdir(parents=True, exist_ok=True)
    with (build / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        # Each isolated build has its tools in another temporary folder. CMake's own --fresh would
        # remove the objects too.
        (build / "CMakeCache.txt").unlink(missing_ok=True)
        configure(build, f"-DCMAKE_LIBRARY_OUTPUT_DIRECTORY={output}", "-DOBLIQ_STRIP=ON")
        run("cmake", "--build", build, "--parallel", jobs(), "--target", "_kernels")


if __name__ == "__main__":
    configure(Path(sys.argv[1]), *sys.argv[2:])
