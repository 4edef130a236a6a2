"""Text models compiled on demand, one bundle for each length bucket."""

from __future__ import annotations

import fcntl
import hashlib
import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import asdict
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path

import platformdirs
from obliq import _kernels
from obliq.compiler.settings import Settings
from obliq.errors import InputError
from obliq.models.pretrained import open_pretrained
from obliq.models.text_model import TextModel
from obliq.runtime.budget import return_to_system
from obliq.runtime.bundle.contents import Bundle
from obliq.runtime.bundle.folder import verify_bundle, write_bundle
from obliq.runtime.text import Vocabulary

# Shows that a long step is under way, and yields a function that takes a word on its stage.
Step = Callable[[str], AbstractContextManager[Callable[[str], None]]]

# Whatever decides the content of a compiled bundle.
_COMPILER = ("compiler", "converters", "frontend", "ir", "models", "plan", "torch_plugin")


class CachedModel:
    """Imports the compiler, and torch, only for what is not in the cache."""

    def __init__(self, name: str, step: Step, root: Path | None = None) -> None:
        self._name = name
        self._step = step
        root = root or platformdirs.user_cache_path("obliq") / "models"
        self._folder = root / name.replace("/", "--") / compiler_digest()

    @cached_property
    def vocabulary(self) -> Vocabulary:
        path = self._folder / "vocabulary.json"
        with self._locked():
            with suppress(OSError, ValueError, TypeError, KeyError):
                stored = json.loads(path.read_bytes())
                return Vocabulary(**stored | {"labels": tuple(stored["labels"])})
            with self._step(f"Loading {self._name}"):
                vocabulary = self._model.vocabulary
            path.write_text(json.dumps(asdict(vocabulary)))
        return vocabulary

    def bundle(self, tokens: int, settings: Settings) -> Path:
        """The folder of a bundle for that bucket. A damaged one is compiled again."""
        vocabulary = self.vocabulary

        def compiled(progress: Callable[[str], None]) -> Bundle:
            variant = self._model.compile(tokens, settings, progress)
            return Bundle([variant], vocabulary, self._model.task)

        return self._kept("", tokens, settings, compiled)

    def generating_bundle(self, tokens: int, settings: Settings) -> Path:
        """The same for text generation, with so many tokens, or as many as the model takes."""

        def compiled(progress: Callable[[str], None]) -> Bundle:
            model = open_pretrained(self._name, "text-generation")
            length = min(tokens, self._model.max_tokens or tokens)
            del self._model  # It holds a second copy of the weights.
            return model.bundle([], [length], {}, {}, settings, progress)

        return self._kept("generation-", tokens, settings, compiled)

    def _kept(
        self,
        kind: str,
        tokens: int,
        settings: Settings,
        compiled: Callable[[Callable[[str], None]], Bundle],
    ) -> Path:
        name = f"{kind}{settings.link}-{settings.rounding}-{settings.tolerance}-{tokens}"
        folder = self._folder / name
        with self._locked():
            try:
                verify_bundle(folder)
            except InputError:
                with self._step(f"Compiling for {tokens} tokens (once)") as progress:
                    write_bundle(folder, compiled(progress))
                return_to_system()
        return folder

    @cached_property
    def _model(self) -> TextModel:
        return TextModel(self._name, pairs=False)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """A second demo waits for the first one's compilation, and then uses it."""
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            lock = (self._folder.parent / "lock").open("w")
        except OSError as error:
            raise InputError(
                f"Cannot write to the cache {self._folder}: {error.strerror}. Point "
                "XDG_CACHE_HOME at a folder that you can write to."
            ) from error
        with lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            self._remove_outdated()
            yield

    def _remove_outdated(self) -> None:
        """Keeps the latest other compiler's bundles, which a second install may be using."""
        others = [p for p in self._folder.parent.iterdir() if p.is_dir() and p != self._folder]
        for folder in sorted(others, key=lambda path: path.stat().st_mtime)[:-1]:
            shutil.rmtree(folder, ignore_errors=True)


def compiler_digest() -> str:
    """Changes whenever the code does that compiled a cached bundle."""
    digest = hashlib.sha256(str(_kernels.WIRE_VERSION).encode())
    for name in _COMPILER:
        spec = find_spec(f"obliq.{name}")
        assert spec is not None and spec.origin is not None
        origin = Path(spec.origin)
        is_package = spec.submodule_search_locations is not None
        for path in sorted(origin.parent.rglob("*.py")) if is_package else [origin]:
            digest.update(path.read_bytes())
    return digest.hexdigest()[:16]
