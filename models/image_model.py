"""Compiles a Hugging Face image model, for the pixels that its own processor makes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from obliq.compiler.settings import Settings
from obliq.errors import InputError, UnsupportedModelError
from obliq.frontend.compiling import ShapeCompiler
from obliq.frontend.ranges import Ranges
from obliq.frontend.samples import Shapes, finite_arrays
from obliq.models.checkpoint import load_model
from obliq.models.heads import labels_of, problem_of, task_of
from obliq.models.hub import Repository
from obliq.models.image_processor import image_settings
from obliq.models.pictures import calibration_pictures
from obliq.plan.encoding import Arrays
from obliq.runtime.bundle.contents import Bundle
from obliq.runtime.image import PIXELS
from obliq.runtime.task import Task
from obliq.torch_plugin.source import ModuleSource


class _Outputs(torch.nn.Module):
    """The logits, or the pooled features of a model without a head."""

    def __init__(self, model: torch.nn.Module, task: Task) -> None:
        super().__init__()
        self.model = model
        self.task = task

    def forward(self, pixel_values: torch.Tensor) -> dict[str, torch.Tensor]:
        outputs = self.model(pixel_values=pixel_values, return_dict=True)
        if self.task == "embedding":
            return {"embedding": outputs["pooler_output"].flatten(1)}
        return {"logits": outputs["logits"]}


class ImageModel:
    def __init__(self, repository: Repository, task: Task | None) -> None:
        if not repository.first_of("model.safetensors", "model.safetensors.index.json"):
            raise InputError(
                f"{repository.name} has no model.safetensors, and obliq reads no pickled weights. "
                "Save the model again with save_pretrained, and give that folder."
            )
        model = load_model(repository, task)
        found = task_of(type(model).__name__)
        if found not in ("image-classification", "embedding") or model.main_input_name != PIXELS:
            raise UnsupportedModelError(
                f"{repository.name} is a {type(model).__name__}, which neither classifies nor "
                "embeds one image. Load it in Python, and give it to obliq.compile with example "
                "inputs."
            )
        self.task: Task = found
        self.is_task_chosen = task is not None
        self.input_names = [PIXELS]
        self.image = image_settings(repository)
        if found == "image-classification":
            labels, problem = labels_of(repository), problem_of(repository)
            self.image = replace(self.image, labels=labels, problem=problem)
        self._repository = repository
        self._module = _Outputs(model, found).eval()

    def bundle(
        self,
        samples: Sequence[Any],
        tokens: Sequence[int] | None,
        shapes: Shapes,
        ranges: Ranges,
        settings: Settings,
        progress: Callable[[str], None] | None = None,
    ) -> Bundle:
        if tokens is not None:
            raise InputError("tokens (--tokens) is for text models, and this one takes an image.")
        if tuple(shapes.get(PIXELS, self.image.shape)) != self.image.shape:
            raise InputError(
                f"The model's image processor gives the shape {self.image.shape}, and larger "
                "batches fit it. Leave out the shape."
            )
        inputs = [*map(self._inputs, [*samples, *calibration_pictures(*self.image.crop)])]
        self._require_outputs(inputs[-1])
        source = ModuleSource(self._module, inputs[0])
        ranges = {PIXELS: self.image.value_range, **ranges}
        compiler = ShapeCompiler(source, inputs, ranges, settings, progress)
        # Each image is a query of its own, as it is when the model's library gets it alone.
        variant = compiler.first_variant({}, has_independent_rows=True)
        variant = replace(variant, revision=self._repository.revision)
        return Bundle([variant], task=self.task, image=self.image)

    def _inputs(self, sample: Any) -> Arrays:
        if isinstance(sample, np.ndarray | torch.Tensor):
            sample = {PIXELS: sample}
        if not isinstance(sample, Mapping):
            return {PIXELS: self.image.pixel_values(sample)}
        arrays = finite_arrays(sample)
        if list(arrays) != [PIXELS] or arrays[PIXELS].shape[1:] != self.image.shape[1:]:
            raise InputError(
                f"A sample must be an image, or {PIXELS!r} in the shape {self.image.shape}. For an "
                "array of colours, use PIL.Image.fromarray."
            )
        # The processor's own arithmetic may pass the ends of the range by a last digit.
        low, high = self.image.value_range
        pixels = arrays[PIXELS].astype(np.float32)
        clipped = pixels.clip(low, high)
        return {PIXELS: clipped if np.allclose(pixels, clipped) else pixels}

    def _require_outputs(self, inputs: Arrays) -> None:
        try:
            with torch.no_grad():
                self._module(torch.from_numpy(inputs[PIXELS]))
        except Exception as error:  # Each model's code refuses in its own way.
            raise UnsupportedModelError(
                f"{self._repository.name} gives no result for {self.task} on the pixels of its own "
                f"image processor ({error!r}). Load it in Python, and give it to obliq.compile "
                "with example inputs."
            ) from error
