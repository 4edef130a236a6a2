"""Compiles a Hugging Face decoder for text generation."""

from __future__ import annotations

import inspect
import itertools
import numbers
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
import transformers
from obliq.compiler.generation import compile_decoder
from obliq.compiler.generation.entries import layer_names
from obliq.compiler.generation.passages import MEASURED_STEPS, Passage
from obliq.compiler.settings import Settings
from obliq.errors import AccuracyWarning, InputError, UnsupportedModelError
from obliq.formatting import format_list
from obliq.frontend.compiling import warn_of_disclosures
from obliq.frontend.ranges import Ranges
from obliq.frontend.samples import Shapes
from obliq.ir.graph import Graph
from obliq.models.calibration import CHATS, PROSE, TEXTS
from obliq.models.checkpoint import load_model, load_tokenizer
from obliq.models.cut_attention import CutAttention
from obliq.models.hub import Repository
from obliq.plan.decoding import CHUNK, MAX_TOKENS, Decoding
from obliq.plan.encoding import Arrays
from obliq.runtime.bundle.contents import Bundle
from obliq.runtime.chat import Prompt, prompt_ids
from obliq.runtime.task import Task
from obliq.runtime.text import Vocabulary
from obliq.torch_plugin.flat_module import to_array
from obliq.torch_plugin.source import ModuleSource

DEFAULT_TOKENS = 128

# The settings of transformers' `generate` that change a greedy choice, with the values that do not.
_PENALTIES = {
    "repetition_penalty": 1.0,
    "no_repeat_ngram_size": 0,
    "min_length": 0,
    "min_new_tokens": 0,
    "num_beams": 1,
    "bad_words_ids": None,
    "suppress_tokens": None,
    "begin_suppress_tokens": None,
    "forced_bos_token_id": None,
    "forced_eos_token_id": None,
    "sequence_bias": None,
}
# A passage of the built-in texts is cut here, except for the one that fills the whole context.
_PASSAGE_TOKENS = 128


class LanguageModel:
    task: Task = "text-generation"
    input_names: Sequence[str] = ()
    is_task_chosen = False

    def __init__(self, repository: Repository) -> None:
        self._repository = repository

    def bundle(
        self,
        samples: Sequence[Any],
        tokens: Sequence[int] | None,
        shapes: Shapes,
        ranges: Ranges,
        settings: Settings,
        progress: Callable[[str], None] | None = None,
    ) -> Bundle:
        """A sample is a text, or a list of chat messages."""
        if settings.outputs is not None:
            raise InputError("A client gets each token, and nothing else. Leave out outputs.")
        report = progress or (lambda stage: None)
        decoding = self._decoding(self._checked_length(tokens))
        vocabulary = Vocabulary(self._tokenizer.backend_tokenizer.to_str(), 0)
        self._check_tokens(vocabulary, decoding)
        texts = [prompt_ids(vocabulary, decoding, sample) for sample in samples]
        model = self._loaded()
        decoding = replace(decoding, end_ids=_end_ids(model))
        _warn_of_penalties(model)
        report("Converting the model")
        graph = _cut_graph(model, decoding.tokens)
        passages = [_read(model, ids) for ids in self._passages(decoding, texts)]
        del model
        variants = compile_decoder(graph, passages, decoding.tokens, settings, report)
        variants = [replace(x, revision=self._repository.revision) for x in variants]
        return Bundle(variants, vocabulary, self.task, decoding=decoding)

    def _checked_length(self, tokens: Any) -> int:
        config = self._repository.config
        own = config.get("max_position_embeddings", config.get("n_positions"))
        limit = min(own, MAX_TOKENS) if isinstance(own, int) and own > 0 else MAX_TOKENS
        if tokens is None:
            return min(DEFAULT_TOKENS, limit)
        length = tokens[0] if isinstance(tokens, Sequence) and len(tokens) == 1 else tokens
        if not isinstance(length, numbers.Integral) or not 2 <= int(length) <= limit:
            raise InputError(
                f"tokens is {tokens!r}. For text generation give one number, from 2 to {limit}: "
                "the longest prompt and reply together."
            )
        return int(length)

    @cached_property
    def _tokenizer(self) -> Any:
        return load_tokenizer(self._repository)

    def _loaded(self) -> Any:
        if self._repository.config.get("is_encoder_decoder"):
            raise UnsupportedModelError(
                f"{self._repository.name} has an encoder too, and only a decoder can generate "
                "text here. Choose a model such as GPT-2 or Llama."
            )
        model = load_model(self._repository, self.task)
        if "position_ids" not in inspect.signature(model.forward).parameters:
            raise UnsupportedModelError(
                f"{self._repository.name} does not take the positions of its tokens, which hide "
                "the length of a prompt. Choose a model such as GPT-2 or Llama."
            )
        return model

    def _decoding(self, tokens: int) -> Decoding:
        templates = self._tokenizer.chat_template
        template = templates.get("default") if isinstance(templates, dict) else templates
        named = self._tokenizer.special_tokens_map.items()
        return Decoding(tokens, (), template, {k: v for k, v in named if isinstance(v, str)})

    def _check_tokens(self, vocabulary: Vocabulary, decoding: Decoding) -> None:
        """Hold a client's reading of texts and of chats against that of transformers."""
        expected: list[tuple[Prompt, list[int]]] = [
            (text, self._tokenizer(text).input_ids) for text in TEXTS[10:14]
        ]
        expected += zip(CHATS[:1], self._chats(decoding), strict=False)
        for prompt, ids in expected:
            if prompt_ids(vocabulary, decoding, prompt) != ids:
                raise UnsupportedModelError(
                    f"The tokenizer.json and the chat template of {self._repository.name} do not "
                    f"read {prompt!r} as its own library does. Choose another model."
                )

    def _chats(self, decoding: Decoding) -> list[list[int]]:
        apply = self._tokenizer.apply_chat_template
        chats = CHATS if decoding.chat_template else ()
        return [apply(chat, add_generation_prompt=True, return_dict=False) for chat in chats]

    def _passages(self, decoding: Decoding, given: list[list[int]]) -> list[list[int]]:
        """The first fills the context, the second is one token, and the next two are typical."""
        limit, tokenizer = decoding.tokens, self._tokenizer
        prose = [
            tokenizer(text).input_ids for text in (*PROSE, " ".join(TEXTS), "\n".join(TEXTS[::-1]))
        ]
        long = [
            ids[start : start + _PASSAGE_TOKENS]
            for ids in prose
            for start in range(0, min(len(ids), 2 * _PASSAGE_TOKENS), _PASSAGE_TOKENS)
        ]
        full = list(itertools.islice(itertools.cycle(itertools.chain(*prose)), limit))
        short = [tokenizer(text).input_ids[:CHUNK] for text in TEXTS[2::2]]
        passages = [full, full[:1], *self._chats(decoding), *given, *short, *long[1:]]
        return [ids[:limit] for ids in passages if ids]


def _cut_graph(model: Any, tokens: int) -> Graph:
    module = CutAttention(model, tokens).eval()
    source = ModuleSource(module, module.example())
    graph = source.to_graph(None, {}, None, rounds=True)
    warn_of_disclosures(graph, source.has_literals)
    return graph


def _read(model: Any, ids: list[int]) -> Passage:
    with torch.no_grad():
        outputs = model(input_ids=torch.tensor([ids]), use_cache=True)
    # Releases of transformers differ in what they call it.
    cache = next(x for x in outputs.values() if isinstance(x, transformers.Cache))
    rows: Arrays = {}
    for number, layer in enumerate(cache.layers):
        _, key, value, _ = layer_names(number)
        own: Any = layer
        rows |= {key: to_array(own.keys[0]), value: to_array(own.values[0])}
    return Passage(ids, rows, to_array(outputs.logits[0, -MEASURED_STEPS:]).copy())


def _end_ids(model: Any) -> tuple[int, ...]:
    ends = model.generation_config.eos_token_id
    return () if ends is None else tuple(ends) if isinstance(ends, list) else (ends,)


def _warn_of_penalties(model: Any) -> None:
    config = model.generation_config
    used = [k for k, idle in _PENALTIES.items() if getattr(config, k, None) not in (None, idle)]
    if used:
        warnings.warn(
            f"The model's generation settings ask for {format_list(used)}, which obliq does not "
            "apply. Its text is that of transformers' generate without them.",
            AccuracyWarning,
            stacklevel=5,
        )
