"""A Hugging Face text model as a torch module with plain tensor inputs and named outputs."""

from __future__ import annotations

import inspect
from typing import Any

import torch
import transformers
from obliq.errors import InputError, UnsupportedModelError
from obliq.models.hub import Repository
from obliq.runtime.text import Vocabulary

_POOLINGS = {"pooling_mode_mean_tokens": "mean", "pooling_mode_cls_token": "cls"}


class _Outputs(torch.nn.Module):
    """Every tensor that the model returns."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(
        self, input_ids: torch.Tensor, attention_mask: torch.Tensor
    ) -> dict[str, torch.Tensor]:
        outputs = self.model(input_ids=input_ids, attention_mask=attention_mask)
        return {name: value for name, value in outputs.items() if isinstance(value, torch.Tensor)}


class _SentenceEmbedding(_Outputs):
    """With the pooling and normalisation that a sentence-transformers model declares."""

    def __init__(self, model: torch.nn.Module, pooling: str, normalize: bool) -> None:
        super().__init__(model)
        self.pooling = pooling
        self.normalize = normalize

    def forward(
        self, input_ids: torch.Tensor, attention_mask: torch.Tensor
    ) -> dict[str, torch.Tensor]:
        states = super().forward(input_ids, attention_mask)["last_hidden_state"]
        if self.pooling == "cls":
            embedding = states[:, 0]
        else:
            mask = attention_mask.unsqueeze(-1).to(states.dtype)
            embedding = (states * mask).sum(1) / mask.sum(1).clamp(min=1)
        if self.normalize:
            embedding = torch.nn.functional.normalize(embedding, dim=-1)
        return {"embedding": embedding}


def load_module(repository: Repository) -> torch.nn.Module:
    architecture = (repository.config.get("architectures") or ["AutoModel"])[0]
    loader = getattr(transformers, architecture, transformers.AutoModel)
    model = _pretrained(loader, repository, use_safetensors=True, dtype=torch.float32)
    arguments = inspect.signature(model.forward).parameters
    if "input_ids" not in arguments or model.config.is_encoder_decoder:
        raise UnsupportedModelError(
            f"{repository.name} does not take one text as its input. Load it in Python, and give "
            "it to obliq.compile with example inputs."
        )
    model.config.use_cache = False
    stages = repository.read_json("modules.json")
    module = _sentence_embedding(model, repository, stages) if stages else _Outputs(model)
    return module.eval()


def load_vocabulary(repository: Repository, labels: tuple[str, ...]) -> Vocabulary:
    tokenizer = _pretrained(transformers.AutoTokenizer, repository)
    if not hasattr(tokenizer, "backend_tokenizer") or len(tokenizer) <= len(
        tokenizer.all_special_ids
    ):
        raise InputError(f"{repository.name} has no usable tokenizer. Add its tokenizer.json.")
    return Vocabulary(tokenizer.backend_tokenizer.to_str(), tokenizer.pad_token_id or 0, labels)


def _sentence_embedding(
    model: torch.nn.Module, repository: Repository, stages: list[dict[str, str]]
) -> torch.nn.Module:
    folders = {stage["type"].rpartition(".")[2]: stage["path"] for stage in stages}
    settings = repository.read_json(f"{folders.get('Pooling')}/config.json") or {}
    modes = [
        _POOLINGS.get(name, value)
        for name, value in settings.items()
        if name.startswith("pooling_mode") and value
    ]
    if set(folders) - {"Transformer", "Pooling", "Normalize"} or modes not in (["mean"], ["cls"]):
        raise UnsupportedModelError(
            f"{repository.name} ends in more than mean or first-token pooling and normalisation. "
            "Write it as an nn.Module, and give that to obliq.compile."
        )
    return _SentenceEmbedding(model, modes[0], normalize="Normalize" in folders)


def _pretrained(loader: Any, repository: Repository, **options: Any) -> Any:
    settings: Any = transformers.logging
    settings.disable_progress_bar()
    settings.set_verbosity_error()
    try:
        return loader.from_pretrained(repository.name, trust_remote_code=False, **options)
    except Exception as error:  # Its readers raise errors of many unrelated classes.
        cause = str(error).partition("\n")[0]
        raise InputError(f"transformers cannot load {repository.name}: {cause}") from error
