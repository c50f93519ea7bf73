"""Being a mount helper and a daemon, for root and for others."""

import ctypes
import json
import os
import signal
import socket
from pathlib import Path

import numpy as np
import pytest

from tests.support import wire
from tests.support.harness import (
    AS_NOBODY,
    HURRAY,
    MOUNT,
    Mount,
    check_file,
    hurray,
    is_mounted,
    need_root,
    privately,
    refusal,
    run,
    wait_until,
)

TENSOR = wire.dense(np.int8([1, 2, 3]), "t")


@pytest.fixture
def source(save):
    return save(wire.container([TENSOR]))


@pytest.mark.parametrize("how", ["umount", "fusermount3 -u", signal.SIGTERM, signal.SIGHUP])
def test_every_way_to_end_it(how, mount, source):
    mounted = mount(source)
    if isinstance(how, str):
        run(*how.split(), mounted.path)
    else:
        os.kill(mounted.pid, how)
    mounted.wait_for_exit()
    assert not is_mounted(mounted.path)


def test_the_foreground_tells_systemd_and_ends_with_success(fuse, spawn, source, tmp_path):
    (tmp_path / "mnt").mkdir()
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind(f"\0{tmp_path}")
        daemon = spawn(
            MOUNT, source, "mnt", "--foreground", env=os.environ | {"NOTIFY_SOCKET": f"@{tmp_path}"}
        )
        assert listener.recv(100).startswith(b"READY=1")
    check_file(tmp_path / "mnt/t.bin", TENSOR.buffers[0])
    daemon.terminate()
    assert daemon.wait(60) == 0 and not is_mounted(tmp_path / "mnt")


def test_the_helper_grammar(mount, source, tmp_path):
    options = "rw,_netdev,nofail,user=me,noatime,noexec,defaults,x-systemd.automount,comment=x"
    flags = os.statvfs(mount(source, options).path).f_flag
    assert flags & os.ST_NOEXEC and flags & os.ST_NOATIME
    said = run(
        MOUNT, source, tmp_path, "-n", "-s", "-f", "-v", "-t", "hurray", "-o", "mistyped"
    ).stderr
    assert b"only checks" in said and not is_mounted(tmp_path)


@pytest.mark.parametrize(
    "options",
    [
        "allow_others",
        "io=fast",
        "view=torch",
        "uid=me",
        "umask=9",
        "cache_size=big",
        "verify=1",
        "cache_dir",
        "max_depth=0",
        "readahead=2G",
    ],
)
def test_a_mistyped_option_is_a_usage_error(options, source, tmp_path):
    said = refusal(MOUNT, source, tmp_path, "-o", options, status=1)
    assert options.split("=")[0] in said and ("unknown" in said) == (options == "allow_others")


def test_help_version_and_usage():
    for program, status in (MOUNT, 1), (HURRAY, 2):
        assert b"Examples:" in run(program, "--help").stdout
        assert run(program, "--version").stdout.startswith(program.name.encode())
        for arguments in [], ["--bogus"], ["bogus"]:
            assert "--help" in refusal(program, *arguments, status=status)
    for arguments in (
        "ls",
        "ls a b",
        "ls a --stream",
        "pack a",
        "pack a -o b --zstd=99",
        "get a b",
        "serve",
    ):
        refusal(HURRAY, *arguments.split(), status=2)


def test_paths_with_spaces_and_commas(mount, save, tmp_path):
    source = save(wire.container([TENSOR]), "a, b.hry")
    mounted = mount("-", 'cache_dir="c, d"', at=tmp_path / "e, f", input=source.read_bytes())
    wait_until((mounted / "t.bin").exists)
    assert (tmp_path / "c, d").is_dir()
    listed = run("findmnt", "-J", mount(source).path).stdout
    assert [json.loads(listed)["filesystems"][0][key] for key in ("source", "fstype")] == [
        str(source),
        "fuse.hurray",
    ]


def test_a_bad_mount_point_is_told_with_its_cure(mount, source):
    assert "mkdir" in refusal(MOUNT, source, "missing", status=32)
    assert "not a directory" in refusal(MOUNT, source, source, status=32)
    mounted = mount(source)
    assert "fusermount3 -u '" in refusal(MOUNT, source, mounted.path, status=32)
    run(MOUNT, source, mounted.path, "-o", "remount")
    os.kill(mounted.pid, signal.SIGKILL)
    mounted.wait_for_exit()
    assert "fusermount3 -uz" in refusal(MOUNT, source, mounted.path, status=32)


def test_a_missing_device_is_told_with_its_cure(source, tmp_path):
    assert (
        b"modprobe fuse"
        in privately('mount -t tmpfs none /dev; "$@"', MOUNT, source, tmp_path, status=2).stderr
    )


def test_auto_unmount(mount, source):
    mounted = mount(source, "auto_unmount")
    os.kill(mounted.pid, signal.SIGKILL)
    wait_until(lambda: not is_mounted(mounted.path))


def test_a_descriptor_as_the_mount_point(fuse, source, tmp_path):
    need_root()
    mounted, device = Mount(tmp_path / "mnt"), os.open("/dev/fuse", os.O_RDWR)
    mounted.path.mkdir()
    options = f"fd={device},rootmode=40000,user_id=0,group_id=0".encode()
    assert (
        ctypes.CDLL(None).mount(b"outer", bytes(mounted.path), b"fuse", ctypes.c_ulong(1), options)
        == 0
    )
    try:
        run(MOUNT, source, f"/dev/fd/{device}", pass_fds=[device])
        check_file(mounted.attach() / "t.bin", TENSOR.buffers[0])
    finally:
        os.close(device)
        mounted.unmount()


def test_a_root_daemon_keeps_three_capabilities_and_nothing_of_its_caller(mount, source):
    need_root()
    reading, writing = os.pipe()
    mounted = mount(source, pass_fds=[writing])
    os.close(writing)
    assert os.read(reading, 1) == b"" and os.readlink(f"/proc/{mounted.pid}/cwd") == "/"
    os.close(reading)
    status = Path(f"/proc/{mounted.pid}/status").read_text()
    assert all(
        f"Cap{kind}:\t{1 << 28 | 1 << 21 | 1 << 2:016x}" in status for kind in ("Prm", "Eff", "Bnd")
    )
    assert "NoNewPrivs:\t1" in status


@pytest.mark.plain_build
@pytest.mark.parametrize("io", ["auto", "direct", "splice", "extents", "relay"])
def test_a_user_without_privilege(io, fuse, public, big):
    (public / "source").write_bytes(wire.stream([big]))
    (public / "mnt").mkdir()
    run("chown", "-R", "65534:65534", public)
    device = "mkdir dev; mount -t tmpfs none dev; "
    device += "mknod -m 666 dev/fuse c 10 229; mount --bind dev/fuse /dev/fuse"
    user = f"./mount.hurray source mnt -o io={io}; trap 'fusermount3 -uz mnt' EXIT; "
    user += "cat mnt/000000.bin mnt/.hurray/status.json"
    result = privately(
        f'{device}; "$@"',
        *AS_NOBODY,
        "sh",
        "-ec",
        user,
        cwd=public,
        status=32 if io in ("extents", "relay") else 0,
    )
    if io in ("extents", "relay"):
        assert b"CAP_SYS_ADMIN" in result.stderr
        return
    assert result.stdout.startswith(big.buffers[0])
    status = json.loads(result.stdout[big.shape[0] :])
    assert status["data_path"] == io.replace("auto", "direct")
    assert ("CAP_SYS_ADMIN" if io == "auto" else f"io={io}") in status["data_path_reason"]


@pytest.mark.parametrize("folder", ["near", "far" * 70], ids=["short", "long"])
def test_a_relative_socket_is_found_again_after_detaching(folder, mount, serve, save, big):
    """The long path does not fit a socket address. The second server removes a dead socket."""
    source, url = save(wire.container([big]), f"{folder}/source"), "hurray+unix://a%20socket"
    server = serve(source, listen=url, cwd=folder)
    mounted = mount(url, "timeout=5", cwd=folder)
    server.kill()
    server.wait()
    server = serve(source, listen=url, cwd=folder)
    check_file(mounted / "big.bin", big.buffers[0])
    assert Path(folder, "a socket").is_socket()
    server.terminate()
    assert server.wait(60) == 0 and os.listdir(folder) == ["source"]


def test_a_socket_that_cannot_be_named(serve, source):
    folder = Path("far" * 70)
    folder.mkdir()
    longest = f"hurray+unix://{folder}/{'s' * 80}"
    serve(source, listen=longest)
    assert hurray("get", longest, "t", "-o", "-") == wire.stream([TENSOR])
    for url, status, words in (
        (longest + "s", 1, "limit of 80 bytes"),
        (f"hurray+unix://{folder}/missing/s", 1, "folder: No such file"),
        ("hurray+unix://", 2, "must be hurray+unix://PATH"),
    ):
        assert words in refusal(HURRAY, "ls", url, "--timeout=1", status=status)
        assert words in refusal(HURRAY, "serve", source, "--listen", url, status=status)
