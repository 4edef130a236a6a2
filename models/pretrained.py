"""A Hugging Face model's name or folder to a bundle, for `obliq.compile` and `obliq convert`."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from obliq.compiler.settings import Settings
from obliq.errors import InputError, ObliqError, UnsupportedModelError
from obliq.models.heads import class_name, require_task, task_of
from obliq.models.hub import Repository
from obliq.models.text_model import TextModel
from obliq.runtime.bundle.contents import Bundle
from obliq.runtime.task import Task, answering_outputs, usual_outputs

if TYPE_CHECKING:
    from obliq.frontend.ranges import Ranges
    from obliq.frontend.samples import Shapes
    from obliq.models.image_model import ImageModel
    from obliq.models.language_model import LanguageModel

    Pretrained = TextModel | ImageModel | LanguageModel

# Keys that only the configuration of a model of images has.
_IMAGE_KEYS = {"num_channels", "image_size", "patch_size"}


def is_pretrained(source: Any) -> bool:
    """Whether this names a Hugging Face model, and no ONNX file."""
    if isinstance(source, str):
        return not (os.path.isfile(source) or source.endswith(".onnx"))
    return isinstance(source, os.PathLike) and Path(source).is_dir()


def open_pretrained(name: str, task: Task | None = None) -> Pretrained:
    repository = Repository(name)
    require_task(repository, task)
    config = repository.config
    if "pretrained_cfg" in config:
        raise UnsupportedModelError(
            f"{name} is a model of timm, not of transformers. Load it with timm, and give the "
            "module to obliq.compile with example inputs."
        )
    has_pixels = config.keys() & _IMAGE_KEYS and "vocab_size" not in config
    is_image = has_pixels or "image-classification" in (task, task_of(class_name(repository)))
    if not is_image and task != "text-generation":
        return TextModel(repository, task=task)
    if not (find_spec("torch") and find_spec("transformers")):
        raise ObliqError(
            f"{name} is an image model, which needs torch. Install obliq with its extra [torch], "
            "or convert an ONNX file by its path."
            if is_image
            else "Compiling for text generation needs torch. Install obliq with its extra [torch]."
        )
    if task == "text-generation":
        from obliq.models.language_model import LanguageModel

        return LanguageModel(repository)
    from obliq.models.image_model import ImageModel

    return ImageModel(repository, task)


def bundle_of(
    model: Pretrained,
    samples: Sequence[Any],
    tokens: Sequence[int] | None,
    shapes: Shapes,
    ranges: Ranges,
    settings: Settings,
    progress: Callable[[str], None] | None = None,
) -> Bundle:
    """A sample is a text, a pair of texts, an image, or a dict of the model's input arrays."""
    names, task = model.input_names, model.task
    if unknown := sorted({*shapes, *ranges} - set(names)):
        raise InputError(f"The model has no input {unknown[0]!r}. Its inputs are {names}.")
    if settings.labels_only and task in ("question-answering", "embedding"):
        raise InputError(
            f"labels_only is for classifiers. The answer of {task} is made from all of the "
            "outputs' values, so leave that option out."
        )
    bundle = model.bundle(samples, tokens, shapes, ranges, settings, progress)
    if task and model.is_task_chosen and not answering_outputs(task, bundle.plans[0]):
        raise InputError(
            f"For {task}, the client needs the outputs {usual_outputs(task)}, and the model does "
            "not give them in that form. Leave out the task or the choice of outputs."
        )
    return bundle
