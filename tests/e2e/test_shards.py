"""-o shard=I: one member of each partition, under the whole's name."""

import json
import os
import subprocess
from dataclasses import replace

import numpy as np
import pytest
import safetensors

from tests.support import model, wire
from tests.support.harness import (
    MIB,
    MOUNT,
    check_tree,
    check_values,
    evict,
    hurray,
    noise,
    refusal,
    wait_until,
)


def split(values, count, axis=0, name=None):
    members, start = [], [0] * values.ndim
    for number, part in enumerate(np.array_split(values, count, axis)):
        shard = values.shape, list(start)
        members.append(wire.dense(part.copy(), name and f"{name}.{number}", shard=shard))
        start[axis] += part.shape[axis]
    return wire.composite(
        "partition", members, members[0].dtype, values.shape, name=name, values=values
    )


def shard_of(items, rank):
    def take(item):
        if item.layout != "composite" or item.fields[0] == wire.RULES["overlay"]:
            return item
        if item.fields[0] == wire.RULES["group"]:
            return replace(item, members=shard_of(item.members, rank))
        return replace(item.members[rank], name=item.name)

    return [take(item) for item in items]


def mixture():
    rng = np.random.default_rng(1)
    rows, columns, nested, quantized, base = (
        split(rng.normal(size=(9, 6)).astype("f2"), 3, axis) for axis in (0, 1, 0, 0, 0)
    )
    nested.members[1] = replace(split(nested.members[1].values, 2, 1), shard=([9, 6], [3, 0]))
    quantized.members[1] = model.quantized_tensor(rng, "per_channel_affine", "row_major", [3, 6])
    quantized.members[1].shard = [9, 6], [3, 0]
    base.shard = [9, 6], [0, 0]
    overlay = wire.composite("overlay", [base], "float16", [9, 6], 1, values=base.values)
    group = wire.composite("group", [wire.dense(np.arange(4)), wire.composite("group", [columns])])
    return [rows, wire.dense(np.arange(5)), group, nested, quantized, overlay]


def model_of(folder, name="model.safetensors"):
    return dict(safetensors.deserialize((folder / name).read_bytes()))


def check_shard(folder, items, rank):
    check_tree(folder, shard_of(items, rank))
    check_values(folder / ".views/npy", shard_of(items, rank))


def test_every_kind_of_source(mount, save, serve, web):
    unnamed, items = mixture(), model.named(mixture())
    path = save(wire.container(items), "m.hrry")
    hurray("pack", path, "-o", "m.hrry.zst", "--zstd")
    server = web(lambda request: request.serve(path.read_bytes()))
    check_shard(mount(save(wire.stream(unnamed)), "shard=2").path, unnamed, 2)
    check_shard(mount("m.hrry.zst", "shard=0", "verify").path, items, 0)
    check_shard(mount(f"{server.url}/m.hrry", "shard=1").path, items, 1)
    check_shard(mount(serve(path).url, "shard=1").path, items, 1)


def test_the_sidecars_and_the_model(mount, save):
    items = model.named(mixture())
    mounted = mount(save(wire.container(items, {"k": "v"})), "shard=1")
    shown = shard_of(items, 1)
    assert mounted.json("t0.json")["shard"] == {"parent_shape": [9, 6], "shard_offset": [3, 0]}
    assert mounted.json(".hurray/source.json")["kv"] == {"k": "v"}
    lines = (mounted / ".hurray/index.jsonl").read_text().splitlines()
    assert [json.loads(line)["name"] for line in lines] == [t.name for i in shown for t in i.walk()]

    tensors = model_of(mounted / ".views/safetensors")
    wanted = [*shown[:2], shown[2].members[0], shown[2].members[1].members[0], *shown[3:]]
    assert tensors.keys() == {tensor.name for tensor in wanted}
    for tensor in wanted:  # The quantized member has its head's type.
        values = tensor.values.astype("f2") if tensor.quantization else tensor.values
        got = tensors[tensor.name]
        assert (got["shape"], bytes(got["data"])) == (list(values.shape), values.tobytes())


def test_a_member_has_the_data_path_of_a_plain_tensor(mount, save):
    whole, plain = split(noise(MIB), 2, name="w"), wire.dense(noise(MIB // 2), "plain")
    mounted = mount(save(wire.container([whole, plain])), "shard=1")
    paths = []
    for name, tensor in ("plain", plain), ("w", whole.members[1]):
        assert (mounted / f"{name}.bin").read_bytes() == tensor.buffers[0]
        paths.append({path for path, count in mounted.status()["opens"].items() if count})
    assert paths[0] == paths[1]


def test_what_has_no_such_shard_is_refused(save, tmp_path, fuse):
    def said(source, option, status=32, **keywords):
        return refusal(MOUNT, "-f", source, tmp_path, "-o", option, status=status, **keywords)

    items = [split(np.arange(8), 4, name="four"), split(np.arange(8), 2, name="two")]
    both = save(wire.container(items), "sharded/deep/both.hrry")
    plain = save(wire.stream([wire.dense(np.arange(3))]), "plain/plain.hry")
    assert "item two: there is no shard 2: this partition has 2" in said(both, "shard=2")
    assert "both.hrry: item two: there is no shard 2" in said("sharded", "shard=2")
    for source in plain, "plain":
        assert "no tensor is a partition" in said(source, "shard=0")
    for option in "shard", "shard=-1", "shard=x":
        assert "shard" in said(both, option, status=1)


def test_a_live_stream_is_refused(save, tmp_path, fuse):
    (tmp_path / "mnt").mkdir()
    path = save(wire.stream([split(np.arange(8), 2)]))
    assert "live stream" in refusal(MOUNT, path, "mnt", "-o", "shard=0,follow", status=32)
    said = refusal(MOUNT, "-", "mnt", "-o", "shard=0", status=32, input=path.read_bytes())
    assert "live stream" in said


@pytest.mark.parametrize("served", [False, True])
def test_a_followed_directory(served, mount, save, serve):
    def publish(name, first, count=2):
        content = wire.container([split(np.arange(first, first + 4, dtype="u1"), count, name="w")])
        os.rename(save(content), f"models/{name}")

    os.makedirs("models/deep")
    publish("deep/same.hrry", 0)
    publish("deep/changed.hrry", 10)
    mounted = mount(serve("models").url if served else "models", "shard=1", "follow")
    same, changed = (mounted / f"deep/{name}.hrry/w.bin" for name in ("same", "changed"))
    inode = same.stat().st_ino
    assert (same.read_bytes(), changed.read_bytes()) == (bytes([2, 3]), bytes([12, 13]))
    publish("deep/lacking.hrry", 0, count=1)
    publish("deep/changed.hrry", 20)
    wait_until(lambda: changed.read_bytes() == bytes([22, 23]))
    assert same.stat().st_ino == inode
    with pytest.raises(OSError, match="Input/output"):
        os.listdir(mounted / "deep/lacking.hrry")
    assert "no shard 1" in str(mounted.status()["errors"])


def test_a_remount_takes_the_new_version(mount, save):
    path = save(wire.container([split(np.uint8([1, 2]), 2, name="w")]))
    mounted = mount(path, "shard=1")
    os.rename(save(wire.container([split(np.uint8([3, 4]), 2, name="w")])), path)
    subprocess.run([MOUNT, path, mounted.path, "-o", "remount"], check=True, timeout=60)
    assert (mounted / "w.bin").read_bytes() == b"\4"


def test_a_kept_file_with_other_ranks_members_is_left_out(mount, save):
    save(wire.container([split(np.uint8([1, 2]), 2, name="w")]), "folder/parts.hrry")
    save(b"text", "folder/notes.txt")
    hurray("pack", "folder", "-o", "folder.hrry")
    mounted = mount("folder.hrry", "shard=1")
    assert (mounted / "parts.hrry/w.bin").read_bytes() == b"\2"
    view = mounted / ".views/safetensors"
    assert sorted(os.listdir(view)) == ["model.safetensors", "notes.txt"]
    assert bytes(model_of(view)["parts.hrry/w"]["data"]) == b"\2"


RANKS, SHARE = 4, 10 * MIB


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    """Members that start the prefetch, and members that are a part of one block of the cache."""
    sizes = [3 * MIB + 4096, 3 * MIB - 4096, 2 * MIB, *[MIB // 4] * 8]
    items = [split(noise(RANKS * size, n), RANKS, name=f"w{n}") for n, size in enumerate(sizes)]
    path = tmp_path_factory.mktemp("weights") / "model.hrry"
    path.write_bytes(wire.container(items))
    return path, items


def read_everything(folder, items, rank):
    for item in items:
        assert (folder / f"{item.name}.bin").read_bytes() == item.members[rank].buffers[0]


@pytest.mark.plain_build
@pytest.mark.parametrize("how", ["read", "preload"])
def test_a_rank_fetches_only_its_share(how, weights, mount, web):
    path, items = weights
    content = path.read_bytes()
    server = web(lambda request: request.serve(content))
    mounted = mount(f"{server.url}/model.hrry", "shard=1", *[how] * (how != "read"))
    if how != "read":
        wait_until(lambda: server.sent >= SHARE)
    read_everything(mounted.path, items, 1)
    mounted.unmount()
    assert SHARE <= server.sent < SHARE + 2 * MIB


@pytest.mark.plain_build
def test_a_rank_verifies_only_its_share_of_frames_on_the_hub(weights, hub, mount, tmp_path):
    path, items = weights
    hurray("pack", path, "-o", "m.hrry.zst", "--zstd")
    hub.publish("a/b", {"m.hrry.zst": (tmp_path / "m.hrry.zst").read_bytes()})
    mounted = mount("hf://a/b", "shard=1", "verify")
    assert hub.store.sent >= SHARE
    read_everything(mounted / "m.hrry.zst", items, 1)
    mounted.unmount()
    assert hub.store.sent < SHARE + 3 * MIB


def test_a_rank_takes_only_its_share_from_a_server_and_a_disk(weights, mount, serve):
    path, items = weights
    os.mkdir("served")
    for name in "ab":
        os.link(path, f"served/{name}.hrry")
    mounted = mount(serve("served").url, "shard=2")
    for name in "ab":
        read_everything(mounted / f"{name}.hrry", items, 2)
    assert 2 * SHARE <= mounted.status()["cache"]["fetched_bytes"] < 2 * SHARE + MIB

    def bytes_read():
        with open(f"/proc/{mounted.pid}/io") as counts:
            return int(dict(line.split() for line in counts)["read_bytes:"])

    evict(path)
    mounted = mount(path, "shard=0", "io=direct")
    before = bytes_read()
    read_everything(mounted.path, items, 0)
    assert bytes_read() - before < SHARE + MIB
