from dataclasses import replace

import numpy as np
import pytest
from obliq import InputError, _kernels
from obliq.bench import run_bench
from obliq.bench.cot import draw, fault
from support.backends import BACKENDS


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("count", [1, 200_001])
def test_outputs_are_correlated_and_fresh(backend, count):
    (first, _), (second, _) = draw(count, backend), draw(count, backend)
    assert first.keys.shape == first.chosen.shape == (count, 2)
    np.testing.assert_array_equal(first.keys ^ first.chosen, np.outer(first.choices, first.delta))
    assert (first.delta != second.delta).all()
    assert len(np.unique([first.keys[:, 1], second.keys[:, 1]])) == 2 * count
    assert fault(first) is None


@pytest.mark.slow
@pytest.mark.parametrize("backend", BACKENDS)
def test_outputs_stay_correlated_over_several_epochs(backend):
    assert run_bench("cot", count=20_000_000, backend=backend)["checked"]


def test_the_check_finds_each_fault():
    cots, _ = draw(100_000, "softspoken")
    last = (np.arange(100_000) == 99_999).astype(np.uint8)
    assert "not correlated" in fault(replace(cots, choices=cots.choices ^ last))
    assert "biased" in fault(replace(cots, chosen=cots.keys, choices=0 * last))
    assert "not random" in fault(replace(cots, chosen=cots.keys, delta=0 * cots.delta))


def test_ferret_moves_less_than_softspoken():
    soft, ferret = (run_bench("cot", link=link) for link in ("lan", "wan"))
    assert (soft["backend"], ferret["backend"]) == ("softspoken", "ferret")
    assert ferret["bits_each"] < 10 and 31 <= soft["bits_each"] < 32


def test_a_back_end_that_is_not_there(monkeypatch):
    with pytest.raises(InputError, match="Choose from auto, softspoken"):
        run_bench("cot", backend="iknp")
    monkeypatch.setattr(_kernels, "OT_BACKENDS", ["auto", "softspoken", "ferret"])
    with pytest.raises(InputError, match=r"no emp-ot\. Install"):
        run_bench("cot", backend="emp")
