"""Small torch models of the kinds that users bring, each with a source of inputs."""

import torch
import torch.nn.functional as F
from torch import nn


class Formula(nn.Module):
    """A module from a function, which gets `parts` before the inputs."""

    def __init__(self, function, *parts):
        super().__init__()
        self.function = function
        self.parts = nn.ModuleList(parts)

    def forward(self, *inputs):
        return self.function(*self.parts, *inputs)


def normal(*shape):
    return lambda: (torch.randn(shape),)


def trained(module):
    """Give each normalisation the uneven gains and statistics that training leaves."""
    for part in module.modules():
        if "Norm" in type(part).__name__:
            for name, tensor in part.state_dict().items():
                if name != "num_batches_tracked":
                    tensor += torch.rand(tensor.shape) * 0.6 - 0.3
    return module.eval()


def mlp():
    layers = [nn.Linear(12, 24), nn.ReLU(), nn.Linear(24, 24), nn.GELU(), nn.Linear(24, 3)]
    return nn.Sequential(*layers), normal(4, 12)


def cnn():
    model = nn.Sequential(
        nn.Conv2d(3, 8, 3, padding=1),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.MaxPool2d(3, 2, padding=1, ceil_mode=True),
        nn.Conv2d(8, 8, 3, stride=2, padding=2, dilation=2, groups=4),
        nn.BatchNorm2d(8),
        nn.Hardswish(),
        nn.AvgPool2d(3, 2, padding=1, ceil_mode=True, count_include_pad=False),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(8, 5),
    )
    return model, normal(2, 3, 14, 14)


def audio():
    model = nn.Sequential(
        nn.Conv1d(2, 6, 5, stride=2, padding=2, padding_mode="reflect"),
        nn.GroupNorm(2, 6),
        nn.PReLU(6),
        nn.AvgPool1d(3, 2, padding=1, ceil_mode=True),
        nn.ConvTranspose1d(6, 4, 3, stride=2, padding=1, output_padding=1, groups=2),
        nn.InstanceNorm1d(4, affine=True),
        nn.ELU(),
        nn.Upsample(scale_factor=1.5, mode="linear"),
        nn.LogSoftmax(1),
    )
    return model, normal(1, 2, 20)


def recommender():
    def forward(users, items, head, user, history, dense):
        return head(torch.cat([users(user), items(history), dense], 1))

    head = nn.Sequential(nn.Linear(20, 16), nn.ReLU(), nn.Linear(16, 1), nn.Sigmoid())
    model = Formula(forward, nn.Embedding(5000, 8), nn.EmbeddingBag(300, 8), head)
    return model, lambda: (torch.randint(5000, (2,)), torch.randint(300, (2, 5)), torch.randn(2, 4))


def ragged_bags():
    def forward(means, largest, ids, offsets):
        return means(ids, offsets) + largest(ids, offsets)

    def inputs():
        return torch.randint(20, (7,)), F.pad(torch.randint(8, (2,)).sort().values, (1, 0))

    bags = nn.EmbeddingBag(20, 4, padding_idx=3), nn.EmbeddingBag(20, 4, mode="max")
    return Formula(forward, *bags), inputs


def lstm():
    return nn.LSTM(5, 8, num_layers=2, batch_first=True, bidirectional=True), normal(2, 6, 5)


def gru():
    return nn.GRU(5, 8), normal(6, 2, 5)


def transformer_encoder():
    def forward(encoder, x, padding):
        causal = torch.ones(6, 6, dtype=torch.bool).triu(1)
        return encoder(x, mask=causal, src_key_padding_mask=padding)

    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
    model = Formula(forward, nn.TransformerEncoder(layer, 2))
    return model, lambda: (torch.randn(2, 6, 16), torch.arange(6) >= torch.randint(1, 7, (2, 1)))


def sentence_pooling():
    def forward(words, ids, mask):
        weights = mask[..., None].float()
        vectors = words(ids)
        mean = (vectors * weights).sum(1) / weights.sum(1).clamp(min=1e-9)
        peak = vectors.masked_fill(weights == 0, -torch.inf).amax(1)
        return F.normalize(mean, dim=1), peak

    def inputs():
        return torch.randint(40, (2, 6)), (torch.arange(6) < torch.randint(1, 7, (2, 1))).long()

    return Formula(forward, nn.Embedding(40, 8)), inputs


def tensor_tricks():
    def forward(x):
        x = F.fold(F.unfold(x, 2), (5, 7), 2)
        x[x < -1] = -1
        x[:, 0] = x[:, 1].roll(1, -1)
        return F.adaptive_max_pool2d(x, (3, 4)), torch.einsum("bcij,bckj->bik", x, x)

    return Formula(forward), normal(1, 2, 5, 7)


ZOO = [
    mlp,
    cnn,
    audio,
    recommender,
    ragged_bags,
    lstm,
    gru,
    transformer_encoder,
    sentence_pooling,
    tensor_tricks,
]
