"""A mount of our own server: ranges, the cache, faults and access."""

import errno
import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support import model, wire
from tests.support.harness import (
    HURRAY,
    MIB,
    MOUNT,
    check_file,
    check_tree,
    check_values,
    hurray,
    need_erofs,
    noise,
    read_at,
    refusal,
    reserve_port,
    wait_until,
)
from tests.support.proxy import Proxy


@pytest.fixture
def source(save, big):
    return save(wire.container([wire.dense(noise(10), "tiny"), big], {"k": "v"}))


def fetched(mounted):
    return mounted.status()["cache"]["fetched_bytes"]


def disk_use(folder):
    return sum(path.stat().st_blocks * 512 for path in Path(folder).rglob("*") if path.is_file())


@pytest.mark.parametrize("named", [False, True])
def test_the_tree_and_views_are_those_of_a_local_mount(named, serve, mount, save, items):
    content = wire.container(model.named(items), {"k": "v"}) if named else wire.stream(items)
    server = serve(save(content))
    mounted = mount(server.url)
    check_tree(mounted.path, items)
    check_values(mounted / ".views/npy", items)
    about = mounted.json(".hurray/source.json")
    assert (about["format"], about["kv"]) == ("remote", {"k": "v"} if named else {})
    assert hurray("verify", server.url).startswith(b"ok")


def test_a_directory_has_a_folder_for_each_file(serve, mount, save, items):
    save(wire.stream(items[:20]), "root/a.hry")
    save(b"not tensors", "root/README")
    save(
        hurray("pack", save(wire.container(model.named(items[20:]))), "--zstd", "-o", "-"),
        "root/sub dir/b.json",
    )
    server = serve("root")
    whole = mount(server.url)
    assert whole.names() == ["a.hry", "sub dir"]
    check_tree(whole / "a.hry", items[:20])
    save(b"", "root/added later")
    check_tree(whole / "sub dir/b%2Ejson", items[20:])
    check_tree(mount(f"{server.url}/sub%20dir/b.json").path, items[20:])
    assert hurray("get", f"{server.url}/a.hry", "000003", "-o", "-") == wire.stream([items[3]])
    assert "no such file" in refusal(HURRAY, "ls", f"{server.url}/missing")


def test_a_unix_socket(serve, mount, source, big):
    server = serve(source, listen="hurray+unix://socket")
    server.kill()
    server.wait()
    serve(source, listen=server.url)
    assert hurray("get", server.url, "big", "-o", "-") == wire.stream([big])


def test_only_what_is_read_is_fetched(serve, mount, source, big):
    with Proxy(serve(source).port) as proxy:
        mounted = mount(proxy.url)
        assert mounted.json("big.json")["shape"] == big.shape and proxy.bytes < 4096
        assert (
            read_at(mounted / "big.bin", 12 * MIB + 5, 4096)
            == big.buffers[0][12 * MIB + 5 :][:4096]
        )
        assert proxy.bytes < 4 * MIB


def test_the_cache_outlives_the_mount_and_is_served_by_passthrough(serve, mount, source, big):
    need_erofs()
    server = serve(source)
    first = mount(server.url)
    check_file(first / "big.bin", big.buffers[0])
    first.unmount()
    second = mount(server.url)
    check_file(second / "big.bin", big.buffers[0])
    status = second.status()
    assert (status["opens"]["passthrough"], status["reads"], fetched(second)) == (3, 0, 0)
    check_file(mount(server.url) / "big.bin", big.buffers[0])  # At the same time.
    assert not any(path.stat().st_mode & 0o077 for path in Path("cache").rglob("*"))


def test_the_cache_outlives_a_crash_and_a_lost_file(serve, mount, source, big):
    server = serve(source)
    first = mount(server.url, "preload")
    folder = Path(first.status()["cache"]["dir"])
    wait_until(lambda: (folder / "0-map").read_bytes().count(1) == 26)
    os.kill(first.pid, signal.SIGKILL)
    first.unmount()
    os.truncate(max(folder.iterdir(), key=os.path.getsize), 20 * MIB + 1)
    second = mount(server.url)
    check_file(second / "big.bin", big.buffers[0])
    assert fetched(second) == big.shape[0] - 20 * MIB


def test_a_tensor_larger_than_the_cache(serve, mount, source, big):
    mounted = mount(serve(source).url, "cache_size=6M")
    check_file(mounted / "big.bin", big.buffers[0])
    assert (mounted / ".views/npy/big.npy").read_bytes().endswith(big.buffers[0])
    mounted.unmount()
    assert disk_use("cache") <= 12 * MIB


def test_eviction_spares_a_mapping_and_starts_with_idle_sources(serve, mount, save):
    need_erofs()
    items = [wire.dense(noise(5 * MIB, seed)) for seed in range(4)]
    idle = mount(serve(save(wire.stream(items[:1]))).url)
    check_tree(idle.path, items[:1])
    folder = Path(idle.status()["cache"]["dir"])
    idle.unmount()

    mounted = mount(serve(save(wire.stream(items))).url, "cache_size=12M")
    (mounted / ".views/npy/000000.npy").read_bytes()
    with open(mounted / "000000.bin", "rb") as file:
        assert mounted.status()["opens"]["passthrough"] == 1
        for number, item in list(enumerate(items))[1:]:
            assert (mounted / f"{number:06d}.bin").read_bytes() == item.buffers[0]
        assert file.read() == items[0].buffers[0]
    assert not folder.exists()


def test_a_full_cache_disk_only_costs_speed(serve, mount, source, big, small_disk):
    mounted = mount(serve(source).url, f"cache_dir={small_disk}", "cache_size=1G")
    check_file(mounted / "big.bin", big.buffers[0])
    assert mounted.status()["cache"]["write_failures"]


def test_cache_files_deleted_under_a_mount_give_no_zeros(serve, mount, source, big):
    mounted = mount(serve(source).url)
    assert read_at(mounted / "big.bin", 0, 10) == big.buffers[0][:10]
    for path in list(Path("cache").rglob("at-*")):
        path.unlink()
    assert read_at(mounted / "big.bin", 20 * MIB, 10) == big.buffers[0][20 * MIB :][:10]
    check_file(mounted / "big.bin", big.buffers[0])


def test_a_cache_that_others_can_read_is_refused(serve, source):
    Path(f"cache/hurray-{os.geteuid()}").mkdir(parents=True)
    os.chmod(f"cache/hurray-{os.geteuid()}", 0o755)
    assert "not a private folder" in refusal(HURRAY, "ls", serve(source).url)


def test_dropped_connections_go_unseen(serve, mount, source, big):
    with Proxy(serve(source).port) as proxy:
        mounted = mount(proxy.url)
        proxy.cut_at = [MIB // 2, 3 * MIB, 7 * MIB, 15 * MIB]
        check_file(mounted / "big.bin", big.buffers[0])
        assert not proxy.cut_at and mounted.status()["errors"] == []


def test_a_server_killed_in_a_transfer_and_restarted_goes_unseen(serve, mount, source, big):
    server = serve(source)
    with Proxy(server.port) as proxy, ThreadPoolExecutor() as pool:
        mounted = mount(proxy.url, "timeout=120")
        assert read_at(mounted / "big.bin", 0, 10) == big.buffers[0][:10]
        proxy.flowing.clear()
        reading = pool.submit((mounted / "big.bin").read_bytes)
        server.kill()
        server.wait()
        proxy.flowing.set()
        wait_until(lambda: mounted.status()["connection"]["state"] == "down")
        serve(source, port=server.port)
        assert reading.result() == big.buffers[0]


def test_a_stalled_link_ends_in_eio_and_recovers(serve, mount, source, big):
    def reads_again():
        try:
            return (mounted / "big.bin").read_bytes() == big.buffers[0]
        except OSError:
            return False

    with Proxy(serve(source).port) as proxy:
        mounted = mount(proxy.url, "timeout=6")
        proxy.flowing.clear()
        with pytest.raises(OSError) as caught:
            read_at(mounted / "big.bin", 9 * MIB, 10)
        assert caught.value.errno == errno.EIO and mounted.status()["errors"]
        proxy.flowing.set()
        wait_until(reads_again)


def test_an_outage_blocks_only_those_who_need_the_server(serve, mount, spawn, source, big):
    server = serve(source)
    mounted = mount(server.url, "timeout=100")
    assert read_at(mounted / "big.bin", 0, 10) == big.buffers[0][:10]
    server.kill()
    default = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    commands = [["dd", f"if={mounted.path}/big.bin", f"skip={2048 * n + 4096}"] for n in range(20)]
    commands.append(["dd", f"if={mounted.path}/tiny.bin", "iflag=direct"])
    commands.append(["cat", mounted / "tiny.bin"])
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    readers = [spawn(*command, **quiet, **default) for command in commands]
    wait_until(lambda: mounted.status()["reads"] > len(readers))

    assert (
        len(mounted.names()) == 4
        and os.statvfs(mounted.path).f_blocks
        and mounted.json("tiny.json")
    )
    assert read_at(mounted / "big.bin", 300_000, 10) == big.buffers[0][300_000:][:10]
    for reader in readers:
        assert reader.poll() is None
        reader.send_signal(signal.SIGINT)
    assert all(reader.wait(40) for reader in readers)
    os.kill(mounted.pid, signal.SIGTERM)
    mounted.wait_for_exit()


@pytest.mark.parametrize("change", ["replaced", "rewritten", "removed"])
def test_a_changed_source_is_an_error_never_a_mix(change, serve, mount, save, source, big):
    server, new = serve(source), wire.dense(noise(big.shape[0], 1), "big")
    content = source.read_bytes().replace(big.buffers[0], new.buffers[0])
    mounted = mount(server.url)
    assert read_at(mounted / "big.bin", 0, 10) == big.buffers[0][:10]
    if change == "removed":
        source.unlink()
    else:
        save(content).rename(source) if change == "replaced" else source.write_bytes(content)
    with pytest.raises(OSError):
        read_at(mounted / "big.bin", 20 * MIB, 10)
    assert "changed" in mounted.status()["errors"][0]["message"]
    mounted.unmount()
    if change != "removed":
        check_file(mount(server.url) / "big.bin", new.buffers[0])


def test_a_host_that_cannot_be_reached(fuse, tmp_path):
    with reserve_port() as holder:
        for scheme in "hurray", "http":
            url = f"{scheme}://127.0.0.1:{holder.getsockname()[1]}"
            assert "connect" in refusal(MOUNT, url, tmp_path, status=32)


def test_tls_with_client_certificates(serve, mount, source, big, certificates):
    def identity(name):
        return ["--cert", certificates / f"{name}.pem", "--key", certificates / f"{name}.key"]

    ca = certificates / "ca.pem"
    server = serve(source, *identity("server"), "--client-ca", ca, scheme="hurrays")
    mounted = mount(
        server.url, f"ca={ca}", f"cert={certificates}/client.pem", f"key={certificates}/client.key"
    )
    check_file(mounted / "big.bin", big.buffers[0])
    ls = [HURRAY, "ls", server.url]
    assert "cannot trust" in refusal(*ls, *identity("client"))
    assert "greeting" in refusal(*ls, "--ca", ca)
    assert "greeting" in refusal(*ls, "--ca", ca, *identity("other-ca"))
    assert "greeting" in refusal(HURRAY, "ls", server.url.replace("hurrays", "hurray"))
    by_name = server.url.replace("127.0.0.1", "localhost")
    assert "mismatch" in refusal(HURRAY, "ls", by_name, "--ca", ca, *identity("client"))


def test_tls_with_a_shared_key(serve, mount, save, source, big, certificates):
    secret = "0123456789abcdef" * 4
    key = save(f"{secret}\n".encode())
    server = serve(source, "--psk-file", key, scheme="hurrays")
    check_file(mount(server.url, f"psk_file={save(secret.encode())}") / "big.bin", big.buffers[0])
    assert secret not in Path("/proc/self/mounts").read_text()
    assert "greeting" in refusal(HURRAY, "ls", server.url, "--psk-file", save(b"x" * 64))
    assert "greeting" in refusal(HURRAY, "ls", server.url)
    # Neither end settles for a certificate in place of the key.
    identity = ["--cert", certificates / "server.pem", "--key", certificates / "server.key"]
    impostor = serve(source, *identity, scheme="hurrays")
    assert "cannot trust" in refusal(HURRAY, "ls", impostor.url, "--psk-file", key)
    both = serve(source, *identity, "--psk-file", key, scheme="hurrays")
    assert "greeting" in refusal(HURRAY, "ls", both.url, "--ca", certificates / "ca.pem")
