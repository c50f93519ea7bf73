"""Each stated limit, just under and just over, with memory and time capped."""

import mmap
import os
import resource
import struct
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from tests.support import wire
from tests.support.harness import HURRAY, MIB, hurray, memory_of, noise, refusal, run, wait_until
from tests.support.proxy import Proxy

pytestmark = pytest.mark.plain_build
BYTE = wire.dense(np.int8([1]))
ADDRESS_SPACE = 1_000_000 * 1024  # ulimit -v 1000000


def capped(memory):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (memory, memory))
        resource.setrlimit(resource.RLIMIT_CPU, (150, 150))

    return {"preexec_fn": cap}


def check_limit(make, limit, words, *flags, memory=64 * MIB):
    run(HURRAY, "verify", make(limit), *flags, **capped(memory))
    assert words in refusal(HURRAY, "ls", make(limit + 1), *flags, **capped(memory))


def test_descriptor_size_and_rank(save):
    def padded(size):
        trailing = bytes(size - len(BYTE.descriptor()))
        return save(wire.stream([wire.Tensor("int8", [1], [b"x"], minor=1, trailing=trailing)]))

    check_limit(padded, MIB, "limit of 1 MiB")
    check_limit(
        lambda rank: save(wire.stream([wire.Tensor("int8", [1] * rank, [b"x"])])), 64, "rank 65"
    )


def test_nesting(save):
    def groups(depth):
        return save(wire.composite("group", [], count=1).descriptor() * depth + wire.stream([BYTE]))

    def tiles(depth):
        fields = struct.pack("<QBB2x", 1, 1, 4) * (depth - 1) + struct.pack("<QBB2x", 1, 1, 1)
        return save(wire.stream([wire.Tensor("int8", [1], [b"x"], "tiled", fields)]))

    check_limit(groups, 64, "max_depth")
    check_limit(groups, 256, "max_depth", "--max-depth", "256")
    check_limit(tiles, 8, "8 levels")


def test_name_length(save):
    save(b"x", "tree/t.bin")
    for size, status in (65535, 0), (65536, 1):
        save(b'{"dtype": "int8", "shape": [], "name": "%s"}' % (b"n" * size), "tree/t.json")
        result = run(HURRAY, "pack", "tree", "-o", "out", status=status, **capped(64 * MIB))
    assert b"65535 bytes" in result.stderr
    run(HURRAY, "verify", "out")


def sections(path, kv, index):
    """A container without tensors; each section is its first bytes and its size."""
    header = wire.container([], crc=False)[:64]
    trailer = struct.pack("<QQQII4x", 64 + kv[1], index[1], 64 * bool(kv[1]), kv[1], 0) + b"HRRY"
    pieces = [header, kv[0], kv[1] - len(kv[0]), index[0], index[1] - len(index[0]), trailer]
    return wire.write_sparse(path, pieces)


def test_kv_size(tmp_path):
    def with_kv(size):
        start = struct.pack("<IH1sBI", 1, 1, b"k", 6, size - 12)
        return sections(tmp_path / "kv", (start, size), (bytes(8), 8))

    check_limit(with_kv, 256 * MIB, "KV section is larger", memory=320 * MIB)


def test_index_size(tmp_path):
    """At the limit the index is read, and only then found to be mostly empty."""
    for size, words, memory in (
        (1 << 30, "after its last entry", 1100),
        ((1 << 30) + 1, "larger than the limit", 64),
    ):
        source = sections(tmp_path / "index", (b"", 0), (bytes(8), size))
        assert words in refusal(HURRAY, "ls", source, **capped(memory * MIB))


@pytest.mark.timeout(400)
def test_item_count():
    """One group with all the others as its members."""
    member = wire.stream([wire.Tensor("int8", [], [b"x"])])
    for members, status in (2**24 - 1, 0), (2**24, 1):
        with open("many", "wb") as file:
            file.write(wire.composite("group", [], count=members).descriptor())
            for start in range(0, members, 2**20):
                file.write(member * min(2**20, members - start))
        result = run(
            HURRAY, "put", "hurray+unix://nobody", "k", "many", status=1, **capped(2048 * MIB)
        )
        assert (b"more items than the limit" if status else b"cannot connect") in result.stderr
    Path("many").unlink()


@pytest.mark.parametrize("flags", [[], ["--zstd"]])
def test_pack_needs_little_memory_for_a_large_tensor(flags, tmp_path):
    header = wire.counted(
        "Q", '{"t":{"dtype":"U8","shape":[1073741824],"data_offsets":[0,1073741824]}}'
    )
    source = wire.write_sparse(tmp_path / "large", [header, 1 << 30])
    timed = run("/usr/bin/time", "-f", "%M", HURRAY, "pack", source, "-o", "/dev/null", *flags)
    assert int(timed.stderr) < 64 * 1024


def limit_address_space():
    resource.setrlimit(resource.RLIMIT_AS, (ADDRESS_SPACE, ADDRESS_SPACE))


def check_crowd(mounted, content, meanwhile=lambda readers: None):
    """A thousand threads read a piece each at once, and most of them past the page cache. A daemon
    that fills its address space may survive by luck, so it must have left some."""
    count, size, path = 1000, 64 * 1024, mounted / "000000.bin"
    start, readers = threading.Barrier(count + 1, timeout=100), []

    def is_right(number):
        readers.append(threading.get_native_id())
        with mmap.mmap(-1, size) as piece:
            start.wait()
            got = os.preadv((uncached if number % 4 else cached).fileno(), [piece], number * size)
            return piece[:got] == content[number * size : (number + 1) * size]

    with (
        open(path, "rb") as cached,
        open(os.open(path, os.O_DIRECT), "rb") as uncached,
        ThreadPoolExecutor(count) as pool,
    ):
        results = pool.map(is_right, range(count))
        start.wait()
        meanwhile(readers)
        assert all(results)
    assert mounted.status()["errors"] == []
    assert memory_of(mounted.pid, "VmPeak") < ADDRESS_SPACE - 64 * MIB


@pytest.mark.parametrize("flags", [[], ["--zstd"]], ids=["plain", "zstd"])
def test_a_crowd_in_a_small_address_space(flags, mount, save):
    tensor = wire.dense(noise(64 * MIB))
    hurray("pack", save(wire.stream([tensor])), "--stream", "-o", "packed", *flags)
    check_crowd(mount("packed", preexec_fn=limit_address_space), tensor.buffers[0])


@pytest.mark.parametrize("io", ["auto", "splice"])
def test_a_crowd_that_waits_for_a_server_in_a_small_address_space(io, mount, serve, save):
    def is_reading(reader):
        return "futex" not in Path(f"/proc/self/task/{reader}/wchan").read_text()

    def resume_once_all_wait(readers):
        try:
            wait_until(lambda: all(map(is_reading, readers)))
        finally:
            proxy.flowing.set()

    tensor = wire.dense(noise(64 * MIB))
    server = serve(save(wire.stream([tensor])), preexec_fn=limit_address_space)
    with Proxy(server.port) as proxy:
        mounted = mount(proxy.url, f"io={io}", "timeout=120", preexec_fn=limit_address_space)
        proxy.flowing.clear()
        check_crowd(mounted, tensor.buffers[0], resume_once_all_wait)


@pytest.mark.parametrize("is_remote", [False, True])
def test_the_deepest_input_fits_the_stack_of_a_thread(is_remote, mount, serve, save):
    """What lies in a directory is opened, like every view, by a thread that answers a request."""

    def nested(item):
        for _ in range(256):
            item.shard = [2], [0]
            item = wire.composite("partition", [item], item.dtype, [2])
        return wire.stream([item])

    save(nested(wire.dense(np.uint8([1, 2]))), "folder/stored.hry")
    save(nested(wire.Tensor("uint4", [2], [b"\x21"])), "folder/computed.hry")
    header = (
        '{"000000":{"dtype":"U8","shape":[2],"data_offsets":[0,2],"x":' + "[" * 2040 + "]" * 2040
    )
    save(wire.counted("Q", header + "}}") + b"\1\2", "folder/json.safetensors")
    source = serve("folder", "--max-depth=256").url if is_remote else "folder"
    mounted = mount(source, "max_depth=256")
    for name in "stored.hry", "computed.hry", "json.safetensors":
        assert np.load(mounted / f"{name}/.views/npy/000000.npy").tolist() == [1, 2]
