"""What every benchmark comes down to."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray
from obliq.runtime.encoding import Arrays
from obliq.runtime.variant import Variant


@dataclass(frozen=True)
class Case:
    """A program with one output, its inputs, and the plain result."""

    variant: Variant
    inputs: Arrays
    expected: NDArray[Any]
    # The largest difference that still counts as right.
    tolerance: float
    # Of lookups or comparisons, or of the values in a workload's input.
    count: int
