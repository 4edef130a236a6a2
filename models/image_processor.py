"""Reads a model's image processor into plain settings, and proves that both give the same pixels.

Processors differ in more than their files say, such as in how `crop_pct` enters. So the scales of
the colours are measured, and each known way to resize is tried against the processor itself.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import transformers
from numpy.typing import NDArray
from obliq.errors import InputError, UnsupportedModelError
from obliq.models.checkpoint import pretrained
from obliq.models.hub import Repository
from obliq.runtime.image import PIXELS, ImageSettings
from PIL import Image

# Widths and heights: wide and tall, larger and smaller than a model's input, odd and even.
_PROBES = ((640, 427), (301, 500), (97, 64), (45, 46), (512, 512))
_BRIGHTEST = 255
# As a share of one of the 255 steps of a colour: float32 rounding, and no pixel that differs.
_NOISE = 0.01
# LeViT's processor crops to this share, and has no setting for it.
_USUAL_CROP = 224 / 256


def image_settings(repository: Repository) -> ImageSettings:
    if not repository.first_of("preprocessor_config.json", "processor_config.json"):
        raise InputError(
            f"{repository.name} has no preprocessor_config.json, which says how to prepare an "
            "image. Save the model's image processor there with save_pretrained."
        )
    # With torchvision installed the default would be its resizing, which a client lacks.
    processor = pretrained(transformers.AutoImageProcessor, repository, use_fast=False)
    generator = np.random.default_rng(0)
    probes = [
        Image.fromarray(generator.integers(0, _BRIGHTEST + 1, (height, width, 3), np.uint8))
        for width, height in _PROBES
    ]
    # A processor may refuse RGB, or lack the usual settings.
    with suppress(ValueError, TypeError, AttributeError, LookupError):
        expected = [_pixels(processor, probe) for probe in probes]
        for settings in _candidates(processor, expected[0].shape[-2:]):
            if settings.is_possible and all(
                _is_same(settings, *pair) for pair in zip(probes, expected, strict=True)
            ):
                return settings
    raise UnsupportedModelError(
        f"obliq cannot follow the {type(processor).__name__} of {repository.name}: it does more "
        "than resize an RGB image to one size, crop its centre and scale its colours. Give the "
        "module itself to obliq.compile, and prepare the pixels with transformers."
    )


def _is_same(settings: ImageSettings, probe: Image.Image, expected: NDArray[Any]) -> bool:
    found = settings.pixel_values(probe)
    allowed = _NOISE * min(map(abs, settings.scale))
    return found.shape == expected.shape and bool(np.abs(found - expected).max() <= allowed)


def _pixels(processor: Any, image: Image.Image) -> NDArray[np.float64]:
    return np.asarray(processor(images=image, return_tensors="np")[PIXELS], np.float64)


def _candidates(processor: Any, crop: tuple[int, ...]) -> Iterator[ImageSettings]:
    height, width = crop

    def centre(colour: tuple[int, ...]) -> NDArray[np.float64]:
        flat = Image.new("RGB", (width, height), colour)
        return _pixels(processor, flat)[0, :, height // 2, width // 2]

    black = centre((0, 0, 0))
    # A row for each of the model's channels, and a column for each of red, green and blue.
    gains = np.stack([centre(tuple(x)) - black for x in np.diag([_BRIGHTEST] * 3).tolist()], 1)
    channels = np.abs(gains).argmax(1)
    scale = gains[range(3), channels] / _BRIGHTEST
    resample = getattr(processor, "resample", None)
    for resize in _resizings(processor):
        yield ImageSettings(
            resize,
            int(Image.Resampling.BILINEAR if resample is None else resample),
            (height, width),
            tuple(channels.tolist()),
            tuple(scale.tolist()),
            tuple(black.tolist()),
        )


def _resizings(processor: Any) -> Iterator[tuple[int, int] | int | None]:
    size = dict(getattr(processor, "size", None) or {})
    for share in (1, getattr(processor, "crop_pct", None) or _USUAL_CROP):
        if size.get("height") and size.get("width"):
            yield int(size["height"] / share), int(size["width"] / share)
        if side := int((size.get("shortest_edge") or size.get("height") or 0) / share):
            yield side
            yield side, side
    yield None
