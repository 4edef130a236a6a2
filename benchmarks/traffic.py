"""Rewrites traffic.json: the exact bytes and rounds of each benchmark, which a test holds."""

import json
from pathlib import Path

from obliq.bench import BENCHMARKS, traffic_of
from obliq.plan import Link

LINKS: tuple[Link, ...] = ("lan", "wan")


def main() -> None:
    lines = [
        f'  "{name} {link}": {json.dumps(traffic_of(name, link))}'
        for name in BENCHMARKS
        for link in LINKS
    ]
    Path(__file__).with_suffix(".json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
