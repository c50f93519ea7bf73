"""What a mount shows."""

import errno
import json
import math
import os
import struct

import jsonschema
import numpy as np
import pytest

from tests.support import model, wire
from tests.support.harness import ROOT, check_tree, check_values, hurray, run

BYTE = np.array([7], np.uint8)


@pytest.mark.parametrize("seed", range(8))
def test_a_random_tree_is_written_mounted_and_equal_to_its_model(seed, mount, save):
    rng = np.random.default_rng(1000 + seed)
    items = [model.random_item(rng) for _ in range(50)]
    if seed % 2:
        given = wire.container(model.named(items), alignment=4096 << seed // 2, sort=seed == 3)
    else:
        given = wire.stream(items)
    written = hurray("pack", save(given), "-o", "-", *([] if seed % 2 else ["--stream"]))
    for content in {given, written}:
        mounted = mount(save(content))
        check_tree(mounted.path, items)
        check_values(mounted / ".views/npy", items)


def test_sidecars_keep_to_the_schema_and_make_up_the_index(mount, save, items):
    schema = json.loads((ROOT / "docs/sidecar.schema.json").read_text())
    extension = struct.pack("<IB15x", 24, 1)
    items += [
        wire.Tensor(0xF2, [2], [bytes(6)], extension=extension),
        wire.Tensor("int8", [2**64 - 1], [b"ab"], 0xF1, struct.pack("<QI", 2**63, 1) + b"x"),
        wire.dense(
            BYTE, statistics=struct.pack("<I4xQ6d8x", 4, 9, 0, -math.inf, math.nan, 0, 0, 0)
        ),
    ]
    source = save(wire.stream(items))
    mounted = mount(source)
    lines = (mounted / ".hurray/index.jsonl").read_bytes()
    assert lines == hurray("ls", source, "--json")
    assert len(lines.splitlines()) == sum(len(list(item.walk())) for item in items)
    validator = jsonschema.Draft202012Validator(schema)
    for sidecar in map(json.loads, lines.splitlines()):
        validator.validate(sidecar)
        assert mounted.json(sidecar.pop("path") + ".json") == sidecar
    assert sidecar["statistics"]["value_min"] == "-Infinity"
    assert mounted.json("000041.json")["shape"] == [None]
    assert mounted.json("000041.json")["layout"]["extension_layout_id"] == str(2**63)


def test_source_offset_leads_to_the_bytes(mount, save, big):
    source = save(wire.stream([big]))
    buffer = mount(source).json("000000.json")["buffers"][0]
    assert source.read_bytes()[buffer["source_offset"] :] == big.buffers[0]


def test_awkward_names_become_distinct_stems(mount, save):
    stems = {
        "a/b": "a%2Fb",
        "a%2Fb": "a%252Fb",
        "..": "%2E.",
        ".hurray": "%2Ehurray",
        "new\nline\0\x7f": "new%0Aline%00%7F",
        "重み x": "重み x",
        "w.bin": "w.bin",
        "000009": "000009",
        "é" * 100: "é" * 100,
        "x" + "é" * 100: "x" + "é" * 89 + "%~9",
        "/" * 70: "%2F" * 60 + "%~10",
    }
    tensors = [wire.dense(np.array([i], np.uint8), name) for i, name in enumerate(stems)]
    group = wire.composite("group", [wire.dense(BYTE, "inner")], name="000009.bin")
    source = save(wire.container([*tensors, group]))
    mounted = mount(source)
    for number, (name, stem) in enumerate(stems.items()):
        assert (mounted / f"{stem}.bin").read_bytes() == bytes([number])
        assert mounted.json(f"{stem}.json")["name"] == name
    assert sorted(os.listdir(mounted / "000009%2Ebin")) == ["inner.bin", "inner.json"]
    for other in "inner.bin", "a%2fb.bin", "000000.bin", "w.bin", "%77.bin.bin", "a%2Fb.scales":
        assert not (mounted / other).exists()
    assert not set(hurray("ls", source)) & {0, 0x7F}


def test_kv_is_plain_json(mount, save):
    kv = {"s": "é", "i": -1, "u": 2**64 - 1, "f": math.inf, "b": True, "x": b"\0\xff", "l": [1, 2]}
    source = mount(save(wire.container([], kv))).json(".hurray/source.json")
    assert source["format"] == "file"
    assert source["kv"] == kv | {"u": str(2**64 - 1), "f": "Infinity", "x": {"base64": "AP8="}}
    assert list(source["kv_types"].values()) == [
        "string",
        "int64",
        "uint64",
        "float64",
        "bool",
        "bytes",
        "int64[]",
    ]


def test_inodes_and_times_are_the_same_everywhere(mount, save, items):
    source = save(wire.stream(items))
    os.utime(source, (0, 1234567890))
    first, second = mount(source), mount(source, "io=splice")
    for entry in os.scandir(first.path):
        status = (second / entry.name).stat()
        assert entry.inode() == entry.stat().st_ino == status.st_ino
        assert status.st_mtime == 1234567890
    assert (first / "000000.json").stat().st_ino != (first / "000001.json").stat().st_ino


def test_a_long_listing_is_whole_and_in_order(mount, save):
    mounted = mount(save(wire.stream([wire.dense(BYTE)]) * 3000))
    wanted = [f"{i:06d}.{extension}" for i in range(3000) for extension in ("bin", "json")]
    assert mounted.names() == wanted == mounted.names()
    assert len((mounted / ".hurray/index.jsonl").read_bytes().splitlines()) == 3000


def test_attributes_statfs_and_read_only(mount, save, big):
    mounted = mount(save(wire.container([big])), "rw", "suid", "dev")
    path = mounted / "big.bin"
    attributes = {name: os.getxattr(path, name).decode() for name in os.listxattr(path)}
    wanted = {"dtype": "uint8", "shape": str(big.shape), "layout": "row_major", "name": "big"}
    assert attributes == {f"user.hurray.{key}": value for key, value in wanted.items()}
    space, flags = os.statvfs(path), os.ST_RDONLY | os.ST_NOSUID | os.ST_NODEV
    assert space.f_blocks * space.f_frsize >= big.shape[0] and space.f_flag & flags == flags
    with pytest.raises(OSError) as caught:
        path.write_bytes(b"")
    assert caught.value.errno == errno.EROFS


def test_views_are_not_listed_so_copying_decodes_nothing(mount, save, items, tmp_path):
    mounted = mount(save(wire.stream(items)))
    run("cp", "-r", mounted.path, tmp_path / "copy")
    assert not (tmp_path / "copy/.views").exists()
    assert os.listdir(mounted / ".views") == ["npy", "safetensors"]


def test_an_empty_file_is_an_empty_stream(mount, save):
    assert mount(save(b"")).names() == []
