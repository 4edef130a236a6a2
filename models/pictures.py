"""Drawn pictures that show the compiler the range of an image model's values.

Noise alone would not do: a photograph has flat areas, sharp edges and objects of every size. Heaps
of overlapping shapes have the same statistics (the "dead leaves" model of natural images).
"""

from __future__ import annotations

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

_SHAPES = 600
_BRIGHTEST = 255
# For each heap: how far its colours are from grey, its brightness, and its blur in pixels.
_HEAPS = ((1.0, 1.0, 0.0), (0.3, 1.0, 0.6), (0.0, 1.0, 0.0), (0.6, 0.25, 1.0), (0.7, 1.0, 3.0))


def calibration_pictures(height: int, width: int) -> list[Image.Image]:
    """The compiler adds black, white and noise by itself, from the range of the input."""
    generator = np.random.default_rng(0)
    heaps = [_heap(generator, height, width, *style) for style in _HEAPS]
    return [*heaps, _on_white(heaps[0]), _stripes(height, width), _page(generator, height, width)]


def _heap(
    generator: np.random.Generator,
    height: int,
    width: int,
    saturation: float,
    brightness: float,
    blur: float,
) -> Image.Image:
    image = Image.new("RGB", (width, height), "grey")
    draw = ImageDraw.Draw(image)
    radii = max(height, width) / 2 * generator.uniform(0.15, 1, _SHAPES) ** 4
    for radius in np.sort(radii)[::-1] * np.linspace(1, 0.2, _SHAPES) + 1:
        grey, tint = generator.uniform(), generator.uniform(size=3)
        colour = _BRIGHTEST * brightness * (grey + saturation * (tint - grey))
        x, y = generator.uniform(0, [width, height])
        sides, angle = int(generator.choice([3, 4, 24])), generator.uniform(0, 360)
        draw.regular_polygon((x, y, radius), sides, angle, tuple(colour.astype(int).tolist()))
    return image.filter(ImageFilter.GaussianBlur(blur))


def _on_white(picture: Image.Image) -> Image.Image:
    """One object on a blank ground, as in a catalogue."""
    mask = Image.new("1", picture.size)
    width, height = picture.size
    ImageDraw.Draw(mask).ellipse((width / 5, height / 5, width * 4 / 5, height * 4 / 5), 1)
    return Image.composite(picture, Image.new("RGB", picture.size, "white"), mask)


def _stripes(height: int, width: int) -> Image.Image:
    """Rings that get finer outwards, so that some excite each filter of edges fully."""
    y, x = np.ogrid[:height, :width]
    phase = ((y - height / 2) ** 2 + (x - width / 2) ** 2) / max(height, width)
    return Image.fromarray(np.where(np.sin(phase) > 0, _BRIGHTEST, 0).astype(np.uint8))


def _page(generator: np.random.Generator, height: int, width: int) -> Image.Image:
    image = Image.new("RGB", (width, height), "white")
    letters = generator.choice(list("abcdefghijklmnopqrstuvwxyz    "), (height // 10 + 1, width))
    ImageDraw.Draw(image).multiline_text((2, 2), "\n".join(map("".join, letters)), "black")
    return image
