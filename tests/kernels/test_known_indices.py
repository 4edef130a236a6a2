"""Reads and writes at indices that the client knows, and what each party receives in them."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from obliq import _kernels
from obliq.compiler.lowering.lookups.cuckoo import fewest_places

from .sketch import Sketch, draw, signed
from .test_memory import SHAPES, example, sizes_of, transcripts_of
from .test_privacy import assert_uniform, recurring_pieces

WAYS = pytest.mark.parametrize("hashed", [False, True], ids=["trees", "buckets"])


def pick(s, arrays, indices, ring, holder="both", share=None):
    operands = [s.value(arrays, ring, holder, share), s.value(indices, 32, "client")]
    if holder != "client":
        sizes = sizes_of(arrays) | {"to_client": 1}
        copy, key = s.emit("refresh", operands[:1], (arrays.size, ring), (4, 64), **sizes)
        operands = [copy, operands[1], key]
    return s.emit("pick", operands, (indices.size * arrays.shape[2], ring), **sizes_of(arrays))


def scatter(s, arrays, indices, rows, ring, hashed, holder="both", share=None):
    operands = [
        s.value(arrays, ring, server_share=share),
        s.value(indices, 32, "client"),
        s.value(rows, ring, holder, share),
    ]
    distinct = min(indices.size, arrays[..., 0].size)
    sizes = {"buckets": fewest_places(max(distinct, 3), 2.0**-44)} if hashed else {}
    return s.emit("scatter", operands, (arrays.size, ring), **sizes_of(arrays), **sizes)


def keep_last(s, indices, rows, holder="both", share=None):
    operands = [s.value(indices, 32, "client"), s.value(rows, 16, holder, share)]
    return s.emit("keep_last", operands, (rows.size, 16), batch=len(indices), bits=3)


def added(arrays, indices, rows, ring=64):
    expected = arrays.copy()
    np.add.at(expected, (np.arange(len(arrays))[:, None], indices), rows)
    return signed(expected, ring).ravel()


@pytest.mark.parametrize(("batch", "length", "width", "ring"), SHAPES)
def test_reading(evaluate, batch, length, width, ring):
    s, (arrays, indices) = Sketch(), example(batch, length, width, ring)
    (rows,) = evaluate(s.reveal(pick(s, arrays, indices, ring)))
    assert_array_equal(rows, arrays[np.arange(batch)[:, None], indices].ravel())


@WAYS
@pytest.mark.parametrize(("batch", "length", "width", "ring"), [*SHAPES, (2, 70, 41, 20)])
def test_writing(evaluate, batch, length, width, ring, hashed):
    s, (arrays, indices) = Sketch(), example(batch, length, width, ring)
    rows = draw(s.rng, ring, (*indices.shape, width))
    (found,) = evaluate(s.reveal(scatter(s, arrays, indices, rows, ring, hashed)))
    assert_array_equal(found, added(arrays, indices, rows, ring))


@pytest.mark.parametrize("spread", [1, 7, 600, 5000])
def test_many_indices_that_repeat_or_not(parties, spread):
    s = Sketch()
    arrays, rows = draw(s.rng, 64, (1, max(spread, 7), 1)), draw(s.rng, 64, (1, 600, 1))
    indices = s.rng.permutation(5000)[None, :600] % spread
    (found,) = parties.query(s.reveal(scatter(s, arrays, indices, rows, 64, True)))
    assert_array_equal(found, added(arrays, indices, rows))


@WAYS
def test_an_index_counts_by_its_low_bits_and_adds_nothing_beyond_the_array(evaluate, hashed):
    s, arrays = Sketch(), np.zeros((2, 5, 1), int)
    indices, rows = np.array([[5, -4, 7], [6, 6, 9]]), np.arange(1, 7)
    (found,) = evaluate(s.reveal(scatter(s, arrays, indices, rows, 16, hashed)))
    assert found.tolist() == [0, 0, 0, 0, 2, 0, 6, 0, 0, 0]


@pytest.mark.parametrize("holder", ["both", "client"])
def test_only_the_last_row_of_an_index_is_kept(evaluate, holder):
    s, rows = Sketch(), np.arange(1, 17).reshape(2, 4, 2)
    (kept,) = evaluate(
        s.reveal(keep_last(s, np.array([[7, 2, -1, 0], [0, 0, 7, 0]]), rows, holder))
    )
    assert_array_equal(kept, (rows * np.array([[0, 1, 1, 1], [0, 0, 1, 1]])[..., None]).ravel())


def test_the_clients_own_rows_need_no_message(parties):
    s, (arrays, indices) = Sketch(), example(2, 50, 3, 32)
    rows = draw(s.rng, 32, (*indices.shape, 3))
    results = (
        pick(s, arrays, indices, 32, "client"),
        scatter(s, arrays, indices, rows, 32, False, "client"),
    )
    assert s.schedule().offline.bytes == s.schedule().online.bytes == 0
    read, written = parties.query(s.reveal(*results))
    assert_array_equal(read, arrays[np.arange(2)[:, None], indices].ravel())
    assert_array_equal(written, added(arrays, indices, rows, 32))


def test_each_instruction_set_agrees(parties, instruction_set):
    s, (arrays, indices) = Sketch(), example(1, 4100, 1, 64)
    rows = np.ones((*indices.shape, 1), int)
    (found,) = parties.query(s.reveal(scatter(s, arrays, indices, rows, 64, False)))
    assert_array_equal(found, added(arrays, indices, rows))


def everything(value, indices, share=0):
    s, arrays = Sketch(), np.full((2, 4096, 4), value)
    indices, rows = np.broadcast_to(indices, (2, 32)), np.full((64, 4), value)
    pick(s, arrays, indices, 64, share=share)
    for hashed in (True, False):
        scatter(s, arrays, indices, rows, 64, hashed, share=share)
    keep_last(s, indices, rows, share=share)
    return s


@pytest.mark.parametrize(
    ("op", "change", "message"),
    [
        ("pick", {"batch": 4, "width": 2}, "wrong size"),
        ("scatter", {"length": 8192, "width": 2}, "wrong size"),
        ("scatter", {"buckets": 2}, "buckets"),
        ("scatter", {"buckets": 2**20}, "buckets"),
        ("scatter", {"buckets": 64}, "hash tables are so small"),
        ("keep_last", {"batch": 3}, "wrong size"),
        ("keep_last", {"bits": 33}, "bits"),
    ],
)
def test_a_bad_attribute_is_named(op, change, message):
    s = everything(0, 0)
    next(step for step in s.instructions if step[0] == op)[3].update(change)
    with pytest.raises(_kernels.PlanError, match=rf"\({op}\).*{message}"):
        s.schedule()


@pytest.mark.parametrize(
    ("op", "place"), [("pick", 0), ("pick", 1), ("scatter", 1), ("keep_last", 0)]
)
def test_a_shared_operand_is_refused_where_the_client_must_know_it(op, place):
    s = everything(0, 0)
    inputs = next(step for step in s.instructions if step[0] == op)[1]
    inputs[place] = s.emit("constant", [], s.registers[inputs[place]], values=[0], client=0)
    s.instructions.insert(0, s.instructions.pop())
    with pytest.raises(_kernels.PlanError, match="the client's own"):
        s.schedule()


def test_sizes_and_order_do_not_depend_on_the_secrets():
    first, second = (
        [phase.sizes() for phase in transcripts_of(sketch)]
        for sketch in (everything(0, 0), everything(-1, 99 * np.arange(32), share=None))
    )
    assert first == second


def test_no_piece_of_a_payload_ever_recurs():
    sketch = everything(0, 0)
    assert recurring_pieces(transcripts_of(sketch, sketch) + transcripts_of(sketch)) == 0


@pytest.mark.parametrize("step", ["pick", "scatter"])
def test_every_online_message_is_uniform(step):
    """All secrets are 0. The trees have 256 leaves, so that each shift is a byte."""
    s = Sketch()
    if step == "pick":
        pick(s, np.zeros((1, 1024, 1)), np.zeros((1, 1024)), 64, share=0)
    else:
        scatter(s, np.zeros((1, 256, 32)), np.zeros((1, 2**13)), np.zeros(2**18), 8, False, share=0)
    _, online = transcripts_of(s)
    payloads = [payload for payload in online.payloads() if payload]
    assert len(payloads) == (23 if step == "pick" else 3)
    for payload in payloads:
        assert_uniform(np.frombuffer(payload, np.uint8))
