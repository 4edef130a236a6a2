"""Boosted trees on a table with gaps and categories. Needs the extra `[tabular]`."""

import numpy as np
import obliq
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

random = np.random.default_rng(0)
loans = pd.DataFrame(
    {
        "income": random.lognormal(10.5, 0.5, 2000).round(-2),
        "debt": random.exponential(9000, 2000).round(-1),
        "home": random.choice(["owned", "rented", "other"], 2000),
    }
)
risk = loans["debt"] / loans["income"] + 0.2 * (loans["home"] == "rented")
outcomes = np.where(risk + random.normal(0, 0.1, 2000) > 0.5, "defaulted", "repaid")
loans.loc[::9, "income"] = np.nan

preparation = make_column_transformer(
    (SimpleImputer(strategy="median"), ["income", "debt"]), (OneHotEncoder(), ["home"])
)
model = make_pipeline(preparation, GradientBoostingClassifier(n_estimators=50, random_state=0))
program = obliq.compile(model.fit(loans, outcomes), loans)

applicants = pd.DataFrame(
    {"home": ["rented", "owned"], "debt": [21000, 800], "income": [np.nan, 52000]}
)
private, plain = program.predict_proba(applicants), model.predict_proba(applicants)
print(f"private: {private}, float: {plain}")
print(program.predict(applicants), program.stats)
