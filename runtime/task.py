"""What a Hugging Face model is for, and the outputs from which `predict` reads its answer."""

from __future__ import annotations

from typing import Literal

from obliq.plan import Plan

Task = Literal[
    "text-classification",
    "token-classification",
    "question-answering",
    "embedding",
    "image-classification",
    "text-generation",
]
# Whether a classifier picks one, several or none of its labels. Early bundles did not record it.
Problem = Literal["single_label", "multi_label", "regression", "unrecorded"]

# For each task, the sets of outputs that can give its answer, with the axes of each output:
# b is the batch of one, t counts tokens, and n is of any length. Capitals mark label numbers.
_FORMS: dict[Task, list[dict[str, str]]] = {
    "text-classification": [{"logits": "bn"}, {"logits": "B"}],
    "token-classification": [{"logits": "btn"}, {"logits": "BT"}],
    "question-answering": [{"start_logits": "bt", "end_logits": "bt"}],
    "embedding": [{"embedding": "bn"}, {"last_hidden_state": "btn"}],
    "image-classification": [{"logits": "bn"}, {"logits": "B"}],
    "text-generation": [],
}


def answering_outputs(task: Task, plan: Plan) -> list[str]:
    """The names of the outputs that hold the task's answer. Empty if the plan lacks them."""
    specs = {spec.name: spec for spec in plan.outputs}
    lengths = {"b": (1,), "t": plan.inputs[0].shape[-1:] if plan.inputs else ()}

    def has(name: str, axes: str) -> bool:
        spec = specs.get(name)
        return (
            spec is not None
            and spec.dtype.startswith("int" if axes.isupper() else ("float", "bfloat"))
            and len(spec.shape) == len(axes)
            and all(
                length > 0 and (length,) == lengths.get(axis, (length,))
                for axis, length in zip(axes.lower(), spec.shape, strict=True)
            )
        )

    fitting = (form for form in _FORMS[task] if all(map(has, form, form.values())))
    return list(next(fitting, ()))


def usual_outputs(task: Task) -> list[str]:
    return list(_FORMS[task][0])
