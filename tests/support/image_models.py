"""Tiny Hugging Face image folders with random weights, and pictures to ask them about."""

import json

import numpy as np
import torch
import transformers
from PIL import Image

LABELS = dict(enumerate(["ant", "bee", "cat", "dog", "eel", "fox", "gnu"]))
SQUARE = {"height": 16, "width": 16}
_VIT = {"image_size": 16, "patch_size": 8, "hidden_size": 16, "intermediate_size": 16}
_VIT |= {"num_hidden_layers": 1, "num_attention_heads": 2, "initializer_range": 0.1}
_STAGES = {"hidden_sizes": [4, 8], "depths": [1, 1]}
_CROPPING = {"size": {"shortest_edge": 20}, "crop_size": SQUARE}

# For each family: its configuration, the name of its image processor, and that one's settings.
FAMILIES = {
    "vit": (_VIT, "ViT", {"size": SQUARE}),
    "deit": (_VIT, "DeiT", {"size": {"height": 20, "width": 20}, "crop_size": SQUARE}),
    "resnet": (_STAGES | {"embedding_size": 4}, "ConvNext", {"size": 16, "crop_pct": 0.875}),
    "convnext": (
        _STAGES | {"num_stages": 2, "initializer_range": 0.2, "layer_scale_init_value": 0.5},
        "ConvNext",
        {"size": 16},
    ),
    "swin": (
        {"image_size": 16, "embed_dim": 8, "depths": [2], "num_heads": [2], "window_size": 2}
        | {"initializer_range": 0.2},
        "ViT",
        {"size": SQUARE},
    ),
    "mobilenet_v1": ({"depth_multiplier": 0.02, "image_size": 16}, "MobileNetV1", _CROPPING),
    "mobilenet_v2": ({"depth_multiplier": 0.05, "image_size": 16}, "MobileNetV2", _CROPPING),
    "dinov2": (_VIT | {"image_size": 32}, "Bit", _CROPPING),
}


def save_processor(folder, name, settings):
    content = {"image_processor_type": f"{name}ImageProcessor", **settings}
    (folder / "preprocessor_config.json").write_text(json.dumps(content))


def _settle_batch_norms(model):
    """Give them the statistics of real activations, as training would, so that none fades away."""
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1
            module.weight.data.fill_(0.5)
            module.bias.data.fill_(1)
            module.train()
    with torch.no_grad():
        model(torch.randn(32, 3, *[getattr(model.config, "image_size", 16)] * 2))
    model.eval()


def save_image_model(folder, family, head="ForImageClassification", **changes):
    torch.manual_seed(0)
    sizes, *processor = FAMILIES[family]
    config = transformers.AutoConfig.for_model(family, id2label=LABELS, **sizes | changes)
    model = getattr(transformers, type(config).__name__.replace("Config", head))(config).eval()
    _settle_batch_norms(model)
    model.save_pretrained(folder)
    save_processor(folder, *processor)
    return model


def picture(width=41, height=29, seed=0):
    """Smooth, and unlike itself when it is turned or its colours are swapped."""
    coarse = np.random.default_rng(seed).integers(0, 256, (4, 5, 3), np.uint8)
    return Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC)
