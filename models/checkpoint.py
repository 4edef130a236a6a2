"""Loads a checkpoint with transformers, and refuses one that would leave weights at random."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import torch
import transformers
from obliq.errors import InputError, UnsupportedModelError
from obliq.formatting import format_list
from obliq.models.heads import HEADS, class_name, task_of
from obliq.models.hub import Repository
from obliq.runtime.task import Task

# For a checkpoint of a class that transformers lacks, such as the user's own subclass.
_HEADS = (*HEADS.values(), "ForMaskedLM", "ForCausalLM", "")


def load_model(repository: Repository, task: Task | None, *, needs_pooler: bool = True) -> Any:
    """With the head of `task`, or else with the checkpoint's own. For embeddings, with none."""
    name = class_name(repository)
    loader = getattr(transformers, name, None)
    if task == "embedding":
        loader = transformers.AutoModel
    elif task == "text-generation":
        loader = transformers.AutoModelForCausalLM
    elif task and not (loader and task_of(name) == task):
        loader = getattr(transformers, f"AutoModel{HEADS[task]}")
    model, missing, _ = _loaded(loader, repository) if loader else _by_its_tensors(repository, name)
    missing = [key for key in missing if needs_pooler or not key.startswith("pooler.")]
    if missing:
        raise UnsupportedModelError(
            f"The checkpoint {repository.name} lacks the weights {format_list(missing)}, which "
            f"{type(model).__name__} would fill at random. Choose a model that was trained for "
            "this task, or save the whole model again with save_pretrained."
        )
    return model.eval()


def load_tokenizer(repository: Repository) -> Any:
    tokenizer = pretrained(transformers.AutoTokenizer, repository)
    backend = getattr(tokenizer, "backend_tokenizer", None)
    if backend is None or len(tokenizer) <= len(tokenizer.all_special_ids):
        raise InputError(f"{repository.name} has no usable tokenizer. Add its tokenizer.json.")
    return tokenizer


def pretrained(loader: Any, repository: Repository, **options: Any) -> Any:
    settings: Any = transformers.logging
    settings.disable_progress_bar()
    settings.set_verbosity_error()
    try:
        return loader.from_pretrained(
            repository.name, revision=repository.revision, trust_remote_code=False, **options
        )
    except Exception as error:  # Its readers raise errors of many unrelated classes.
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"transformers cannot load {repository.name}: {cause}") from error


def _loaded(loader: Any, repository: Repository) -> tuple[Any, list[str], list[str]]:
    """The model, the weights that the checkpoint lacks, and those that it has to spare."""
    model, report = pretrained(
        loader,
        repository,
        use_safetensors=True,
        dtype=torch.float32,
        output_loading_info=True,
        ignore_mismatched_sizes=True,
    )
    missing = {*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])}
    return model, sorted(missing), sorted(report["unexpected_keys"])


def _by_its_tensors(repository: Repository, name: str) -> tuple[Any, list[str], list[str]]:
    """Find the one standard head that has exactly the checkpoint's weights."""
    bare = _loaded(transformers.AutoModel, repository)
    fits: dict[str, Any] = {}
    for head in _HEADS if bare[2] else ():
        with suppress(InputError):
            model, missing, spare = _loaded(getattr(transformers, f"AutoModel{head}"), repository)
            fits |= {} if missing or spare else {head: model}
    named = [head for head in fits if name.endswith(head)]
    if len(fits) == 1 or named:
        return fits[(named or list(fits))[0]], [], []
    if not bare[2] or not name:
        return bare
    raise UnsupportedModelError(
        f"{repository.name} was saved from the class {name}, which transformers lacks, and no "
        f"single standard head has its weights {format_list(bare[2])}. Name the standard class "
        "under `architectures` in config.json, or give the module itself to obliq.compile."
    )
