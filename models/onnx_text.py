"""A Hugging Face text model from its ONNX file, which needs no torch."""

from __future__ import annotations

from functools import cached_property
from pathlib import Path

from obliq.errors import InputError
from obliq.frontend.onnx_source import OnnxSource
from obliq.models.hub import Repository
from obliq.models.onnx_file import input_shapes
from obliq.plan.encoding import Arrays
from obliq.runtime.text import Tokens, Vocabulary


class OnnxText:
    def __init__(self, repository: Repository, file: Path) -> None:
        self._repository = repository
        self._file = file

    def vocabulary(self) -> Vocabulary:
        return self._vocabulary

    def input_names(self) -> list[str]:
        return self._names

    def source(self, example: Arrays) -> OnnxSource:
        return self._source

    def own_outputs(self, text: str, text_pair: str | None) -> Arrays | None:
        """What onnxruntime gives with no padding. None for a file with a fixed length."""
        tokens = self._vocabulary.tokens(text, text_pair)
        return self._source.float_outputs(self._vocabulary.pad(tokens, len(tokens.ids)))

    @cached_property
    def _source(self) -> OnnxSource:
        return OnnxSource(self._file)

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        path = self._repository.first_of("tokenizer.json", "onnx/tokenizer.json")
        if path is None:
            raise InputError(f"{self._repository.name} has no tokenizer.json. Add that file.")
        padding = self._repository.config.get("pad_token_id") or 0
        return Vocabulary(path.read_text("utf-8"), padding, takes_pairs=True)

    @cached_property
    def _names(self) -> list[str]:
        names = list(input_shapes(self._file))
        if "input_ids" not in names or set(names) - set(self._vocabulary.pad(Tokens([], []), 1)):
            raise InputError(
                f"{self._file} has inputs that a text does not give: {', '.join(names)}. "
                "Convert that file itself, with --shape and --calibration."
            )
        return names
