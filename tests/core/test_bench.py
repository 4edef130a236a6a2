import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from obliq import InputError, ObliqError
from obliq.bench import BENCHMARKS, make_case, run_bench, traffic_of

SCRIPTS = Path(__file__).parents[2] / "benchmarks"
TRAFFIC = json.loads((SCRIPTS / "traffic.json").read_text())


@pytest.mark.parametrize("link", ["lan", "wan"])
@pytest.mark.parametrize("name", BENCHMARKS)
def test_traffic_is_as_recorded(name, link):
    message = "If this change is meant, run `python benchmarks/traffic.py` and commit the result."
    assert any(phase["bytes"] for phase in TRAFFIC[f"{name} {link}"].values())
    assert traffic_of(name, link) == TRAFFIC[f"{name} {link}"], message


@pytest.mark.parametrize(
    ("name", "options", "count"),
    [
        ("rotl", {"count": 300, "table_size": 100, "bits": 64}, 300),
        ("rotl", {"count": 1, "table_size": 2, "bits": 1}, 1),
        ("flute", {"count": 300, "table_size": 4096, "bits": 5}, 300),
        ("millionaires", {"count": 300, "bits": 1}, 300),
        ("millionaires", {"count": 300, "bits": 63}, 300),
        ("millionaires", {"count": 300, "bits": 64}, 300),
        ("relu", {"size": "100"}, 100),
        ("gelu", {"size": "4x50"}, 200),
        ("softmax", {"size": "2x3x9"}, 54),
        ("layernorm", {"size": "3x40"}, 120),
        ("matmul", {"size": "3x20x5"}, 60),
        ("embedding", {"size": "5x9000x8"}, 5),
        ("mlp", {"size": "2"}, 2 * 784),
        ("encoder", {"tokens": 2, "size": "3"}, 6 * 768),
    ],
)
def test_a_small_run_moves_the_declared_traffic(name, options, count):
    result = json.loads(json.dumps(run_bench(name, **options)))
    assert (result["name"], result["count"], result["checked"]) == (name, count, True)
    traffic = traffic_of(name, "lan", **options)
    if reply := traffic.pop("reply", None):  # The rest of a setup is the base OTs.
        assert 25_000 < result["stats"]["setup"]["bytes"] - reply["bytes"] < 27_000
    for phase, declared in traffic.items():
        assert declared.items() <= result["stats"][phase].items()


@pytest.mark.parametrize(("name", "options"), [("rotl", {"count": 9}), ("relu", {"size": "9"})])
def test_a_wrong_result_is_an_error(monkeypatch, name, options):
    case = make_case(name, "lan", **options)
    wrong = replace(case, expected=case.expected + (np.arange(9) == 4))
    monkeypatch.setitem(BENCHMARKS, name, lambda link: wrong)
    with pytest.raises(ObliqError, match="differs from the plain result"):
        run_bench(name)


@pytest.mark.parametrize("name", ["relu", "gelu", "softmax", "layernorm"])
def test_a_lone_nonlinear_layer_runs_on_shared_data(name):
    plan = make_case(name, "lan", size="4x8").variant.plan
    assert {"input", "weight"} <= {instruction.op for instruction in plan.instructions}
    assert any(cost.protocol in ("rotl", "millionaires") for cost in plan.schedule.costs)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("resnet", {}, "does not exist"),
        ("relu", {"count": 5}, "does not take --count; it takes --size"),
        ("rotl", {"table_size": 4097}, "--table-size"),
        ("flute", {"bits": 65}, "--bits"),
        ("millionaires", {"count": 2**30}, "--count"),
        ("matmul", {"size": "3x4"}, "ROWSxINNERxCOLUMNS"),
        ("flute", {"count": 2**24, "bits": 64}, "--count times --bits"),
        ("gelu", {"size": "3x0"}, "positive"),
        ("gelu", {"size": "99999x99999"}, "past the limit"),
        ("encoder", {"layers": 0}, "at least 1"),
        ("relu", {"emulate": "fast"}, "emulate"),
    ],
)
def test_bad_options(name, options, message):
    with pytest.raises(InputError, match=message):
        run_bench(name, **options)


def test_the_script_rewrites_its_part_of_the_page_and_keeps_the_peers_results(tmp_path):
    page, peer, kept = (tmp_path / name for name in ("page.md", "peer.py", "results.json"))

    def run(peer_seconds):
        answer = {"seconds": peer_seconds, "bytes": 7_000_000, "spu_version": "0"}
        peer.write_text(f"print({json.dumps(answer)!r})")
        command = [sys.executable, SCRIPTS / "run.py", "--only", "mlp", "--links", "lan"]
        command += ["--repeats", "1", "--spu", sys.executable, peer]
        subprocess.run([*command, "--page", page, "--results", kept], check=True)

    page.write_text("Before.\n")
    run(peer_seconds=500)
    page.write_text(page.read_text() + "After.\n")
    run(peer_seconds=900)

    text, stats = page.read_text(), json.loads(kept.read_text())["obliq"]["mlp lan"]["stats"]
    (row,) = [line for line in text.splitlines() if line.startswith("| `mlp`")]
    *_, peer_seconds, peer_megabytes, ratio = row.strip("|× ").replace(",", "").split(" | ")
    assert text.startswith("Before.\n") and text.endswith("After.\n")
    assert (peer_seconds, peer_megabytes) == ("500", "7.00")
    seconds = stats["offline"]["seconds"] + stats["online"]["seconds"]
    assert float(ratio) == pytest.approx(500 / seconds, rel=0.01)
    assert "500" in ElementTree.parse(tmp_path / "performance.svg").getroot().itertext()


FAKE_DEMO = """
import json, subprocess, sys, time
if "serve" in sys.argv:
    ballast = b"x" * 150_000_000
    time.sleep(1)
else:
    subprocess.run([sys.executable, __file__, "serve", "bundle"], check=True)
    phase = {"seconds": 2.0, "bytes": 10**6, "rounds": 3}
    stats = dict.fromkeys(["setup", "offline", "online"], phase)
    print(json.dumps({"results": [{"stats": stats}] * 2}))
"""


def test_the_demos_table_has_each_partys_memory_and_six_of_the_peers_layers(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(SCRIPTS)
    import measure
    import page

    (tmp_path / "demo.py").write_text(FAKE_DEMO)
    monkeypatch.setattr(measure, "OBLIQ", (sys.executable, str(tmp_path / "demo.py")))
    result = measure.demo("lan", repeats=1)
    assert result["peak_bytes"]["client"] < 150e6 < result["peak_bytes"]["server"]

    text = page.section(
        {
            "machine": {"processor": "a test", "cores": 2, "instruction_set": "portable"},
            "repeats": 1,
            "obliq": {"demo lan": result},
            "spu": {"encoder lan": {"seconds": 100, "bytes": 10**8, "spu_version": "0"}},
            "kernels": [{"kernel": "AES", "unit": "blocks", "rate": 1e9, "limit": 4e9}],
        }
    )
    assert "| SPU's time over all three | 100× |\n| SPU's time over online | 300× |" in text
    assert "| a later query | 4.00 s, 2.00 MB |" in text
    assert "| AES | blocks | 1.00 | 4.00 | 25% |" in text
