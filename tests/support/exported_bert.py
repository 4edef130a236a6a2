"""A tiny BERT in the form of older exports, which is the one that onnxruntime's optimiser knows."""

import io
import math
import warnings
from functools import cache

import numpy as np
import onnx
import torch
from torch import nn

WORDS, WIDTH, HEADS, TOKENS = 20, 16, 2, 6
INPUTS = ("input_ids", "attention_mask", "token_type_ids")


class _Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.query, self.key, self.value, self.mix = (nn.Linear(WIDTH, WIDTH) for _ in range(4))
        self.up, self.down = nn.Linear(WIDTH, 2 * WIDTH), nn.Linear(2 * WIDTH, WIDTH)
        self.first, self.second = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)

    def forward(self, x, mask):
        def by_head(y):
            return y.view(*y.shape[:-1], HEADS, WIDTH // HEADS).permute(0, 2, 1, 3)

        query, key, value = (by_head(layer(x)) for layer in (self.query, self.key, self.value))
        scores = query @ key.transpose(-1, -2) / math.sqrt(WIDTH // HEADS) + mask
        mixed = (scores.softmax(-1) @ value).permute(0, 2, 1, 3)
        x = self.first(self.mix(mixed.reshape(*mixed.shape[:-2], WIDTH)) + x)
        return self.second(self.down(nn.functional.gelu(self.up(x))) + x)


class _Bert(nn.Module):
    def __init__(self, layers):
        super().__init__()
        self.words, self.places, self.types = (nn.Embedding(n, WIDTH) for n in (WORDS, 32, 2))
        self.register_buffer("positions", torch.arange(32)[None])
        self.norm = nn.LayerNorm(WIDTH)
        self.layers = nn.ModuleList(_Layer() for _ in range(layers))

    def forward(self, ids, mask, types):
        x = self.words(ids) + self.types(types)
        x = self.norm(x + self.places(self.positions[:, : ids.shape[1]]))
        mask = (1.0 - mask[:, None, None, :].float()) * -10000.0
        for layer in self.layers:
            x = layer(x, mask)
        return x


@cache
def bert(layers=1):
    torch.manual_seed(0)
    module, file = _Bert(layers).eval(), io.BytesIO()
    for parameter in module.parameters():  # Equal parameters would be exported as one.
        parameter.data += 0.1 * torch.randn_like(parameter)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            module,
            tuple(map(torch.tensor, texts(1)[0].values())),
            file,
            input_names=list(INPUTS),
            output_names=["last_hidden_state"],
            dynamic_axes={name: {0: "batch", 1: "tokens"} for name in INPUTS},
            opset_version=14,
            dynamo=False,
        )
    return onnx.load_from_string(file.getvalue())


def texts(count, seed=0, batch=1):
    """Inputs with padding at their ends."""
    random, shape = np.random.default_rng(seed), (count, batch, TOKENS)
    masks = np.arange(TOKENS) < random.integers(2, TOKENS + 1, (count, batch, 1))
    arrays = random.integers(0, WORDS, shape), masks.astype(np.int64), random.integers(0, 2, shape)
    return [dict(zip(INPUTS, sample, strict=True)) for sample in zip(*arrays, strict=True)]
