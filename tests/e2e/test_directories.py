"""A directory of sources, local or served."""

import io
import json
import os
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from tests.support import peer, wire
from tests.support.folders import (
    MODEL,
    ONE,
    PLAIN,
    SHARDS,
    buffers_under,
    check_view,
    weights,
    write_folder,
    write_snapshot,
)
from tests.support.harness import (
    HURRAY,
    MIB,
    MOUNT,
    check_file,
    hurray,
    memory_of,
    need_root,
    noise,
    read_at,
    refusal,
    run,
)

VIEW = ".views/safetensors"
GROUP = wire.composite("group", [wire.dense(np.uint8([7]), "t")], name="g")
BUFFERS = {
    "a.hry/g/t": b"\7",
    "b.safetensors/w": b"w",
    "c%2Enpy/c": b"\3",
    "sub/bert/a": b"1",
    "sub/bert/head/model.safetensors/h": b"h",
    "sub/stream/000000": b"\5",
}


@pytest.fixture
def directory():
    array = io.BytesIO()
    np.save(array, np.uint8([3]))
    files = {
        "a.hry": wire.container([GROUP], {"file:notes/x": b"attached", "k": "v"}),
        "b.safetensors": weights(w=b"w"),
        "c.npy": array.getvalue(),
        "secret.txt": b"private",
        "secret.tar.zst": run("zstd", input=b"private").stdout,
        "sub/config.json": b"private",
        "sub/stream": run("zstd", input=wire.stream([wire.dense(np.uint8([5]))])).stdout,
    }
    write_folder("in/sub/bert", PLAIN | {f"head/{MODEL}": weights(h=b"h"), "vocab": b"v"})
    return write_folder("in", files)


@pytest.mark.parametrize("served", [False, True])
def test_each_file_or_model_is_a_folder_with_its_views(served, directory, mount, serve):
    source = serve(directory).url if served else directory
    mounted = mount(source, "cache_dir=cache")
    assert mounted.names() == ["a.hry", "b.safetensors", "c%2Enpy", "sub"]
    assert buffers_under(mounted.path) == BUFFERS
    check_view("in/sub/bert", mounted / "sub/bert" / VIEW)
    assert (mounted / "a.hry" / VIEW / "notes/x").read_bytes() == b"attached"
    with safetensors.safe_open(mounted / "a.hry" / VIEW / MODEL, "numpy") as file:
        assert file.metadata() == {"k": "v"} and file.keys() == ["t"]
    ways = [mounted / "a.hry/.views/npy/g", mounted / ".views/npy/a.hry/g"]
    assert [np.load(way / "t.npy")[0] for way in ways] == [7, 7]
    assert [Path(run("pwd", "-P", cwd=way).stdout.decode().strip()) for way in ways] == ways

    lines = (mounted / ".hurray/index.jsonl").read_bytes()
    assert lines == hurray("ls", source, "--json")
    assert {json.loads(line)["path"] for line in lines.splitlines()} == {*BUFFERS, "a.hry/g"}
    assert mounted.json(".hurray/source.json")["counts"]["tensors"] == len(BUFFERS)
    assert hurray("verify", source) == b"ok: 7 items\n" and mounted.status()["errors"] == []


def test_a_local_directory_keeps_its_other_files(directory, mount):
    hurray("pack", directory, "-o", "out")
    for source in directory, "out":
        check_view(directory, mount(source, "view=safetensors").path)
    assert sorted(buffers_under(mount("out").path).values()) == sorted(BUFFERS.values())


def test_a_served_directory_has_the_model_of_its_hurray_files(directory, mount, serve):
    write_folder("in/sub/bert", {"packed/m.hry": wire.container([GROUP])})
    url = serve(directory).url
    mounted = mount(url)
    assert os.listdir(mounted / VIEW) == [MODEL]
    keys = ["a.hry/t", "sub/bert/packed/m.hry/t", "sub/stream/000000"]
    assert sorted(safetensors.numpy.load_file(mounted / VIEW / MODEL)) == keys
    for key in *keys, "b.safetensors/w", "sub/bert/a", "sub/bert/head/model.safetensors/h":
        assert hurray("get", url, key, "-o", "-").startswith(b"HRRY")
    (directory / "current").symlink_to("sub/bert")
    for path in "sub/bert", "current":
        check_view("in/sub/bert", mount(f"{url}/{path}") / VIEW)
    assert b"2 served files' metadata" in run(HURRAY, "pack", url, "-o", "out").stderr
    check_view("in/sub/bert", mount("out") / VIEW / "sub/bert")


def test_a_server_offers_only_tensors_and_models(directory, mount, serve, save):
    bert = directory / "sub/bert"
    links = {
        "outside": save(b"private"),
        "inside": "../../secret.txt",
        "hidden": ".key",
        "up": "..",
    }
    for name, target in (links | {"own": "vocab"}).items():
        (bert / name).symlink_to(target)
    write_folder(bert, {".key": b"private"})
    write_folder(directory / "shards", {"config.json": b"private", ONE: SHARDS[ONE]})
    (directory / "dangling.hry").symlink_to("nowhere")
    (directory / os.fsdecode(b"\xff.hry")).write_bytes(wire.container([GROUP]))
    server = serve(directory)
    assert "00002-of-00002" in refusal(HURRAY, "pack", server.url, "-o", "-")
    assert b"private" not in hurray("pack", f"{server.url}/sub", "-o", "-")
    assert "shards" not in mount(server.url).names()
    assert sorted(os.listdir(mount(server.url) / "sub/bert" / VIEW)) == sorted(
        [*PLAIN, "head", "own", "vocab"]
    )
    for path in "secret.txt", "sub/config.json", "sub/bert/inside", "sub/bert/../../secret.txt":
        run(HURRAY, "ls", f"{server.url}/{path}", status=1)
    client = peer.Client(server.port)
    for key in b"secret.txt", b"sub/hurrayfs:file/config.json", b"shards/hurrayfs:file/config.json":
        with pytest.raises(peer.Refusal):
            client.get(key)
    client.close()
    server.terminate()
    said = server.stderr.read()
    assert all(
        name.encode() in said for name in [*links, "00002-of-00002", "dangling", "not UTF-8"]
    )


def test_a_served_cache_of_the_hub(mount, serve):
    snapshot = write_snapshot("hub/models--a--b", PLAIN)
    check_view(snapshot, mount(serve(snapshot).url) / VIEW)
    check_view(snapshot, mount(serve("hub").url) / "models--a--b/snapshots/0123" / VIEW)


def test_a_served_model_is_read_again_when_it_changes(mount, serve):
    old, new = (noise(3 * MIB, seed).tobytes() for seed in (1, 2))
    url = serve(write_folder("in", PLAIN | {"x": old})).url
    mounted = mount(url)
    write_folder("in", {"x": new})
    with pytest.raises(OSError):
        (mounted / VIEW / "x").read_bytes()
    check_view("in", mount(url) / VIEW)


def test_a_file_is_read_only_when_it_is_looked_into(directory, mount):
    write_folder(
        directory, {"bad.hry": b"HRRY", "model/config.json": {}, f"model/{ONE}": SHARDS[ONE]}
    )
    mounted = mount(directory)
    run("ls", "-l", mounted.path)
    write_folder(directory, {"b.safetensors": weights(later=b"l")})
    assert buffers_under(mounted / "b.safetensors") == {"later": b"l"}
    assert mounted.status()["errors"] == []
    for name, words in ("bad.hry", "cut short"), ("model", "is missing"):
        with pytest.raises(OSError, match="Input/output"):
            os.listdir(mounted / name)
        assert any(words in error["message"] for error in mounted.status()["errors"])
        for command in "ls", "verify":
            assert words in run(HURRAY, command, directory, status=1).stderr.decode()
    assert "bad.hry" in refusal(MOUNT, "-f", directory, ".", "-o", "verify", status=32)


@pytest.mark.parametrize("point", ["in", "in/sub/mnt"])
def test_the_mount_point_may_lie_in_the_directory(point, directory, mount, tmp_path):
    assert buffers_under(mount(directory, at=tmp_path / point).path) == BUFFERS


@pytest.mark.parametrize("options", ["", "allow_other"])
def test_a_link_into_the_mount_itself_is_an_error_not_a_hang(options, directory, mount, tmp_path):
    need_root()
    (tmp_path / "mnt").mkdir()
    (directory / "current").symlink_to(tmp_path / "mnt")
    (directory / "sub/t.hry").symlink_to(tmp_path / "mnt/a.hry/g/t.bin")
    mounted = mount(directory, options, at=tmp_path / "mnt")
    assert (mounted / "a.hry/g/t.bin").read_bytes() == b"\7"
    with pytest.raises(OSError):
        os.listdir(mounted / "current")
    assert buffers_under(mounted / "sub/bert")["a"] == b"1"
    with pytest.raises(OSError):
        os.listdir(mounted / "sub/t.hry")


def test_many_large_sources_share_one_budget(io, mount):
    tensors = [wire.dense(noise(200_000, number), "t") for number in range(140)]
    write_folder("in", {f"{i}.hry": wire.container([t], crc=False) for i, t in enumerate(tensors)})
    mounted = mount("in", f"io={io}")
    for number, tensor in enumerate(tensors):
        assert read_at(mounted / f"{number}.hry/t.bin", 0, MIB) == tensor.buffers[0]
    assert mounted.status()["opens"][io] == len(tensors) and mounted.status()["errors"] == []
    assert len(os.listdir(f"/proc/{mounted.pid}/task")) < 70
    run("touch", "in/139.hry")
    check_file(mounted / "139.hry/t.bin", tensors[-1].buffers[0])


@pytest.mark.plain_build
def test_many_compressed_sources_share_one_budget(mount):
    size = 48 * MIB
    zeros = wire.write_sparse("zeros", wire.stream_pieces([wire.Tensor("uint8", [size], [size])]))
    packed = hurray("pack", zeros, "--zstd", "-o", "-")
    mounted = mount(write_folder("in", {f"{i}.hry.zst": packed for i in range(12)}))
    for name in mounted.names():
        assert (mounted / name / "000000.bin").read_bytes() == bytes(size)
    assert memory_of(mounted.pid) < 6 * size
