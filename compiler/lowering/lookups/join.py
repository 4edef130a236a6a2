"""Rows of the server's table at sparse integer keys, which may have been computed in secret."""

from __future__ import annotations

import numpy as np
from obliq.compiler.calibration import Seen
from obliq.compiler.lowering.assembler import MAX_RING, Form, TooWideError, Wire
from obliq.compiler.lowering.context import Context
from obliq.compiler.lowering.fixed import Constant, Fixed, integer_bits, require_formats
from obliq.compiler.lowering.linear.weights import WEIGHT_BITS
from obliq.compiler.lowering.lookups import embedding, shared_layout


def lookup(
    context: Context, keys: Constant, table: Constant, wanted: Fixed, result: Seen, *, found: bool
) -> Fixed:
    """With `found`, the table's last column is one power of two, and need not be retrieved."""
    assembler, count = context.assembler, wanted.wire.size
    shared_layout.require_within_limits("A KeyedEmbedding", count, table.shape[0])
    key_bits = max(wanted.bits, integer_bits(keys.value))
    if key_bits > shared_layout.MAX_KEY_BITS:
        raise TooWideError(
            f"its keys need {key_bits} bits, and may have {shared_layout.MAX_KEY_BITS}"
        )
    entries = embedding.quantised(context, table, result)
    integers = entries.integers[:, :-1] if found else entries.integers
    (rows, columns), bits = integers.shape, integer_bits(integers)
    weights = (
        assembler.add_weight(integers, narrow=bits <= WEIGHT_BITS),
        assembler.add_weight(keys.value, narrow=False),
    )
    operation = shared_layout.join(
        count, rows, columns, bits, key_bits, *weights, context.lookup_risk
    )
    marked = Wire(count * (columns + 1))
    assembler.emit([wanted.wire], [marked], lambda _: Form(operation, [operation.id_bits + 1]))

    wire = assembler.view(marked, [count, columns], [columns + 1, 1])
    if found:
        one = int(entries.integers[0, -1])
        if not one:
            raise TooWideError("its table's entries are too large beside the bit for 'found'")
        require_formats(one)
        marks = assembler.scale(assembler.view(marked, [count], [columns + 1], columns), [one])
        wire = assembler.join([wire, marks], count)
    # A number that is no key gives zeros.
    ends = np.minimum(entries.integers.min(0), 0), np.maximum(entries.integers.max(0), 0)
    return embedding.as_rows(
        context, wire, wanted.shape[:-1], entries, ends, exact=table.exact, widest_ring=MAX_RING
    )
