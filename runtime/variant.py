"""A model compiled for one set of input shapes, as the server holds it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

from obliq import _kernels
from obliq.errors import InputError
from obliq.runtime.encoding import Integers
from obliq.runtime.plan import Plan, Weights


@dataclass(frozen=True, eq=False)
class Variant:
    plan: Plan
    weights: Weights
    # By output name: the largest difference from the float model on the calibration data.
    error: Mapping[str, float]

    @cached_property
    def model(self) -> _kernels.Model:
        """The weights as the protocols use them. Encoded once, and shared by all sessions."""
        with _fitting():
            return _kernels.Model(self.plan.circuit, self.weights)

    def simulate(self, query: Integers) -> Integers:
        with _fitting():
            return self.plan.circuit.simulate(self.weights, query)


@contextmanager
def _fitting() -> Iterator[None]:
    try:
        yield
    except _kernels.PlanError as error:
        raise InputError(
            f"The weights do not fit the plan: {error}. Convert the model again."
        ) from error
