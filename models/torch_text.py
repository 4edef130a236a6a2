"""A Hugging Face text model as a torch module with plain tensor inputs and named outputs."""

from __future__ import annotations

import inspect
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
import transformers
from obliq.errors import InputError, UnsupportedModelError
from obliq.models.checkpoint import load_model, load_tokenizer, pretrained
from obliq.models.heads import task_of
from obliq.models.hub import Repository
from obliq.models.sentence_settings import SentenceSettings, default_settings, sentence_settings
from obliq.plan.encoding import Arrays
from obliq.runtime.task import Task
from obliq.runtime.text import Vocabulary
from obliq.torch_plugin.flat_module import to_array
from obliq.torch_plugin.source import ModuleSource
from tokenizers import normalizers

# transformers gives a tokenizer without a limit a far larger one than this.
_LONGEST_LIMIT = 2**30


class _Outputs(torch.nn.Module):
    """Every tensor that the model returns, or the embedding that sentence-transformers makes."""

    def __init__(self, model: torch.nn.Module, sentence: SentenceSettings | None) -> None:
        super().__init__()
        self.model = model
        self.sentence = sentence

    def forward(self, /, **inputs: torch.Tensor) -> dict[str, torch.Tensor]:
        outputs = self.model(**inputs, return_dict=True)
        if self.sentence is None:
            return {name: y for name, y in outputs.items() if isinstance(y, torch.Tensor)}
        states = outputs["last_hidden_state"]
        if self.sentence.pooling == "cls":
            embedding = states[:, 0]
        else:
            mask = inputs["attention_mask"].unsqueeze(-1).to(states.dtype)
            embedding = (states * mask).sum(1) / mask.sum(1).clamp(min=1)
        if self.sentence.normalize:
            embedding = torch.nn.functional.normalize(embedding, dim=-1)
        return {"embedding": embedding[:, : self.sentence.width]}


class TorchText:
    def __init__(self, repository: Repository, task: Task | None = None) -> None:
        self._repository = repository
        self._sentence = sentence_settings(repository)
        if task == "embedding":
            self._sentence = self._sentence or default_settings(repository)
        elif task and self._sentence:
            raise InputError(
                f"{repository.name} is a sentence-transformers model, so its task is embedding, "
                f"not {task}. Leave out the task."
            )
        self._task: Task | None = "embedding" if self._sentence else task

    @property
    def task(self) -> Task | None:
        return self._task or task_of(type(self._loaded).__name__)

    def vocabulary(self) -> Vocabulary:
        tokenizer, sentence = self._tokenizer, self._sentence
        own_padding = self._config.pad_token_id if self._has_padding_id else tokenizer.pad_token_id
        padding = self._config.vocab_size if self._needs_padding_id else own_padding or 0
        vocabulary = Vocabulary(tokenizer.backend_tokenizer.to_str(), padding)
        if sentence is None:
            return vocabulary
        limit = sentence.max_tokens or tokenizer.model_max_length
        read = limit if limit < _LONGEST_LIMIT else None
        return replace(vocabulary, prompt=sentence.prompt, tokens_read=read)

    def input_names(self) -> list[str]:
        takes = inspect.signature(self._module.model.forward).parameters
        has_types = "token_type_ids" in {*takes} & {*self._tokenizer.model_input_names}
        return ["input_ids", "attention_mask", *["token_type_ids"] * has_types]

    def source(self, example: Arrays) -> ModuleSource:
        return ModuleSource(self._module, example)

    def own_outputs(self, text: str, text_pair: str | None) -> Arrays:
        """What transformers gives for the raw text, with its own tokenizer and no padding."""
        prompt = self._sentence.prompt if self._sentence else ""
        inputs = self._tokenizer(
            prompt + text, text_pair, return_tensors="pt", return_attention_mask=True
        )
        takes = inspect.signature(self._module.model.forward).parameters
        with torch.no_grad():
            outputs = self._module(**{name: x for name, x in inputs.items() if name in takes})
        return {name: to_array(y) for name, y in outputs.items()}

    @cached_property
    def _config(self) -> Any:
        return pretrained(transformers.AutoConfig, self._repository)

    @property
    def _has_padding_id(self) -> bool:
        padding = getattr(self._config, "pad_token_id", None)
        return isinstance(padding, int) and 0 <= padding < getattr(self._config, "vocab_size", 0)

    @property
    def _needs_padding_id(self) -> bool:
        """A decoder classifies its last token that is no padding, so padding needs an id."""
        is_classifier = type(self._loaded).__name__.endswith("ForSequenceClassification")
        return is_classifier and not self._has_padding_id

    @cached_property
    def _tokenizer(self) -> Any:
        tokenizer = load_tokenizer(self._repository)
        backend = tokenizer.backend_tokenizer
        if self._sentence and self._sentence.lower_case:
            later = [backend.normalizer] if backend.normalizer else []
            backend.normalizer = normalizers.Sequence([normalizers.Lowercase(), *later])
        return tokenizer

    @cached_property
    def _loaded(self) -> Any:
        model = load_model(self._repository, self._task, needs_pooler=self._sentence is None)
        arguments = inspect.signature(model.forward).parameters
        if "input_ids" not in arguments or model.config.is_encoder_decoder:
            raise UnsupportedModelError(
                f"{self._repository.name} does not take one text as its input. Load it in Python, "
                "and give it to obliq.compile with example inputs."
            )
        return model

    @cached_property
    def _module(self) -> _Outputs:
        model = self._loaded
        model.config.use_cache = False
        if self._needs_padding_id:
            # It gets a new id, since a text may end in any of the others.
            padding = model.config.pad_token_id = self._config.vocab_size
            table = model.resize_token_embeddings(padding + 1, mean_resizing=False).weight
            table.data[padding] = table.data[0]
        return _Outputs(model, self._sentence).eval()
