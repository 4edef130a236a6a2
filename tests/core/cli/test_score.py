"""`obliq score` and `obliq.Scorer`, against servers in this process."""

import csv
import fcntl
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import obliq
import pytest
from obliq.cli.score import score
from obliq.cli.scoring.output import Run, open_output
from obliq.plan import LeastSize
from obliq.runtime.bundle.public import PublicPart
from obliq.runtime.scoring.scorer import Scored
from obliq.runtime.scoring.table_method import TableMethod
from support import tiny
from support.servers import OBLIQ, cli, free_port, serving, wait_until

IN, OUT = Path("in.csv"), Path("out.csv")


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def mlp():
    return tiny.compile_mlp(256)


@pytest.fixture(scope="module")
def address(mlp):
    with serving(mlp) as server:
        yield server.address


@pytest.fixture(scope="module")
def loans():
    """A frame, a pipeline that refuses unknown jobs, and the address of its server."""
    pandas = pytest.importorskip("pandas")
    from sklearn.compose import make_column_transformer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder

    random = np.random.default_rng(0)
    frame = pandas.DataFrame(
        {"debt": random.normal(size=40).round(3), "job": random.choice(["baker", "clerk"], 40)}
    )
    encoder = make_column_transformer((OneHotEncoder(), ["job"]), remainder="passthrough")
    model = make_pipeline(encoder, LogisticRegression())
    model.fit(frame, np.where(frame["debt"] > 0, "=late", "paid"))
    with pytest.MonkeyPatch.context() as patch, pytest.warns(obliq.DisclosureWarning):
        patch.setattr("obliq.frontend.tables.compiling._LADDER", (16,))
        program = obliq.compile(model, frame)
    with serving(program) as server:
        yield frame, model, server.address


@pytest.fixture
def queries(monkeypatch):
    """The shapes of each call that a session makes."""
    calls, labelled = [], obliq.Session._labelled

    def recorded(self, inputs, *others):
        calls.append([x.shape for x in inputs.values()])
        return labelled(self, inputs, *others)

    monkeypatch.setattr(obliq.Session, "_labelled", recorded)
    return calls


def save_rows(count, seed=0):
    np.savetxt(IN, x := tiny.rows(count, seed), delimiter=",", fmt="%.7f")
    return x


def answers(path=OUT):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def numbers(rows):
    return [[float(row[f"prediction_{i}"]) for i in range(3)] for row in rows]


def test_a_fault_costs_its_own_row_and_changes_no_query(loans, queries, monkeypatch):
    monkeypatch.setattr("obliq.cli.csv_file._CELLS_AT_ONCE", 18)
    frame, model, address = loans
    frame.to_csv(IN, index=False)
    score(address, IN, Path("clean.csv"))
    asked, lines = queries.copy(), IN.read_text().splitlines()
    faults = {
        0: ("soon,baker", "Row 1 (line 2), column 'debt': 'soon' is no number"),
        7: ("1,pilot", "the category 'pilot' is unknown"),
        8: ("1,Baker", "'Baker' is no category, but 'baker' is"),
        9: ("1e9,baker", "Row 10 (line 11), column 'debt': 1e+09 is outside the range"),
        10: ("1e999,baker", "holds infinity"),
        20: (",", "missing"),
        21: ("1,baker,3", "has 3 cells"),
        39: ("1", "Row 40 (line 41) has 1 cells"),
    }
    for row, (line, _) in faults.items():
        lines[row + 1] = line
    IN.write_text("\n".join(lines) + "\n\n  \n")
    queries.clear()
    score(address, IN, OUT)
    assert queries == asked
    rows = answers()
    assert list(rows[0]) == ["prediction", "probability_=late", "probability_paid", "error"]
    for row, (answer, shares) in enumerate(zip(rows, model.predict_proba(frame), strict=True)):
        *cells, error = answer.values()
        if row in faults:
            assert faults[row][1] in error and cells == [""] * 3
        else:
            assert not error and cells[0] == ("'=late", "paid")[shares.argmax()]
            assert list(map(float, cells[1:])) == pytest.approx(shares, abs=0.01)


def test_a_failure_inside_the_model_costs_its_own_row(queries):
    IN.write_text("1\n-1\n0.5\n-2\n")
    with serving(tiny.gate_program()) as server:
        score(server.address, IN, OUT)
    assert len(queries) == 1
    assert [row["prediction"][:3] for row in answers()] == ["2.0", "", "1.0", ""]
    assert ["inside the model" in row["error"] for row in answers()] == [False, True] * 2


def test_a_file_of_mostly_small_rows_keeps_its_good_one():
    plan = (program := tiny.compile_mlp(4)).plan
    spec = replace(plan.inputs[0], least=LeastSize(size=0.01, axes=(1,)))
    x = tiny.rows(4)
    np.savetxt(IN, x * [[1e-3], [1], [1e-3], [1e-3]], delimiter=",", fmt="%.7f")
    with serving(obliq.Program(replace(plan, inputs=(spec,)), program.weights, {})) as server:
        score(server.address, IN, OUT)
    assert ["too small" in row["error"] for row in answers()] == [True, False, True, True]
    assert tiny.is_right(numbers(answers()[1:2]), x[1:2])


@pytest.mark.parametrize("span", [(0.1, 0.9), (-0.9, -0.6)])
def test_a_filler_is_inside_a_range_without_a_whole_number(span):
    x = np.random.default_rng(0).uniform(*span, (4, 8)).astype(np.float32)
    with serving(obliq.compile(tiny.mlp_model(), x, input_ranges={"x": span})) as server:
        scorer = obliq.Scorer(server.address)
        scored = scorer({"x": x * np.array([[1], [99], [99], [99]], np.float32)})
        assert [bool(error) for error in scored["error"]] == [False, True, True, True]
        assert tiny.is_right([[scored[f"prediction_{i}"][0] for i in range(3)]], x[:1])
        scorer._session.prepare(1)
        assert all(scorer({"x": 99 * x})["error"]) and scorer._session.prepared == 0
        scorer.close()


@pytest.mark.parametrize("side", ["inputs", "outputs"])
def test_a_plan_of_too_many_columns_is_refused_before_they_are_made(mlp, side):
    (spec,) = getattr(mlp.plan, side)
    plan = replace(mlp.plan, **{side: (replace(spec, shape=(256, 2**28)),)})
    with pytest.raises(obliq.InputError, match="at most 262,144 columns"):
        TableMethod(PublicPart((plan,), None))


def test_parquet_is_read_by_name_and_across_row_groups(loans):
    pytest.importorskip("pyarrow")
    frame, model, address = loans
    given = frame.assign(job=frame["job"].astype("category"))[["job", "debt"]]
    given.loc[3, "debt"] = given.loc[5, "job"] = None
    given.to_parquet("in.parquet", row_group_size=7)
    score(address, Path("in.parquet"), OUT)
    whole = answers()
    OUT.write_bytes(b"".join(OUT.read_bytes().splitlines(keepends=True)[:10]))
    score(address, Path("in.parquet"), OUT)
    expected = ["" if i in (3, 5) else x for i, x in enumerate(model.predict(frame))]
    for rows in (whole, answers()):
        assert [row["prediction"].lstrip("'") for row in rows] == expected
        assert rows[5]["error"].startswith("Row 6, column 'job': the value is missing")


def test_a_scorer_adds_its_answers_to_a_batch(loans):
    frame, model, address = loans
    batch = {"id": np.arange(3), "debt": np.array([1, np.inf, -1]), "job": frame["job"][:3]}
    scorer = obliq.Scorer(address)
    scored = scorer(batch)
    assert list(scored)[:4] == ["id", "debt", "job", "prediction"]
    assert scored["prediction"].tolist() == ["=late", None, "paid"]
    assert np.isnan(scored["probability_paid"]).tolist() == [False, True, False]
    assert [bool(error) for error in scored["error"]] == [False, True, False]
    assert scorer(frame)["prediction"].tolist() == model.predict(frame).tolist()
    assert list(scorer(frame[:0])) == list(scored)[1:]
    with pytest.raises(obliq.InputError, match="column name 'error'"):
        scorer(batch | {"error": np.arange(3)})
    scorer.close()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("in.txt", "\ufeffgood film\r\n\r\n" + "bad " * 9 + "\r\nbad\tbad film good"),
        ("in.csv", "id,Text\n1,good film\n2,\n3," + "bad " * 9 + '\n4,"bad\nbad film good"\n'),
    ],
)
def test_each_text_has_its_row(text_bundle, queries, name, content):
    Path(name).write_bytes(content.encode())
    with serving(obliq.load(text_bundle)) as server:
        score(server.address, Path(name), OUT)
    good, empty, long, bad = answers()
    assert [shapes[0] for shapes in queries] == [(1, 4), (1, 4), (1, 8), (1, 8)]
    assert "empty" in empty["error"] and "has 10 tokens, and the limit is 8" in long["error"]
    for row, text in ((good, "good film"), (bad, "bad bad film good")):
        shares = np.exp(tiny.text_result(text)[0])
        assert (row["prediction"], row["error"]) == (("NO", "YES")[shares.argmax()], "")
        assert float(row["score_YES"]) == pytest.approx(shares[1] / shares.sum(), abs=0.01)


def test_a_stopped_command_goes_on(address):
    x = save_rows(8 * 1024)
    for stop, status in ((signal.SIGINT, 130), (signal.SIGKILL, -9)):
        size = max(OUT.stat().st_size if OUT.exists() else 0, 100)
        with subprocess.Popen([*OBLIQ, "score", address, IN, "-o", OUT]) as run:
            wait_until(lambda size=size: OUT.exists() and OUT.stat().st_size > size, 120)
            run.send_signal(stop)
            assert run.wait(60) == status
    kept = OUT.read_bytes()[:-9]
    OUT.write_bytes(kept)
    done = cli("score", address, IN, "-o", OUT, "--workers", 3)
    assert "rows already" in done.stderr and not done.stdout
    assert OUT.read_bytes().startswith(kept.rpartition(b"\n")[0])
    assert tiny.is_right(numbers(answers()), x)


def test_the_output_goes_on_from_any_byte():
    run, labels = Run("input", "model", 3), np.array(["a\nb", "c", "d"], object)
    errors, journal = ["", "bad", ""], Path(".out.csv.journal")

    def finish():
        with open_output(OUT, run, ["prediction", "error"]) as out:
            out.add(Scored({"prediction": labels[out.done :]}, errors[out.done :]))
        assert (out.done, out.failed) == (3, 1)
        return OUT.read_bytes(), journal.read_bytes()

    whole, entries = finish()
    header = whole[: whole.index(b"\n") + 1]
    states = [(whole[:size], entries) for size in range(len(whole) + 1)]
    states += [(header, entries[:-size]) for size in range(1, 25)]
    states += [(b"", entries[:size]) for size in (0, 5, 20)]
    for content, noted in states:
        OUT.write_bytes(content)
        journal.write_bytes(noted)
        assert finish() == (whole, entries)


def test_a_finished_run_asks_nothing_and_any_other_is_refused(address, queries):
    save_rows(3)
    score(address, IN, OUT)
    written = OUT.read_bytes()
    score(address, IN, OUT)
    assert len(queries) == 1 and OUT.read_bytes() == written

    def refused(message, content=written, address=address, out=OUT):
        out.write_bytes(content)
        with pytest.raises(obliq.InputError, match=message):
            score(address, IN, out)
        assert out.read_bytes() == content

    refused("no journal says", out=Path("theirs.csv"))
    refused("no journal says", IN.read_bytes(), out=IN)
    header, *rows = written.splitlines(keepends=True)
    for content in (b"mine", written + b"note", written + rows[0], header + rows[1] + rows[0]):
        refused("was changed after", content)
    with OUT.open() as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        refused("Another run is writing")
    with serving(tiny.compile_mlp(256, scale=1.01)) as other:
        refused("another model", address=other.address)
    save_rows(3, seed=1)
    refused("another input")
    OUT.unlink()
    score(address, IN, OUT)
    assert len(answers()) == 3


def test_a_lost_session_is_replaced_but_not_by_another_model(address, monkeypatch):
    monkeypatch.setattr("obliq.runtime.scoring.scorer._PAUSES", (0, 0))
    scorer, x = obliq.Scorer(address), tiny.rows(2)
    for _ in range(2):
        scored = scorer({"x": x})
        assert tiny.is_right(np.stack([scored[f"prediction_{i}"] for i in range(3)], 1), x)
        scorer._session.close()
    with pytest.raises(obliq.PeerError, match="now has the model"):
        obliq.Scorer(address, model_id="another")({"x": x})
    with pytest.raises(obliq.PeerError, match="Cannot reach"):
        obliq.Scorer(f"127.0.0.1:{free_port()}")({"x": x})


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("in.csv", b"a,b,c,d,e,f,g,h\n", "holds no rows"),
        ("in.csv", b"1,2,3\n", "No row .* fits .* has 3 cells"),
        ("in.csv", b"0,0,0,0,0,0,0,0\n" * 9000 + b'"0\n', "Line 9001 .* quotes"),
        ("in.csv", b"0,0,0,0,0,0,0,0\n" * 9000 + b"\xe4\n", "not UTF-8"),
        ("in.csv", b"0.5;0;0;0;0;0;0;0\n" * 9000 + b"0,5;0;0;0;0;0;0;0", "Row 9001 .* --decimal"),
        ("in.parquet", b"PAR1", "no Parquet file|needs pyarrow"),
    ],
    ids=["empty", "narrow", "quotes", "encoding", "marks", "parquet"],
)
def test_a_fault_of_the_whole_file_costs_no_query(address, queries, name, content, message):
    Path(name).write_bytes(content)
    with pytest.raises(obliq.InputError, match=message):
        score(address, Path(name), OUT)
    assert not queries and not OUT.exists()


def test_a_missing_extra_is_named(address, monkeypatch):
    Path("in.parquet").write_bytes(b"PAR1")
    for name in ("pyarrow", "pyarrow.parquet", "ray"):
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(obliq.InputError, match=r"obliq\[parquet\]"):
        score(address, Path("in.parquet"), OUT)
    with pytest.raises(obliq.InputError, match=r"obliq\[ray\]"):
        score(address, Path("in.parquet"), OUT, ray="local")
