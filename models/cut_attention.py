"""A decoder of transformers as a module without attention, which obliq then adds with its cache."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import transformers
from obliq.compiler.generation.entries import LOGITS, layer_names
from obliq.errors import UnsupportedModelError
from obliq.plan.decoding import CHUNK, IDS, POSITIONS

_IMPLEMENTATION = "obliq_cut"
# The options of an attention function that leave its result as it is.
_HARMLESS = frozenset({"dropout", "position_ids", "use_cache", "cache_position", "is_causal"})


class CutAttention(torch.nn.Module):
    """Takes and gives the tensors that `compiler/generation/entries.py` describes."""

    def __init__(self, model: Any, tokens: int) -> None:
        super().__init__()
        self.model = model
        self._tokens = tokens

    def example(self) -> dict[str, torch.Tensor]:
        inputs = {IDS: torch.zeros(CHUNK, dtype=torch.int64), POSITIONS: torch.arange(CHUNK) % 2}
        with torch.no_grad():
            outputs = self(**inputs)
        for layer in range(len(outputs) // 3):
            query, _, value, result = layer_names(layer)
            inputs[result] = _blank(outputs[query], outputs[value])
        if len(inputs) == 2:
            raise UnsupportedModelError(
                f"{type(self.model).__name__} computes its attention by itself, and not through "
                "the attention interface of transformers. Choose another model."
            )
        return inputs

    def forward(self, /, **inputs: torch.Tensor) -> dict[str, torch.Tensor]:
        outputs: dict[str, torch.Tensor] = {}

        def attend(
            module: Any,
            query: torch.Tensor,
            key: torch.Tensor,
            value: torch.Tensor,
            mask: Any,
            scaling: float | None = None,
            **options: Any,
        ) -> tuple[torch.Tensor, None]:
            self._require_plain(module, options)
            *names, result = layer_names(len(outputs) // 3)
            scaled = query * (query.shape[-1] ** -0.5 if scaling is None else scaling)
            own = [x.squeeze(0).transpose(0, 1) for x in (scaled, key, value)]
            outputs.update(zip(names, own, strict=True))
            return (inputs[result] if result in inputs else _blank(own[0], own[2]))[None], None

        with self._attending_by(attend):
            ids, positions = inputs[IDS][None], inputs[POSITIONS][None]
            logits = self.model(input_ids=ids, position_ids=positions, use_cache=False).logits
        return outputs | {LOGITS: logits.squeeze(0)}

    def _require_plain(self, module: Any, options: dict[str, Any]) -> None:
        name = type(self.model).__name__
        if (window := options.pop("sliding_window", None)) and window <= self._tokens:
            raise UnsupportedModelError(
                f"{name} attends to the last {window} tokens only. Compile it for fewer than that."
            )
        unknown = [
            option
            for option, value in options.items()
            if option not in _HARMLESS and value is not None and value is not False
        ]
        if options.get("is_causal", getattr(module, "is_causal", True)) is False:
            unknown.append("later tokens")
        if unknown:
            raise UnsupportedModelError(
                f"The attention of {name} uses {unknown[0]}, and only plain causal attention can "
                "generate text here. Choose another model."
            )

    @contextmanager
    def _attending_by(self, function: Any) -> Iterator[None]:
        """The name is this module's own, so that two threads may compile at once."""
        name, config = f"{_IMPLEMENTATION}_{id(self)}", self.model.config
        functions: Any = transformers.modeling_utils.ALL_ATTENTION_FUNCTIONS
        functions[name] = function
        before, config._attn_implementation = config._attn_implementation, name
        try:
            yield
        finally:
            config._attn_implementation = before
            del functions[name]


def _blank(query: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
    return torch.zeros(*query.shape[:2], value.shape[-1])
