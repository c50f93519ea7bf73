"""The disk cache: shared, checked, bounded, and of use offline."""

import json
import os
import random
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support import peer, wire
from tests.support.harness import (
    HURRAY,
    MIB,
    MOUNT,
    check_file,
    hurray,
    maps_as,
    noise,
    read_at,
    refusal,
    run,
    wait_until,
)
from tests.support.proxy import Proxy


@pytest.fixture
def content(big):
    return wire.container([wire.dense(noise(10), "tiny"), big], {"k": "v"})


@pytest.fixture(params=["level3", "http"])
def origin(request, serve, web, save, content):
    """Its `url`, the bytes that it has `sent()`, and a way to `stop()` it."""
    if request.param == "http":
        server = web(lambda request: request.serve(content))
        yield SimpleNamespace(
            url=f"{server.url}/m.hry",
            sent=lambda: server.sent,
            stop=lambda: setattr(server, "script", lambda request: request.reply(404)),
        )
        return
    server = serve(save(content))
    with Proxy(server.port) as proxy:
        yield SimpleNamespace(url=proxy.url, sent=lambda: proxy.bytes, stop=server.terminate)


def fetched(mounted):
    return mounted.status()["cache"]["fetched_bytes"]


def chunks(folder="cache"):
    return sorted(Path(folder).glob("*/*/[0-9]*"), key=lambda path: int(path.name))


def disk_use():
    return sum(path.stat().st_blocks * 512 for path in Path("cache").glob("*/*/*"))


def listed(*flags):
    return [json.loads(line) for line in hurray("cache", "--json", *flags).splitlines()]


def flip(path, offset=MIB + 5000):
    with open(path, "r+b") as file:
        (byte,) = os.pread(file.fileno(), 1, offset)
        os.pwrite(file.fileno(), bytes([byte ^ 1]), offset)


def test_a_mapping_downloads_what_was_never_read(origin, mount, big):
    assert maps_as(mount(origin.url) / "big.bin", big.buffers[0])


def test_mounts_download_once_together_and_in_turn(origin, mount, big, content):
    mounts = [mount(origin.url, "timeout=300") for _ in range(3)]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda mounted: check_file(mounted / "big.bin", big.buffers[0]), mounts))
    for mounted in mounts:
        mounted.unmount()
    check_file(mount(origin.url) / "big.bin", big.buffers[0])
    assert origin.sent() < len(content) + MIB // 2
    assert not any(path.stat().st_mode & 0o077 for path in Path("cache").rglob("*"))


def test_a_stopped_mount_holds_nobody_up_for_good(serve, mount, save, content, big):
    with Proxy(serve(save(content)).port) as proxy:
        stopped, other = mount(proxy.url, "timeout=300"), mount(proxy.url, "timeout=9")
        proxy.flowing.clear()
        before = proxy.requests
        with ThreadPoolExecutor() as pool:
            waiting = pool.submit(read_at, stopped / "big.bin", 0, 10)
            wait_until(lambda: proxy.requests > before)
            os.kill(stopped.pid, signal.SIGSTOP)
            try:
                proxy.flowing.set()
                check_file(other / "big.bin", big.buffers[0])
            finally:
                os.kill(stopped.pid, signal.SIGCONT)
            assert waiting.result() == big.buffers[0][:10]


def test_each_volume_keeps_its_data_whatever_else_the_server_has(serve, mount, save, big):
    save(wire.container([big], {"file:notes": b"attached"}), "root/a.hry")
    server = serve("root")
    hurray("cache", "fetch", server.url)
    save(wire.container([wire.dense(noise(9), "w")]), "root/0.hry")
    for url, folder in (server.url, "a.hry"), (f"{server.url}/a.hry", ""):
        mounted = mount(url)
        check_file(mounted / folder / "big.bin", big.buffers[0])
        assert (mounted / folder / ".views/safetensors/notes").read_bytes() == b"attached"
        assert fetched(mounted) == 0


DAMAGE = {
    "flipped": flip,
    "punched": lambda path: run("fallocate", "-p", "-o", "64K", "-l", "4K", path),
    "truncated": lambda path: os.truncate(path, 3 * MIB + 1),
    "deleted": lambda path: path.parent.rename("moved"),
}


@pytest.mark.parametrize("kind", ["ranges", "zstd", "no validator", "whole items"])
def test_damage_under_a_mount_is_never_served(kind, serve, web, mount, save, content, big):
    with peer.Server({"big": big}) as plain:
        url, *options = {
            "ranges": lambda: [serve(save(content)).url, "preload"],
            "zstd": lambda: [save(run("zstd", input=content).stdout)],
            "no validator": lambda: [web(lambda request: request.serve(content, ETag=None)).url],
            "whole items": lambda: [plain.url, f"keys={save(b'big')}", "preload"],
        }[kind]()
        for name, damage in DAMAGE.items():
            mounted = mount(url, *options, f"cache_dir={name}")
            wait_until(lambda name=name: len(chunks(name)) == 4)
            wait_until(lambda name=name: chunks(name)[1].stat().st_blocks * 512 > 8 * MIB)
            damage(chunks(name)[1])
            check_file(mounted / "big.bin", big.buffers[0])
            mounted.unmount()


def test_verify_checks_the_origin_and_a_mount_then_uses_the_cache(origin, mount, big, content):
    hurray("cache", "fetch", origin.url)
    hurray("verify", origin.url)
    assert origin.sent() > 2 * len(big.buffers[0])
    mounted = mount(origin.url, "verify")
    assert (before := origin.sent()) > 3 * len(big.buffers[0])
    check_file(mounted / "big.bin", big.buffers[0])
    assert origin.sent() == before
    assert "offline" in refusal(HURRAY, "verify", origin.url, "--offline", status=2)


def test_the_limit_holds_for_all_mounts_together(serve, mount, save):
    items = [wire.dense(noise(20 * MIB, seed), "w") for seed in range(3)]
    mounts = [mount(serve(save(wire.container([item]))).url, "cache_size=12M") for item in items]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda m, item: check_file(m / "w.bin", item.buffers[0]), mounts, items))
    for mounted in mounts:
        mounted.unmount()
    assert MIB < disk_use() <= 12 * MIB


@pytest.mark.parametrize("filled", ["before", "after"])
def test_a_full_disk_costs_no_download(filled, origin, mount, big, content, small_disk):
    def fill():
        run("cp", "/dev/zero", small_disk / "filler", status=1)

    if filled == "before":
        fill()
    options = f"cache_dir={small_disk}", "cache_size=1G"
    mounted = mount(origin.url, *options, "io=splice")
    if filled == "after":
        fill()
    # Through the page cache, a page may be reclaimed and asked for again, or come out of turn.
    assert (
        run("dd", f"if={mounted.path}/big.bin", "iflag=direct", "bs=256K").stdout == big.buffers[0]
    )
    assert origin.sent() < len(content) + MIB // 2
    check_file(mount(origin.url, *options) / "big.bin", big.buffers[0])
    wait_until(lambda: mounted.status()["cache"]["write_failures"])
    assert "cache_dir" in refusal(HURRAY, "cache", "fetch", origin.url, "--cache-dir", small_disk)


def test_a_tenth_of_the_disk_is_left_free(origin, mount, big, small_disk):
    """The source would just fit."""
    run("mount", "-o", "remount,size=25m", small_disk)
    mounted = mount(origin.url, f"cache_dir={small_disk}", "cache_size=1G")
    check_file(mounted / "big.bin", big.buffers[0])
    mounted.unmount()
    assert 2.5 * MIB <= shutil.disk_usage(small_disk).free < 20 * MIB
    flags = f"--cache-dir={small_disk}", "--cache-size=1G"
    assert "too full" in refusal(HURRAY, "cache", "fetch", origin.url, *flags)


def test_killed_processes_and_eviction_never_cost_a_right_byte(serve, mount, spawn, save):
    items = [wire.dense(noise(18 * MIB + seed, seed), "w") for seed in range(3)]
    for number, item in enumerate(items):
        save(wire.container([item]), f"root/{number}.hry")
    url, rng = serve("root").url, random.Random(0)
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    # `verify` may be killed as it exits, and a leak check that loses its process complains.
    doomed = os.environ | {"LSAN_OPTIONS": "detect_leaks=0"}

    def check(mounted):
        for number in random.Random(mounted.path.name).sample(range(3), 3):
            assert (mounted / f"{number}.hry/w.bin").read_bytes() == items[number].buffers[0]
        mounted.unmount()

    for _ in range(6):
        victim = mount(url, "cache_size=40M", "preload")
        others = [spawn(HURRAY, "verify", url, "--cache-size=40M", env=doomed, **quiet)]
        survivors = [mount(url, "cache_size=40M") for _ in range(2)]
        with ThreadPoolExecutor() as pool:
            checks = [pool.submit(check, mounted) for mounted in survivors]
            others.append(spawn("cat", victim / f"{rng.randrange(3)}.hry/w.bin", **quiet))
            goal = rng.randrange(12 * MIB)
            wait_until(lambda m=victim, g=goal, o=others: fetched(m) > g or o[1].poll() is not None)
            os.kill(victim.pid, signal.SIGKILL)
            others[0].kill()
            hurray("cache", "prune")
            for done in checks:
                done.result()
        assert all(process.wait(60) is not None for process in others)
        victim.unmount()
        assert disk_use() <= 40 * MIB


def test_list_fetch_and_prune(origin, mount, save, big, content):
    assert listed() == [] and hurray("cache").startswith(b"0 B of ")
    hurray("cache", "fetch", origin.url)
    packed = save(run("zstd", input=content).stdout, "a\x1bb.zst")
    mounted = mount(packed)
    copy, remote = listed()
    assert (copy["source"], copy["size"]) == (f"{packed} (decompressed)", len(content))
    assert (remote["source"], remote["in_use"], copy["in_use"]) == (origin.url, False, True)
    assert len(big.buffers[0]) < remote["size"] < remote["bytes"] < remote["size"] + MIB
    table = hurray("cache").decode().splitlines()
    assert "in use" in table[1] and "a\\x1bb.zst" in table[1].lower() and origin.url in table[2]

    assert hurray("cache", "prune").startswith(b"freed 24.")
    assert [row["source"] for row in listed()] == [copy["source"]]
    mounted.unmount()
    hurray("cache", "prune")
    assert disk_use() == 0
    assert "cache_size" in refusal(HURRAY, "cache", "fetch", origin.url, "--cache-size=20M")
    assert "addresses" in refusal(HURRAY, "cache", "fetch", packed, status=2)
    assert "prune" in refusal(HURRAY, "cache", "clean", status=2)


def test_offline(origin, mount, big, tmp_path):
    offline = MOUNT, origin.url, tmp_path, "-o", "offline"
    assert "hurray cache fetch" in refusal(*offline, status=32)
    read_at(mount(origin.url) / "big.bin", 0, 10)
    assert "hurray cache fetch" in refusal(*offline, status=32)
    hurray("cache", "fetch", origin.url)
    flip(chunks()[1])
    hurray("cache", "fetch", origin.url)
    origin.stop()
    before = origin.sent()

    mounted = mount(origin.url, "offline")
    hurray("cache", "prune")
    flip(chunks()[2])
    assert read_at(mounted / "big.bin", 0, 12 * MIB) == big.buffers[0][: 12 * MIB]
    assert mounted.json(".hurray/source.json")["kv"] == {"k": "v"}
    with pytest.raises(OSError):
        (mounted / "big.bin").read_bytes()
    status = mounted.status()
    assert "lost" in status["errors"][0]["message"] and status["connection"]["state"] == "offline"
    assert origin.sent() == before


def test_offline_from_a_read_only_disk(origin, mount, big, small_disk):
    run("mount", "-o", "remount,size=64m", small_disk)
    hurray("cache", "fetch", origin.url, "--cache-dir", small_disk)
    run("mount", "-o", "remount,bind,ro", small_disk)
    origin.stop()
    mounted = mount(origin.url, "offline", f"cache_dir={small_disk}")
    check_file(mounted / "big.bin", big.buffers[0])


def test_offline_shows_the_whole_part_of_a_directory(serve, mount, save, big):
    for name in "read.hry", "ignored.hry", "deep/ignored.hry":
        save(wire.container([big]), f"root/{name}")
    server = serve("root")
    online = mount(server.url)
    check_file(online / "read.hry/big.bin", big.buffers[0])
    online.unmount()
    server.terminate()
    mounted = mount(server.url, "offline")
    assert mounted.names() == ["read.hry"]
    check_file(mounted / "read.hry/big.bin", big.buffers[0])


@pytest.mark.parametrize("kind", ["seekable", "zstd", "no ranges"])
def test_offline_takes_what_http_does(kind, web, mount, save, content, big):
    if kind == "seekable":
        content = hurray("pack", save(content), "--zstd", "-o", "-")
    if kind == "zstd":
        content = run("zstd", input=content).stdout
    server = web(
        lambda r: r.reply(200, content, ETag='"1"') if kind == "no ranges" else r.serve(content)
    )
    hurray("cache", "fetch", f"{server.url}/m?X-Amz-Signature=secret")
    assert b"secret" not in hurray("cache")
    server.seen.clear()
    check_file(mount(f"{server.url}/m", "offline") / "big.bin", big.buffers[0])
    assert not server.seen


def test_what_has_no_version_is_gone_with_its_mount(web, mount, content, big):
    with peer.Server({"big": big}) as plain:
        for url in plain.url, web(lambda request: request.serve(content, ETag=None)).url:
            assert "no versions" in refusal(HURRAY, "cache", "fetch", url)
            mounted = mount(url)
            check_file(mounted / "big.bin", big.buffers[0])
            assert [row["in_use"] for row in listed()] == [True]
            mounted.unmount()
            assert disk_use() == 0


def test_an_older_layout_is_deleted(origin, save):
    root = Path(f"cache/hurray-{os.geteuid()}")
    root.mkdir(mode=0o700, parents=True)
    old = save(bytes(MIB), f"{root}/{'0' * 32}.0/at-0")
    hurray("ls", origin.url)
    assert not old.parent.exists()


def test_a_cache_that_others_can_read_is_refused(origin):
    Path(f"cache/hurray-{os.geteuid()}").mkdir(parents=True)
    os.chmod(f"cache/hurray-{os.geteuid()}", 0o755)
    assert "not a private folder" in refusal(HURRAY, "ls", origin.url)
