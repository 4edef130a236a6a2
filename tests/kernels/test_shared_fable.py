import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from obliq import _kernels
from obliq.compiler.lowering.lookups.shared_layout import OPRFS, join, operation

from .sketch import Sketch, draw, signed


def lookup(table, ids, bits=16, oprf="aes", ring=None, server_share=None, **changes):
    s, ids = Sketch(), np.asarray(ids)
    weight = s.weight(table, np.int16 if bits <= 16 else np.int64)
    s.emit(
        "fable_shared",
        [s.value(ids, 32, server_share=server_share)],
        (ids.size * table.shape[1], ring or bits),
        **{**operation(ids.size, *table.shape, bits, oprf, weight).attributes, **changes},
    )
    return s.reveal(len(s.registers) - 1)


def keyed_lookup(keys, table, wanted, key_bits, bits=16, server_share=None, **changes):
    s, wanted = Sketch(), np.asarray(wanted)
    weights = s.weight(table, np.int16 if bits <= 16 else np.int64), s.weight(keys, np.int64)
    sizes = join(wanted.size, *table.shape, bits, key_bits, *weights).attributes | changes
    rows = (wanted.size * (table.shape[1] + 1), max(bits, 2))
    return s.reveal(
        s.emit("fable_shared", [s.value(wanted, 64, server_share=server_share)], rows, **sizes)
    )


def joined(keys, table, wanted):
    rows = {key: [*row, 1] for key, row in zip(keys, table, strict=True)}
    return np.ravel([rows.get(key, [0] * (table.shape[1] + 1)) for key in wanted])


@pytest.mark.parametrize("key_bits", [5, 27, 28, 63])
@pytest.mark.parametrize("zero", [0, 5], ids=["zero is a key", "zero is none"])
def test_keys_at_the_ends_of_their_range(evaluate, key_bits, zero):
    """An empty slot, a repeat's dummy and a key that differs in one bit must all miss."""
    half = 2 ** (key_bits - 1)
    keys, table = [-half, half - 1, zero, -1, 3], np.array([[7], [-8], [0], [9], [-(2**15)]])
    wanted = [half - 1, 0, 3 - half, -half, 0, 1, -1, half - 1, 1, 2, half - 2, 3, -half, 0]
    found = evaluate(keyed_lookup(keys, table, wanted, key_bits))[0]
    assert_array_equal(found, joined(keys, table, wanted))


@settings(max_examples=8)
@given(
    shape=st.tuples(st.integers(1, 3000), st.integers(1, 5)),
    count=st.integers(1, 70),
    bits=st.integers(1, 64),
    key_bits=st.integers(13, 63),
)
def test_any_join(evaluate, shape, count, bits, key_bits):
    rng = np.random.default_rng(shape)
    numbers = rng.choice(2**key_bits - 1, shape[0] + count, replace=False) - 2 ** (key_bits - 1)
    keys, table = numbers[: shape[0]], draw(rng, bits, shape)
    wanted = rng.choice(numbers[-2 * count :], count)
    found = evaluate(keyed_lookup(keys, table, wanted, key_bits, bits))[0]
    assert_array_equal(found, joined(keys, table, wanted))


@pytest.mark.parametrize(
    ("keys", "message"), [([1, 2, 2**20 + 1], "same key"), ([1, 2], "do not belong")]
)
def test_keys_that_do_not_fit_the_plan_are_refused(keys, message):
    sketch = keyed_lookup(keys, np.zeros((3, 1)), [0], 20)
    with pytest.raises(_kernels.PlanError, match=message):
        _kernels.EncodedWeights(sketch.schedule(), sketch.weights)


def test_tables_that_suit_dense_ids_are_too_small_for_keys():
    sizes = operation(100, 5000, 1, 16, "aes", 0).attributes
    layout = {name: sizes[name] for name in ("buckets", "steps", "candidates", "width")}
    with pytest.raises(_kernels.PlanError, match="hash tables are so small"):
        keyed_lookup(range(5000), np.zeros((5000, 1)), range(100), 20, **layout).schedule()


@pytest.mark.parametrize("oprf", OPRFS)
@pytest.mark.parametrize(
    "ids",
    [[0], [2999], [7, 7], [0, 0, 0], [2999, 0, 7, 7, 1500, 0, 7], [5] * 33, list(range(40, 0, -1))],
    ids=lambda ids: f"{len(set(ids))}of{len(ids)}",
)
def test_repeated_and_outermost_ids(evaluate, ids, oprf):
    table = draw(np.random.default_rng(0), 16, (3000, 5))
    assert_array_equal(evaluate(lookup(table, ids, oprf=oprf))[0], table[ids].ravel())


@pytest.mark.parametrize("bits", [1, 16, 28, 29, 64])
@pytest.mark.parametrize("sign", [0, -1], ids=["largest", "smallest"])
def test_extreme_entries(evaluate, bits, sign):
    table = np.full((2000, 2), (2 ** (bits - 1) - 1) ^ sign)
    assert_array_equal(evaluate(lookup(table, [0, 1, 1999, 1], bits))[0], table[:4].ravel())


@settings(max_examples=12)
@given(
    shape=st.tuples(st.integers(1, 5000), st.integers(1, 20)),
    count=st.integers(1, 70),
    bits=st.integers(1, 64),
    ring=st.integers(1, 64),
)
def test_any_table(evaluate, shape, count, bits, ring):
    rng = np.random.default_rng(shape)
    table, ids = draw(rng, bits, shape), rng.integers(0, shape[0], count)
    found = evaluate(lookup(table, ids, bits, "lowmc", ring))[0]
    assert_array_equal(found, signed(table[ids].ravel(), ring))


@pytest.mark.parametrize(
    "layout",
    [
        {"steps": 60, "candidates": 1, "width": 1},
        {"steps": 1, "candidates": 60, "width": 3},
        {"steps": 12, "candidates": 5, "width": 100},
    ],
)
def test_any_layout(parties, layout):
    table, ids = draw(np.random.default_rng(0), 16, (1000, 3)), [999, 0, 4, 4, 500]
    assert_array_equal(
        parties.query(lookup(table, ids, buckets=60, **layout))[0], table[ids].ravel()
    )


def test_an_id_counts_by_its_low_bits_and_gives_zeros_beyond_the_table(evaluate):
    """Ids that differ only above id_bits are repeats, which the sort has to bring together."""
    table = np.arange(1, 101).reshape(100, 1)
    ids = np.array([3, 131, 100, 259, 127, -125, 99, 3 + 2**20, -1, 131, 0, 128])
    expected = np.append(table, [0] * 28)[ids % 128]
    assert_array_equal(evaluate(lookup(table, ids))[0], expected)


def test_each_instruction_set_gives_the_same_rows(parties, instruction_set):
    table, ids = draw(np.random.default_rng(0), 16, (300, 2)), [299, 0, 4, 4, 150]
    assert_array_equal(parties.query(lookup(table, ids))[0], table[ids].ravel())


@pytest.mark.parametrize(
    ("ids", "sizes"),
    [([0], {"buckets": 1, "steps": 1, "candidates": 1}), (range(100), {"buckets": 100})],
    ids=["rows", "ids"],
)
def test_a_plan_whose_cuckoo_tables_may_overflow_is_refused(ids, sizes):
    with pytest.raises(_kernels.PlanError, match="hash tables are so small"):
        lookup(np.zeros((100, 1)), ids, **sizes).schedule()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rows": 1025}, "rows"),
        ({"id_bits": 25}, "id_bits"),
        ({"id_bits": 2}, "number the batch"),
        ({"buckets": 4}, "buckets"),
        ({"buckets": 2**16}, "buckets"),
        ({"bits": 65}, "bits"),
        ({"oprf": 2}, "oprf"),
        ({"width": 8193}, "width"),
        ({"columns": 2}, "wrong size"),
        ({"steps": 0}, "steps"),
        ({"steps": 2**27}, "elements"),
        ({"candidates": 2**26}, "elements"),
    ],
)
def test_a_bad_attribute_is_named(change, message):
    sketch = lookup(np.zeros((1000, 3)), [0] * 5)
    sketch.instructions[-2][3].update(change)
    with pytest.raises(_kernels.PlanError, match=rf"\(fable_shared\).*{message}"):
        sketch.schedule()


def test_a_batch_over_the_limit_is_refused():
    with pytest.raises(_kernels.PlanError, match="at most 16384 ids"):
        lookup(np.zeros((10, 1)), np.zeros(16385, int)).schedule()


def test_a_plan_has_a_budget_of_lookups():
    s = lookup(np.zeros((10, 1)), np.zeros(16384, int))
    op, inputs, _, sizes = s.instructions[-2]
    for _ in range(2000):
        s.emit(op, inputs, (16384, 16), **sizes)
    with pytest.raises(_kernels.PlanError, match="too many lookups"):
        s.schedule()


@pytest.mark.parametrize("bits", [8, 20])
def test_an_entry_that_is_too_wide_is_refused(bits):
    sketch = lookup(np.full((10, 1), 2 ** (bits - 1)), [0], bits)
    with pytest.raises(_kernels.PlanError, match="wider than the plan"):
        _kernels.EncodedWeights(sketch.schedule(), sketch.weights)


def test_a_table_of_another_size_is_refused():
    sketch = lookup(np.zeros((1000, 3)), [0])
    with pytest.raises(_kernels.PlanError, match="do not belong"):
        _kernels.EncodedWeights(sketch.schedule(), [weight[:2999] for weight in sketch.weights])
