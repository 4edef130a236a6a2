"""Floors and comparisons of one product, quotient or root, with no rounding before the step.

A comparison is multiplied out into the sign of a difference of two products. A floor estimates the
whole number n that it may be, and is n - 1 where a comparison finds the value below n.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from obliq.compiler.calibration import Seen, exponent_above
from obliq.compiler.lowering import formats
from obliq.compiler.lowering.bounds import Bounds
from obliq.compiler.lowering.context import Context
from obliq.compiler.lowering.fixed import WORKING_BITS, Constant, Fixed, Value, signed_bits
from obliq.compiler.lowering.linear.layout import broadcast
from obliq.compiler.lowering.linear.sums import add, filled, offset, subtract, times_integer
from obliq.compiler.lowering.linear.wide import Factor, Product, small_difference
from obliq.compiler.lowering.nonlinear import comparisons
from obliq.compiler.lowering.nonlinear.comparisons import (
    as_number,
    is_negative,
    logic,
    negation,
    require_unset,
    select,
    where,
)
from obliq.ir.formulas import QUOTIENT_BITS, Formula

Term = tuple[Formula, Sequence[Value]]

_FLOAT32_DIGITS = 24
# An estimate may be this far off, and still leaves only two candidates for the floor.
_ESTIMATE_ERROR = 1 / 16
# A whole quotient of floats may be this many times the largest one that calibration saw.
_QUOTIENT_MARGIN = 256
_AND, _OR = [0, 0, 0, 1], [0, 1, 1, 1]


def exact_less(context: Context, left: Term, right: Term, float32: bool) -> Fixed:
    """With `float32`, one side is a constant, and the other is first rounded to float32."""
    if float32 and right[0] == "value" and isinstance(bound := right[1][0], Constant):
        right = "value", [_lower_edge(bound)]
    elif float32 and isinstance(bound := left[1][0], Constant):
        left = "value", [_negated(context, _lower_edge(replace(bound, value=-bound.value)))]
    return _less(context, _checked(context, left), _checked(context, right))


def exact_floor(context: Context, term: Term, float32: bool, result: Seen) -> Fixed:
    formula, operands = term = _checked(context, term)
    if formula == "product":
        candidate = _nearest_to_product(context, Product.of(operands))
    elif formula == "quotient":
        dividend, divisor = operands
        estimate = _times_reciprocal(dividend, divisor) if isinstance(divisor, Constant) else None
        if estimate and estimate.error <= _ESTIMATE_ERROR:
            candidate = _nearest(context, estimate.evaluate(context))
        else:
            candidate = _by_long_division(context, dividend, divisor, result)
    else:
        size = _whole_root(context, _entered(context, operands[0]))
        candidate = offset(context, size, 1) if formula == "root" else _minus(context, size)
    # A range too wide to hold the gap as well is one where float32 mostly has whole numbers alone.
    has_gap = float32 and candidate.bits + _FLOAT32_DIGITS + 2 <= WORKING_BITS
    edge = subtract(context, candidate, _half_gap(context, candidate)) if has_gap else candidate
    is_below = _less(context, term, ("value", [edge]))
    return subtract(context, candidate, as_number(context, is_below))


def remainder(context: Context, dividend: Value, divisor: Value, quotient: Value) -> Fixed:
    step = _entered(context, divisor).bounds
    left, right = Product.of([dividend]), Product.of([quotient, divisor])
    rest = small_difference(context, left, right, 2 * step.magnitude)
    # Where a factor lost bits, the remainder may be a little outside the divisor's span.
    slack = 0.0 if rest.exact else step.magnitude / 2
    ends = np.minimum(step.low, 0) - slack, np.maximum(step.high, 0) + slack
    return replace(rest, bounds=Bounds.between(*ends, rest.shape))


def _checked(context: Context, term: Term) -> Term:
    """Fail where the formula has no value, and move a divisor's sign to the dividend."""
    formula, operands = term
    if formula in ("root", "negated_root"):
        radicand = _entered(context, operands[0])
        return formula, [comparisons.require_between(context, radicand, 0, math.inf, "negative")]
    if formula != "quotient":
        return term
    dividend, divisor = operands
    x = _entered(context, divisor)
    if x.bounds.low.min() > 0:
        return term
    if ((x.bounds.low <= 0) & (x.bounds.high >= 0)).any():
        require_unset(context, comparisons.is_zero(context, x), "small")
    flipped, y = is_negative(context, x), _entered(context, dividend)
    size = where(context, flipped, _minus(context, x), x)
    size = replace(size, bounds=size.bounds.clipped(0, math.inf))
    divisor = replace(divisor, value=abs(divisor.value)) if isinstance(divisor, Constant) else size
    return formula, [where(context, flipped, _minus(context, y), y), divisor]


def _less(context: Context, left: Term, right: Term) -> Fixed:
    (first, (a, *more_a)), (second, (b, *more_b)) = left, right
    if first == "negated_root":
        return _less(context, ("value", [_negated(context, b)]), ("root", [a]))
    if second == "negated_root":
        return _less(context, ("root", [b]), ("value", [_negated(context, a)]))
    if first == "root":
        is_positive = is_negative(context, _minus(context, _entered(context, b)))
        return logic(context, [is_positive, _product_less(context, [a], [b, b])], _AND)
    if second == "root":
        is_below_zero = is_negative(context, _entered(context, a))
        return logic(context, [is_below_zero, _product_less(context, [a, a], [b])], _OR)
    # A divisor is positive by now, so it multiplies the other side.
    sides = [a], [b]
    sides[first == "quotient"].extend(more_a)
    sides[second != "quotient"].extend(more_b)
    return _product_less(context, *sides)


def _product_less(context: Context, left: Sequence[Value], right: Sequence[Value]) -> Fixed:
    sides = Product.of(left), Product.of(right)
    reach = sum(side.magnitude for side in sides) or 1.0
    if max(side.fraction for side in sides) <= WORKING_BITS - exponent_above(reach):
        return is_negative(context, small_difference(context, *sides, reach))
    coarse = [side.coarse() for side in sides]
    error = max(sum(side.error for side in coarse), reach * 2.0 ** (4 - WORKING_BITS))
    fraction = -exponent_above(error)
    rough = subtract(
        context, *(formats.with_fraction(context, x.evaluate(context), fraction) for x in coarse)
    )
    # The rough difference errs by a step for the factors, and one for each side's rounding.
    doubt = 4 * 2.0**-fraction
    surely = is_negative(context, offset(context, rough, doubt))
    perhaps = is_negative(context, offset(context, rough, -doubt))
    closely = is_negative(context, small_difference(context, *sides, 2 * doubt))
    return logic(context, [surely, logic(context, [perhaps, closely], _AND)], _OR)


def _lower_edge(bound: Constant) -> Constant:
    """The least number that float32 rounds to the constant."""
    value = bound.value.astype(np.float32)
    half_gap = (bound.reals - np.nextafter(value, -np.inf).astype(np.float64)) / 2
    # A tie goes to the neighbour whose last digit is even.
    half_gap = half_gap * np.where(value.view(np.int32) & 1, 1 - 2.0**-8, 1)
    return replace(bound, value=np.where(value == 0, 0.0, bound.reals - half_gap))


def _half_gap(context: Context, whole: Fixed) -> Fixed:
    """How far below a whole number float32 still rounds up to it."""
    before = offset(context, whole, -1)
    size = where(context, is_negative(context, before), _minus(context, whole), before)
    # In units of 2^-25 this is 1, doubled for each binary digit of `size`. Below 0 there is none.
    units = as_number(context, negation(context, comparisons.is_zero(context, whole)))
    for place in range(min(size.bits, _FLOAT32_DIGITS) - 1):
        has_digit = negation(context, is_negative(context, offset(context, size, -(2**place))))
        units = add(context, units, times_integer(context, as_number(context, has_digit), 2**place))
    return times_integer(context, units, 1, _FLOAT32_DIGITS + 1)


def _nearest(context: Context, x: Fixed) -> Fixed:
    """A whole number that is at most 5/8 from x."""
    if x.fraction <= 0:
        return comparisons.floor(context, x)
    eighths = formats.with_fraction(context, x, 3)
    return comparisons.floor(context, offset(context, eighths, 0.5))


def _nearest_to_product(context: Context, product: Product) -> Fixed:
    coarse = product.coarse()
    whole = _nearest(context, coarse.evaluate(context))
    if coarse.error <= _ESTIMATE_ERROR:
        return whole
    rest = small_difference(context, product, Product.of([whole]), 2 * coarse.error + 1)
    return add(context, whole, _nearest(context, rest))


def _times_reciprocal(dividend: Value, divisor: Constant) -> Product:
    inverse = replace(divisor, value=1 / divisor.reals)
    factor = Factor(inverse, WORKING_BITS - 8 - exponent_above(inverse.magnitude), is_cut=True)
    return Product((*Product.of([dividend]).factors, factor)).coarse()


def _by_long_division(context: Context, dividend: Value, divisor: Value, result: Seen) -> Fixed:
    """A whole number that is at most 1 from the quotient, and not below its floor."""
    x, y = _entered(context, dividend), _entered(context, divisor)
    largest = max(x.bounds.magnitude, y.bounds.magnitude)
    fraction = max(x.fraction, y.fraction)
    if not (x.exact and y.exact):
        fraction = min(fraction, WORKING_BITS - 3 - exponent_above(largest))
    x, y = (formats.with_fraction(context, z, fraction) for z in (x, y))
    is_below_zero = is_negative(context, x)
    size = where(context, is_below_zero, _minus(context, x), x)
    size = broadcast(context, size, np.broadcast_shapes(x.shape, y.shape))
    proved = exponent_above(x.bounds.magnitude / max(float(y.bounds.low.min()), 2.0**-fraction)) + 1
    likely = QUOTIENT_BITS if x.exact else exponent_above(_QUOTIENT_MARGIN * result.largest)
    beyond = 2.0 ** (exponent_above(x.bounds.magnitude) + 1)

    def multiple(place: int, _: Fixed) -> Fixed:
        """The divisor times 2**place, or less where that would exceed every dividend and ring."""
        shifted = times_integer(context, y, 2**place)
        if signed_bits(shifted.bounds.magnitude, fraction) <= WORKING_BITS:
            return shifted
        is_small = is_negative(context, offset(context, y, -beyond / 2**place))
        capped = where(context, is_small, shifted, filled(context, y, beyond, fraction))
        return replace(capped, bounds=Bounds.between(0, beyond, y.shape))

    quotient, rest = _digit_by_digit(context, size, min(proved, likely), multiple)
    require_unset(context, negation(context, is_negative(context, subtract(context, rest, y))))
    return where(context, is_below_zero, _minus(context, quotient), offset(context, quotient, 1))


def _whole_root(context: Context, x: Fixed) -> Fixed:
    def growth(place: int, root: Fixed) -> Fixed:
        """What the root's square gains if the root gains 2**place."""
        return offset(context, times_integer(context, root, 2 ** (place + 1)), 4**place)

    places = exponent_above(math.sqrt(x.bounds.magnitude)) + 1
    return _digit_by_digit(context, comparisons.floor(context, x), places, growth)[0]


def _digit_by_digit(
    context: Context, rest: Fixed, places: int, price: Callable[[int, Fixed], Fixed]
) -> tuple[Fixed, Fixed]:
    """Set each binary digit, from the top, whose price `rest` can pay. Return both in the end."""
    bounds = Bounds.between(0, rest.bounds.magnitude, rest.shape)
    number, rest = replace(filled(context, rest, 0, 0), exact=True), replace(rest, bounds=bounds)
    for place in reversed(range(places)):
        due = price(place, number)
        can_pay = negation(context, is_negative(context, subtract(context, rest, due)))
        rest = replace(subtract(context, rest, select(context, can_pay, due)), bounds=bounds)
        number = add(context, number, times_integer(context, as_number(context, can_pay), 2**place))
    return number, rest


def _entered(context: Context, value: Value) -> Fixed:
    return Product.of([value]).evaluate(context)


def _minus(context: Context, x: Fixed) -> Fixed:
    return times_integer(context, x, -1)


def _negated(context: Context, x: Value) -> Value:
    return _minus(context, x) if isinstance(x, Fixed) else replace(x, value=-x.value)
