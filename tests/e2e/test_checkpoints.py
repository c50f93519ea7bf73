"""PyTorch checkpoints. test_pytorch.py checks the same against PyTorch itself."""

import argparse
import collections
import json
import os
import pickle
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from tests.support import folders
from tests.support.checkpoints import (
    STORAGES,
    Call,
    Storage,
    checkpoint,
    members,
    random_view,
    stand_in,
    tensor,
    utility,
    zipped,
)
from tests.support.harness import (
    HURRAY,
    assert_same,
    capped_refusal,
    hurray,
    in_numpy_type,
    noise,
    refusal,
    run,
)

TYPES = [*STORAGES, "uint16", "uint64", ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2fnuz]
ONES = np.ones((2, 3), "f4")


def paths(source):
    return [json.loads(line)["path"] for line in hurray("ls", "--json", source).splitlines()]


@pytest.mark.parametrize(
    ("way", "protocol"),
    [("file", 2), ("packed", 3), ("big-endian", 4), ("deflated", 5), ("folder", 2), ("served", 2)],
)
def test_views_of_shared_storages(way, protocol, mount, save, serve):
    rng = np.random.default_rng(list(way.encode()))
    bases = [
        np.array(rng.integers(-9, 9, 200).clip(0 if t == "bool" else -9)).astype(t) for t in TYPES
    ]
    views = {
        f"layer.{i}": [random_view(rng, base) for _ in range(5)] for i, base in enumerate(bases)
    }
    content = {"model": {name: [tensor(view) for view in views[name]] for name in views}}
    found = members(content, protocol, "big" if way == "big-endian" else "little")
    source = save(zipped(found, zipfile.ZIP_DEFLATED * (way == "deflated")), "in/a.pt")
    if way in ("packed", "folder"):
        hurray("pack", "in" if way == "folder" else source, "-o", source := "out")
    mounted = mount(serve(source).url if way == "served" else source, "verify")
    for name in views:
        for position, view in enumerate(views[name]):
            got = np.load(mounted / f".views/npy/model.{name}.{position}.npy")
            assert_same(got, in_numpy_type(view))
    if way == "folder":
        run("diff", "-r", "in", mounted / ".views/safetensors")


def test_a_buffer_is_the_bytes_that_its_view_spans(mount, save):
    base = np.arange(24, dtype="i4")
    grid = base.reshape(4, 6)
    views = {
        "rows": grid[1:3],
        "turned": grid.T,
        "column": grid[:, 2],
        "one": base[5:6].reshape(()),
    }
    mounted = mount(save(checkpoint({name: tensor(view) for name, view in views.items()})))
    for name, kind, span in (
        ("rows", "row_major", base[6:18]),
        ("turned", "column_major", base),
        ("column", "strided", base[2:21]),
        ("one", "row_major", base[5:6]),
    ):
        assert mounted.json(f"{name}.json")["layout"]["kind"] == kind
        assert (mounted / f"{name}.bin").read_bytes() == span.tobytes()


def test_a_view_that_owes_a_change_of_sign(mount, save):
    z, x = np.array([1 + 2j, 3 - 4j]), np.array([1.5, -2], "f2")
    content = {"conj": tensor(z, {"conj": True}), "neg": tensor(x, {"neg": True})}
    mounted = mount(save(checkpoint(content)), "view=npy")
    assert_same(np.load(mounted / "conj.npy"), z.conj())
    assert_same(np.load(mounted / "neg.npy"), -x)


@pytest.mark.parametrize("protocol", [2, 4])
def test_plain_values_are_metadata_and_the_rest_is_named(protocol, mount, save):
    state = collections.OrderedDict(w=utility("_rebuild_parameter", tensor(ONES), True, {}))
    state._metadata = {"": {"version": 1}}
    plain = {"epoch": 3, "low": -(2**63), "high": 2**64 - 1, "lr": 0.1, "on": True, "note": "é"}
    ring = []
    ring.append(ring)
    others = {"args": argparse.Namespace(), "set": {1}, "huge": 2**64, "ring": ring, (1, 2): 3}
    others |= {"sparse": utility("_rebuild_sparse_tensor"), "run": Call(os.mkdir, "was-run")}
    content = plain | others | {"model": state, "none": None, "raw": b"\0\xff", "betas": (0.9, 0.5)}
    content |= {"state": {7: {"step": tensor(ONES)}}, "mixed": [1, "a"], "mixed.0": 2}
    content["size"] = Call(stand_in("torch", "Size"), (2, 3))
    mounted = mount(save(checkpoint(content, protocol=protocol)))
    source = mounted.json(".hurray/source.json")
    left_out = source["kv"].pop("hurrayfs.left_out")
    assert source["format"] == "pytorch" and not os.path.exists("was-run")
    assert source["kv"] == plain | {
        "high": str(2**64 - 1),
        "raw": {"base64": "AP8="},
        "betas": [0.9, 0.5],
        "mixed.0": 1,
        "mixed.1": "a",
        "size": [2, 3],
    }
    names = ["args", "set", "huge", "ring.0", "?", "sparse", "run", "mixed.0"]
    assert [entry.split()[0] for entry in left_out] == names
    assert "args (argparse.Namespace)" in mounted.said and "3 more" in mounted.said
    assert mounted.names() == [
        "model.w.bin",
        "model.w.json",
        "state.7.step.bin",
        "state.7.step.json",
    ]


def test_what_is_saved_by_itself(save):
    assert paths(save(checkpoint(tensor(ONES)), "bias.pt")) == ["bias"]
    said = refusal(HURRAY, "pack", save(checkpoint(argparse.Namespace()), "in/m.pt"), "-o", "out")
    assert "argparse.Namespace" in said and "state_dict()" in said and not os.path.exists("out")
    save(weights(a=ONES), "in/a.pt")
    assert b"m.pt: left out: m (argparse" in run(HURRAY, "ls", "in").stderr


def weights(**arrays):
    return checkpoint({name: tensor(array) for name, array in arrays.items()})


CONFIG = {"config.json": {}}
ONE, TWO = (f"pytorch_model-0000{number}-of-00002.bin" for number in (1, 2))
STATE = {"optimizer.pt": weights(m=ONES), "training_args.bin": checkpoint(argparse.Namespace())}
SHARDS = {ONE: weights(a=ONES), TWO: weights(b=ONES)}
INDEX = {"pytorch_model.bin.index.json": folders.index(a=ONE, b=TWO)}
FOLDERS = [
    (STATE | {"pytorch_model.bin": weights(a=ONES), "model.safetensors.index.json": {}}, ["a"]),
    (STATE | SHARDS | INDEX, ["a", "b"]),
    (
        SHARDS | {"pytorch_model.fp16.bin": weights(h=ONES)},
        ["a", "b", "pytorch_model.fp16%2Ebin/h"],
    ),
    (STATE | {"adapter_model.bin": weights(lora=ONES)}, ["lora"]),
    ({"consolidated.pth": weights(a=ONES), "sub/broken.pt": b"PK\3\4"}, ["a"]),
    (
        {"model_index.json": {}, "unet/diffusion_pytorch_model.bin": weights(a=ONES)},
        ["unet/diffusion_pytorch_model%2Ebin/a"],
    ),
    (SHARDS | {folders.MODEL: folders.weights(s=b"1"), "x.gguf": b"", "y.npz": b""}, ["s"]),
]


@pytest.mark.parametrize(("files", "tensors"), FOLDERS)
def test_a_model_folder(files, tensors, mount, serve):
    folders.write_folder("in", CONFIG | files)
    hurray("pack", "in", "-o", "out")
    for source in "in", "out", serve("in").url:
        assert paths(source) == tensors
        folders.check_view("in", mount(source) / ".views/safetensors")


def test_a_sharded_model_must_be_whole():
    folders.write_folder("in", CONFIG | SHARDS | INDEX)
    assert paths("in/pytorch_model.bin.index.json") == ["a", "b"]
    Path("in", TWO).unlink()
    assert f"{TWO} is missing" in refusal(HURRAY, "ls", "in")


def test_checkpoints_in_a_directory():
    folders.write_folder(
        "in", {"a.pt": weights(a=ONES), "b.pth": weights(b=ONES), "site.pth": b"src\n"}
    )
    assert paths("in") == ["a.pt/a", "b.pth/b"]
    folders.write_folder("bare", {"w.safetensors": folders.weights(s=b"1")} | STATE)
    assert paths("bare") == ["s"]


def test_tied_weights_are_packed_beside_their_file_once():
    shared = np.array(noise(1 << 20))
    folders.write_folder("in", CONFIG | {"pytorch_model.bin": weights(a=shared, b=shared, c=ONES)})
    hurray("pack", "in", "-o", "out")
    assert os.path.getsize("out") < 2.1 * shared.size


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_the_old_format_is_told_with_its_cure(protocol):
    old = pickle.dumps(0x1950A86A20F9469CFC6C, protocol) + pickle.dumps(1001, protocol)
    folders.write_folder("in", CONFIG | {"pytorch_model.bin": old})
    for source in "in", "in/pytorch_model.bin":
        assert "torch.save(torch.load(" in refusal(HURRAY, "ls", source)


def raw(code):
    return zipped({"top/data.pkl": b"\x80\2" + code}, zipfile.ZIP_DEFLATED)


def view(offset, shape, strides):
    return checkpoint(utility("_rebuild_tensor_v2", Storage(ONES), offset, shape, strides, 0, {}))


def test_faults_are_refused_in_little_memory(save):
    laughs = [1, "ha"]
    for _ in range(40):
        laughs = [laughs, laughs]
    good = members({"w": tensor(ONES)})
    faults = [
        ("past the end of its storage", view(1, (2, 3), (3, 1))),
        ("past the end of its storage", view(0, (3, 3), (2**63 - 1, 2**63 - 1))),
        ("not as PyTorch writes", view(5, (2,), (-1,))),
        ("not as PyTorch writes", view(0, (1,) * 65, (1,) * 65)),
        ("data/0 is missing", zipped({"top/data.pkl": good["top/data.pkl"]})),
        ("or too short", zipped(good | {"top/data/0": bytes(23)})),
        ("neither little nor big", zipped(good | {"top/byteorder": b"middle"})),
        ("checksum", zipped(good).replace(b"cuda", b"CUDA")),
        ("two items", checkpoint({"a.b": tensor(ONES), "a": {"b": tensor(ONES)}})),
        ("over the limit of 524288 entries", checkpoint(laughs)),
        ("64 MiB of names", checkpoint(["x" * 100_000] * 1000)),
        ("nests deeper", raw(b"N" + b"\x85" * 100_000 + b".")),
        ("objects take more", raw(b"(" + b"N" * 5_000_000)),
        ("objects take more", raw(b"Nr\xff\xff\xff\xff.")),
        ("cut short", raw(b"\x8d" + b"\xff" * 8)),
        ("more from its stack", raw(b"(R.")),
        ("has not made", raw(b"h\1.")),
        ("opcode 0x49", raw(b"I01\n.")),
    ]
    for cause, content in faults:
        assert cause in capped_refusal(HURRAY, "ls", save(content))
