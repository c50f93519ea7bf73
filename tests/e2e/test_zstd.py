"""Compressed sources."""

import os
import struct
from pathlib import Path

import numpy as np
import pytest

from tests.support import model, wire
from tests.support.harness import (
    HURRAY,
    MIB,
    check_file,
    check_tree,
    check_values,
    hurray,
    noise,
    read_at,
    refusal,
    run,
)


def frames_of(packed):
    count = struct.unpack_from("<I", packed, len(packed) - 9)[0]
    return np.frombuffer(packed[-9 - 8 * count : -9], "<u4").reshape(count, 2)


@pytest.fixture
def packed(save, big):
    return hurray("pack", save(wire.container([big])), "--zstd", "-o", "-")


@pytest.mark.parametrize("flags", [[], ["--stream"]])
def test_seekable_output_mounts_and_is_ordinary_zstd(flags, mount, save, items):
    source = save(wire.stream(items) if flags else wire.container(model.named(items)))
    hurray("pack", source, "--zstd=7", "-o", "packed", *flags)
    assert run("zstd", "-dc", "packed").stdout == hurray("pack", source, "-o", "-", *flags)
    mounted = mount("packed")
    check_tree(mounted.path, items)
    check_values(mounted / ".views/npy", items)
    assert b"source_offset" not in (mounted / ".hurray/index.jsonl").read_bytes()


@pytest.mark.parametrize("flags", [[], ["--stream"]])
def test_mounting_decodes_no_data_and_a_read_only_its_frames(flags, mount, save, big):
    hurray("pack", save(wire.stream([big, big])), "--zstd", "-o", "packed", *flags)
    mounted = mount("packed")
    before = mounted.status()["zstd"]
    assert before["bytes_decoded"] < 13_000  # Descriptors, the index and the checksums.
    assert (
        read_at(mounted / "000001.bin", 7 * MIB - 100, 4096)
        == big.buffers[0][7 * MIB - 100 :][:4096]
    )
    assert mounted.status()["zstd"]["frames_decoded"] - before["frames_decoded"] == 2
    check_file(mounted / "000000.bin", big.buffers[0])


def test_a_corrupt_frame_costs_only_its_range(mount, save, packed, big):
    damaged = bytearray(packed)
    damaged[frames_of(packed)[:11, 0].sum() + 5000] ^= 1
    mounted = mount(source := save(damaged))
    with pytest.raises(OSError, match="Input/output"):
        read_at(mounted / "big.bin", 10 * MIB + 5, 1)
    assert read_at(mounted / "big.bin", 0, 10 * MIB) == big.buffers[0][: 10 * MIB]
    assert read_at(mounted / "big.bin", 11 * MIB, 99 * MIB) == big.buffers[0][11 * MIB :]
    assert "frame 11" in mounted.status()["errors"][0]["message"]
    assert "frame 11" in refusal(HURRAY, "verify", source)


def test_a_checksum_in_the_table_is_checked(save):
    content = wire.stream([wire.dense(np.int8([1]))])
    frame = run("zstd", "-c", input=content).stdout  # It ends in the checksum that a table has.
    for checksum, status in (frame[-4:], 0), (b"\0\0\0\0", 1):
        entry = struct.pack("<II", len(frame), len(content)) + checksum
        table = (
            struct.pack("<II", 0x184D2A5E, 21) + entry + struct.pack("<IBI", 1, 0x80, 0x8F92EAB1)
        )
        run(HURRAY, "verify", save(frame + table), status=status)


@pytest.mark.parametrize(
    ("at", "new", "words"),
    [
        (-9, 2**32 - 1, "over the limit"),
        (-9, 2**25, "do not fit"),
        (-9, 3, "does not start"),
        (-17, 2**31, "do not add up"),
        (-13, 10_000, "shorter than"),
    ],
)
def test_a_bad_seek_table(at, new, words, save, packed):
    assert words in refusal(
        HURRAY, "ls", save(packed[:at] + struct.pack("<I", new) + packed[at + 4 :])
    )


@pytest.mark.parametrize(
    "command", ["zstd -c plain", "zstd <plain", "zstd --long=31 <plain", "pzstd -1 -p2 -c plain"]
)
def test_ordinary_output_is_decompressed_once(command, mount, save, big):
    save(wire.container([big]), "plain")
    source = save(run("sh", "-c", command).stdout)
    first = mount(source)
    check_file(first / "big.bin", big.buffers[0])
    assert "hurray pack" in first.said
    assert first.status()["cache"]["fetched_bytes"] == os.path.getsize("plain")
    second = mount(source)
    check_file(second / "big.bin", big.buffers[0])
    assert second.status()["cache"]["fetched_bytes"] == 0


def test_what_cannot_be_decompressed_leaves_nothing(save, big):
    bomb = run("zstd", input=b"HRRY" + bytes(200 * MIB)).stdout
    whole = run("zstd", "-c", save(wire.stream([big]))).stdout
    cases = [("cache_size", bomb), ("cache_size", whole), ("cut short", bomb[:100])]
    for words, content in [*cases, ("not a Hurray", run("zstd", input=b"some text").stdout)]:
        assert words in refusal(HURRAY, "ls", save(content), "--cache-size", "8M")
    assert [path.name for path in Path("cache").glob("*/*")] == ["ledger"]


def seekable(*contents, checksums=False):
    """A frame for each content, from zstd itself, and a table."""
    frames = [run("zstd", "-c", input=content).stdout for content in contents]
    entries = b"".join(
        struct.pack("<II", len(frame), len(content)) + frame[-4:] * checksums
        for frame, content in zip(frames, contents, strict=True)
    )
    footer = struct.pack("<IBI", len(frames), 0x80 * checksums, 0x8F92EAB1)
    return b"".join([*frames, struct.pack("<II", 0x184D2A5E, len(entries) + 9), entries, footer])


def test_joined_files_are_seekable(mount, save, items, big):
    parts = [wire.stream(items[:20]), wire.stream([big]), wire.stream(items[20:])]
    pack = "pack", "-", "--stream", "--zstd", "-o", "-"
    mounted = mount(save(b"".join(hurray(*pack, input=part) for part in parts)))
    assert mounted.status()["zstd"]["bytes_decoded"] < 4 * MIB and mounted.said == ""
    check_tree(mounted.path, [*items[:20], wire.dense(noise(big.shape[0])), *items[20:]])


def test_files_may_be_joined_anywhere_and_differ_in_checksums(mount, save, big):
    whole = wire.container([big])
    first = seekable(whole[:10], whole[10:MIB], checksums=True)
    second = seekable(whole[MIB : 9 * MIB + 1], b"")
    third = seekable(whole[9 * MIB + 1 :], checksums=True)
    rest = second + seekable() + third + seekable()
    mounted = mount(save(seekable() + first + rest))
    check_file(mounted / "big.bin", big.buffers[0])
    assert mounted.status()["zstd"]["bytes_decoded"] == len(whole)
    damaged = first[:-10] + bytes([first[-10] ^ 1]) + first[-9:]
    assert "frame 1 does not match its checksum" in refusal(HURRAY, "verify", save(damaged + rest))


@pytest.mark.parametrize(
    ("at", "change", "words"),
    [
        (-9, 2**25 - 2, "over the limit"),
        (-9, 2**20, "do not fit"),
        (-9, 1, "does not start"),
        (-17, 2**31, "do not add up"),
        (-17, 1, "do not add up"),
        (-17, -1, "do not add up"),
    ],
)
def test_a_bad_table_between_good_ones(at, change, words, save):
    good = seekable(wire.stream([wire.dense(noise(100))]))
    bad = bytearray(good)
    struct.pack_into("<I", bad, at, struct.unpack_from("<I", good, at)[0] + change)
    said = refusal(HURRAY, "ls", save(good + bad + good))
    assert "bad zstd seek table" in said and words in said


def test_joined_files_that_cannot_be_sought_are_decompressed_once(mount, save):
    tensor = wire.dense(noise(100))
    part, plain = seekable(wire.stream([tensor])), run("zstd", input=wire.stream([tensor])).stdout
    for parts, is_seekable in (
        ([part] * 4096, True),
        ([part] * 4097, False),
        ([plain, part], False),
        ([part, plain, part], False),
    ):
        mounted = mount(save(b"".join(parts)))
        assert ("not seekable" not in mounted.said) == is_seekable
        assert len(mounted.names()) == 2 * len(parts)
        check_file(mounted / f"{len(parts) - 1:06d}.bin", tensor.buffers[0])
