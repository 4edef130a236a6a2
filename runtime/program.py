"""A compiled model: the public plan and the server's weights."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from obliq.errors import ChangedModelError
from obliq.plan import Plan, Weights
from obliq.plan.choice import choose_plan, fits, fits_in_pieces
from obliq.plan.encoding import Arrays, bind_inputs
from obliq.plan.simulator import first_failed_check
from obliq.plan.variant import Variant
from obliq.runtime.asking import Asking
from obliq.runtime.bundle.contents import Bundle
from obliq.runtime.bundle.folder import read_bundle, write_bundle
from obliq.runtime.bundle.public import PublicPart
from obliq.runtime.client.batch import Batch
from obliq.runtime.generation import Runs
from obliq.runtime.local import SimulatedRuns, local_runs, run_locally
from obliq.runtime.report.costs import Report, build_report
from obliq.runtime.stats import Result


class Program(Asking):
    """A compiled model, with its weights. `obliq.compile` and `obliq.load` make one."""

    def __init__(
        self,
        plan: Plan,
        weights: Weights,
        error: Mapping[str, float],
        recompile: Callable[[Arrays], Program] | None = None,
    ) -> None:
        """`recompile` gives the same model's program for inputs of other shapes."""
        self.bundle = Bundle([Variant(plan, weights, error)])
        self._recompile = recompile
        # Kept apart, so that what is saved does not depend on the calls made before.
        self._recompiled: list[Variant] = []

    @classmethod
    def from_bundle(
        cls, bundle: Bundle, recompile: Callable[[Arrays], Program] | None = None
    ) -> Program:
        first = bundle.variants[0]
        program = cls(first.plan, first.weights, first.error, recompile)
        program.bundle = bundle
        return program

    @property
    def plan(self) -> Plan:
        """The public plan, for the first set of input shapes. `print` shows its instructions."""
        return self.bundle.variants[0].plan

    @property
    def weights(self) -> Weights:
        """The server's secret integers for that plan."""
        return self.bundle.variants[0].weights

    @property
    def error(self) -> Mapping[str, float]:
        """By output name: the largest difference from the float model on the calibration data."""
        return self.bundle.variants[0].error

    def run(self, /, *inputs: Any, **named_inputs: Any) -> Result:
        """Run both parties on this machine, over the real protocols."""
        return self._labelled(self._inputs(inputs, named_inputs), simulate=False)

    def simulate(self, /, *inputs: Any, **named_inputs: Any) -> Result:
        """Do the same fixed-point arithmetic in the clear, which is fast and not private.

        It rounds at random as the protocols do, from a fixed seed. So it matches `run` within the
        rounding error, and not bit for bit. Its `RangeError` names the layer.
        """
        return self._labelled(self._inputs(inputs, named_inputs), simulate=True)

    def report(self) -> Report:
        """Return each layer's protocol, format and cost, and what is public.

        `str` of it is the table of `obliq inspect`, and its `to_dict()` is that command's JSON.
        """
        return build_report(self.bundle)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write a bundle. If this fails, a bundle that was there before is intact."""
        write_bundle(Path(folder), self.bundle)

    def bind(self, positional: Sequence[Any], named: Mapping[str, Any]) -> tuple[Variant, Arrays]:
        """A call's inputs by name, and the variant that takes their shapes."""
        return self._variant_for(self._inputs(positional, named))

    def _variant_for(self, inputs: Arrays) -> tuple[Variant, Arrays]:
        arrays = bind_inputs(self.plan, (), inputs)
        variants = [*self.bundle.variants, *self._recompiled]
        if self._recompile and not any(fits(variant.plan, arrays) for variant in variants):
            try:
                self._recompiled += self._recompile(arrays).bundle.variants
            except ChangedModelError:
                if not any(fits_in_pieces(variant.plan, arrays) for variant in variants):
                    raise
            variants = [*self.bundle.variants, *self._recompiled]
        return variants[choose_plan([variant.plan for variant in variants], arrays)], arrays

    @property
    def _public(self) -> PublicPart:
        return self.bundle.public_part

    def _reply_runs(
        self, public: PublicPart, order: Sequence[int], simulate: bool
    ) -> AbstractContextManager[Runs]:
        variants = self.bundle.variants
        return (
            nullcontext(SimulatedRuns(variants, order)) if simulate else local_runs(variants, order)
        )

    def _evaluate(
        self, inputs: Arrays, simulate: bool, progress: Callable[[float], Any] | None = None
    ) -> Result:
        variant, arrays = self._variant_for(inputs)
        if not simulate:
            return run_locally(variant, arrays, progress=progress)
        batch = Batch(variant.plan, arrays)
        explain = partial(first_failed_check, variant.plan, variant.weights)
        return batch.result(map(variant.simulate, batch.queries()), None, explain)


def load(folder: str | os.PathLike[str]) -> Program:
    """Read a bundle that `Program.save` or `obliq convert` wrote."""
    return Program.from_bundle(read_bundle(Path(folder)))
