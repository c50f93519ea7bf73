"""The relay: what takes it, and that it ends well however it ends."""

import errno
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.support import wire
from tests.support.harness import (
    MIB,
    MOUNT,
    Mount,
    bare_mapping,
    check_file,
    evict,
    hurray,
    locked_mapping,
    memory_of,
    need,
    need_erofs,
    noise,
    read_at,
    run,
    wait_until,
)
from tests.support.proxy import Proxy

QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


@pytest.fixture(autouse=True)
def erofs():
    need_erofs()


@pytest.fixture(params=["stream", "pipe", "followed", "zstd", "remote", "computed"])
def relayed(request, mount, serve, save, big):
    """A mount, the path of a file in it, and that file's last bytes."""
    content = wire.stream([big])
    if request.param == "computed":
        halves = noise(12 * MIB).view(np.uint16) & 0x3FFF
        tensor = wire.Tensor("bfloat16", [len(halves)], [halves.tobytes()], name="t")
        mounted = mount(save(wire.container([tensor])))
        return mounted, mounted / ".views/npy/t.npy", (halves.astype(np.uint32) << 16).tobytes()
    mounted = {
        "stream": lambda: mount(save(content)),
        "pipe": lambda: mount("-", input=content),
        "followed": lambda: mount(save(content), "follow"),
        "zstd": lambda: mount(save(hurray("pack", save(content), "--stream", "--zstd", "-o", "-"))),
        "remote": lambda: mount(serve(save(content)).url),
    }[request.param]()
    assert (mounted.status()["data_path"], mounted.status()["data_path_reason"]) == ("relay", None)
    wait_until((mounted / "000000.bin").exists)
    return mounted, mounted / "000000.bin", big.buffers[0]


def test_each_byte_passes_the_daemon_once(relayed):
    mounted, path, data = relayed
    with locked_mapping(path) as locked:
        content = locked[:]
        assert content.endswith(data)
        check_file(path, content)
    status = mounted.status()
    assert (status["opens"]["relay"], status["read_bytes"], status["errors"]) == (
        4,
        len(content),
        [],
    )


def test_a_mapping_outlives_its_file_and_a_lazy_unmount(relayed):
    mounted, path, data = relayed
    with bare_mapping(path) as read:
        run("umount", "-l", mounted.path)
        assert read().endswith(data)
    mounted.wait_for_exit()


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_without_the_daemon_what_is_not_cached_is_an_error(how, mount, save, big):
    mounted = mount(save(wire.stream([big])))
    with open(path := mounted / "000000.bin", "rb") as file, bare_mapping(path) as read:
        assert read(0, 10) == big.buffers[0][:10]
        os.kill(mounted.pid, how)
        mounted.wait_for_exit()
        with pytest.raises(OSError):
            read(20 * MIB, 10)
        with pytest.raises(OSError) as caught:
            os.pread(file.fileno(), 10, 15 * MIB)
        assert caught.value.errno in (errno.EIO, errno.ENOTCONN)


def test_it_is_not_in_the_mount_table(mount, save, big):
    mounted = mount(save(wire.stream([big])))
    with open(mounted / "000000.bin", "rb"):
        assert " erofs " not in Path(f"/proc/{mounted.pid}/mounts").read_text()


@pytest.fixture
def stalled(serve, mount, save, big):
    """stalled(option...) gives a mount whose link has stopped, and the proxy on that link."""
    with Proxy(serve(save(wire.stream([big]))).port) as proxy:

        def start(*options):
            mounted = mount(proxy.url, *options)
            proxy.flowing.clear()
            return mounted, proxy

        yield start


@pytest.mark.parametrize("how", ["umount", signal.SIGKILL, signal.SIGTERM])
def test_it_ends_while_readahead_waits_for_a_server(how, stalled, spawn):
    mounted, _ = stalled("timeout=1000")
    reader = spawn("cat", mounted / "000000.bin", **QUIET)
    wait_until(lambda: mounted.status()["reads"])
    if how == "umount":
        reader.kill()
        reader.wait(60)
        wait_until(lambda: subprocess.run(["umount", mounted.path], **QUIET).returncode == 0)
    else:
        os.kill(mounted.pid, how)
    assert reader.wait(60)
    mounted.wait_for_exit()


def test_a_timeout_poisons_no_later_read(stalled, big):
    mounted, proxy = stalled("timeout=3")
    with bare_mapping(mounted / "000000.bin") as read:
        with pytest.raises(OSError):
            read(9 * MIB, 10)
        proxy.flowing.set()

        def reads_again():
            try:
                return read()
            except OSError:
                return None

        assert wait_until(reads_again) == big.buffers[0]


def test_only_ctrl_c_ends_the_wait_of_a_reader_that_catches_signals(stalled, spawn, big):
    script = """if True:
        import mmap, signal, sys
        for number in signal.SIGALRM, signal.SIGINT:
            signal.signal(number, lambda *_: None)
        signal.setitimer(signal.ITIMER_REAL, 0.05, 0.05)
        with open(sys.argv[1], "rb") as file:
            mapped = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
            print(flush=True)
            sys.stdout.buffer.write(file.read(9) if sys.argv[2] == "read" else mapped[-9:])"""
    mounted, proxy = stalled("timeout=1000")

    def start(how):
        command = sys.executable, "-c", script, mounted / "000000.bin", how
        process = spawn(*command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, bufsize=0)
        assert process.stdout.read(1) == b"\n"
        wait_until(lambda: ") D " in Path(f"/proc/{process.pid}/stat").read_text())
        return process

    mapper, reader = start("map"), start("read")
    reader.send_signal(signal.SIGINT)
    assert b"Input/output error" in reader.communicate(timeout=60)[1]
    proxy.flowing.set()
    assert mapper.communicate(timeout=60)[0] == big.buffers[0][-9:]


@pytest.fixture
def confine():
    """The start of a command that runs it in a control group with 256 MiB of memory."""
    own = dict(line.split(":")[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    root, name = Path("/sys/fs/cgroup"), f"hurray-test-{os.getpid()}"
    group = Path(f"{root}/memory{own['memory']}", name) if "memory" in own else root / name
    need(os.access(group.parent, os.W_OK), "a control group that can be divided")
    group.mkdir()
    try:
        limit = group / ("memory.limit_in_bytes" if "memory" in own else "memory.max")
        need(limit.exists(), "the memory controller")
        limit.write_text(str(256 * MIB))
        yield ["sh", "-c", f'echo $$ > {group}/cgroup.procs && exec "$@"', "sh"]
    finally:
        wait_until(lambda: not (group / "cgroup.procs").read_text())
        group.rmdir()


@pytest.mark.plain_build
@pytest.mark.parametrize("kind", ["stream", "zstd", "remote", "computed"])
def test_a_model_larger_than_the_memory_cgroup(kind, confine, fuse, serve, tmp_path):
    halves, times = noise(MIB + 2).view(np.uint16) & 0x3FFF, 192 if kind == "computed" else 384
    head = wire.Tensor("bfloat16", [len(halves) * times], [halves.nbytes * times]).descriptor()
    source = wire.write_sparse(tmp_path / "source", [head, *[halves.tobytes()] * times])
    name = ".views/npy/000000.npy" if kind == "computed" else "000000.bin"
    shown = halves.astype(np.uint32) << 16 if kind == "computed" else halves
    wanted = wire.write_sparse(tmp_path / "wanted", [shown.tobytes()] * times)
    if kind == "zstd":
        hurray("pack", source, "--stream", "--zstd=1", "-o", source := tmp_path / "packed")
    evict(source)
    mounted = Mount(tmp_path / "mnt")
    mounted.path.mkdir()
    run(*confine, MOUNT, serve(source).url if kind == "remote" else source, mounted.path)
    try:
        mounted.attach()
        header = 4096 * (kind == "computed")
        skips = "".join(f"-i{header + at}:{at}\n" for at in range(0, 384 * MIB, 96 * MIB))
        run(*confine, "xargs", "-n1", "-P4", "cmp", mounted / name, wanted, input=skips.encode())
        assert memory_of(mounted.pid, "VmHWM") < 160 * MIB
        assert read_at(mounted / name, 4096, 8) and mounted.status()["errors"] == []
    finally:
        mounted.unmount()
