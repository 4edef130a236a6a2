"""What a model's configuration says about its head: the task, the labels, and how they compete."""

from __future__ import annotations

import re
from typing import get_args

from obliq.errors import InputError
from obliq.models.hub import Repository
from obliq.runtime.task import Problem, Task

# As the names of transformers' classes spell them.
HEADS: dict[Task, str] = {
    "text-classification": "ForSequenceClassification",
    "token-classification": "ForTokenClassification",
    "question-answering": "ForQuestionAnswering",
    "image-classification": "ForImageClassification",
}
_PROBLEMS: dict[str | None, Problem] = {
    "multi_label_classification": "multi_label",
    "regression": "regression",
}


def class_name(repository: Repository) -> str:
    return str((repository.config.get("architectures") or [""])[0])


def task_of(name: str) -> Task | None:
    """For the name of a model's class. One without a head gives embeddings."""
    found = (task for task, head in HEADS.items() if head in name)
    is_bare = name.endswith("Model") and not re.search("Head|For[A-Z]", name)
    return next(found, "embedding" if is_bare else None)


def require_task(repository: Repository, task: Task | None) -> None:
    """Another head may have weights of the same shapes, which would load and mean nothing."""
    if task is not None and task not in get_args(Task):
        raise InputError(f"There is no task {task!r}. Give one of {', '.join(get_args(Task))}.")
    own = task_of(class_name(repository))
    if task not in (None, "embedding", own) and own not in (None, "embedding"):
        raise InputError(
            f"{repository.name} was trained for {own}, not for {task}. Leave out the task, or "
            "choose another model."
        )


def labels_of(repository: Repository) -> tuple[str, ...]:
    names = repository.config.get("id2label") or {}
    return tuple(str(names[number]) for number in sorted(names, key=int))


def problem_of(repository: Repository) -> Problem:
    return _PROBLEMS.get(repository.config.get("problem_type"), "single_label")
