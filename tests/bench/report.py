"""Puts results into docs/performance.md, as a summary with its chart, and full tables.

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
SUMMARY = re.compile(r"(?s)(?<=<!-- summary -->\n).*(?=<!-- end of summary -->)")

# What the summary calls each line, its work, and the start of its rival's name.
HEADLINES = [
    ("Read a container, cold", "cold read, container", "the file"),
    ("Map a container, warm", "warm mmap, container", "the file"),
    ("Read a container, cold", "cold read, container", "best peer"),
    ("Read a stream with 8 threads, cold", "cold read, 8 readers, stream", "the file"),
    ("Map without privilege, cold", "cold mmap, no privilege", "best peer"),
    ("Load GPT-2 in place, cold", "loading gpt2 in place, cold", "its folder"),
    ("Load GPT-2 packed, cold", "loading gpt2 packed, cold", "its folder"),
    ("Read 100,000 small tensors", "open, read and close of 100,000 tensors", "squashfuse"),
    ("Read from a server, cold", "cold read over Level 3", "sshfs"),
    ("Read from S3, cold", "cold read from S3", "best peer"),
    ("Load 30 shards from the Hub", "mount and load 30 shards", "snapshot_download"),
]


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


def median_of(cell):
    return float(cell.split()[0])


def headlines(lines):
    """Yields a title, the line, and how many times as fast as its rival we are."""
    for title, work, against in HEADLINES:
        (line,) = (x for x in lines if x.work.startswith(work) and x.against.startswith(against))
        rival, ratio = line.against.removeprefix("best peer: "), float(line.ratio)
        yield title, line._replace(against=rival), 1 / ratio if line.unit == "s" else ratio


def summary(lines):
    yield "| Work | hurrayfs | Against | Theirs | Times as fast |"
    yield "|---" * 5 + "|"
    for title, line, speed in headlines(lines):
        ours, theirs = (f"{median_of(cell):g} {line.unit}" for cell in (line.ours, line.theirs))
        yield f"| {title} | {ours} | {line.against} | {theirs} | {speed:.2f} |"


def chart(lines):
    """The summary, on a log scale."""

    def x(speed):
        return round(620 + 100 * max(-2, min(2, math.log2(speed))))

    height = 50 + 28 * len(HEADLINES)
    yield f'<svg xmlns="http://www.w3.org/2000/svg" width="880" height="{height}"'
    yield ' font-family="sans-serif" font-size="13">'
    yield '<rect width="100%" height="100%" fill="white"/>'
    yield '<text x="10" y="22" font-weight="bold">How many times as fast hurrayfs is</text>'
    for speed in 0.25, 0.5, 1, 2, 4:
        stroke = "black" if speed == 1 else "#ddd"
        yield f'<path d="M{x(speed)} 30V{height - 8}" stroke="{stroke}"/>'
        yield f'<text x="{x(speed)}" y="22" text-anchor="middle">{speed}x</text>'
    for number, (title, line, speed) in enumerate(headlines(lines)):
        y = 48 + 28 * number
        colour, gap, anchor = ("#2a7ab0", 6, "start") if speed >= 1 else ("#d07010", -6, "end")
        yield f'<text x="10" y="{y + 4}">{escape(title)}'
        yield f'<tspan fill="#666">against {escape(line.against)}</tspan></text>'
        yield f'<path d="M{x(1)} {y}H{x(speed)}" stroke="{colour}" stroke-width="16"/>'
        yield f'<text x="{x(speed) + gap}" y="{y + 4}" text-anchor="{anchor}">{speed:.2f}</text>'
    yield "</svg>"


def publish(part, rig, order):
    """Replaces the lines of one part. `order` names all parts; the lines of any other go."""
    page = PAGE.read_text()
    (published,) = RESULTS.findall(page)
    others = set(order) - {part}
    results = [(caption, line) for caption, line in read_tables(published) if line.part in others]
    results += [(caption_of(rig.runs), line_of(part, row)) for row in rig.rows]
    results.sort(key=lambda result: order.index(result[1].part))
    lines = [line for _, line in results]
    page = page.replace(published, "\n".join(tables(results)) + "\n")
    PAGE.write_text(SUMMARY.sub("\n".join(summary(lines)) + "\n", page))
    PAGE.with_suffix(".svg").write_text("\n".join(chart(lines)) + "\n")
