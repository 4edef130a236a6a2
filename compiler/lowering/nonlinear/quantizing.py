"""A quantised model's own rounding of its activations, falling as it does in float32.

An estimate leaves two neighbouring whole numbers, and one exact comparison with the tie between
them decides.
"""

from __future__ import annotations

from dataclasses import replace

from obliq.compiler.calibration import exponent_above
from obliq.compiler.lowering import formats
from obliq.compiler.lowering.assembler import TooWideError
from obliq.compiler.lowering.bounds import Bounds
from obliq.compiler.lowering.context import Context
from obliq.compiler.lowering.fixed import WORKING_BITS, Fixed, Value
from obliq.compiler.lowering.linear.products import by_rows
from obliq.compiler.lowering.linear.sums import add, filled, offset, subtract, times_integer
from obliq.compiler.lowering.linear.wide import Factor, Product, small_difference
from obliq.compiler.lowering.nonlinear.comparisons import (
    as_number,
    floor,
    is_negative,
    negation,
    relu,
    select,
    shared_bit,
    where,
)

_FLOAT32_DIGITS = 24
# Cutting a factor moves the estimate by at most 2^-5, and so does cutting the other.
_ESTIMATE_BITS = 5
# The estimate is then rounded to eighths, so the value is less than this from the tie.
_TIE_DISTANCE = 1.0
# A width is exact for spans down to 2^-24 of their bound, and loses digits below that.
_OCTAVES = 24
# Dividing a 24-bit number by an odd one below 2^8 is exact with a reciprocal of this fraction.
_RECIPROCAL_FRACTION = 40


def nearest(
    context: Context,
    x: Fixed,
    factor: Value,
    divisor: Value | None,
    levels: int,
    *,
    is_exact: bool,
    is_fitted: bool,
) -> Fixed:
    """The whole number nearest to x * factor, or to x / divisor where there is one.

    If x `is_exact`, results up to `levels` in size are rounded to float32 first, and a tie goes to
    the even neighbour. `is_fitted` says that no result is over 1 larger than that.
    """
    if not is_exact:
        x = formats.narrow(context, x, context.fraction_for(x.stats.typical) + 4)
    product = Product.of([x, factor])
    if divisor is None and product.bits <= WORKING_BITS:
        estimate = product.evaluate(context)
        product = Product.of([estimate])
    else:
        estimate = _estimate(context, product, levels + 1 if is_fitted else product.magnitude)
    below = floor(context, formats.with_fraction(context, estimate, min(estimate.fraction, 3)))
    edge = offset(context, formats.with_fraction(context, below, 1), 0.5)
    if is_exact:
        gap = _half_gap(context, below, levels)
        is_odd = shared_bit(below.wire, below.shape)
        edge = add(context, edge, where(context, is_odd, times_integer(context, gap, -1), gap))
    if divisor is None:
        excess = small_difference(context, Product.of([edge]), product, _TIE_DISTANCE)
    else:
        tie, step = Product.of([edge, divisor]).factors
        reach = _TIE_DISTANCE * 2.0 ** exponent_above(step.magnitude)
        # The divisor gives up the bits that do not fit, since it has more than a float32 needs.
        room = WORKING_BITS - exponent_above(reach) - tie.fraction
        multiple = Product((tie, replace(step, fraction=min(step.fraction, room))))
        excess = small_difference(context, multiple, Product.of([x]), reach)
    return add(context, below, as_number(context, is_negative(context, excess)))


def saturated(context: Context, x: Fixed, low: int, high: int) -> Fixed:
    """Both ends are compared in the same rounds."""
    over = relu(context, offset(context, x, -high))
    under = relu(context, offset(context, times_integer(context, x, -1), low))
    result = add(context, subtract(context, x, over), under)
    return replace(result, bounds=Bounds.between(low, high, x.shape))


def level_width(context: Context, span: Fixed, levels: int) -> Fixed:
    """Round a span to float32, divide it by 2^k - 1 levels, and round that to float32."""
    top = exponent_above(span.bounds.magnitude)
    # `power` is the span's leading bit, and `inverse` the reciprocal of that.
    lowest = top - _OCTAVES
    power = filled(context, span, 2.0**lowest, -lowest)
    inverse = filled(context, span, 2.0**-lowest, top)
    for place in range(lowest + 1, top + 1):
        reaches = negation(context, is_negative(context, offset(context, span, -(2.0**place))))
        bit = as_number(context, reaches)
        power = add(context, power, times_integer(context, bit, 1, 1 - place))
        inverse = subtract(context, inverse, times_integer(context, bit, 1, place))
    mantissa = _within(by_rows(context, inverse, span), 2)
    digits = _round_to_even(context, times_integer(context, mantissa, 1, 1 - _FLOAT32_DIGITS))
    # digits * 2^k / levels is digits + digits / levels, which may have one digit too many.
    reciprocal = -(-(2**_RECIPROCAL_FRACTION) // levels)
    rest = times_integer(context, digits, reciprocal, _RECIPROCAL_FRACTION)
    short = add(context, digits, floor(context, offset(context, rest, 0.5)))
    whole = add(context, digits, floor(context, rest))
    halved = floor(context, times_integer(context, offset(context, whole, 1), 1, 1))
    is_short = is_negative(context, offset(context, whole, -(2**_FLOAT32_DIGITS)))
    quotient = where(context, is_short, short, times_integer(context, halved, 2))
    shift = _FLOAT32_DIGITS - 1 + levels.bit_length()
    width = times_integer(context, by_rows(context, power, quotient), 1, shift)
    return _within(replace(width, exact=False), 2.0 ** (top + 1) / levels)


def _estimate(context: Context, product: Product, reach: float) -> Fixed:
    first, second = product.factors
    cut = Product(
        tuple(
            Factor(x.value, min(x.fraction, _ESTIMATE_BITS + exponent_above(y.magnitude) + 1))
            for x, y in ((first, second), (second, first))
        )
    )
    if cut.fraction + exponent_above(reach + 1) > WORKING_BITS:
        raise TooWideError("a value is too large beside its quantisation's scale")
    estimate = cut.evaluate(context)
    return replace(estimate, bounds=Bounds.between(-reach - 1, reach + 1, estimate.shape))


def _half_gap(context: Context, below: Fixed, levels: int) -> Fixed:
    """How far from `below` + 1/2 float32 still rounds to it."""
    mirrored = offset(context, times_integer(context, below, -1), -1)
    size = where(context, is_negative(context, below), mirrored, below)
    # In units of 2^-25 this is 1, doubled for each binary digit of `size`.
    units = filled(context, below, 1, 0)
    for place in range(levels.bit_length()):
        has_digit = negation(context, is_negative(context, offset(context, size, -(2**place))))
        units = add(context, units, times_integer(context, as_number(context, has_digit), 2**place))
    return times_integer(context, units, 1, _FLOAT32_DIGITS + 1)


def _round_to_even(context: Context, x: Fixed) -> Fixed:
    below = floor(context, x)
    if x.fraction <= 0:
        return below
    last_bit = filled(context, x, 2.0**-x.fraction, x.fraction)
    # An odd number also goes up at the tie itself.
    nudged = add(context, x, select(context, shared_bit(below.wire, below.shape), last_bit))
    room = offset(context, subtract(context, below, nudged), 0.5)
    return add(context, below, as_number(context, is_negative(context, room)))


def _within(x: Fixed, high: float) -> Fixed:
    return replace(x, bounds=Bounds.between(0, high, x.shape))
