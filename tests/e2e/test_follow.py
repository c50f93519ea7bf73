"""Mounts that change: follow, and remount."""

import contextlib
import json
import os
import random
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support import peer, wire
from tests.support.folders import ONE, PLAIN, TWO, check_view, model_of, weights, write_folder
from tests.support.harness import (
    MIB,
    MOUNT,
    bare_mapping,
    check_file,
    deleted_files,
    exchange,
    hurray,
    need_root,
    noise,
    open_files,
    refusal,
    run,
    wait_until,
)

VIEW = ".views/safetensors"
OLD, NEW = (wire.dense(noise(3 * MIB, seed), "t") for seed in (1, 2))
TINY = wire.stream([wire.dense(noise(1))])


@pytest.fixture(params=["local", "served"])
def origin(request, serve):
    """The folder "in", as a source."""
    os.mkdir("in")
    if request.param == "local":
        return SimpleNamespace(url="in", pids=[])
    server = serve("in")
    return SimpleNamespace(url=server.url, pids=[server.pid])


@pytest.fixture(params=["follow", "remount"])
def changing(request, origin, mount):
    """changing(option...) gives a mount, whose `shows(condition)` waits for that, or remounts."""

    def start(*options):
        mounted = mount(origin.url, *options, *["follow"] * (request.param == "follow"))

        def shows(condition):
            if request.param == "follow":
                return wait_until(condition)
            assert not condition()
            run(MOUNT, origin.url, mounted.path, "-o", "rw,remount")
            assert condition()

        mounted.shows = shows
        return mounted

    return start


def publish(path, content):
    """A file or a model, atomically."""
    if isinstance(content, bytes):
        write_folder(".", {"next": content})
        return os.rename("next", path)
    write_folder("next", content)
    if not os.path.exists(path):
        return os.rename("next", path)
    exchange("next", path)
    shutil.rmtree("next")


def first_byte(path):
    with open(path, "rb") as file:
        return file.read(1)


def test_sources_come_and_go(changing):
    write_folder("in", {"stays.hry": wire.container([OLD]), "sub/goes.hry": TINY})
    mounted = changing()
    stays, sub = (os.stat(mounted / name).st_ino for name in ("stays.hry/t.bin", "sub"))
    assert os.listdir(mounted / "sub/goes.hry") and mounted.names() == ["stays.hry", "sub"]
    for absent in "new.hry", "sub/model", ".views/npy/new.hry":
        assert not (mounted / absent).exists()
    publish("in/new.hry", wire.container([NEW]))
    publish("in/sub/model", PLAIN)
    os.unlink("in/sub/goes.hry")
    mounted.shows(lambda: os.listdir(mounted / "sub") == ["model"])
    wait_until((mounted / "new.hry").exists)
    assert mounted.names() == ["new.hry", "stays.hry", "sub"]
    assert (
        not (mounted / "sub/goes.hry").exists() and (mounted / ".views/npy/new.hry/t.npy").exists()
    )
    check_file(mounted / "new.hry/t.bin", NEW.buffers[0])
    check_view("in/sub/model", mounted / "sub/model" / VIEW)
    assert [os.stat(mounted / name).st_ino for name in ("stays.hry/t.bin", "sub")] == [stays, sub]
    assert mounted.json(".hurray/source.json")["counts"]["tensors"] == 3
    assert mounted.status()["errors"] == []


@pytest.mark.parametrize("options", ["", "allow_other", "io=splice", "io=relay"])
def test_a_replacement_leaves_users_their_version_and_then_goes(options, changing, origin, spawn):
    need_root()
    publish("in/m.hry", wire.container([OLD]))
    publish("in/model", model_of(b"A") | {"sub/x": b"A"})
    mounted = changing(options)
    script = f"read go; cat ../../../a.bin x; ! cat absent ../absent; ls -l .. >&2; cat ../{ONE}"
    inside = spawn(
        "sh", "-c", script, cwd=mounted / "model" / VIEW / "sub", stdin=-1, stdout=-1, stderr=-1
    )
    with open(mounted / "model/b.bin", "rb") as file, bare_mapping(mounted / "m.hry/t.bin") as read:
        publish("in/m.hry", wire.container([NEW]))
        publish("in/model", model_of(b"B"))
        mounted.shows(lambda: first_byte(mounted / "model/a.bin") == b"B")
        wait_until(lambda: (mounted / "m.hry/t.bin").read_bytes() == NEW.buffers[0])
        check_view("in/model", mounted / "model" / VIEW)
        assert file.read() == b"A" * 200_000 and read() == OLD.buffers[0]
        assert inside.communicate(b"\n", 60)[0] == b"A" * 200_001 + model_of(b"A")[ONE]
    for pid in mounted.pid, *origin.pids:
        wait_until(lambda pid=pid: not deleted_files(pid, Path.cwd() / "in"))
        wait_until(lambda pid=pid: not deleted_files(pid, Path.cwd() / "next"))
    assert mounted.status()["errors"] == []


def test_harmless_changes_replace_nothing(origin, mount):
    publish("in/m.hry", wire.container([OLD]))
    publish("in/model", PLAIN)
    mounted = mount(origin.url, "follow")
    before = [os.stat(mounted / name).st_ino for name in ("m.hry/t.bin", "model/a.bin")]
    run("sh", "-ec", "chmod 640 in/m.hry in/model/*; cp -al in backup")
    publish("in/later.hry", TINY)
    wait_until((mounted / "later.hry").exists)
    assert [os.stat(mounted / name).st_ino for name in ("m.hry/t.bin", "model/a.bin")] == before


def test_files_that_are_written_in_place(origin, mount):
    mounted = mount(origin.url, "follow")
    assert mounted.names() == []

    def has(path, content):
        with contextlib.suppress(OSError):
            return (mounted / path).read_bytes() == content

    for item in OLD, NEW:
        content = wire.container([item])
        with open("in/m.hry", "wb", buffering=0) as file:
            file.write(content[:MIB])
            publish(f"in/{item.buffers[0][:4].hex()}.hry", TINY)
            wait_until(lambda item=item: (mounted / f"{item.buffers[0][:4].hex()}.hry").exists())
            file.write(content[MIB:])
        wait_until(lambda item=item: has("m.hry/t.bin", item.buffers[0]))
    write_folder("in/model", {"model.safetensors": weights(a=b"1")})
    wait_until(lambda: has("model/model.safetensors/a.bin", b"1"))
    write_folder("in/model", {"config.json": {}})
    wait_until(lambda: has("model/a.bin", b"1"))


@pytest.mark.parametrize("view", ["tree", "safetensors"])
def test_the_root_may_be_the_model(view, changing):
    publish("in", model_of(b"A") | {"gone.txt": b""})
    mounted = changing(f"view={view}")
    shown = mounted / (VIEW if view == "tree" else "")
    check_view("in", shown)
    assert not (shown / "new.txt").exists()
    publish("in", model_of(b"B") | {"new.txt": b""})
    mounted.shows(lambda: (shown / "new.txt").exists())
    check_view("in", shown)


@pytest.mark.parametrize("view", ["tree", "safetensors"])
def test_the_view_of_a_followed_root_keeps_its_version(view, origin, mount):
    publish("in", model_of(b"A") | {"sub/x": b"A"})
    mounted = mount(origin.url, "follow", f"view={view}")
    old = os.open(mounted / VIEW, os.O_RDONLY)
    publish("in", model_of(b"B") | {"sub/x": b"B"})
    wait_until(lambda: first_byte(mounted / VIEW / "sub/x") == b"B")
    check_view(
        write_folder("wanted", model_of(b"A") | {"sub/x": b"A"}), f"/proc/{os.getpid()}/fd/{old}/"
    )
    os.close(old)
    for pid in mounted.pid, *origin.pids:
        wait_until(lambda pid=pid: not deleted_files(pid, Path.cwd() / "next"))


def test_a_damaged_version_is_told(origin, mount):
    publish("in/m.hry", wire.container([OLD]))
    mounted = mount(origin.url, "follow")
    assert (mounted / "m.hry/t.bin").exists()
    publish("in/m.hry", wire.container([NEW])[:-9])
    wait_until(lambda: not os.path.exists(mounted / "m.hry/t.bin"))
    assert "m.hry" in mounted.status()["errors"][0]["message"]


def test_a_directory_as_its_own_view(mount):
    write_folder("in", {"notes": b"one", "model/config.json": {}, "model/" + ONE: b""})
    publish("in/model", model_of(b"A"))
    mounted = mount("in", "follow", "view=safetensors")
    check_view("in", mounted.path)
    publish("in/notes", b"and two")
    publish("in/model", model_of(b"B"))
    wait_until(lambda: (mounted / "model" / ONE).read_bytes().endswith(b"B"))
    wait_until(lambda: (mounted / "notes").read_bytes() == b"and two")
    check_view("in", mounted.path)


def test_a_link_that_is_pointed_elsewhere(mount):
    for version in "AB":
        write_folder(version, model_of(version.encode()))
    os.symlink("A", "current")
    mounted = mount("current", "follow")
    assert first_byte(mounted / "a.bin") == b"A"
    run("ln", "-sfT", "B", "current")
    wait_until(lambda: first_byte(mounted / "a.bin") == b"B")


@pytest.mark.parametrize("point", ["in", "in/mnt", "."])
def test_the_mount_may_cover_the_directory(point, mount, tmp_path):
    write_folder("top/in", {"a.hry": TINY})
    folder = os.open("top/in", os.O_RDONLY)
    mounted = mount("top/in", "follow", at=(tmp_path / "top" / point).resolve())
    os.rename("a.hry", "b.hry", src_dir_fd=folder, dst_dir_fd=folder)
    os.close(folder)
    wait_until(lambda: mounted.names() == ["b.hry"])


def test_remount_of_a_file_and_what_cannot_be_refreshed(mount, save):
    source = save(wire.container([OLD]))
    mounted = mount(source, "verify")
    remount = MOUNT, source, mounted.path, "-o", "remount"
    with open(mounted / "t.bin", "rb") as file:
        publish(source, wire.container([NEW]))
        run(*remount)
        check_file(mounted / "t.bin", NEW.buffers[0])
        assert file.read() == OLD.buffers[0]
    publish(source, b"HRRY")
    assert "stays as it was" in refusal(*remount, status=32)
    check_file(mounted / "t.bin", NEW.buffers[0])


def test_a_listing_is_of_one_version(origin, mount):
    names = [f"{n}-{'x' * 100}.hry" for n in range(600)]
    write_folder("in", dict.fromkeys(names, TINY))
    mounted = mount(origin.url, "follow")
    with os.scandir(mounted.path) as entries:
        listed = [next(entries).name]
        for name in names[:300]:
            os.unlink(f"in/{name}")
        wait_until(lambda: len(mounted.names()) == 300)
        listed += [entry.name for entry in entries]
    assert listed == [".hurray", *names] and not (mounted / names[299]).exists()


def test_stored_items_and_an_outage(serve, mount, save):
    server = serve("--store", "store")
    mounted = mount(server.url, "follow", "timeout=1")
    hurray("put", server.url, "item", save(wire.stream([OLD])))
    wait_until((mounted / "item.bin").exists)
    server.terminate()
    server.wait()
    wait_until(lambda: mounted.status()["errors"])
    assert mounted.names() == ["item.bin", "item.json"]
    server = serve("--store", "store", port=server.port)
    check_file(mounted / "item.bin", OLD.buffers[0])
    hurray("rm", server.url, "item")
    wait_until(lambda: mounted.names() == [])


def test_what_cannot_be_followed(fuse, tmp_path):
    with peer.Server({}) as server:
        assert "no listing" in refusal(MOUNT, server.url, tmp_path, "-o", "follow", status=32)
        assert "no Hurray mount" in refusal(MOUNT, server.url, tmp_path, "-o", "remount", status=32)
        assert "follow is for" in refusal(MOUNT, server.url, tmp_path, "-o", "follow,offline")


def load(folder):
    """As a loader whose current folder is the model's. Gives the versions that it saw."""
    top = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)

    def read(name):
        with open(os.open(name, os.O_RDONLY, dir_fd=top), "rb") as file:
            return file.read()

    try:
        seen = set(bytes.fromhex(json.loads(read(f"{VIEW}/config.json"))["v"]))
        for data in read(f"{VIEW}/{ONE}")[-200_000:], read("b.bin"), read(f"{VIEW}/{TWO}")[-9:]:
            seen |= {data[0], data[-1]} if data == data[:1] * len(data) else set(data)
        return seen
    finally:
        os.close(top)


@pytest.mark.parametrize("how", ["local", "served", "stored"])
def test_a_hundred_replacements_under_sixteen_loaders(how, serve, mount):
    publish("model", model_of(b"\0"))
    os.mkdir("in")
    url = {"local": lambda: "in", "served": lambda: serve("in").url}.get(
        how, lambda: serve("--store", "in").url
    )()

    def roll_out(version):
        publish("model" if how == "stored" else "in/model", model_of(bytes([version])))
        if how == "stored":
            hurray("put", url, "model", "model")

    roll_out(0)
    mounted, done, turns = mount(url, "follow"), threading.Event(), threading.Semaphore(0)

    def loader():
        """Loads during each step. Left to run freely, it would slow the steps that it waits for."""
        loads = []
        while turns.acquire() and not done.wait(random.uniform(0, 0.03)):
            loads.append(load(mounted / "model"))
        return loads

    with ThreadPoolExecutor(16) as pool:
        loaders = [pool.submit(loader) for _ in range(16)]
        try:
            for version in range(1, 101):
                turns.release(16)
                roll_out(version)
                turns.release(16)
                run(MOUNT, url, mounted.path, "-o", "remount")  # Or it would take 100 seconds.
                assert load(mounted / "model") == {version}
        finally:
            done.set()
            turns.release(16)
    for loads in (future.result() for future in loaders):
        assert all(len(seen) == 1 for seen in loads)
        versions = [min(seen) for seen in loads]
        assert versions == sorted(versions) and len(set(versions)) > 1
    assert mounted.status()["errors"] == []
    wait_until(lambda: len(open_files(mounted.pid)) < 100)


def test_it_ends_on_a_signal_while_it_changes(origin, mount):
    publish("in/model", model_of(b"A"))
    mounted = mount(origin.url, "follow")
    with open(mounted / "model/a.bin", "rb"):
        publish("in/model", model_of(b"B"))
        wait_until(lambda: first_byte(mounted / "model/a.bin") == b"B")
        os.kill(mounted.pid, signal.SIGTERM)
        mounted.wait_for_exit()
