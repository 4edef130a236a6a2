"""`obliq bench`."""

from __future__ import annotations

from typing import Annotated

import typer
from obliq.cli import options
from obliq.cli.terminal import format_stats, print_json, step
from obliq.runtime.stats import Phase, Stats


def bench(
    name: Annotated[str, typer.Argument(help="A protocol or a workload, such as cot or gelu.")],
    count: Annotated[int | None, typer.Option(min=1, help="How many items.")] = None,
    table_size: Annotated[int | None, typer.Option(min=1, help="Entries in the table.")] = None,
    bits: Annotated[int | None, typer.Option(min=1, help="The width of a value.")] = None,
    backend: Annotated[str | None, typer.Option(help="For cot: the OT extension.")] = None,
    field: Annotated[str | None, typer.Option(help="For vole: z64 or p61.")] = None,
    oprf: Annotated[str | None, typer.Option(help="For fable: aes or lowmc.")] = None,
    checked: Annotated[bool, typer.Option("--checked", help="Catch a peer that cheats.")] = False,
    epsilon: Annotated[float | None, typer.Option(help="For psi --checked: leakage.")] = None,
    size: Annotated[str | None, typer.Option(help="A workload's shape.")] = None,
    layers: Annotated[int | None, typer.Option(min=1, help="For encoder.")] = None,
    tokens: Annotated[int | None, typer.Option(min=1, help="For encoder.")] = None,
    link: options.LinkChoice = "lan",
    rounding: options.RoundingChoice = "fast",
    emulate: options.Emulate = None,
    json: options.Json = False,
) -> None:
    """Time one protocol or workload between two parties, and check its result."""
    from obliq.bench import run_bench

    with step(f"Running {name}"):
        result = run_bench(
            name,
            count=count,
            table_size=table_size,
            bits=bits,
            backend=backend,
            field=field,
            oprf=oprf,
            checked=checked or None,
            epsilon=epsilon,
            size=size,
            layers=layers,
            tokens=tokens,
            link=link,
            rounding=rounding,
            emulate=emulate,
        )
    if json:
        print_json(result)
        return
    for key, value in result.items():
        if key != "stats":
            print(f"{key}: {value:.4g}" if isinstance(value, float) else f"{key}: {value}")
    print(format_stats(Stats(**{key: Phase(**phase) for key, phase in result["stats"].items()})))
