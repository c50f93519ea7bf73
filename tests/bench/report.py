"""Puts results into docs/performance.md, as tables and a chart.

The page is the only record: each line names its part, and stands under a caption that says how it
was measured. So one part can be published while the others stay as they are."""

import math
import os
import platform
import re
import statistics
from html import escape
from pathlib import Path
from typing import NamedTuple

from tests.support.harness import ROOT

PAGE = ROOT / "docs/performance.md"
RESULTS = re.compile(r"(?s)(?<=<!-- results -->\n).*(?=<!-- end -->)")


class Line(NamedTuple):
    """The cells of one line of a table."""

    part: str
    work: str
    unit: str
    ours: str
    against: str
    theirs: str
    ratio: str
    target: str


def figure(samples):
    spread = f" ({min(samples):.3g}-{max(samples):.3g})" if len(samples) > 1 else ""
    return f"{statistics.median(samples):.3g}{spread}"


def line_of(part, row):
    target = f"{'≤' if row.lower_is_better else '≥'} {row.target}" if row.target else ""
    verdict = target + ("" if row.met else " **missed**")
    ours, theirs = figure(row.ours), figure(row.theirs)
    return Line(part, row.work, row.unit, ours, row.against, theirs, f"{row.ratio:.2f}", verdict)


def caption_of(runs):
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE") / 2**30
    kernel = ".".join(platform.release().split(".")[:2])
    return (
        f"{os.cpu_count()} cores ({processor[1] if processor else platform.machine()}), "
        f"{memory:.0f} GiB, Linux {kernel}. Median of {runs} runs (lowest-highest)."
    )


def read_tables(text):
    """Yields each line with its caption."""
    blocks = text.strip().split("\n\n")
    for caption, table in zip(blocks[::2], blocks[1::2], strict=True):
        for line in table.splitlines()[2:]:
            yield caption, Line(*(cell.strip() for cell in line.split("|")[1:-1]))


def tables(results):
    """One for each caption."""
    for caption in dict.fromkeys(caption for caption, _ in results):
        yield f"{caption}\n"
        yield f"| {' | '.join(map(str.capitalize, Line._fields))} |"
        yield "|---" * len(Line._fields) + "|"
        yield from (f"| {' | '.join(line)} |" for under, line in results if under == caption)
        yield ""


def times_as_fast(line):
    if line.unit == "s":  # A small ratio has too few digits to invert.
        return float(line.theirs.split()[0]) / float(line.ours.split()[0])
    return float(line.ratio)


def chart(lines):
    """Speed against each rival, on a log scale. A tick marks the target."""

    def x(ratio):
        return round(620 + 55 * max(-2, min(5, math.log2(ratio))))

    lines = [
        line
        for line in lines
        if line.unit in ("GB/s", "s") and line.against not in ("10,000", "100,000", "1 GB")
    ]
    height = 50 + 16 * len(lines)
    yield f'<svg xmlns="http://www.w3.org/2000/svg" width="950" height="{height}"'
    yield ' font-family="sans-serif" font-size="11">'
    yield '<rect width="100%" height="100%" fill="white"/>'
    yield '<text x="490" y="16" text-anchor="end" font-weight="bold">'
    yield "Times as fast. Black tick: target. Orange: missed.</text>"
    for ratio in 0.25, 0.5, 1, 2, 4, 8, 16, 32:
        yield f'<path d="M{x(ratio)} 22V{height - 10}" stroke="#ccc"/>'
        yield f'<text x="{x(ratio)}" y="16" text-anchor="middle">{ratio}x</text>'
    for number, line in enumerate(lines):
        y, ratio = 36 + 16 * number, times_as_fast(line)
        colour = "#e08020" if "missed" in line.target else "#2a7ab0"
        yield f'<text x="490" y="{y + 4}" text-anchor="end">'
        yield f"{escape(line.work)} vs {escape(line.against)}</text>"
        yield f'<path d="M{x(1)} {y}H{x(ratio)}" stroke="{colour}" stroke-width="10"/>'
        yield f'<text x="910" y="{y + 4}" fill="{colour}">{ratio:.2f}</text>'
        if line.target:
            target = float(line.target.split()[1]) ** (-1 if line.unit == "s" else 1)
            yield f'<path d="M{x(target)} {y - 7}v14" stroke="black"/>'
    yield "</svg>"


def publish(part, rig, order):
    """Replaces the lines of one part. `order` names all parts; the lines of any other go."""
    page = PAGE.read_text()
    (published,) = RESULTS.findall(page)
    others = set(order) - {part}
    results = [(caption, line) for caption, line in read_tables(published) if line.part in others]
    results += [(caption_of(rig.runs), line_of(part, row)) for row in rig.rows]
    results.sort(key=lambda result: order.index(result[1].part))
    PAGE.write_text(page.replace(published, "\n".join(tables(results)) + "\n"))
    PAGE.with_suffix(".svg").write_text("\n".join(chart(line for _, line in results)) + "\n")
