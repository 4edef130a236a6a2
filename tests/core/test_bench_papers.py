"""The benchmarks of ROTL and of VOLE, at their papers' settings."""

import numpy as np
import pytest
from obliq import InputError
from obliq.bench import run_bench, traffic_of
from obliq.bench.vole import is_vole


@pytest.mark.parametrize(
    ("name", "options", "paper", "most"),
    [
        ("rotl", {"table_size": 256, "bits": 64}, (1558.8, 274), (800, 150)),
        ("rotl", {"table_size": 16, "bits": 32}, (668.4, 138), (200, 80)),
        ("flute", {"table_size": 256, "bits": 8}, (1300.4, 16), (600, 16)),
        ("millionaires", {"bits": 32}, (5546, 132), (700, 132)),
    ],
)
def test_traffic_is_below_the_papers(name, options, paper, most):
    traffic = traffic_of(name, "wan", count=2**18, **options)
    offline, online = (round(8 * phase["bytes"] / 2**18, 2) for phase in traffic.values())
    assert offline + online <= most[0]
    assert online <= most[1]

    result = run_bench(name, link="wan", count=800, **options)
    assert (result["paper_bits_each"], result["paper_online_bits_each"]) == paper
    assert result["online_bits_each"] == pytest.approx(online, abs=1)


@pytest.mark.parametrize("name", ["sigmoid", "tanh", "rsqrt", "log", "sqrt"])
def test_a_function_moves_less_than_in_table_9(name):
    result = run_bench(name, link="wan")
    assert result["bits_each"] < result["paper_bits_each"] == 10_843
    assert result["online_bits_each"] < result["paper_online_bits_each"] == 1624


@pytest.mark.parametrize("field", ["z64", "p61"])
def test_ope_sends_a_residue_for_each_coefficient(field):
    result = run_bench("ope", count=1000, field=field)
    assert (result["checked"], result["count"], result["field"]) == (True, 1000, field)
    assert 7600 < result["stats"]["online"]["bytes"] < 8100


def test_a_setting_that_the_paper_lacks_gets_no_figure():
    assert "paper_bits_each" not in run_bench("rotl", count=9, table_size=100, bits=32)


@pytest.mark.parametrize("field", ["z64", "p61"])
def test_vole(field):
    result = run_bench("vole", count=1000, field=field)
    assert (result["checked"], result["field"]) == (True, field)
    assert result["stats"]["online"]["bytes"] == 0 < result["stats"]["offline"]["bytes"]


def test_the_check_of_a_vole_can_fail():
    vector = np.arange(1, 2**16 + 9, dtype=np.uint64)
    assert is_vole(vector, 3, 3 * vector + 101, 101)
    assert not is_vole(vector, 3, 3 * vector + (vector == vector[-1]), 101)
    assert not is_vole(0 * vector, 3, 0 * vector, 101)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"field": "gf2"}, "it must be z64 or p61"), ({"count": 2**24 + 1}, "--count")],
)
def test_bad_options(options, message):
    with pytest.raises(InputError, match=message):
        run_bench("vole", **options)
