"""Maps the top-level folders under obliq.*, and builds the kernels."""

import sys
from pathlib import Path

from setuptools import Extension, find_packages, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError

sys.path.insert(0, str(Path(__file__).resolve().parent))

from buildtools.kernels import build_module
from buildtools.sources import BuildError

FOLDERS = {
    "obliq": "core",
    "obliq.compiler": "compiler",
    "obliq.converters": "converters",
    "obliq.frontend": "frontend",
    "obliq.ir": "ir",
    "obliq.models": "models",
    "obliq.plan": "plan",
    "obliq.runtime": "runtime",
    "obliq.torch_plugin": "torch_plugin",
}


class BuildWithCMake(build_ext):
    def build_extension(self, ext: Extension) -> None:
        output = Path(self.get_ext_fullpath(ext.name)).resolve().parent
        try:
            build_module(output)
        except BuildError as error:
            raise CompileError(str(error)) from error


setup(
    package_dir=FOLDERS,
    packages=[
        *FOLDERS,
        *(f"{name}.{sub}" for name, folder in FOLDERS.items() for sub in find_packages(folder)),
    ],
    package_data={"": ["py.typed", "*.pyi", "*.html", "*.txt"]},
    include_package_data=False,
    ext_modules=[Extension("obliq._kernels", sources=[])],
    cmdclass={"build_ext": BuildWithCMake},
)
