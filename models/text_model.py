"""Compiles a Hugging Face text model for a length bucket."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from importlib.util import find_spec
from typing import TYPE_CHECKING

import numpy as np
from obliq.compiler.settings import Settings
from obliq.errors import InputError, ObliqError, UnsupportedModelError
from obliq.models.calibration import calibration_tokens, texts_to_check
from obliq.models.hub import Repository
from obliq.models.sentence_settings import sentence_settings
from obliq.plan.encoding import Arrays
from obliq.plan.variant import Variant
from obliq.runtime.text import Problem, Vocabulary

if TYPE_CHECKING:
    from obliq.compiler.lowering.parameters import Parameters
    from obliq.frontend.source import Source
    from obliq.models.onnx_text import OnnxText
    from obliq.models.torch_text import TorchText

_TYPES = "token_type_ids"
# As a share of an output's largest value: what another order of float sums explains.
_FLOAT_NOISE = 1e-3
_PROBLEMS: dict[str | None, Problem] = {
    "multi_label_classification": "multi_label",
    "regression": "regression",
}


class TextModel:
    """From the model's safetensors if torch is installed, and otherwise from its ONNX file.

    Without `pairs`, a bundle takes single texts only, and is spared the lookup of their types.
    """

    def __init__(self, name: str, *, pairs: bool = True) -> None:
        self._repository = Repository(name)
        self._reader = _reader(self._repository)
        self._pairs = pairs

    @property
    def max_tokens(self) -> int | None:
        config = self._repository.config
        limit = config.get("max_position_embeddings", config.get("n_positions"))
        return limit if isinstance(limit, int) and limit > 0 else None

    @cached_property
    def vocabulary(self) -> Vocabulary:
        config = self._repository.config
        names = config.get("id2label") or {}
        own = self._reader.vocabulary()
        return replace(
            own,
            labels=tuple(str(names[number]) for number in sorted(names, key=int)),
            problem=_PROBLEMS.get(config.get("problem_type"), "single_label"),
            takes_pairs=self._pairs and self._takes_pairs,
        )

    @property
    def input_names(self) -> list[str]:
        return [name for name in self._reader.input_names() if self._pairs or name != _TYPES]

    def compile(
        self,
        tokens: int,
        settings: Settings,
        progress: Callable[[str], None] | None = None,
        more_samples: Sequence[Arrays] = (),
        input_ranges: Mapping[str, tuple[float, float]] | None = None,
        parameters: Parameters | None = None,
    ) -> Variant:
        """Buckets that are compiled with the same `parameters` share their weights."""
        from obliq.compiler.lowering.parameters import Parameters
        from obliq.frontend.compiling import ShapeCompiler

        if self.max_tokens is not None and tokens > self.max_tokens:
            raise InputError(
                f"{self._repository.name} takes at most {self.max_tokens} tokens, not {tokens}. "
                "Choose smaller buckets with --tokens."
            )
        padded = [
            self.vocabulary.pad(x, tokens) for x in calibration_tokens(self.vocabulary, tokens)
        ]
        untyped = {_TYPES: np.zeros((1, tokens), np.int64)}
        samples = [self._inputs(untyped | arrays) for arrays in [*padded, *more_samples]]
        source = self._reader.source(samples[0])
        self._check_from_raw_text(source, tokens)
        bits = [name for name in self.input_names if name in ("attention_mask", _TYPES)]
        ranges = {**dict.fromkeys(bits, (0.0, 1.0)), **(input_ranges or {})}
        compiler = ShapeCompiler(
            source, samples, ranges, settings, progress, parameters or Parameters()
        )
        # Each text is a query of its own, as it is when the model's library gets it alone.
        variant = compiler.first_variant({}, has_independent_rows=True)
        specs = tuple(replace(x, is_optional=x.name == _TYPES) for x in variant.plan.inputs)
        plan = replace(variant.plan, inputs=specs)
        return replace(variant, plan=plan, revision=self._repository.revision)

    @cached_property
    def _takes_pairs(self) -> bool:
        try:
            self._reader.own_outputs("a", "b")
        except (IndexError, RuntimeError):  # It has no row for the second text's type.
            return False
        return True

    def _inputs(self, arrays: Arrays) -> Arrays:
        return {name: arrays[name] for name in self.input_names}

    def _check_from_raw_text(self, source: Source, length: int) -> None:
        """Hold obliq's tokens and padding against the model's own library, on the same texts."""
        from obliq.frontend.agreement import HALF_NOISE, distance, largest

        noise = HALF_NOISE if source.is_half else _FLOAT_NOISE
        for texts in texts_to_check(self.vocabulary, length):
            padded = self.vocabulary.pad(self.vocabulary.tokens(*texts), length)
            ours = source.float_outputs(self._inputs(padded)) or {}
            for name, expected in (self._reader.own_outputs(*texts) or {}).items():
                # An output for each token also has entries for the padding.
                found = ours[name][tuple(map(slice, expected.shape))] if name in ours else None
                if found is None or distance(found, expected) > noise * largest(expected):
                    raise UnsupportedModelError(
                        f"Padded to {length} tokens, {self._repository.name} gives another "
                        f"{name!r} for the text {texts[0]!r} than its own library does without "
                        "padding: the model does not ignore padding, or its tokenizer.json is not "
                        "all of its tokenizer. Give the module itself to obliq.compile, with "
                        "inputs of one fixed length."
                    )


def _reader(repository: Repository) -> TorchText | OnnxText:
    has_torch = find_spec("torch") and find_spec("transformers")
    if has_torch and repository.first_of("model.safetensors", "model.safetensors.index.json"):
        from obliq.models.torch_text import TorchText

        return TorchText(repository)
    file = repository.first_of("onnx/model.onnx", "model.onnx")
    if file is None and has_torch:
        raise InputError(
            f"{repository.name} has neither model.safetensors nor model.onnx, and obliq reads no "
            "pickled weights. Save the model again with save_pretrained, and give that folder."
        )
    # An ONNX export lacks the pooling that modules.json adds.
    if file is None or sentence_settings(repository):
        raise ObliqError(
            f"{repository.name} needs torch and its model.safetensors. Install obliq with its "
            "extra [torch], or convert an ONNX file by its path."
        )
    from obliq.models.onnx_text import OnnxText

    return OnnxText(repository, file)
