import csv
import io
import json
import os
import subprocess
from contextlib import contextmanager
from dataclasses import replace

import pytest
import trustme
from obliq import InputError, PeerError, Program, connect, serve
from obliq.cli import psi
from obliq.cli.set_bundles import bundle_to_serve
from obliq.compiler.sets.encoding import encode
from obliq.compiler.sets.layout import Batch, choose_layout
from obliq.compiler.sets.members import Members
from obliq.compiler.sets.plans import all_plans, match_plan
from obliq.hashing import digests
from support.servers import OBLIQ, cli, serving

SERVED = [f"user{number}@example.com" for number in range(3000)] + ["Zoë", "日本語"]


@contextmanager
def serving_set(path, *options, stderr=None):
    command = [*OBLIQ, "psi", "serve", str(path), "--listen", "127.0.0.1:0", *map(str, options)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=stderr, text=True) as child:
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


def serving_here(source, labels=False, count_only=False, **settings):
    return serve(
        lambda: bundle_to_serve(source, "lan", labels=labels, count_only=count_only), **settings
    )


def answer(capsys, address, path, **options):
    psi.query(address, path, json=True, **options)
    return json.loads(capsys.readouterr().out)


def matches(capsys, address, path):
    return answer(capsys, address, path)["matches"]


def written(path, lines):
    path.write_text("\n".join(lines), "utf-8")
    return path


def written_csv(path, rows):
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)
    return path


def test_the_client_gets_its_lines_that_the_server_has(address):
    lines, ascii_only = "日本語\nuser3000@example.com\nZoë\nzoë\n", {"PYTHONIOENCODING": "ascii"}
    done = cli("psi", "query", address, "-", input=lines, env=os.environ | ascii_only)
    assert done.stdout == "日本語\nZoë\n"
    assert "2 of 4 lines match" in done.stderr


def test_many_lines_go_in_batches(address, tmp_path):
    lines = [f"user{number}@example.com" for number in range(6999, -1, -1)]
    (tmp_path / "mine.txt").write_text("\n".join(lines))
    result = json.loads(cli("psi", "query", address, tmp_path / "mine.txt", "--json").stdout)
    assert result["matches"] == lines[4000:]
    assert list(result["stats"]) == ["setup", "offline", "online"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_files_as_people_save_them(address, tmp_path, capsys, encoding):
    text = "\ufeffZoë\r\n\r\n nobody\r\nuser0@example.com \r\nZoë\r\nZoe\u0308\r\n"
    (tmp_path / "mine.txt").write_bytes(text.encode(encoding))
    assert matches(capsys, address, tmp_path / "mine.txt") == ["Zoë", "user0@example.com"]


def test_an_accent_matches_in_either_spelling(address, tmp_path, capsys):
    (tmp_path / "mine.txt").write_text("Zoe\u0308", "utf-8")
    assert matches(capsys, address, tmp_path / "mine.txt") == ["Zoe\u0308"]


@pytest.mark.parametrize("count", [False, True])
def test_traffic_does_not_show_what_matched(address, tmp_path, capsys, count):
    def traffic(lines):
        (tmp_path / "mine.txt").write_text("\n".join(lines), "utf-8")
        stats = answer(capsys, address, tmp_path / "mine.txt", count=count)["stats"]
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


@pytest.mark.slow
def test_a_set_over_the_limit_is_refused(tmp_path):
    with (tmp_path / "set.txt").open("w") as file:
        file.writelines(f"{number}\n" for number in range(2**24 + 1))
    done = cli("psi", "serve", tmp_path / "set.txt", "--listen", "127.0.0.1:0", check=False)
    assert "16,777,217 keys, and the limit is 16,777,216" in done.stderr
    assert done.stdout == ""


@pytest.mark.parametrize(("limit", "count"), [("MAX_STRINGS", False), ("MAX_COUNTED", True)])
def test_a_query_over_the_limit_is_refused(address, tmp_path, monkeypatch, limit, count):
    monkeypatch.setattr(f"obliq.compiler.sets.plans.{limit}", 2)
    with pytest.raises(InputError, match="3 distinct lines"):
        psi.query(address, written(tmp_path / "mine.txt", "abc"), count=count)


def test_a_model_is_named_where_a_set_is_wanted(mlp_program, tmp_path):
    mlp_program.save(tmp_path)
    with pytest.raises(InputError, match="a model, not a set"):
        serving_here(tmp_path)
    with serving(mlp_program) as running:
        done = cli("psi", "query", running.address, "-", input="a", check=False)
    assert "a model, not a set" in done.stderr


def test_the_plan_shows_only_a_power_of_two_of_the_sets_size(address):
    with connect(address) as session:
        assert list(session.plans) == all_plans(choose_layout(4096, 0), (), "lan")
    assert [choose_layout(count, 0).capacity for count in (1, 1024, 1025)] == [1024, 1024, 2048]


@pytest.mark.parametrize(("batch", "high"), [(1, 2.0**15 - 1), (1024, 0.0)])
def test_a_plan_that_would_show_more_of_the_client_is_refused(tmp_path, batch, high):
    encoded = encode(Members.without_rows(digests(["a"])))
    plan = match_plan(encoded.layout, Batch(1, batch, 5), (), "lan")
    plan = replace(plan, inputs=(replace(plan.inputs[0], high=high),))
    (tmp_path / "mine.txt").write_text("a")
    with (
        serving(Program(plan, [encoded.table], {})) as running,
        pytest.raises(PeerError, match="not a set"),
    ):
        psi.query(running.address, tmp_path / "mine.txt")


@pytest.mark.parametrize(("first", "end"), [(2990, 3010), (3000, 3001), (-4000, 3000)])
def test_a_count_is_of_distinct_lines_and_takes_one_query(tmp_path, capsys, first, end):
    lines = [f"user{number}@example.com" for number in range(first, end)]
    mine = written(tmp_path / "mine.txt", lines * 2)
    with serving_here(written(tmp_path / "set.txt", SERVED), max_queries=1) as server:
        result = answer(capsys, server.address, mine, count=True)
        with pytest.raises(PeerError, match="at most 1 queries"):
            answer(capsys, server.address, mine, count=True)
    assert list(result) == ["count", "stats"]
    assert result["count"] == len(set(lines) & set(SERVED))


def test_a_server_may_give_counts_alone(tmp_path, capsys):
    mine = written(tmp_path / "mine.txt", "bcd")
    with serving_here(written(tmp_path / "set.txt", "abc"), count_only=True) as server:
        psi.query(server.address, mine, count=True)
        assert capsys.readouterr().out == "2\n"
        with pytest.raises(PeerError, match=r"only the count of matches\. Add --count"):
            psi.query(server.address, mine)
    with pytest.raises(InputError, match="cannot go with --labels"):
        serving_here(mine, labels=True, count_only=True)


LABELS = ["007", "1.50", "", " two  spaces ", 'a "b", c;\r\nd\n', "=1+1", "NaN", "Zoe\u0308 🙂\0"]
TABLE = [["id", "note", "größe"], *([f"k{i}", x, LABELS[-1 - i]] for i, x in enumerate(LABELS))]


def test_labels_come_back_as_the_exact_text(tmp_path, capsys):
    mine = written(tmp_path / "mine.txt", ["id", "k9", *(row[0] for row in TABLE[1:])])
    with serving_set(written_csv(tmp_path / "set.csv", TABLE), "--labels") as address:
        result = answer(capsys, address, mine)
        assert result["matches"] == [row[0] for row in TABLE[1:]]
        assert result["rows"] == {key: {"note": a, "größe": b} for key, a, b in TABLE[1:]}
        psi.query(address, mine)
        assert list(csv.reader(io.StringIO(capsys.readouterr().out, newline=""))) == TABLE
        assert answer(capsys, address, written(mine, ["k9"]))["rows"] == {}
        counted = answer(capsys, address, written(mine, ["k9", "k1"]), count=True)
        assert (counted["count"], list(counted)) == (1, ["count", "stats"])
        with pytest.raises(InputError, match="limit for a set with labels is 65,536"):
            psi.query(address, written(mine, map(str, range(2**16 + 1))))


def test_a_server_says_which_names_it_makes_public(tmp_path):
    path, log = written_csv(tmp_path / "set.csv", TABLE), tmp_path / "log"
    with log.open("w") as file, serving_set(path, "--labels", stderr=file):
        events = list(map(json.loads, log.read_text().splitlines()))
    assert [x["names"] for x in events if x["event"] == "public_columns"] == [TABLE[0]]


def test_a_saved_set_is_changed_and_served_again(tmp_path, capsys):
    folder, mine = tmp_path / "bundle", written(tmp_path / "mine.txt", "abcde")
    cli("psi", "encode", written(tmp_path / "set.txt", "abc"), "-o", folder)
    with serving_here(folder) as server:
        before = server.model_id
        psi.update(folder, written(tmp_path / "add", "cd"), written(tmp_path / "remove", "az"))
        assert "Removed 1 keys and added 1, which leaves 3" in capsys.readouterr().err
        assert matches(capsys, server.address, mine) == ["a", "b", "c"]
        server.reload()
        assert matches(capsys, server.address, mine) == ["b", "c", "d"]
        assert server.model_id != before
    with pytest.raises(InputError, match="has no labels"):
        serving_here(folder, labels=True)
    with pytest.raises(InputError, match="nothing to change"):
        psi.update(folder)
    with pytest.raises(InputError, match="no folder"):
        psi.update(mine, mine)


def test_a_saved_row_is_replaced_only_on_request(tmp_path, capsys):
    folder, add, mine = tmp_path / "bundle", tmp_path / "add.csv", tmp_path / "mine.txt"
    psi.encode(written_csv(add, [["id", "name"], ["a", "Ann"], ["b", "Bob"]]), folder, labels=True)
    with pytest.raises(InputError, match="Give it the same header"):
        psi.update(folder, written_csv(add, [["id", "age"], ["c", "x"]]))
    with pytest.raises(InputError, match=r"key 'a' in line 2 .* different row"):
        psi.update(folder, written_csv(add, [["id", "name"], ["a", "Anne"]]))
    psi.update(folder, add, written(mine, "a"))
    psi.update(folder, written_csv(add, [["id", "name"], ["c", "longer than any before"]]))
    with serve(folder) as server:
        rows = answer(capsys, server.address, written(mine, "abc"))["rows"]
    assert [row["name"] for row in rows.values()] == ["Anne", "Bob", "longer than any before"]
