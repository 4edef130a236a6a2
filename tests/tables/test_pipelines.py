"""Pipelines without trees, and what a caller may give them."""

import numpy as np
import obliq
import pandas as pd
import pytest
from sklearn import naive_bayes, neighbors, svm
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge, SGDClassifier
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    Binarizer,
    FunctionTransformer,
    OneHotEncoder,
    OrdinalEncoder,
    SplineTransformer,
    StandardScaler,
)
from support.servers import serving
from support.tables import NUMBERS, TEXTS, preparation

pytestmark = pytest.mark.filterwarnings("ignore::obliq.DisclosureWarning", "ignore::FutureWarning")

MODELS = {
    "logistic": ([preparation(drop="first"), LogisticRegression()], 3),
    "ridge on selected features": ([preparation(), SelectKBest(k=6), Ridge()], 1),
    "indicators and a logarithm": (
        [
            make_column_transformer(
                (SimpleImputer(add_indicator=True), ["age", "ratio"]),
                (FunctionTransformer(np.log1p), ["yearly income"]),
                (OrdinalEncoder(), ["city"]),
            ),
            Ridge(),
        ],
        1,
    ),
    "modified huber": ([preparation(), SGDClassifier(loss="modified_huber", random_state=0)], 3),
    "logistic by descent": ([preparation(), SGDClassifier(loss="log_loss", random_state=0)], 3),
    "one against the rest": ([preparation(), OneVsRestClassifier(LogisticRegression())], 3),
    "an imputer over text and numbers": (
        [
            SimpleImputer(strategy="most_frequent", add_indicator=True),
            make_column_transformer((OneHotEncoder(), [3, 4, 8]), (StandardScaler(), [0, 2])),
            Ridge(),
        ],
        1,
    ),
    "encoders behind and before other steps": (
        [
            make_column_transformer(
                (make_pipeline(Binarizer(threshold=1), OneHotEncoder()), ["children"]),
                (make_pipeline(OrdinalEncoder(), SimpleImputer()), ["job"]),
                (OneHotEncoder(), ["children"]),
            ),
            Ridge(),
        ],
        1,
    ),
    "pca": ([preparation(), PCA(3), LogisticRegression()], 2),
    "svm": ([preparation(), svm.SVC(probability=True, random_state=0)], 3),
    "svm of two classes": ([preparation(), svm.SVC(kernel="poly")], 2),
    "svm regression": ([preparation(), svm.SVR()], 1),
    "gaussian bayes": (
        [make_column_transformer((SimpleImputer(), NUMBERS)), naive_bayes.GaussianNB()],
        3,
    ),
    "multinomial bayes": (
        [make_column_transformer((OneHotEncoder(), TEXTS)), naive_bayes.MultinomialNB()],
        3,
    ),
    "neighbours": ([preparation(), neighbors.KNeighborsClassifier(3)], 3),
    "neighbours by distance": (
        [preparation(), neighbors.KNeighborsRegressor(3, weights="distance")],
        1,
    ),
}


@pytest.mark.usefixtures("short_ladder")
@pytest.mark.parametrize("name", MODELS)
def test_against_scikit_learn(name, known, unseen):
    steps, target = MODELS[name]
    frame = known[0][:120]
    model = make_pipeline(*steps).fit(frame, known[target][:120])
    program = obliq.compile(model, frame)
    # The stored rows of nearest neighbours are at the distance 0.
    rows = pd.concat([unseen[:54], frame[:10]])
    found, wanted = program.predict(rows, simulate=True), model.predict(rows)
    if target == 1:
        assert np.abs(found - wanted).max() < 0.005 * np.abs(wanted).max()
    else:
        assert (found.tolist(), found.dtype) == (wanted.tolist(), wanted.dtype)
    if hasattr(model, "predict_proba"):
        shares = program.predict_proba(rows, simulate=True)
        assert np.abs(shares - model.predict_proba(rows)).max() < 0.01
    else:
        with pytest.raises(obliq.InputError, match="gives no probabilities"):
            program.predict_proba(rows)


@pytest.fixture(scope="module")
def model(known):
    return make_pipeline(preparation(), LogisticRegression()).fit(known[0], known[3])


@pytest.fixture(scope="module")
def program(model, known):
    with pytest.warns(obliq.DisclosureWarning, match="categories of the columns .*'job'"):
        return obliq.compile(model, known[0][:1], calibration=known[0][:60])


def test_a_served_bundle_takes_columns_by_name(program, model, unseen, tmp_path):
    program.save(tmp_path)
    rows = unseen[:20]
    shuffled = rows[rows.columns[::-1]].assign(remark="none").convert_dtypes()
    with serving(obliq.load(tmp_path)) as server, obliq.connect(server.address) as session:
        session.prepare(rows=20)
        assert session.predict(shuffled).tolist() == model.predict(rows).tolist()
        assert (
            np.abs(session.predict_proba(rows.to_numpy()) - model.predict_proba(rows)).max() < 0.005
        )
        assert session.run(rows[:1]).outputs["label"].tolist() == model.predict(rows[:1]).tolist()


def test_a_row_of_a_large_call_costs_little_after_an_example_of_one_row(program, unseen):
    def cost(rows):
        stats = program.run(rows).stats
        return (stats.offline.bytes + stats.online.bytes) / len(rows), stats.online.rounds

    (alone, rounds), (each, all_rounds) = cost(unseen[:1]), cost(pd.concat([unseen] * 3)[:1000])
    assert each < alone / 20
    assert all_rounds < 2 * rounds


@pytest.mark.parametrize(
    ("column", "value", "error", "message"),
    [
        ("city", "Oslo", obliq.InputError, "the category 'Oslo' is unknown"),
        ("city", None, obliq.InputError, "the value is missing"),
        ("children", 7, obliq.InputError, "the category 7 is unknown"),
        ("children", "2", obliq.InputError, "'2' has another type"),
        ("age", "old\n", obliq.InputError, r"'old\\n' is no number"),
        ("age", np.inf, obliq.InputError, "it holds infinity"),
        ("ratio", 1e12, obliq.RangeError, "1e.12 is outside the range"),
    ],
)
def test_a_bad_cell_is_named(program, unseen, column, value, error, message):
    rows = unseen[:9].astype(object)
    rows.loc[7, column] = value
    with pytest.raises(error, match=f"Row 7, column '{column}': {message}"):
        program.predict(rows)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: x.drop(columns=["age", "job"]), r"lacks the columns \[age, job\]"),
        (lambda x: pd.concat([x, x["age"]], axis=1), "2 columns named 'age'"),
        (lambda x: x[:0], "at least one row"),
        (lambda x: x.to_numpy()[:, :5], "takes 6 columns"),
        (lambda x: x.iloc[0], "takes 6 columns"),
    ],
)
def test_a_bad_table_is_named(program, unseen, change, message):
    with pytest.raises(obliq.InputError, match=message):
        program.predict(change(unseen))


@pytest.mark.usefixtures("short_ladder")
def test_what_the_library_takes_is_taken_and_what_it_refuses_is_refused(known, unseen):
    encoder = OneHotEncoder(handle_unknown="infrequent_if_exist", min_frequency=45)
    steps = make_column_transformer((encoder, TEXTS), ("passthrough", ["age"]))
    model = make_pipeline(steps, GradientBoostingClassifier(n_estimators=5))
    program = obliq.compile(model.fit(known[0].fillna({"age": 40}), known[2]))
    rows = unseen[[*TEXTS, "age"]].fillna({"age": 40}).replace({"Graz": "Oslo", "nurse": "poet"})
    assert (
        np.abs(program.predict_proba(rows, simulate=True) - model.predict_proba(rows)).max() < 0.005
    )
    with pytest.raises(obliq.InputError, match="column 'age': the value is missing"):
        program.predict(unseen)


def test_inspect_lists_the_categories_and_nothing_that_was_fitted(program, model):
    report = program.report()
    listed = {item.name: item.value for item in report.public_values}
    assert listed["categories of column 'city'"] == ["Graz", "Köln", "Lund"]
    assert "the categories' names are public" in str(report)
    median = model[0].transformers_[0][1][0].statistics_[1]
    assert f"{median:.0f}" not in repr(program.bundle.public_part)


@pytest.mark.usefixtures("short_ladder")
def test_a_declared_range_of_a_column_is_covered(known):
    frame = known[0][["yearly income"]]
    model = Ridge().fit(frame, known[1])
    program = obliq.compile(model, frame[:9], input_ranges={"yearly income": (0, 1e8)})
    rich = frame[:1] * 0 + 9e7
    assert program.predict(rich, simulate=True) == pytest.approx(model.predict(rich), rel=0.005)
    with pytest.raises(obliq.InputError, match="input_ranges names 'wage'"):
        obliq.compile(model, frame, input_ranges={"wage": (0, 1)})


def test_a_refusal_names_every_step(known):
    frame = known[0][["yearly income"]]
    model = make_pipeline(FunctionTransformer(np.cbrt), SplineTransformer(), Ridge()).fit(
        frame, known[1]
    )
    with pytest.raises(
        obliq.UnsupportedModelError, match=r"(?s)FunctionTransformer.*SplineTransformer"
    ):
        obliq.compile(model, frame)
    with pytest.raises(obliq.InputError, match="not fitted"):
        obliq.compile(Ridge(), frame)


@pytest.mark.parametrize(
    "model", [svm.SVC(break_ties=True), OneVsRestClassifier(svm.SVC(probability=True))]
)
def test_a_model_whose_export_would_give_other_labels_is_refused(model, known):
    frame = known[0][["yearly income"]][:60]
    with pytest.raises(obliq.UnsupportedModelError, match=r"set \w+=False"):
        obliq.compile(model.fit(frame, known[3][:60]), frame)


@pytest.mark.usefixtures("short_ladder")
def test_the_public_categories_show_neither_a_mean_nor_an_order():
    rows = np.array([[0], [1], [3], [np.nan]] * 5)
    encoder = make_pipeline(SimpleImputer(), OneHotEncoder())
    program = obliq.compile(make_pipeline(encoder, Ridge()).fit(rows, np.arange(20)), rows)
    assert program.bundle.table.columns[-1].categories == (0, 1, 3)
    texts = np.array([["low"], ["high"]] * 5, object)
    model = make_pipeline(OrdinalEncoder(categories=[["low", "high"]]), Ridge()).fit(
        texts, range(10)
    )
    assert obliq.compile(model, texts).bundle.table.columns[-1].categories == ("high", "low")


@pytest.mark.usefixtures("short_ladder")
def test_tied_neighbours_warn():
    random = np.random.default_rng(0)
    rows = random.integers(0, 8, (60, 3)).astype(float)
    with pytest.warns(obliq.AccuracyWarning, match="as near as the last neighbour"):
        obliq.compile(neighbors.KNeighborsRegressor(3).fit(rows, random.random(60)), rows)
