import numpy as np
import pytest
from obliq import InputError, RangeError
from obliq._kernels import failure
from obliq.compiler.lowering.lookups.embedding import bucket_count
from support.graphs import Compiled, secret


@pytest.mark.parametrize("ids", [1, 4, 32, 128, 256])
def test_placement_fails_with_probability_below_2_to_the_minus_40(ids):
    assert failure.distinct_homes(ids, bucket_count(ids, 1, 3000, 768, 2.0**-40)) < 2.0**-40


@pytest.mark.parametrize("count", [1, 2, 32])
def test_few_ids_do_not_make_the_buckets_long(count):
    table = np.random.default_rng(0).normal(size=(20_000, 8))
    model = Compiled(lambda b, x: b.gather(secret(b, table), x), [np.arange(count)])
    assert model.plan.schedule.online.bytes < 1_000_000


@pytest.mark.parametrize(
    ("rows", "count", "op"), [(50, 6, "one_hot"), (5000, 6, "fable"), (3000, 259, "fable")]
)
def test_negative_repeated_and_last_ids(rows, count, op):
    random = np.random.default_rng(rows)
    table = random.normal(size=(rows, 5))
    ids = random.integers(0, rows, count)
    model = Compiled(lambda b, x: b.gather(secret(b, table), x), [ids])
    assert op in {instruction.op for instruction in model.plan.instructions}
    ids[:5] = [-1, rows - 1, 0, 0, -rows]
    np.testing.assert_allclose(model.run(ids), table[ids], atol=0.002)
    ids[0] = rows
    with pytest.raises(InputError):
        model.run(ids)


def test_ids_computed_in_secret_are_checked():
    table = np.random.default_rng(0).normal(size=(10, 3))

    def make(b, x):
        return b.gather(secret(b, table), b.floor(b.add(x, secret(b, [0.25] * 3))))

    model = Compiled(make, [np.array([1.0, 4.0, 8.0])])
    np.testing.assert_allclose(model.run(np.array([-3.0, 0.8, 9.5])), table[[-3, 1, 9]], atol=0.002)
    with pytest.raises(RangeError):
        model.run(np.array([0.0, 0.0, 10.0]))


def test_a_small_column_stays_precise_beside_a_large_one():
    table = np.random.default_rng(0).normal(size=(50, 2)) * [1e4, 1e-2]
    ids = np.arange(50)
    model = Compiled(lambda b, x: b.slice(b.gather(secret(b, table), x), 1, 1, 1), [ids])
    np.testing.assert_allclose(model.run(ids), table[:, 1:], atol=2e-4)


def test_many_lookups_share_one_chance_to_fail():
    tables = np.random.default_rng(0).normal(size=(24, 3000, 4))

    def lookups(b, x):
        return b.concat([b.gather(secret(b, table), x) for table in tables], 1)

    schedule = Compiled(lookups, [np.arange(32)]).plan.schedule
    assert 0 < schedule.failure <= 2.0**-40
