"""What every benchmark uses: mounts, timers, and interleaved runs."""

import contextlib
import os
import statistics
import subprocess
import time
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from tests.support import wire
from tests.support.harness import (
    BUILD,
    HURRAY,
    MIB,
    MOUNT,
    Mount,
    evict,
    is_listening,
    is_mounted,
    noise,
    reserve_port,
    run,
    wait_until,
)

GIB = 1 << 30


@dataclass
class Row:
    """One comparison. `ratio` is ours / theirs, each the median of its runs."""

    work: str
    ours: list
    against: str
    theirs: list
    unit: str
    target: float | None = None
    lower_is_better: bool = False

    @property
    def ratio(self):
        return statistics.median(self.ours) / statistics.median(self.theirs)

    @property
    def met(self):
        ratio = round(self.ratio, 2)
        return self.target is None or (
            ratio <= self.target if self.lower_is_better else ratio >= self.target
        )


@dataclass
class Rig:
    runs: int
    rows: list = field(default_factory=list)

    def interleave(self, subjects):
        """Each subject gives a number, or a dict of them. The order rotates from run to run."""
        samples, names = {name: [] for name in subjects}, list(subjects)
        for turn in range(self.runs):
            for name in names[turn % len(names) :] + names[: turn % len(names)]:
                samples[name].append(subjects[name]())
        return samples

    def add(self, *fields, **more):
        self.rows.append(row := Row(*fields, **more))
        figures = [f"{statistics.median(side):.3g}" for side in (row.ours, row.theirs)]
        verdict = "" if row.met else f" MISSED {row.target}"
        print(
            f"{row.work}: {figures[0]} / {figures[1]} {row.unit} ({row.against})",
            f"= {row.ratio:.2f}{verdict}",
            flush=True,
        )


def best_of(samples, names):
    name = max(names, key=lambda name: statistics.median(samples[name]))
    return f"best peer: {name}", samples[name]


def warm_memory():
    """A virtual machine may hand free memory back to its host, and then pays to touch it again.
    That would swamp a first read, whoever serves it; so touch and free some just before: more
    than the 2 GiB that a remote read fills, with its cache."""
    np.ones(3 * GIB, np.uint8)


def timed(function, *arguments, **keywords):
    start = time.perf_counter()
    function(*arguments, **keywords)
    return time.perf_counter() - start


def work_on(path, work="read", threads=1, **keywords):
    """Gives the seconds, and the CRC of what was there."""
    seconds, crc = run(
        BUILD / "tests/bench-reader", work, str(threads), path, **keywords
    ).stdout.split()
    return float(seconds), crc


def speed(path, crc, work="read", threads=1):
    """In GB/s."""
    seconds, got = work_on(path, work, threads)
    assert got == crc, f"{path} has wrong bytes"
    return (100_000 * 4096 if work == "random" else os.path.getsize(path)) / seconds / 1e9


def warm_speed(path, crc, work):
    """One pass over cached data is too short to judge by."""
    return statistics.median(speed(path, crc, work) for _ in range(3))


def write_tensor(path, pieces, size=GIB, piece=lambda number: noise(64 * MIB, number)):
    """One uint8 tensor named t. `pieces` is one of wire's generators, or None for the bare data."""
    with open(path, "wb") as file:
        for part in pieces([wire.Tensor("uint8", [size], [size], name="t")]) if pieces else [size]:
            for data in map(piece, range(size // (64 * MIB))) if part == size else [bytes(part)]:
                file.write(data)
    evict(path)
    return Path(path)


@contextlib.contextmanager
def mounted_by(*command):
    """Runs a command that mounts on ./mnt."""
    point = Path("mnt").absolute()
    point.mkdir(exist_ok=True)
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        wait_until(lambda: is_mounted(point))
        yield point
    finally:
        run("fusermount3", "-uz", point)
        time.sleep(0.2)  # For the daemon to go.


@contextlib.contextmanager
def hurray_mount(source, options="", as_user=False):
    """`as_user` gives what a user gets: the direct path, and the kernel's default readahead."""
    mount = Mount(Path("mnt").absolute())
    mount.path.mkdir(exist_ok=True)
    options += ",cache_dir=cache" + ",io=direct,readahead=128K" * as_user
    mount.seconds = timed(run, MOUNT, source, mount.path, "-o", options)
    try:
        yield mount.attach()
    finally:
        mount.unmount()


@contextlib.contextmanager
def hurray_server(*arguments):
    """Yields the process, with its `port` and `url`."""
    with reserve_port() as holder:
        port = holder.getsockname()[1]
        command = [HURRAY, "serve", *arguments, "--listen", f"hurray://127.0.0.1:{port}"]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server:
            try:
                wait_until(lambda: is_listening(port))
                server.port, server.url = port, command[-1]
                yield server
            finally:
                server.terminate()


def cache_files():
    """All that hurray_mount() has cached."""
    return [path for path in Path("cache").rglob("*") if path.is_file()]


def squash(folder, image):
    run("mksquashfs", folder, image, *"-quiet -no-duplicates -noI -noD -noF -b 1M".split())
