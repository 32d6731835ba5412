"""Draws the times that `race.py --json` wrote: python benchmarks/chart.py times.json docs/performance.svg"""

import json
import sys
from html import escape
from pathlib import Path

from engines import ENGINES, OURS

COLOURS = dict(zip(ENGINES, ["#d1495b", "#b8bcc2", "#8d99ae", "#5fa8d3", "#1b6ca8"], strict=True))
LEFT, LONGEST, BAR, GAP, TOP = 90, 560, 13, 14, 56


def text(x, y, words, anchor="start"):
    return f'<text x="{x:.0f}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'


def bar(x, y, width, engine):
    return f'<rect x="{x}" y="{y}" width="{width:.0f}" height="{BAR - 2}" fill="{COLOURS[engine]}"/>'


def chart(table):
    slowest = max(ms / times[OURS] for times in table.values() for ms in times.values())
    parts, x, y = [text(LEFT, 18, "Time for one run, relative to Oarlock's. Shorter is faster.")], LEFT, TOP
    for engine in ENGINES:
        parts += bar(x, 30, BAR, engine), text(x + BAR + 4, 40, engine)
        x += 32 + 6 * len(engine)
    for workload, times in table.items():
        parts.append(text(LEFT - 8, y + len(times) * BAR // 2, workload, "end"))
        for engine, ms in times.items():
            width = LONGEST * ms / times[OURS] / slowest
            parts += bar(LEFT, y, width, engine), text(LEFT + width + 5, y + 10, f"{ms:.3g} ms")
            y += BAR
        y += GAP
    size = f'width="{LEFT + LONGEST + 70}" height="{y}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="11">'
    return "\n".join([head, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])


if __name__ == "__main__":
    Path(sys.argv[2]).write_text(chart(json.loads(Path(sys.argv[1]).read_text())))
