"""XGBoost on 30 features: traffic, time and memory as it grows, and one row beside Concrete ML.

Usage: trees.py REPEATS [PYTHON], where PYTHON has Concrete ML.
"""

from __future__ import annotations

import json
import multiprocessing
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import obliq
from measure import PHASES, Json, total
from obliq.plan import Link

TREES, DEPTH, FEATURES = 100, 6, 30
KNOWN_ROWS, UNSEEN_ROWS = 10_000, 2000
# Trees, rows and the link.
RUNS: list[tuple[int, int, Link]] = [
    (TREES, 1, "lan"),
    (TREES, 100, "lan"),
    (TREES, 1000, "lan"),
    (10 * TREES, 100, "lan"),
    (TREES, 1, "wan"),
    (TREES, 100, "wan"),
]


def query(bundle: Path, rows: Any, repeats: int) -> Json:
    """Runs in a process of its own, whose peak memory is then that of both parties."""
    program = obliq.load(bundle)
    results = []
    for _ in range(repeats):
        labels = program.predict(rows)
        assert program.stats
        results.append({"stats": program.stats.to_dict(), "labels": labels.tolist()})
    median = sorted(results, key=lambda result: total(result, "seconds", PHASES))[repeats // 2]
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return median | {"peak_bytes": 1024 * int(status["VmHWM"].split()[0])}


def measure(folder: Path, repeats: int, peer_python: str | None) -> Json:
    import xgboost
    from sklearn.datasets import make_classification

    rows, labels = make_classification(
        KNOWN_ROWS + UNSEEN_ROWS, FEATURES, n_informative=20, flip_y=0.1, random_state=0
    )
    known, unseen = np.split(rows.astype(np.float32), [KNOWN_ROWS])
    labels = labels[:KNOWN_ROWS]
    models = {
        trees: xgboost.XGBClassifier(n_estimators=trees, max_depth=DEPTH).fit(known, labels)
        for trees in {trees for trees, *_ in RUNS}
    }
    result: Json = {"unseen": UNSEEN_ROWS, "runs": []}
    if peer_python:
        np.savez(
            folder / "data.npz", known=known, labels=labels, unseen=unseen, trees=TREES, depth=DEPTH
        )
        printed = subprocess.check_output(
            [peer_python, Path(__file__).with_name("concrete_peer.py"), folder]
        )
        result["peer"] = json.loads(printed.splitlines()[-1])
        models[TREES].load_model(folder / "model.json")
    for trees, count, link in RUNS:
        bundle = folder / f"{trees}-{link}"
        if not bundle.exists():
            obliq.compile(models[trees], known[:1], link=link).save(bundle)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            run = pool.submit(query, bundle, unseen[:count], repeats).result()
        if run.pop("labels") != models[trees].predict(unseen[:count]).tolist():
            sys.exit(f"A label of {trees} trees on {count} rows is not XGBoost's.")
        result["runs"].append(run | {"trees": trees, "rows": count, "link": link})
    private = obliq.load(folder / f"{TREES}-lan").predict(unseen)
    return result | {"changed": int((private != models[TREES].predict(unseen)).sum())}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps(measure(Path(scratch), int(sys.argv[1]), next(iter(sys.argv[2:]), None))))
