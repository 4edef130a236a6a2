"""Runs obliq's command line and SPU's script, each measurement in a process of its own."""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

Json = dict[str, Any]

# 17 to 32 tokens, so it is padded to 32.
SENTENCE = (
    "a charming and often affecting journey, told with warmth and wit by a cast that never "
    "strikes a false note"
)
PHASES = ("setup", "offline", "online")
_HERE = Path(__file__).parent
OBLIQ = (sys.executable, "-P", "-m", "obliq")
_MEMORY_POLL_SECONDS = 0.05
_LONG_SPU_SECONDS = 30


def read_json(command: Sequence[str | Path]) -> Any:
    print("$", *command, file=sys.stderr)
    return json.loads(subprocess.check_output(command))


def total(result: Json, key: str, phases: Sequence[str] = ("offline", "online")) -> float:
    return float(sum(result["stats"][phase][key] for phase in phases))


def median(results: list[Json]) -> Json:
    return sorted(results, key=lambda result: total(result, "seconds"))[len(results) // 2]


def obliq(arguments: str, repeats: int) -> Json:
    command = [*OBLIQ, *arguments.split(), "--json"]
    if arguments.startswith("demo"):
        return median([read_json([*command, SENTENCE])["results"][0] for _ in range(repeats)])
    return median([read_json(command) for _ in range(repeats)])


def workload(name: str, link: str, repeats: int) -> Json:
    return obliq(f"bench {name} --link {link}", repeats)


def example(name: str) -> Json:
    print("$ python", name, file=sys.stderr)
    command = [Path(sys.executable), _HERE / "example.py", _HERE.parent / "examples" / name]
    result: Json = json.loads(subprocess.check_output(command).splitlines()[-1])
    return result


def large_model(arguments: str) -> Json:
    result: Json = read_json([sys.executable, _HERE / "large_model.py", *arguments.split()])
    return result


def generation(arguments: str) -> Json:
    result: Json = read_json([sys.executable, _HERE / "generation.py", *arguments.split()])
    return result


def service(repeats: int) -> Json:
    result: Json = read_json([sys.executable, _HERE / "service.py", str(repeats)])
    return result


def score() -> Json:
    result: Json = read_json([sys.executable, _HERE / "score.py"])
    return result


def trees(repeats: int, concrete: Path | None) -> Json:
    result: Json = read_json(
        [sys.executable, _HERE / "trees.py", str(repeats), *filter(None, [concrete])]
    )
    return result


def workload_beside_spu(
    name: str, link: str, repeats: int, python: Path, script: Path = _HERE / "spu_peer.py"
) -> tuple[Json, Json]:
    """In turns, since a shared machine's speed drifts. A long run of SPU is made only once."""
    ours: list[Json] = []
    peers: list[Json] = []
    for _ in range(repeats):
        ours.append(workload(name, link, 1))
        if not peers or peers[0]["seconds"] < _LONG_SPU_SECONDS:
            peers.append(spu(python, script, name, link))
    return median(ours), sorted(peers, key=lambda peer: peer["seconds"])[len(peers) // 2]


def first_run_seconds(result: Json) -> float:
    return float(result.get("first_run_seconds", total(result, "seconds")))


def batch(name: str, size: int, repeats: int) -> Json:
    command = [*OBLIQ, "bench", name, "--size", str(size), "--json"]
    return sorted((_watched(command) for _ in range(repeats)), key=first_run_seconds)[repeats // 2]


def demo(link: str, repeats: int) -> Json:
    command = [*OBLIQ, "demo", "sentiment", SENTENCE, "--link", link, "--json"]
    read_json([*command, "--simulate"])  # Compiles the model, unless it is cached.
    runs = [_watched(command) for _ in range(repeats)]
    _, *later = read_json([*command, *[SENTENCE] * repeats])["results"]
    return median([run | run["results"][0] for run in runs]) | {"later": median(later)}


def spu(python: Path, script: Path, name: str, link: str) -> Json:
    """SPU's fastest OTs stand beside `lan`, and its smallest beside `wan`."""
    extension = "softspoken" if link == "lan" else "ferret"
    result: Json = read_json([python, script, name, "--ot", extension, "--json"])
    return result


def processor() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    return next(line.partition(":")[2].strip() for line in lines if line.startswith("model name"))


def _watched(command: list[str]) -> Json:
    """The command's result, its wall time, and its peak memory and that of the server it starts."""
    print("$", *command, file=sys.stderr)
    peaks, started = {}, time.perf_counter()
    with tempfile.TemporaryFile() as output, subprocess.Popen(command, stdout=output) as client:
        server = None
        while client.poll() is None:
            server = server or _child_of(client.pid)
            for party, pid in (("client", client.pid), ("server", server)):
                with suppress(OSError, KeyError):  # Not started yet, or just ended.
                    peaks[party] = peak_bytes(pid)
            time.sleep(_MEMORY_POLL_SECONDS)
        seconds = time.perf_counter() - started
        if client.returncode:
            raise subprocess.CalledProcessError(client.returncode, command)
        output.seek(0)
        result = json.load(output)
    return {**result, "command_seconds": seconds, "peak_bytes": peaks}


def peak_bytes(pid: int | None) -> int:
    return 1024 * int(_status(pid)["VmHWM"].split()[0])


def _status(pid: int | None) -> dict[str, str]:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return {key: value for key, _, value in (line.partition(":") for line in lines)}


def _child_of(parent: int) -> int | None:
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            is_child = int(_status(int(entry.name))["PPid"]) == parent
            if is_child and b"\0serve\0" in (entry / "cmdline").read_bytes():
                return int(entry.name)
    return None
