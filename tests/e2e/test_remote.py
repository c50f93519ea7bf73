"""A mount of our own server: ranges, links, faults and access."""

import errno
import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support import model, peer, wire
from tests.support.harness import (
    HURRAY,
    MIB,
    MOUNT,
    check_file,
    check_tree,
    check_values,
    hurray,
    noise,
    read_at,
    refusal,
    reserve_port,
    wait_until,
)
from tests.support.proxy import Proxy


@pytest.fixture
def source(save, big):
    return save(wire.container([big, wire.dense(noise(10), "tiny")], {"k": "v"}))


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
    check_file(mount(server.url) / "big.bin", big.buffers[0])


def test_only_what_is_read_is_fetched(serve, mount, source, big):
    with Proxy(serve(source).port) as proxy:
        mounted = mount(proxy.url)
        assert mounted.json("big.json")["shape"] == big.shape and proxy.bytes < 4096
        assert (
            read_at(mounted / "big.bin", 12 * MIB + 5, 4096)
            == big.buffers[0][12 * MIB + 5 :][:4096]
        )
        assert proxy.bytes < 4 * MIB


def test_a_slow_link_is_never_late(serve, mount, save):
    """Any one block takes longer than the silence that is put up with."""
    item = wire.dense(noise(4 * MIB), "w")
    with Proxy(serve(save(wire.container([item]))).port, rate=700_000) as proxy:
        mounted = mount(proxy.url, "timeout=3")
        check_file(mounted / "w.bin", item.buffers[0])
        assert mounted.status()["errors"] == [] and proxy.bytes < 5 * MIB


def test_a_read_is_one_request(serve, mount, source, big):
    with Proxy(serve(source).port) as proxy:
        mounted = mount(proxy.url, "readahead=0")
        read_at(mounted / "big.bin", 20 * MIB, 10)  # This one makes the connection too.
        before = proxy.requests
        assert read_at(mounted / "big.bin", 9 * MIB, 10) == big.buffers[0][9 * MIB :][:10]
        assert proxy.requests == before + 1


def test_a_server_without_checked_ranges_is_asked_to_confirm(mount):
    item = wire.dense(noise(3 * MIB), "w")
    records = peer.record(1, b"\1\0g" + bytes(8)) + peer.record(2, b"\1\0w" + item.descriptor())

    def key(offset, size):
        return f".hurray/range/g/0/0/{offset}/{size}/"

    answers = {".hurray/catalog": records, key(0, 0): b"", key(2 * MIB, 0): b""}
    answers |= {key(at, MIB): item.buffers[0][at:][:MIB] for at in range(0, 3 * MIB, MIB)}
    items = {name: wire.Tensor("uint8", [len(data)], [data]) for name, data in answers.items()}
    with peer.Server(items) as server:
        mounted = mount(server.url, "readahead=0")
        for at in 0, 2 * MIB:
            assert read_at(mounted / "w.bin", at, 10) == item.buffers[0][at:][:10]
        with pytest.raises(OSError):
            read_at(mounted / "w.bin", MIB, 10)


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


def test_a_changed_source_is_an_error_never_a_mix(serve, mount, source, big):
    server, new = serve(source), wire.dense(noise(big.shape[0], 1), "big")
    content = source.read_bytes().replace(big.buffers[0], new.buffers[0])
    mounted = mount(server.url)
    assert read_at(mounted / "big.bin", 0, 10) == big.buffers[0][:10]
    source.write_bytes(content)
    with pytest.raises(OSError):
        read_at(mounted / "big.bin", 20 * MIB, 10)
    assert "changed" in mounted.status()["errors"][0]["message"]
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
