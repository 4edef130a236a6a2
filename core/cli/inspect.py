"""`obliq inspect`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer
from obliq.cli import options
from obliq.cli.files import replacing
from obliq.cli.terminal import print_json, say
from obliq.plan.decoding import order_of_runs
from obliq.runtime.bundle.folder import read_bundle
from obliq.runtime.report.costs import build_report
from obliq.runtime.report.page import render_page
from obliq.runtime.text import choose_bucket, plan_for_tokens


def inspect(
    folder: options.Folder,
    json: options.Json = False,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write a page with a chart.")
    ] = None,
    tokens: Annotated[
        int | None, typer.Option(min=1, help="Of a text model: the bucket for this many tokens.")
    ] = None,
    plan: Annotated[
        bool, typer.Option("--plan", help="Show the plan's instructions in place of the table.")
    ] = False,
) -> None:
    """Show each layer's protocol, format and cost, and what is public."""
    bundle = read_bundle(folder)
    if bundle.decoding and tokens:
        choose_bucket([bundle.decoding.tokens], tokens)
        index = order_of_runs(bundle.plans, 1, max(tokens - 1, 1))[-1]
    else:
        index = plan_for_tokens(bundle.plans, tokens)
    report = build_report(bundle, index)
    if html:
        with replacing(html) as file:
            file.write(render_page(report, folder.resolve().name).encode())
        say(f"Wrote {html}")
    if json:
        print_json(report.to_dict() | ({"plan": str(bundle.plans[index])} if plan else {}))
    else:
        print(bundle.plans[index] if plan else report)
