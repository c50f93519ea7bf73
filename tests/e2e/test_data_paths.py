"""Every way that bytes reach the kernel gives the same bytes."""

import errno
import mmap
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from tests.support import wire
from tests.support.harness import (
    BUILD,
    MIB,
    MOUNT,
    bare_mapping,
    check_file,
    check_tree,
    check_values,
    has_erofs,
    hurray,
    locked_mapping,
    need_erofs,
    need_root,
    noise,
    privately,
    read_at,
    refusal,
    run,
    wait_until,
)

FORMATS = pytest.mark.parametrize("encode", [wire.stream, wire.container])


@FORMATS
def test_sizes_around_every_border(io, encode, mount, store):
    sizes = [0, 1, 4095, 4096, 4097, 512 * 1024, 2 * MIB + 1, 9 * MIB - 7, 300]
    items = [
        wire.dense(noise(size, size), f"t{size}" if encode is wire.container else None)
        for size in sizes
    ]
    mounted = mount(store(encode(items)), f"io={io}")
    check_tree(mounted.path, items)
    check_values(mounted / ".views/npy", items)
    status = mounted.status()
    best = "relay" if io == "extents" and encode is wire.stream else io
    assert (status["data_path"], status["errors"]) == (best, [])
    # Three views have data that starts inside a page, which extents leave to the relay.
    assert status["opens"][best] + 3 * (best == "extents") == 32


def test_root_reads_a_container_without_the_daemon(mount, store, big):
    need_erofs()
    mounted = mount(store(wire.container([big])))
    check_file(mounted / "big.bin", big.buffers[0])
    assert np.array_equal(np.memmap(mounted / "big.bin", mode="r"), big.values)
    assert np.array_equal(np.load(mounted / ".views/npy/big.npy", mmap_mode="r"), big.values)
    assert (mounted / ".views/safetensors/model.safetensors").read_bytes().endswith(big.buffers[0])
    status = mounted.status()
    assert (status["data_path"], status["data_path_reason"], status["reads"]) == (
        "extents",
        None,
        0,
    )


def test_a_view_may_end_before_its_buffer_does(io, mount, store):
    data = noise(MIB)
    tensor = wire.Tensor("uint8", [MIB - 70000], [data.tobytes()], values=data[:-70000])
    mounted = mount(store(wire.stream([tensor, tensor])), f"io={io}")
    check_tree(mounted.path, [tensor, tensor])
    check_values(mounted / ".views/npy", [tensor, tensor])


@pytest.mark.parametrize("io", ["extents", "relay"], indirect=True)
def test_more_files_than_one_image_holds(io, mount, store):
    items = [wire.dense(np.array([i], np.int32), f"t{i}") for i in range(1100)]
    mounted = mount(store(wire.container(items)), f"io={io}")
    for item in items:
        assert (mounted / f"{item.name}.bin").read_bytes() == item.buffers[0]
    assert mounted.status()["opens"][io] == len(items)


@pytest.mark.parametrize("pieces", [wire.stream_pieces, wire.container_pieces])
def test_a_member_over_4_gib(io, pieces, mount, tmp_path):
    size, mark = (5 << 30) + 3, noise(9000).tobytes()
    member = wire.Tensor("uint8", [size], [size], shard=([size], [0]), name="m")
    head = wire.composite("partition", [member], "uint8", [size], name="p")
    source = wire.write_sparse(tmp_path / "huge", pieces([head]))
    start = int(hurray("ls", source, "--json").split(b'"source_offset":')[1].split(b"}")[0])
    places = [0, (4 << 30) - 4500, size - len(mark)]
    with open(source, "r+b") as file:
        for place in places:
            os.pwrite(file.fileno(), mark, start + place)
    mounted = mount(source, f"io={io}")
    (path,) = mounted.path.glob("*/*.bin")
    array = np.memmap(path, mode="r")
    assert array.shape == (size,)
    for place in places:
        assert read_at(path, place, len(mark)) == mark == array[place : place + len(mark)].tobytes()
    assert mounted.status()["errors"] == []


def test_a_listing_leaves_a_mapping_alone(io, mount, store, big):
    mounted = mount(store(wire.stream([big])), f"io={io}")
    with (
        open(mounted / "000000.bin", "rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY) as mapped,
    ):
        mapped[:4] = b"mine"
        run("ls", "-lR", mounted.path)
        assert mapped[:] == b"mine" + big.buffers[0][4:]


def test_a_mapping_through_extents_outlives_the_daemon(mount, store, big):
    need_erofs()
    mounted = mount(store(wire.container([big])))
    with bare_mapping(mounted / "big.bin") as read:
        os.kill(mounted.pid, signal.SIGKILL)
        mounted.wait_for_exit()
        assert read() == big.buffers[0]


def test_a_source_on_another_mount_falls_back_by_itself(mount, save, big):
    inner = wire.dense(np.frombuffer(wire.container([big]), np.uint8))
    outer = mount(save(wire.stream([inner])))
    mounted = mount(outer / "000000.bin")
    check_file(mounted / "big.bin", big.buffers[0])
    status = mounted.status()
    assert status["data_path_reason"]
    if has_erofs():
        assert status["data_path"] == "relay" and "stacked" in status["data_path_reason"]


def test_a_forced_path_that_cannot_work_fails_the_mount(fuse, save, big, tmp_path):
    packed = save(hurray("pack", save(wire.stream([big])), "--zstd", "-o", "-"))
    for io in "extents", "direct", "splice":
        assert "compressed" in refusal(MOUNT, packed, tmp_path, "-o", f"io={io}", status=32)


def read_direct(path):
    with open(os.open(path, os.O_RDONLY | os.O_DIRECT), "rb", buffering=0) as file:
        buffer, data = mmap.mmap(-1, 3 * MIB), b""
        while size := file.readinto(buffer):
            data += buffer[:size]
        with mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapped:
            assert mapped[:] == data
        return data


@FORMATS
def test_o_direct_alone_and_beside_other_opens(encode, mount, save):
    tensor = wire.dense(noise(5 * MIB + 77), "t")
    mounted = mount(save(encode([tensor])))
    stem = mounted.names()[0].removesuffix(".bin")
    for name in f"{stem}.bin", f".views/npy/{stem}.npy", ".views/safetensors/model.safetensors":
        content = read_direct(path := mounted / name)
        assert content.endswith(tensor.buffers[0])
        with open(path, "rb") as other:
            assert read_direct(path) == content == other.read()
            assert os.fstat(other.fileno()).st_ino == path.stat().st_ino
            with ThreadPoolExecutor(6) as pool:
                readers = [read_direct, Path.read_bytes] * 9
                assert all(pool.map(lambda read, p=path, c=content: read(p) == c, readers))
    assert mounted.status()["errors"] == []


def test_o_direct_leaves_later_opens_their_fast_path(mount, save, big):
    need_erofs()
    mounted = mount(save(wire.container([big])))
    with open(path := mounted / "big.bin", "rb"):
        direct = os.open(path, os.O_RDONLY | os.O_DIRECT)
        assert path.read_bytes() == big.buffers[0]
        os.close(direct)
    assert mounted.status()["reads"] == 0


def test_o_direct_without_a_name_to_look_up_again_is_einval(mount, save, big):
    need_erofs()
    with open(mount(save(wire.container([big]))) / "big.bin", "rb") as file:
        for _ in range(2):
            with pytest.raises(OSError) as caught:
                os.open(f"/proc/self/fd/{file.fileno()}", os.O_RDONLY | os.O_DIRECT)
            assert caught.value.errno == errno.EINVAL


@FORMATS
def test_the_mount_as_a_layer_of_overlayfs(encode, mount, save, big, tmp_path):
    need_root()
    mounted = mount(save(encode([big])), at=tmp_path / "lower")
    for folder in "empty", "top":
        os.mkdir(folder)
    run("mount", "-t", "overlay", "top", "-o", "lowerdir=lower:empty", "top")
    try:
        path = Path("top", mounted.names()[0])
        assert read_direct(path) == big.buffers[0]
        check_file(path, big.buffers[0])
        with open(path, "rb"):
            try:
                assert read_direct(path) == big.buffers[0]
            except OSError as error:
                assert error.errno == errno.EINVAL
    finally:
        run("umount", "-l", "top")


def test_a_second_read_does_not_reach_the_daemon(io, mount, save, big):
    need_root()
    mounted = mount(save(wire.container([big])), f"io={io}")
    with locked_mapping(path := mounted / "big.bin"):
        before = mounted.status()["reads"]
        check_file(path, big.buffers[0])
        assert mounted.status()["reads"] == before


@pytest.mark.parametrize("size", [0, 64 << 10, 8 * MIB])
def test_the_readahead_can_be_set(io, size, mount, save, big):
    need_root()
    mounted = mount(save(wire.container([big])), f"io={io}", f"readahead={size}")
    assert mounted.status()["readahead"] == size
    with bare_mapping(mounted / "big.bin") as read:
        assert read(12 * MIB, 1) == big.buffers[0][12 * MIB :][:1]
    if io != "extents":
        wait_until(lambda: mounted.status()["read_bytes"] >= max(size, 4096))
        assert mounted.status()["read_bytes"] == max(size, 4096)


def test_mounts_made_at_once_all_get_their_readahead(mount, save, big):
    need_root()
    source = save(wire.stream([big]))
    with ThreadPoolExecutor(8) as pool:
        mounts = list(pool.map(lambda _: mount(source, "readahead=3M"), range(8)))
    assert [mounted.status()["readahead"] for mounted in mounts] == [3 * MIB] * 8


@pytest.mark.plain_build
@FORMATS
def test_a_kernel_that_fills_short_reads_gets_no_erofs(encode, mount, save, big, tmp_path):
    need_erofs()
    faulty = os.environ | {"LD_PRELOAD": str(BUILD / "tests/libzero-filling.so")}
    mounted = mount(source := save(encode([big])), env=faulty)
    check_file(mounted / mounted.names()[0], big.buffers[0])
    status = mounted.status()
    assert status["data_path"] == "direct" and "with zeros" in status["data_path_reason"]
    for io in "extents", "relay":
        command = MOUNT, source, tmp_path, "-o", f"io={io}"
        assert "with zeros" in refusal(*command, env=faulty, status=32)


def test_probing_logs_no_kernel_error(fuse, save, big):
    """Also on overlayfs, as in a container, which EROFS would refuse aloud."""
    need_root()
    save(wire.container([big]), "lower/container")
    save(wire.stream([big]), "lower/stream")
    script = """mkdir upper work top mnt
        mount -t overlay top -o lowerdir=lower,upperdir=upper,workdir=work top
        export TMPDIR=$PWD/top XDG_CACHE_HOME=$PWD/top
        for source in top/container top/stream lower/container lower/stream; do
            "$1" $source mnt; jq -r .data_path mnt/.hurray/status.json; umount mnt
        done"""
    with open(os.open("/dev/kmsg", os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as log:
        log.seek(0, os.SEEK_END)
        paths = privately(script, MOUNT).stdout.decode().split()
        records = list(iter(lambda: log.read(8192), None))
    assert paths == (["relay", "relay", "extents", "relay"] if has_erofs() else ["direct"] * 4)
    errors = [record for record in records if int(record.split(b",")[0]) & 7 <= 4]
    assert not [error for error in errors if b"erofs" in error or b"blockdev" in error]
