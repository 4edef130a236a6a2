"""Trees against their own libraries, on rows that they never saw."""

import lightgbm
import numpy as np
import obliq
import pytest
import xgboost
from obliq.runtime.bundle.public import encode_public
from sklearn import ensemble
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_selection import RFE, SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    MinMaxScaler,
    OrdinalEncoder,
    PowerTransformer,
    StandardScaler,
    TargetEncoder,
)
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from support.tables import NUMBERS, TEXTS, preparation

pytestmark = [
    pytest.mark.usefixtures("short_ladder"),
    pytest.mark.filterwarnings("error::obliq.AccuracyWarning", "ignore::obliq.DisclosureWarning"),
]

FORMS = {
    "frame": lambda x: x,
    "numbers": lambda x: x[[*NUMBERS, "children"]],
    "array": lambda x: x[[*NUMBERS, "children"]].to_numpy(),
    "float32": lambda x: x[NUMBERS].astype(np.float32),
    "full": lambda x: x[[*NUMBERS, "children"]].fillna(0.0),
    "flag": lambda x: x[["ratio"]].astype(np.float32).assign(flag=x["children"] > 1),
    "mixed": lambda x: x[["ratio", "age"]].astype({"ratio": np.float32}),
    "counted": lambda x: x[["ratio", "children"]].astype({"children": "category"}),
    "categories": lambda x: x.astype(dict.fromkeys([*TEXTS, "children"], "category")),
}
XGBOOST = {"n_estimators": 8, "n_jobs": 1}
LIGHTGBM = {"n_estimators": 8, "n_jobs": 1, "verbose": -1, "min_data_per_group": 5}


def ordinal():
    encoder = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
    return make_column_transformer((encoder, TEXTS), remainder="passthrough")


def piped(*steps, **encoding):
    return make_pipeline(preparation(**encoding), *steps)


def forest(kind=ensemble.RandomForestClassifier):
    return kind(5, random_state=0)


# For each model: the form of its rows, and its targets.
MODELS = {
    "tree": (DecisionTreeClassifier(random_state=0), "numbers", "three"),
    "stump": (DecisionTreeRegressor(max_depth=1), "array", "score"),
    "one leaf": (DecisionTreeRegressor(min_samples_split=1000), "array", "score"),
    "forest behind a scaler": (piped(forest()), "frame", "two"),
    "float32 and unlike targets": (
        make_pipeline(StandardScaler(), forest(ensemble.RandomForestRegressor)),
        "float32",
        "pair",
    ),
    "extra trees": (
        make_pipeline(ordinal(), forest(ensemble.ExtraTreesClassifier)),
        "frame",
        "three",
    ),
    "boosting": (piped(ensemble.GradientBoostingClassifier(n_estimators=8)), "frame", "three"),
    "exponential loss": (
        ensemble.GradientBoostingClassifier(n_estimators=8, loss="exponential"),
        "full",
        "two",
    ),
    "histograms": (ensemble.HistGradientBoostingClassifier(max_iter=8), "categories", "two"),
    "histograms of codes": (
        make_pipeline(
            ordinal(),
            ensemble.HistGradientBoostingRegressor(
                max_iter=8, loss="poisson", categorical_features=[0]
            ),
        ),
        "frame",
        "positive",
    ),
    "isolation": (
        ensemble.IsolationForest(n_estimators=6, max_features=0.75, random_state=0),
        "numbers",
        None,
    ),
    "xgboost": (xgboost.XGBClassifier(**XGBOOST), "numbers", "0 or 1"),
    "xgboost categories": (
        xgboost.XGBClassifier(enable_categorical=True, **XGBOOST),
        "categories",
        "0 to 2",
    ),
    "xgboost where 0 is missing": (
        xgboost.XGBRegressor(objective="reg:gamma", missing=0, **XGBOOST),
        "array",
        "positive",
    ),
    "xgboost on a sparse matrix": (
        make_pipeline(
            preparation().set_params(sparse_threshold=1.0), xgboost.XGBClassifier(**XGBOOST)
        ),
        "frame",
        "0 or 1",
    ),
    "lightgbm categories": (lightgbm.LGBMClassifier(**LIGHTGBM), "categories", "two"),
    "lightgbm behind a scaler": (piped(lightgbm.LGBMClassifier(**LIGHTGBM)), "frame", "three"),
    "lightgbm where 0 is missing": (
        lightgbm.LGBMRegressor(zero_as_missing=True, **LIGHTGBM),
        "array",
        "score",
    ),
    "an imputer of zeros, and a selector": (
        make_pipeline(
            SimpleImputer(missing_values=0, add_indicator=True),
            MinMaxScaler(),
            SelectKBest(k=4),
            forest(),
        ),
        "full",
        "two",
    ),
    "a search behind a target encoder": (
        make_pipeline(
            make_column_transformer((TargetEncoder(), TEXTS), remainder="passthrough"),
            GridSearchCV(DecisionTreeClassifier(random_state=0), {"max_depth": [3, 8]}, cv=2),
        ),
        "frame",
        "three",
    ),
    "bagging": (
        ensemble.BaggingClassifier(n_estimators=3, max_features=2, random_state=0),
        "numbers",
        "three",
    ),
    "one class": (forest(), "numbers", "same"),
    "float32 beside a flag": (
        make_pipeline(StandardScaler(), DecisionTreeRegressor()),
        "flag",
        "score",
    ),
    "float32 beside float64": (
        make_pipeline(
            SimpleImputer(),
            make_column_transformer((PowerTransformer(), [0])),
            DecisionTreeRegressor(),
        ),
        "mixed",
        "score",
    ),
    "a sparse scaler": (
        make_pipeline(
            preparation().set_params(sparse_threshold=1.0),
            StandardScaler(with_mean=False),
            forest(),
        ),
        "frame",
        "two",
    ),
    "xgboost behind an imputer of categories": (
        make_pipeline(SimpleImputer(), xgboost.XGBRegressor(**XGBOOST)),
        "counted",
        "score",
    ),
    "a vote": (
        piped(
            ensemble.VotingClassifier(
                [("trees", forest()), ("line", LogisticRegression())], voting="soft"
            )
        ),
        "frame",
        "two",
    ),
}


def fitted(name, known):
    model, form, target = MODELS[name]
    frame, score, two, three = known
    targets = {
        "score": score,
        "positive": np.exp(score),
        "pair": np.column_stack([score, 1e4 * score]),
        "same": np.full(len(two), "good"),
        "two": two,
        "three": three,
        "0 or 1": (two == "lost").astype(int),
        "0 to 2": np.unique(three, return_inverse=True)[1],
    }
    return model.fit(FORMS[form](frame), targets.get(target)), FORMS[form]


def assert_same(program, model, rows, simulate=True):
    found, wanted = program.predict(rows, simulate=simulate), model.predict(rows)
    assert found.shape == wanted.shape
    if wanted.dtype.kind == "f":
        assert (np.abs(found - wanted) <= 1e-3 * np.abs(wanted).max(0)).all()
        return
    is_clear = np.ones(len(rows), bool)
    if hasattr(model, "predict_proba"):
        shares = model.predict_proba(rows)
        assert np.abs(program.predict_proba(rows, simulate=simulate) - shares).max() < 0.005
        is_clear = np.diff(np.sort(shares), prepend=0)[:, -1] > 1e-6
    assert found.dtype == wanted.dtype
    assert found[is_clear].tolist() == wanted[is_clear].tolist()


@pytest.mark.parametrize("name", MODELS)
def test_one_example_row_gives_the_librarys_answers(name, known, unseen):
    model, form = fitted(name, known)
    # A linear model needs ranges, which trees do not.
    example = form(known[0])[: 100 if name == "a vote" else 1]
    assert_same(obliq.compile(model, example), model, form(unseen))


@pytest.mark.parametrize("link", ["lan", "wan"])
@pytest.mark.parametrize("name", ["xgboost", "forest behind a scaler", "tree"])
def test_the_protocols_give_them_too(name, link, known, unseen):
    model, form = fitted(name, known)
    assert_same(
        obliq.compile(model, form(unseen)[:1], link=link), model, form(unseen)[:40], simulate=False
    )


@pytest.mark.parametrize("scaled", [False, True])
@pytest.mark.parametrize(
    "model",
    [DecisionTreeRegressor(), xgboost.XGBRegressor(**XGBOOST), lightgbm.LGBMRegressor(**LIGHTGBM)],
    ids=type,
)
def test_the_floats_around_each_threshold_go_the_librarys_way(model, scaled):
    values = np.arange(-30, 31)[:, None] / 10
    noise = np.random.default_rng(0).normal(size=len(values))
    model = make_pipeline(StandardScaler() if scaled else None, model)
    model.fit(np.repeat(values, 25, 0), np.repeat(noise, 25))
    centres = np.concatenate([values, values + 0.05, np.round(values + 0.05, 2), [[1e30], [-1e30]]])
    rows = np.concatenate(
        [
            np.nextafter(centres.astype(kind), kind(end)).astype(float)
            for kind in (np.float32, np.float64)
            for end in (-np.inf, np.inf)
        ]
        + [centres, [[-0.0], [5e-324], [np.nan]]]
    )
    assert_same(obliq.compile(model, values[:1]), model, rows)


def test_a_chain_of_hundreds_of_levels():
    rows = np.arange(300.0)[:, None]
    model = DecisionTreeClassifier().fit(rows, np.arange(300) % 2)
    assert model.get_depth() > 250
    assert_same(obliq.compile(model), model, rows + 0.25)


def test_the_boosters_themselves(known, unseen):
    rows, new, labels = FORMS["numbers"](known[0]), FORMS["numbers"](unseen), known[2] == "lost"
    booster = xgboost.train({"objective": "binary:logistic"}, xgboost.DMatrix(rows, labels), 5)
    found = obliq.compile(booster).predict(new, simulate=True)
    assert np.abs(found - booster.predict(xgboost.DMatrix(new))).max() < 0.005
    booster = lightgbm.train(
        {"objective": "binary", "verbose": -1}, lightgbm.Dataset(rows, labels), 5
    )
    assert (
        np.abs(obliq.compile(booster).predict(new, simulate=True) - booster.predict(new)).max()
        < 0.005
    )


def test_xgboost_stops_at_its_best_round(known, unseen):
    rows, new = FORMS["numbers"](known[0]), FORMS["numbers"](unseen)
    model = xgboost.XGBRegressor(n_estimators=50, learning_rate=1, early_stopping_rounds=3)
    model.fit(rows[:200], known[1][:200], eval_set=[(rows[200:], known[1][200:])], verbose=False)
    assert model.best_iteration + 1 < model.get_booster().num_boosted_rounds()
    assert_same(obliq.compile(model), model, new)


def test_trees_on_computed_features_warn(known, unseen):
    model = make_pipeline(StandardScaler(), PCA(2), forest()).fit(FORMS["full"](known[0]), known[2])
    with pytest.warns(obliq.AccuracyWarning, match="near a threshold may take the other branch"):
        program = obliq.compile(model, FORMS["full"](known[0])[:50])
    rows = FORMS["full"](unseen)
    assert (program.predict(rows, simulate=True) == model.predict(rows)).mean() > 0.99


@pytest.mark.parametrize("depth", [4, None])
def test_the_public_part_shows_only_padded_sizes(depth):
    """Other features, thresholds, shapes, medians, selections and missing values."""
    publics = set()
    for seed in range(3):
        random = np.random.default_rng(seed)
        rows = random.normal(seed, 10.0**seed, (420, 8))
        rows[random.random(rows.shape) < 0.05 * seed] = np.nan
        trees = ensemble.ExtraTreesClassifier(
            6, max_depth=depth, max_leaf_nodes=60, random_state=seed
        )
        model = make_pipeline(SimpleImputer(strategy="median"), SelectKBest(k=5), trees)
        model.fit(rows, random.integers(0, 2, len(rows)))
        publics.add(encode_public(obliq.compile(model, rows, labels_only=True).bundle.public_part))
    assert len(publics) == 1


def test_a_hundred_trees_of_depth_6_on_a_slow_link(monkeypatch):
    monkeypatch.setattr("obliq.frontend.tables.compiling._LADDER", (128,))
    random = np.random.default_rng(0)
    rows = random.normal(size=(1000, 30)).astype(np.float32)
    model = xgboost.XGBClassifier(n_estimators=100, max_depth=6, n_jobs=1)
    totals = (
        obliq.compile(model.fit(rows, random.integers(0, 2, 1000)), rows[:1], link="wan")
        .report()
        .totals
    )
    assert totals.offline_bytes + totals.online_bytes <= 100 * 10**6
    assert totals.rounds <= 30


def test_the_weights_of_deep_trees_grow_with_their_size():
    def weights(count):
        random = np.random.default_rng(0)
        model = DecisionTreeRegressor().fit(
            random.normal(size=(count, 4)), random.normal(size=count)
        )
        return sum(array.size for array in obliq.compile(model).weights)

    assert weights(4000) < 25 * weights(400)


@pytest.mark.parametrize(
    "steps",
    [
        [SelectKBest(k=2), ensemble.AdaBoostClassifier(n_estimators=2)],
        [
            RFE(DecisionTreeClassifier(random_state=0), n_features_to_select=2),
            ensemble.GradientBoostingClassifier(n_estimators=2),
        ],
    ],
)
def test_the_table_does_not_show_what_a_selector_keeps(steps):
    rows = np.random.default_rng(0).normal(size=(200, 5))
    models = (make_pipeline(*steps).fit(rows, rows[:, own].sum(1) > 0) for own in ([0, 1], [2, 4]))
    assert len({obliq.compile(model, rows[:9]).bundle.table for model in models}) == 1


def test_a_scaler_without_an_example_warns_of_its_float_type(known):
    with pytest.warns(obliq.AccuracyWarning, match="taken to be float64"):
        obliq.compile(fitted("forest behind a scaler", known)[0])
