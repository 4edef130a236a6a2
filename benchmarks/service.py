"""Prints what TLS costs a client, and what preparing queries together saves, as JSON."""

from __future__ import annotations

import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

import obliq
import trustme
from obliq.bench import workloads
from obliq.bench.case import Case
from obliq.cli.server_process import server_process
from obliq.runtime.bundle.contents import Bundle
from obliq.runtime.bundle.folder import write_bundle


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
    write_bundle(folder, Bundle([workloads.mlp("lan").variant]))
    seconds = {}
    with server_process(folder) as address, obliq.connect(address, emulate="wan") as session:
        for count in (1, 8, 64):
            started = time.perf_counter()
            session.prepare(count)
            what = f'`mlp` with `emulate="wan"`: each query of `prepare({count})`'
            seconds[what] = (time.perf_counter() - started) / count
    return seconds


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        print(
            json.dumps(with_and_without_tls(folder, int(sys.argv[1])) | prepared_together(folder))
        )


if __name__ == "__main__":
    main()
