"""Puts results into docs/performance.md, as a table and a chart."""

import math
import os
import platform
import re
import statistics
from html import escape
from pathlib import Path

from tests.support.harness import ROOT


def figure(samples):
    spread = f" ({min(samples):.3g}-{max(samples):.3g})" if len(samples) > 1 else ""
    return f"{statistics.median(samples):.3g}{spread}"


def table(rows):
    yield "| Work | Unit | Ours | Against | Theirs | Ratio | Target |"
    yield "|---|---|---|---|---|---|---|"
    for row in rows:
        target = f"{'≤' if row.lower_is_better else '≥'} {row.target}" if row.target else ""
        cells = [
            row.work,
            row.unit,
            figure(row.ours),
            row.against,
            figure(row.theirs),
            f"{row.ratio:.2f}",
        ]
        yield f"| {' | '.join(cells)} | {target}{'' if row.met else ' **missed**'} |"


def chart(rows):
    """Speed against each rival, on a log scale. A tick marks the target."""

    def x(ratio):
        return round(620 + 55 * max(-2, min(5, math.log2(ratio))))

    rows = [
        row
        for row in rows
        if row.unit in ("GB/s", "s") and row.against not in ("100,000", "1 GB", "none")
    ]
    height = 50 + 16 * len(rows)
    yield f'<svg xmlns="http://www.w3.org/2000/svg" width="950" height="{height}"'
    yield ' font-family="sans-serif" font-size="11">'
    yield '<rect width="100%" height="100%" fill="white"/>'
    yield '<text x="490" y="16" text-anchor="end" font-weight="bold">'
    yield "Times as fast. Black tick: target. Orange: missed.</text>"
    for ratio in 0.25, 0.5, 1, 2, 4, 8, 16, 32:
        yield f'<path d="M{x(ratio)} 22V{height - 10}" stroke="#ccc"/>'
        yield f'<text x="{x(ratio)}" y="16" text-anchor="middle">{ratio}x</text>'
    for number, row in enumerate(rows):
        y, power = 36 + 16 * number, -1 if row.lower_is_better else 1
        ratio, colour = row.ratio**power, "#2a7ab0" if row.met else "#e08020"
        yield f'<text x="490" y="{y + 4}" text-anchor="end">'
        yield f"{escape(row.work)} vs {escape(row.against)}</text>"
        yield f'<path d="M{x(1)} {y}H{x(ratio)}" stroke="{colour}" stroke-width="10"/>'
        yield f'<text x="910" y="{y + 4}" fill="{colour}">{ratio:.2f}</text>'
        if row.target:
            yield f'<path d="M{x(row.target**power)} {y - 7}v14" stroke="black"/>'
    yield "</svg>"


def publish(rows, runs):
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE") / 2**30
    kernel = ".".join(platform.release().split(".")[:2])
    machine = f"{os.cpu_count()} cores ({processor[1] if processor else platform.machine()}), "
    machine += f"{memory:.0f} GiB, Linux {kernel}"
    results = "\n".join([f"{machine}. Median of {runs} runs (lowest-highest).", "", *table(rows)])
    page = ROOT / "docs/performance.md"
    page.write_text(
        re.sub(r"(?s)(?<=<!-- results -->\n).*(?=<!-- end -->)", results + "\n\n", page.read_text())
    )
    (ROOT / "docs/performance.svg").write_text("\n".join(chart(rows)) + "\n")
