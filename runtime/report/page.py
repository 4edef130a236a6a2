"""A report as one HTML page that loads nothing and runs nothing."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from html import escape

from obliq.formatting import format_bytes, printable
from obliq.runtime.report.costs import COLUMNS, NOTE, Report

_STYLE = """
:root { color-scheme: light dark; --offline: #3b6fb6; --online: #e08a1e; }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 72rem; margin: 2rem auto;
       padding: 0 1rem; }
li, .name, td:first-child { overflow-wrap: anywhere; }
.chart { display: grid; grid-template-columns: minmax(6rem, 18rem) 1fr auto; gap: .3rem .8rem;
         align-items: center; }
.bar { display: flex; height: 1.1rem; }
.offline { background: var(--offline); }
.online { background: var(--online); }
.key { display: inline-block; width: .8rem; height: .8rem; margin: 0 .3rem 0 .8rem; }
.scroll { overflow-x: auto; }
table { border-collapse: collapse; width: 100%; min-width: 40rem; }
th, td { padding: .25rem .6rem; border-bottom: 1px solid #8884; text-align: left; }
:is(th, td):nth-child(n + 4), .amount { text-align: right; white-space: nowrap;
                                        font-variant-numeric: tabular-nums; }
tfoot { font-weight: bold; }
"""


def render_page(report: Report, title: str) -> str:
    totals = report.totals
    return f"""<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>obliq: {_text(title)}</title>
<style>{_STYLE}</style>
<h1>{_text(title)}</h1>
{_list(report.facts())}
<h2>Where the bytes go</h2>
<p>By operator: <span class="key offline"></span>offline <span class="key online"></span>online</p>
<div class="chart">{_chart(report)}</div>
<h2>Both parties learn</h2>
{_list(report.public)}
<h2>Layers</h2>
<p>{NOTE}</p>
<div class="scroll"><table>
<thead>{_row("th", COLUMNS)}</thead>
<tbody>{"".join(_row("td", node.cells()) for node in report.nodes)}</tbody>
<tfoot>{_row("td", totals.cells())}</tfoot>
</table></div>
</html>
"""


def _chart(report: Report) -> str:
    offline: Counter[str] = Counter()
    online: Counter[str] = Counter()
    for node in report.nodes:
        offline[node.op] += node.offline_bytes
        online[node.op] += node.online_bytes
    layers = Counter(node.op for node in report.nodes)
    both = offline + online
    longest = max(both.values(), default=1)
    return "".join(
        f'<span class="name">{_text(op)} × {layers[op]}</span><span class="bar">'
        f'<span class="offline" style="width:{offline[op] / longest:.2%}"></span>'
        f'<span class="online" style="width:{online[op] / longest:.2%}"></span></span>'
        f'<span class="amount">{format_bytes(size)} ({size / both.total():.0%})</span>\n'
        for op, size in both.most_common()
    )


def _row(tag: str, cells: Iterable[str]) -> str:
    return "<tr>" + "".join(f"<{tag}>{_text(cell)}</{tag}>" for cell in cells) + "</tr>\n"


def _list(items: Iterable[str]) -> str:
    return "<ul>" + "".join(f"<li>{_text(item)}</li>\n" for item in items) + "</ul>"


def _text(text: str) -> str:
    return escape(printable(text))
