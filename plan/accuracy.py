"""How close a compiled model came to the float model on its samples."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class ColumnError:
    """The largest error of a float output, as a share of its column's size."""

    share: float
    # The place along the last axis, or None for an output without columns.
    column: int | None


@dataclass(frozen=True)
class Accuracy:
    tolerance: float
    # The samples that were measured, and all that there are. Fewer are picked for spread.
    measured: int
    samples: int
    columns: dict[str, ColumnError]
    # For each output of labels or integers, the share of its entries that changed.
    changed: dict[str, float]

    def misses(self) -> list[str]:
        """A sentence for each output that is not as right as it should be."""
        names = [name for name, error in self.columns.items() if error.share > self.tolerance]
        return [self._fact(name) for name in [*names, *filter(self.changed.get, self.changed)]]

    def facts(self) -> list[str]:
        basis = f"all {self.samples:,} samples" if self.samples > 1 else "one sample"
        if self.measured < self.samples:
            basis = (
                f"{self.measured:,} of {self.samples:,} samples, a subset picked for spread over "
                "the sizes of their inputs and outputs"
            )
        return [*map(self._fact, [*self.columns, *self.changed]), f"Errors are measured on {basis}"]

    def _fact(self, name: str) -> str:
        if name in self.changed:
            return f"Of the labels or integers in {name!r}, {100 * self.changed[name]:.3g}% changed"
        error = self.columns[name]
        column = "" if error.column is None else f" in column {error.column}"
        return (
            f"The worst error of {name!r} is {100 * error.share:.3g}% of its size{column}; the "
            f"tolerance is {100 * self.tolerance:.3g}%"
        )
