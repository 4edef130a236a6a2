"""Bounds that follow from an argument about a whole formula, not from interval arithmetic."""

from __future__ import annotations

import math
from dataclasses import replace

from obliq.compiler.lowering.bounds import Bounds
from obliq.compiler.lowering.context import Context
from obliq.compiler.lowering.fixed import Fixed
from obliq.compiler.lowering.linear.sums import add, subtract, total
from obliq.compiler.lowering.nonlinear.comparisons import relu, require_between


def assume(context: Context, x: Fixed, bounds: Bounds) -> Fixed:
    """Return x with these bounds in place of the proved ones. The caller says why they hold.

    With `Context.check_assumptions`, a value outside them fails a range check.
    """
    if context.check_assumptions:
        require_between(context, x, float(bounds.low.min()), float(bounds.high.max()))
        if math.isfinite(bounds.row_sum):
            positive = relu(context, x)
            magnitudes = add(context, positive, subtract(context, positive, x))
            sums = total(context, magnitudes, len(x.shape) - 1)
            require_between(context, sums, -math.inf, bounds.row_sum)
    return replace(x, bounds=bounds)
