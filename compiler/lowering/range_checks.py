"""The secret tests that one bit sums up, and that make a query end in `RangeError`."""

from __future__ import annotations

from dataclasses import dataclass, field

from obliq.compiler.lowering.assembler import MAX_RING, Assembler, Wire
from obliq.compiler.lowering.costs import UNHURRIED, cheapest_sign
from obliq.plan import Fault, Link
from obliq.plan import instructions as ops


@dataclass
class RangeChecks:
    assembler: Assembler
    link: Link
    # Each is 0 if its check held.
    digests: list[Wire] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    _narrowed: dict[tuple[Wire, int], Wire] = field(default_factory=dict)

    def require_zero(self, wire: Wire, bits: int, fault: Fault = "large") -> None:
        self.faults.append(fault)
        self.digests.append(self.assembler.reading(ops.Digest(bits), wire, 1))

    def require_narrow(self, wire: Wire, bits: int, narrow_bits: int) -> Wire:
        """Check that a value of `bits` bits has only `narrow_bits`, and return it as such.

        Extending a narrow ring always gives a small value. That equals the value itself only if it
        was small, so the check is that their difference is 0. The extension is right for values
        below 2**(narrow_bits - 2), and for some shares of those up to three times as large. With
        hidden rounding a comparison fails those for all shares.
        """
        if (wire, narrow_bits) not in self._narrowed:
            small = self.assembler.rescale(wire, 0, narrow_bits, 0)
            checked = max(bits, narrow_bits + 2)
            self.require_zero(self.assembler.subtract(wire, small), checked)
            if self.assembler.hidden:
                self._require_lower_half(wire, narrow_bits)
            # Unless the query fails the two are equal, so most readers need not wait for `small`.
            self._narrowed[wire, narrow_bits] = self.assembler.either(wire, checked, small)
        return self._narrowed[wire, narrow_bits]

    def _require_lower_half(self, wire: Wire, bits: int) -> None:
        quarter = self.assembler.constant([1 << (bits - 2)], wire.size, with_client=False)
        raised = self.assembler.add(wire, quarter)
        sign = cheapest_sign(bits, wire.size, self.link, UNHURRIED).operation
        self.require_zero(self.assembler.reading(sign, raised, wire.size), 1)

    def carry_over(self, state: int) -> None:
        """Add the tests of earlier runs to this one's, and keep their sum for later runs."""
        self.digests.append(self.assembler.load(state, 1))
        self.assembler.store(self._total(), state, MAX_RING)

    def range_bit(self) -> Wire | None:
        """Return one shared bit that is set if all checks held, or None if there are none."""
        if not self.digests:
            return None
        return self.assembler.reading(ops.IsZero(MAX_RING), self._total(), 1)

    def _total(self) -> Wire:
        return self.assembler.total(self.assembler.join(self.digests), len(self.digests), 1)
