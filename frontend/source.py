"""What every kind of model offers to the compiler."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

from obliq.ir.graph import Graph
from obliq.plan.encoding import Arrays


@runtime_checkable
class Source(Protocol):
    """A model to compile. Its float outputs are None where it cannot be run."""

    # Whether it computes in 16-bit floats.
    is_half: bool
    accepts_other_shapes: bool
    # Whether the Constant nodes of its ONNX form are literals of the code, and never weights.
    has_literals: bool

    def has_changed(self) -> bool: ...
    def named_inputs(self, example: Any) -> dict[str, Any]: ...
    def to_graph(
        self,
        example: Arrays | None,
        shapes: Mapping[str, Sequence[int]],
        outputs: Sequence[str] | None,
        rounds: bool,
    ) -> Graph:
        """`rounds` says whether a quantised model's activations are rounded, or only saturated."""

    def accepts_batch(self, size: int) -> bool: ...
    def float_outputs(self, inputs: Arrays) -> Arrays | None: ...
    def second_opinion(self, inputs: Arrays) -> Arrays | None: ...
