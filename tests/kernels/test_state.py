"""State between runs, blocks that share their triples, and products with a masked cache."""

import numpy as np
import pytest
from obliq import _kernels

from .parties import Parties
from .sketch import ROUNDINGS, Sketch, cached_products, draw, every_instruction, random_secrets
from .test_privacy import assert_uniform, recurring_pieces

BATCH, WIDTH, CAPACITY = 2, 8, 12


class Job:
    """Runs plans in turn on one state, under the protocols."""

    def __init__(self, parties):
        self.parties, self.states = parties, (_kernels.State(), _kernels.State())

    def prepare(self, sketch, count, few_bytes=False):
        schedule, p = sketch.schedule(few_bytes), self.parties
        model = _kernels.EncodedWeights(schedule, sketch.weights)
        p.together(
            lambda: p.client.introduce(schedule, None), lambda: p.server.introduce(schedule, model)
        )
        (own, self.offline), (others, _) = p.together(
            lambda: p.client.prepare_many(schedule, None, count),
            lambda: p.server.prepare_many(schedule, model, count),
        )
        return list(zip(own, others, strict=True))

    def run(self, stocks, inputs):
        p = self.parties
        (outputs, self.online), _ = p.together(
            lambda: p.client.run(stocks[0], inputs, self.states[0]),
            lambda: p.server.run(stocks[1], [], self.states[1]),
        )
        return outputs


def attention(rows, runs, hidden=1, width=WIDTH, capacity=CAPACITY):
    """Its inputs are the new rows, queries and probabilities. The server's shares are fixed."""
    s = Sketch()
    sizes = [BATCH * rows * x for x in (width, width, capacity)]
    operands = [s.value(np.zeros(size), 40, server_share=0) for size in sizes]
    return s.reveal(*cached_products(s, *operands, BATCH, rows, runs, hidden))


def inputs_for(rng, rows):
    return [draw(rng, 8, (BATCH, rows, x)) for x in (WIDTH, WIDTH, CAPACITY)]


@ROUNDINGS
def test_products_see_all_rows_so_far_across_blocks_and_plans(parties, hidden):
    rng, job, simulated = np.random.default_rng(0), Job(parties), _kernels.State()
    cache, filled = np.zeros((BATCH, CAPACITY, WIDTH), np.int64), 0
    # A chunk, a whole block, a chunk again, and a block that ends early.
    for rows, runs, count in ((3, 1, 1), (1, 4, 4), (3, 1, 1), (1, 4, 2)):
        sketch = attention(rows, runs, hidden)
        for stocks in job.prepare(sketch, count):
            new, queries, weights = given = inputs_for(rng, rows)
            cache[:, filled : filled + rows], filled = new, filled + rows
            expected = queries @ cache.swapaxes(1, 2), weights @ cache
            plain = sketch.schedule().simulate(sketch.weights, given, simulated)
            for outputs in (job.run(stocks, given), plain):
                for found, wanted in zip(outputs, expected, strict=True):
                    # Scaling moves each entry of both factors by up to 1.
                    slack = 0 if hidden else 2 * 129 * CAPACITY
                    assert np.abs(found - wanted.ravel()).max() <= slack


def test_a_block_moves_what_it_declares(parties):
    job, sketch = Job(parties), attention(1, 4)
    schedule, moved = sketch.schedule(), []
    for _ in range(3):
        for stocks in job.prepare(sketch, 4):
            assert (job.offline.bytes, job.offline.rounds) == (
                schedule.offline.bytes,
                schedule.offline.rounds,
            )
            job.run(stocks, sketch.inputs)
            moved.append(job.online.bytes - schedule.online.bytes)
    # A block's first run opens the rows of the blocks before it.
    row = schedule.catch_up_bytes // CAPACITY
    assert moved == [0, 0, 0, 0, 4 * row, 0, 0, 0, 8 * row, 0, 0, 0]


@pytest.mark.parametrize("few_bytes", [False, True])
def test_every_instruction_may_share_the_exchanges_of_a_block(recorded, few_bytes):
    alone, sketch = (
        every_instruction(random_secrets(0), random_secrets(1), runs=x) for x in (1, 4)
    )
    job, schedule = Job(recorded), sketch.schedule(few_bytes)
    first, *_ = job.prepare(sketch, 4, few_bytes)
    np.testing.assert_equal(job.run(first, sketch.inputs), sketch.simulate())
    assert (job.offline.bytes, job.offline.rounds) == (
        schedule.offline.bytes,
        schedule.offline.rounds,
    )
    assert job.offline.rounds < 2 * alone.schedule(few_bytes).offline.rounds
    assert recurring_pieces(recorded.transcripts) == 0


@ROUNDINGS
def test_no_mask_meets_two_values(hidden):
    """All shares are 0, so a mask that served twice would be sent twice."""
    with Parties(record=True) as parties:
        job, sketch = Job(parties.setup()), attention(1, 4, hidden, width=256, capacity=256)
        online = []
        for _ in range(3):
            for stocks in job.prepare(sketch, 4):
                job.run(stocks, sketch.inputs)
                online.append(parties.transcripts[-1])
    opened = [
        b"".join(payload for phase in online for payload in way(phase)[0][:-1])
        for way in (lambda x: x.to_server, lambda x: x.to_client)
    ]
    for stream in opened:
        assert_uniform(np.frombuffer(stream, np.uint8))
    # A residue has 40 bits, and may start at any byte of a message.
    whole = np.frombuffer(b"".join(opened), np.uint8)
    windows = np.lib.stride_tricks.sliding_window_view(whole, 10)
    assert len(np.unique(windows.copy().view("V10"))) == len(windows) > 10**5
    assert recurring_pieces([x for x in parties.transcripts if x not in online]) == 0


def test_each_run_of_a_block_has_its_own_rows_of_a_weight_triple(recorded):
    s, job, matrix = Sketch(), Job(recorded), draw(np.random.default_rng(1), 8, (8, 8))
    tile = [4096, 1, 16, 8, 8, 1, 1]
    s.emit(
        "pool", [], bits=32, rows=8, runs=4, tile=tile, shapes=[1, 8, 8], weights=[s.weight(matrix)]
    )
    x = s.value(np.arange(8), 32, "client")
    s.reveal(*(s.emit("pooled", [x], (8, 32), pool=0, member=0, rows=1) for _ in range(2)))
    job.states, masked = (None, None), []
    for stocks in job.prepare(s, 6):
        for output in job.run(stocks, s.inputs):
            np.testing.assert_array_equal(output, np.arange(8) @ matrix)
        masked += np.frombuffer(recorded.transcripts[-1].to_server[0][0], np.uint32).tolist()
    assert len(set(masked)) == len(masked) == 6 * 16


def counter(ring=32):
    s = Sketch()
    x = s.value([5], ring)
    s.emit("store", [x], state=3)
    earlier = s.emit("load", [], (1, ring), state=3)
    total = s.emit("add", [x, s.emit("load", [], (1, ring), state=0)], (1, ring))
    s.emit("store", [total], state=0)
    return s.reveal(total, earlier)


def test_a_load_sees_what_earlier_runs_stored(parties):
    s, job, state = counter(), Job(parties), _kernels.State()
    private = [job.run(stocks, s.inputs) for stocks in job.prepare(s, 3)]
    plain = [s.schedule().simulate(s.weights, s.inputs, state) for _ in range(3)]
    for outputs in (private, plain):
        assert np.ravel(outputs).tolist() == [5, 0, 10, 5, 15, 5]


def test_failed_checks_of_two_runs_do_not_cancel(parties):
    """The same bit is set in both runs, and the parties swap its shares."""
    job, verdicts = Job(parties), []
    for server_share in (0, 1):
        s = Sketch()
        digest = s.emit("digest", [s.value([1], 1, server_share=server_share)], (1, 64), bits=1)
        total = s.emit("add", [digest, s.emit("load", [], (1, 64), state=0)], (1, 64))
        s.emit("store", [total], state=0)
        s.reveal(total)
        verdicts += [job.run(stocks, s.inputs)[0][0] for stocks in job.prepare(s, 1)]
    assert all(verdicts)


def test_a_block_that_has_begun_serves_no_other_state():
    with Parties() as parties:
        job, sketch = Job(parties.setup()), attention(1, 4)
        first, *rest = job.prepare(sketch, 4)
        job.run(first, sketch.inputs)
        with pytest.raises(_kernels.PlanError, match="begun on another state"):
            parties.client.run(rest[0][0], sketch.inputs, _kernels.State())
        with pytest.raises(_kernels.PlanError, match="is given one"):
            parties.client.run(rest[0][0], sketch.inputs)
        with pytest.raises(_kernels.PlanError, match="follow each other"):
            parties.client.run_many([x[0] for x in rest], [sketch.inputs] * 3, job.states[0])
        parties.client.discard(rest[0][0])
        with pytest.raises(_kernels.PlanError, match="has been used"):
            parties.client.run(rest[0][0], sketch.inputs, job.states[0])


def test_a_state_must_fit_the_plan_that_reads_it():
    state = _kernels.State()

    def run(sketch):
        sketch.schedule().simulate(sketch.weights, sketch.inputs, state)

    run(attention(CAPACITY, 1))
    with pytest.raises(_kernels.PlanError, match="no room for more rows"):
        run(attention(1, 1))
    with pytest.raises(_kernels.PlanError, match="rows of another form"):
        run(attention(1, 1, width=4))
    run(counter(16))
    with pytest.raises(_kernels.PlanError, match="narrower ring"):
        run(counter(32))


@pytest.mark.parametrize(
    ("op", "changes", "message"),
    [
        ("pool", {"cached": 0}, "can serve several runs"),
        ("pool", {"runs": 3}, "can serve several runs"),
        ("pool", {"runs": 2}, "rows to spare|another number of runs"),
        ("pool", {"tile": [4096, 1, 16, 8, 8, 1, 1]}, "tile with slots"),
        ("pooled", {"member": 1}, "wrong size|rows to spare"),
        ("pooled", {"state": None}, "name a state"),
        ("append", {"prime_bits": 20}, "too small|no prime"),
    ],
)
def test_a_plan_that_would_reuse_or_misplace_a_mask_is_refused(op, changes, message):
    s = attention(1, 4)
    attributes = next(attributes for name, *_, attributes in s.instructions if name == op)
    attributes.update(changes)
    for name in [name for name, value in changes.items() if value is None]:
        del attributes[name]
    with pytest.raises(_kernels.PlanError, match=message):
        s.schedule()
