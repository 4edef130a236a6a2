"""Compiles a Hugging Face text model for a length bucket."""

from __future__ import annotations

import numbers
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import numpy as np
from obliq.compiler.settings import Settings
from obliq.errors import AccuracyWarning, InputError, ObliqError, UnsupportedModelError
from obliq.models.calibration import calibration_tokens, shortened, texts_to_check
from obliq.models.heads import class_name, labels_of, problem_of, task_of
from obliq.models.hub import Repository
from obliq.models.sentence_settings import sentence_settings
from obliq.plan import Plan
from obliq.plan.encoding import Arrays
from obliq.plan.variant import Variant
from obliq.runtime.bundle.contents import Bundle
from obliq.runtime.task import Task, answering_outputs
from obliq.runtime.text import Tokens, Vocabulary, choose_bucket

if TYPE_CHECKING:
    from obliq.compiler.lowering.parameters import Parameters
    from obliq.frontend.ranges import Ranges
    from obliq.frontend.samples import Shapes
    from obliq.frontend.source import Source
    from obliq.models.onnx_text import OnnxText
    from obliq.models.torch_text import TorchText

DEFAULT_BUCKETS = (16, 32, 64, 128)

_TYPES = "token_type_ids"
# As a share of an output's largest value: what another order of float sums explains.
_FLOAT_NOISE = 1e-3


class TextModel:
    """From the model's safetensors if torch is installed, and otherwise from its ONNX file.

    Without `pairs`, a bundle takes single texts only, and is spared the lookup of their types.
    """

    def __init__(
        self, source: str | Repository, *, task: Task | None = None, pairs: bool = True
    ) -> None:
        self._repository = Repository(source) if isinstance(source, str) else source
        self._reader = _reader(self._repository, task)
        self._pairs = pairs
        self._chosen_task = task
        self.is_task_chosen = task is not None

    @property
    def task(self) -> Task | None:
        declared = self._chosen_task or task_of(class_name(self._repository))
        # An ONNX file has no class that would tell its head.
        task = getattr(self._reader, "task", declared)
        return None if task == "image-classification" else task

    @property
    def max_tokens(self) -> int | None:
        config = self._repository.config
        limit = config.get("max_position_embeddings", config.get("n_positions"))
        return limit if isinstance(limit, int) and limit > 0 else None

    @cached_property
    def vocabulary(self) -> Vocabulary:
        own = self._reader.vocabulary()
        return replace(
            own,
            labels=labels_of(self._repository),
            problem=problem_of(self._repository),
            takes_pairs=self._pairs and self._takes_pairs,
        )

    @property
    def input_names(self) -> list[str]:
        return [name for name in self._reader.input_names() if self._pairs or name != _TYPES]

    def bundle(
        self,
        samples: Sequence[Any],
        tokens: Sequence[int] | None,
        shapes: Shapes,
        ranges: Ranges,
        settings: Settings,
        progress: Callable[[str], None] | None = None,
    ) -> Bundle:
        """A variant for each bucket. A sample calibrates the bucket that it would be asked in."""
        from obliq.compiler.lowering.parameters import Parameters
        from obliq.compiler.shared_encodings import with_shared_encodings

        if any(len(shape) != 2 or shape[0] != 1 for shape in shapes.values()):
            raise InputError(
                "A text model's inputs have the shape 1,TOKENS; larger batches fit it."
            )
        arrays = [self._arrays(sample) for sample in samples if isinstance(sample, Mapping)]
        texts = [self._tokens(sample) for sample in samples if not isinstance(sample, Mapping)]
        lengths = [shape[1] for shape in shapes.values()]
        lengths += [sample["input_ids"].shape[-1] for sample in arrays]
        lengths += [] if tokens is None else _checked_buckets(tokens)
        defaults = [n for n in DEFAULT_BUCKETS if n <= (self.max_tokens or n)]
        buckets = sorted(set(lengths or defaults or [self.max_tokens or 1]))
        arrays += self._padded(texts, buckets)
        variants, parameters = [], Parameters()
        # The longest bucket is the most demanding, so the others can take its weights as they are.
        for length in buckets[::-1]:
            own = [sample for sample in arrays if sample["input_ids"].shape[-1] == length]
            report = partial(_report, progress, length)
            variants.append(self.compile(length, settings, report, own, ranges, parameters))
        task = self.task or _task_by_outputs(variants[0].plan, self.vocabulary.labels)
        return Bundle(with_shared_encodings(variants[::-1]), self.vocabulary, task)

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

    def _tokens(self, sample: Any) -> Tokens:
        is_pair = isinstance(sample, tuple | list) and len(sample) == 2
        texts = sample if is_pair else [sample]
        if not all(isinstance(text, str) for text in texts):
            raise InputError(
                "A text model's sample is a text, a pair of texts, or a dict of its input arrays. "
                f"Give one of those in place of the {type(sample).__name__}."
            )
        return self.vocabulary.tokens(*texts, cut=True)

    def _arrays(self, sample: Mapping[str, Any]) -> Arrays:
        from obliq.frontend.samples import finite_arrays

        arrays = finite_arrays(sample)
        shapes = {array.shape for array in arrays.values()}
        if {*self.input_names} - {_TYPES, *arrays} or [*map(len, shapes)] != [2]:
            raise InputError(
                f"A sample of arrays needs {self.input_names}, all in one shape (texts, tokens). "
                "Give the texts themselves, or what the tokenizer makes of a list of them."
            )
        return {_TYPES: np.zeros(shapes.pop(), np.int64)} | arrays

    def _padded(self, texts: Sequence[Tokens], buckets: Sequence[int]) -> list[Arrays]:
        longest = max(buckets)
        too_long = sum(len(text.ids) > longest for text in texts)
        if too_long:
            warnings.warn(
                f"{too_long} of the {len(texts)} sample texts have more than {longest} tokens. "
                "They are shortened for calibration, but a client's text of that length will be "
                "refused. Add a larger bucket with tokens (--tokens).",
                AccuracyWarning,
                stacklevel=5,
            )
        fitting = [shortened(text, longest) for text in texts if text.ids]
        return [self.vocabulary.pad(x, choose_bucket(buckets, len(x.ids))) for x in fitting]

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


def _task_by_outputs(plan: Plan, labels: Sequence[str]) -> Task | None:
    """For a configuration that names no known class, as beside some ONNX files."""
    tasks: list[Task] = ["text-classification", "question-answering", "embedding"]
    # A language model also has logits for each token, but one for each word.
    if any(spec.name == "logits" and spec.shape[2:] == (len(labels),) for spec in plan.outputs):
        tasks.insert(0, "token-classification")
    return next((task for task in tasks if answering_outputs(task, plan)), None)


def _checked_buckets(tokens: Any) -> list[int]:
    buckets = list(tokens) if isinstance(tokens, Iterable) else [tokens]
    if not buckets or not all(
        isinstance(n, numbers.Integral) and 0 < int(n) < 2**31 for n in buckets
    ):
        raise InputError(f"tokens is {tokens!r}; give a list of lengths, such as [32, 128].")
    return [int(n) for n in buckets]


def _report(progress: Callable[[str], None] | None, tokens: int, stage: str) -> None:
    if progress:
        progress(f"{stage} ({tokens} tokens)")


def _reader(repository: Repository, task: Task | None) -> TorchText | OnnxText:
    has_torch = find_spec("torch") and find_spec("transformers")
    if has_torch and repository.first_of("model.safetensors", "model.safetensors.index.json"):
        from obliq.models.torch_text import TorchText

        return TorchText(repository, task)
    file = repository.first_of(
        "onnx/model.onnx", "model.onnx", "onnx/model_quantized.onnx", "model_quantized.onnx"
    )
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
