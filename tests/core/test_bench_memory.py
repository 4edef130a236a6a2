import pytest
from obliq import InputError, ObliqError
from obliq.bench import make_case, memory, run_bench, traffic_of


@pytest.mark.parametrize("checked", [False, True])
@pytest.mark.parametrize(("size", "bits"), [(2, 1), (1000, 5), (64, 64)])
def test_a_run_with_several_refreshes(size, bits, checked):
    result = run_bench("memory", count=70, table_size=size, bits=bits, checked=checked)
    assert result["checked"] and result["accesses_per_refresh"] < 70
    assert result["table_size"] in (size, 1024)


@pytest.mark.parametrize("checked", [False, True])
def test_a_wrong_result_is_an_error(monkeypatch, checked):
    replay = memory._Workload.replay

    def wrong(self, table):
        read = replay(self, table)
        read[-1] ^= 1
        return read

    monkeypatch.setattr(memory._Workload, "replay", wrong)
    with pytest.raises(ObliqError, match="differs from the plain result"):
        run_bench("memory", count=3, table_size=8, checked=checked)


def test_the_stated_period_is_that_of_the_plan():
    period = run_bench("memory", count=1, table_size=2**12)["accesses_per_refresh"]
    for count, refreshes in ((period, 1), (period + 1, 2), (2 * period + 1, 3)):
        plan = make_case("memory", "lan", count=count, table_size=2**12).variant.plan
        assert sum(step.op == "refresh" for step in plan.instructions) == refreshes


def test_traffic_grows_no_faster_than_the_square_root():
    def traffic(size):
        phases = traffic_of("memory", "wan", count=512, table_size=size)
        return sum(phase["bytes"] for phase in phases.values())

    assert traffic(2**20) <= 8 * traffic(2**14)


@pytest.mark.parametrize(
    "options", [{"table_size": 1}, {"table_size": 2**25}, {"bits": 65}, {"count": 2**14}]
)
def test_bad_options(options):
    with pytest.raises(InputError, match="it must be from"):
        run_bench("memory", **options)


@pytest.mark.parametrize(("count", "size", "bits"), [(1, 2, 1), (9, 5000, 64)])
def test_known_indices_are_set_beside_shared_ones(count, size, bits):
    result = run_bench("indices", count=count, table_size=size, bits=bits)
    for step in ("read", "write"):
        known, shared = (result[f"{step}_seconds_{way}"] for way in ("known", "shared"))
        assert result[f"{step}_speedup"] == shared / known
    assert result["read_bytes_known"] < result["read_bytes_shared"]


def test_a_wrong_result_at_known_indices_is_an_error(monkeypatch):
    monkeypatch.setattr(memory.arrays, "cheapest_writer", lambda *_: lambda *operands: operands[2])
    with pytest.raises(ObliqError, match="differs from the plain result"):
        run_bench("indices", count=3, table_size=8)
