"""Our client, against a server that was written from the specification."""

import itertools
import math
import os
import struct
import time
from pathlib import Path

import numpy as np
import pytest

from tests.support import peer, wire
from tests.support.harness import (
    HURRAY,
    MIB,
    MOUNT,
    check_tree,
    check_values,
    hurray,
    noise,
    refusal,
    wait_until,
)

ROWS = np.arange(4000, dtype=np.int32).reshape(40, 100)
TENSOR = wire.dense(ROWS)
PING = peer.message(peer.PING, 0)


def test_get_and_put(items, save):
    with peer.Server({str(i): item for i, item in enumerate(items)}, limit=600) as server:
        for number in range(15):
            hurray("get", server.url, str(number), "-o", "got")
            hurray("put", server.url, "back", "got")
        assert "unknown" in refusal(HURRAY, "get", server.url, "missing", "-o", "missing")
        assert "cannot store a folder" in refusal(
            HURRAY, "put", server.url, "k", save(wire.stream(items))
        )
        assert "cannot remove" in refusal(HURRAY, "rm", server.url, "0")
    assert b"".join(content for _, content, _ in server.received) == wire.stream(items[:15])
    assert max(largest for *_, largest in server.received) <= 600
    assert b"there?" in server.pongs and not os.path.exists("missing")


def shards(stream, starts=(20, 0), layouts=("row_major", "row_major")):
    """Their frames take turns."""
    tensors = [
        wire.dense(ROWS[s : s + 20], shard=([40, 100], [s, 0]), layout=layout)
        for s, layout in zip(starts, layouts, strict=True)
    ]
    lanes = [peer.tensor_messages(stream + i, tensor, (i, 2)) for i, tensor in enumerate(tensors)]
    return b"".join(itertools.chain(*zip(*lanes, strict=True)))


def test_shards_are_joined_and_checked():
    answers = {
        "good": shards,
        "overlap": lambda stream: shards(stream, (0, 10)),
        "belong together": lambda stream: shards(stream, layouts=("row_major", "column_major")),
    }
    with peer.Server(answers) as server:
        assert hurray("get", server.url, "good", "--parallel", "-o", "-") == wire.stream([TENSOR])
        assert "did not agree" in refusal(HURRAY, "get", server.url, "good", "-o", "out")
        for words in list(answers)[1:]:
            assert (
                words
                in refusal(HURRAY, "get", server.url, words, "--parallel", "-o", "out").split(
                    ": ", 3
                )[3]
            )
        wait_until(lambda: peer.SHARD_MISMATCH in server.complaints)


def messages(stream):
    return peer.tensor_messages(stream, TENSOR)


LIES = {
    "total_data_bytes": lambda s: peer.message(
        peer.DESCRIPTOR, s, TENSOR.descriptor() + struct.pack("<QII", 5, 0, 1)
    ),
    "ended after": lambda s: b"".join([*messages(s)[:2], messages(s)[-1]]),
    "from byte 1000": lambda s: b"".join([*messages(s)[:2], *messages(s)[3:]]),
    "from byte 16000": lambda s: b"".join(
        [*messages(s)[:-1], peer.data_messages(s, bytes(17000))[-2]]
    ),
    "expected a TENSOR_DESCRIPTOR": lambda s: messages(s)[1],
    "out of turn": lambda s: messages(s)[0] * 2,
    "not open": lambda s: messages(s + 5)[0],
    "over the limit": lambda s: struct.pack("<III", peer.DATA, s, 2**32 - 1),
    "producer_synced": lambda s: peer.item_messages(
        s, wire.dense(ROWS, handle=b"\x40\0\0\0\1\1\0\0")
    ),
}


@pytest.mark.parametrize("words", LIES)
def test_a_server_that_lies_gets_an_error_and_harms_nothing(words):
    with peer.Server({"k": LIES[words]}) as server:
        assert words in refusal(HURRAY, "get", server.url, "k", "-o", "out")
        assert wait_until(lambda: server.complaints)[0] in (peer.INVALID, peer.TOO_LARGE)
    assert not os.path.exists("out")


def again_and_again(message, seconds=math.inf):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        yield message
        time.sleep(0.02)


@pytest.mark.parametrize(
    ("kind", "payload"),
    [(peer.PING, b"?"), (peer.PONG, b"!"), (peer.DATA, bytes(8))],
    ids=["ping", "pong", "empty frame"],
)
def test_signs_of_life_do_not_outlast_the_timeout(kind, payload):
    def answer(stream):
        yield messages(stream)[0]
        yield from again_and_again(peer.message(kind, stream, payload))

    with peer.Server({"k": answer}) as server:
        said = refusal(HURRAY, "get", server.url, "k", "-o", "out", "--timeout", "6")
    assert "does not answer" in said and server.requests == ["k"] and not os.path.exists("out")


def test_pings_in_place_of_a_greeting():
    with peer.Server({}, before_greeting=lambda: again_and_again(PING)) as server:
        assert "does not answer" in refusal(HURRAY, "ls", server.url, "--timeout", "6")


def test_a_server_that_pings_may_take_longer_than_a_silent_one():
    """Silence would end the attempt after a third of the timeout."""

    def answer(stream):
        yield from again_and_again(PING, seconds=7)
        yield from messages(stream)

    with peer.Server({"k": answer}) as server:
        assert hurray("get", server.url, "k", "-o", "-", "--timeout", "18") == wire.stream([TENSOR])
    assert server.requests == ["k"]


def test_items_appear_on_lookup(mount, big):
    group = wire.composite("group", [TENSOR, TENSOR], name="a/group")
    with peer.Server(
        {"big": big, "a/group": group, "bad": wire.Tensor("int32", [9], [b"x"])}
    ) as server:
        mounted = mount(server.url)
        assert mounted.names() == [] and not (mounted / "missing.bin").exists()
        with pytest.raises(OSError):
            (mounted / "bad.bin").read_bytes()
        check_tree(mounted / "a%2Fgroup", group.members)
        assert mounted.json("big.json")["shape"] == big.shape
        assert mounted.status()["cache"]["bytes"] < MIB
        assert (mounted / "big.bin").read_bytes() == big.buffers[0]
        assert mounted.names() == ["a%2Fgroup", "a%2Fgroup.json", "big.bin", "big.json"]
        server.items["missing"] = TENSOR
        assert (mounted / "missing.bin").exists()


def test_keys_from_a_file(mount, save, items):
    for number, item in enumerate(items):
        item.name = f"k{number}"
    keys = save(b"\xef\xbb\xbf" + "".join(f"{item.name} \t\r\n \n" for item in items).encode())
    with peer.Server({item.name: item for item in items}) as server:
        mounted = mount(server.url, f"keys={keys}")
        check_tree(mounted.path, items)
        check_values(mounted / ".views/npy", items)
        hurray("verify", server.url, "--keys", keys)
        assert "key nope" in refusal(HURRAY, "ls", server.url, "--keys", save(b"nope"))


def test_an_item_that_changed_before_it_was_fetched_again(mount):
    items = {name: wire.dense(noise(3 * MIB, seed)) for seed, name in enumerate("ab")}
    with peer.Server(dict(items)) as server:
        mounted = mount(server.url, "cache_size=2M")
        for name, item in items.items():
            assert (mounted / f"{name}.bin").read_bytes() == item.buffers[0]
        assert mounted.status()["cache"]["bytes"] < 4 * MIB
        server.items["a"] = items["b"]
        with pytest.raises(OSError):
            (mounted / ".views/npy/a.npy").read_bytes()
        assert "changed" in mounted.status()["errors"][0]["message"]


@pytest.mark.parametrize("scheme", ["hurray", "hurrays"])
@pytest.mark.parametrize("password", ["hunter2", "a/b@hunter2", "hunter2?#"])
def test_a_password_in_an_address_is_refused_and_not_shown(scheme, password, fuse, save, tmp_path):
    url = f"{scheme}://me:{password}@127.0.0.1:1/model?token=hunter2"
    for command, status in [
        ([MOUNT, url, tmp_path], 32),
        ([HURRAY, "ls", url], 2),
        ([HURRAY, "get", url, "key", "-o", "out"], 2),
        ([HURRAY, "serve", save(wire.stream([TENSOR])), "--listen", url], 2),
        ([HURRAY, url], 2),
    ]:
        said = refusal(*command, status=status)
        assert "address" in said and "hunter2" not in said


def test_a_query_is_not_shown(mount):
    with peer.Server({}) as server:
        mounted = mount(f"{server.url}/me@work?token=hunter2")
        assert f"{server.url}/me@work {mounted.path} " in Path("/proc/self/mounts").read_text()
