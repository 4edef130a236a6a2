"""The files of skl2onnx and onnxmltools, against onnxruntime."""

import json
import zlib

import lightgbm
import numpy as np
import obliq
import onnxmltools
import onnxruntime
import pytest
import xgboost
from obliq.runtime.bundle.public import FormatError, decode_public
from onnx import TensorProto, helper
from onnxmltools.convert.common.data_types import FloatTensorType
from skl2onnx import to_onnx
from sklearn import ensemble, neighbors, svm
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder, StandardScaler
from support.tables import NUMBERS, TEXTS, preparation

pytestmark = [
    pytest.mark.usefixtures("short_ladder"),
    pytest.mark.filterwarnings("error::obliq.AccuracyWarning", "ignore::obliq.DisclosureWarning"),
]


def columns(frame):
    texts = frame.fillna({"job": ""}).astype(dict.fromkeys(TEXTS, object))
    return texts.astype(dict.fromkeys(NUMBERS, np.float32))


def doubles(frame):
    return frame.fillna({"job": "", "age": 1, "ratio": 1}).astype(dict.fromkeys(TEXTS, object))


def matrix(frame):
    return frame[[*NUMBERS, "children"]].to_numpy(np.float32)


def full(frame):
    return np.nan_to_num(matrix(frame))


def forest():
    return ensemble.RandomForestClassifier(5, random_state=0)


MODELS = {
    "forest": (make_pipeline(preparation(""), forest()), columns, 3),
    "forest behind a scaler of doubles": (
        make_pipeline(
            make_column_transformer((StandardScaler(), NUMBERS), (OrdinalEncoder(), TEXTS)),
            forest(),
        ),
        doubles,
        2,
    ),
    "boosting": (ensemble.GradientBoostingClassifier(n_estimators=8), full, 2),
    "histograms": (ensemble.HistGradientBoostingClassifier(max_iter=5), matrix, 3),
    "isolation": (ensemble.IsolationForest(n_estimators=5, random_state=0), full, 2),
    "xgboost": (xgboost.XGBRegressor(n_estimators=8, n_jobs=1), matrix, 1),
    "lightgbm": (
        lightgbm.LGBMClassifier(
            n_estimators=8, verbose=-1, min_data_per_group=5, categorical_feature=[3]
        ),
        matrix,
        2,
    ),
    "logistic": (make_pipeline(preparation(""), LogisticRegression()), columns, 3),
    "svm": (make_pipeline(StandardScaler(), svm.SVC()), full, 3),
    "svm with probabilities": (
        make_pipeline(StandardScaler(), svm.SVC(probability=True, random_state=0)),
        full,
        2,
    ),
    "neighbours": (make_pipeline(StandardScaler(), neighbors.KNeighborsClassifier(3)), full, 3),
}


def exported(name, known):
    model, form, target = MODELS[name]
    model.fit(form(known[0][:150]), known[target][:150])
    if name in ("xgboost", "lightgbm"):
        convert = getattr(onnxmltools, f"convert_{name}")
        return convert(model, initial_types=[("x", FloatTensorType([None, 4]))]), form
    return to_onnx(model, form(known[0])[:1], target_opset={"": 18, "ai.onnx.ml": 3}), form


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:.*categorical_feature")
@pytest.mark.parametrize("name", MODELS)
def test_against_onnxruntime(name, known, unseen):
    proto, form = exported(name, known)
    has_trees = any("Tree" in node.op_type for node in proto.graph.node)
    program = obliq.compile(proto, None if has_trees else form(known[0][:64]))
    rows = form(unseen if has_trees else unseen[:64])
    inputs = [rows] if isinstance(rows, np.ndarray) else [rows[[x]].to_numpy() for x in rows]
    feeds = {info.name: x for info, x in zip(proto.graph.input, inputs, strict=True)}
    expected = onnxruntime.InferenceSession(proto.SerializeToString()).run(None, feeds)
    outputs = list(program.simulate(**feeds).outputs.values())
    for found, wanted in zip(outputs, expected, strict=True):
        wanted = (
            np.array([list(row.values()) for row in wanted]) if isinstance(wanted, list) else wanted
        )
        if wanted.dtype.kind == "f":
            assert np.abs(found - wanted).max() < 0.006 * np.abs(wanted).max()
        else:
            assert found.tolist() == wanted.tolist()
    assert program.predict(rows, simulate=True).ravel().tolist() == outputs[0].ravel().tolist()


@pytest.fixture
def program(known):
    return obliq.compile(exported("forest", known)[0])


@pytest.mark.parametrize(("column", "value"), [("city", "Oslo"), ("children", 9)])
def test_a_category_that_the_file_refuses_is_named(program, unseen, column, value):
    rows = columns(unseen[:5])
    rows.loc[3, column] = value
    with pytest.raises(
        obliq.InputError, match=f"Row 3, column '{column}': the category .* is unknown"
    ):
        program.predict(rows)


def test_a_missing_value_passes_only_where_every_reader_has_an_imputer():
    nan = float("nan")
    nodes = [
        helper.make_node(
            "Imputer",
            ["x"],
            ["filled"],
            domain="ai.onnx.ml",
            imputed_value_floats=[5.0, 7.0],
            replaced_value_float=nan,
        ),
        helper.make_node("Gather", ["x", "second"], ["raw"], axis=1),
        helper.make_node("Add", ["filled", "raw"], ["y"]),
    ]
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [None, 2]) for name in "xy")
    second = helper.make_tensor("second", TensorProto.INT64, [1], [1])
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("ai.onnx.ml", 3)]
    model = helper.make_model(
        helper.make_graph(nodes, "g", [x], [y], [second]), opset_imports=opsets, ir_version=9
    )
    program = obliq.compile(model, np.array([[1.0, 2.0], [nan, 3.0]]))
    assert program.predict([[nan, 1.0]]) == pytest.approx(np.array([[6.0, 2.0]]), abs=0.02)
    with pytest.raises(obliq.InputError, match="Row 0, column 1: the value is missing"):
        program.predict([[1.0, nan]])


def test_a_tree_with_a_cycle_is_refused(known):
    proto, _ = exported("xgboost", known)
    children = next(x for x in proto.graph.node[0].attribute if x.name == "nodes_truenodeids")
    children.ints[1] = 0
    with pytest.raises(obliq.UnsupportedModelError, match="cycle"):
        obliq.compile(proto)


def test_a_client_refuses_a_table_that_does_not_fit_its_plans(program):
    changes = [
        lambda table: table["views"][-1]["columns"].append(0),
        lambda table: table["views"][-1]["columns"].__setitem__(0, 99),
        lambda table: table["columns"][0].update(position=99),
        lambda table: table["tensors"][0].update(width=2**40),
        lambda table: table["tensors"][0].update(width=0),
        lambda table: table["labels"][0].update(dtype="V999999999"),
        lambda table: table["labels"][0].update(output="other"),
        lambda table: table["names"].pop(),
        lambda table: table["classes"].pop(),
        lambda table: table.update(prediction="other"),
    ]
    assert decode_public(program.bundle.public).table == program.bundle.table
    for change in changes:
        document = json.loads(zlib.decompress(program.bundle.public))
        change(document["table"])
        with pytest.raises(FormatError, match="its table"):
            decode_public(zlib.compress(json.dumps(document).encode()))


def test_strings_that_the_model_does_not_list_are_never_confused():
    names = [helper.make_tensor_value_info(name, TensorProto.STRING, [None, 1]) for name in "abc"]
    same = helper.make_tensor_value_info("same", TensorProto.BOOL, [None, 1])
    nodes = [
        helper.make_node("Equal", ["a", "b"], ["same"]),
        helper.make_node("Identity", ["a"], ["c"]),
    ]
    model = helper.make_model(helper.make_graph(nodes, "g", names[:2], [same, names[2]]))
    with pytest.raises(
        obliq.UnsupportedModelError, match=r"(?s)two secret strings.*gives back a string"
    ):
        obliq.compile(model)


def test_a_tied_vote_goes_to_the_first_class_and_raw_scores_stay_raw(known, unseen):
    rows, new = full(known[0]), full(unseen)
    model = ensemble.RandomForestClassifier(10, random_state=0).fit(rows, known[2])
    assert (model.predict_proba(new) == 0.5).any()
    found = obliq.compile(to_onnx(model, rows[:1])).predict(new, simulate=True)
    assert found.tolist() == model.predict(new).tolist()
    model = make_pipeline(StandardScaler(), svm.SVC()).fit(rows[:60], known[2][:60])
    scores = obliq.compile(to_onnx(model, rows[:1]), rows[:64]).predict_proba(
        new[:64], simulate=True
    )
    assert np.abs(scores[:, 0] - model.decision_function(new[:64])).max() < 0.01
