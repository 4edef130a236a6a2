"""What a user has, such as a text or an image, as a query and a way to read its outputs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from obliq.errors import InputError
from obliq.plan import Plan
from obliq.plan.encoding import Arrays
from obliq.plan.table import Table
from obliq.runtime import answers
from obliq.runtime.bundle.public import PublicPart
from obliq.runtime.image import PIXELS, ImageSettings
from obliq.runtime.tables.calls import as_probabilities, inputs_of_rows, prediction
from obliq.runtime.tables.rows import rows_of
from obliq.runtime.task import Task, answering_outputs, usual_outputs
from obliq.runtime.text import encode_for_plans

_BEST_IMAGE_LABELS = 5
_GENERATES = "This model generates text. Call generate, or give `run` or `query` a --text."


@dataclass(frozen=True)
class Question:
    """Whatever can be refused is refused when this is made, before a query is paid for."""

    inputs: Arrays
    # From the query's outputs to what `predict` returns.
    read: Callable[[Arrays], Any]


def pose(public: PublicPart, data: Any, text_pair: str | None = None) -> Question:
    if table := public.table:
        if text_pair is not None:
            raise InputError("This model takes the rows of a table. Leave out text_pair.")
        return about_rows(table, public.plans, data)
    if reason := why_no_predictions(public):
        raise InputError(reason)
    assert public.task
    if public.image is None:
        return _about_text(public, public.task, data, text_pair)
    if text_pair is not None:
        raise InputError("This model takes one image, and no text_pair. Leave that out.")
    return _about_image(public.image, public.task, public.plans[0], data)


def about_rows(table: Table, plans: Sequence[Plan], rows: Any) -> Question:
    return Question(inputs_of_rows(table, plans, rows_of(table, rows)), partial(prediction, table))


def about_probabilities(public: PublicPart, rows: Any) -> Question:
    if public.table is None or (name := public.table.probabilities) is None:
        raise InputError(
            "This model gives no probabilities for rows of a table: it is no classifier that has "
            "them, or they were left out when it was compiled. Use predict."
        )
    inputs = about_rows(public.table, public.plans, rows).inputs
    return Question(inputs, lambda outputs: as_probabilities(outputs[name]).astype(np.float64))


def require_single_queries(public: PublicPart) -> None:
    if public.decoding:
        raise InputError(_GENERATES)


def why_no_predictions(public: PublicPart) -> str | None:
    if public.decoding:
        return _GENERATES
    if public.task is None and public.vocabulary:
        return (
            "This model has no task that predict knows. Call run(**tokenize(text)) for its "
            'outputs, or convert it again with a task, such as "embedding".'
        )
    if public.task is None:
        return (
            "This model takes arrays, so give them to run (--input). predict is for an estimator, "
            "or a Hugging Face model that was converted by its name or folder."
        )
    if not all(answering_outputs(public.task, plan) for plan in public.plans):
        return (
            f"For {public.task}, predict reads the outputs {usual_outputs(public.task)}, which "
            "this bundle does not give in that form. Call run, or convert the model with them."
        )
    return None


def _about_image(settings: ImageSettings, task: Task, plan: Plan, image: Any) -> Question:
    name = answering_outputs(task, plan)[0]

    def read(outputs: Arrays) -> Any:
        row = outputs[name][0]
        if task == "embedding":
            return row
        return answers.ranked_labels(row, settings.labels, settings.problem, _BEST_IMAGE_LABELS)

    return Question({PIXELS: settings.pixel_values(image)}, read)


def _about_text(public: PublicPart, task: Task, text: Any, text_pair: str | None) -> Question:
    vocabulary = public.vocabulary
    if text_pair is not None and task in ("token-classification", "embedding"):
        raise InputError(f"A model for {task} takes one text. Leave out text_pair (--text-pair).")
    encoding, plan, inputs = encode_for_plans(vocabulary, public.plans, text, text_pair)
    assert vocabulary
    if task == "question-answering":
        answers.context_tokens(encoding)

    def read(outputs: Arrays) -> Any:
        rows: list[NDArray[Any]] = [outputs[name][0] for name in answering_outputs(task, plan)]
        match task:
            case "token-classification":
                return answers.entities(rows[0], text, encoding, vocabulary)
            case "question-answering":
                return answers.best_span(rows[0], rows[1], text_pair or "", encoding)
            case "embedding":
                # sentence-transformers takes this mean for a model that declares no pooling.
                return rows[0] if rows[0].ndim == 1 else np.mean(rows[0][: len(encoding)], 0)
        return answers.ranked_labels(rows[0], vocabulary.labels, vocabulary.problem)

    return Question(inputs, read)
