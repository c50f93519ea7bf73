"""Every way that bytes reach the kernel gives the same bytes."""

import errno
import mmap
import os
import signal

import numpy as np
import pytest

from tests.support import wire
from tests.support.harness import (
    MIB,
    MOUNT,
    check_file,
    check_tree,
    check_values,
    hurray,
    need_root,
    noise,
    read_at,
    refusal,
    run,
)

FORMATS = pytest.mark.parametrize("encode", [wire.stream, wire.container])


@pytest.fixture(params=["extents", "direct", "splice"])
def io(request):
    if request.param == "extents":
        need_root()
    return request.param


@pytest.fixture(params=["cached", "cold"])
def save(request, save):
    """Whether the source is in the page cache decides how it is read."""

    def write(*arguments):
        with open(path := save(*arguments), "rb") as file:
            if request.param == "cold":
                os.fsync(file.fileno())
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        return path

    return write


@FORMATS
def test_sizes_around_every_border(io, encode, mount, save):
    sizes = [0, 1, 4095, 4096, 4097, 512 * 1024, 2 * MIB + 1, 9 * MIB - 7, 300]
    items = [
        wire.dense(noise(size, size), f"t{size}" if encode is wire.container else None)
        for size in sizes
    ]
    mounted = mount(save(encode(items)), f"io={io}")
    check_tree(mounted.path, items)
    check_values(mounted / ".views/npy", items)
    status = mounted.status()
    assert (status["data_path"], status["errors"]) == (io, []) and status["opens"][io] == 32


@FORMATS
def test_root_reads_without_the_daemon(encode, mount, save, big):
    need_root()
    mounted = mount(save(encode([big])))
    stem = mounted.names()[0].removesuffix(".bin")
    check_file(mounted / f"{stem}.bin", big.buffers[0])
    assert np.array_equal(np.memmap(mounted / f"{stem}.bin", mode="r"), big.values)
    assert np.array_equal(np.load(mounted / f".views/npy/{stem}.npy", mmap_mode="r"), big.values)
    assert (mounted / ".views/safetensors/model.safetensors").read_bytes().endswith(big.buffers[0])
    status = mounted.status()
    assert (status["data_path"], status["data_path_reason"], status["reads"]) == (
        "extents",
        None,
        0,
    )


def test_a_view_may_end_before_its_buffer_does(io, mount, save):
    data = noise(MIB)
    tensor = wire.Tensor("uint8", [MIB - 70000], [data.tobytes()], values=data[:-70000])
    mounted = mount(save(wire.stream([tensor, tensor])), f"io={io}")
    check_tree(mounted.path, [tensor, tensor])
    check_values(mounted / ".views/npy", [tensor, tensor])


def test_more_files_than_one_image_holds(mount, save):
    need_root()
    items = [wire.dense(np.array([i], np.int32)) for i in range(1100)]
    mounted = mount(save(wire.stream(items)), "io=extents")
    for i, item in enumerate(items):
        assert (mounted / f"{i:06d}.bin").read_bytes() == item.buffers[0]
    assert mounted.status()["reads"] == 0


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


@FORMATS
def test_a_source_renamed_over_keeps_its_bytes(io, encode, mount, save, big):
    source = save(encode([big]))
    mounted = mount(source, f"io={io}")
    save(b"something else").rename(source)
    check_file(mounted / mounted.names()[0], big.buffers[0])


@FORMATS
@pytest.mark.parametrize("opened_before", [False, True])
def test_a_truncated_source_gives_an_error_never_zeros(io, encode, opened_before, mount, save, big):
    source = save(encode([big]))
    mounted = mount(source, f"io={io}")
    path, got = mounted / mounted.names()[0], b""
    with open(path if opened_before else os.devnull, "rb", buffering=0) as early:
        os.truncate(source, 10 * MIB + 1234)
        with (
            pytest.raises(OSError) as caught,
            early if opened_before else open(path, "rb", buffering=0) as file,
        ):
            while data := file.read(MIB):
                got += data
    assert caught.value.errno == errno.EIO and big.buffers[0].startswith(got)


def test_a_source_rewritten_in_place_is_stale(io, mount, save, big):
    source = save(wire.stream([big]))
    os.utime(source, (0, 1))
    mounted = mount(source, f"io={io}")
    with open(source, "r+b") as file:
        os.pwrite(file.fileno(), b"changed", MIB)
    with pytest.raises(OSError) as caught:
        (mounted / "000000.bin").read_bytes()
    assert caught.value.errno in (errno.ESTALE, errno.EIO)
    assert "modified" in mounted.status()["errors"][0]["message"]


def test_a_listing_leaves_a_mapping_alone(io, mount, save, big):
    mounted = mount(save(wire.stream([big])), f"io={io}")
    with (
        open(mounted / "000000.bin", "rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY) as mapped,
    ):
        mapped[:4] = b"mine"
        run("ls", "-lR", mounted.path)
        assert mapped[:] == b"mine" + big.buffers[0][4:]


def test_a_mapping_through_extents_outlives_the_daemon(mount, save, big):
    need_root()
    mounted = mount(save(wire.stream([big])))
    array = np.memmap(mounted / "000000.bin", mode="r")
    os.kill(mounted.pid, signal.SIGKILL)
    mounted.wait_for_exit()
    assert np.array_equal(array, big.values)


def test_a_source_on_another_mount_falls_back_by_itself(mount, save, big):
    inner = wire.dense(np.frombuffer(wire.stream([big]), np.uint8))
    outer = mount(save(wire.stream([inner])))
    mounted = mount(outer / "000000.bin")
    check_file(mounted / "000000.bin", big.buffers[0])
    assert mounted.status()["data_path_reason"]


def test_a_forced_path_that_cannot_work_fails_the_mount(fuse, save, big, tmp_path):
    packed = save(hurray("pack", save(wire.stream([big])), "--zstd", "-o", "-"))
    assert "compressed" in refusal(MOUNT, packed, tmp_path, "-o", "io=extents", status=32)
