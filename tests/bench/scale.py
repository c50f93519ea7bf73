"""Many tensors, and enormous ones."""

import subprocess
from functools import partial
from pathlib import Path

import numpy as np

from tests.bench.rig import GIB, evict, hurray_mount, mounted_by, squash, timed, work_on
from tests.support import wire
from tests.support.harness import hurray, memory_of, run

COUNT = 100_000


def content(number):
    return number.to_bytes(4, "little") * 64


def many(rig):
    """The peers get the same 200,000 files: each tensor's data and its sidecar."""
    names = [f"t{number:06d}" for number in range(COUNT)]
    tensors = [wire.Tensor("uint8", [256], [content(i)], name=name) for i, name in enumerate(names)]
    wire.write_sparse("container", wire.container_pieces(tensors, crc=False))
    sidecars = hurray("ls", "container", "--json").splitlines()
    Path("files").mkdir()
    for tensor, sidecar in zip(tensors, sidecars, strict=True):
        Path(f"files/{tensor.name}.bin").write_bytes(tensor.buffers[0])
        Path(f"files/{tensor.name}.json").write_bytes(sidecar)
    listed = "".join(f"{name}.bin\n" for name in names).encode()
    run("tar", "-cf", "data.tar", "-C", "files", "-T", "-", input=listed)
    squash("files", "image")

    def our_mount():
        work_on("container")
        with hurray_mount("container") as mount:
            return mount.seconds

    def first_ratarmount():
        work_on("data.tar")
        mounting = mounted_by("ratarmount", "--recreate-index", "data.tar", "mnt")
        seconds = timed(mounting.__enter__)
        mounting.__exit__(None, None, None)
        return seconds

    got = rig.interleave({"ours": our_mount, "peer": first_ratarmount})
    rig.add("mounting 100,000 tensors", got["ours"], "ratarmount", got["peer"], "s", 0.05, True)

    def browse(opened, source):
        work_on(source)
        with opened():
            listing = timed(
                subprocess.run, ["ls", "-lR", "mnt"], stdout=subprocess.DEVNULL, check=True
            )
        with opened():
            seconds, crc = work_on(
                "-", input="".join(f"mnt/{name}.bin\0" for name in names).encode()
            )
        crcs.add(crc)
        return listing, seconds

    crcs, squashfuse = set(), partial(mounted_by, "squashfuse_ll", "image", "mnt")
    got = rig.interleave(
        {
            "ours": partial(browse, partial(hurray_mount, "container"), "container"),
            "peer": partial(browse, squashfuse, "image"),
        }
    )
    assert len(crcs) == 1
    for i, work in enumerate(["ls -lR", "open, read and close"]):
        ours, peer = ([both[i] for both in got[name]] for name in got)
        rig.add(f"{work} of 100,000 tensors", ours, "squashfuse_ll", peer, "s", 1, True)


def directory(rig):
    Path("sources").mkdir()
    for number in range(COUNT // 10):
        tensor = wire.Tensor("uint8", [256], [content(number)], name="t")
        container = wire.container([tensor], crc=False)
        other = wire.safetensors([("t", "U8", [256], content(number))])
        name = f"sources/{number}.{'safetensors' if number % 2 else 'hry'}"
        Path(name).write_bytes(other if number % 2 else container)

    def listing(folder):
        return timed(subprocess.run, ["ls", "-l", folder], stdout=subprocess.DEVNULL, check=True)

    def ours():
        with hurray_mount("sources") as mount:
            seconds = mount.seconds + listing(mount.path)
            assert len(mount.names()) == COUNT // 10
            assert (mount / "77.safetensors/t.bin").read_bytes() == content(77)
        return seconds

    got = rig.interleave({"ours": ours, "ls": partial(listing, "sources")})
    rig.add("mounting and listing 10,000 sources", got["ours"], "ls -l", got["ls"], "s", 5, True)


def mount_cost(source, last_file, wanted):
    with hurray_mount(source) as mount:
        with open(mount / last_file, "rb") as file:
            assert file.read(len(wanted)) == wanted
        return mount.seconds, memory_of(mount.pid)


def growth(rig):
    def tensors(count, shards):
        for number in np.random.default_rng(0).permutation(count).tolist():
            yield wire.Tensor(
                "uint8", [1, 4], [b"data"], shard=([count, 4], [number, 0]) if shards else None
            )

    for form, shards in ("flat", False), ("as one shuffled partition", True):
        subjects = {}
        for count in COUNT, 10 * COUNT:
            head = [wire.composite("partition", [], "uint8", [count, 4], count=count)] * shards
            with open(f"stream{count}", "wb") as file:
                file.write(wire.stream(head) + wire.stream(tensors(count, shards)))
            subjects[count] = partial(
                mount_cost, file.name, "000000/" * shards + f"{count - 1:06d}.bin", b"data"
            )
        few, most = (list(zip(*runs, strict=True)) for runs in rig.interleave(subjects).values())
        rig.add(f"mounting 1,000,000 tensors, {form}", most[0], "100,000", few[0], "s", 12, True)
        each = [(large - small) / (9 * COUNT) for large, small in zip(most[1], few[1], strict=True)]
        rig.add(f"memory for each tensor, {form}", each, "the allowance", [256], "B", 1, True)


def terabyte(rig):
    def cold_mount(source):
        evict(source)
        return mount_cost(source, "t999.bin", bytes(4096))

    subjects = {}
    for name, size in ("large", GIB), ("small", GIB // 1000):
        tensors = [wire.Tensor("uint8", [size], [size], name=f"t{i}") for i in range(1000)]
        subjects[name] = partial(
            cold_mount, wire.write_sparse(name, wire.container_pieces(tensors))
        )
    large, small = (list(zip(*runs, strict=True)) for runs in rig.interleave(subjects).values())
    rig.add("mounting 1 TB in 1,000 tensors", large[0], "1 GB", small[0], "s", 2, True)
    rig.add(
        "memory for 1 TB in 1,000 tensors",
        [b / 1e6 for b in large[1]],
        "1 GB",
        [b / 1e6 for b in small[1]],
        "MB",
        2,
        True,
    )
