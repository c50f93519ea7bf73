"""A server with very many files, and a hand-off from one process to another."""

import os
import statistics
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from tests.bench.rig import hurray_mount, hurray_server, timed, warm_memory
from tests.support import wire
from tests.support.harness import BUILD, MIB, hurray, memory_of, noise, run, wait_until

COUNT, CLIENTS = 100_000, 24


def fill(folder, count):
    for number in range(count):
        tensor = wire.Tensor("uint8", [256], [number.to_bytes(4, "little") * 64], name="t")
        Path(f"{folder}/{number}.hry").write_bytes(wire.container([tensor], crc=False))


def list_whole(url, count):
    assert hurray("ls", url, "--cache-dir", "cache").splitlines()[-1].startswith(b"%d " % count)


def listing(rig):
    """The files come after the server has started, so that its first listing has to open them."""
    for count in COUNT // 10, COUNT:
        os.mkdir(f"{count}")
        fill(f"{count}", count)

    def served(count, work):
        os.mkdir("served")
        with hurray_server("served") as server:
            wait_until(lambda: hurray("ls", server.url, "--cache-dir", "cache"))
            os.rename(f"{count}", "served/files")
            try:
                return work(server, count)
            finally:
                os.rename("served/files", f"{count}")
                os.rmdir("served")

    def twice(server, count):
        return [timed(list_whole, server.url, count) for _ in range(2)]

    def crowd(server, count):
        with ThreadPoolExecutor(CLIENTS) as pool:
            list(pool.map(list_whole, [server.url] * CLIENTS, [count] * CLIENTS))
        return memory_of(server.pid, "VmHWM") / MIB

    got = rig.interleave({count: partial(served, count, twice) for count in (COUNT, COUNT // 10)})
    for i, which in enumerate(["first", "second"]):
        many, few = ([both[i] for both in runs] for runs in got.values())
        rig.add(f"{which} listing of 100,000 served files", many, "10,000", few, "s", 12, True)
    peaks = rig.interleave({"ours": partial(served, COUNT, crowd)})["ours"]
    rig.add(
        "the server's peak memory, 24 such listings at once",
        peaks,
        "the allowance",
        [256],
        "MiB",
        1,
        True,
    )


def handoff(rig):
    item = wire.dense(noise(4 * MIB))
    Path("item").write_bytes(wire.stream([item]))

    def through(way, source, place):
        warm_memory()
        times = run(BUILD / "tests/bench-handoff", way, "item", str(4 * MIB), source, place).stdout
        return statistics.median(map(float, times.split())) * 1000

    def ours(options):
        os.mkfifo("fifo")
        with hurray_mount("fifo", options) as mount:
            milliseconds = through("mount", "fifo", mount.path)
        os.unlink("fifo")
        return milliseconds

    os.mkdir("shared")
    got = rig.interleave(
        {
            "with keep": partial(ours, "keep=32M"),
            "without keep": partial(ours, ""),
            "folder": partial(through, "folder", ".", "shared"),
        }
    )
    for name in list(got)[:-1]:
        rig.add(
            f"hand-off of 4 MiB, {name}", got[name], "a shared folder", got["folder"], "ms", 2, True
        )
