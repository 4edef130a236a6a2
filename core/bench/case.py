"""What every benchmark comes down to."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray
from obliq.plan.encoding import Arrays
from obliq.plan.variant import Variant
from obliq.runtime.stats import Phase, Stats

# More keys for the result, such as the paper's figure beside ours.
Figures = dict[str, float | str]


@dataclass(frozen=True)
class Case:
    """A program, its inputs, and the plain result."""

    variant: Variant
    inputs: Arrays
    expected: NDArray[Any]
    # The largest difference that still counts as right.
    tolerance: float
    # Of lookups or comparisons, or of the values in a workload's input.
    count: int
    figures: Callable[[Stats], Figures] = lambda _: {}
    # Online traffic that only the check needs: opening the results.
    uncounted: Phase = field(default_factory=Phase)
    # From the outputs to what is compared with `expected`.
    read: Callable[[Arrays], NDArray[Any]] = lambda outputs: outputs["y"]
    # Seconds of the work on the model alone that is done before there is a variant.
    built_in: float = 0.0


@dataclass(frozen=True)
class Trial:
    """A benchmark that is not one query of a program."""

    # Takes the emulated link. Raises `ObliqError` if the result is wrong.
    run: Callable[[str | None], tuple[Stats, Figures]]
    count: int
    figures: Callable[[Stats], Figures] = lambda _: {}
