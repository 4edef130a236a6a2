import numpy as np
import pytest
from obliq import RangeError, UnsupportedModelError
from obliq._kernels import failure
from obliq.compiler.lowering.lookups import shared_layout
from support.graphs import Compiled, secret

ROWS = 5000
TABLE = np.random.default_rng(0).normal(size=(ROWS, 3))


def computed(b, x):
    return b.floor(b.add(x, secret(b, np.full(x.shape, 0.5))))


def protocols(model):
    return {
        name
        for node in model.program.report().to_dict()["nodes"]
        for name in node["protocol"].split(",")
    }


def lookup_in(table, count=6, reach=ROWS):
    ids = np.linspace(-reach, reach - 1, count).round()
    return Compiled(lambda b, x: b.gather(b.constant(table, public=False), computed(b, x)), [ids])


@pytest.fixture(scope="module")
def model():
    return lookup_in(TABLE.astype(np.float32))


def test_a_large_table_takes_fable_and_a_small_one_does_not(model):
    assert "fable-shared" in protocols(model)
    assert "fable-shared" not in protocols(lookup_in(TABLE[:100], reach=100))


@pytest.mark.parametrize("how", ["run", "simulate"])
def test_negative_repeated_and_last_ids(model, how):
    ids = np.array([-1, ROWS - 1, 0, 0, -ROWS, 1234])
    np.testing.assert_allclose(getattr(model, how)(ids.astype(float)), TABLE[ids], atol=0.002)


@pytest.mark.parametrize("how", ["run", "simulate"])
@pytest.mark.parametrize("outside", [ROWS, -ROWS - 1, 8192 + 7])
def test_an_id_outside_the_table_is_a_range_error(model, how, outside):
    with pytest.raises(RangeError):
        getattr(model, how)(np.array([7.0, outside, 7, outside, outside, outside]))


def test_wide_integers_come_back_exactly():
    table = np.random.default_rng(0).integers(-(2**45), 2**45, (ROWS, 2))
    ids = np.array([0, 1, 2, 4999, 2, 77])
    np.testing.assert_array_equal(lookup_in(table).run(ids.astype(float)), table[ids])


def test_one_lookup_may_feed_another():
    successors = np.random.default_rng(0).permutation(ROWS).reshape(-1, 1)

    def twice(b, x):
        table = b.constant(successors, public=False)
        return b.gather(table, b.gather(table, computed(b, x)))

    model = Compiled(twice, [np.array([0.0, ROWS - 1])])
    found = model.run(np.array([17.0, 4000]))
    np.testing.assert_array_equal(found, successors[successors[[17, 4000]]])


def test_a_batch_over_the_limit_is_refused():
    with pytest.raises(UnsupportedModelError, match=r"16,385 ids.*at most 16,384"):
        lookup_in(TABLE[:, :1], count=shared_layout.MAX_IDS + 1)


@pytest.mark.parametrize("ids", [1, 2, 3, 4, 32, 512, 4096, shared_layout.MAX_IDS])
@pytest.mark.parametrize("rows", [2, 50_257, shared_layout.MAX_ROWS])
def test_cuckoo_hashing_fails_with_probability_below_2_to_the_minus_40(ids, rows):
    sizes = shared_layout.operation(ids, rows, 1, 20, "aes", 0).attributes
    buckets, positions = sizes["buckets"], sizes["steps"] * sizes["candidates"]
    load = failure.largest_load(rows + ids, min(ids, 3) / buckets, 2.0**-9 / buckets)
    overflow = 2.0**-9 + buckets * failure.parted_homes(load, positions)
    placement = failure.distinct_homes(ids, buckets)
    assert buckets >= ids
    assert placement / (1 - overflow) + overflow**8 < 2.0**-40


@pytest.mark.parametrize(("ids", "rows"), [(1, 1), (3, 500), (100, 50_257), (4096, 10**6)])
def test_a_join_needs_no_second_key(ids, rows):
    sizes = shared_layout.join(ids, rows, 1, 20, 40, 0, 1).attributes
    buckets, positions = sizes["buckets"], sizes["steps"] * sizes["candidates"]
    load = failure.largest_load(rows, min(ids, 3) / buckets, 2.0**-52 / buckets)
    overflow = 2.0**-52 + buckets * failure.parted_homes(load, positions)
    assert failure.distinct_homes(ids, buckets) + overflow <= 2.0**-41
