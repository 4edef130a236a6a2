"""`obliq score` on Ray. Each test runs again in a network namespace that has only loopback."""

import csv
import fcntl
import functools
import os
import re
import shutil
import signal
import socket
import struct
import subprocess
import sys
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from support import tiny
from support.replicas import HAPROXY, behind_haproxy
from support.servers import OBLIQ, cli, serving, wait_until

pytestmark = pytest.mark.skipif(not find_spec("ray"), reason="needs obliq[ray]")
UNSHARE = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else [])]
STRACE = shutil.which("strace")
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
ROWS = 12 * 1024


def on_loopback_alone(test):
    @functools.wraps(test)
    def isolated(*, request, **fixtures):
        if os.environ.get("IN_A_NAMESPACE_FOR") == request.node.name:
            with socket.socket() as any_socket:
                fcntl.ioctl(any_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
            return test(request=request, **fixtures)
        if not shutil.which("unshare") or subprocess.run([*UNSHARE, "true"]).returncode:
            pytest.skip("needs a network namespace")
        again = [sys.executable, "-m", "pytest", "-qm", "", f"{__file__}::{request.node.name}"]
        again += ["--basetemp", fixtures["tmp_path"] / "inner"]
        marked = os.environ | {"IN_A_NAMESPACE_FOR": request.node.name}
        done = subprocess.run([*UNSHARE, *again], env=marked, capture_output=True, text=True)
        assert "1 passed" in done.stdout, done.stdout + done.stderr
        return None

    return isolated


def descendants(pid):
    with suppress(OSError):
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            with suppress(OSError):
                for child in map(int, children.read_text().split()):
                    yield child
                    yield from descendants(child)


def actors(pid):
    for child in descendants(pid):
        with suppress(OSError):
            if b"ChunkScorer" in Path(f"/proc/{child}/cmdline").read_bytes():
                yield child


def lines(path):
    return path.read_bytes().count(b"\n") if path.exists() else 0


def a_model_and_its_rows(folder):
    tiny.compile_mlp(512).save(folder / "bundle")
    x = tiny.rows(ROWS)
    given = x.copy()
    given[5000, 2] = 1e9
    np.savetxt(folder / "in.csv", given, delimiter=",", fmt="%.7f")
    return x


def assert_each_row_once(path, x):
    _, *rows = csv.reader(path.read_text().splitlines())
    assert rows.pop(5000)[-1].startswith("Row 5001 (line 5001), column 2: 1e+09 is outside")
    assert tiny.is_right([list(map(float, row[:3])) for row in rows], np.delete(x, 5000, 0))


@pytest.mark.skipif(not (HAPROXY and STRACE), reason="needs haproxy and strace")
@on_loopback_alone
def test_an_actor_and_a_replica_die_and_nothing_leaves_the_machine(request, tmp_path):
    x, out, trace = a_model_and_its_rows(tmp_path), tmp_path / "out.csv", tmp_path / "trace"
    traced = [STRACE, "-f", "--seccomp-bpf", "-qq", "-o", trace, "-e", "trace=bind,connect,sendto"]
    with behind_haproxy(tmp_path / "bundle", tmp_path) as (front, replicas):
        command = [*OBLIQ, "score", front, "in.csv", "-o", out, "--ray", "local", "--workers", "2"]
        with subprocess.Popen([*traced, *command], cwd=tmp_path, start_new_session=True) as run:
            try:
                wait_until(lambda: lines(out) > 1 or run.poll() is not None, 300)
                os.kill(next(actors(run.pid)), signal.SIGKILL)
                max(replicas, key=lambda replica: len(replica.events("online"))).child.kill()
                assert lines(out) < ROWS
                assert run.wait(300) == 0
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(run.pid, signal.SIGKILL)
    assert_each_row_once(out, x)
    calls = trace.read_text()
    hosts = re.findall(r'inet_(?:addr\(|pton\(AF_INET6, )"([^"]*)"', calls)
    assert hosts and set(hosts) <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    assert "htons(53)" not in calls


@pytest.mark.slow
@on_loopback_alone
def test_a_running_cluster_serves_the_command_and_the_guides_code(request, tmp_path, monkeypatch):
    import obliq
    import pandas
    from obliq.cli.scoring.ray_cluster import ray_cluster
    from sklearn.datasets import load_wine
    from sklearn.tree import DecisionTreeClassifier

    monkeypatch.chdir(tmp_path)
    x = a_model_and_its_rows(tmp_path)
    frame, kinds = load_wine(return_X_y=True, as_frame=True)
    model = DecisionTreeClassifier(max_depth=2).fit(frame, kinds)
    frame.assign(id=range(len(frame))).to_parquet("rows.parquet")
    guide = (Path(__file__).parents[3] / "docs/guide/scoring.md").read_text()
    (code,) = re.findall(r"```python\n(import obliq\nimport ray.*?)```", guide, re.DOTALL)
    with ray_cluster("local", 5):
        import ray

        with serving(obliq.load("bundle")) as server:
            head = ray.get_runtime_context().gcs_address
            cli("score", server.address, "in.csv", "-o", "out.csv", "--ray", head)
        with serving(obliq.compile(model, frame)) as server:
            exec(code.replace("127.0.0.1:7433", server.address), {})
    assert_each_row_once(tmp_path / "out.csv", x)
    scored = pandas.read_parquet("scored").sort_values("id")
    assert scored["prediction"].tolist() == model.predict(frame).tolist()
    assert set(scored["error"]) == {""}
