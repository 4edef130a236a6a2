"""Measurements as Markdown tables and an SVG chart."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from html import escape

from measure import Json, first_run_seconds, total

CHART = "performance.svg"
WORKLOADS = {
    "relu": "65,536 values",
    "gelu": "32×3072",
    "softmax": "12×32×32",
    "layernorm": "32×768",
    "matmul": "32×768×768",
    "embedding": "32 ids, 30,522×768",
    "mlp": "784-128-128-10, batch 1",
    "encoder": "one BERT-base layer, 32 tokens",
}
BATCHES = (("mlp", 64), ("mlp", 640), ("encoder", 1), ("encoder", 10))
LINKS = ("lan", "wan")
_PHASES = ("setup", "offline", "online")
_DEMO_LAYERS = 6
_MISSING = "–"


def section(results: Json) -> str:
    parts = [_machine(results), f"![Seconds for each workload, obliq beside SPU]({CHART})"]
    parts += _demo(results["obliq"], results["spu"])
    for link in LINKS:
        parts += _workloads(results["obliq"], results["spu"], link)
    parts += _batches(results["obliq"])
    if results["kernels"]:
        parts += _kernels(results["kernels"])
    return "\n\n".join([*parts, *_method(results)])


def _number(value: float | None, suffix: str = "") -> str:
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


def _six_layers(spu: Json, link: str, key: str) -> float | None:
    layer = spu.get(f"encoder {link}")
    return layer and _DEMO_LAYERS * layer[key]


def _demo_column(
    result: Json, peer_seconds: float | None, peer_bytes: float | None
) -> dict[str, str]:
    seconds, stats = total(result, "seconds", _PHASES), result["stats"]
    column = {
        phase: f"{_number(stats[phase]['seconds'])} s, {_number(stats[phase]['bytes'] / 1e6)} MB, "
        f"{stats[phase]['rounds']} rounds"
        for phase in _PHASES
    }
    column["all three"] = (
        f"{_number(seconds)} s, {_number(total(result, 'bytes', _PHASES) / 1e6)} MB"
    )
    column["the whole command"] = _number(result["command_seconds"], " s")
    for party in ("server", "client"):
        column[f"peak memory, {party}"] = _number(result["peak_bytes"][party] / 1e9, " GB")
    if peer_seconds and peer_bytes:
        column["SPU, six encoder layers"] = (
            f"{_number(peer_seconds)} s, {_number(peer_bytes / 1e6)} MB"
        )
        column["SPU's time over all three"] = _number(peer_seconds / seconds, "×")
        column["SPU's time over online"] = _number(peer_seconds / stats["online"]["seconds"], "×")
    return column


def _demo(ours: Json, spu: Json) -> list[str]:
    columns = {
        f"`--link {link}`": _demo_column(
            ours[f"demo {link}"], _six_layers(spu, link, "seconds"), _six_layers(spu, link, "bytes")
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
                _number(seconds),
                _number(total(result, "seconds", ["online"])),
                _number(first_run_seconds(result)),
                _number(total(result, "bytes") / 1e6),
                _number(peer and peer["seconds"]),
                _number(peer and peer["bytes"] / 1e6),
                _number(peer and peer["seconds"] / seconds, "×"),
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
            _number(first_run_seconds(result)),
            _number(total(result, "bytes") / 1e6),
            _number(result["peak_bytes"]["client"] / 1e9),
        ]
        for name, size in BATCHES
        if (result := ours.get(f"{name} batch {size}"))
    ]
    header = ["workload", "first run, seconds", "MB", "peak memory of the process, GB"]
    return ["### Ten times the batch", _table(header, rows)] if rows else []


def _kernels(kernels: list[Json]) -> list[str]:
    rows = [
        [
            row["kernel"],
            row["unit"],
            _number(row["rate"] / 1e9),
            _number(row["limit"] / 1e9),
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
        "process. The link is local, with no added delay. Bytes count both directions.",
        "A workload counts its offline and online phases, with the opening of its output. It "
        "leaves out the connection's setup, compilation, and the one-time encoding of the weights. "
        "It is calibrated on four random inputs and run on the first, and its output is checked "
        "against the plain result.",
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


def chart(results: Json) -> str:
    """Pairs of bars on a logarithmic axis, for `lan` if it was measured."""
    ours, spu = results["obliq"], results["spu"]
    link = "lan" if any(key.endswith("lan") for key in ours) else "wan"
    bars = {
        name: (total(result, "seconds"), spu.get(f"{name} {link}", {}).get("seconds"))
        for name in WORKLOADS
        if (result := ours.get(f"{name} {link}"))
    }
    if result := ours.get(f"demo {link}"):
        bars["DistilBERT"] = total(result, "seconds", _PHASES), _six_layers(spu, link, "seconds")
    powers = [math.log10(value) for pair in bars.values() for value in pair if value] or [0]
    low, high = math.floor(min(powers) - 0.1), math.ceil(max(powers))
    left, span, top, pitch = 90, 520, 34, 36
    bottom = top + pitch * len(bars)
    series = (("obliq", "#1f6feb"), ("SPU", "#a0a7b0"))

    def text(x: float, y: float, words: str, anchor: str = "start") -> str:
        return f'<text x="{x:.0f}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'

    def box(x: float, y: float, width: float, height: float, colour: str) -> str:
        return f'<rect x="{x:.0f}" y="{y}" width="{width:.0f}" height="{height}" fill="{colour}"/>'

    shapes = [box(0, 0, 680, bottom + 28, "white")]
    shapes.append(text(left + span, 20, f"--link {link}; logarithmic axis", "end"))
    for place, (label, colour) in enumerate(series):
        shapes += [
            box(left + 70 * place, 10, 12, 12, colour),
            text(left + 70 * place + 16, 20, label),
        ]
    for power in range(low, high + 1):
        x = left + span * (power - low) / (high - low)
        shapes += [
            box(x, top, 1, bottom - top, "#e3e6ea"),
            text(x, bottom + 16, f"{10.0**power:g} s", "middle"),
        ]
    for row, (name, pair) in enumerate(bars.items()):
        shapes.append(text(left - 8, top + pitch * row + 21, name, "end"))
        for place, (seconds, (_, colour)) in enumerate(zip(pair, series, strict=True)):
            if seconds:
                y, width = (
                    top + pitch * row + 3 + 14 * place,
                    span * (math.log10(seconds) - low) / (high - low),
                )
                shapes += [
                    box(left, y, width, 13, colour),
                    text(left + width + 4, y + 11, _number(seconds)),
                ]
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 680 {bottom + 28}" width="680" '
        'font-family="sans-serif" font-size="12">\n' + "\n".join(shapes) + "\n</svg>\n"
    )
