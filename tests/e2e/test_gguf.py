"""GGUF files, against the gguf package."""

import json
import os
import struct
from pathlib import Path

import gguf
import jsonschema
import numpy as np
import pytest
import safetensors.numpy

from tests.support import ggufs
from tests.support.folders import MODEL
from tests.support.ggufs import DECODED, PLAIN, Type, by_hand, random_blocks, values_of
from tests.support.harness import (
    HURRAY,
    ROOT,
    assert_same,
    capped_refusal,
    hurray,
    read_at,
    refusal,
    run,
)

ONES = np.ones((2, 3), "f4")
Value = gguf.GGUFValueType


def listed(source):
    return {
        line["name"]: line
        for line in map(json.loads, hurray("ls", "--json", source).split(b"\n")[:-1])
    }


def random_tensors(rng):
    def shape():
        return rng.integers(1, 5, rng.integers(1, 5))

    tensors = {f"blk.{kind}": random_blocks(rng, kind, *shape()) for kind in [*DECODED, "BF16"]}
    tensors["large"] = random_blocks(rng, rng.choice(DECODED), 1100, 9)
    return tensors | {kind: (rng.normal(size=shape()) * 50).astype(PLAIN[kind]) for kind in PLAIN}


@pytest.mark.parametrize("way", ["file", "packed", "copied", "zstd", "pipe", "served"])
def test_values_are_those_of_the_gguf_package(way, mount, serve):
    rng = np.random.default_rng(list(way.encode()))
    source = ggufs.write(Path("m.gguf"), random_tensors(rng))
    content, reader = source.read_bytes(), gguf.GGUFReader(source)
    if way == "copied":
        run("cp", "-r", "--no-preserve=mode", mount(source).path, source := "copy")
    if way in ("packed", "copied"):
        hurray("pack", source, "-o", source := "m.hry")
    if way == "zstd":
        run("zstd", source, "-o", source := "m.zst")
    source = serve(source).url if way == "served" else "-" if way == "pipe" else source
    mounted = mount(source, "verify", input=content)
    viewed = safetensors.numpy.load_file(mounted / ".views/safetensors" / MODEL)
    for tensor in reader.tensors:
        kind, path = tensor.tensor_type, mounted / f".views/npy/{tensor.name}.npy"
        wanted = np.array(tensor.data if kind.name in PLAIN else values_of(tensor.data, kind))
        sidecar = mounted.json(f"{tensor.name}.json")
        assert (mounted / f"{tensor.name}.bin").read_bytes() == tensor.data.tobytes()
        assert sidecar["shape"] == tensor.shape[::-1].tolist()
        if way == "file" or kind.name in DECODED:
            assert sidecar["gguf"]["type"] == kind.name and not sidecar["gguf"]["raw"]
        assert_same(np.load(path), wanted)
        assert_same(viewed[tensor.name].astype(wanted.dtype), wanted)


def test_a_read_may_start_and_end_inside_a_block(mount):
    rng = np.random.default_rng(1)
    tensors = {kind: random_blocks(rng, kind, 3, 2) for kind in DECODED}
    mounted = mount(ggufs.write("m.gguf", tensors), "view=npy", "io=splice")
    for kind in DECODED:
        whole = (mounted / f"{kind}.npy").read_bytes()
        assert_same(np.load(mounted / f"{kind}.npy"), values_of(*tensors[kind]))
        fd = os.open(mounted / f"{kind}.npy", os.O_RDONLY | os.O_DIRECT)
        for start, size in rng.integers(1, len(whole), (20, 2)):
            assert os.pread(fd, size, start) == whole[start : start + size]
        os.close(fd)


def test_other_types_are_raw_and_say_so(mount, save):
    rng = np.random.default_rng(2)
    # The package has the wrong size for Q8_1.
    others = {kind.name for kind in Type} - {*PLAIN, *DECODED, "BF16", "Q8_1"}
    tensors = {kind: random_blocks(rng, kind, 2, 3) for kind in sorted(others)}
    mounted = mount(ggufs.write("m.gguf", tensors | {"ones": ONES}))
    schema = json.loads((ROOT / "docs/sidecar.schema.json").read_text())
    for kind, (blocks, _) in tensors.items():
        elements, size = gguf.GGML_QUANT_SIZES[Type[kind]]
        sidecar = mounted.json(f"{kind}.json")
        assert list(sidecar["gguf"].values()) == [kind, elements, size, True]
        assert sidecar["shape"] == [2, 3 * elements]
        assert (mounted / f"{kind}.bin").read_bytes() == blocks.tobytes()
    jsonschema.validate(sidecar, schema)
    assert os.listdir(mounted / ".views/npy") == ["ones.npy"]
    assert hurray("ls", "m.gguf").count(b"(raw)") == len(others)

    newer = by_hand([("new", [8], 99, 0), ("w", [1], 24, 32)], data=bytes(range(33)), version=2)
    mounted = mount(save(newer))
    assert mounted.json("new.json")["gguf"]["type"] == "99"
    assert (mounted / "new.bin").read_bytes() == bytes(range(32))


@pytest.mark.parametrize("order", gguf.GGUFEndian)
def test_all_metadata(order, mount):
    numbers = {
        f"{sign}INT{bits}": 2**bits - 1 if sign else -(2 ** (bits - 1))
        for sign in ("", "U")
        for bits in (8, 16, 32, 64)
    }
    scalars = numbers | {"FLOAT32": 0.25, "FLOAT64": 0.1, "BOOL": True, "STRING": "é\n\0"}
    tokens = [f"token {number}" for number in range(20_000)]

    def prepare(writer):
        writer.add_custom_alignment(256)
        for name, value in scalars.items():
            writer.add_key_value(name, value, Value[name])
            writer.add_key_value(f"{name}s", [value] * 2, Value.ARRAY, Value[name])
        writer.add_token_list(tokens)
        writer.add_array("nested", [[1, 2], [3]])
        writer.add_key_value("stray", [b"a", b"\xff"], Value.ARRAY, Value.STRING)

    tensors = {"w": ONES, "q": random_blocks(np.random.default_rng(3), "Q8_0", 1)}
    mounted = mount(ggufs.write("m.gguf", tensors, prepare, endianess=order))
    source = mounted.json(".hurray/source.json")
    scalars["UINT64"] = str(scalars["UINT64"])
    assert source["format"] == "gguf"
    assert source["kv"] == {
        "general.architecture": "test",
        "general.alignment": 256,
        **scalars,
        **{f"{name}s": [value] * 2 for name, value in scalars.items()},
        "tokenizer.ggml.tokens": tokens,
        "nested[0]": [1, 2],
        "nested[1]": [3],
        "stray": [{"base64": "YQ=="}, {"base64": "/w=="}],
    }
    assert_same(np.load(mounted / ".views/npy/w.npy"), ONES)
    sidecar = mounted.json("q.json")
    assert sidecar["gguf"]["raw"] == (order == gguf.GGUFEndian.BIG)
    offset = sidecar["buffers"][0]["source_offset"]
    assert offset % 256 == 0 and read_at("m.gguf", offset, 34) == tensors["q"][0].tobytes()


def test_a_split_file_is_one_model(mount, serve):
    os.mkdir("in")
    tensors = {f"t{number}": ONES * number for number in range(5)}
    ggufs.write("in/m.gguf", tensors, split_max_tensors=2, small_first_shard=True)
    parts = sorted(Path("in").iterdir())
    hurray("pack", "in", "-o", "packed")
    for source in parts[0], parts[2], serve(parts[1]).url, "in", "packed":
        mounted = mount(source)
        assert not mounted.said
        assert mounted.json(".hurray/source.json")["kv"]["general.architecture"] == "test"
        for name, array in tensors.items():
            assert_same(np.load(mounted / f".views/npy/{name}.npy"), array)
    run("diff", "-r", "in", mounted / ".views/safetensors")

    assert b"read alone" in run(HURRAY, "ls", "-", input=parts[1].read_bytes()).stderr
    ggufs.write(parts[3], {})
    assert "should have 5 tensors, but its files hold 4" in refusal(HURRAY, "ls", parts[0])
    parts[3].unlink()
    for source in parts[0], "in":
        assert "m-00004-of-00004.gguf is missing" in refusal(HURRAY, "ls", source)


def test_each_quantization_in_a_folder_is_a_source(mount, save):
    save(b"{}", "in/config.json")
    for name in "Q4", "Q8":
        ggufs.write(f"in/m.{name}.gguf", {name: ONES})
    mounted = mount("in")
    for name in "Q4", "Q8":
        assert_same(np.load(mounted / f"m.{name}.gguf/.views/npy/{name}.npy"), ONES)


def test_a_file_that_is_cut_anywhere_is_refused(save):
    content = by_hand([("w", [32], 8, 0)], [("k", 8, struct.pack("<Q", 1) + b"v")], bytes(34))
    assert list(listed(save(content))) == ["w"]
    for size in range(4, len(content), 5):
        assert "cut short" in refusal(HURRAY, "ls", save(content[:size]))


def array(kind, count):
    return [("k", 9, struct.pack("<IQ", kind, count))]


FAULTS = {
    "version 1 is not": by_hand(version=1),
    "limit of 262144 tensors": b"GGUF" + struct.pack("<IQQ", 3, 1 << 40, 0),
    "or 65536 keys": b"GGUF" + struct.pack("<IQQ", 3, 0, 1 << 40),
    "header is over the limit": by_hand(entries=[("k", 8, struct.pack("<Q", 1 << 35))]),
    "over the limit of 128 MiB": by_hand(entries=array(0, 100 << 20)),
    "cut short": by_hand(entries=array(8, 1 << 62)),
    "more keys than the limit": by_hand(entries=array(9, 1 << 20)),
    "nest deeper": by_hand(entries=[("k", 9, struct.pack("<IQ", 9, 1) * 99)]),
    "unknown value type 13": by_hand(entries=[("k", 13, b"")]),
    "there twice": by_hand(entries=[("k", 0, b"1")] * 2),
    "general.alignment": by_hand(entries=[("general.alignment", 4, bytes(4))]),
    "more axes": by_hand([("w", [1] * 9, 0, 0)]),
    "too large": by_hand([("w", [1 << 40] * 2, 0, 0)]),
    "whole blocks of Q4_K": by_hand([("w", [32, 8], 12, 0)]),
    "past the end": by_hand([("w", [1], 0, 2**64 - 32)]),
    "overlaps": by_hand([("a", [9], 0, 0), ("b", [1], 0, 32)]),
    "two items have this name": by_hand([("a", [1], 0, 0), ("a", [1], 0, 32)]),
    "format before GGUF": b"tjgg\3\0\0\0",
}


def test_faults_are_refused_in_little_memory(save):
    for cause, content in FAULTS.items():
        os.truncate(path := save(content), 1 << 40)
        assert cause in capped_refusal(HURRAY, "ls", path)
