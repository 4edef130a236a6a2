"""Brings the public part of an earlier bundle to the present format, one version at a time.

A step works on the parsed JSON, and is never changed once it is released. The stored bytes stay as
they are, so a bundle keeps its fingerprint.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

Document = dict[str, Any]


def _from_version_1(document: Document) -> None:
    for plan in document["plans"]:
        plan["has_range_bit"] = plan.pop("checked")
        plan["rounding"] = "fast"
        # Version 1 did not record which values of the model stand in its plans.
        plan["public_values"] = None


def _from_version_2(document: Document) -> None:
    """Tell a text model's task from its outputs, where they leave no doubt."""
    vocabulary = document["vocabulary"]
    if not vocabulary:
        return
    vocabulary.setdefault("problem", "unrecorded")
    outputs = document["plans"][0]["outputs"]
    scores = {spec["name"]: spec["shape"] for spec in outputs if "float" in spec["dtype"]}
    numbers = {spec["name"]: spec["shape"] for spec in outputs if "int" in spec["dtype"]}
    # A configuration without labels has two. A language model has a logit for each word instead.
    labels = len(vocabulary.get("labels", ())) or 2
    if len(scores.get("logits", ())) == 2 or len(numbers.get("logits", ())) == 1:
        document["task"] = "text-classification"
    elif scores.get("logits", [])[2:] == [labels]:
        document["task"] = "token-classification"
    elif {"start_logits", "end_logits"} <= scores.keys():
        document["task"] = "question-answering"
    elif {"embedding", "last_hidden_state"} & scores.keys():
        document["task"] = "embedding"


def _from_version_3(document: Document) -> None:
    document["decoding"] = None
    for plan in document["plans"]:
        plan["entry"] = None


# By the version that each step reads.
_STEPS: dict[int, Callable[[Document], None]] = {
    1: _from_version_1,
    2: _from_version_2,
    3: _from_version_3,
}

VERSION = max(_STEPS) + 1


def upgraded(document: Document) -> Document:
    """Raise LookupError, TypeError or AttributeError if the document is not of its version."""
    for version in range(document["version"], VERSION):
        _STEPS[version](document)
    return document | {"version": VERSION}
