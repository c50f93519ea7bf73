"""Our server, against a client that was written from the specification."""

import os
import resource
import socket
import struct

import numpy as np
import pytest

from tests.support import model, peer, wire
from tests.support.harness import HURRAY, MIB, hurray, memory_of, noise, refusal
from tests.support.peer import refused

MATRIX = np.arange(600 * 500, dtype=np.float32).reshape(600, 500)
SMALL = wire.dense(np.int8([1, 2, 3]), "small")


@pytest.fixture
def server(serve, save):
    return serve(save(wire.container([wire.dense(MATRIX, "m"), SMALL])), "--store", "store")


def test_every_item_of_a_stream_by_its_path(serve, save, connect, items):
    client = connect(serve(save(wire.stream(items))))
    for number, item in enumerate(items):
        assert client.get(f"{number:06d}", len(list(item.walk()))) == wire.stream([item])
        for member in item.members[:1]:
            assert client.get(f"{number:06d}/000000", len(list(member.walk()))) == wire.stream(
                [member]
            )
    for key in "", "0", "0000000", "000000/", "999999", ".hurray/other", ".hurray/range/x":
        assert refused(client.get, key).code == peer.UNKNOWN_TENSOR


@pytest.mark.parametrize("kind", ["range", "checked"])
def test_a_range_is_of_one_generation(kind, serve, save, connect, big):
    source = save(content := wire.container([big]))
    client = connect(serve(source))
    assert client.get(".hurray/catalog").endswith(peer.record(8, b""))
    generation = peer.generation_of(client)
    key = f".hurray/{kind}/{generation}/0/0/5/{3 << 20}/"
    assert client.get(key).endswith(big.buffers[0][5:][: 3 << 20])
    source.write_bytes(content[:-1])
    assert refused(client.get, key).code == 0xF0


def test_greeting_and_ping(server, connect):
    client = connect(server, version=9, classes=b"\2\0")
    version, _, capabilities = struct.unpack_from("<IIQ", client.greeting)
    assert (version, capabilities) == (1, 3)  # Transcoding and shards, but no RDMA.
    client.send(peer.PING, 0, b"hello?")
    assert client.expect(peer.PONG) == (0, b"hello?")
    assert refused(connect, server, version=0).code == peer.VERSION_MISMATCH
    hasty = connect(server, greet=False)
    assert refused(hasty.get, "m").code == peer.INVALID


def test_the_clients_message_limit_is_kept(server, connect):
    client = connect(server, limit=100)
    assert client.get("m") == wire.stream([wire.dense(MATRIX)]) and client.largest == 100
    assert refused(connect(server, limit=60).get, "m").code == peer.TOO_LARGE


def test_devices_and_alignment(serve, save, connect):
    on_gpu = wire.dense(np.int8([1]), handle=b"\x40\0\0\0\1\1\2\0")
    server = serve(save(wire.stream([on_gpu])))
    on_cpu = wire.dense(np.int8([1]), handle=struct.pack("<I4x", 4096))
    assert connect(server).get("000000", alignment=4096) == wire.stream([on_cpu])
    assert refused(connect(server).get, "000000", device=1).code == peer.DEVICE_UNAVAILABLE
    assert refused(connect(server, classes=b"\1").get, "000000").code == peer.DEVICE_UNAVAILABLE


def test_a_bad_message_costs_only_its_stream(server, connect):
    client = connect(server)
    for kind, stream, payload in [
        (peer.RDMA_REGISTER, 1, bytes(20)),
        (0xF5, 2, b"private"),
        (peer.REQUEST, 0, peer.request("m")),
        (peer.REQUEST, 3, peer.request("m")[:-1]),
        (peer.REQUEST, 4, peer.request("m", alignment=3)),
        (peer.REQUEST, 5, peer.request("m", flags=4)),
        (peer.REQUEST, 6, peer.request(b"\xff")),
        (peer.DATA, 7, bytes(9)),
        (peer.CLIENT_HELLO, 8, peer.hello()),
    ]:
        client.send(kind, stream, payload)
        got, on, answer = client.receive()
        assert (got, on, peer.Refusal(answer).code) == (peer.ERROR, stream, peer.INVALID)
    assert client.get("small") == wire.stream([SMALL])


def test_the_servers_message_limit(server, connect):
    client = connect(server)
    limit = struct.unpack_from("<I", client.greeting, 4)[0]
    client.send(peer.PING, 1, bytes(limit))
    client.expect(peer.PONG)
    client.socket.sendall(struct.pack("<III", peer.PING, 1, limit + 1))
    assert refused(client.expect, peer.PONG).code == peer.TOO_LARGE
    with pytest.raises(EOFError):
        client.receive()


@pytest.mark.parametrize("layout", ["column_major", "strided", "tiled", "hilbert", "csr", "csf"])
def test_transcoding(layout, serve, save, connect):
    tensor = model.plain_tensor(np.random.default_rng(2), "int16", layout)
    source = save(wire.stream([tensor]))
    client, native = connect(serve(source)), wire.stream([tensor])
    columns = wire.Tensor("int16", tensor.shape, [tensor.values.tobytes("F")], "column_major")
    allow = peer.ALLOW_TRANSCODE
    assert client.get("000000", layouts=[5, 1], flags=allow) == wire.stream(
        [wire.dense(tensor.values)]
    )
    assert client.get("000000", layouts=[2], flags=allow) in (
        wire.stream([columns]),
        native * (layout == "column_major"),
    )
    assert client.get("000000", layouts=[1]) == native
    assert client.get("000000", layouts=[wire.LAYOUTS[layout], 1], flags=allow) == native
    for spare, wanted in (0, wire.stream([wire.dense(tensor.values)])), (-1, native):
        limited = connect(serve(source, "--transcode-limit", str(tensor.values.nbytes + spare)))
        assert limited.get("000000", layouts=[1], flags=allow) == wanted


def test_parallel_shards(server, connect):
    client = connect(server)
    client.send(peer.REQUEST, 20, peer.request("m", flags=peer.PARALLEL_OK))
    for i in range(4):
        shard = wire.dense(MATRIX[150 * i : 150 * (i + 1)], shard=([600, 500], [150 * i, 0]))
        assert client.receive_tensor() == (20 + i, shard.descriptor(), shard.buffers[0], [i, 4])
    assert hurray("get", server.url, "m", "--parallel", "-o", "-") == wire.stream(
        [wire.dense(MATRIX)]
    )


def test_put_then_get_and_list(server, connect, items, mount):
    client = connect(server)
    for number, item in enumerate(items):
        client.put(f"../k/{number}", item)
        assert client.get(f"../k/{number}", len(list(item.walk()))) == wire.stream([item])
    client.put("../k/0", SMALL)
    assert (mount(server.url) / "%2E.%2Fk%2F0.bin").read_bytes() == SMALL.buffers[0]
    assert len(os.listdir("store")) == len(items)


def test_put_is_refused(serve, server, connect, save):
    assert "--store" in refused(connect(serve(save(b""))).put, "k", SMALL).text
    bad = model.plain_tensor(np.random.default_rng(0), "int8", "csr", [9, 9])
    bad.buffers[2] = bad.buffers[2][::-1]
    client = connect(server)
    for key, item, words in [
        ("m", SMALL, "served file"),
        (".hurray/catalog", SMALL, "not under"),
        ("k" * 201, SMALL, "200 bytes"),
        ("k", wire.Tensor("int32", [9], [b"short"]), "needs 36"),
        ("k", bad, "row_ptr"),
    ]:
        assert words in refused(client.put, key, item).text
    client.put("k" * 200, SMALL)
    assert len(os.listdir("store")) == 1


@pytest.mark.parametrize("frames", [[(0, 4)], [(1, 2)], [(0, 2)], [(0, 2), (1, 2)]])
def test_a_put_that_lies_about_its_size(frames, server, connect):
    client = connect(server)
    client.socket.sendall(peer.put_message(6, "k", SMALL))
    for offset, size in frames:
        client.send(peer.DATA, 6, struct.pack("<Q", offset) + bytes(size))
    client.send(peer.END, 6)
    assert refused(client.expect, peer.ACK).code == peer.INVALID
    assert refused(client.get, "k").code == peer.UNKNOWN_TENSOR


def test_the_store_keeps_to_its_limit_and_its_disk(serve, connect, small_disk):
    client = connect(serve("--store", "store", "--store-limit", "1M"))
    assert "limit" in refused(client.put, "a", wire.dense(noise(MIB - 52))).text
    client.put("a", wire.dense(noise(MIB - 53)))
    assert "limit" in refused(client.put, "b", SMALL).text
    client = connect(serve("--store", small_disk))
    assert "No space" in refused(client.put, "a", wire.dense(noise(5 * MIB))).text
    client.put("b", SMALL)
    assert os.listdir(small_disk) == ["b.hry"]


def test_a_kill_during_put_loses_nothing_acknowledged(serve, connect):
    server = serve("--store", "store")
    client = connect(server)
    client.put("kept", SMALL)
    group = wire.composite("group", [wire.dense(MATRIX), wire.dense(MATRIX)])
    client.socket.sendall(peer.put_messages(6, "kept", group)[:-500])
    for _ in range(2):
        client.expect(peer.ACK)
    assert connect(server).get("kept") == wire.stream([SMALL])
    server.kill()
    server.wait()
    assert connect(serve("--store", "store")).get("kept") == wire.stream([SMALL])
    assert os.listdir("store") == ["kept.hry"]


def test_no_key_or_link_leads_outside(serve, save, connect, tmp_path):
    content = wire.container([SMALL])
    secret, root = save(content, "served-not/secret"), save(content, "served/sub/a.hry").parents[1]
    save(content, "served/.hidden")
    for name, target in ("out", secret), ("up", secret.parent), ("in", "sub/a.hry"), ("loop", "."):
        (root / name).symlink_to(target)
    os.mkfifo(root / "fifo")
    server = serve(root)
    client = connect(server)
    assert client.get("sub/a.hry/small") == client.get("in/small") == wire.stream([SMALL])
    for path in (
        "out",
        "up/secret",
        "../served-not/secret",
        "sub/../../served-not/secret",
        secret,
        ".hidden",
        "fifo",
    ):
        assert refused(client.get, f"{path}/small").code == peer.UNKNOWN_TENSOR
        refused(client.get, f".hurray/catalog/{path}")
    assert hurray("ls", server.url, "--json").count(b"\n") == 2


@pytest.mark.plain_build
def test_a_thousand_slow_or_silent_peers_starve_nobody(server, connect):
    resource.setrlimit(
        resource.RLIMIT_NOFILE, (4096, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
    )
    clients = [connect(server) for _ in range(1000)]
    for client in clients[:20]:
        client.socket.sendall(peer.message(peer.REQUEST, 1, peer.request("m")) * 20)
    for client in clients[20:500]:
        client.socket.sendall(peer.message(peer.PING, 1, bytes(200_000))[:20])
    assert connect(server).get("m") == wire.stream([wire.dense(MATRIX)])
    assert all(client.get("small") == wire.stream([SMALL]) for client in clients[500:])
    assert memory_of(server.pid) < 256 * MIB


def test_past_the_connection_limit_a_stranger_makes_room(serve, save, connect):
    server = serve(save(wire.container([SMALL])), "--max-connections", "3")
    first, stranger, third = connect(server), connect(server, greet=False), connect(server)
    assert first.get("small") == third.get("small")
    assert connect(server).get("small") == first.get("small") == wire.stream([SMALL])
    with pytest.raises(EOFError):
        stranger.receive()


def test_only_loopback_is_open_to_everyone(save, certificates):
    """The address is refused before anything is bound to it."""
    source = save(b"")
    certificate = ["--cert", certificates / "server.pem", "--key", certificates / "server.key"]
    for arguments in ["hurray://0.0.0.0:0"], ["hurrays://0.0.0.0:0", *certificate]:
        assert "--insecure" in refusal(HURRAY, "serve", source, "--listen", *arguments, status=2)


def test_systemd_is_told_of_readiness(serve, save, tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind("notify")
        server = serve(save(b""), env=os.environ | {"NOTIFY_SOCKET": "notify"})
        assert listener.recv(100) == f"READY=1\nMAINPID={server.pid}\n".encode()
