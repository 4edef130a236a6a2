"""An image file to the pixel values that a model takes."""

from __future__ import annotations

import math
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from obliq.errors import AccuracyWarning, InputError
from obliq.formatting import printable
from obliq.runtime.task import Problem

if TYPE_CHECKING:
    from PIL.Image import Image

PIXELS = "pixel_values"
# A small file can unpack to any size. This many pixels take a third of a gigabyte in Pillow.
MAX_PIXELS = 80_000_000
# Of what a model's settings may ask for.
MAX_SIDE = 4096
_FILTERS = range(6)
_LARGEST_FACTOR = 1e6
_BRIGHTEST = 255


@dataclass(frozen=True)
class ImageSettings:
    """The public image side of a model: resize, cut out the centre, and scale each channel."""

    # The height and width to resize to, or the length of the shorter side, or None to leave it.
    resize: tuple[int, int] | int | None
    # Pillow's number for the filter.
    resample: int
    # The height and width of the centre that the model gets.
    crop: tuple[int, int]
    # The model's channel i is scale[i] * colour[channels[i]] + offset[i], for RGB from 0 to 255.
    channels: tuple[int, int, int]
    scale: tuple[float, float, float]
    offset: tuple[float, float, float]
    labels: tuple[str, ...] = ()
    problem: Problem = "single_label"

    @property
    def is_possible(self) -> bool:
        sides = [self.resize] if isinstance(self.resize, int) else self.resize or ()
        return (
            all(0 < side <= MAX_SIDE for side in (*sides, *self.crop))
            and self.resample in _FILTERS
            and sorted(self.channels) == [0, 1, 2]
            and all(abs(factor) <= _LARGEST_FACTOR for factor in (*self.scale, *self.offset))
        )

    @property
    def shape(self) -> tuple[int, ...]:
        return (1, len(self.channels), *self.crop)

    @property
    def value_range(self) -> tuple[float, float]:
        """No image gives a value outside of this."""
        ends = self._scaled(np.array([[0] * 3, [_BRIGHTEST] * 3]))
        return float(ends.min()), float(ends.max())

    def pixel_values(self, source: Any) -> NDArray[np.float32]:
        """The model's input for a path or a PIL image, as a batch of one."""
        image = read_image(source)
        if self.resize is not None:
            image = image.resize(self._resized(self.resize, *image.size), self.resample)
        height, width = self.crop
        left, top = (image.width - width) // 2, (image.height - height) // 2
        # Pillow fills with black where the image is smaller than the crop, as transformers does.
        colours = np.asarray(image.crop((left, top, left + width, top + height)))
        return self._scaled(colours).transpose(2, 0, 1)[None]

    def _scaled(self, colours: NDArray[Any]) -> NDArray[np.float32]:
        return np.asarray(colours[..., self.channels] * self.scale + self.offset, np.float32)

    @staticmethod
    def _resized(target: tuple[int, int] | int, width: int, height: int) -> tuple[int, int]:
        if not isinstance(target, int):
            return target[1], target[0]
        longer = int(target * max(width, height) / min(width, height))
        if target * longer > MAX_PIXELS:
            raise InputError(
                f"The image is {width:,} by {height:,} pixels, which is too narrow to resize for "
                "this model. Crop it."
            )
        return (target, longer) if width <= height else (longer, target)


def read_image(source: Any) -> Image:
    """Upright and in RGB, as transformers' `load_image` makes it. Transparency is dropped."""
    from PIL import Image

    if isinstance(source, Image.Image):
        with _decoding("The image"):
            return _upright(source, "The image")
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            f"Give one image as the path of a PNG or JPEG file or as a PIL image, not "
            f"{type(source).__name__}. For an array of colours, use PIL.Image.fromarray."
        )
    name = printable(os.fsdecode(source)[:200])
    # A pipe or a device might never end.
    if not os.path.isfile(source):
        raise InputError(f"There is no file {name}. Give the path of a PNG or JPEG file.")
    with _decoding(name):
        # This reads the header alone. `_upright` refuses what Pillow would warn of.
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            opened = Image.open(Path(source), formats=("PNG", "JPEG"))
        with opened:
            return _upright(opened, name)


def _upright(image: Image, name: str) -> Image:
    from PIL import ImageOps

    if not 0 < math.prod(image.size) <= MAX_PIXELS:
        raise InputError(
            f"{name} is {image.width:,} by {image.height:,} pixels, and must have from 1 to "
            f"{MAX_PIXELS:,} in all. Resize it."
        )
    image = ImageOps.exif_transpose(image) or image
    if image.mode.startswith(("I", "F")) and np.asarray(image).max() > _BRIGHTEST:
        warnings.warn(
            f"{name} has more than 8 bits of grey. All above {_BRIGHTEST} becomes white, as in "
            "transformers. Scale it to 8 bits first.",
            AccuracyWarning,
            stacklevel=2,
        )
    return image.convert("RGB")


@contextmanager
def _decoding(name: str) -> Iterator[None]:
    from PIL import Image, UnidentifiedImageError

    try:
        yield
    except (InputError, AccuracyWarning):
        raise
    except Image.DecompressionBombError as error:
        raise InputError(f"{name} has more than {MAX_PIXELS:,} pixels. Resize it.") from error
    except UnidentifiedImageError as error:
        raise InputError(f"{name} is neither a PNG nor a JPEG file. Save it as one.") from error
    except PermissionError as error:
        raise InputError(f"Cannot read {name}: {error.strerror}. Check its owner.") from error
    except Exception as error:  # Pillow's decoders raise errors of many unrelated classes.
        raise InputError(
            f"{name} is damaged ({printable(str(error))}). Save or copy it again."
        ) from error
