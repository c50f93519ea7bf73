"""NumPy's .npz, and what it shares with any zip."""

import io
import json
import os
import re
import struct
import zipfile
import zlib
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from tests.support.checkpoints import zipped
from tests.support.harness import (
    HURRAY,
    MIB,
    assert_same,
    capped_refusal,
    evict,
    hurray,
    noise,
    read_at,
    refusal,
    run,
)

TYPES = ["?", "i1", "u1", "<i2", ">u2", "i4", ">i8", "f2", "f4", ">f4", "f8", "c8", ">c16"]


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def random_arrays(rng):
    arrays = {}
    for number, dtype in enumerate(TYPES):
        array = np.array(rng.integers(3, size=rng.integers(0, 9, rng.integers(4))), dtype)
        arrays[f"a.{number}"] = array.T if rng.integers(2) else array
    return arrays | {"large": rng.normal(size=(700, 600)), "mask": rng.random(3 * MIB) < 0.5}


@pytest.mark.parametrize("way", ["file", "packed", "folder", "pipe", "served"])
@pytest.mark.parametrize("write", [np.savez, np.savez_compressed])
def test_values_are_those_of_numpy(write, way, mount, serve):
    os.mkdir("in")
    write(
        source := "in/a.npz",
        np.arange(3),
        **random_arrays(np.random.default_rng(list(way.encode()))),
    )
    content, loaded = Path(source).read_bytes(), np.load(source)
    if way in ("packed", "folder"):
        hurray("pack", "in" if way == "folder" else source, "-o", source := "out")
    source = serve(source).url if way == "served" else "-" if way == "pipe" else source
    mounted = mount(source, input=content)
    for name, array in loaded.items():
        got = np.load(mounted / ".views/npy" / ("a.npz" if way == "folder" else "") / f"{name}.npy")
        assert_same(got, array.astype(array.dtype.newbyteorder("=")))
    if way == "folder":
        run("diff", "-r", "in", mounted / ".views/safetensors")
    if way == "file":
        assert mounted.json(".hurray/source.json")["format"] == "npz"
        assert ("source_offset" in mounted.json("large.json")["buffers"][0]) == (write is np.savez)


def test_only_what_is_read_is_inflated(mount):
    np.savez_compressed("a.npz", a=np.arange(MIB), b=-np.arange(MIB))
    mounted = mount("a.npz", "view=npy")
    assert b".npy in a" not in hurray("cache")
    assert_same(np.load(mounted / "b.npy"), -np.arange(MIB))
    assert re.findall(rb"(\w).npy in a", hurray("cache")) == [b"b"]


def test_what_is_no_tensor_is_named(mount, save):
    others = {"names": np.array(["a"]), "objects": np.array([{}]), "rows": np.zeros(1, "i4,f4")}
    members = {f"{name}.npy": npy(array) for name, array in others.items()}
    mounted = mount(save(zipped(members | {"notes\x1b": b"x", "d/": b"", "d/w.npy": npy(1.5)})))
    left_out = mounted.json(".hurray/source.json")["kv"]["hurrayfs.left_out"]
    assert [entry.split()[0] for entry in left_out] == [*others, "notes\\x1B"]
    assert all(entry in mounted.said for entry in left_out[:3])
    assert np.load(mounted / ".views/npy/d%2Fw.npy") == 1.5
    np.savez("empty.npz")
    assert b"0 tensors" in hurray("ls", "empty.npz")


@pytest.mark.parametrize("size", [1000, MIB])
@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_damaged_data(method, size, mount, save):
    content = bytearray(zipped({"a.npy": npy(noise(size)), "b.npy": npy(7)}, method))
    content[size * 9 // 10] ^= 1
    path = save(content)
    assert "checksum" in run(HURRAY, "verify", path, status=1).stderr.decode()
    assert "checksum" in refusal(HURRAY, "stats", path)
    assert "checksum" in refusal(HURRAY, "show", path, "a[0]")
    mounted = mount(path, "view=npy")
    with pytest.raises(OSError, match="Input/output"):
        (mounted / "a.npy").read_bytes()
    assert np.load(mounted / "b.npy") == 7


@pytest.mark.parametrize("io", ["auto", "direct"])
def test_a_damaged_member_on_a_page_is_not_read_past_us(io, mount, save):
    data = noise(MIB)
    name = "a" * (4096 - 30 - len(".npy") - (len(npy(data)) - MIB))
    content = bytearray(zipped({f"{name}.npy": npy(data), "b.npy": npy(data)}))
    assert content.index(data[:64].tobytes()) == 4096
    content[MIB] ^= 1
    evict(path := save(content))
    mounted = mount(path, f"io={io}")
    with pytest.raises(OSError, match="Input/output"):
        read_at(next(mounted.path.glob("a*.bin")), 0, 1)
    assert (mounted / "b.bin").read_bytes() == data.tobytes()


class Sparse(io.FileIO):
    def write(self, data):
        return super().write(data) if len(data) < MIB else self.seek(len(data), os.SEEK_CUR)


def test_members_past_four_gigabytes(mount):
    size, piece = 5 << 30, bytes(16 * MIB)
    with (
        mock.patch("zipfile.crc32", lambda data, *crc: zlib.crc32(data[:1000], *crc)),
        Sparse("a.npz", "w+") as file,
        zipfile.ZipFile(file, "w") as archive,
    ):
        archive.comment = b"PK\5\6 is no end record"
        with archive.open("big.npy", "w", force_zip64=True) as member:
            header = {"descr": "|u1", "fortran_order": False, "shape": (size,)}
            np.lib.format.write_array_header_1_0(member, header)
            for _ in range(size // len(piece)):
                member.write(piece)
        archive.writestr("after.npy", npy(np.arange(5)))
    mounted = mount("a.npz")
    assert (mounted / "big.bin").stat().st_size == size
    assert_same(np.load(mounted / ".views/npy/after.npy"), np.arange(5))


def test_a_directory_shows_no_other_zip(save, serve):
    for name in "a.npz", "backup.zip":
        save(zipped({"a.npy": npy(1)}), f"in/{name}")
    save(zipped({"word/document.xml": b""}), "in/b.docx")
    for source in "in", serve("in").url:
        assert json.loads(hurray("ls", "--json", source))["path"] == "a.npz/a"
    assert json.loads(hurray("ls", "--json", serve("in/backup.zip").url))["path"] == "a"


def patched(content, offset, layout, *values):
    """Changes the last entry of the directory."""
    content = bytearray(content)
    struct.pack_into(layout, content, content.rindex(b"PK\1\2") + offset, *values)
    return content


def test_faults_are_refused_in_little_memory(save):
    good = zipped({"a.npy": npy(1), "b.npy": npy(2)})
    deflated = zipped({"a.npy": npy(1)}, zipfile.ZIP_DEFLATED)
    faults = {
        "neither a .npz nor": zipped({"readme": b""}),
        "encrypted": patched(good, 8, "<H", 1),
        "method 12": zipped({"a.npy": npy(1)}, zipfile.ZIP_BZIP2),
        "do not fit together": patched(deflated, 24, "<I", 1 << 31),
        "more data than its shape": patched(deflated, 24, "<I", 999),
        "bad deflate data": patched(deflated, 20, "<I", 9),
        "outside the zip": patched(good, 20, "<II", 1 << 30, 1 << 30),
        "not where the zip's directory": patched(good, 42, "<I", 0),
        "overlaps": patched(good, 42, "<I1s", 0, b"a"),
        "directory is damaged": patched(good, 28, "<H", 9999),
        "a.npy: the .npy file is cut short": zipped({"a.npy": npy(1)[:-1]}),
    }
    for cause, content in faults.items():
        assert cause in capped_refusal(HURRAY, "ls", save(content))
    for size in range(4, len(good), 37):
        assert "cut short" in refusal(HURRAY, "ls", save(good[:size]))
    with open(save(good), "r+b") as file:
        file.seek(1 << 32)
        file.write(struct.pack("<4s8xIIH", b"PK\5\6", 1 << 31, 0, 0))
    assert "over the limit" in capped_refusal(HURRAY, "ls", file.name)
