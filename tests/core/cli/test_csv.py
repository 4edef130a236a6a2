"""CSV files as spreadsheets save them. These tests need no more than the base install."""

import csv
import io
import json
from dataclasses import replace

import numpy as np
import obliq
import onnx
import pytest
from obliq.cli.csv_file import CsvFile, write_csv
from obliq.plan.table import Column, Table, Tensor, View
from obliq.runtime.tables.cells import read_cells
from onnx import TensorProto, helper
from support import tiny
from support.servers import cli, serving

NAMED = Table(
    (Tensor("X", 3),),
    (Column(0, accepts_missing=True), Column(1), Column(2, ("baker", "007", "a;b"))),
    (View("X", "values", (0, 1, 2)),),
    ("age", "Net income", "job"),
)
UNNAMED = Table((Tensor("X", 2),), (Column(0), Column(1)), (View("X", "values", (0, 1)),))
CLEAN = "age,Net income,job\n31,1200.5,baker\n,-0.25,a;b\n"
ROWS = [[31, 1200.5, 0], [np.nan, -0.25, 2]]


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def read(tmp_path):
    def readings(text, table=NAMED, decimal=None):
        path = tmp_path / "rows.csv"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_cells(table, CsvFile(path, decimal).rows(table))

    return readings


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r").upper().replace("BAKER", "baker").replace("A;B", "a;b"),
        'age;Net income;job\n31;1.200,5;baker\nNA;-0,25;"a;b"',
        'sep=;\nA, B;;\n;;\nage;net_income;job;\n31;1200,5;baker;\n;;\n\n;\u22120,25;"a;b";\n',
        'id,job,Net income,age\n7, baker , "1,200.50",3.1e1\n8,a;b,-.25,#N/A\n',
        CLEAN.replace(",", "\t"),
    ],
)
def test_a_saved_file_gives_the_clean_files_rows(read, text):
    np.testing.assert_array_equal(read(text), ROWS)


@pytest.mark.parametrize("top", ["", "a,b\n", "Title\n\na,b\n", "Title,\n"])
@pytest.mark.parametrize("german", [False, True])
def test_columns_without_names_go_by_position(read, top, german):
    text = f"{top}1.5,2\n3,4.25\n"
    text = text.replace(",", ";").replace(".", ",") if german else text
    assert read(text, UNNAMED).tolist() == [[1.5, 2], [3, 4.25]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "lacks the columns"),
        ("age,Net income,job\n", "holds no rows"),
        ("age,job\n1,baker", r"lacks the column \[Net income\]"),
        (
            "AGE ,Age,Net income,job\n1,1,2,baker",
            "2 columns named 'age'",
        ),
        (
            CLEAN + "\n5,12 EUR,baker",
            r"Row 3 \(line 5 of .*Net income.: .12 EUR. is no number",
        ),
        (CLEAN + "5,,baker", "Row 3 .* column 'Net income': the value is missing"),
        (CLEAN + "5,1,Baker", "Row 3 .* column 'job': 'Baker' is no category, but 'baker' is"),
        (CLEAN + "5,1,7", "'7' is no category, but '007' is"),
        (CLEAN + "5,1,200,baker", "Row 3 .* has 4 cells"),
        (CLEAN + "Total: 2", "Row 3 .* has 1 cells"),
        (CLEAN + '5,"1,baker\n6,1,baker', "Line 4 .* Check its quotes"),
        (CLEAN + '5,"1,5",baker', "'1,5' has a decimal comma, and '1200.5' a point"),
        ("age;Net income;job\n5;1.200;baker", "Row 1 .*'1.200' may have .* --decimal"),
        (CLEAN.replace("baker", "b\xe4cker").encode("cp1252"), "not UTF-8"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_fault_is_named(read, text, message):
    with pytest.raises(obliq.InputError, match=message):
        read(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,oops\n3,4\n", "Row 1 .* 'oops' is no number"),
        ("a,b,c\n1,2,3\n", "has 3 columns"),
        ("1,2,3\n", "has 3 "),
        ("NA,NA\n3,4\n", "Row 1 .* missing"),
        ("a,b\nn/a,\n3,4\n", "Row 1 .* missing"),
        ("a,b\nsoon,later\n3,4\n", "Row 1 .* 'soon' is no number"),
        ("0,1\n3,4.5\n", "may be a header or a row"),
    ],
)
def test_a_first_row_is_never_dropped_in_silence(read, text, message):
    with pytest.raises(obliq.InputError, match=message):
        read(text, UNNAMED)


def test_a_first_row_need_not_hold_a_number(read):
    assert read("true,false\n3,4\n", UNNAMED).tolist() == [[1, 0], [3, 4]]
    assert read("a,b\n0,1\n3,4\n", UNNAMED).tolist() == [[0, 1], [3, 4]]
    jobs = replace(UNNAMED, columns=(Column(0, ("baker", "clerk")), Column(1, ("red", "blue"))))
    for top in ("", "job,colour\n"):
        assert read(f"{top}clerk,red\nbaker,blue\n", jobs).tolist() == [[1, 0], [0, 1]]


def test_pandas_numbering_is_a_header_unless_a_row_may_look_so(read):
    own = tuple(range(4))
    wide = Table((Tensor("X", 4),), tuple(map(Column, own)), (View("X", "values", own),))
    assert read("0,1,2,3\n0.5,1.0,2.0,3.0\n", wide).tolist() == [[0.5, 1, 2, 3]]
    with pytest.raises(obliq.InputError, match="may be a header or a row"):
        read("0,1,2,3\n4,5,6,7\n", wide)


def test_a_later_line_with_the_headers_words_is_no_header(read):
    with pytest.raises(obliq.InputError, match=r"Row 3 .* has 4 cells"):
        read(CLEAN + "age,Net income,job,more\n")


@pytest.mark.parametrize(("mark", "income"), [(".", 1.2), (",", 1200)])
def test_the_decimal_mark_settles_an_ambiguous_number(read, mark, income):
    assert read("age;Net income;job\n5;1.200;baker", decimal=mark)[0, 1] == income


def test_text_that_starts_like_a_formula_stays_text():
    file = io.BytesIO()
    labels = np.array(["=1+1", " @x", "-1", "a\n=b"], object)
    write_csv(file, None, {"=name": labels, "y": np.full(4, -0.5)})
    rows = list(csv.reader(io.StringIO(file.getvalue().decode(), newline="")))
    assert [row[0] for row in rows] == ["'=name", "'=1+1", "' @x", "-1", "a\n=b"]
    assert rows[1][1] == "-0.5"


def tree_file():
    """It answers "=yes" for a baker above 40, and takes a missing age for a high one."""
    ml = {"domain": "ai.onnx.ml"}
    nodes = [
        helper.make_node(
            "LabelEncoder",
            ["job"],
            ["code"],
            keys_strings=["baker", "clerk"],
            values_floats=[1.0, 0.0],
            **ml,
        ),
        helper.make_node("Concat", ["age", "code"], ["x"], axis=1),
        helper.make_node(
            "TreeEnsembleClassifier",
            ["x"],
            ["label", "probabilities"],
            classlabels_strings=["no", "=yes"],
            nodes_treeids=[0] * 5,
            nodes_nodeids=range(5),
            nodes_featureids=[0, 0, 1, 0, 0],
            nodes_modes=["BRANCH_LEQ", "LEAF", "BRANCH_LEQ", "LEAF", "LEAF"],
            nodes_values=[40.0, 0.0, 0.5, 0.0, 0.0],
            nodes_truenodeids=[1, 0, 3, 0, 0],
            nodes_falsenodeids=[2, 0, 4, 0, 0],
            class_treeids=[0] * 3,
            class_nodeids=[1, 3, 4],
            class_ids=[0] * 3,
            class_weights=[0.0, 0.25, 0.75],
            **ml,
        ),
    ]
    info = helper.make_tensor_value_info
    graph = helper.make_graph(
        nodes,
        "tree",
        [info("age", TensorProto.FLOAT, [None, 1]), info("job", TensorProto.STRING, [None, 1])],
        [
            info("label", TensorProto.STRING, [None]),
            info("probabilities", TensorProto.FLOAT, [None, 2]),
        ],
    )
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("ai.onnx.ml", 3)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=9), "tree.onnx")


def test_from_an_onnx_file_to_a_file_of_predictions(tmp_path):
    tree_file()
    (tmp_path / "in.csv").write_text("Job;Age\nbaker;40\nbaker;40,01\nclerk;77\nbaker;\n")
    converted = cli("convert", "tree.onnx", "-o", "out", "--calibration", "in.csv")
    assert "categories of the columns ['job']" in converted.stderr
    with serving(obliq.load("out")) as server:
        done = cli("query", server.address, "--input", "in.csv", "--output", "out.csv", "--json")
    assert json.loads(done.stdout)["predictions"] == ["no", "=yes", "no", "=yes"]
    header, *rows = csv.reader((tmp_path / "out.csv").read_text().splitlines())
    assert header == ["prediction", "probability_no", "probability_=yes"]
    assert [row[0] for row in rows] == ["no", "'=yes", "no", "'=yes"]
    assert [float(row[2]) for row in rows] == pytest.approx([0, 0.75, 0.25, 0.75], abs=1e-4)


def test_a_model_of_arrays_takes_a_csv_file_too(mlp_bundle):
    x = tiny.rows(3)
    np.savetxt("in.csv", x, delimiter=",")
    cli("run", mlp_bundle, "--input", "in.csv", "--output", "out.csv")
    assert tiny.is_right(np.loadtxt("out.csv", delimiter=",", skiprows=1), x)
