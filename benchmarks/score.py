"""Prints the time and the peak memory of `obliq score` on 10,000 and 100,000 rows, as JSON."""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import obliq
import pandas
from obliq.cli.server_process import server_process
from sklearn.linear_model import LogisticRegression

COUNTS = (10_000, 100_000)
FEATURES = 30
TOLERANCE = 0.01
# A child starts with its parent's peak memory, so a small process stands between.
METER = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def measure(address: str, model: Any, frame: Any, folder: Path) -> dict[str, float]:
    rows, out = folder / f"{len(frame)}.csv", folder / f"{len(frame)}.out.csv"
    frame.to_csv(rows, index=False)
    command = [sys.executable, "-P", "-m", "obliq", "score", address, str(rows), "-o", str(out)]
    started = time.perf_counter()
    kibibytes = int(subprocess.check_output([sys.executable, "-c", METER, *command]))
    seconds = time.perf_counter() - started
    scored, plain = pandas.read_csv(out), model.predict_proba(frame)[:, 1]
    error = float(np.abs(scored["probability_1"].to_numpy() - plain).max())
    is_clear = np.abs(plain - 0.5) > TOLERANCE
    if not error < TOLERANCE or (scored["prediction"] != (plain > 0.5))[is_clear].any():
        raise SystemExit(f"The answers differ from the plain model's, by up to {error}.")
    return {"rows": len(frame), "seconds": seconds, "peak_bytes": kibibytes * 1024}


def main() -> None:
    random = np.random.default_rng(0)
    values = random.normal(size=(max(COUNTS), FEATURES)).round(4)
    frame = pandas.DataFrame(values).add_prefix("x")
    labels = values @ random.normal(size=FEATURES) + 3 * random.normal(size=len(values)) > 0
    model = LogisticRegression().fit(frame[:2000], labels[:2000].astype(int))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        obliq.compile(model, frame[:2000]).save(folder / "bundle")
        with server_process(folder / "bundle") as address:
            runs = [measure(address, model, frame[:count], folder) for count in COUNTS]
    print(json.dumps({"runs": runs}))


if __name__ == "__main__":
    main()
