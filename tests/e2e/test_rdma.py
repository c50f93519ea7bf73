"""The RDMA data plane, over libfabric's providers that need no hardware."""

import errno
import itertools
import os
import signal
import socket
import struct
import threading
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
    hurray,
    is_mounted,
    metrics_of,
    noise,
    open_files,
    read_at,
    refusal,
    run,
    wait_until,
)
from tests.support.tap import PIECE, TAKEN, Tap

DECLINED = 0xF5
START, LENGTH, TAG, KEY = 0, 8, 20, 28  # Where they lie in an RDMA_REGISTER.


@pytest.fixture(params=["tcp", "shm"])
def provider(request):
    return request.param


@pytest.fixture
def tensor():
    return wire.dense(noise(2 * MIB + 12345), "t")


@pytest.fixture
def source(save, tensor):
    return save(wire.container([tensor]))


def fallback_of(mounted):
    return mounted.status()["connection"].get("rdma_fallback")


def flip(offset, bits, wanted=peer.RDMA_REGISTER):
    def edit(kind, payload):
        if kind == wanted:
            changed = bytearray(payload)
            changed[offset] ^= bits
            return kind, changed

    return edit


def test_every_kind_of_item_is_mounted_over_the_fabric(provider, serve, mount, save, items, big):
    items = [*model.named(items), big]
    server = serve(save(wire.container(items)), "--rdma", provider, "--metrics", "0")
    metrics = metrics_of(server)
    with Tap(server) as tap:
        mounted = mount(tap.url, f"rdma={provider}")
        catalog = tap.payloads(peer.DATA)
        check_tree(mounted.path, items)
        assert tap.payloads(peer.DATA) == catalog
        size = sum(len(data) for item in items for t in item.walk() for data in t.buffers)
        assert mounted.status()["connection"]["rdma_bytes"] == size and not fallback_of(mounted)
        wait_until(lambda: metrics()["hurray_rdma_bytes_total"] == size)

        # A connection registers its window once, under a key of its own that cannot be guessed.
        offers = tap.payloads(peer.RDMA_REGISTER)
        keys = {struct.unpack_from("<Q", offer, KEY)[0] for offer in offers}
        assert len(keys) <= len(tap.payloads(peer.CLIENT_HELLO)) < len(offers)
        assert min(keys) > 1 << 24
        ours = f"{server.pid}:", f"{mounted.pid}:"
        assert not [name for name in os.listdir("/dev/shm") if name.startswith(ours)]

        os.kill(mounted.pid, signal.SIGTERM)  # Providers take over signals, and must not keep them.
        mounted.wait_for_exit()
        assert not is_mounted(mounted.path)


def test_put_and_get_over_the_fabric(provider, serve, save, items, tensor):
    rdma = "--rdma", provider
    item = max(items, key=lambda item: sum(len(t.buffers) for t in item.walk()))
    folder = hurray("pack", save(wire.container([tensor, *model.named(items[:3])])), "-o", "-")
    with Tap(serve("--store", "store", *rdma)) as tap:
        for key, content in ("t", wire.stream([tensor])), ("i", wire.stream([item])), ("f", folder):
            assert not run(HURRAY, "put", tap.url, key, save(content), *rdma).stderr
            assert hurray("get", tap.url, key, "-o", "-", *rdma) == content
        whole = hurray("get", tap.url, "t", "-o", "-", "--parallel", *rdma)
    assert whole.endswith(tensor.buffers[0]) and not tap.payloads(peer.DATA)
    handshake = [peer.RDMA_REGISTER, peer.RDMA_READY, *[PIECE, TAKEN] * 3, peer.END]
    assert [kind for kind, _ in tap.seen if kind > peer.SERVER_HELLO][:22] == [
        *[peer.PUT, *handshake, peer.ACK],
        *[peer.REQUEST, peer.DESCRIPTOR, *handshake],
    ]
    offer = tap.payloads(peer.RDMA_REGISTER)[0]
    assert struct.unpack_from("<QI", offer, LENGTH) == (len(tensor.buffers[0]), len(offer) - 20)


def test_a_wrong_key_address_or_length_falls_back(provider, serve, save, tensor):
    pieces = itertools.count()
    unread = "cannot read|no answer in time|does not hold"
    faults = [
        (flip(KEY, 1), unread),
        (flip(START + 1, 16), unread),
        (flip(START + 5, 1), unread),
        (flip(LENGTH, 1), "has a length of"),
        (flip(TAG, 1), "another RDMA library"),
        (flip(KEY + 10, 1), "one end has the provider"),
        (lambda *m: m[0] == PIECE and next(pieces) == 1 and flip(12, 1, PIECE)(*m), "not hold"),
    ]
    content = wire.stream([tensor])
    server = serve(save(content), "--store", "store", "--rdma", provider)
    patient = "--rdma", provider, "--timeout", "1"

    def attempt(edit, reason, *command):
        with Tap(server, edit) as tap:
            result = run(HURRAY, command[0], tap.url, *command[1:], *patient)
        assert any(part in result.stderr.decode() for part in reason.split("|")), result.stderr
        assert [error[0] for error in tap.payloads(peer.ERROR)] == [DECLINED]
        return result.stdout

    for fault in faults:
        assert attempt(*fault, "get", "000000", "-o", "-") == content
    attempt(*faults[0], "put", "k", save(content))
    assert hurray("get", server.url, "k", "-o", "-") == content


def test_a_peer_cannot_send_us_to_another_endpoint(provider, serve, source, tensor):
    """The last byte of an IPv4 address, which stays on loopback; or the start of a file's name."""
    offset, reason = {"tcp": (7, "is at 127.0.0.3"), "shm": (9, "of the same user")}[provider]
    edit = flip(KEY + 15 + offset, 2 if provider == "tcp" else 64)
    with Tap(serve(source, "--rdma", provider), edit) as tap:
        result = run(HURRAY, "get", tap.url, "t", "-o", "-", "--rdma", provider)
    assert result.stdout == wire.stream([tensor]) and reason in result.stderr.decode()


def test_a_piece_beyond_the_tensor_is_an_error(serve, source):
    with Tap(serve(source, "--rdma", "tcp"), flip(10, 64, PIECE)) as tap:
        said = refusal(HURRAY, "get", tap.url, "t", "-o", "out", "--rdma", "tcp")
    assert "is not the data from byte 0" in said and not Path("out").exists()


def test_no_reader_sees_a_byte_before_the_end(serve, mount, source):
    def withhold_the_end(kind, _):
        if kind == peer.END and tap.payloads(TAKEN):
            return peer.ERROR, struct.pack("<I", 0xF3) + wire.counted("I", "no end")

    with Tap(serve(source, "--rdma", "tcp"), withhold_the_end) as tap:
        mounted = mount(tap.url, "rdma=tcp")
        with pytest.raises(OSError) as failure:
            read_at(mounted / "t.bin", 0, 1)
        assert failure.value.errno == errno.EIO and mounted.status()["connection"]["rdma_bytes"]


def test_a_peer_killed_in_mid_transfer(provider, serve, spawn, mount, source, save, tensor):
    arguments = source, "--store", "store", "--rdma", provider
    killed = threading.Event()

    def hold_all_pieces_but_one(kind, payload):
        if kind == PIECE and payload is not tap.payloads(PIECE)[0]:
            killed.wait(60)

    def kill_there(process):
        wait_until(lambda: tap.payloads(TAKEN) and len(tap.payloads(PIECE)) > 1)
        process.kill()
        process.wait()
        killed.set()
        for unused in Path("/dev/shm").glob(f"{process.pid}:*"):
            unused.unlink()

    server = serve(*arguments)
    with Tap(server, hold_all_pieces_but_one) as tap, ThreadPoolExecutor() as pool:
        mounted = mount(tap.url, f"rdma={provider}")
        reading = pool.submit((mounted / "t.bin").read_bytes)
        kill_there(server)
        server = serve(*arguments, port=server.port)
        assert reading.result() == tensor.buffers[0]
        mounted.unmount()

    stream = save(wire.stream([tensor]))
    for command, *operands in ("put", "k", stream), ("get", "t", "-o", "out"):
        killed.clear()
        with Tap(server, hold_all_pieces_but_one) as tap:
            kill_there(spawn(HURRAY, command, tap.url, *operands, "--rdma", provider))
    assert "key k" in refusal(HURRAY, "get", server.url, "k", "-o", "out")
    assert hurray("get", server.url, "t", "-o", "-", "--rdma", provider) == stream.read_bytes()


def test_either_end_may_lack_it(serve, mount, source, tensor):
    plain, offering = serve(source), serve(source, "--rdma", "tcp")
    for server, provider, reason in [
        (plain, "tcp", "does not offer RDMA"),
        (offering, "shm", "one end has the provider tcp, and the other shm"),
        (offering, "cxi", "has no device"),
    ]:
        mounted = mount(server.url, f"rdma={provider}", f"cache_dir={provider}")
        check_file(mounted / "t.bin", tensor.buffers[0])
        assert reason in fallback_of(mounted) and not mounted.status()["connection"]["rdma_bytes"]

    mounted = mount(offering.url)
    check_file(mounted / "t.bin", tensor.buffers[0])
    assert mounted.status()["connection"] == {"state": "up", "retries": 0, "rdma_bytes": 0}
    loaded = [p for p in (plain, offering, mounted) if "libfabric" in maps_of(p)]
    assert loaded == [offering]
    assert "none called 'tpc'" in refusal(HURRAY, "serve", source, "--rdma", "tpc", status=2)


def maps_of(process):
    return Path(f"/proc/{process.pid}/maps").read_text()


def listening_hosts(process):
    rows = [
        line.split()
        for name in ("tcp", "tcp6")
        for line in Path("/proc/net", name).read_text().splitlines()[1:]
    ]
    files = open_files(process.pid)
    return [r[1].split(":")[0] for r in rows if r[3] == "0A" and f"socket:[{r[9]}]" in files]


def test_a_client_from_the_specification_declines(serve, connect, mount, source, tensor):
    server = serve(source, "--rdma", "tcp", "--rdma-limit", "1M")
    client = connect(server, capabilities=peer.RDMA_DATA_PLANE)
    assert struct.unpack_from("<Q", client.greeting, 8)[0] & 12 == peer.RDMA_DATA_PLANE
    for stream in 1, 2:
        client.send(peer.REQUEST, stream, peer.request("t"))
    client.expect(peer.DESCRIPTOR)
    assert client.expect(peer.RDMA_REGISTER)[0] == 1
    client.send(peer.PING, 0, b"meanwhile")
    assert client.expect(peer.PONG) == (0, b"meanwhile")

    # Its window is on loopback, as the server is, and takes all that may be pinned.
    assert listening_hosts(server) == [socket.inet_aton("127.0.0.1")[::-1].hex().upper()] * 2
    mounted = mount(server.url, "rdma=tcp")
    check_file(mounted / "t.bin", tensor.buffers[0])
    assert "the server chose frames" in fallback_of(mounted)
    assert "limit of 1.0 MiB" in server.stderr.readline().decode()

    client.send(peer.ERROR, 1, struct.pack("<I", peer.DEVICE_UNAVAILABLE) + bytes(4))
    assert client.receive_data(1, len(tensor.buffers[0])) == tensor.buffers[0]
    assert client.receive_tensor()[:3:2] == (2, tensor.buffers[0])


def test_get_says_that_the_server_chose_frames(serve, connect, save, items, tensor):
    server = serve("--store", "store", "--rdma", "tcp", "--rdma-limit", "1M")
    folder = hurray("pack", save(wire.container([tensor, *model.named(items[:3])])), "-o", "-")
    stored = {"t": wire.stream([tensor]), "f": folder}
    for key, content in stored.items():
        hurray("put", server.url, key, save(content))
    hog = connect(server, capabilities=peer.RDMA_DATA_PLANE)
    hog.send(peer.REQUEST, 1, peer.request("t"))
    hog.expect(peer.DESCRIPTOR)
    hog.expect(peer.RDMA_REGISTER)
    for key, content in stored.items():
        got = run(HURRAY, "get", server.url, key, "-o", "-", "--rdma", "tcp")
        assert got.stdout == content and b"the server chose frames" in got.stderr


def test_a_refused_put_is_not_taken_for_a_fallback(serve, save, tensor):
    server = serve("--store", "store", "--store-limit", "1M", "--rdma", "tcp")
    put = "k", save(wire.stream([tensor])), "--rdma", "tcp"
    assert "(error 0xF2)" in refusal(HURRAY, "put", server.url, *put)
    with Tap(server, flip(0, 0xF2 ^ peer.INVALID, peer.ERROR)) as tap:
        assert "without a TENSOR_PUT" in refusal(HURRAY, "put", tap.url, *put)


def test_it_bypasses_tls_only_when_told_to(serve, mount, source, save, tensor):
    key = save(b"a key that is long enough for anyone", "key")
    key.chmod(0o600)
    tls = "--psk-file", key, "--rdma", "tcp"
    server = serve(source, *tls, "--insecure", scheme="hurrays")
    Path("mnt").mkdir()
    for said in [
        refusal(HURRAY, "serve", source, "--listen", server.url, *tls, status=2),
        refusal(HURRAY, "get", server.url, "t", "-o", "out", *tls, status=2),
        refusal(MOUNT, server.url, "mnt", "-o", f"psk_file={key},rdma=tcp", status=32),
    ]:
        assert "RDMA is not encrypted" in said
    mounted = mount(server.url, f"psk_file={key}", "rdma=tcp", "insecure")
    check_file(mounted / "t.bin", tensor.buffers[0])
    assert mounted.status()["connection"]["rdma_bytes"] == len(tensor.buffers[0])
