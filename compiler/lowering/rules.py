"""One rule for each op of the IR."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from obliq.compiler.calibration import Calibration, Seen
from obliq.compiler.lowering import formats, state
from obliq.compiler.lowering.assembler import MAX_RING
from obliq.compiler.lowering.context import Context
from obliq.compiler.lowering.fixed import WORKING_BITS, Constant, Fixed, Value
from obliq.compiler.lowering.linear import layout, products, sums
from obliq.compiler.lowering.linear.convolution import Convolution, convolve
from obliq.compiler.lowering.linear.matmul import matmul
from obliq.compiler.lowering.linear.wide import Product
from obliq.compiler.lowering.lookups import embedding, join, keyed
from obliq.compiler.lowering.noise import Noise
from obliq.compiler.lowering.nonlinear import comparisons, quantizing, steps
from obliq.compiler.lowering.nonlinear.activations import activation
from obliq.compiler.lowering.nonlinear.maximum import argmax, maximum
from obliq.compiler.lowering.nonlinear.normalization import normalize
from obliq.compiler.lowering.nonlinear.powers import power
from obliq.compiler.lowering.nonlinear.softmax import softmax
from obliq.compiler.lowering.oblivious_memory import indexing
from obliq.compiler.lowering.trees.evaluation import evaluate_forest
from obliq.ir.evaluate import compute
from obliq.ir.formulas import by_formula
from obliq.ir.functions import FUNCTIONS
from obliq.ir.graph import Node
from obliq.ir.keys import is_join

# For fewer values, comparing fewer bits saves too little to be worth any error.
_FEWEST_COARSE_SIGNS = 2**14


@dataclass(frozen=True)
class Step:
    """A node, with the values of its inputs."""

    context: Context
    node: Node
    values: list[Value]
    calibration: Calibration
    noise: Noise
    # A step function will read the result, or this is one, and no bit may be dropped.
    is_lossless: bool
    # Of a guarded reciprocal: what it divides, which may be a row of zeros.
    dividend: Value | None
    # Of a matrix product over windows. Its first value is then the image.
    convolution: Convolution | None
    # Of a maximum: the ReLU that is its only reader, and that would round it anyway.
    rectifier: Node | None

    @property
    def seen(self) -> Seen:
        return self.calibration.values[self.node]

    @property
    def x(self) -> Fixed:
        return formats.materialise(self.context, self.values[0])

    def __getitem__(self, attribute: str) -> Any:
        return self.node.attributes[attribute]

    @property
    def fraction(self) -> int:
        """Return the fraction that the result needs, with some bits to spare."""
        return self.context.fraction_for(self.seen.fine) + 4

    def aligned(self, values: list[Value], *, losslessly: bool = False) -> list[Fixed]:
        wanted = self.finest(values, self.fraction)
        return sums.aligned(self.context, values, wanted, losslessly=losslessly or self.is_lossless)

    def finest(self, values: list[Value], fraction: int) -> int:
        """Raise the fraction, in a lossless step, until it holds every bit of the constants."""
        constants = [value for value in values if isinstance(value, Constant) and self.is_lossless]
        return max([fraction, *(constant.exact_fraction for constant in constants)])


def _view(step: Step) -> Fixed:
    return layout.view(
        step.context, step.x, lambda a: compute(replace(step.node, kind="bool"), [a])
    )


def _add(step: Step) -> Fixed:
    a, b = step.aligned(step.values)
    return sums.add(step.context, a, b, subtract=step.node.op == "sub")


def _mul(step: Step) -> Fixed:
    a, b = sorted(step.values, key=lambda value: isinstance(value, Constant))
    a = formats.materialise(step.context, a)
    if step.is_lossless and (product := Product.of([a, b])).bits <= WORKING_BITS:
        return product.evaluate(step.context)
    if isinstance(b, Constant) and b.public:
        few = math.prod(step.node.shape) <= sums.MAX_LISTED_FACTORS
        if few or b.value.min() == b.value.max():
            return sums.times_public(step.context, a, b)
    return products.multiply(step.context, a, b, step.seen)


def _matmul(step: Step) -> Fixed:
    left, right = step.values
    if step.convolution is None:
        return matmul(step.context, left, right, step.seen)
    assert isinstance(right, Constant)
    result = convolve(step.context, step.convolution, step.x, right, step.seen)
    return layout.reshape(result, step.node.shape)


def _compare(step: Step) -> Fixed:
    """Compare all the bits that the operands have, since a flipped result is no small error."""
    typical = min(value.stats.typical for value in step.values if isinstance(value, Fixed))
    wanted = step.finest(step.values, step.context.fraction_for(typical) + 14)
    a, b = step.values
    # Values of one format are never rounded here, so that many comparisons give one order.
    if not (
        isinstance(a, Fixed)
        and isinstance(b, Fixed)
        and a.fraction == b.fraction
        and max(a.bits, b.bits) < MAX_RING - 1
    ):
        a, b = sums.aligned(step.context, step.values, wanted, losslessly=True)
    difference = sums.subtract(step.context, a, b)
    test = comparisons.is_negative if step.node.op == "less" else comparisons.is_zero
    return test(step.context, difference)


def _exact_floor(step: Step) -> Fixed:
    term = step["formula"], step.values
    return steps.exact_floor(step.context, term, step["float32"], step.seen)


def _exact_less(step: Step) -> Fixed:
    left, right = by_formula(step["formulas"], step.values)
    return steps.exact_less(step.context, left, right, step["float32"])


def _quantize(step: Step) -> Fixed:
    context, (_, zero, factor, *divisor) = step.context, step.values
    whole = quantizing.nearest(
        context,
        step.x,
        factor,
        divisor[0] if divisor else None,
        step["high"] - step["low"],
        is_exact=step.is_lossless,
        is_fitted=step["is_fitted"],
    )
    level = sums.add(context, whole, formats.materialise(context, zero))
    return quantizing.saturated(context, level, step["low"], step["high"])


def _level_width(step: Step) -> Fixed:
    context, span, levels = step.context, step.x, step["levels"]
    if step.is_lossless:
        return quantizing.level_width(context, span, levels)
    span = formats.narrow(context, span, context.fraction_for(span.stats.smallest) + 4)
    return sums.times_public(context, span, Constant(np.array(1 / levels), public=True))


def _relu(step: Step) -> Fixed:
    if step.is_lossless:
        return comparisons.relu(step.context, step.x)
    fraction = _relu_fraction(step, step.node)
    x = formats.narrow(step.context, step.x, fraction)
    return comparisons.relu(step.context, x, _skippable_bits(step.context, x, fraction))


def _relu_fraction(step: Step, relu: Node) -> int:
    typical = min(step.x.stats.typical, 2 * step.calibration.values[relu].typical)
    return step.context.fraction_for(typical) + 1


def _skippable_bits(context: Context, x: Fixed, wanted: int) -> int:
    """Return how many low bits a ReLU need not compare. Hidden rounding would pay to drop them.

    Of values whose typical size is 2^p steps, about 2^(k-p) lie within k bits of 0. Dropping those
    adds 2^(3k-p) / 30 to the mean square of the error, where rounding has added 1/6.
    """
    if context.assembler.hidden or x.exact or x.wire.size < _FEWEST_COARSE_SIGNS:
        return 0
    return max((context.precision + 4) // 3 - (wanted - x.fraction), 0)


def _max(step: Step) -> Fixed:
    x = step.x
    if step.rectifier and not step.is_lossless:
        x = formats.narrow(step.context, x, _relu_fraction(step, step.rectifier))
    largest = maximum(step.context, x, step["axis"])
    return formats.widenable(step.context, largest, comparisons.SPARE_SELECTION_BITS)


def _argmax(step: Step) -> Fixed:
    return argmax(step.context, step.x, formats.materialise(step.context, step.values[1]))


def _cached_matmul(step: Step) -> Fixed:
    rows = step.values[1]
    assert isinstance(rows, Fixed)
    return state.cached_matmul(step.context, step.node, step.x, rows, step.seen)


def _function(step: Step) -> Fixed:
    function = FUNCTIONS[step["name"]]
    if function.power is None:
        return activation(step.context, step.x, function, step.seen)
    reliable = step.noise[step.node.inputs[0]] / step.noise.tolerance
    dividend = step.dividend if isinstance(step.dividend, Fixed) else None
    return power(step.context, step.x, function, step.seen, reliable, dividend)


def _logic(step: Step) -> Fixed:
    bits = [formats.materialise(step.context, value) for value in step.values]
    return comparisons.logic(step.context, bits, [int(entry) for entry in step["table"]])


def _where(step: Step) -> Fixed:
    return comparisons.where(step.context, step.x, *step.aligned(step.values[1:], losslessly=True))


def _gather(step: Step) -> Fixed:
    table, ids = step.values
    assert isinstance(table, Constant) and isinstance(ids, Fixed)
    return embedding.gather(step.context, table, ids, step.seen)


def _lookup(step: Step) -> Fixed:
    keys, table, hashes = step.values
    assert isinstance(keys, Constant) and isinstance(table, Constant) and isinstance(hashes, Fixed)
    if is_join(step.node):
        return join.lookup(step.context, keys, table, hashes, step.seen, found=step["found"])
    return keyed.lookup(step.context, keys, table, hashes, step.seen)


def _read(step: Step) -> Fixed:
    return indexing.read(step.context, step.x, formats.materialise(step.context, step.values[1]))


def _write(step: Step) -> Fixed:
    array, ids, rows = step.values
    places = formats.materialise(step.context, ids)
    return indexing.write(
        step.context, array, places, rows, step.fraction, accumulate=step["accumulate"]
    )


def _forest(step: Step) -> Fixed:
    words = [formats.materialise(step.context, value) for value in step.values]
    return evaluate_forest(step.context, step["forest"], words)


def _softmax(step: Step) -> Fixed:
    keep = step.values[1] if len(step.values) > 1 else None
    return softmax(step.context, step.x, keep, step["empty_rows"])


def _normalize(step: Step) -> Fixed:
    deviation = step.calibration.deviations[step.node]
    noise, tolerance = step.noise[step.node.inputs[0]], step.noise.tolerance
    return normalize(
        step.context, step.x, step["epsilon"], step["center"], deviation, noise, tolerance
    )


RULES: dict[str, Callable[[Step], Fixed]] = {
    "reshape": lambda step: layout.reshape(step.x, step.node.shape),
    "transpose": _view,
    "slice": _view,
    "broadcast": _view,
    "windows": _view,
    "take": lambda step: layout.take(step.context, step.x, step["axis"], step["indices"]),
    "concat": lambda step: layout.concat(
        step.context, step.aligned(step.values, losslessly=True), step["axis"]
    ),
    "add": _add,
    "sub": _add,
    "mul": _mul,
    "matmul": _matmul,
    "sum": lambda step: sums.total(step.context, step.x, step["axis"]),
    "max": _max,
    "relu": _relu,
    "floor": lambda step: comparisons.floor(step.context, step.x),
    "exact_floor": _exact_floor,
    "exact_less": _exact_less,
    "remainder": lambda step: steps.remainder(step.context, *step.values),
    "quantize": _quantize,
    "level_width": _level_width,
    "function": _function,
    "less": _compare,
    "equal": _compare,
    "logic": _logic,
    "where": _where,
    "cast": lambda step: comparisons.as_number(step.context, step.x),
    "gather": _gather,
    "lookup": _lookup,
    "position": lambda step: indexing.position(step.context, step.x, step["length"]),
    "read": _read,
    "write": _write,
    "forest": _forest,
    "softmax": _softmax,
    "normalize": _normalize,
    "argmax": _argmax,
    "load": lambda step: state.load(step.context, step["state"], step.node.shape),
    "store": lambda step: state.store(step.context, step["state"], step.x),
    "append": lambda step: state.append(step.context, step["state"], step.x, step["capacity"]),
    "cached_matmul": _cached_matmul,
}
