"""Quantises each of a model's parameters once, for all its uses and for all its plans.

Plans that hold the very same array, in the same pool, share one encoding of it on a server.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray
from obliq._kernels import limits
from obliq.compiler.lowering.assembler import Stored, stored
from obliq.compiler.lowering.bounds import spectral_norm
from obliq.compiler.lowering.fixed import Constant, integer_bits
from obliq.compiler.lowering.pools import Precedent
from obliq.ir.functions import Reals
from obliq.plan import Plan, Weights
from obliq.plan import instructions as ops

# A use that wants at most this many bits more than an earlier plan has makes do with those.
_FORGONE_BITS = 1


@dataclass(frozen=True, eq=False)
class Quantised:
    """A parameter as integers / 2**fraction."""

    array: Stored
    shape: tuple[int, ...]
    fraction: int
    # The signed width of the largest.
    bits: int

    @property
    def integers(self) -> NDArray[Any]:
        return self.array.reshape(self.shape)

    @property
    def reals(self) -> Reals:
        return np.asarray(self.integers * 2.0**-self.fraction)

    @cached_property
    def column_norms(self) -> Reals:
        reals = self.reals
        return np.asarray(np.sqrt(np.einsum("...ij,...ij->...j", reals, reals))[..., None, :])

    @cached_property
    def row_norm(self) -> float:
        """Of the longest row."""
        energies = np.einsum("...j,...j->...", self.integers, self.integers, dtype=np.float64)
        return math.ldexp(math.sqrt(float(energies.max())), -self.fraction)

    @cached_property
    def spectral_norm(self) -> float:
        return math.ldexp(spectral_norm(self.integers), -self.fraction)


@dataclass(eq=False)
class Parameter:
    """What is known of one constant, by its content."""

    # For each column of a matrix: the sum of its magnitudes, and of its squares.
    sums: Reals
    energies: Reals
    # The fraction in the plans so far, if it is in any.
    settled: int | None = None
    versions: dict[int, Quantised] = field(default_factory=dict)

    def fraction_for(self, wanted: int) -> int:
        is_enough = self.settled is not None and wanted <= self.settled + _FORGONE_BITS
        return self.settled if self.settled is not None and is_enough else wanted

    def quantised(self, constant: Constant, fraction: int) -> Quantised:
        if fraction not in self.versions:
            integers = constant.integers(fraction)
            bits = integer_bits(integers)
            array = stored(integers, narrow=bits <= limits.NARROW_WEIGHT_BITS)
            self.versions[fraction] = Quantised(array, constant.shape, fraction, bits)
        return self.versions[fraction]


@dataclass
class Parameters:
    """Lives as long as more plans of the model may be compiled."""

    precedents: list[Precedent] = field(default_factory=list)
    # The buckets in which those plans hash each table, by the `id` of its array.
    buckets: dict[int, int] = field(default_factory=dict)
    _known: dict[object, Parameter] = field(default_factory=dict)

    def __reduce__(self) -> tuple[type[Parameters], tuple[()]]:
        """A copy's arrays would lie elsewhere, so it starts afresh."""
        return Parameters, ()

    def of(self, constant: Constant) -> Parameter:
        value = np.ascontiguousarray(constant.value)
        key = value.shape, value.dtype.name, xxhash.xxh3_128_digest(value.data.cast("B"))
        if key not in self._known:
            energies = np.einsum("...ij,...ij->...j", value, value, dtype=np.float64)
            self._known[key] = Parameter(np.abs(value).sum(-2, np.float64), energies)
        return self._known[key]

    def keep_only(self, weights: Weights) -> None:
        """Forget the versions that attempts at another precision have made."""
        held = set(map(id, weights))
        for parameter in self._known.values():
            parameter.versions = {
                fraction: version
                for fraction, version in parameter.versions.items()
                if id(version.array) in held or fraction == parameter.settled
            }

    def settle(self, plan: Plan, weights: Weights) -> None:
        """Take this plan as a precedent, and forget the versions that other attempts made."""
        self.keep_only(weights)
        for parameter in self._known.values():
            parameter.settled = max(parameter.versions, default=None)
        for step in plan.instructions:
            if step.op == ops.Fable.name:
                lookup: Any = step.attributes
                self.buckets.setdefault(id(weights[lookup["weight"]]), lookup["buckets"])
        for operation in weight_pools(plan).values():
            arrays = tuple(id(weights[index]) for index in operation.weights or ())
            if all(arrays != precedent.arrays for precedent in self.precedents):
                self.precedents.append(Precedent(arrays, operation))


def weight_pools(plan: Plan) -> dict[int, ops.Pool]:
    """By the place of their instructions."""
    attributes: dict[int, Any] = {
        place: step.attributes
        for place, step in enumerate(plan.instructions)
        if step.op == ops.Pool.name and "weights" in step.attributes
    }
    return {place: ops.Pool(**values) for place, values in attributes.items()}
