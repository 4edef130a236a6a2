"""Prints what TLS and a refill cost a client, and what asking queries together saves, as JSON."""

from __future__ import annotations

import json
import statistics
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import obliq
import trustme
from measure import SENTENCE
from obliq.bench import workloads
from obliq.bench.case import Case
from obliq.cli.demo import SENTIMENT_MODEL
from obliq.cli.server_process import server_process
from obliq.runtime.bundle.contents import Bundle
from obliq.runtime.bundle.folder import write_bundle

_PAIRS = 20


def query_seconds(address: str, case: Case, ca: Path | None) -> float:
    started = time.perf_counter()
    with obliq.connect(address, ca=ca) as session:
        session.run(**case.inputs)
    return time.perf_counter() - started


def with_and_without_tls(folder: Path, repeats: int) -> dict[str, float]:
    case, authority = workloads.encoder("lan"), trustme.CA()
    write_bundle(folder, Bundle([case.variant]))
    ca, server = folder / "ca.pem", folder / "server.pem"
    authority.cert_pem.write_to_path(str(ca))
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(str(server))
    with (
        server_process(folder) as plain,
        server_process(folder, f"--cert={server}", f"--key={server}") as secure,
    ):
        pairs = [
            (query_seconds(plain, case, None), query_seconds(secure, case, ca))
            for _ in range(3 * repeats)
        ]
    without, with_tls = map(statistics.median, zip(*pairs, strict=True))
    return {"`encoder`: connecting and one query": without, "the same with TLS": with_tls}


def prepared_together(folder: Path) -> dict[str, float]:
    case = workloads.mlp("lan")
    write_bundle(
        folder, Bundle([replace(case.variant, plan=replace(case.variant.plan, rowwise=True))])
    )
    seconds = {}
    with server_process(folder) as address, obliq.connect(address, emulate="wan") as session:
        for count in (1, 8, 64):
            started = time.perf_counter()
            session.prepare(count)
            what = f'`mlp` with `emulate="wan"`: each query of `prepare({count})`'
            seconds[what] = (time.perf_counter() - started) / count
    with server_process(folder) as address, obliq.connect(address, emulate="wan") as session:
        batch = {name: np.repeat(x, 64, 0) for name, x in case.inputs.items()}
        started = time.perf_counter()
        session.run(**batch)
        seconds['`mlp` with `emulate="wan"`: a call of 64 queries'] = time.perf_counter() - started
    return seconds


def beside_a_refill(folder: Path) -> dict[str, float]:
    """Time queries that have stock. The two kinds take turns, since a machine's speed drifts."""
    obliq.compile(SENTIMENT_MODEL, tokens=[32], rounding="fast", tolerance=0.02).save(folder)
    idle, refilling = [], []
    with server_process(folder) as address, obliq.connect(address, keep_prepared=2) as session:
        for _ in range(_PAIRS):
            while session.prepared < 2:
                time.sleep(0.01)
            time.sleep(0.1)  # The server may still be finishing its half.
            idle.append(predict_seconds(session))
            time.sleep(0.2)  # That query has started a refill, which takes a second.
            if session.prepared != 1:
                sys.exit("The refill has ended too soon to be measured.")
            refilling.append(predict_seconds(session))
    return {
        f"DistilBERT with stock, on an idle session (median of {_PAIRS})": statistics.median(idle),
        "the same while the stock refills": statistics.median(refilling),
    }


def predict_seconds(session: obliq.Session) -> float:
    started = time.perf_counter()
    if session.predict(SENTENCE)[0]["label"] != "POSITIVE":
        sys.exit("The sentence has got the wrong label.")
    return time.perf_counter() - started


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        seconds = with_and_without_tls(folder, int(sys.argv[1])) | prepared_together(folder)
        print(json.dumps(seconds | beside_a_refill(folder)))


if __name__ == "__main__":
    main()
