import json
import os
import subprocess
from contextlib import contextmanager
from dataclasses import replace

import pytest
import trustme
from obliq import InputError, PeerError, Program, connect
from obliq.cli import psi
from obliq.compiler.intersection import intersection, padded
from obliq.hashing import digests
from support.servers import OBLIQ, cli, serving

SERVED = [f"user{number}@example.com" for number in range(3000)] + ["Zoë", "日本語"]


@contextmanager
def serving_set(path, *options):
    command = [*OBLIQ, "psi", "serve", str(path), "--listen", "127.0.0.1:0", *map(str, options)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
        try:
            line = child.stdout.readline()
            assert line.startswith("listening on 127.0.0.1:")
            yield line.split()[-1]
        finally:
            child.kill()


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    path = tmp_path_factory.mktemp("psi") / "set.txt"
    path.write_bytes("\r\n\r\n".join(SERVED + SERVED[:9]).encode("utf-16"))
    with serving_set(path) as found:
        yield found


def matches(capsys, address, path):
    psi.query(address, path, json=True)
    return json.loads(capsys.readouterr().out)["matches"]


def test_the_client_gets_its_lines_that_the_server_has(address):
    lines, ascii_only = "日本語\nuser3000@example.com\nZoë\nzoë\n", {"PYTHONIOENCODING": "ascii"}
    done = cli("psi", "query", address, "-", input=lines, env=os.environ | ascii_only)
    assert done.stdout == "日本語\nZoë\n"
    assert "2 of 4 lines match" in done.stderr


def test_many_lines_go_in_batches(address, tmp_path):
    lines = [f"user{number}@example.com" for number in range(4100, 0, -2)]
    (tmp_path / "mine.txt").write_text("\n".join(lines))
    result = json.loads(cli("psi", "query", address, tmp_path / "mine.txt", "--json").stdout)
    assert result["matches"] == lines[551:]
    assert list(result["stats"]) == ["setup", "offline", "online"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_files_as_people_save_them(address, tmp_path, capsys, encoding):
    text = "\ufeffZoë\r\n\r\n nobody\r\nuser0@example.com \r\nZoë\r\nZoe\u0308\r\n"
    (tmp_path / "mine.txt").write_bytes(text.encode(encoding))
    assert matches(capsys, address, tmp_path / "mine.txt") == ["Zoë", "user0@example.com"]


def test_an_accent_matches_in_either_spelling(address, tmp_path, capsys):
    (tmp_path / "mine.txt").write_text("Zoe\u0308", "utf-8")
    assert matches(capsys, address, tmp_path / "mine.txt") == ["Zoe\u0308"]


def test_traffic_does_not_show_what_matched(address, tmp_path, capsys):
    def traffic(lines):
        (tmp_path / "mine.txt").write_text("\n".join(lines), "utf-8")
        psi.query(address, tmp_path / "mine.txt", json=True)
        stats = json.loads(capsys.readouterr().out)["stats"]
        return [(phase["bytes"], phase["rounds"]) for phase in stats.values()]

    assert traffic(["nobody"]) == traffic(SERVED[:1024])


def test_tls_with_client_certificates(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    authority = trustme.CA()
    authority.cert_pem.write_to_path("ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path("own.pem")
    (tmp_path / "set.txt").write_text("a\nb\n")
    own = ["--cert", "own.pem", "--key", "own.pem"]
    with serving_set("set.txt", *own, "--client-ca", "ca.pem") as address:
        ask = ["psi", "query", address, "-", "--ca", "ca.pem"]
        assert cli(*ask, *own, input="b\nc").stdout == "b\n"
        assert "certificate" in cli(*ask, input="b", check=False).stderr


def test_a_set_over_the_limit_is_refused(tmp_path):
    (tmp_path / "set.txt").write_text("\n".join(map(str, range(2**20 + 1))))
    done = cli("psi", "serve", tmp_path / "set.txt", "--listen", "127.0.0.1:0", check=False)
    assert "1,048,577 keys, and the limit is 1,048,576" in done.stderr
    assert done.stdout == ""


def test_a_query_over_the_limit_is_refused(address, tmp_path, monkeypatch):
    monkeypatch.setattr("obliq.compiler.intersection.MAX_STRINGS", 2)
    (tmp_path / "mine.txt").write_text("a\nb\nc")
    with pytest.raises(InputError, match="3 distinct lines"):
        psi.query(address, tmp_path / "mine.txt")


def test_a_server_of_a_model_is_named(mlp_program):
    with serving(mlp_program) as running:
        done = cli("psi", "query", running.address, "-", input="a", check=False)
    assert "a model, not a set" in done.stderr


def test_the_plan_shows_only_a_power_of_two_of_the_sets_size(address):
    with connect(address) as session:
        assert session.plans == (intersection(digests(map(str, range(4096))), "lan").plan,)
    assert [len(padded(digests(SERVED[:count]))) for count in (1, 1024, 1025)] == [1024, 1024, 2048]


@pytest.mark.parametrize(("batch", "high"), [(1, 2.0**15 - 1), (1024, 0.0)])
def test_a_plan_that_would_show_more_of_the_client_is_refused(tmp_path, batch, high):
    variant = intersection(digests(["a"]), "lan", batch=batch)
    plan = replace(variant.plan, inputs=(replace(variant.plan.inputs[0], high=high),))
    (tmp_path / "mine.txt").write_text("a")
    with (
        serving(Program(plan, variant.weights, {})) as running,
        pytest.raises(PeerError, match="not a set"),
    ):
        psi.query(running.address, tmp_path / "mine.txt")
