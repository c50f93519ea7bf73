"""A server's log and metrics."""

import os
import urllib.error
import urllib.request

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support import peer, wire
from tests.support.folders import write_folder
from tests.support.harness import HURRAY, MIB, hurray, metrics_of, noise, refusal, wait_until
from tests.support.peer import refused

ITEM = wire.dense(noise(MIB))


def last_words(server):
    server.terminate()
    return server.communicate(timeout=60)[1].decode().splitlines()


def test_refusals_errors_and_uploads_are_logged(serve, connect, small_disk):
    server = serve("--store", small_disk)
    client = connect(server)
    client.put("a\x1b[2J\nb", ITEM)
    client.get("a\x1b[2J\nb")
    refused(client.get, "absent")
    refused(client.get, ".hurray/container/absent")
    refused(client.put, "large", wire.dense(noise(5 * MIB)))
    client.get(".hurray/remove/a\x1b[2J\nb")
    refused(connect, server, version=0)
    client.socket.sendall(peer.put_message(9, "half", ITEM))
    client.close()
    lines = [server.stderr.readline().decode() for _ in range(6)]
    assert last_words(server) == []
    for words in [
        r"stored a\x1B[2J\x0Ab (1.0 MiB)",
        "refused a request for absent: there is no such item",
        "failed an upload of large: ",
        r"removed a\x1B[2J\x0Ab",
        "refused a greeting: protocol version 0",
        "refused an upload of half: the connection ended",
    ]:
        assert any(f"user {os.geteuid()} at 127.0.0.1: {words}" in line for line in lines), lines


def test_a_flood_of_refusals_is_counted_but_not_logged(serve, connect):
    server = serve("--store", "store", "--metrics", "0")
    metrics, client = metrics_of(server), connect(server)
    client.socket.sendall(
        b"".join(peer.message(peer.REQUEST, 1, peer.request(f"x{n}")) for n in range(1000))
    )
    for _ in range(1000):
        refused(client.expect, peer.DESCRIPTOR)
    assert metrics()["hurray_refusals_total"] == 1000 and len(last_words(server)) < 700


def test_metrics(serve, connect, save):
    server = serve("--store", "store", "--store-limit", "8M", "--metrics", "127.0.0.1:0")
    metrics, client = metrics_of(server), connect(server)
    client.put("k", ITEM)
    client.get("k")
    client.get(".hurray/catalog")
    wait_until(lambda: metrics()["hurray_sent_bytes_total"] > MIB)
    wanted = {
        "connections": 1,
        'requests_total{kind="item"}': 1,
        'requests_total{kind="put"}': 1,
        "listing_seconds_count": 1,
        "held_volumes": 1,
        "uploads_total": 1,
        "errors_total": 0,
        "store_bytes": MIB + 4096,
        "store_limit_bytes": 8 * MIB,
    }
    got = metrics()
    assert {name: got[f"hurray_{name}"] for name in wanted} == wanted
    assert MIB < got["hurray_received_bytes_total"] < 2 * MIB
    with urllib.request.urlopen(metrics.url, timeout=30) as answer:
        assert answer.headers["Content-Type"].startswith("text/plain; version=0.0.4")
        families = list(text_string_to_metric_families(answer.read().decode()))
    assert all(f.documentation and f.samples and f.type != "unknown" for f in families)
    for url, data, code in (metrics.url + "/x", None, 404), (metrics.url, b"", 405):
        with pytest.raises(urllib.error.HTTPError, match=str(code)):
            urllib.request.urlopen(url, data, timeout=30)
    assert "HOST:PORT" in refusal(HURRAY, "serve", save(b""), "--metrics", "localhost", status=2)
    assert "in use" in refusal(HURRAY, "serve", save(b""), "--metrics", str(server.port))


def test_it_warns_when_it_has_nothing_to_serve(serve):
    write_folder("in", {"sub/notes.txt": b"hello"})
    assert b"nothing to serve" in serve("in").stderr.readline()
    server = serve(write_folder("in", {"sub/m.hry": wire.stream([ITEM])}))
    hurray("ls", server.url)
    assert last_words(server) == []


@pytest.mark.parametrize("is_the_journal", [False, True])
def test_journal_stream_silences_only_the_journal(is_the_journal, spawn, tmp_path):
    with open("log", "wb") as log:
        status = os.fstat(log.fileno())
        named = {"JOURNAL_STREAM": f"{status.st_dev}:{status.st_ino + (not is_the_journal)}"}
        command = HURRAY, "serve", "--store", "store", "--listen", "hurray+unix://socket"
        server = spawn(*command, stderr=log, env=os.environ | named)
    wait_until((tmp_path / "socket").exists)
    hurray("ls", "hurray+unix://socket")
    server.terminate()
    assert server.wait(60) == 0
    assert ("listening" in (tmp_path / "log").read_text()) != is_the_journal
