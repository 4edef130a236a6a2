"""What a sentence-transformers model declares besides its weights. obliq honours it or refuses."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from obliq.errors import InputError, UnsupportedModelError
from obliq.models.heads import class_name, task_of
from obliq.models.hub import Repository

_POOLINGS = {"pooling_mode_mean_tokens": "mean", "pooling_mode_cls_token": "cls"}
# The library's defaults. Any other setting must be empty, or be one that is read below.
_DEFAULTS = {
    "transformer_task": "feature-extraction",
    "modality_config": {"text": {"method": "forward", "method_output_name": "last_hidden_state"}},
    "module_output_name": "token_embeddings",
    "model_type": "SentenceTransformer",
}
# These do not change an embedding.
_IGNORED = {"__version__", "similarity_fn_name", "unpad_inputs"}
_READ = {"max_seq_length", "do_lower_case", "prompts", "default_prompt_name", "truncate_dim"}


@dataclass(frozen=True)
class SentenceSettings:
    pooling: str
    normalize: bool
    prompt: str
    lower_case: bool
    max_tokens: int | None
    # The embedding keeps only so many of its first entries.
    width: int | None


def sentence_settings(repository: Repository) -> SentenceSettings | None:
    """None for a model that sentence-transformers would run as transformers does."""
    # Only a model without a head has a pooling to miss. One that names no class may be such.
    is_bare = task_of(class_name(repository) or "Model") == "embedding"
    stages = repository.read_json("modules.json", needs_answer=is_bare)
    if not stages:
        return None
    try:
        return _parsed(repository, stages)
    except (TypeError, KeyError, AttributeError) as error:
        raise InputError(
            f"The sentence-transformers settings of {repository.name} are malformed ({error!r}). "
            "Save the model again with that library."
        ) from error


def default_settings(repository: Repository) -> SentenceSettings:
    """How sentence-transformers embeds with a model that declares nothing."""
    if class_name(repository).endswith("ForCausalLM"):
        raise _refusal(repository, "a decoder, whose embedding is that of its last token")
    return SentenceSettings("mean", False, "", False, None, None)


def _parsed(repository: Repository, stages: Any) -> SentenceSettings | None:
    kinds = [stage["type"].rpartition(".")[2] for stage in stages]
    general = repository.read_json("config_sentence_transformers.json") or {}
    is_reranker = general.get("model_type") == "CrossEncoder" and kinds == ["Transformer"]
    if is_reranker and not general.get("default_prompt_name"):
        return None
    if kinds not in (["Transformer", "Pooling"], ["Transformer", "Pooling", "Normalize"]):
        raise _refusal(
            repository,
            f"the stages {kinds}, which do more than mean or first-token pooling",
        )
    for stage in stages:
        if not stage["type"].startswith("sentence_transformers."):
            raise _refusal(repository, f"a stage of its own code, {stage['type']}")
    if stages[0]["path"] and repository.fetch(f"{stages[0]['path']}/config.json"):
        raise _refusal(repository, f"its transformer in the folder {stages[0]['path']}")
    settings = general | (repository.read_json("sentence_bert_config.json") or {})
    for name, value in settings.items():
        if value and name not in _IGNORED | _READ and value != _DEFAULTS.get(name):
            raise _refusal(repository, f"the setting {name}={value!r}")

    chosen = settings.get("default_prompt_name")
    prompt = settings["prompts"][chosen] if chosen else ""
    pooling = repository.read_json(f"{stages[1]['path']}/config.json") or {}
    modes = [
        _POOLINGS.get(name, name if value is True else value)
        for name, value in pooling.items()
        if name.startswith("pooling_mode") and value
    ]
    if modes not in (["mean"], ["cls"]):
        raise _refusal(
            repository, f"the pooling {modes}, which is more than mean or first-token pooling"
        )
    if prompt and not pooling.get("include_prompt", True):
        raise _refusal(repository, "the setting include_prompt=False")
    return SentenceSettings(
        pooling=modes[0],
        normalize="Normalize" in kinds,
        prompt=prompt,
        lower_case=bool(settings.get("do_lower_case")),
        max_tokens=_count(settings, "max_seq_length"),
        width=_count(settings, "truncate_dim"),
    )


def _count(settings: dict[str, Any], name: str) -> int | None:
    count = settings.get(name)
    if count is not None and (not isinstance(count, int) or count < 1):
        raise TypeError(f"{name} is {count!r}, and must be a whole number from 1")
    return count


def _refusal(repository: Repository, what: str) -> UnsupportedModelError:
    return UnsupportedModelError(
        f"obliq cannot follow {repository.name}: it has {what}. Write the model as an nn.Module, "
        "and give that to obliq.compile."
    )
