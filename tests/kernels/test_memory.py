"""The instructions of the oblivious memory, and what each party receives in them."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from obliq import _kernels

from .parties import Parties
from .sketch import HOLDERS, Sketch, draw, signed
from .test_privacy import assert_uniform, recurring_pieces


def sizes_of(arrays):
    return dict(zip(("batch", "length", "width"), arrays.shape, strict=True))


def read(s, arrays, indices, ring, holder="both", share=None):
    value = s.value(arrays, ring, holder, share)
    copy, key = s.emit("refresh", [value], (arrays.size, ring), (4, 64), **sizes_of(arrays))
    operands = [copy, s.value(indices, 32, server_share=share), key]
    return s.emit("read", operands, (indices.size * arrays.shape[2], ring), **sizes_of(arrays))


def write(s, arrays, indices, rows, ring, share=None):
    operands = [
        s.value(x, bits, server_share=share)
        for x, bits in ((arrays, ring), (indices, 32), (rows, ring))
    ]
    return s.emit("write", operands, (arrays.size, ring), **sizes_of(arrays))


def mark(s, indices, length, share=None):
    operands = [s.value(indices, 32, server_share=share)]
    return s.emit("mark", operands, (indices.size * length, 1), length=length)


def example(batch, length, width, ring):
    """Arrays, and indices that have both ends and a repeat."""
    rng = np.random.default_rng(length)
    indices = np.hstack([[[0, length - 1, 0]] * batch, rng.integers(0, length, (batch, 5))])
    return draw(rng, ring, (batch, length, width)), indices


# Around the size of a page, and beyond the pages of one thread.
SHAPES = [
    (1, 1, 1, 64),
    (1, 2, 1, 1),
    (3, 5, 3, 17),
    (1, 64, 4, 64),
    (1, 100, 1, 64),
    (1, 129, 1, 9),
    (2, 2048, 1, 33),
    (1, 2049, 5, 8),
    (1, 2**13, 2, 64),
    (1, 600_000, 1, 40),
]


@pytest.mark.parametrize(("batch", "length", "width", "ring"), SHAPES)
def test_reading(evaluate, batch, length, width, ring):
    s, (arrays, indices) = Sketch(), example(batch, length, width, ring)
    (rows,) = evaluate(s.reveal(read(s, arrays, indices, ring)))
    assert_array_equal(rows, arrays[np.arange(batch)[:, None], indices].ravel())


@pytest.mark.parametrize(("batch", "length", "width", "ring"), SHAPES)
def test_writing(evaluate, batch, length, width, ring):
    s, (arrays, indices) = Sketch(), example(batch, length, width, ring)
    rows = draw(s.rng, ring, (*indices.shape, width))
    (found,) = evaluate(s.reveal(write(s, arrays, indices, rows, ring)))
    expected = arrays.copy()
    np.add.at(expected, (np.arange(batch)[:, None], indices), rows)
    assert_array_equal(found, signed(expected, ring).ravel())


@pytest.mark.parametrize("length", [1, 2, 3, 64, 100, 4096])
def test_marking(evaluate, length):
    s, (_, indices) = Sketch(), example(1, length, 1, 8)
    (marks,) = evaluate(s.reveal(mark(s, indices, length)))
    assert_array_equal(-marks.reshape(-1, length), np.arange(length) == indices.T)


def test_each_instruction_set_agrees(parties, instruction_set):
    s, (arrays, indices) = Sketch(), example(1, 4100, 1, 64)
    ones = np.ones_like(indices[:, :2])
    rows, after = parties.query(
        s.reveal(read(s, arrays, indices[:, :2], 64), write(s, arrays, indices[:, :2], ones, 64))
    )
    assert_array_equal(rows, arrays[0, [0, -1], 0])
    assert_array_equal(np.flatnonzero(after - arrays.ravel()), [0, 4099])


def test_an_index_beyond_the_array_writes_nothing(evaluate):
    s, (arrays, _) = Sketch(), example(2, 5, 2, 16)
    (found,) = evaluate(s.reveal(write(s, arrays, np.array([[5], [7]]), np.ones((2, 2)), 16)))
    assert_array_equal(found, arrays.ravel())


@pytest.mark.parametrize("holder", HOLDERS)
def test_only_a_party_with_a_share_sends_a_copy(parties, holder):
    s, (arrays, indices) = Sketch(), example(1, 1000, 1, 32)
    (rows,) = parties.query(s.reveal(read(s, arrays, indices, 32, holder)))
    assert_array_equal(rows, arrays[0, indices[0], 0])
    refresh = next(cost for cost in s.schedule().costs if cost.protocol == "dpf")
    assert refresh.online_bytes == (8000 if holder == "both" else 4000)


def everything(value, index, count=64, share=0):
    s = Sketch()
    arrays, indices = np.full((2, 4096, 4), value), np.full((2, count // 2), index)
    read(s, arrays, indices, 64, share=share)
    write(s, arrays, indices, np.full((count, 4), value), 64, share)
    mark(s, indices, 4096, share)
    return s


@pytest.mark.parametrize(
    ("op", "change", "message"),
    [
        ("refresh", {"length": 4095}, "wrong size"),
        ("refresh", {"length": 2**28}, "length"),
        ("read", {"batch": 4, "width": 2}, "wrong size"),
        ("read", {"width": 0}, "width"),
        ("write", {"length": 8192, "width": 2}, "wrong size"),
        ("write", {"batch": 128, "length": 64}, "wrong size"),
        ("mark", {"length": 4097}, "length"),
        ("mark", {"length": 4095}, "wrong size"),
    ],
)
def test_a_bad_attribute_is_named(op, change, message):
    s = everything(0, 0)
    next(step for step in s.instructions if step[0] == op)[3].update(change)
    with pytest.raises(_kernels.PlanError, match=rf"\({op}\).*{message}"):
        s.schedule()


def test_every_operand_must_be_wide_enough():
    for op, inputs, _, _ in everything(0, 0).instructions:
        for place in range(len(inputs)) if op in ("refresh", "read", "write", "mark") else ():
            s = everything(0, 0)
            at = next(i for i, step in enumerate(s.instructions) if step[0] == op)
            s.emit("constant", [], (s.registers[inputs[place]][0], 11), values=[0], client=0)
            s.instructions[at][1][place] = len(s.registers) - 1
            s.instructions.insert(0, s.instructions.pop())
            with pytest.raises(_kernels.PlanError, match=rf"\({op}\).*too narrow"):
                s.schedule()


def test_one_instruction_cannot_ask_for_endless_hashing():
    s, size = Sketch(), 2**20
    x = s.emit("constant", [], (size, 32), values=[0], client=0)
    s.emit("write", [x, x, x], (size, 32), batch=1, length=size, width=1)
    with pytest.raises(_kernels.PlanError, match="pass over"):
        s.schedule()


def transcripts_of(*sketches):
    with Parties(record=True) as parties:
        parties.setup()
        for sketch in sketches:
            parties.query(sketch)
        return parties.transcripts[1:]


def test_sizes_and_order_do_not_depend_on_the_secrets():
    first, second = (
        [phase.sizes() for phase in transcripts_of(sketch)]
        for sketch in (everything(0, 0), everything(-1, 4095, share=None))
    )
    assert first == second


def test_no_piece_of_a_payload_ever_recurs():
    sketch = everything(0, 0)
    assert recurring_pieces(transcripts_of(sketch, sketch) + transcripts_of(sketch)) == 0


COUNT = 2**13
# With an index of 8 bits, the sum of two payload bytes is the opened index.
STEPS = {
    "read": lambda s, x, at, share: read(s, x, at, 8, "client", share),
    "write": lambda s, x, at, share: write(s, x, at, at, 8, share),
    "mark": lambda s, x, at, share: mark(s, at, 256, share),
}


@pytest.mark.parametrize(
    ("step", "share"), [("read", 0), ("write", 0), ("write", -1), ("mark", 0), ("mark", -1)]
)
def test_opened_values_are_uniform_for_extreme_shares(step, share):
    s = Sketch()
    STEPS[step](s, np.full((32, 256, 1), 2 * share), np.full((32, COUNT // 32), 2 * share), share)
    _, online = transcripts_of(s)
    for up, down in zip(online.to_server[0], online.to_client[0], strict=True):
        up, down = np.frombuffer(up, np.uint8), np.frombuffer(down, np.uint8)
        assert_uniform(up)
        if down.size:
            assert_uniform(down)
        if down.size == up.size:
            assert_uniform(up ^ down)
            assert_uniform(up + down)


def test_the_corrections_of_a_tree_are_uniform():
    s = Sketch()
    write(s, np.zeros((1, 16, 1)), np.zeros((1, 1024)), np.zeros(1024), 8, share=0)
    offline, _ = transcripts_of(s)
    pairs = [
        (np.frombuffer(up, np.uint8), np.frombuffer(down, np.uint8))
        for lane in offline.to_server
        for up, down in zip(offline.to_server[lane], offline.to_client[lane], strict=True)
        if len(up) == len(down) == 16 * 1024
    ]
    assert len(pairs) == 4
    for up, down in pairs:
        assert_uniform(up)
        assert_uniform(up ^ down)
