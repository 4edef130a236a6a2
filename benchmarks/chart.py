"""The workloads' times as an SVG chart."""

from __future__ import annotations

import math
from html import escape

from catalogue import WORKLOADS
from measure import PHASES, Json, total
from page import number, six_layers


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
        bars["DistilBERT"] = total(result, "seconds", PHASES), six_layers(spu, link, "seconds")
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
                    text(left + width + 4, y + 11, number(seconds)),
                ]
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 680 {bottom + 28}" width="680" '
        'font-family="sans-serif" font-size="12">\n' + "\n".join(shapes) + "\n</svg>\n"
    )
