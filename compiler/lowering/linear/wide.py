"""Products that may need more bits than a ring has.

Such a product is found twice: coarsely, from its factors' high bits, and exactly but modulo the
ring. Where the first shows that a difference is small, the second is that difference.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from obliq.compiler.calibration import exponent_above
from obliq.compiler.lowering import formats
from obliq.compiler.lowering.bounds import Bounds
from obliq.compiler.lowering.context import Context
from obliq.compiler.lowering.fixed import WORKING_BITS, Constant, Fixed, Value, signed_bits
from obliq.compiler.lowering.linear.layout import broadcast
from obliq.compiler.lowering.linear.products import by_rows
from obliq.compiler.lowering.linear.sums import subtract, times_integer


@dataclass(frozen=True)
class Factor:
    """A value, to be rounded to this fraction."""

    value: Value
    fraction: int
    is_cut: bool = False

    @property
    def magnitude(self) -> float:
        own = self.value.bounds if isinstance(self.value, Fixed) else self.value
        return own.magnitude

    @property
    def error(self) -> float:
        return 2.0**-self.fraction if self.is_cut else 0.0

    @property
    def bits(self) -> int:
        return signed_bits(self.magnitude + self.error, self.fraction) - 1


@dataclass(frozen=True)
class Product:
    factors: tuple[Factor, ...]

    @staticmethod
    def of(values: Sequence[Value]) -> Product:
        return Product(
            tuple(
                Factor(x, x.fraction if isinstance(x, Fixed) else x.exact_fraction) for x in values
            )
        )

    @property
    def bits(self) -> int:
        return sum(factor.bits for factor in self.factors) + 1

    @property
    def fraction(self) -> int:
        return sum(factor.fraction for factor in self.factors)

    @property
    def magnitude(self) -> float:
        return math.prod(factor.magnitude + factor.error for factor in self.factors)

    @property
    def error(self) -> float:
        """Bound what rounding the factors does to the product."""
        shares = (x.error / (x.magnitude + x.error) for x in self.factors if x.is_cut)
        return self.magnitude * sum(shares)

    def coarse(self) -> Product:
        """The most exact product that a ring holds."""
        return self._cut_while(lambda product: product.bits > WORKING_BITS - 2)

    def with_fraction_at_most(self, fraction: int) -> Product:
        return self._cut_while(lambda product: product.fraction > fraction)

    def evaluate(self, context: Context) -> Fixed:
        """The result's bounds may be wider than any ring. It is right modulo each of them."""
        first, *others = sorted(self.factors, key=lambda x: isinstance(x.value, Constant))
        result = _entered(context, first)
        for factor in others:
            value = factor.value
            if isinstance(value, Constant) and value.public and value.value.size == 1:
                integer = int(value.in_plan(factor.fraction).item())
                result = times_integer(context, result, integer, factor.fraction)
                padding = (1,) * (len(value.shape) - len(result.shape))
                result = broadcast(context, result, padding + result.shape)
            else:
                x = _entered(context, factor)
                is_own = isinstance(value, Constant) and not value.public
                result = by_rows(context, x, result, sole_holder=is_own or x.wire.with_client)
        return result

    def _cut_while(self, is_too_large: Callable[[Product], bool]) -> Product:
        product = self
        while is_too_large(product):
            widest, *others = sorted(product.factors, key=lambda factor: -factor.bits)
            product = Product((Factor(widest.value, widest.fraction - 1, is_cut=True), *others))
        return product


def small_difference(context: Context, left: Product, right: Product, reach: float) -> Fixed:
    """Return left - right, which is right wherever it is at most `reach` in size."""
    finest = WORKING_BITS - exponent_above(reach)
    a, b = (side.with_fraction_at_most(finest).evaluate(context) for side in (left, right))
    difference = subtract(context, a, b)
    return replace(difference, bounds=Bounds.between(-reach, reach, difference.shape))


def _entered(context: Context, factor: Factor) -> Fixed:
    if isinstance(factor.value, Constant):
        return formats.encode(context, factor.value, factor.fraction)
    return formats.with_fraction(context, factor.value, factor.fraction)
