"""put, get and rm."""

import fcntl
import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from tests.support import peer, wire
from tests.support.folders import PLAIN, buffers_under, check_view, model_of, weights, write_folder
from tests.support.harness import HURRAY, MIB, check_file, hurray, noise, refusal, run, wait_until
from tests.support.peer import refused
from tests.support.proxy import Proxy

ONE, TWO = (wire.dense(np.int8([n]), name) for n, name in [(1, "h.0.w"), (2, "h.0.b")])
VIEW = ".views/safetensors"


@pytest.fixture
def server(serve):
    return serve("--store", "store")


def as_bytes(data):
    return wire.dense(np.frombuffer(data, np.uint8))


SOURCES = {
    "a container": lambda: wire.container([ONE, TWO], {"k": "v", "file:a.txt": b"text"}),
    "one group": lambda: wire.container([wire.composite("group", [ONE, TWO], name="model")]),
    "a group with the key": lambda: wire.container(
        [wire.composite("group", [ONE], name="model"), TWO]
    ),
    "a stream": lambda: wire.stream([ONE, TWO]),
    "safetensors": lambda: weights(a=b"1", b=b"2"),
    "zstd": lambda: run("zstd", input=weights(a=b"1", b=b"2")).stdout,
}


@pytest.mark.parametrize("kind", SOURCES)
def test_any_other_source_is_stored_as_it_would_be_packed(kind, server, save, mount):
    source = save(SOURCES[kind]())
    hurray("put", server.url, "model", source)
    packed = hurray("pack", source, "-o", "-")
    hurray("get", server.url, "model", "-o", "back")
    assert Path("back").read_bytes() == hurray("get", server.url, "model", "-o", "-") == packed
    mounted, local = mount(server.url), mount("back")
    assert mounted.names() == ["model"]
    assert buffers_under(mounted / "model") == buffers_under(local.path)
    check_view(local / VIEW, mounted / "model" / VIEW)
    check_view(local / VIEW, mount(f"{server.url}/model") / VIEW)


@pytest.mark.parametrize("key", ["model", "team/a model"])
def test_a_model_folder_comes_through_whole(key, server, serve, mount, connect):
    write_folder(
        "in", PLAIN | {"tokenizer.json": noise(3 * MIB).tobytes(), "sub/x": b"", ".git": b""}
    )
    assert b"1 hidden file" in run(HURRAY, "put", server.url, key, "in").stderr
    server.kill()
    server = serve("--store", "store")
    check_view("in", mount(server.url) / key.replace("/", "%2F") / VIEW)
    client = connect(server)
    assert client.get(f"{key}/a") == wire.stream([as_bytes(b"1")])
    assert refused(client.get, key).code == peer.UNKNOWN_TENSOR
    assert "folder" in refusal(HURRAY, "get", server.url, key, "-o", "x", "--layout", "row_major")
    hurray("put", server.url, "copy", f"{server.url}/{key}")
    check_view("in", mount(f"{server.url}/copy", "view=safetensors").path)


def test_one_item_goes_by_itself(server, save):
    group = wire.composite("group", [ONE, TWO])
    for key, content, item in [
        ("k", wire.stream([group]), group),
        ("000001", wire.stream([ONE, group]), group),
        ("k", wire.container([ONE], {"k": "v"}), ONE),
        ("h.0.b", wire.container([ONE, TWO]), TWO),
        ("b", weights(a=b"1", b=b"2"), as_bytes(b"2")),
    ]:
        hurray("put", server.url, key, save(content))
        assert hurray("get", server.url, key, "-o", "-") == wire.stream([item])
    assert "nothing in it" in refusal(HURRAY, "put", server.url, "k", save(b""))


def test_rm(serve, save, mount):
    big = wire.dense(noise(3 * MIB), "t")
    server = serve(write_folder("in", {"m.hry": wire.container([ONE])}), "--store", "store")
    hurray("put", server.url, "item", save(wire.stream([big])))
    hurray("put", server.url, "folder", save(wire.container([big, ONE])))
    mounted = mount(server.url)
    for key in "item", "folder":
        hurray("rm", server.url, key)
        assert "no such item" in refusal(HURRAY, "get", server.url, key, "-o", "x")
    for key in "item", "m.hry", "../in/m":
        assert "nothing with this key" in refusal(HURRAY, "rm", server.url, key)
    assert os.listdir("store") == [] and os.listdir("in") == ["m.hry"]
    check_file(mounted / "item.bin", big.buffers[0])
    check_file(mounted / "folder/t.bin", big.buffers[0])
    assert "--store" in refusal(HURRAY, "rm", serve("in").url, "m.hry")


@pytest.mark.parametrize("by_hand", [False, True])
def test_an_emptied_store_has_room(by_hand, serve, save):
    source = save(wire.container([wire.dense(noise(4 * MIB), "t"), ONE]))
    with Proxy(serve("--store", "store", "--store-limit", "10M").port) as proxy:
        for key in "a", "b":
            hurray("put", proxy.url, key, source)
        before = proxy.requests
        assert "limit" in refusal(HURRAY, "put", proxy.url, "c", source)
        assert proxy.requests < before + 8  # No data was sent.
        os.unlink("store/a.hry") if by_hand else hurray("rm", proxy.url, "a")
        hurray("put", proxy.url, "c", source)


def test_only_a_whole_and_valid_container_is_stored(server, connect):
    good = wire.container([ONE, TWO])
    client = connect(server)
    client.put(".hurray/container/k", as_bytes(good))
    newer = wire.container([ONE])
    for bad in newer[:-1], wire.stream([ONE]), b"", run("zstd", input=newer).stdout:
        assert refused(client.put, ".hurray/container/k", as_bytes(bad)).code == peer.INVALID
    client.socket.sendall(peer.put_messages(6, ".hurray/container/k", as_bytes(newer))[:-12])
    client.send(peer.PING, 1)
    client.expect(peer.PONG)
    server.kill()
    server.wait()
    assert os.listdir("store") == ["k.hry"] and Path("store/k.hry").read_bytes() == good


def test_a_put_is_on_the_disk_before_it_is_acknowledged(server, spawn, save):
    calls = "fsync,rename,renameat,renameat2,unlink,unlinkat,sendto"
    tracer = spawn("strace", "-f", "-o", "log", "-e", calls, "-p", str(server.pid), stderr=-1)
    assert b"attached" in tracer.stderr.readline()
    hurray("put", server.url, "k", save(wire.container([ONE, TWO])))
    hurray("rm", server.url, "k")
    tracer.terminate()
    tracer.wait()
    names = re.findall(r"(?m)^\d+ +(\w{5})", Path("log").read_text())
    for change in "renam", "unlin":
        assert names[names.index(change) + 1] == "fsync"
    assert names[names.index("renam") - 1] == "fsync"


@pytest.mark.parametrize("command", ["put", "pack", "get"])
def test_a_file_has_no_writer_once_it_has_its_name(command, server, spawn, save):
    """A reader would take the late close, and the next replacement, for a write in place."""
    source = save(wire.stream([ONE]))
    hurray("put", server.url, "old", source)
    renames = "rename,renameat,renameat2"
    pause = ["strace", "-f", "-o", "log", "-e", renames, "-e", f"inject={renames}:delay_exit=1s"]
    if command == "put":
        tracer = spawn(*pause, "-p", str(server.pid), stderr=-1)
        assert b"attached" in tracer.stderr.readline()
        writer = spawn(HURRAY, "put", server.url, "new", source)
    else:
        what = [source] if command == "pack" else [server.url, "old"]
        unchecked = os.environ | {"LSAN_OPTIONS": "detect_leaks=0"}  # It cannot while traced.
        tracer = writer = spawn(
            *pause, HURRAY, command, *what, "-o", "store/new.hry", env=unchecked
        )
    wait_until(Path("store/new.hry").exists)
    with open("store/new.hry") as file:
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)  # Fails if there is a writer.
        assert fcntl.fcntl(file, fcntl.F_GETLEASE) == fcntl.F_RDLCK
    assert writer.wait(60) == 0
    tracer.terminate()
    tracer.wait()


def test_a_key_with_a_nul(server, connect, mount):
    connect(server).put("a\0b", ONE)
    assert buffers_under(mount(server.url).path) == {"a%00b": b"\1"}


def test_clients_put_remove_and_get_at_once(server, connect):
    """Whoever gets anything gets one whole version."""
    packed = [hurray("pack", write_folder(v, model_of(v.encode())), "-o", "-") for v in "AB"]
    items = [wire.dense(np.full(50_000, n, np.int8)) for n in range(4)]

    def plain_client(number):
        client = connect(server)
        for _ in range(25):
            client.put("item", items[number])
            try:
                assert client.get("item") in [wire.stream([item]) for item in items]
                client.get(".hurray/catalog")
                client.get(".hurray/remove/item")
            except peer.Refusal as refusal:
                assert refusal.code == peer.UNKNOWN_TENSOR

    def our_client(version):
        for _ in range(8):
            hurray("put", server.url, "model", version)
            assert hurray("get", server.url, "model", "-o", "-") in packed
            hurray("put", server.url, version, version)
            hurray("rm", server.url, version)

    with ThreadPoolExecutor(6) as pool:
        work = [pool.submit(plain_client, n) for n in range(4)]
        work += [pool.submit(our_client, version) for version in "AB"]
    for future in work:
        future.result()
    assert set(os.listdir("store")) <= {"item.hry", "model.hry"}


def test_a_folders_key_is_a_path(server, save):
    model = write_folder("in", PLAIN)
    for key in ".", "..", "/a", "a//b", "a/../b":
        assert "is a path" in refusal(HURRAY, "put", server.url, key, model)
    hurray("put", server.url, "chat/", model)
    assert hurray("get", server.url, "chat/", "-o", "-") == Path("store/chat.hry").read_bytes()
    os.link("store/chat.hry", "store/%2E..hry")
    listing = run(HURRAY, "ls", server.url, "--json", status=1)
    assert b'"chat/a"' in listing.stdout and b"no name for a folder" in listing.stderr
    hurray("rm", server.url, "chat/")
    assert os.listdir("store") == ["%2E..hry"]


def test_a_model_inside_a_mount_does_not_lose_its_files(server, mount):
    hurray("put", server.url, "staging", write_folder("in", PLAIN))
    inside = mount(server.url) / "staging"
    assert VIEW in refusal(HURRAY, "put", server.url, "live", inside)
    for source in inside / VIEW, mount(f"{server.url}/staging").path:
        hurray("put", server.url, "live", source)
        assert sorted(os.listdir(mount(f"{server.url}/live") / VIEW)) == sorted(PLAIN)
