"""Trains the benchmark's XGBoost model, saves it, and runs one row under Concrete ML.

It runs in an environment of its own, from concrete-requirements.txt. Its XGBoost is the older one,
so it trains the model that both systems then evaluate.
"""

import json
import sys
import time
from importlib.metadata import version
from pathlib import Path

import numpy as np
import xgboost
from concrete.ml.sklearn import XGBClassifier

# Concrete ML's default for trees. More bits change fewer labels, and take longer.
BITS = 6


def main(folder: Path) -> None:
    data = np.load(folder / "data.npz")
    known, unseen = data["known"], data["unseen"]
    plain = xgboost.XGBClassifier(n_estimators=int(data["trees"]), max_depth=int(data["depth"]))
    plain.fit(known, data["labels"]).save_model(folder / "model.json")
    private = XGBClassifier.from_sklearn_model(plain, known, n_bits=BITS)
    circuit = private.compile(known[:100])
    started = time.perf_counter()
    circuit.keygen()
    keyed = time.perf_counter()
    label = private.predict(unseen[:1], fhe="execute")
    ended = time.perf_counter()
    # Its quantised model in the clear gives the labels that encryption would.
    quantised = np.concatenate([private.predict(rows) for rows in np.array_split(unseen, 20)])
    if label[0] != quantised[0]:
        sys.exit("The encrypted row got another label than it does in the clear.")
    result = {
        "version": version("concrete-ml"),
        "bits": BITS,
        "seconds": ended - keyed,
        "key_seconds": keyed - started,
        "changed": int((quantised != plain.predict(unseen)).sum()),
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
