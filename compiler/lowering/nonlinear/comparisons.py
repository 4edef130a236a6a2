"""Bits, and what is built on them: comparisons, choices, ReLU."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

import numpy as np
from obliq.compiler.lowering import formats
from obliq.compiler.lowering.assembler import MAX_RING, Form, Wire
from obliq.compiler.lowering.bounds import Ball, Bounds
from obliq.compiler.lowering.context import Context
from obliq.compiler.lowering.costs import UNHURRIED, cheapest_sign
from obliq.compiler.lowering.fixed import Fixed
from obliq.compiler.lowering.linear.layout import broadcast
from obliq.compiler.lowering.linear.sums import add, filled, offset, subtract, times_integer
from obliq.ir.graph import Shape
from obliq.plan import Fault
from obliq.plan import instructions as ops

# A selection pays four bits for each bit of its ring, and widening afterwards about forty in all.
SPARE_SELECTION_BITS = 10


def shared_bit(wire: Wire, shape: Shape) -> Fixed:
    return Fixed(wire, shape, 0, Bounds.between(0, 1, shape), exact=True, xor=True)


def is_negative(context: Context, x: Fixed, idle_rounds: int = 0, alongside: int = 1) -> Fixed:
    """Its first `idle_rounds` delay nothing, and so many comparisons in all share its rounds."""
    return shared_bit(sign_of(context, x.wire, x.bits, idle_rounds, alongside), x.shape)


def sign_of(context: Context, x: Wire, bits: int, idle_rounds: int = 0, alongside: int = 1) -> Wire:
    sign = cheapest_sign(min(bits, MAX_RING), alongside * x.size, context.link, idle_rounds)
    return context.assembler.reading(replace(sign.operation, bits=bits), x, x.size)


def is_zero(context: Context, x: Fixed) -> Fixed:
    if x.fraction == 0 and x.bounds.low.min() >= 0 and x.bounds.high.max() <= 1:
        return negation(context, x)
    bits = max(x.bits - 1, 1)  # no other value in range is a multiple of 2**bits
    return shared_bit(context.assembler.reading(ops.IsZero(bits), x.wire, x.wire.size), x.shape)


def negation(context: Context, bit: Fixed) -> Fixed:
    return replace(subtract(context, filled(context, bit, 1, 0), bit), exact=True, xor=bit.xor)


def logic(context: Context, bits: Sequence[Fixed], table: Sequence[int]) -> Fixed:
    if list(table) == [1, 0]:
        return negation(context, bits[0])
    shape = np.broadcast_shapes(*(bit.shape for bit in bits))
    wires = [broadcast(context, bit, shape).wire for bit in bits]
    result, form = Wire(wires[0].size), Form(ops.Flute(table), [1] * len(wires))
    context.assembler.emit(wires, [result], lambda _: form)
    return shared_bit(result, shape)


def require_unset(context: Context, bit: Fixed, fault: Fault = "large") -> None:
    context.checks.require_zero(bit.wire, 1, fault)


def require_between(
    context: Context, x: Fixed, low: float, high: float, fault: Fault = "large"
) -> Fixed:
    """Check, where it is not proved, that x is within these public limits."""
    if x.bounds.low.min() < low:
        require_unset(context, is_negative(context, offset(context, x, -low), UNHURRIED), fault)
    if x.bounds.high.max() > high:
        room = subtract(context, filled(context, x, high, x.fraction), x)
        require_unset(context, is_negative(context, room, UNHURRIED), fault)
    step = 2.0**-x.fraction
    return replace(x, bounds=x.bounds.clipped(*(np.rint(np.array([low, high]) / step) * step)))


def select(context: Context, bit: Fixed, x: Fixed) -> Fixed:
    """Return x where the bit is set, and 0 elsewhere."""
    shape = np.broadcast_shapes(bit.shape, x.shape)
    # Along the last axes one bit may serve a whole row, for the OTs of one value.
    repeated = len(list(takewhile(lambda extent: extent == 1, reversed(bit.shape))))
    leading = 0 if repeated == len(bit.shape) else len(shape) - repeated
    bit = broadcast(context, bit, shape[:leading] + (1,) * (len(shape) - leading))
    x = broadcast(context, x, shape)
    bounds = Bounds(np.minimum(x.bounds.low, 0), np.maximum(x.bounds.high, 0))
    wire = context.assembler.select(bit.wire, x.wire)
    return Fixed(wire, shape, x.fraction, bounds, exact=x.exact)


def as_number(context: Context, bit: Fixed) -> Fixed:
    return select(context, bit, filled(context, bit, 1, 0)) if bit.xor else bit


def where(context: Context, bit: Fixed, a: Fixed, b: Fixed) -> Fixed:
    result = add(context, b, select(context, bit, subtract(context, a, b)))
    either = a.bounds.either(b.bounds)
    return replace(result, bounds=Bounds.between(either.low, either.high, result.shape))


def relu(context: Context, x: Fixed, skipped_bits: int = 0) -> Fixed:
    """The lowest `skipped_bits` are not compared, so a value within them may come out as 0."""
    if x.bounds.low.min() >= 0:
        return x
    if skipped_bits:
        coarse = formats.with_fraction(context, x, x.fraction - skipped_bits, locally=True)
        is_positive = is_negative(context, times_integer(context, coarse, -1))
        # No result is above its operand, and one that is dropped is below a coarse step.
        low = np.where(x.bounds.low < 2.0**-coarse.fraction, 0, x.bounds.low)
        x = replace(
            x, bounds=replace(x.bounds.widened(2.0**-coarse.fraction), low=low, high=x.bounds.high)
        )
    else:
        is_positive = negation(context, is_negative(context, x))
    positive = select(context, is_positive, x)
    ball = x.bounds.known_ball
    bounds = Bounds(
        np.maximum(x.bounds.low, 0),
        np.maximum(x.bounds.high, 0),
        ball and Ball(np.maximum(ball.center, 0), ball.radius),
    )
    return formats.widenable(context, replace(positive, bounds=bounds), SPARE_SELECTION_BITS)


def floor(context: Context, x: Fixed) -> Fixed:
    rounded = formats.with_fraction(context, x, 0)
    if x.fraction > 0:
        rest = replace(subtract(context, x, rounded), bounds=Bounds.between(-1, 1, x.shape))
        rounded = subtract(context, rounded, as_number(context, is_negative(context, rest)))
    return replace(rounded, exact=True)
