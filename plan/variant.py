"""A model compiled for one set of input shapes, as the server holds it."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, fields
from functools import cached_property
from weakref import WeakSet

from obliq import _kernels
from obliq.errors import InputError
from obliq.plan import Plan, Weights
from obliq.plan.accuracy import Accuracy
from obliq.plan.encoding import Integers
from obliq.plan.simulator import CheckedSimulator

_frozen_encodings: WeakSet[_kernels.EncodedWeights] = WeakSet()
_listing = threading.Lock()


@dataclass(frozen=True, eq=False)
class Variant:
    plan: Plan
    weights: Weights
    # By output name: the largest difference from the float model on the calibration data.
    error: Mapping[str, float]
    # None where there were no samples, and in a bundle of format 1.
    accuracy: Accuracy | None = None
    # The commit of a model from the Hugging Face hub.
    revision: str | None = None

    @cached_property
    def encoded_weights(self) -> _kernels.EncodedWeights:
        """The weights as the protocols use them. Encoded once, and shared by all sessions.

        Variants that hold the same read-only arrays also share what they encode alike.
        """
        is_frozen = not any(array.flags.writeable for array in self.weights)
        with _listing:
            siblings = list(_frozen_encodings) if is_frozen else []
        with _fitting():
            encoded = _kernels.EncodedWeights(self.plan.schedule, self.weights, siblings)
        if is_frozen:
            with _listing:
                _frozen_encodings.add(encoded)
        return encoded

    @cached_property
    def checked_simulator(self) -> CheckedSimulator:
        with _fitting():
            return CheckedSimulator(self.plan, self.weights)

    def __getstate__(self) -> dict[str, object]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def simulate(self, query: Integers) -> Integers:
        with _fitting():
            return self.plan.schedule.simulate(self.weights, query)


@contextmanager
def _fitting() -> Iterator[None]:
    try:
        yield
    except _kernels.PlanError as error:
        raise InputError(
            f"The weights do not fit the plan: {error}. Convert the model again."
        ) from error
