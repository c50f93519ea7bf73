"""A server's listings are whole, and the versions in them last."""

import os
import resource
import select
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support import peer, wire
from tests.support.folders import PLAIN, check_view, model_of, write_folder
from tests.support.harness import (
    HURRAY,
    MIB,
    check_file,
    deleted_files,
    exchange,
    hurray,
    metrics_of,
    noise,
    open_files,
    run,
    wait_until,
)
from tests.support.peer import generation_of, refused
from tests.support.proxy import Proxy

TINY = wire.stream([wire.dense(noise(1))])
OLD, NEW = (wire.dense(noise(3 * MIB, seed), "t") for seed in (1, 2))
VIEW = ".views/safetensors"


def few_descriptors(count):
    return lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (count, count))


def count_listed(url):
    return hurray("ls", url, "--json").count(b"\n")


def test_many_clients_list_more_files_than_there_are_descriptors(serve):
    write_folder("in", {f"{n % 3}/{n}.hry": TINY for n in range(1500)})
    write_folder("store", {f"k{n}.hry": TINY for n in range(500)})
    server = serve("in", "--store", "store", preexec_fn=few_descriptors(1024))
    with ThreadPoolExecutor(12) as pool:
        assert set(pool.map(count_listed, [server.url] * 12)) == {2000}
    assert len(open_files(server.pid)) < 400


@pytest.mark.plain_build
def test_without_descriptors_a_listing_is_whole_or_an_error(serve):
    write_folder(
        "in", {f"m{n}/{name}": content for n in range(5) for name, content in PLAIN.items()}
    )
    write_folder("in", {f"{n}.hry": TINY for n in range(20)})
    outcomes = set()
    for spare in range(1, 60, 3):
        server = serve("in", "--store", "store")
        for path in Path("in").rglob("*"):  # So that nothing is known of them.
            path.is_file() and os.replace(shutil.copy(path, "copy"), path)
        limit = len(open_files(server.pid)) + spare
        resource.prlimit(server.pid, resource.RLIMIT_NOFILE, (limit, limit))
        result = subprocess.run(
            [HURRAY, "ls", server.url, "--json", "--timeout", "3"], capture_output=True, timeout=60
        )
        assert result.returncode or result.stdout.count(b"\n") == 25
        outcomes.add(result.returncode)
    assert outcomes == {0, 1}


def test_a_source_that_cannot_be_read_is_named(serve, mount):
    write_folder("in", {"good.hry": TINY, "sub/bad.hry": TINY[:-1], "notes.txt": b"hello"})
    server = serve("in")
    for _ in range(2):  # The second time it is remembered.
        result = run(HURRAY, "ls", server.url, "--json", status=1)
        assert result.stdout.count(b"\n") == 1 and b"sub/bad.hry: " in result.stderr
        assert b"cut short" in result.stderr and b"notes" not in result.stderr
    mounted = mount(server.url)
    assert "sub/bad.hry" in mounted.said and mounted.names() == ["good.hry", "sub"]
    write_folder("in", {"sub/bad.hry": TINY})
    assert count_listed(server.url) == 2


def test_a_file_that_is_slow_to_open_holds_up_nobody_else(serve, connect, spawn):
    server = serve(write_folder("in", {"first.hry": TINY}))
    assert count_listed(server.url) == 1
    write_folder("in", {"slow.hry": TINY, "new.hry": TINY})
    stall = "-P", Path("in/slow.hry").absolute(), "-e", "inject=pread64:delay_enter=100s"
    tracer = spawn("strace", "-f", "-o", "log", *stall, "-p", str(server.pid), stderr=-1)
    assert b"attached" in tracer.stderr.readline()
    slow, quick = connect(server), connect(server)
    slow.send(peer.REQUEST, 1, peer.request("slow.hry/000000"))
    wait_until(lambda: "pread64" in Path("log").read_text())
    assert quick.get("new.hry/000000") == TINY and quick.get(".hurray/catalog/new.hry")
    assert not select.select([slow.socket], [], [], 0)[0]
    tracer.kill()
    assert b"".join(slow.receive_tensor()[1:3]) == TINY


@pytest.mark.parametrize("point", ["in/mnt", "in/model/mnt"])
def test_a_mount_inside_the_served_folder_is_not_looked_into(point, serve, mount, tmp_path):
    write_folder("in", {"m.hry": wire.container([OLD])})
    write_folder("in/model", PLAIN)
    server = serve("in")
    inner = mount(server.url, at=tmp_path / point)
    (tmp_path / "in/link.hry").symlink_to(inner / "m.hry/t.bin")
    assert count_listed(server.url) == 2
    (tmp_path / "in/link.hry").unlink()
    os.kill(inner.pid, signal.SIGSTOP)
    try:
        assert count_listed(server.url) == 2
    finally:
        os.kill(inner.pid, signal.SIGCONT)
    check_file(inner / "m.hry/t.bin", OLD.buffers[0])


CHANGES = {
    "chmod": "chmod 640 in/m.hry in/model/*",
    "touch": "touch in/m.hry in/model/*",
    "backup": "cp -al in backup",
    "replaced": "mv new.hry in/m.hry; mv in/model old; mv new in/model; rm -r old",
    "removed": "rm -r in/m.hry in/model",
    "directory replaced": "mkdir next; mv new.hry next/m.hry; mv in old; mv next in; rm -r old",
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_mount_keeps_its_version(change, serve, mount, save):
    save(wire.container([OLD]), "in/m.hry"), save(wire.container([NEW]), "new.hry")
    for folder, letter in ("in/model", b"A"), ("wanted", b"A"), ("new", b"B"):
        write_folder(folder, model_of(letter))
    server = serve("in")
    mounted = mount(server.url)
    run("sh", "-ec", CHANGES[change])
    later = mount(server.url, "cache_dir=other")
    check_file(mounted / "m.hry/t.bin", OLD.buffers[0])
    check_view("wanted", mounted / "model" / VIEW)
    if change != "removed":
        check_file(later / "m.hry/t.bin", (NEW if "replaced" in change else OLD).buffers[0])
    mounted.unmount()
    wait_until(lambda: not deleted_files(server.pid, Path.cwd()), 30)


def test_a_listing_holds_its_versions_until_they_are_released(serve, save, connect):
    """A client that knows nothing of holds gets this much."""
    server = serve(save(wire.container([OLD]), "in/m.hry").parent)
    client, other = connect(server), connect(server)
    generation = generation_of(client)
    key = f".hurray/range/{generation}/0/0/0/9/file/m.hry"
    save(wire.container([NEW])).rename("in/m.hry")
    assert generation_of(other) != generation
    client.get(f".hurray/hold/{generation}/file/m.hry")
    client.get(".hurray/release")
    assert other.get(key).endswith(OLD.buffers[0][:9])
    client.get(".hurray/release")
    wait_until(lambda: not deleted_files(server.pid, Path.cwd()), 30)
    assert refused(other.get, key).code == 0xF0


def test_versions_outlast_a_broken_link_and_a_restart(serve, mount, save):
    source = save(wire.container([OLD]), "in/m.hry")
    server = serve("in")
    mounted = mount(server.url)
    server.terminate()
    server.wait()
    server = serve("in", "--metrics", "0", port=server.port)
    metrics = metrics_of(server)
    wait_until(lambda: metrics()['hurray_requests_total{kind="hold"}'] >= 2)
    with Proxy(server.port) as proxy:
        through = mount(proxy.url, "cache_dir=other")
        save(wire.container([NEW])).rename(source)
        proxy.cut_at = [0]
        wait_until(lambda: not proxy.cut_at)
        check_file(mounted / "m.hry/t.bin", OLD.buffers[0])
        mounted.unmount()
        check_file(through / "m.hry/t.bin", OLD.buffers[0])
        through.unmount()


def test_beyond_the_bound_large_files_come_first_and_the_rest_give_errors(serve, mount, save):
    write_folder("in", {f"{n}.hry": wire.stream([wire.dense(noise(9, n))]) for n in range(10)})
    save(wire.container([OLD]), "in/z.hry")
    mounted = mount(serve("in", "--max-held", "4").url)
    for name in os.listdir("in"):
        save(wire.container([NEW])).rename(f"in/{name}")
    check_file(mounted / "z.hry/t.bin", OLD.buffers[0])
    check_file(mounted / "1.hry/000000.bin", noise(9, 1).tobytes())
    with pytest.raises(OSError):
        (mounted / "9.hry/000000.bin").read_bytes()


def test_a_model_that_is_replaced_and_deleted_never_just_drops_out(serve, connect):
    def version(number):
        return model_of(b"%c" % number, 10) | {f"sub{number % 2}/{n}": b"" for n in range(30)}

    write_folder("in/model", version(0))
    server = serve("in")
    client = connect(server)

    def replace():
        for number in range(1, 100):
            exchange(write_folder("next", version(number)), "in/model")
            shutil.rmtree("next")

    with ThreadPoolExecutor(1) as pool:
        replacing = pool.submit(replace)
        while not replacing.done():
            catalog = client.get(".hurray/catalog")
            assert catalog.count(b"hurrayfs:file/sub") == 30 or b"replaced faster" in catalog
        replacing.result()
    server.terminate()
    assert b"No such file" not in server.stderr.read()


def test_a_model_that_is_swapped_while_it_is_opened_is_one_version(serve, spawn):
    for folder, letter in ("in/model", b"A"), ("other", b"B"):
        write_folder(folder, model_of(letter, 10) | {f"z{n}": letter for n in range(20)})
    wanted = {hurray("pack", folder, "-o", "-") for folder in ("in/model", "other")}
    url = serve("in").url
    with ThreadPoolExecutor(1) as pool:
        packing = pool.submit(
            lambda: [
                subprocess.run([HURRAY, "pack", source, "-o", "-"], capture_output=True, timeout=60)
                for source in ["in/model", f"{url}/model"] * 15
            ]
        )
        while not packing.done():
            exchange("in/model", "other")
            run("true")
    seen = {result.stdout for result in packing.result() if not result.returncode}
    assert seen and seen <= wanted
