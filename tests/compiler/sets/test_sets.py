"""A set's layout, members, rows and updates, and its plans' traffic and outputs."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from obliq import InputError, PeerError
from obliq._kernels import failure, sets
from obliq.bench import make_case, run_bench
from obliq.bench.psi import PAPER
from obliq.compiler.sets import answers, plans
from obliq.compiler.sets.encoding import EncodedSet, _solve, encode, update
from obliq.compiler.sets.layout import SetLayout, choose_layout, most_keys
from obliq.compiler.sets.members import Members, TwoRowsError, gather
from obliq.compiler.sets.rows import from_entries, row_bytes, row_texts, to_entries
from obliq.plan.variant import Variant
from obliq.runtime.local import run_locally

RNG = np.random.default_rng(0)
KEYS = RNG.integers(-(2**15), 2**15, (5000, 8), np.int16)
ROWS = RNG.integers(0, 2**12, (5000, 8), np.int16)
# Base OTs and the plans.
SETUP_BYTES = 40_000


def members(places):
    return gather([Members(KEYS[places], ROWS[places])], "A test")


@pytest.mark.parametrize("count", [False, True], ids=["matches", "count"])
@pytest.mark.parametrize(("keys", "items"), [setting[:2] for setting in PAPER if not setting[2]])
def test_traffic_is_below_the_papers(keys, items, count):
    offered = plans.all_plans(choose_layout(keys, 0), (), "wan")
    plan = answers.plan_for([x for x in offered if answers.counts(x) == count], items)
    assert answers.strings_of(plan) >= items
    traffic = SETUP_BYTES + plan.schedule.offline.bytes + plan.schedule.online.bytes
    assert traffic <= 1e6 * PAPER[keys, items, 0][1]


@pytest.mark.parametrize("columns", [0, 8, 2736])
@pytest.mark.parametrize("keys", [1, 2**13, 2**16, 2**20, 2**22, 2**24])
def test_no_query_fails_too_often_however_long(keys, columns):
    layout = choose_layout(min(keys, most_keys(columns)), columns)
    for plan in plans.all_plans(layout, ("key", "row") if columns else (), "lan"):
        assert answers.is_of_a_set(plan)
        assert plan.schedule.failure < 2**-40
    planes, strings, tags = layout.batches[-1]
    longest = plans.MAX_STRINGS_FOR_ROWS if columns else plans.MAX_STRINGS
    placement = -(-longest // strings) * failure.parted_homes(strings, sets.SLOTS // 3 * planes)
    assert placement + longest * layout.ways / sets.PRIME**tags < 2**-40


def test_a_count_opens_one_number_and_a_match_no_way():
    layout = choose_layout(2**24, 0)
    assert layout.ways > 1
    for plan in plans.all_plans(layout, (), "wan"):
        batch = next(x for x in layout.batches if x.strings == plan.inputs[0].shape[-2])
        opened = [1] if answers.counts(plan) else [batch.planes * sets.SLOTS, batch.strings]
        assert plan.schedule.output_sizes == opened


@pytest.mark.parametrize(
    "options",
    [
        {"count": 1, "table_size": 1},
        {"count": 2, "table_size": 3, "bits": 1},
        {"count": 1025, "table_size": 5000},
        {"count": 1027, "table_size": 300, "bits": 100},
    ],
)
def test_a_small_benchmark_is_right(options):
    result = run_bench("psi", **options)
    assert result["checked"] and 0 < result["megabytes"] < result["paper_megabytes"]


def test_a_benchmark_of_the_longest_labels_runs_and_keeps_its_keys():
    keys = {"name", "count", "checked", "max_abs_error", "model_seconds", "megabytes", "stats"}
    keys |= {"online_seconds", "paper_megabytes", "paper_online_seconds", "paper_setting"}
    for bits in (0, 2**15 + 1):
        assert set(run_bench("psi", count=1, table_size=2, bits=bits)) >= keys


@pytest.mark.parametrize(("keys", "bits"), [(2**20, 3073), (2**20, 4096), (2**16, 2**16)])
def test_labels_too_large_for_a_set_are_benchmarked_as_keyed(monkeypatch, keys, bits):
    monkeypatch.setattr("obliq.bench.psi.keyed", lambda *settings: settings)
    assert make_case("psi", "wan", table_size=keys, bits=bits) == ("wan", 1024, keys, bits)


@pytest.fixture(scope="module")
def three_ways():
    """The first 4,000 keys. Only far larger sets get several ways by themselves."""
    layout = SetLayout(4096, 2, 3, 20, 8)
    encoded = EncodedSet(members(slice(4000)), (), layout, np.zeros(layout.kernel.size, np.int16))
    _solve(encoded, None, lambda _: None)
    return encoded


def outputs_of(plan, encoded, hashes):
    variant = Variant(plan, [encoded.table], {})
    return run_locally(variant, {plans.INPUT: answers.padded(plan, hashes)}).outputs


@pytest.mark.parametrize("size", [0, 1])
def test_several_ways_give_the_plain_matches_and_rows(three_ways, size):
    layout = three_ways.layout
    plan = plans.match_plan(layout, layout.batches[size], ("key", "row"), "lan")
    outputs, is_key = outputs_of(plan, three_ways, KEYS[3300:4300]), np.arange(3300, 4300) < 4000
    assert_array_equal(answers.by_string(outputs, plans.FOUND, 1000), is_key)
    rows = answers.by_string(outputs, plans.ROWS, 1000) % 2**sets.ENTRY_BITS
    assert_array_equal(rows, ROWS[3300:4300] * is_key[:, None])


@pytest.mark.parametrize(("size", "repeats", "first"), [(0, 1, 3976), (0, 3, 2000), (1, 2, 0)])
def test_several_ways_give_the_plain_count(three_ways, size, repeats, first):
    plan = plans.count_plan(three_ways.layout, three_ways.layout.batches[size], repeats, "lan")
    assert outputs_of(plan, three_ways, KEYS[first:])[plans.COUNT].item() == 4000 - first


def test_a_count_tells_as_much_as_the_guide_says(three_ways):
    plan = plans.count_plan(three_ways.layout, three_ways.layout.batches[0], 4, "lan")
    hashes = answers.padded(plan, KEYS[:1])
    for bit, key in enumerate(KEYS[[0, 4000, 1]]):
        hashes[0, : 2**bit, bit] = key
    assert outputs_of(plan, three_ways, hashes.reshape(-1, 8))[plans.COUNT].item() == 0b101
    for keys, columns in itertools.product([1, 2**20, 2**24], [0, 8]):
        longest = plans.all_plans(choose_layout(keys, columns), (), "lan", count_only=True)[-1]
        assert 3 <= longest.inputs[0].shape[1].bit_length() <= 7
        assert answers.strings_of(longest) < 2**18


@pytest.mark.slow
@pytest.mark.parametrize(("keys", "items"), [(2**20, 4096), (2**20, 11041), (2**24, 1024)])
def test_the_papers_sizes(keys, items):
    result = run_bench("psi", link="wan", count=items, table_size=keys)
    assert result["megabytes"] < result["paper_megabytes"] == PAPER[keys, items, 0][1]


@given(st.lists(st.lists(st.text(), min_size=1, max_size=3), min_size=1, max_size=4))
def test_any_texts_survive_as_entries(rows):
    entries = to_entries([row_bytes(row) for row in rows])
    assert 0 <= entries.min() <= entries.max() < 2**12
    assert [row_texts(row.tobytes()) for row in from_entries(entries)] == rows


@given(st.lists(st.lists(st.integers(0, 11), max_size=9), min_size=1), st.sets(st.integers(0, 11)))
def test_gathering_and_removing_work_as_on_a_set(pieces, removed):
    # Many share their first 64 bits, and some end in zero bytes.
    keys = np.array([[x % 3 - 1, 0, 0, 0, x // 3 * 128, 0, 0, 0] for x in range(12)], np.int16)
    gathered = gather((Members(keys[piece], ROWS[piece]) for piece in pieces), "A test")
    left = gathered.without(keys[list(removed)])
    expected = sorted(set().union(*pieces) - removed, key=lambda x: keys[x].tobytes())
    assert_array_equal(left.keys, keys[expected])
    assert_array_equal(left.rows, ROWS[expected])


def test_rows_are_compared_across_pieces_of_different_widths():
    short, padded = Members(KEYS[:2], ROWS[:2, :4]), Members(KEYS[1:3], ROWS[1:3].copy())
    with pytest.raises(TwoRowsError) as raised:
        gather([short, padded], "A test")
    assert_array_equal(raised.value.key, KEYS[1])
    padded.rows[0, 4:] = 0
    assert len(gather([short, padded], "A test")) == 3


def test_repeats_do_not_count_and_an_endless_stream_is_refused(monkeypatch):
    monkeypatch.setattr("obliq.compiler.sets.layout.MAX_SET_KEYS", 1024)
    assert len(gather([Members.without_rows(KEYS[:1024])] * 9, "A test")) == 1024
    endless = (Members.without_rows(KEYS[:100] + x) for x in itertools.count())
    with pytest.raises(InputError, match=r"at least 1,100 keys, and the limit is 1,024 \(2\^10\)"):
        gather(endless, "A test")


def test_one_long_row_among_many_keys_is_refused_before_all_are_padded():
    many = Members.without_rows(RNG.integers(-(2**15), 2**15, (2**16 + 1, 8), np.int16))
    with pytest.raises(InputError, match=r"65,536 \(2\^16\) for rows as long as its longest"):
        gather([many, Members(KEYS[:1], np.zeros((1, 2736), np.int16))], "A test")


def test_an_update_solves_only_the_changed_homes_and_leaves_no_trace():
    old = encode(members(slice(0, 3000)))
    changed = np.concatenate([KEYS[:5], KEYS[3000:3007]])
    new, share = update(old, members(slice(5, 3007)), changed)
    assert 0 < share <= len(changed) / (sets.SLOTS // 3 * old.layout.groups)
    assert_array_equal(new.table, encode(members(slice(5, 3007))).table)
    assert (new.table != old.table).any()


def test_a_set_that_outgrows_its_layout_gets_a_new_one_and_a_shrinking_set_does_not():
    grown, share = update(encode(members(slice(1024))), members(slice(1025)), KEYS[1024:1025])
    assert (grown.layout.capacity, share) == (2048, 1)
    emptied, _ = update(grown, members(slice(0)), KEYS[:1025])
    assert emptied.layout == grown.layout
    assert not emptied.table.any()


@pytest.mark.parametrize(("entries", "capacity"), [(2**28, 4096), (2**15, 2048)])
def test_a_longer_row_keeps_the_capacity_that_its_limit_allows(monkeypatch, entries, capacity):
    monkeypatch.setattr("obliq.compiler.sets.layout.MAX_ENTRIES", entries)
    longer = Members(KEYS[:1], np.tile(ROWS[:1], 2))
    new, _ = update(encode(members(slice(3000))), longer, KEYS[:3000])
    assert (new.layout.capacity, new.layout.columns) == (capacity, 16)


def test_keys_that_were_chosen_to_collide_are_refused():
    crowd = KEYS[0] ^ np.outer(np.arange(100), np.eye(8)[0]).astype(np.int16)
    with pytest.raises(InputError, match="far too many keys hash to one place"):
        encode(Members.without_rows(crowd))


def test_an_answer_that_does_not_fit_is_the_servers_fault():
    outputs = {plans.FOUND: np.ones((1, 4), bool), plans.BUCKETS: np.array([[0, 4]])}
    with pytest.raises(PeerError, match="bucket"):
        answers.by_string(outputs, plans.FOUND, 2)
    for row in (row_bytes(["a", "b"]), b"\xc3\xff"):
        with pytest.raises(PeerError, match="do not fit"):
            answers.texts_of(to_entries([row]), ["key", "name"])
