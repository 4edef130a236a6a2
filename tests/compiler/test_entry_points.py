"""Entry points and state in the IR and the lowering, apart from any language model."""

import numpy as np
import obliq
import pytest
from obliq._kernels import State
from obliq.compiler.calibration import calibrate
from obliq.compiler.generation.tokenwise import token_axes
from obliq.compiler.lowering import Entry, lower, lower_entries
from obliq.compiler.settings import Settings
from obliq.ir.builder import Builder
from obliq.ir.graph import Graph, Origin, Output
from obliq.plan.encoding import decode_outputs, encode_inputs
from obliq.plan.simulator import simulate

b = Builder(Origin("test", "Test"))
RNG = np.random.default_rng(0)


@pytest.fixture(scope="module", params=["fast", "hidden"])
def recurrence(request):
    """`feed` mixes an input into a running sum, and `read` gives that sum."""
    matrix = RNG.normal(size=(4, 4)).astype(np.float32)
    x, total = b.input("x", (1, 4), "float32"), b.load("total", (1, 4))
    kept = b.store(b.add(total, b.matmul(x, b.constant(matrix, public=False))), "total")
    feed = Graph((x,), (Output("total", kept, "float32"),))
    read = Graph((x,), (Output("y", b.add(total, x), "float32"),))
    samples = [{"x": RNG.normal(size=(1, 4)), "total": RNG.normal(size=(1, 4))} for _ in range(8)]
    entries = [
        Entry(g, calibrate(g, samples, {}), name) for name, g in (("feed", feed), ("read", read))
    ]
    lowered, weights = lower_entries(entries, 12, Settings(rounding=request.param))

    def run(entry, value, state):
        plan = lowered[entry].plan
        revealed = plan.schedule.simulate(weights, encode_inputs(plan, {"x": value}), state)
        return decode_outputs(plan, revealed)

    return run, matrix


def test_a_state_goes_from_one_entry_point_to_another(recurrence):
    (run, matrix), state, rows = recurrence, State(), RNG.normal(size=(5, 1, 4))
    assert [run(0, row, state) for row in rows] == [{}] * 5
    np.testing.assert_allclose(
        run(1, np.zeros((1, 4)), state)["y"], rows.sum(0) @ matrix, atol=0.02
    )


def test_a_state_that_has_left_its_range_fails_every_later_run(recurrence):
    (run, _), state = recurrence, State()
    for sign in (1, -1):
        for _ in range(200):
            run(0, np.full((1, 4), sign * 4.0), state)
    with pytest.raises(obliq.RangeError):
        run(1, np.zeros((1, 4)), state)


@pytest.mark.parametrize("link", ["lan", "wan"])
@pytest.mark.parametrize("length", [1, 2, 7, 50, 1000])
def test_argmax(length, link):
    x, noise = (b.input(name, (3, length), "float32") for name in ("x", "noise"))
    graph = Graph((x, noise), (Output("place", b.argmax(x, noise), "int64"),))
    scores = np.array([RNG.permutation(length) for _ in range(3)]) - length / 2
    shift = RNG.integers(-2, 3, scores.shape)
    sample = {"x": scores - shift, "noise": shift}
    plan, weights = lower(graph, calibrate(graph, [sample], {}), 16, Settings(link))
    assert simulate(plan, weights, sample)["place"].tolist() == scores.argmax(1).tolist()


@pytest.mark.parametrize(
    "mix",
    [
        lambda x: b.sub(x, b.sum(x, 0)),
        lambda x: b.matmul(x, b.transpose(x, (1, 0))),
        lambda x: b.take(x, 0, np.roll(np.arange(16), 1)),
        lambda x: b.add(x, np.arange(16.0)[:, None]),
        lambda x: b.transpose(x, (1, 0)),
    ],
    ids=["a sum", "a product", "a shift", "a constant for each place", "a transpose"],
)
def test_tokens_that_meet_outside_attention_are_found(mix):
    x = b.input("x", (16, 16), "float32")
    assert token_axes(Graph((x,), (Output("y", b.normalize(x, 0, True), "float32"),)))[x] == 0
    with pytest.raises(obliq.UnsupportedModelError, match="meet outside attention"):
        token_axes(Graph((x,), (Output("y", mix(x), "float32"),)))
