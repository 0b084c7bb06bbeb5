#!/usr/bin/env python3
"""Draws the chart in docs/performance.md from the figures of run.py --json."""

import json
import math
import sys
from pathlib import Path

PANELS = [
    ("Square roots of 1 GiB in memory (H100)", "memory", "1 GiB"),
    ("Square roots of 1 GiB, file to file (H100)", "files", "1 GiB"),
    ("2,000 runs of /bin/true on two devices (two cores)", "commands", "2,000 runs"),
]
LEFT, DECADE, ROW = 300, 130, 20


def main() -> None:
    results = json.loads(Path(sys.argv[1]).read_text())
    shapes = []
    y = 0
    for title, suite, topic in PANELS:
        y += 2 * ROW
        shapes.append(f'<text x="10" y="{y}" font-weight="bold">{title}; ms, log scale</text>')
        times = {k: v for k, v in results[suite].items() if topic in k and k.endswith(", ms")}
        for name, value in sorted(times.items(), key=lambda item: item[1]):
            y += ROW
            label = name.removesuffix(", ms").replace(topic, "").strip(": ")
            width = DECADE * math.log10(value / 10)
            colour = "#1f6feb" if "gpuherd" in name else "#9aa4ae"
            shapes += [
                f'<text x="{LEFT - 8}" y="{y}" text-anchor="end">{label}</text>',
                f'<rect x="{LEFT}" y="{y - 12}" width="{width:.0f}" height="15" fill="{colour}"/>',
                f'<text x="{LEFT + width + 6:.0f}" y="{y}">{value:,.0f}</text>',
            ]
    size = f'width="760" height="{y + ROW}"'
    print(
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    )
    print(f'<rect {size} fill="white"/>', *shapes, "</svg>", sep="\n")


if __name__ == "__main__":
    main()
