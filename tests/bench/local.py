"""One large tensor on a local disk."""

import contextlib
import os
import re
import shutil
import time
from functools import partial
from pathlib import Path

from tests.bench.rig import (
    GIB,
    best_of,
    cache_files,
    hurray_mount,
    hurray_server,
    mounted_by,
    speed,
    squash,
    warm_memory,
    warm_speed,
    work_on,
    write_tensor,
)
from tests.support import wire
from tests.support.harness import MIB, evict, hurray, noise, run

PEERS = ["squashfuse_ll", "ratarmount", "bindfs"]
COLD = {
    "cold read": ("read", 1),
    "cold mmap": ("mmap", 1),
    "cold read, 8 readers": ("read", 8),
    "cold mmap, 8 readers": ("mmap", 8),
}
WARM = {"warm read": "read", "warm mmap": "mmap", "warm random 4 KiB": "random"}


def measure(opened, source, name, crc):
    results = {}
    for work, how in COLD.items():
        with opened() as folder:
            evict(source)
            warm_memory()
            results[work] = speed(folder / name, crc, *how)
    with opened() as folder:
        work_on(source)
        warm_memory()
        results["first read of a cached source"] = speed(folder / name, crc)
        evict(source)
        for work, how in WARM.items():
            work_on(folder / name)
            results[work] = warm_speed(folder / name, crc, how)
    return results


def reads(rig):
    os.mkdir("plain")
    data = write_tensor("plain/t.bin", None)
    write_tensor("container", wire.container_pieces)
    write_tensor("stream", wire.stream_pieces)
    squash("plain", "image")
    run("tar", "-cf", "archive.tar", "-C", "plain", "t.bin")
    subjects = {
        "file": (partial(contextlib.nullcontext, data.parent), data, "t.bin"),
        "container": (partial(hurray_mount, "container"), "container", "t.bin"),
        "stream": (partial(hurray_mount, "stream"), "stream", "000000.bin"),
        "no privilege": (partial(hurray_mount, "container", as_user=True), "container", "t.bin"),
        "squashfuse_ll": (partial(mounted_by, "squashfuse_ll", "image", "mnt"), "image", "t.bin"),
        "ratarmount": (
            partial(mounted_by, "ratarmount", "archive.tar", "mnt"),
            "archive.tar",
            "t.bin",
        ),
        "bindfs": (partial(mounted_by, "bindfs", "-r", "plain", "mnt"), data, "t.bin"),
    }
    crc = work_on(data)[1]
    evict("image", "archive.tar")
    runs = rig.interleave(
        {name: partial(measure, *subject, crc) for name, subject in subjects.items()}
    )
    for work in runs["file"][0]:
        got = {name: [results[work] for results in runs[name]] for name in runs}
        for form, share in ("container", 0.9), ("stream", 0.75):
            if work in COLD or work in WARM:
                rig.add(
                    f"{work}, {form}",
                    got[form],
                    "the file",
                    got["file"],
                    "GB/s",
                    share if work in COLD else 0.95,
                )
            if work not in WARM:
                lead = 1.5 if form == "stream" and work in COLD else 2
                rig.add(f"{work}, {form}", got[form], *best_of(got, PEERS), "GB/s", lead)
        if work in COLD or work in WARM:
            rig.add(
                f"{work}, no privilege",
                got["no privilege"],
                *best_of(got, PEERS),
                "GB/s",
                1.25 if work in COLD else 1,
            )


def rereads(rig):
    """Each file is read once through the daemon, and stays open while it is read again."""

    def again(opened, name, crc=None):
        with opened() as folder, open(folder / name, "rb"):
            first = work_on(folder / name)[1]
            assert crc in (first, None)
            os.sync()  # A disk cache would still be writing.
            return {how: warm_speed(folder / name, first, how) for how in ("read", "mmap")}

    def file():
        evict(data)
        return again(partial(contextlib.nullcontext, Path()), data, crc)

    def remote():
        shutil.rmtree("cache", ignore_errors=True)
        return again(partial(hurray_mount, server.url), "t.bin", crc)

    data = write_tensor("data", None)
    crc = work_on(data)[1]
    hurray("pack", write_tensor("container", wire.container_pieces), "--zstd=1", "-o", "packed")
    halves = wire.Tensor("bfloat16", [GIB // 4], [noise(GIB // 2).tobytes()], name="t")
    Path("halves").write_bytes(wire.container([halves]))
    with hurray_server("container") as server:
        runs = rig.interleave(
            {
                "file": file,
                "Level 3": remote,
                "zstd": partial(again, partial(hurray_mount, "packed"), "t.bin", crc),
                "computed": partial(again, partial(hurray_mount, "halves"), ".views/npy/t.npy"),
            }
        )
    for how in "read", "mmap":
        got = {name: [results[how] for results in runs[name]] for name in runs}
        for name in "Level 3", "zstd", "computed":
            work = f"second {how} while open, {name}"
            rig.add(work, got[name], "a cached file", got["file"], "GB/s", 0.95)


def counter(path, name):
    return int(re.search(rf"^{name}:? +(\d+)", Path(path).read_text(), re.MULTILINE)[1]) * 1024


def touches(rig):
    def disk_reads(path, source):
        evict(source)
        before = counter("/proc/vmstat", "pgpgin")
        crcs.add(work_on(path, "touch")[1])
        time.sleep(0.2)  # For the readahead to finish.
        return (counter("/proc/vmstat", "pgpgin") - before) / MIB

    def through(source, name):
        with hurray_mount(source) as mount:
            return disk_reads(mount / name, source)

    crcs = set()
    subjects = {"file": partial(disk_reads, write_tensor("data", None), "data")}
    subjects["container"] = partial(
        through, write_tensor("container", wire.container_pieces), "t.bin"
    )
    subjects["stream"] = partial(through, write_tensor("stream", wire.stream_pieces), "000000.bin")
    got = rig.interleave(subjects)
    assert len(crcs) == 1
    for form in "container", "stream":
        rig.add(
            f"disk reads for a page in every 64 MiB, {form}",
            got[form],
            "the file",
            got["file"],
            "MiB",
            2,
            True,
        )


def resident(*paths):
    """The bytes of these files that are in the page cache."""
    return sum(map(int, run("fincore", "-bno", "RES", *paths).stdout.split()))


def page_cache(rig):
    """A mount caches what is read once by itself. What counts is how much is cached beside that."""
    block, size = noise(64 * MIB), 8 * GIB

    def note(path, mount, name, others):
        sums.add(run("cksum", mount / name).stdout.split()[0])
        assert len(sums) == 1
        time.sleep(4 * (path == "remote"))  # A cache drops its own pages once it has synced them.
        cached = (size + resident(*others())) / GIB
        rig.add(
            f"page cache after reading 8 GiB, {path}",
            [cached],
            "the data",
            [size / GIB],
            "GiB",
            1.1,
            True,
        )

    sums = set()
    for form, pieces, name in (
        ("stream", wire.stream_pieces, "000000.bin"),
        ("container", wire.container_pieces, "t.bin"),
    ):
        source = write_tensor("source", pieces, size, lambda _: block)
        for io in ["relay"] if form == "stream" else ["extents", "direct", "splice"]:
            evict(source)
            with hurray_mount(source, f"io={io}") as mount:
                note(f"{io}, {form}", mount, name, lambda: ["source"])
    with hurray_server("source") as server, hurray_mount(server.url) as mount:
        note("remote", mount, "t.bin", cache_files)
    shutil.rmtree("cache")
    hurray("pack", "source", "--zstd=1", "-o", "packed")
    evict("packed")
    with hurray_mount("packed") as mount:
        note("zstd", mount, "t.bin", lambda: ["packed"])
