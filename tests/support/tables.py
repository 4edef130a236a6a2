"""A made-up table of loans, with numbers of few decimals, categories and missing cells."""

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

NUMBERS = ["age", "yearly income", "ratio"]
TEXTS = ["job", "city"]
JOBS = ["baker", "clerk", "driver", "nurse", "pilot", "smith"]


def loans(rows, seed=0, missing=0.1):
    """The rows, a score for each, and their labels for two and for three classes.

    Numbers with one decimal often lie exactly halfway between two that a tree was trained on.
    """
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": random.integers(18, 90, rows).astype(float),
            "yearly income": random.lognormal(10.5, 0.5, rows).round(-2),
            "ratio": random.normal(0, 6, rows).round(1),
            "job": random.choice(JOBS, rows).astype(object),
            "city": random.choice(["Graz", "Köln", "Lund"], rows).astype(object),
            "children": random.integers(0, 4, rows),
        }
    )
    score = (
        (frame["age"] - 50) / 20
        + np.log(frame["yearly income"] / 36_000)
        + np.sin(frame["ratio"] / 3)
        + 1.5 * frame["job"].isin(["baker", "nurse", "smith"])
        - (frame["city"] == "Lund")
        - (frame["children"] == 2)
        + random.normal(0, 0.5, rows)
    ).to_numpy()
    for name in ("age", "ratio", "job"):
        frame.loc[random.random(rows) < missing, name] = np.nan
    three = np.array(["bad", "fair", "good"])[np.digitize(score, [-0.5, 0.9])]
    return frame, score, np.where(score > 0.2, "repaid", "lost"), three


def preparation(marker=np.nan, **encoding):
    return make_column_transformer(
        (make_pipeline(SimpleImputer(strategy="median"), StandardScaler()), NUMBERS),
        (
            make_pipeline(
                SimpleImputer(strategy="most_frequent", missing_values=marker),
                OneHotEncoder(**encoding),
            ),
            TEXTS,
        ),
        (OneHotEncoder(**encoding), ["children"]),
    )
