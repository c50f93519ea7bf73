"""Being a mount helper and a daemon, for root and for others."""

import ctypes
import json
import os
import re
import select
import signal
import socket
import subprocess
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from tests.support import wire
from tests.support.harness import (
    AS_NOBODY,
    BUILD,
    HURRAY,
    MOUNT,
    ROOT,
    Mount,
    check_file,
    hurray,
    is_mounted,
    need,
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
    as_without_nohup = partial(signal.signal, signal.SIGHUP, signal.SIG_DFL)
    mounted = mount(source, preexec_fn=as_without_nohup)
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
    wanted = os.ST_RDONLY | os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC | os.ST_NOATIME
    assert flags & wanted == wanted
    assert not os.statvfs(mount(source).path).f_flag & (os.ST_NOEXEC | os.ST_NOATIME)
    said = run(
        MOUNT, source, tmp_path, "-n", "-s", "-f", "-v", "-t", "hurray", "-o", "mistyped"
    ).stderr
    assert b"only checks" in said and not is_mounted(tmp_path)


def test_another_mount_namespace(fuse, source, spawn, tmp_path):
    need_root()
    (tmp_path / "mnt").mkdir()
    script = "umount -a -l -i -t fuse.hurray; echo; read go; ls mnt; umount mnt"
    other = spawn("unshare", "--mount", "sh", "-c", script, stdin=-1, stdout=-1)
    other.stdout.readline()
    daemon = spawn(MOUNT, source, "mnt", "-N", str(other.pid), "--foreground", "-v", stderr=-1)
    assert b"mounted" in daemon.stderr.readline() and not is_mounted(tmp_path / "mnt")
    assert b".bin" in other.communicate(b"\n", 60)[0] and daemon.wait(60) == 0
    assert "namespace" in refusal(MOUNT, source, "mnt", "-N", "absent", status=2)


@pytest.mark.parametrize(
    ("option", "words"),
    [
        ("allow_others", "unknown option 'allow_others'"),
        ("io=fast", "io is auto, extents, relay, direct or splice, not 'fast'"),
        ("view=torch", "view is tree, npy or safetensors, not 'torch'"),
        ("uid=me", "uid takes a whole number"),
        ("umask=9", "umask takes an octal number"),
        ("cache_size=big", "cache_size takes a size"),
        ("verify=1", "verify takes no value"),
        ("cache_dir", "cache_dir needs a value"),
        ("max_depth=0", "max_depth takes a whole number from 1 to 256"),
        ("readahead=2G", "readahead takes a size such as 512M, from 0 B to 1.0 GiB"),
    ],
)
def test_a_mistyped_option_is_a_usage_error(option, words, source, tmp_path):
    assert words in refusal(MOUNT, source, tmp_path, "-o", option, status=1)


@pytest.mark.parametrize("program", [MOUNT, HURRAY], ids=lambda program: program.name)
def test_help_and_version(program):
    usage, examples = run(program, "--help").stdout.decode().split("\nExamples:\n")
    assert usage.startswith(f"Usage: {program.name} ") and f"  {program.name} " in examples
    version = re.search(r"\bversion: '(.*)'", (ROOT / "meson.build").read_text())[1]
    assert run(program, "--version").stdout.decode() == f"{program.name} {version}\n"


@pytest.mark.parametrize(
    ("command", "rest", "words"),
    [
        ("mount.hurray", "", "expected a source and a mount point"),
        ("mount.hurray", "bogus", "expected a source and a mount point"),
        ("mount.hurray", "--bogus", "unknown option --bogus"),
        ("hurray", "", "expected a command"),
        ("hurray", "bogus", "unknown command 'bogus'"),
        ("hurray", "--bogus", "unknown command '--bogus'"),
        ("hurray", "help bogus", "unknown command 'bogus'"),
        ("hurray ls", "", "ls takes SOURCE"),
        ("hurray ls", "a b", "ls takes SOURCE"),
        ("hurray ls", "a --stream", "unknown option --stream"),
        ("hurray pack", "a", "pack needs -o OUT"),
        ("hurray pack", "a -o b --zstd=99", "zstd takes a whole number from 1 to 22"),
        ("hurray get", "a b", "get needs -o OUT"),
        ("hurray serve", "", "serve needs a SOURCE"),
        ("hurray cache", "clean", "cache takes nothing, 'fetch URL...' or 'prune'"),
        ("hurray cache fetch", "", "cache fetch takes URL..."),
        ("hurray cache fetch", "file", "cache fetch takes addresses"),
        ("hurray cache prune", "all", "cache prune takes no operand"),
        ("hurray cache prune", "--bogus", "unknown option --bogus"),
    ],
)
def test_a_usage_error_names_its_cause_and_its_help(command, rest, words):
    name, *arguments = f"{command} {rest}".split()
    said = refusal(BUILD / name, *arguments, status=2 if name == "hurray" else 1)
    assert said.startswith(f"{name}: {words}") and said.endswith(f"; see {command} --help")


def test_an_einval_of_the_system_is_no_usage_error(source):
    with select.epoll() as unwritable:
        command = HURRAY, "pack", source, "-o", "-"
        result = subprocess.run(command, stdout=unwritable, stderr=subprocess.PIPE, timeout=60)
    assert result.returncode == 1 and result.stderr.endswith(b"Invalid argument\n")


def test_flags_may_precede_a_command_of_the_cache_and_need_not_apply_to_it():
    assert hurray("cache", "--cache-dir", "here", "prune", "--timeout=5").startswith(b"freed 0 B")
    assert os.listdir() == ["here"]


def test_paths_with_spaces_and_commas(mount, save, tmp_path):
    source = save(wire.container([TENSOR]), "a, b.hry")
    mounted = mount("-", 'cache_dir="c, d"', at=tmp_path / "e, f", input=source.read_bytes())
    wait_until((mounted / "t.bin").exists)
    check_file(mounted / "t.bin", TENSOR.buffers[0])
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
    assert mounted.status()["pid"] == mounted.pid
    os.kill(mounted.pid, signal.SIGKILL)
    mounted.wait_for_exit()
    assert "fusermount3 -uz" in refusal(MOUNT, source, mounted.path, status=32)
    run("fusermount3", "-uz", mounted.path)
    check_file(mount(source, at=mounted.path) / "t.bin", TENSOR.buffers[0])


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
    need(os.path.exists("/etc/mtab"), "/etc/mtab, without which a user cannot unmount")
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
