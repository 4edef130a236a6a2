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


# By the version that each step reads.
_STEPS: dict[int, Callable[[Document], None]] = {1: _from_version_1}

VERSION = max(_STEPS) + 1


def upgraded(document: Document) -> Document:
    """Raise LookupError, TypeError or AttributeError if the document is not of its version."""
    for version in range(document["version"], VERSION):
        _STEPS[version](document)
    return document | {"version": VERSION}
