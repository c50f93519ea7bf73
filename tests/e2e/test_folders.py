"""A folder comes through whole, whether it is mounted in place, packed or served."""

import json
import os
import resource
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from tests.support import wire
from tests.support.folders import (
    INDEX,
    MODEL,
    ONE,
    PLAIN,
    SHARDS,
    TWO,
    buffers_under,
    check_view,
    index,
    random_folder,
    weights,
    write_folder,
    write_snapshot,
)
from tests.support.harness import (
    HURRAY,
    MIB,
    MOUNT,
    check_file,
    evict,
    hurray,
    memory_of,
    need_erofs,
    noise,
    read_at,
    refusal,
    run,
)

VIEW = ".views/safetensors"
UNET, HALF = "unet.safetensors", "unet.fp16.safetensors"
CONFIG = {"config.json": {}}


@pytest.fixture(params=["in place", "packed", "served"])
def show(request, mount, serve):
    """show(folder) mounts it in one of the three ways."""

    def start(folder):
        if request.param == "packed":
            hurray("pack", folder, "-o", "packed.hry")
            return mount("packed.hry")
        return mount(serve(folder).url if request.param == "served" else folder)

    return start


def a(data, **more):
    return weights(a=data, **more)


# The files, and the buffers of the tree.
MODELS = {
    "sharded": ({**CONFIG, **SHARDS}, {"a": b"1", "b": b"2"}),
    "a newer copy": (
        {**CONFIG, ONE: a(b"1", b=b"old"), "fix.safetensors": weights(b=b"2")}
        | {INDEX: index(a=ONE, b="./fix.safetensors")},
        {"a": b"1", "b": b"2", f"{ONE}/b": b"old"},
    ),
    "one file beside shards": (
        {**CONFIG, **SHARDS, MODEL: a(b"3")},
        {"a": b"3", f"{ONE}/a": b"1", f"{TWO}/b": b"2"},
    ),
    "a stale index": ({**PLAIN, INDEX: SHARDS[INDEX]}, {"a": b"1"}),
    "named by a config that is not quite JSON": (
        {**PLAIN, "w.safetensors": a(b"5")}
        | {"config.json": {"limit": float("inf"), "transformers_weights": "w.safetensors"}},
        {"a": b"5", f"{MODEL}/a": b"1"},
    ),
    "an index named by the config": (
        {**SHARDS, "w.safetensors.index.json": index(b=TWO)}
        | {"config.json": {"transformers_weights": "w.safetensors.index.json"}},
        {"b": b"2", f"{ONE}/a": b"1"},
    ),
    "an adapter": ({"adapter_config.json": {}, "adapter_model.safetensors": a(b"1")}, {"a": b"1"}),
    "a variant": ({**CONFIG, UNET: a(b"1"), HALF: a(b"2")}, {"a": b"1", f"{HALF}/a": b"2"}),
    "only a variant, and the index of the plain one": (
        {**CONFIG, HALF: a(b"2"), f"{UNET}.index.json": index(a="unet-1-of-1.safetensors")},
        {"a": b"2"},
    ),
    "a sharded variant": (
        {**CONFIG, UNET: a(b"1"), "unet.fp16-1-of-1.safetensors": a(b"2")}
        | {f"{UNET}.index.fp16.json": index(a="unet.fp16-1-of-1.safetensors")},
        {"a": b"1", "unet.fp16-1-of-1.safetensors/a": b"2"},
    ),
    "shards from 0, without an index": (
        {**CONFIG, "m-0-of-2.safetensors": a(b"1"), "m-1-of-2.safetensors": weights(b=b"2")},
        {"a": b"1", "b": b"2"},
    ),
    "two sets": (
        {**CONFIG, "x.safetensors": a(b"1"), "y.safetensors": a(b"2")},
        {"x.safetensors/a": b"1", "y.safetensors/a": b"2"},
    ),
    "a pipeline": (
        {"model_index.json": {}, f"unet/{UNET}": a(b"1"), f"vae/{UNET}": a(b"2"), "empty": None},
        {f"unet/{UNET}/a": b"1", f"vae/{UNET}/a": b"2"},
    ),
    "a folder with a tensor's name": (
        {**PLAIN, f"a/{MODEL}": a(b"2")},
        {"a": b"1", f"a./{MODEL}/a": b"2"},
    ),
    "other files that are no good as tensors": (
        {**PLAIN, "rng.npy": b"\x93NUMPY", "x.hry": b"HRRY", "pytorch_model.bin": b"PK\3\4"},
        {"a": b"1"},
    ),
}


@pytest.mark.parametrize("kind", MODELS)
def test_the_main_weights_are_the_loaders(kind, show):
    files, buffers = MODELS[kind]
    mounted = show(write_folder("in", files))
    assert buffers_under(mounted.path) == buffers
    check_view("in", mounted / VIEW)


BROKEN = {
    f"{TWO} is missing": {**CONFIG, ONE: SHARDS[ONE]},
    f"{ONE} is missing, though {INDEX}": {**CONFIG, TWO: SHARDS[TWO], INDEX: SHARDS[INDEX]},
    f"sub/{ONE} is missing": {**PLAIN, f"sub/{TWO}": SHARDS[TWO]},
    "m-9-of-10.safetensors is missing": CONFIG
    | {f"m-{i}-of-10.safetensors": weights() for i in [*range(1, 9), 10]},
    f"ghost is not in {TWO}": {**CONFIG, **SHARDS, INDEX: index(a=ONE, b=TWO, ghost=TWO)},
    "its own folder": {**CONFIG, **SHARDS, INDEX: index(a=f"../in/{ONE}")},
    "gone.safetensors is missing, though config.json": PLAIN
    | {"config.json": {"transformers_weights": "gone.safetensors"}},
    "head.safetensors: this is a git-lfs pointer": PLAIN
    | {"head.safetensors": b"version https://git-lfs.github.com/spec/v1\n"},
    f"{MODEL}: the file is empty": {**CONFIG, MODEL: b""},
    "two items have this name": {**CONFIG, ONE: a(b"1"), TWO: a(b"2")},
}


@pytest.mark.parametrize("words", BROKEN)
def test_a_model_that_is_not_whole_is_refused(words, fuse):
    write_folder("in", BROKEN[words])
    os.mkdir("mnt")
    assert words in refusal(MOUNT, "-f", "in", "mnt", status=32)
    for command in ["pack", "-o", "out"], ["ls"], ["verify"], ["serve", "--listen=hurray+unix://s"]:
        assert words in refusal(HURRAY, *command, "in")
    assert sorted(os.listdir()) == ["in", "mnt"]


@pytest.mark.parametrize("seed", range(12))
def test_random_folders_come_back_whole(seed, mount, serve):
    rng = np.random.default_rng(seed)
    files, buffers = random_folder(rng)
    folder = (write_snapshot if seed % 2 else write_folder)("in", files)
    url = serve(folder).url
    hurray("pack", folder, "-o", "packed.hry")
    hurray("pack", "packed.hry", "--group", "--zstd", "-o", "grouped.hry")
    assert hurray("pack", "packed.hry", "-o", "-") == Path("packed.hry").read_bytes()
    assert hurray("pack", url, "-o", "-") == Path("packed.hry").read_bytes()
    for source in folder, "packed.hry", url, serve("grouped.hry").url:
        mounted = mount(source, "verify")
        check_view(folder, mounted / VIEW)
        assert source not in (folder, "packed.hry", url) or buffers_under(mounted.path) == buffers
        assert mounted.json(".hurray/source.json")["counts"]["tensors"] == len(buffers)


def test_a_piped_folder(mount):
    packed = hurray("pack", write_folder("in", MODELS["a pipeline"][0]), "-o", "-")
    check_view("in", mount("-", "verify", input=packed) / VIEW)


def test_an_index_by_name_is_one_merged_file(mount):
    files = {**CONFIG, ONE: a(b"1", b=b"old", c=b"3"), TWO: SHARDS[TWO], INDEX: SHARDS[INDEX]}
    path = write_snapshot("in", files) / INDEX
    assert b"left out" in run(HURRAY, "pack", path, "-o", "out").stderr
    for mounted in mount(path), mount("out"):
        assert os.listdir(mounted / VIEW) == [MODEL]
        merged = safetensors.numpy.load_file(mounted / VIEW / MODEL)
        assert {name: bytes(data) for name, data in merged.items()} == buffers_under(mounted.path)
        assert buffers_under(mounted.path) == {"a": b"1", "b": b"2", "c": b"3"}


def test_weights_without_a_config_are_a_model_too(mount):
    mounted = mount(write_folder("in", {**SHARDS, "notes/todo.txt": b"x"}))
    assert buffers_under(mounted.path) == {"a": b"1", "b": b"2"}
    check_view("in", mounted / VIEW)


@pytest.mark.plain_build
def test_large_files_are_data(show):
    files = {f"checkpoint-{i}/optimizer.pt": noise(70 * MIB, i).tobytes() for i in range(2)}
    mounted = show(write_folder("in", PLAIN | files))
    assert (mounted / ".hurray/source.json").stat().st_size < 1000
    assert mounted.json(".hurray/source.json")["kv"] == {"format": "pt"}
    assert memory_of(mounted.pid) < 20 * MIB
    check_view("in", mounted / VIEW)


def test_pack_says_what_it_leaves_out(mount):
    files = {".git/config": b"", "sub/.x": b"", "onnx/m.onnx": b"", "sub/a.pt": b"", "b.pt": b""}
    write_folder("in", PLAIN | files)
    said = run(HURRAY, "pack", "in", "--exclude", "*.pt", "--exclude=onnx/", "-o", "out").stderr
    assert b"2 hidden" in said and b"3 excluded" in said
    assert sorted(os.listdir(mount("out") / VIEW)) == ["config.json", MODEL, "sub"]
    assert b"4 files" in run(HURRAY, "pack", "in", "--stream", "-o", "out").stderr
    write_folder("shards", SHARDS)
    assert f"{TWO} is missing" in refusal(HURRAY, "pack", "shards", "--exclude", TWO, "-o", "out")


@pytest.mark.parametrize(
    "make",
    [os.mkfifo, lambda path: os.symlink("nowhere", path), lambda path: os.symlink(".", path)],
)
def test_what_is_neither_a_file_nor_a_folder_is_told(make, mount):
    make(write_folder("in", PLAIN) / "odd")
    assert "in: odd: " in refusal(HURRAY, "pack", "in", "-o", "out")
    assert "left out: odd: " in mount("in").said
    hurray("pack", "in", "--exclude", "odd", "-o", "out")


def test_a_link_to_a_folder_is_followed(mount):
    (write_folder("in", PLAIN) / "linked").symlink_to(write_folder("other", PLAIN).absolute())
    hurray("pack", "in", "-o", "out")
    for source in "in", "out":
        check_view("in", mount(source) / VIEW)


def test_packing_into_the_folder_again_does_not_grow(save):
    write_folder("in", PLAIN)
    hurray("pack", "in", "-o", "in/model.hry")
    first = Path("in/model.hry").read_bytes()
    assert b"earlier output" in run(HURRAY, "pack", "in", "-o", "in/model.hry").stderr
    assert Path("in/model.hry").read_bytes() == first
    hurray("pack", "in", "-o", save(b"precious", "in/other"))
    assert b"precious" in Path("in/other").read_bytes()


def test_a_folder_of_arrays(mount):
    write_folder("in", {"sub": None, "README": b"arrays"})
    for number, name in enumerate(["x.npy", "W.NPY", "sub/y.npy", "sub.npy", "no suffix"]):
        with open(f"in/{name}", "wb") as file:
            np.save(file, np.uint8([number]))
    hurray("pack", "in", "-o", "out")
    mounted = mount("out")
    wanted = {"x": b"\0", "W": b"\1", "sub/y": b"\2", "sub%2Enpy/sub": b"\3", "no suffix": b"\4"}
    assert buffers_under(mounted.path) == wanted
    check_view("in", mounted / VIEW)
    np.save("in/sub/bad.npy", np.array([{}]))
    assert "sub/bad.npy: an object array" in refusal(HURRAY, "pack", "in", "-o", "out")


def test_two_inputs_never_hide_each_others_files(mount, save):
    write_folder("base", PLAIN | {"LICENSE": b"same"})
    write_folder("head", {"config.json": {"n": 2}, "LICENSE": b"same", UNET: weights(h=b"2")})
    assert "head: config.json is in an earlier" in refusal(
        HURRAY, "pack", "base", "head", "-o", "o"
    )
    attached = [save(wire.container([], {"file:config.json": text})) for text in (b"1", b"2")]
    for inputs in attached, ["base", attached[0]], [attached[0], "base"]:
        assert "config.json is in an earlier" in refusal(HURRAY, "pack", *inputs, "-o", "o")

    other = save(wire.safetensors([("w", "U8", [1], b"3")], {"format": "np"}))
    said = run(HURRAY, "pack", "base", "head", other, "--exclude", "config.json", "-o", "o").stderr
    assert b"'format' keeps its value" in said
    view = mount("o") / VIEW
    assert sorted(os.listdir(view)) == ["LICENSE", "extra.safetensors", MODEL, UNET]
    assert list(safetensors.numpy.load_file(view / "extra.safetensors")) == ["w"]


def test_an_edited_copy_keeps_its_files_and_the_names_of_its_weights(mount):
    files = {**CONFIG, **SHARDS, f"head/{UNET}": a(b"3"), "vocab/empty": None, "vocab/x": b"x"}
    hurray("pack", write_folder("in", files), "-o", "packed")
    run("cp", "-r", "--no-preserve=mode", mount("packed").path, "copy")
    write_folder(
        "copy", {"a.bin": b"four", "a.json": {"dtype": "int16", "shape": [2]}, "b.tmp": b""}
    )
    assert b"copy/b.tmp is left out" in run(HURRAY, "pack", "copy", "-o", "edited").stderr
    view = mount("edited") / VIEW
    run("diff", "-r", "-x", "*.safetensors", "in", view)
    loaded = {n: safetensors.numpy.load_file(view / n) for n in files if n.endswith("tensors")}
    got = {n: {key: value.tobytes() for key, value in own.items()} for n, own in loaded.items()}
    assert got == {ONE: {"a": b"four"}, TWO: {"b": b"2"}, f"head/{UNET}": {"a": b"3"}}


def test_a_folder_that_another_program_has_changed_shows_as_plain_tensors(mount):
    import hurray as reference

    hurray("pack", write_folder("in", PLAIN), "-o", "packed")
    tensors, kv = reference.load("packed"), reference.load_kv("packed")
    assert list(tensors) == ["a", "hurrayfs:headers", "hurrayfs:file/config.json"]
    reference.save("same", tensors, kv=kv)
    check_view("in", mount("same") / VIEW)
    reference.save("reordered", dict(reversed(tensors.items())), kv=kv)
    mounted = mount("reordered")
    assert "plain tensors" in mounted.said and len(buffers_under(mounted.path)) == 3


def aligned(data):
    header = json.dumps(
        {"t": {"dtype": "U8", "shape": [len(data)], "data_offsets": [0, len(data)]}}
    )
    return wire.counted("Q", header.ljust(4088)) + data


@pytest.mark.parametrize("size", [200_001, 3 * MIB, 9 * MIB + 4095])
def test_each_file_takes_the_fastest_path_that_its_bytes_allow(size, mount):
    need_erofs()
    data = noise(size).tobytes()
    files = {**CONFIG, MODEL: a(data), "x/w.safetensors": aligned(data), "x/same.pt": a(data)}
    folder = write_snapshot("in", files)
    evict(*Path("in/blobs").iterdir())
    mounted = mount(folder)
    for name, content, path in [
        *[(f"{VIEW}/{name}", files[name], "extents") for name in list(files)[1:]],
        ("x/w.safetensors/t.bin", data, "extents"),
        ("a.bin", data, "relay"),
    ]:
        before = mounted.status()["opens"][path]
        check_file(mounted / name, content)
        assert mounted.status()["opens"][path] == before + 3
    assert mounted.status()["errors"] == []
    for name, path in (MODEL, "relay"), ("x/w.safetensors", "extents"):
        assert mount(folder / name).status()["data_path"] == path


def test_a_changed_file_spoils_only_itself(io, mount):
    old, new = (noise(5 * MIB, seed).tobytes() for seed in (1, 2))
    files = {**CONFIG, ONE: a(old), TWO: weights(b=old), "tokenizer": old, "notes": old}
    mounted = mount(write_folder("in", files), f"io={io}")
    write_folder("in", {ONE: a(new), "new": new})
    os.replace("in/new", "in/tokenizer")
    run("sh", "-ec", f"touch in/notes in/{TWO}; chmod 600 in/notes; rm in/config.json")
    for name in "a.bin", f"{VIEW}/{ONE}", ".views/npy/a.npy":
        with pytest.raises(OSError):
            (mounted / name).read_bytes()
    for name in "b.bin", f"{VIEW}/tokenizer", f"{VIEW}/notes":
        check_file(mounted / name, old)


def test_each_file_that_the_kernel_reads_is_guarded(mount):
    need_erofs()
    data = noise(MIB + 1).tobytes()
    folder = write_snapshot("in", PLAIN | {"one": data, "same": data, "other": data[1:]})
    view = mount(folder) / VIEW
    with open(view / "one", "rb") as file:
        assert read_at(view / "same", 0, 9) == data[:9]
        (folder / "other").write_bytes(b"free")
        with pytest.raises(OSError, match=r"busy|not permitted"):
            (folder / "same").write_bytes(b"x")
        assert file.read() == data


def test_more_files_than_descriptors(mount):
    limit = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (200, 200))}
    write_folder("in", PLAIN | {f"f/{i}": str(i).encode() for i in range(400)})
    hurray("pack", "in", "-o", "out", **limit)
    check_view("in", mount("out") / VIEW)
    mounted = mount("in", **limit)
    check_view("in", mounted / VIEW)
    mounted = mount("in", **limit)
    os.replace("in/f/398", "in/f/399")
    with pytest.raises(OSError):
        (mounted / VIEW / "f/399").read_bytes()
