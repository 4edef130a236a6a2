import pytest
from obliq import InputError
from obliq.bench import run_bench, traffic_of


def megabytes(**options):
    phases = traffic_of("fable", "wan", count=4096, **options)
    return sum(phase["bytes"] for phase in phases.values()) / 1e6


def test_traffic_meets_its_goals():
    small = megabytes(table_size=2**20, bits=20)
    assert small <= 500
    assert megabytes(table_size=2**24, bits=24) <= 1.5 * small
    assert megabytes(table_size=2**20, bits=20, oprf="lowmc") < small / 2


@pytest.mark.parametrize("bits", [32, 63])
def test_the_join_meets_its_goals(bits):
    phases = traffic_of("join", "wan", count=4096, table_size=10**6, bits=bits)
    assert sum(phase["bytes"] for phase in phases.values()) < 120e6
    assert phases["online"]["rounds"] <= 300


@pytest.mark.parametrize(
    "options",
    [{"count": 1, "table_size": 1, "bits": 2}, {"count": 50, "table_size": 900, "bits": 63}],
)
def test_the_join_is_checked_and_the_papers_figures_given(options):
    result = run_bench("join", **options)
    assert result["checked"] and result["count"] == options["count"]
    assert (result["paper_seconds_lan"], result["paper_seconds_wan"]) == (10, 155)


def test_a_join_needs_enough_bits_for_its_keys():
    with pytest.raises(InputError, match=r"--bits.*21 to 63"):
        run_bench("join", bits=8)


@pytest.mark.parametrize(
    "options",
    [
        {"count": 1, "table_size": 2, "bits": 1},
        {"count": 100, "table_size": 7, "bits": 64, "oprf": "lowmc"},
        pytest.param({"count": 4096, "table_size": 2**24, "bits": 24}, marks=pytest.mark.slow),
        pytest.param({"count": 2**14, "table_size": 2**20, "bits": 64}, marks=pytest.mark.slow),
    ],
)
def test_the_rows_are_checked_and_the_papers_figures_given(options):
    result = run_bench("fable", link="wan", **options)
    assert result["checked"] and result["count"] == options["count"]
    assert result["megabytes"] < result["paper_megabytes_lowmc"] < result["paper_megabytes_aes"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"count": 2**14 + 1}, "--count.*1 to 16384"),
        ({"table_size": 1}, "--table-size.*2 to 16777216"),
        ({"table_size": 2**24 + 1}, "--table-size.*2 to 16777216"),
        ({"bits": 65}, "--bits.*1 to 64"),
        ({"oprf": "des"}, "--oprf.*aes or lowmc"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(InputError, match=message):
        run_bench("fable", **options)
