import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from obliq import _kernels

from .collisions import BUCKETS, ROWS, colliding_ids
from .sketch import Sketch, draw


def lookup(table, ids, buckets, ring=18):
    """The rows of `table` at `ids`, which has one row for each group."""
    s, (groups, count), (rows, columns) = Sketch(), np.shape(ids), table.shape
    found, routing = s.emit(
        "fable",
        [s.value(ids, 32, "client")],
        (groups * buckets * columns, ring),
        (groups * count * buckets, ring),
        weight=s.weight(table),
        groups=groups,
        rows=rows,
        columns=columns,
        buckets=buckets,
    )
    shape = {"batch": groups, "rows": count, "inner": buckets, "columns": columns}
    return s.reveal(s.emit("matmul", [routing, found], (groups * count * columns, ring), **shape))


@pytest.mark.parametrize("entry", [-(2**15), 0, 2**15 - 1, None])
def test_repeated_outermost_and_negative_ids(evaluate, entry):
    table = draw(np.random.default_rng(0), 16, (3000, 40))
    if entry is not None:
        table[:] = entry
    ids = [[0, 2999, -1, -3000, 7, 7, 7, 1500], [5] * 8]
    assert_array_equal(evaluate(lookup(table, ids, 128))[0], table[ids].ravel())


@settings(max_examples=15)
@given(
    shape=st.tuples(st.integers(1, 2000), st.integers(1, 50)),
    batch=st.tuples(st.integers(1, 3), st.integers(1, 16)),
    buckets=st.sampled_from([100, 128, 2048]),
    ring=st.integers(16, 56),
)
def test_any_table(evaluate, shape, batch, buckets, ring):
    rng = np.random.default_rng(shape)
    table, ids = draw(rng, 16, shape), rng.integers(0, shape[0], batch)
    assert_array_equal(evaluate(lookup(table, ids, buckets, ring))[0], table[ids].ravel())


def test_a_placement_is_found_whenever_one_exists(evaluate):
    """Of the ids that share all their three buckets, three just fit."""
    table, ids = np.arange(2 * ROWS).reshape(ROWS, 2), np.array([colliding_ids()])
    fitting = ids[:, [0, 1, 0, 2]]
    assert_array_equal(evaluate(lookup(table, fitting, BUCKETS))[0], table[fitting].ravel())
    with pytest.raises(_kernels.PlacementError):
        evaluate(lookup(table, ids, BUCKETS))


@pytest.mark.parametrize(("count", "buckets"), [(4, 3), (4, 40), (300, 256), (256, 300)])
def test_a_plan_whose_ids_may_find_no_place_is_refused(count, buckets):
    with pytest.raises(_kernels.PlanError, match=r"hash tables are so small|more ids than"):
        lookup(np.zeros((1000, 1)), [range(count)], buckets).schedule()


def test_the_server_cannot_tell_a_failed_placement(recorded):
    table = np.arange(2 * ROWS).reshape(ROWS, 2)
    with pytest.raises(_kernels.PlacementError):
        recorded.query(lookup(table, [colliding_ids()], BUCKETS))
    # The session lives on, since a hang-up would tell too.
    assert_array_equal(recorded.query(lookup(table, [[1, 1, 1, 1]], BUCKETS))[0], [2, 3] * 4)
    # A phase is recorded only if the server finished it without an error.
    _, failed_offline, failed_online, offline, online = recorded.transcripts
    assert failed_offline.sizes() == offline.sizes()
    assert failed_online.sizes() == online.sizes()
