"""Where a linear layer's VOLE comes from: RLWE, or LPN for few weights and very many rows."""

from __future__ import annotations

from functools import cache

from obliq import _kernels
from obliq.compiler.lowering.assembler import Form, Wire
from obliq.compiler.lowering.fixed import Context
from obliq.runtime.plan import Link

# What the `lpn_linear` instruction takes.
_MAX_INNER, _MAX_COLUMNS = 1024, 16
# The generator makes at least this many rows, whatever is asked of it.
_LPN_STEP = 2**18
# In nanoseconds: a byte on 3 Gbit/s and on 100 Mbit/s, and one party's work.
_BYTE_ON_LINK: dict[Link, float] = {"lan": 2.7, "wan": 80}
_RLWE_PER_BYTE = 3.0
_LPN_PER_PRODUCT = 25.0


def linear(context: Context, x: Wire, shape: tuple[int, int, int], weight: int) -> Wire:
    """x times the server's weight of that number, which is [batch, inner, columns]."""
    batch, inner, columns = shape
    rows = x.size // (batch * inner)
    attributes = {"rows": rows, "inner": inner, "columns": columns, "weight": weight}

    def form(ring: int) -> Form:
        if batch == 1 and lpn_is_cheaper(context.link, rows, inner, columns, ring):
            return Form("lpn_linear", attributes, [ring])
        return Form("linear", {"batch": batch, **attributes}, [ring])

    result = Wire(batch * rows * columns)
    context.assembler.emit([x], [result], form)
    return result


@cache
def lpn_is_cheaper(link: Link, rows: int, inner: int, columns: int, ring: int) -> bool:
    """By the time of the offline phase. Online the two are the same."""
    if inner > _MAX_INNER or columns > _MAX_COLUMNS or rows < _LPN_STEP // 32:
        return False

    def offline_bytes(op: str) -> int:
        sizes = {"batch": 1, "rows": rows, "inner": inner, "columns": columns, "weight": 0}
        return _kernels.Circuit(
            [(rows * inner, ring), (rows * columns, ring)],
            [("input", [], [0], {"position": 0}), (op, [0], [1], sizes)],
            few_bytes=link == "wan",
        ).offline.bytes

    # Hashing the rows into buckets takes about as long as one more weight.
    products = (inner * columns + 1) * -(-rows // _LPN_STEP) * _LPN_STEP
    by_lpn = _LPN_PER_PRODUCT * products + _BYTE_ON_LINK[link] * offline_bytes("lpn_linear")
    return by_lpn < (_RLWE_PER_BYTE + _BYTE_ON_LINK[link]) * offline_bytes("linear")
