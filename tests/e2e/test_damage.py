"""Bad input gets one clear line, and leaves nothing mounted."""

import os
import struct

import numpy as np
import pytest

from tests.support import model, wire
from tests.support.harness import HURRAY, MOUNT, hurray, is_mounted, refusal, run

ARRAY = np.arange(12, dtype=np.float32).reshape(3, 4)
STREAM = wire.stream([wire.dense(ARRAY)])
TWO = [wire.dense(ARRAY, "a"), wire.dense(ARRAY, "b")]
CONTAINER, NO_CRC = (wire.container(TWO, {"k": "v", "j": True}, crc=crc) for crc in (True, False))


def patched(data, at, new):
    return data[:at] + new + data[at + len(new) or len(data) :]


def half(offset):
    return wire.dense(ARRAY, shard=([3, 8], [0, offset]))


def partition(*members, **more):
    return wire.composite("partition", list(members), "float32", [3, 8], **more)


def bad_csr():
    tensor = model.plain_tensor(np.random.default_rng(0), "int8", "csr", [9, 9])
    tensor.buffers[2] = patched(tensor.buffers[2], 8, struct.pack("<Q", 1000))
    return tensor


DAMAGED = {
    "which is cut short": wire.safetensors([("w", "U8", [1], b"x")])[:-1],
    "git lfs pull": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n",
    ".npy file is cut short": b"\x93NUMPY\1\0",
    "web page": b"<!DOCTYPE html>",
    "not a Hurray file": b"hello, world",
    "descriptor is cut short": STREAM + STREAM[:7],
    "inside a descriptor": STREAM[:30],
    "only 47 follow": STREAM[:-1],
    "at byte 109: a descriptor must start": STREAM + bytes(20),
    "but only 48 follow": patched(STREAM, 45, struct.pack("<Q", 2**63)),
    "torn composite": wire.stream([partition(half(0), count=2)]),
    "gap": wire.stream([partition(half(0))]),
    "overlap": wire.stream([partition(half(0), half(3))]),
    "no trailer": CONTAINER[:-1],
    "several containers are joined": CONTAINER * 2,
    "joined in this file": wire.container([]) + CONTAINER,
    "merge them with hurray pack": NO_CRC * 2 + wire.container(TWO[:1], crc=False),
    "no room for a header": CONTAINER[:70],
    "container version 2": patched(CONTAINER, 8, b"\2"),
    "reserved file flag": patched(CONTAINER, 12, b"\x0c"),
    "between 4096 and 2 MiB": wire.container(TWO, alignment=2048),
    "CRC-32C": patched(CONTAINER, -74, b"c"),
    "does not announce": patched(CONTAINER, 12, b"\0"),
    "lies outside the file": patched(CONTAINER, -32, struct.pack("<Q", 2**62)),
    "too short for its": patched(NO_CRC, -40 - 78, struct.pack("<Q", 2**23)),
    "two items have this name": wire.container([TWO[0], TWO[0]]),
    "claims to be sorted": patched(wire.container(TWO[::-1]), 12, b"\6"),
    "outside its place": patched(NO_CRC, -60, struct.pack("<Q", 4096)),
    "overlaps what comes before": patched(NO_CRC, -72, struct.pack("<Q", 64)),
    "framed as 60": patched(NO_CRC, -64, struct.pack("<I", 60)),
    "key is there twice": CONTAINER.replace(b"\1\0j\5", b"\1\0k\5"),
    "unknown value tag 0x09": CONTAINER.replace(b"\1\0j\5", b"\1\0j\x09"),
    "neither 0 nor 1": CONTAINER.replace(b"j\5\1", b"j\5\2"),
}


@pytest.mark.parametrize("words", DAMAGED)
def test_a_damaged_source_is_refused(words, fuse, save, tmp_path):
    source = save(DAMAGED[words])
    line = refusal(MOUNT, source, tmp_path, status=32)
    assert words in line and str(source) in line and not is_mounted(tmp_path)
    assert words in run(HURRAY, "verify", source, status=1).stderr.decode()


def test_unused_room_before_the_trailer_is_no_fault(save):
    roomy = CONTAINER[:-40] + bytes(5000) + CONTAINER[-40:]
    assert hurray("ls", save(roomy)) == hurray("ls", save(CONTAINER))


def test_what_is_no_file_is_refused(fuse, tmp_path):
    assert "hurray pack" in refusal(MOUNT, tmp_path, tmp_path, status=32)
    assert "No such file" in refusal(MOUNT, "missing", tmp_path, status=32)
    assert "device" in refusal(MOUNT, "/dev/zero", tmp_path, status=32)


def test_names_in_errors_stay_on_their_line(save):
    twice = [wire.dense(ARRAY, "\x1b[31m\nred")] * 2
    assert "\\x1B[31m\\x0Ared" in refusal(HURRAY, "ls", save(wire.container(twice), "a\nb"))


def test_permissive_mode_shows_what_can_be_framed(mount, save):
    unknown = [
        wire.Tensor(0x7E, [2], [b"type"]),
        wire.Tensor("int8", [2], [b"layout"], 0x33, b"\1\2\3"),
    ]
    items = [*unknown, wire.Tensor("int32", [9], [b"short"]), partition(half(0)), wire.dense(ARRAY)]
    content = wire.stream([*items, partition(half(0), half(4))])[:-1]
    mounted = mount(save(content), "permissive")
    for number, data in enumerate([b"type", b"layout", b"short"]):
        assert (mounted / f"{number:06d}.bin").read_bytes() == data
        assert mounted.json(f"{number:06d}.json")["error"]
    for stem in "000003", "000005":
        assert not (mounted / stem).exists()
        assert (mounted / f"{stem}%~torn/000000.bin").read_bytes() == ARRAY.tobytes()
    assert [name for name in os.listdir(mounted / ".views/npy") if name.endswith(".npy")] == [
        "000004.npy"
    ]
    assert "unknown type" in mounted.status()["damage"]


def test_verify_reports_each_fault_with_its_item_and_offset(save):
    items = [bad_csr(), wire.dense(ARRAY), wire.Tensor("int32", [9], [b"short"]), bad_csr()]
    lines = run(HURRAY, "verify", save(wire.stream(items)), status=1).stderr.decode().splitlines()
    assert [line.split("item ")[1][:6] for line in lines] == ["000002", "000000", "000003"]
    assert all("byte " in line for line in lines)
    assert hurray("verify", save(CONTAINER)) == b"ok: 2 items\n"


def test_bad_contents_mount_but_are_not_decoded_or_packed(mount, save, tmp_path):
    source = save(wire.stream([bad_csr()]))
    assert "row_ptr" in refusal(MOUNT, source, tmp_path, "-o", "verify", status=32)
    assert "row_ptr" in refusal(HURRAY, "pack", source, "-o", "out")
    mounted = mount(source)
    assert (mounted / "000000.row_ptr").read_bytes() == bad_csr().buffers[2]
    with pytest.raises(OSError, match="Input/output"):
        (mounted / ".views/npy/000000.npy").read_bytes()
    assert "item 000000" in mounted.status()["errors"][0]["message"]
