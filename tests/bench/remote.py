"""Level 3 and S3, on loopback."""

import contextlib
import hashlib
import os
import shutil
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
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
    timed,
    warm_memory,
    warm_speed,
    work_on,
    write_tensor,
)
from tests.support import servers, wire
from tests.support.harness import HURRAY, MIB, evict, memory_of, noise, read_at, run
from tests.support.proxy import Proxy


def write_sources():
    """The same tensor as `data` and as `container`. Gives its CRC."""
    write_tensor("container", wire.container_pieces)
    return work_on(write_tensor("data", None))[1]


def clear():
    shutil.rmtree("cache", ignore_errors=True)
    Path("copy").unlink(missing_ok=True)
    os.sync()


def tcp_copy(source):
    """sendfile at one end; recv and write at the other."""

    def send():
        with listener.accept()[0] as link, open(source, "rb") as file:
            link.sendfile(file)

    def receive():
        buffer = memoryview(bytearray(MIB))
        with (
            socket.create_connection(listener.getsockname()) as link,
            open("copy", "wb", 0) as file,
        ):
            while size := link.recv_into(buffer):
                file.write(buffer[:size])

    clear()
    work_on(source)
    warm_memory()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=send).start()
        return GIB / timed(receive) / 1e9


def cold_read(opened, name, crc, source=None, work="read"):
    clear()
    if source:
        work_on(source)  # The server's side is warm, for everyone.
    with opened() as folder:
        warm_memory()
        return speed(folder / name, crc, work)


def cold_level3(url, crc, work="read"):
    return cold_read(partial(hurray_mount, url), "t.bin", crc, "container", work)


def level3(rig):
    crc, here = write_sources(), Path.cwd()
    Path("ssh").write_text("#!/bin/sh\nexec /usr/lib/openssh/sftp-server\n")
    Path("ssh").chmod(0o755)
    sshfs = partial(mounted_by, "sshfs", f"localhost:{here}", "mnt", f"-ossh_command={here}/ssh")
    with hurray_server("container") as server:
        for work in "read", "mmap":
            got = rig.interleave(
                {
                    "ours": partial(cold_level3, server.url, crc, work),
                    "a TCP copy": partial(tcp_copy, "data"),
                    "sshfs without ssh": partial(cold_read, sshfs, "data", crc, "data", work),
                }
            )
            for peer, target in ("a TCP copy", 0.9), ("sshfs without ssh", 2):
                rig.add(f"cold {work} over Level 3", got["ours"], peer, got[peer], "GB/s", target)


def rdma(rig):
    """Both providers are software. Loading libfabric is part of `get`, but not of a read."""

    def read(provider):
        clear()
        work_on("container")
        options = f"rdma={provider}" if provider else ""
        with hurray_mount(server[provider].url, options) as mount:
            warm_memory()
            result = speed(mount / "t.bin", crc)
            assert (mount.status()["connection"]["rdma_bytes"] >= GIB) == bool(provider)
            return result

    def get(provider):
        command = HURRAY, "get", server[provider].url, "t", "-o", "copy", *flags[provider]
        clear()
        warm_memory()
        return GIB / timed(run, *command) / 1e9

    crc = write_sources()
    flags = {None: [], "tcp": ["--rdma", "tcp"], "shm": ["--rdma", "shm"]}
    with contextlib.ExitStack() as stack:
        server = {p: stack.enter_context(hurray_server("container", *flags[p])) for p in flags}
        for work, measure in ("cold read over RDMA", read), ("get over RDMA", get):
            got = rig.interleave({provider: partial(measure, provider) for provider in flags})
            for provider in "tcp", "shm":
                rig.add(f"{work}, {provider}", got[provider], "plain TCP", got[None], "GB/s")


def latency(rig):
    """The target is against the same proxy without a delay, so that only the delay counts."""
    crc = write_sources()
    with (
        hurray_server("container") as server,
        Proxy(server.port, delay=0.02) as far,
        Proxy(server.port) as near,
    ):
        urls = {"far": far.url, "none": near.url, "none, and no proxy": server.url}
        for work in "read", "mmap":
            got = rig.interleave(
                {name: partial(cold_level3, url, crc, work) for name, url in urls.items()}
            )
            title = f"cold {work} with 20 ms of round trip"
            for peer, target in ("none", 0.8), ("none, and no proxy", None):
                rig.add(title, got["far"], peer, got[peer], "GB/s", target)


def cached(rig):
    """Mounts whose disk cache an earlier mount has filled."""

    def cold(path, files):
        evict(*files)
        warm_memory()
        return speed(path, crc)

    def warm(path):
        work_on(path)
        return warm_speed(path, crc, "read")

    def remount():
        with hurray_mount(proxy.url) as mount:
            return cold(mount / "t.bin", cache_files())

    crc = write_sources()
    with hurray_server("container") as server, Proxy(server.port) as proxy:
        cold_level3(proxy.url, crc)
        filled = proxy.bytes
        got = rig.interleave({"ours": remount, "file": partial(cold, "data", ["data"])})
        work = "cold read of a full cache, remounted"
        rig.add(work, got["ours"], "a local file", got["file"], "GB/s", 0.75)
        with hurray_mount(proxy.url) as mount:
            got = rig.interleave(
                {"ours": partial(warm, mount / "t.bin"), "file": partial(warm, "data")}
            )
        rig.add("cached read over Level 3", got["ours"], "a local file", got["file"], "GB/s", 0.9)
        assert proxy.bytes - filled < MIB, "the cache was not full"


def traffic(rig):
    write_sources()
    middle = GIB // 2 + 5, 4096
    with (
        hurray_server("container") as server,
        Proxy(server.port) as proxy,
        hurray_mount(proxy.url) as mount,
    ):
        assert read_at(mount / "t.bin", *middle) == read_at("data", *middle)
    moved = [proxy.bytes / MIB]
    rig.add("moved to read 4 KiB over Level 3", moved, "the allowance", [4], "MiB", 1, True)


def crowd(rig):
    """Each reader has a remote file of its own, and all start at once."""
    count, digests = 64, []
    start = threading.Barrier(count)

    def digest_of(path):
        start.wait()
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha1").digest()

    def peak():
        clear()
        with hurray_mount(server.url) as mount, ThreadPoolExecutor(count) as pool:
            paths = [mount / f"{number}.hry/t.bin" for number in range(count)]
            assert list(pool.map(digest_of, paths)) == digests
            return memory_of(mount.pid, "VmHWM") / MIB

    os.mkdir("served")
    for number in range(count):
        data = noise(32 * MIB, number)
        digests.append(hashlib.sha1(data.data).digest())
        Path(f"served/{number}.hry").write_bytes(wire.container([wire.dense(data, "t")]))
    with hurray_server("served") as server:
        peaks = [peak() for _ in range(rig.runs)]
    work = f"peak memory, {count} readers of {count} remote files"
    rig.add(work, peaks, "the allowance", [256], "MiB", 1, True)


def s3(rig):
    crc = write_sources()
    with servers.s3(Path("s3").absolute()) as endpoint:
        for name in "data", "container":
            servers.s3_put(endpoint, f"models/{name}", name)
        os.environ |= servers.S3_KEYS | {"AWS_ENDPOINT_URL": endpoint}
        os.environ.pop("AWS_CA_BUNDLE", None)
        keys = "--s3-access-key-id={} --s3-secret-access-key={}".format(
            *servers.S3_KEYS.values()
        ).split()
        rclone = [
            "rclone",
            "mount",
            ":s3:models",
            "mnt",
            "--daemon",
            "--s3-provider=Other",
            f"--s3-endpoint={endpoint}",
            *keys,
        ]
        s3fs = ["s3fs", "models", "mnt", "-o", f"url={endpoint},use_path_request_style"]
        got = rig.interleave(
            {
                "ours": partial(
                    cold_read, partial(hurray_mount, "s3://models/container"), "t.bin", crc
                ),
                "rclone mount": partial(cold_read, partial(mounted_by, *rclone), "data", crc),
                "s3fs": partial(cold_read, partial(mounted_by, *s3fs), "data", crc),
            }
        )
    rig.add("cold read from S3", got["ours"], *best_of(got, ["rclone mount", "s3fs"]), "GB/s", 1.3)
