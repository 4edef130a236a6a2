"""Compiles a Hugging Face text model for a length bucket."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from obliq.compiler.settings import Settings
from obliq.errors import InputError, ObliqError
from obliq.models.calibration import calibration_ids
from obliq.models.hub import Repository
from obliq.plan.encoding import Arrays
from obliq.plan.variant import Variant
from obliq.runtime.text import Vocabulary

if TYPE_CHECKING:
    import torch
    from obliq.frontend.source import Source


class TextModel:
    """From the model's safetensors if torch is installed, and otherwise from its ONNX file."""

    def __init__(self, name: str) -> None:
        self._repository = repository = Repository(name)
        self._onnx_file: Path | None = None
        has_torch = find_spec("torch") and find_spec("transformers")
        if has_torch and repository.first_of("model.safetensors", "model.safetensors.index.json"):
            return
        self._onnx_file = repository.first_of("onnx/model.onnx", "model.onnx")
        if self._onnx_file is None and has_torch:
            raise InputError(
                f"{name} has neither model.safetensors nor model.onnx, and obliq reads no pickled "
                "weights. Save the model again with save_pretrained, and give that folder."
            )
        # An ONNX export lacks the pooling that modules.json adds.
        if not has_torch and (self._onnx_file is None or repository.fetch("modules.json")):
            raise ObliqError(f"{name} needs torch. Install obliq with its extra [torch].")

    @property
    def max_tokens(self) -> int | None:
        config = self._repository.config
        limit = config.get("max_position_embeddings", config.get("n_positions"))
        return limit if isinstance(limit, int) else None

    @cached_property
    def vocabulary(self) -> Vocabulary:
        config = self._repository.config
        names = config.get("id2label") or {}
        labels = tuple(str(names[number]) for number in sorted(names, key=int))
        if self._onnx_file is None:
            from obliq.models.torch_text import load_vocabulary

            return load_vocabulary(self._repository, labels)
        path = self._repository.first_of("tokenizer.json", "onnx/tokenizer.json")
        if path is None:
            raise InputError(f"{self._repository.name} has no tokenizer.json. Add that file.")
        return Vocabulary(path.read_text("utf-8"), config.get("pad_token_id") or 0, labels)

    @property
    def input_names(self) -> list[str]:
        return self._source[1]

    def compile(
        self,
        tokens: int,
        settings: Settings,
        progress: Callable[[str], None] | None = None,
        more_samples: Sequence[Arrays] = (),
        input_ranges: Mapping[str, tuple[float, float]] | None = None,
    ) -> Variant:
        from obliq.frontend.compiling import compile_source

        if self.max_tokens is not None and tokens > self.max_tokens:
            raise InputError(
                f"{self._repository.name} takes at most {self.max_tokens} tokens, not {tokens}. "
                "Choose smaller buckets with --tokens."
            )
        source, names = self._source
        padded = [
            self.vocabulary.pad(ids, tokens) for ids in calibration_ids(self.vocabulary, tokens)
        ]
        samples = [{name: arrays[name] for name in names} for arrays in padded]
        bits = [name for name in names if name in ("attention_mask", "token_type_ids")]
        program = compile_source(
            _opened(source, samples[0]),
            samples[0],
            calibration=[*samples[1:], *more_samples],
            input_ranges={**dict.fromkeys(bits, (0, 1)), **(input_ranges or {})},
            progress=progress,
            **asdict(settings),
        )
        return program.bundle.variants[0]

    @cached_property
    def _source(self) -> tuple[Path | torch.nn.Module, list[str]]:
        """What to compile, and its inputs' names."""
        if self._onnx_file is None:
            from obliq.models.torch_text import load_module

            return load_module(self._repository), ["input_ids", "attention_mask"]
        from obliq.models.onnx_file import input_shapes

        names = list(input_shapes(self._onnx_file))
        if "input_ids" not in names or set(names) - set(self.vocabulary.pad([], 1)):
            raise InputError(
                f"{self._onnx_file} has inputs that a text does not give: {', '.join(names)}. "
                "Convert that file itself, with --shape and --calibration."
            )
        return self._onnx_file, names


def _opened(model: Path | torch.nn.Module, example: Arrays) -> Source:
    if isinstance(model, Path):
        from obliq.frontend.onnx_source import OnnxSource

        return OnnxSource(model)
    from obliq.torch_plugin.source import ModuleSource

    return ModuleSource(model, example)
