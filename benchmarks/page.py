"""Measurements as Markdown tables."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from catalogue import (
    BATCHES,
    COMMANDS,
    EXAMPLES,
    GENERATION,
    LARGE_MODELS,
    LINKS,
    PAPERS,
    WORKLOADS,
)
from measure import PHASES, Json, first_run_seconds, total

CHART = "performance.svg"
_DEMO_LAYERS = 6
_MISSING = "–"
_COST_HEADER = ("seconds", "of which online", "MB", "of which online", "online rounds")
# A table of commands has each of these columns for which all its results have a figure.
_FURTHER_COLUMNS = {
    "count": "count",
    "model_seconds": "seconds to encode, once",
    "bits_each": "bits a value",
    "paper_bits_each": "in ROTL's Table 9",
    "microseconds_each": "µs a value",
    "paper_microseconds_each_lan": "in that table",
    "read_speedup": "reads are faster by",
    "write_speedup": "writes are faster by",
}


def section(results: Json) -> str:
    parts = [_machine(results), f"![Seconds for each workload, obliq beside SPU]({CHART})"]
    parts += _demo(results["obliq"], results["spu"])
    for link in LINKS:
        parts += _workloads(results["obliq"], results["spu"], link)
    parts += _batches(results["obliq"])
    parts += _large_models(results["obliq"])
    parts += _generation(results["obliq"])
    parts += _trees(results["obliq"].get("trees"))
    parts += _examples(results["obliq"])
    for title, commands in COMMANDS.items():
        parts += _commands(results["obliq"], title, commands)
    parts += _papers(results["obliq"])
    parts += _service(results["obliq"].get("service"))
    parts += _score(results["obliq"].get("score"))
    if results["kernels"]:
        parts += _kernels(results["kernels"])
    return "\n\n".join([*parts, *_method(results)])


def number(value: float | None, suffix: str = "") -> str:
    if value is None:
        return _MISSING
    decimals = max(2 - math.floor(math.log10(value)), 0) if value else 0
    return f"{value:,.{decimals}f}{suffix}"


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    rule = ["---", *["---:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))


def _machine(results: Json) -> str:
    machine = results["machine"]
    return (
        f"Measured on {machine['processor']}, with both parties on the same {machine['cores']} "
        f"cores and the `{machine['instruction_set']}` kernels."
    )


def six_layers(spu: Json, link: str, key: str) -> float | None:
    layer = spu.get(f"encoder {link}")
    return layer and _DEMO_LAYERS * layer[key]


def _demo_column(
    result: Json, peer_seconds: float | None, peer_bytes: float | None
) -> dict[str, str]:
    seconds, stats = total(result, "seconds", PHASES), result["stats"]
    column = {
        phase: f"{number(stats[phase]['seconds'])} s, {number(stats[phase]['bytes'] / 1e6)} MB, "
        f"{stats[phase]['rounds']} rounds"
        for phase in PHASES
    }
    column["all three"] = f"{number(seconds)} s, {number(total(result, 'bytes', PHASES) / 1e6)} MB"
    later_seconds, later_bytes = (total(result["later"], key) for key in ("seconds", "bytes"))
    column["a later query"] = f"{number(later_seconds)} s, {number(later_bytes / 1e6)} MB"
    column["the whole command"] = number(result["command_seconds"], " s")
    for party in ("server", "client"):
        column[f"peak memory, {party}"] = number(result["peak_bytes"][party] / 1e9, " GB")
    if peer_seconds and peer_bytes:
        column["SPU, one encoder layer times six"] = (
            f"{number(peer_seconds)} s, {number(peer_bytes / 1e6)} MB"
        )
        column["SPU's time over all three"] = number(peer_seconds / seconds, "×")
        column["SPU's time over online"] = number(peer_seconds / stats["online"]["seconds"], "×")
    return column


def _demo(ours: Json, spu: Json) -> list[str]:
    columns = {
        f"`--link {link}`": _demo_column(
            ours[f"demo {link}"], six_layers(spu, link, "seconds"), six_layers(spu, link, "bytes")
        )
        for link in LINKS
        if f"demo {link}" in ours
    }
    names = dict.fromkeys(name for column in columns.values() for name in column)
    rows = [[name, *(column.get(name, _MISSING) for column in columns.values())] for name in names]
    return (
        ["### DistilBERT, one sentence of 32 tokens", _table(["", *columns], rows)] if rows else []
    )


def _workloads(ours: Json, spu: Json, link: str) -> list[str]:
    rows = []
    for name, size in WORKLOADS.items():
        result, peer = ours.get(f"{name} {link}"), spu.get(f"{name} {link}")
        if result is None:
            continue
        seconds = total(result, "seconds")
        rows.append(
            [
                f"`{name}`, {size}",
                number(seconds),
                number(total(result, "seconds", ["online"])),
                number(first_run_seconds(result)),
                number(total(result, "bytes", PHASES) / 1e6),
                number(peer and peer["seconds"]),
                number(peer and peer["bytes"] / 1e6),
                number(peer and peer["seconds"] / seconds, "×"),
            ]
        )
    header = [
        "workload",
        "seconds",
        "of which online",
        "first run",
        "MB",
        "SPU, seconds",
        "SPU, MB",
        "speed-up",
    ]
    return [f"### Workloads, `--link {link}`", _table(header, rows)] if rows else []


def _batches(ours: Json) -> list[str]:
    rows = [
        [
            f"`{name} --size {size}`",
            number(first_run_seconds(result)),
            number(total(result, "bytes", PHASES) / 1e6),
            number(result["peak_bytes"]["client"] / 1e9),
        ]
        for name, size in BATCHES
        if (result := ours.get(f"{name} batch {size}"))
    ]
    header = ["workload", "first run, seconds", "MB", "peak memory of the process, GB"]
    return ["### Ten times the batch", _table(header, rows)] if rows else []


def _cost(result: Json, phases: Sequence[str]) -> list[str]:
    online = result["stats"]["online"]
    return [
        number(total(result, "seconds", phases)),
        number(online["seconds"]),
        number(total(result, "bytes", PHASES) / 1e6),
        number(online["bytes"] / 1e6),
        f"{online['rounds']:,}",
    ]


def _large_models(ours: Json) -> list[str]:
    rows = [
        [
            what,
            *_cost(result, PHASES),
            number(total(result, "bytes") / 1e6),
            f"{result['error'] / result['largest']:.2%}",
            number(result["compile_seconds"]),
        ]
        for arguments, what in LARGE_MODELS.items()
        if (result := ours.get(arguments))
    ]
    note = (
        "One first query of each, by `benchmarks/large_model.py`, with fast rounding and a "
        "tolerance of 0.02. The error is as for the examples below."
    )
    header = ["model", *_COST_HEADER, "MB of a later query", "error", "seconds to compile"]
    return ["### Large models", _table(header, rows), note] if rows else []


def _trees(result: Json | None) -> list[str]:
    if result is None:
        return []
    rows = [
        [
            "{trees:,} trees, {rows:,} {0}, `{link}`".format(
                "rows" if run["rows"] > 1 else "row", **run
            ),
            *_cost(run, PHASES),
            number(total(run, "bytes", PHASES) / 1e6 / run["rows"]),
            number(run["peak_bytes"] / 1e9),
        ]
        for run in result["runs"]
    ]
    note = (
        "XGBoost of depth 6 on 30 made-up features, by `benchmarks/trees.py`, with all three "
        "phases and hidden rounding. The memory is that of both parties. Of "
        f"{result['unseen']:,} unseen rows under the protocols, "
        f"{result['changed']} got another label than XGBoost gives."
    )
    if peer := result.get("peer"):
        ours = total(result["runs"][0], "seconds", PHASES)
        note += (
            f" For one row of the same 100 trees, Concrete ML {peer['version']} takes "
            f"{number(peer['seconds'])} s, which is {number(peer['seconds'] / ours)} times as "
            f"long, after {number(peer['key_seconds'])} s for its keys. At its default of "
            f"{peer['bits']} bits it changes {peer['changed']} of those labels. It needs one "
            "round, and its client does almost no work."
        )
    return ["### Trees", _table(["", *_COST_HEADER, "MB a row", "peak GB"], rows), note]


def _examples(ours: Json) -> list[str]:
    rows = [
        [
            f"[{what}](../examples/{name})",
            *_cost(result, PHASES),
            f"{result['error'] / result['largest']:.2%}",
            number(result["peak_bytes"] / 1e9),
        ]
        for name, what in EXAMPLES.items()
        if (result := ours.get(name))
    ]
    note = (
        "One run of each, with all three phases and hidden rounding. The error is the largest "
        "difference from the model's own library, over its largest output. The memory is that of "
        "both parties, the compiler and the float model together."
    )
    header = ["example", *_COST_HEADER, "error", "peak GB"]
    return ["### Examples", _table(header, rows), note] if rows else []


def _generation(ours: Json) -> list[str]:
    def cost(token: Json) -> list[str]:
        times = [number(token[f"{part}_seconds"]) for part in ("all", "online")]
        sizes = [number(token[f"{part}_bytes"] / 1e6) for part in ("all", "online")]
        return [*times, *sizes, f"{token['online_rounds']:,.0f}"]

    rows = []
    for arguments, name in GENERATION.items():
        if result := ours.get(arguments):
            peaks = [number(result["peak_bytes"][reply] / 1e9) for reply in ("few", "many")]
            rows.append([name, *cost(result["token"]), *peaks])
            if "long_token" in result:
                rows.append(["at a context of 256", *cost(result["long_token"]), "", ""])
    header = ["each further token", *_COST_HEADER, "peak GB, 4 tokens", "the longer reply"]
    note = (
        "By `benchmarks/generation.py`, between two processes: the difference between replies of "
        "16 and of 64 tokens, or of 32 for SmolLM2, to a prompt of 4. Rounding is fast unless it "
        "says hidden. The memory is the sum of both parties' peaks."
    )
    return ["### Text generation", _table(header, rows), note] if rows else []


def _commands(ours: Json, title: str, commands: Sequence[str]) -> list[str]:
    results = {command: ours[command] for command in commands if command in ours}
    header = ["`obliq …`", *_COST_HEADER]
    rows = [[f"`{name}`", *_cost(result, PHASES[1:])] for name, result in results.items()]
    for key, heading in _FURTHER_COLUMNS.items():
        if all(key in result for result in results.values()):
            header.append(heading)
            for row, result in zip(rows, results.values(), strict=True):
                row.append(f"{result[key]:,}" if key == "count" else number(result[key]))
    return [f"### {title}", _table(header, rows)] if rows else []


def _papers(ours: Json) -> list[str]:
    rows = [
        [
            f"`{command}`",
            number(result.get("seconds", total(result, "seconds", PHASES))),
            paper,
            number(result.get("model_seconds")),
        ]
        for command, paper in PAPERS.items()
        if (result := ours.get(command))
    ]
    note = (
        "One run of each, with the set-up of its connection. The papers' machines and links are "
        "their own, and the RAM programs do other work than their paper's. The design pages on "
        "[keys](design/keys.md#beside-the-thesis) and [active security](design/active.md) have "
        "those settings, and the bytes."
    )
    header = ["`obliq …`", "seconds", "the paper's", "seconds to encode, once"]
    return ["### Beside the papers", _table(header, rows), note] if rows else []


def _service(result: Json | None) -> list[str]:
    if result is None:
        return []
    rows = [[what, number(seconds)] for what, seconds in result.items()]
    return ["### A server on loopback", _table(["", "seconds"], rows)]


def _score(result: Json | None) -> list[str]:
    if result is None:
        return []
    rows = [
        [f"{run['rows']:,}", number(run["seconds"]), number(run["peak_bytes"] / 1e6)]
        for run in result["runs"]
    ]
    note = "One run of each, by `benchmarks/score.py`: a logistic model of 30 columns, on loopback."
    return ["### `obliq score`", _table(["rows", "seconds", "the client's peak MB"], rows), note]


def _kernels(kernels: list[Json]) -> list[str]:
    rows = [
        [
            row["kernel"],
            row["unit"],
            number(row["rate"] / 1e9),
            number(row["limit"] / 1e9),
            f"{row['rate'] / row['limit']:.0%}",
        ]
        for row in kernels
    ]
    return [
        "### Kernels against the limits of one core",
        _table(["kernel", "counted in", "billions a second", "limit", "share"], rows),
        "A limit is the rate of the kernel's scarcest instruction alone, or of a bare pass over "
        "memory, as `benchmarks/kernel_limits.cpp` measures it.",
    ]


def _method(results: Json) -> list[str]:
    points = [
        f"Each time of obliq is the median of {results['repeats']} runs, each in a fresh "
        "process. The link is local, unless one is emulated. Bytes count both directions.",
        "A workload or a command counts the bytes of all three phases, and the time of the offline "
        "and online ones. That leaves out compilation, and the one-time encoding of the weights. "
        "A workload is "
        "compiled with a tolerance of 0.02, four times the default. It is calibrated on four "
        "random inputs and run on the first, and includes the opening of its output. Every "
        "benchmark's output is checked against the plain result.",
        "`--emulate lan` is 3 Gbit/s with a round trip of 0.8 ms, and `--emulate wan` is "
        "100 Mbit/s with 50 ms.",
        "A workload that takes less than half a second runs twice, on two connections. The first "
        "run also pays for the process's fresh memory and RLWE tables. The speed-up is that of "
        "the second, since SPU too is timed after a warm-up, though on a smaller input.",
        "The demo is `obliq demo sentiment`, already compiled, as two processes over TCP. Memory "
        "is each process's peak resident size.",
    ]
    if versions := sorted({peer["spu_version"] for peer in results["spu"].values()}):
        points.append(
            f"SPU is SecretFlow SPU {', '.join(versions)} (CHEETAH, 64-bit ring), with SoftSpoken "
            "beside `lan` and Ferret beside `wan`. It runs in turns with obliq and as often, or "
            "once if it takes over half a minute. Its setup and the opening of its output are not "
            "counted, and it has no offline phase. Six times one encoder layer stands in for "
            "DistilBERT. That leaves out the embedding and the classifier, but counts all of the "
            "last layer, of which obliq computes only what the first token needs."
        )
    return ["### Method", "\n".join(f"- {point}" for point in points)]
