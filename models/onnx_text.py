"""A Hugging Face text model from its ONNX file, which needs no torch."""

from __future__ import annotations

import warnings
from functools import cached_property
from pathlib import Path

from obliq.compiler.settings import DEFAULT_TOLERANCE
from obliq.converters.split_model import location_of
from obliq.errors import AccuracyWarning, InputError
from obliq.frontend.agreement import distance, largest
from obliq.frontend.onnx_reading import external_tensors, read_model
from obliq.frontend.onnx_sessions import rounds_activations
from obliq.frontend.onnx_source import OnnxSource
from obliq.models.calibration import texts_to_check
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
        if self._is_moved_by_padding:
            self._warn_of_padding(example["input_ids"].shape[-1])
        return self._source

    def own_outputs(self, text: str, text_pair: str | None) -> Arrays | None:
        """What onnxruntime gives with no padding.

        None for a file with a fixed length, and for one whose answer padding is known to move.
        """
        return None if self._is_moved_by_padding else self._outputs((text, text_pair))

    def _outputs(self, texts: tuple[str, str | None], length: int = 0) -> Arrays | None:
        tokens = self._vocabulary.tokens(*texts)
        return self._source.float_outputs(self._vocabulary.pad(tokens, length or len(tokens.ids)))

    def _warn_of_padding(self, length: int) -> None:
        shares = [0.0]
        for texts in texts_to_check(self._vocabulary, length):
            alone, padded = self._outputs(texts) or {}, self._outputs(texts, length) or {}
            for name in alone.keys() & padded.keys():
                # An output for each token also has entries for the padding.
                found = padded[name][tuple(map(slice, alone[name].shape))]
                shares.append(distance(found, alone[name]) / (largest(alone[name]) or 1.0))
        if max(shares) > DEFAULT_TOLERANCE:
            warnings.warn(
                f"{self._repository.name} rounds its activations, and padding takes part in that. "
                f"Padded to {length} tokens, as obliq pads it, a text gets an answer from "
                f"onnxruntime that is up to {100 * max(shares):.3g}% from the one without padding. "
                "Convert the model's float file, or pad in the same way where you compare them.",
                AccuracyWarning,
                stacklevel=6,
            )

    @cached_property
    def _is_moved_by_padding(self) -> bool:
        """Even behind a mask, padding counts towards the range of a dynamic quantisation."""
        return "attention_mask" in self._names and rounds_activations(self._source.model)

    @cached_property
    def _source(self) -> OnnxSource:
        # On the hub, a large model's weights are further downloads.
        folder = Path("onnx" if self._file.parent.name == "onnx" else "")
        for location in set(map(location_of, external_tensors(read_model(self._file)))):
            if not Path(location).is_absolute() and ".." not in Path(location).parts:
                self._repository.fetch(str(folder / location))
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
