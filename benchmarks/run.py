"""Measures obliq, and SPU beside it, and rewrites the measured part of docs/performance.md.

Results are kept in a file. A later run measures again only what it names, and SPU only where the
file has no result, so a slow comparison can be made in parts.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

import catalogue
import measure
import page
from chart import chart
from obliq import _kernels

ROOT = Path(__file__).resolve().parents[1]
BEGIN, END = "<!-- measured: benchmarks/run.py rewrites this part -->", "<!-- end of measured -->"
BY_LINK = (*catalogue.WORKLOADS, "demo")
NAMES = (
    *BY_LINK,
    "batches",
    "commands",
    "examples",
    "generation",
    "models",
    "papers",
    "score",
    "service",
    "trees",
)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--only", nargs="*", choices=NAMES, default=NAMES, help="what to measure; may be nothing")
    add("--links", nargs="+", choices=catalogue.LINKS, default=catalogue.LINKS)
    add("--repeats", type=int, default=3, help="runs of obliq, of which the median counts")
    add("--spu", nargs="+", type=Path, help="a Python that has SPU, and optionally its script")
    add("--spu-links", nargs="+", choices=catalogue.LINKS, default=["lan"], help="default: lan")
    add("--fresh-spu", action="store_true", help="measure SPU even where a result is kept")
    add("--concrete", type=Path, metavar="PYTHON", help="a Python that has Concrete ML")
    add("--kernel-limits", type=Path, metavar="PROGRAM", help="the built kernel_limits")
    add("--results", type=Path, default=ROOT / "build/benchmarks.json", help="where to keep them")
    add("--page", type=Path, default=ROOT / "docs/performance.md")
    arguments = parser.parse_args()
    if arguments.repeats < 1:
        parser.error("--repeats must be at least 1")
    return arguments


def load_results(path: Path, repeats: int) -> measure.Json:
    """Figures from another machine, or from another number of runs, must not mix with new ones."""
    machine = {
        "processor": measure.processor(),
        "cores": len(os.sched_getaffinity(0)),
        "instruction_set": _kernels.instruction_sets()[-1],
    }
    results = {"machine": machine, "repeats": repeats, "obliq": {}, "spu": {}, "kernels": []}
    kept: measure.Json = json.loads(path.read_text()) if path.exists() else results
    if kept["machine"] != machine:
        sys.exit(f"{path} was measured on another machine; delete it, or give --results.")
    return kept if kept["repeats"] == repeats else kept | {"repeats": repeats, "obliq": {}}


def rewrite_page(path: Path, results: measure.Json) -> None:
    text = path.read_text() if path.exists() else "# Performance\n"
    if BEGIN not in text:
        text += f"\n{BEGIN}\n{END}\n"
    before, _, rest = text.partition(BEGIN)
    if END not in rest:
        sys.exit(f"{path} lacks the line {END}; put it back after the measured part.")
    path.write_text(f"{before}{BEGIN}\n\n{page.section(results)}\n\n{END}{rest.partition(END)[2]}")
    path.with_name(page.CHART).write_text(chart(results))


def measure_one(name: str, link: str, arguments: argparse.Namespace, results: measure.Json) -> None:
    key, repeats = f"{name} {link}", arguments.repeats
    needs_spu = link in arguments.spu_links and (arguments.fresh_spu or key not in results["spu"])
    if name == "demo":
        results["obliq"][key] = measure.demo(link, repeats)
    elif arguments.spu and needs_spu:
        both = measure.workload_beside_spu(name, link, repeats, *arguments.spu)
        results["obliq"][key], results["spu"][key] = both
    else:
        results["obliq"][key] = measure.workload(name, link, repeats)


def measure_alone(names: Sequence[str], repeats: int) -> Iterator[tuple[str, measure.Json]]:
    """Yield the results that have no peer beside them."""
    if "batches" in names:
        for name, size in catalogue.BATCHES:
            yield f"{name} batch {size}", measure.batch(name, size, repeats)
    if "commands" in names:
        for command in chain(*catalogue.COMMANDS.values()):
            yield command, measure.obliq(command, repeats)
    if "examples" in names:
        for name in catalogue.EXAMPLES:
            yield name, measure.example(name)
    if "generation" in names:
        for arguments in catalogue.GENERATION:
            yield arguments, measure.generation(arguments)
    if "models" in names:
        for arguments in catalogue.LARGE_MODELS:
            yield arguments, measure.large_model(arguments)
    if "papers" in names:
        for command in catalogue.PAPERS:
            yield command, measure.obliq(command, 1)
    if "score" in names:
        yield "score", measure.score()
    if "service" in names:
        yield "service", measure.service(repeats)


def main() -> None:
    arguments = parse_arguments()
    results = load_results(arguments.results, arguments.repeats)
    arguments.results.parent.mkdir(parents=True, exist_ok=True)
    try:
        results["obliq"].update(measure_alone(arguments.only, arguments.repeats))
        if "trees" in arguments.only:
            results["obliq"]["trees"] = measure.trees(arguments.repeats, arguments.concrete)
        names = set(arguments.only) & set(BY_LINK)
        if "demo" in names and arguments.spu:
            names.add("encoder")  # Stands in for the demo on SPU's side.
        for name in sorted(names, key=NAMES.index):
            for link in arguments.links:
                measure_one(name, link, arguments, results)
        if arguments.kernel_limits:
            results["kernels"] = measure.read_json([arguments.kernel_limits.resolve()])
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"A measurement failed: {error}")
    finally:
        arguments.results.write_text(json.dumps(results, indent=1) + "\n")
    rewrite_page(arguments.page, results)
    print(page.section(results))


if __name__ == "__main__":
    main()
