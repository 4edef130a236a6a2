"""Plans written by hand, together with their weights and inputs."""

import numpy as np
import pytest
from obliq import _kernels
from obliq.compiler.lowering.lookups import shared_layout

HOLDERS = ("both", "client", "server")
ROUNDINGS = pytest.mark.parametrize("hidden", [0, 1], ids=["fast", "hidden"])


def signed(values, bits):
    """The low `bits` bits of each value, as a signed number."""
    return (np.asarray(values, np.int64) << (64 - bits)) >> (64 - bits)


def draw(rng, bits, shape):
    return rng.integers(-(2 ** (bits - 1)), 2 ** (bits - 1), shape)


def edges(bits):
    """Both ends of the signed range, and the neighbours of every power of two within it."""
    near = {sign * 2**k + step for k in range(bits) for sign in (1, -1) for step in (-1, 0, 1)}
    return np.array(sorted(x for x in near if -(2 ** (bits - 1)) <= x < 2 ** (bits - 1)))


class Sketch:
    def __init__(self, seed=0):
        self.rng = np.random.default_rng(seed)
        self.registers, self.instructions, self.weights, self.inputs = [], [], [], []

    def emit(self, op, inputs, *outputs, **attributes):
        """Each output is a size and a ring. Returns their registers, or the only one."""
        made = list(range(len(self.registers), len(self.registers) + len(outputs)))
        self.registers += outputs
        self.instructions.append((op, list(inputs), made, attributes))
        return made[0] if len(made) == 1 else made

    def weight(self, values, dtype=np.int16):
        self.weights.append(np.ascontiguousarray(values, dtype).ravel())
        return len(self.weights) - 1

    def value(self, values, ring=64, holder="both", server_share=None):
        """A register that holds `values`. Shares are random unless the server's is given."""
        values = np.asarray(values, np.int64).ravel()
        form = (values.size, ring)
        if holder == "client":
            self.inputs.append(values)
            return self.emit("input", [], form, position=len(self.inputs) - 1)
        if holder == "server":
            return self.emit("weight", [], form, index=self.weight(values, np.int64))
        share = draw(self.rng, 64, values.size) if server_share is None else server_share
        share = np.broadcast_to(np.asarray(share, np.int64), values.shape)
        parts = [self.value(values - share, ring, "client"), self.value(share, ring, "server")]
        return self.emit("add", parts, form)

    def reveal(self, *registers):
        for register in registers:
            position = sum(op == "reveal" for op, *_ in self.instructions)
            self.emit("reveal", [register], position=position, bits=self.registers[register][1])
        return self

    def schedule(self, few_bytes=False):
        return _kernels.Schedule(self.registers, self.instructions, few_bytes=few_bytes)

    def simulate(self):
        return self.schedule().simulate(self.weights, self.inputs, _kernels.State())


def every_instruction(data, weights, size=64, runs=1):
    """One plan with all instructions, which test_instructions.py holds to the kernels' list.

    No output depends on the shares, so any two runs on the same secrets agree.
    """
    s = quick_instructions(data, weights, size)
    x = s.value(data(64), 32, server_share=weights(64))
    at = s.value(data(4) % 8, 32, server_share=weights(4))

    entry = s.emit("rotl", [x], (64, 32), bits=3, tables=[3, 1, 4, 1, 5, 9, 2, 6])
    arrays = {"batch": 1, "length": 8, "width": 8}
    written = s.emit("write", [x, at, s.value(data(32), 32)], (64, 32), **arrays)
    copy, key = s.emit("refresh", [written], (64, 32), (4, 64), **arrays)
    rows = s.emit("read", [copy, at, key], (32, 32), **arrays)
    marks = s.emit("mark", [at], (32, 1), length=8)
    own = s.value(data(4) % 8, 32, "client")
    changes = s.emit("keep_last", [own, rows], (32, 32), batch=1, bits=3)
    for way in ({}, {"buckets": 64}):
        written = s.emit("scatter", [written, own, changes], (64, 32), **arrays, **way)
    copy, key = s.emit("refresh", [written], (64, 32), (4, 64), **arrays, to_client=1)
    rows = s.emit("pick", [copy, own, key], (32, 32), **arrays)

    polynomial = {"weight": s.weight(weights(4), np.int64), "prime": 0, "degree": 3}
    value = s.emit("ope", [s.value(data(1), 64, "client")], (1, 64), **polynomial)
    s.emit("vole", [], (18, 64), weight=s.weight(weights(1), np.int64), prime=0)
    shape = {"batch": 1, "rows": 64, "inner": 1, "columns": 1}
    scaled = s.emit("lpn_linear", [x], (64, 32), weight=s.weight(weights(1)), **shape)

    keys, strings = np.arange(32).reshape(4, 8), s.value(np.arange(8) + data(1) % 2, 16, "client")
    sizes = {"groups": 1, "buckets": 1, "partitions": 1, "cells": 16, "count": 4, "columns": 1}
    tables = {"keys": s.weight(keys), "table": s.weight(weights(4))}
    gap, _, row = s.emit("psi", [strings], (1, 64), (1, 16), (1, 16), **sizes, **tables)
    found = s.emit("select", [s.emit("is_zero", [gap], (1, 1), bits=64), row], (1, 16))

    attended = cached_products(s, x, x, x, batch=1, rows=8, runs=runs)
    s.emit("store", [s.emit("add", [x, s.emit("load", [], (64, 32), state=0)], (64, 32))], state=0)
    s.reveal(*attended)
    sizes = {"capacity": 1, "groups": 1, "ways": 1, "cells": 5, "columns": 0, "planes": 1}
    cells = s.weight(np.resize(weights(7), 25 * 2048))
    gaps, _ = s.emit("set_lookup", [strings], (2048, 14), (1, 16), tags=1, table=cells, **sizes)
    hits = s.emit("is_zero", [gaps], (2048, 1), bits=14)

    lookup = shared_layout.operation(4, 8, 2, 16, "aes", s.weight(weights(16)))
    looked_up = s.emit("fable_shared", [at], (8, 16), **lookup.attributes)
    tables = s.weight(weights(3)), s.weight([5, 1, 999], np.int64)
    joined = s.emit(
        "fable_shared", [at], (8, 16), **shared_layout.join(4, 3, 1, 16, 11, *tables).attributes
    )
    return s.reveal(entry, rows, marks, scaled, found, hits, looked_up, joined, value)


def cached_products(s, new, queries, weights, batch, rows, runs=1, hidden=1):
    """Append rows to a state, and multiply by all of them from both sides, as attention does."""
    width, capacity = (s.registers[x][0] // (batch * rows) for x in (queries, weights))
    exact = {"bits": 16} if hidden else {}
    form = {"state": 1, "batch": batch, "width": width, "capacity": capacity, "prime_bits": 40}
    added = s.emit("append", [new], (s.registers[new][0], 1), **form, **exact)
    pool = sum(op == "pool" for op, *_ in s.instructions)
    shapes = [batch, width, capacity, batch, capacity, width]
    tile = [4096, 16, 16, 4, 4, 8, 8]
    s.emit("pool", [], bits=40, rows=rows * runs, runs=runs, tile=tile, shapes=shapes, cached=1)
    use = {"pool": pool, "rows": rows, "state": 1, **exact}
    scores = s.emit(
        "pooled", [queries, added], (s.registers[weights][0], 40), member=0, transposed=1, **use
    )
    return scores, s.emit(
        "pooled", [weights, added], (s.registers[queries][0], 40), member=1, **use
    )


def quick_instructions(data, weights, size=64):
    """Those that run in a moment. `data(shape)` and `weights(shape)` give 8-bit values."""
    s = Sketch()
    wide, bit = (size, 32), (size, 1)
    x = s.value(data(size), 40, server_share=weights(size))
    ids = s.value(np.abs(data(4)) % 100, 32, "client")

    x = s.emit("scale", [x], wide, values=[64])
    for hidden in (0, 1):
        x = s.emit("rescale", [x], (size, 40), shift=2, bits=20, hidden=hidden)
        x = s.emit("truncate", [x], wide, shift=1, hidden=hidden)
    y = s.emit("sub", [x, s.emit("constant", [], wide, values=[3], client=0)], wide)
    sign, zero = s.emit("negative", [x], bit, bits=12), s.emit("is_zero", [y], bit, bits=12)
    either = s.emit("flute", [sign, zero], bit, table=[0, 1, 1, 1])
    chosen = s.emit("select", [either, y], wide)
    product = s.emit("multiply", [x, chosen], wide, bits=32)
    squares = [(4 * cell) ** 2 for cell in range(256)]
    curve, *_ = s.emit(
        "spline",
        [s.emit("add", [x, s.emit("constant", [], wide, values=[512], client=1)], wide)],
        *(wide, bit, bit),
        shift=2,
        cell_bits=8,
        top_bits=2,
        degree=2,
        coefficients=squares + [8 * cell for cell in range(256)] + [1] * 256,
    )

    rows = size // 8
    shape = {"batch": 1, "rows": rows, "inner": 8, "columns": 8}
    dense = s.emit("linear", [x], wide, weight=s.weight(weights(64)), **shape)
    block = s.emit("view", [y], (64, 32), shape=[8, 8], strides=[1, 8], offset=0)
    mixed = s.emit("matmul", [dense, block], wide, **shape)
    norms = s.emit("squares", [x], (rows, 32), inner=8)

    pool = {"bits": 40, "rows": rows, "tile": [4096, 64, 16, 4, 1, 2, 8], "shapes": [1, 8, 8]}
    s.emit("pool", [], weights=[s.weight(weights(64))], **pool)
    s.emit("pool", [], **pool)
    member = {"member": 0, "rows": rows}
    slotted = s.emit("pooled", [x], wide, pool=0, bits=[16], **member)
    slotted = s.emit("pooled", [slotted, block], wide, pool=1, bits=[26, 16], **member)

    table = {"weight": s.weight(weights(300)), "rows": 100, "columns": 3}
    found, routing = s.emit("fable", [ids], (192, 32), (256, 32), groups=1, buckets=64, **table)
    words = s.emit("matmul", [routing, found], (12, 32), batch=1, rows=4, inner=64, columns=3)
    marks = s.emit("one_hot", [ids], (400, 32), classes=100)
    counts = s.emit("sum", [marks], (100, 32), outer=1, length=4, inner=100)
    some = s.emit("take", [counts], (2, 32), outer=1, length=100, inner=1, indices=[0, 27])
    joined = s.emit("concat", [words, some], (14, 32), outer=1)
    all_zero = s.emit("is_zero", [s.emit("digest", [x], (1, 64), bits=12)], (1, 1), bits=64)
    return s.reveal(product, curve, mixed, slotted, norms, joined, all_zero)


def random_secrets(seed):
    rng = np.random.default_rng(seed)
    return lambda shape: draw(rng, 8, shape)


def constant_secrets(value):
    return lambda shape: np.full(shape, value)
