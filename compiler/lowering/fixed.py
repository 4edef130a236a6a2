"""Fixed-point tensors and constants."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from obliq.compiler.calibration import Seen, exponent_above
from obliq.compiler.lowering.assembler import MAX_RING, TooWideError, Wire
from obliq.compiler.lowering.bounds import Bounds
from obliq.errors import ObliqError
from obliq.ir.functions import Reals
from obliq.ir.graph import Shape

# Sums and products stay within this many bits, which leaves room to rescale them.
WORKING_BITS = 60
# The client rounds its own input for free, so it enters with bits to spare.
INPUT_BITS = 48
# The binary digits that a constant has. The compiler's own thresholds are float64.
_DIGITS = {"float32": 24, "float64": 34}


class LeakError(ObliqError):
    """The compiler was about to put something that derives from the weights into a plan."""

    def __init__(self, what: str) -> None:
        super().__init__(f"The plan would show {what}. This is a fault in obliq; please report it.")


def require_formats(*numbers: float) -> None:
    """A bound or a size may shape a public table only as a power of two."""
    if any(abs(math.frexp(number)[0]) not in (0, 0.5) for number in numbers):
        raise LeakError("a bound more exactly than a number format does")


@dataclass(frozen=True)
class Fixed:
    """The value is the wire's integer / 2**fraction."""

    wire: Wire
    shape: Shape
    fraction: int
    bounds: Bounds
    seen: Seen | None = None
    # An integer, never to be rounded.
    exact: bool = False
    # A bit whose shares are right modulo 2 alone.
    xor: bool = False

    @property
    def bits(self) -> int:
        """The width of the integer in two's complement."""
        return signed_bits(self.bounds.magnitude, self.fraction)

    @property
    def stats(self) -> Seen:
        return self.seen or Seen.assumed(self.bounds.magnitude)


@dataclass(frozen=True)
class Constant:
    value: NDArray[Any]
    public: bool

    @property
    def shape(self) -> Shape:
        return tuple(self.value.shape)

    @property
    def exact(self) -> bool:
        return self.value.dtype.kind != "f"

    @property
    def reals(self) -> Reals:
        return np.asarray(self.value, np.float64)

    @property
    def magnitude(self) -> float:
        return max(-float(self.value.min()), float(self.value.max()))

    @property
    def exact_fraction(self) -> int:
        """The fraction that holds every bit. Of a secret it tells the size, and not the digits."""
        sizes = np.abs(self.reals[self.reals != 0])
        if self.exact or not sizes.size:
            return 0
        digits = _DIGITS[self.value.dtype.name]
        fraction = digits - math.frexp(float(sizes.min()))[1]
        fraction = min(fraction, INPUT_BITS - exponent_above(self.magnitude))
        if not self.public:
            return fraction
        return fraction - trailing_zeros(self.integers(fraction))

    def in_plan(self, fraction: int) -> NDArray[np.int64]:
        """Return the integers, for an instruction's attributes. Both parties will see them."""
        if not self.public:
            raise LeakError("a secret constant")
        return self.integers(fraction)

    def integers(self, fraction: int) -> NDArray[np.int64]:
        if signed_bits(self.magnitude, fraction) >= MAX_RING:
            raise TooWideError("a constant is too large beside the values that it meets")
        if self.exact and fraction >= 0:
            return np.asarray(self.value.astype(np.int64) << fraction)
        # Both steps are exact in the value's own type.
        value = self.value if self.value.dtype == np.float32 else self.reals
        return np.asarray(np.rint(np.ldexp(value, fraction)), np.int64)


Value = Fixed | Constant


def signed_bits(magnitude: float, fraction: int) -> int:
    if not math.isfinite(magnitude):
        raise TooWideError("a value has no finite bound")
    # The excess covers the rounding of the bounds' own arithmetic.
    return int(math.ldexp(magnitude * (1 + 1e-9), fraction)).bit_length() + 1


def integer_bits(integers: NDArray[np.int64]) -> int:
    """The width in two's complement that holds all of them."""
    return max(int(integers.max()), ~int(integers.min())).bit_length() + 1


def trailing_zeros(integers: NDArray[np.int64]) -> int:
    """How many low bits are unset in all of them, or 0 if they are all 0."""
    common = int(np.bitwise_or.reduce(integers, axis=None))
    return (common & -common).bit_length() - 1 if common else 0
