"""Where a linear layer's VOLE comes from: RLWE, or LPN for few weights and very many rows."""

from __future__ import annotations

import math

from obliq import _kernels
from obliq.compiler.lowering.assembler import Form, Wire
from obliq.compiler.lowering.fixed import Context
from obliq.runtime.plan import Link

# What the `lpn_linear` instruction takes.
_MAX_INNER, _MAX_COLUMNS = 1024, 16
# The generator makes at least this many rows, whatever is asked of it.
_LPN_STEP = 2**18
# Below this, RLWE moves fewer bytes than the generator's seed alone.
_FEWEST_ROWS = 2**13
# In nanoseconds: a byte on 3 Gbit/s and on 100 Mbit/s, and one party's work.
_BYTE_ON_LINK: dict[Link, float] = {"lan": 2.7, "wan": 80}
_RLWE_PER_BYTE = 2.2
_LPN_PER_PRODUCT = 35.0


def cheapest_linear(context: Context, x: Wire, attributes: dict[str, int]) -> Wire:
    """The `linear` instruction with these attributes, or `lpn_linear` if that costs less."""

    def form(ring: int) -> Form:
        cheaper = _lpn_is_cheaper(context.link, attributes, ring)
        return Form("lpn_linear" if cheaper else "linear", attributes, [ring])

    result = Wire(attributes["batch"] * attributes["rows"] * attributes["columns"])
    context.assembler.emit([x], [result], form)
    return result


def _lpn_is_cheaper(link: Link, attributes: dict[str, int], ring: int) -> bool:
    """By the time of the offline phase. Online the two are the same."""
    batch, rows, inner, columns = (
        attributes[name] for name in ("batch", "rows", "inner", "columns")
    )
    if batch > 1 or inner > _MAX_INNER or columns > _MAX_COLUMNS or rows < _FEWEST_ROWS:
        return False

    def offline_bytes(op: str) -> float:
        try:
            return _kernels.Circuit(
                [(rows * inner, ring), (rows * columns, ring)],
                [("input", [], [0], {"position": 0}), (op, [0], [1], attributes)],
                few_bytes=link == "wan",
            ).offline.bytes
        except _kernels.PlanError:
            return math.inf

    # Hashing the rows into buckets takes about as long as one more weight.
    products = (inner * columns + 1) * -(-rows // _LPN_STEP) * _LPN_STEP
    by_lpn = _LPN_PER_PRODUCT * products + _BYTE_ON_LINK[link] * offline_bytes("lpn_linear")
    return by_lpn < (_RLWE_PER_BYTE + _BYTE_ON_LINK[link]) * offline_bytes("linear")
