import pytest
from obliq import UnsupportedModelError
from obliq._kernels import failure
from obliq.bench import run_bench, traffic_of
from obliq.compiler.lowering.lookups.key_layout import choose_layout


def traffic(**options):
    return sum(phase["bytes"] for phase in traffic_of("keyed", "wan", **options).values())


def test_labels_as_shares_take_at_most_fifty_megabytes():
    assert traffic(count=256, table_size=2**20, bits=8 * 288) <= 50e6


@pytest.mark.parametrize("options", [{"count": 1024, "bits": 1}, {"count": 1}, {"count": 8}])
@pytest.mark.parametrize("keys", [2**12, 2**16])
def test_sixteen_times_the_keys_take_less_than_four_times_the_traffic(options, keys):
    assert traffic(table_size=16 * keys, **options) < 4 * traffic(table_size=keys, **options)


@pytest.mark.parametrize(
    "options",
    [
        {"count": 1, "table_size": 1},
        {"count": 2, "table_size": 3, "bits": 1},
        {"count": 1, "table_size": 20000, "bits": 100},
        {"count": 1025, "table_size": 5000, "bits": 1},
        {"count": 1027, "table_size": 300, "bits": 32},
    ],
)
def test_a_small_benchmark_is_right(options):
    result = run_bench("keyed", **options)
    assert result["checked"] and result["megabytes"] > 0 and result["paper_megabytes"] > 0


@pytest.mark.parametrize(("strings", "keys", "columns"), [(1, 1, 1), (5, 999, 3), (3000, 2**20, 0)])
def test_hashing_fails_rarely_enough(strings, keys, columns):
    layout = choose_layout(strings, keys, columns)
    assert failure.dependent_keys(keys, layout.buckets, layout.partitions, layout.cells) < 2**-40
    per_group = -(-strings // layout.groups)
    assert layout.groups * failure.distinct_homes(per_group, layout.buckets) < 2**-40


def test_a_table_over_the_limit_is_refused():
    with pytest.raises(UnsupportedModelError, match="limit"):
        choose_layout(1, 2**20, 257)
