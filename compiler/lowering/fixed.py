"""Fixed-point tensors, and the steps that change their format."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from obliq.compiler.calibration import Seen, exponent_above
from obliq.compiler.functions import Reals
from obliq.compiler.graph import Shape
from obliq.compiler.lowering.assembler import MAX_RING, Assembler, Form, TooWideError, Wire
from obliq.compiler.lowering.bounds import Bounds
from obliq.runtime.plan import Link, Weights

# Sums and products stay within this many bits, which leaves room to rescale them.
WORKING_BITS = 60
# A checked value always passes up to this many times the largest one that calibration saw.
_CHECK_MARGIN = 6
# A proof is kept while it costs at most this many bits above the typical value.
AFFORDABLE_HEADROOM = 11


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

    def integers(self, fraction: int) -> NDArray[np.int64]:
        if signed_bits(self.magnitude, fraction) >= MAX_RING:
            raise TooWideError("a constant is too large beside the values that it meets")
        if self.exact and fraction >= 0:
            return np.asarray(self.value.astype(np.int64) << fraction)
        return np.asarray(np.rint(np.ldexp(self.reals, fraction)), np.int64)


Value = Fixed | Constant


def signed_bits(magnitude: float, fraction: int) -> int:
    if not math.isfinite(magnitude):
        raise TooWideError("a value has no finite bound")
    # The excess covers the rounding of the bounds' own arithmetic.
    return int(math.ldexp(magnitude * (1 + 1e-9), fraction)).bit_length() + 1


@dataclass
class Context:
    """What lowering a graph at one precision builds up."""

    # Bits kept below the typical magnitude of a value.
    precision: int
    link: Link = "lan"
    # The tables of smooth functions keep this many bits fewer.
    table_slack: int = 0
    assembler: Assembler = field(default_factory=Assembler)
    weights: Weights = field(default_factory=list)
    # Each is 0 if its check held.
    digests: list[Wire] = field(default_factory=list)
    # The read-only copy and stash of each array that is read at secret places; see memory.py.
    memories: dict[tuple[Wire, Shape], Any] = field(default_factory=dict)
    _checked: dict[tuple[Wire, int], Wire] = field(default_factory=dict)

    def fraction_for(self, typical: float) -> int:
        return self.precision - round(math.log2(typical))

    def add_weight(self, integers: NDArray[np.int64], *, narrow: bool) -> int:
        flat = integers.reshape(-1)
        self.weights.append(flat.astype(np.int16) if narrow else flat.astype(np.int64))
        return len(self.weights) - 1

    def encode(self, constant: Constant, fraction: int, *, with_client: bool = False) -> Fixed:
        """A public constant joins the client's share where that keeps a value with the client."""
        integers = constant.integers(fraction)
        if constant.public:
            uniform = integers.min() == integers.max()
            values = integers.reshape(-1)[: 1 if uniform else None].tolist()
            wire = self.assembler.constant(values, integers.size, with_client=with_client)
        else:
            index = self.add_weight(integers, narrow=False)
            wire = self.assembler.modular("weight", [], integers.size, {"index": index}, local=True)
        reals = np.ldexp(integers.astype(np.float64), -fraction)
        bounds = Bounds.between(reals, reals, constant.shape)
        return Fixed(wire, constant.shape, fraction, bounds, exact=constant.exact)

    def materialise(self, value: Value) -> Fixed:
        if isinstance(value, Fixed):
            return value
        fraction = 0 if value.exact else self.fraction_for(value.magnitude or 1.0) + 14
        return self.encode(value, fraction)

    def with_fraction(self, x: Fixed, fraction: int, *, locally: bool = False) -> Fixed:
        """`locally`: rather widen the operand's ring than spend a round."""
        if fraction == x.fraction:
            return x
        if fraction > x.fraction:
            wire = self.assembler.scale(x.wire, [1 << (fraction - x.fraction)])
            return replace(x, wire=wire, fraction=fraction)
        shift = x.fraction - fraction
        bits = _readable_bits(x, shift)
        wire = self.assembler.rescale(x.wire, shift, bits, MAX_RING if locally else bits)
        return replace(x, wire=wire, fraction=fraction, bounds=x.bounds.rounded(2.0**-fraction))

    def widenable(self, x: Fixed, spare_bits: int, limit: int = MAX_RING) -> Fixed:
        """Spare the maker of x a ring much wider than its value, at the price of a round."""
        bits = _readable_bits(x, 0)
        if bits > limit:
            raise TooWideError(f"a product needs {bits} bits, and its ring has at most {limit}")
        return replace(
            x, wire=self.assembler.rescale(x.wire, 0, bits, min(bits + spare_bits, limit))
        )

    def narrow(self, x: Fixed, fraction: int, *, headroom: int = AFFORDABLE_HEADROOM) -> Fixed:
        """Drop the bits below `fraction`, and trade a proved bound that is loose for a check."""
        fraction = x.fraction if x.exact else min(fraction, x.fraction)
        rounded = self.with_fraction(x, fraction)
        if x.seen is None or x.wire.with_client or (x.exact and x.bits <= WORKING_BITS // 2):
            return rounded
        limit = max(exponent_above(_CHECK_MARGIN * x.seen.largest), 1 - fraction)
        proved = exponent_above(rounded.bounds.magnitude)
        if proved < limit + 4 or proved <= math.log2(x.seen.typical) + headroom:
            return rounded
        bits = _readable_bits(x, x.fraction - fraction) - (x.fraction - fraction)
        wire = self._checked_to_fit(rounded.wire, bits, limit + fraction + 2)
        # Beyond 2**limit the check may still pass, with the right value, up to three times as far.
        reach = 3 * 2.0**limit
        return replace(rounded, wire=wire, bounds=rounded.bounds.clipped(-reach, reach))

    def _checked_to_fit(self, wire: Wire, bits: int, narrow_bits: int) -> Wire:
        """Widening from a narrow ring gives back only a small value, so test the difference."""
        if (wire, narrow_bits) not in self._checked:
            widened = self._checked[wire, narrow_bits] = self.assembler.rescale(
                wire, 0, narrow_bits, 0
            )
            difference = self.assembler.modular("sub", [wire, widened], wire.size, {}, local=True)
            self.require_zero(difference, max(bits, narrow_bits + 2))
        return self._checked[wire, narrow_bits]

    def require_zero(self, wire: Wire, bits: int) -> None:
        self.digests.append(self.assembler.reading("digest", wire, bits, 1))

    def verdict(self) -> Wire | None:
        """One shared bit that is set if all checks held."""
        if not self.digests:
            return None
        count = len(self.digests)
        joined = self.assembler.modular("concat", self.digests, count, {"outer": 1}, local=True)
        total = self.assembler.modular(
            "sum", [joined], 1, {"outer": 1, "length": count, "inner": 1}, local=True
        )
        return self.assembler.reading("is_zero", total, MAX_RING, 1)

    def reveal(self, wire: Wire, bits: int, position: int) -> None:
        form = Form("reveal", {"position": position, "bits": bits}, [bits])
        self.assembler.emit([wire], [], lambda _: form, kept=True)


def _readable_bits(x: Fixed, shift: int) -> int:
    """The ring in which `rescale` can read x: a spare top bit, and room for its rounding."""
    return signed_bits(x.bounds.magnitude + 2.0 ** (shift - x.fraction), x.fraction) + 1
