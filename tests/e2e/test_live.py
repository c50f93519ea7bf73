"""Streams that are mounted while they are written."""

import numpy as np
import pytest

from tests.support import wire
from tests.support.harness import (
    MIB,
    MOUNT,
    Mount,
    check_tree,
    check_values,
    hurray,
    memory_of,
    refusal,
    run,
    wait_until,
)

TENSOR = wire.dense(np.arange(100, dtype=np.int16))
ONE, GROUP = wire.stream([TENSOR]), wire.composite("group", [TENSOR, TENSOR])


def feed(mounted, producer, data):
    """Returns once the daemon has taken in the data."""
    goal = mounted.status()["stream"]["bytes"] + len(data)
    assert producer.write(data) == len(data)
    wait_until(lambda: mounted.status()["stream"]["bytes"] == goal)


def final_state(mounted):
    wait_until(lambda: mounted.status()["stream"]["state"] != "open")
    return mounted.status()["stream"]


@pytest.mark.parametrize("kind", ["pipe", "fifo", "file"])
def test_an_item_appears_when_it_is_whole(kind, live):
    mounted, producer = live(kind)
    assert mounted.names() == [] and not (mounted / "000000.bin").exists()
    group = wire.stream([GROUP])
    feed(mounted, producer, ONE[:-1])
    assert mounted.names() == []
    feed(mounted, producer, ONE[-1:] + group[:-1])
    wait_until((mounted / "000000.bin").exists)
    check_tree(mounted.path, [TENSOR])
    assert len((mounted / ".hurray/index.jsonl").read_bytes().splitlines()) == 1
    assert (
        not (mounted / "000001").exists()
        and not (mounted / ".views/safetensors/model.safetensors").exists()
    )
    feed(mounted, producer, group[-1:])
    wait_until((mounted / "000001").exists)
    check_tree(mounted.path, [TENSOR, GROUP])
    check_values(mounted / ".views/npy", [TENSOR, GROUP])
    assert len((mounted / ".hurray/index.jsonl").read_bytes().splitlines()) == 4
    assert mounted.json(".hurray/source.json")["counts"]["tensors"] == 3
    assert mounted.status()["stream"]["state"] == "open"
    if kind != "file":
        producer.close()
        assert final_state(mounted)["state"] == "ended"
        assert (mounted / ".views/safetensors/model.safetensors").exists()


@pytest.mark.parametrize(
    "trouble", [ONE[:-1], ONE[:5], b"garbage, not a tensor", wire.stream([GROUP])[: -len(ONE)]]
)
def test_items_before_a_tear_stay(trouble, live):
    mounted, producer = live("pipe")
    producer.write(ONE + trouble)
    producer.close()
    state = final_state(mounted)
    assert state["state"] == "torn" and state["error"]
    check_tree(mounted.path, [TENSOR])


@pytest.mark.parametrize("limit", ["cache_size=2M", "cache_size=1G,cache_dir={}"])
def test_running_out_of_space(limit, live, big, small_disk):
    mounted, producer = live("pipe", limit.format(small_disk))
    with pytest.raises(BrokenPipeError):
        for piece in ONE, wire.stream([big]), ONE:
            producer.write(piece)
    assert final_state(mounted)["state"] == "out_of_space"
    check_tree(mounted.path, [TENSOR])


def test_in_the_foreground_a_producer_learns_of_a_failure(fuse, spawn, big, tmp_path):
    mounted = Mount(tmp_path / "mnt")
    mounted.path.mkdir()
    command = MOUNT, "-", mounted.path, "--foreground", "-v", "-o", "cache_size=2M"
    daemon = spawn(*command, stdin=-1, stderr=-1, bufsize=0)
    try:
        daemon.stdin.write(ONE)
        assert b"mounted" in daemon.stderr.readline()
        with pytest.raises(BrokenPipeError):
            for _ in range(2):
                daemon.stdin.write(wire.stream([big]))
    finally:
        mounted.unmount()
    assert daemon.wait(60) == 0


@pytest.mark.plain_build
def test_piped_data_goes_to_disk(live, big):
    mounted, producer = live("pipe")
    for _ in range(6):
        feed(mounted, producer, wire.stream([big]))
    assert memory_of(mounted.pid) < 32 * MIB


def test_a_followed_file_that_shrinks(live):
    mounted, producer = live("file")
    feed(mounted, producer, ONE)
    producer.truncate(0)
    assert "truncated" in final_state(mounted)["error"]


def test_a_pipe_may_hold_a_container_or_zstd(mount, big):
    content = wire.container([big], {"k": "v"})
    for data in content, run("zstd", input=content).stdout:
        mounted = mount("-", input=data)
        assert final_state(mounted)["state"] == "ended"
        check_tree(mounted.path, [big])
        assert mounted.json(".hurray/source.json")["kv"] == {"k": "v"}
        assert hurray("verify", "-", input=data) == b"ok: 1 item\n"


def test_what_cannot_be_live(fuse, save, tmp_path):
    assert "not a Hurray" in refusal(
        MOUNT, "-", tmp_path, "-o", "verify", input=b"hello, world", status=32
    )
    assert "cannot be followed" in refusal(
        MOUNT, save(wire.container([])), tmp_path, "-o", "follow", status=32
    )
