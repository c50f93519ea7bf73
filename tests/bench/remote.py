"""Level 3 and S3, on loopback."""

import os
import shutil
import socket
import threading
from functools import partial
from pathlib import Path

from tests.bench.rig import (
    GIB,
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
from tests.support.harness import MIB, read_at
from tests.support.proxy import Proxy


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


def cold_read(opened, name, crc, source=None):
    clear()
    if source:
        work_on(source)  # The server's side is warm, for everyone.
    with opened() as folder:
        warm_memory()
        return speed(folder / name, crc)


def level3(rig):
    data, _ = write_tensor("data", None), write_tensor("container", wire.container_pieces)
    crc = work_on(data)[1]
    Path("ssh").write_text("#!/bin/sh\nexec /usr/lib/openssh/sftp-server\n")
    Path("ssh").chmod(0o755)
    sshfs = partial(
        mounted_by, "sshfs", f"localhost:{Path.cwd()}", "mnt", "-o", f"ssh_command={Path.cwd()}/ssh"
    )
    with hurray_server("container") as port, Proxy(port, delay=0.02) as far, Proxy(port) as counted:
        near = partial(hurray_mount, f"hurray://127.0.0.1:{port}")
        subjects = {"far": partial(hurray_mount, far.url), "near": near}
        subjects = {
            name: partial(cold_read, opened, "t.bin", crc, "container")
            for name, opened in subjects.items()
        }
        got = rig.interleave(
            subjects
            | {
                "copy": partial(tcp_copy, data),
                "sshfs": partial(cold_read, sshfs, "data", crc, data),
            }
        )
        rig.add("cold read over Level 3", got["near"], "a TCP copy", got["copy"], "GB/s", 0.7)
        rig.add("cold read over Level 3", got["near"], "sshfs without ssh", got["sshfs"], "GB/s")
        rig.add("the same, with 20 ms of round trip", got["far"], "none", got["near"], "GB/s")

        def warm(path):
            work_on(path)
            return warm_speed(path, crc, "read")

        cold_read(near, "t.bin", crc)
        with near() as mount:
            got = rig.interleave(
                {"cached": partial(warm, mount / "t.bin"), "file": partial(warm, data)}
            )
        rig.add("cached read over Level 3", got["cached"], "a local file", got["file"], "GB/s", 0.9)
        clear()
        with hurray_mount(counted.url) as mount:
            assert read_at(mount / "t.bin", GIB // 2 + 5, 4096) == read_at(data, GIB // 2 + 5, 4096)
        rig.add(
            "moved to read 4 KiB over Level 3",
            [counted.bytes / MIB],
            "the allowance",
            [4],
            "MiB",
            1,
            True,
        )


def s3(rig):
    crc = work_on(write_tensor("data", None))[1]
    write_tensor("container", wire.container_pieces)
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
    for peer in "rclone mount", "s3fs":
        rig.add("cold read from S3", got["ours"], peer, got[peer], "GB/s", 1)
