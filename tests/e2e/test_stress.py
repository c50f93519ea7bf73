"""64 readers that mix reads, page faults, listings and stat, with every byte checked."""

import os
import signal
import subprocess

import numpy as np
import pytest

from tests.support import wire
from tests.support.harness import (
    BUILD,
    MIB,
    evict,
    hurray,
    memory_of,
    need_erofs,
    noise,
    wait_until,
)

OPENS = int(os.environ.get("HURRAY_STRESS_OPENS", "4000"))
FINE, CALL_FAILED = 0, 1


@pytest.fixture(params=["extents", "relay", "direct", "splice", "zstd", "remote"])
def mounted(request, serve, mount, save):
    """Its files have copies in ./reference, which come from the model."""
    items = [wire.dense(noise(1 + 23_456 * n * n, n), f"{n:06d}") for n in range(12)]
    for number, item in enumerate(items):
        save(item.buffers[0], f"reference/{number:06d}.bin")
    halves = noise(MIB, 99).view(np.uint16) & 0x3FFF
    items.append(wire.Tensor("bfloat16", [len(halves)], [halves.tobytes()], name="000012"))
    source = save((wire.container if request.param == "extents" else wire.stream)(items))
    evict(source)
    if request.param in ("extents", "relay"):
        need_erofs()
    if request.param == "zstd":
        mounted = mount(save(hurray("pack", source, "--stream", "--zstd", "-o", "-")))
    elif request.param == "remote":
        mounted = mount(serve(source).url, "cache_size=8M", "timeout=120")
    else:
        mounted = mount(source, f"io={request.param}")
    view = ".views/npy/000012.npy"
    header = (mounted / view).read_bytes()[:4096]
    save(header + (halves.astype(np.uint32) << 16).tobytes(), f"reference/{view}")
    mounted.files = [*(f"{number:06d}.bin" for number in range(12)), view]
    return mounted


@pytest.fixture
def readers(mounted, spawn):
    def start(operations):
        command = (
            BUILD / "tests/stress-reader",
            mounted.path,
            "reference",
            str(operations),
            *mounted.files,
        )
        process = spawn(*command, stdout=subprocess.PIPE)
        assert process.stdout.readline() == b"running\n"
        return process

    return start


def files_open(pid):
    """Apart from pipes, of which each thread may keep two pairs."""
    count = 0
    for fd in os.listdir(f"/proc/{pid}/fd"):
        try:
            count += not os.readlink(f"/proc/{pid}/fd/{fd}").startswith("pipe:")
        except FileNotFoundError:
            continue
    return count


@pytest.mark.timeout(900)
def test_no_wrong_byte_and_no_growth(mounted, readers):
    assert readers(OPENS // 4).wait() == FINE
    files, memory = files_open(mounted.pid), memory_of(mounted.pid)
    assert readers(OPENS).wait() == FINE
    # A remote mount opens connections as it needs them, up to 32.
    wait_until(lambda: files_open(mounted.pid) <= files + 32 * ("connection" in mounted.status()))
    print(f"files {files} -> {files_open(mounted.pid)}, bytes {memory} -> {memory_of(mounted.pid)}")
    assert mounted.status()["errors"] == []
    if "san" not in BUILD.name:
        assert memory_of(mounted.pid) < memory + 128 * MIB


def test_a_lazy_unmount_under_load_lets_readers_finish(mounted, readers):
    process = readers(2000)
    mounted.unmount()
    assert process.wait() == FINE


def test_sigterm_under_load_gives_errors_but_no_wrong_byte(mounted, readers):
    process = readers(2**60)
    os.kill(mounted.pid, signal.SIGTERM)
    assert process.wait() == CALL_FAILED
    mounted.wait_for_exit()
