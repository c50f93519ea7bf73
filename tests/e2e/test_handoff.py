"""A live stream from a producer to its consumers: keep, and waiting for items."""

import contextlib
import json
import os
import select
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from tests.support import wire
from tests.support.harness import (
    MIB,
    MOUNT,
    bare_mapping,
    check_file,
    memory_of,
    noise,
    refusal,
    run,
    wait_until,
)

ARRIVALS, INDEX = ".hurray/arrivals", ".hurray/index.jsonl"


def item(number, size=MIB):
    return wire.dense(noise(size, number))


def send(mounted, producer, *items):
    data = wire.stream(items)
    goal = mounted.status()["stream"]["bytes"] + len(data)
    assert producer.write(data) == len(data)
    wait_until(lambda: mounted.status()["stream"]["bytes"] == goal)


def spooled(mounted):
    total = 0
    for link in Path(f"/proc/{mounted.pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            total += os.stat(link).st_blocks * 512 * ("/cache/" in os.readlink(link))
    return total


def paths_in(index):
    return [json.loads(line)["path"] for line in index.splitlines()]


@pytest.mark.parametrize("kind", ["pipe", "file"])
def test_the_oldest_items_leave(kind, live):
    mounted, producer = live(kind, "keep=4M", "cache_size=8M")
    assert mounted.names() == [] and (mounted / INDEX).read_bytes() == b""
    for number in range(20):
        send(mounted, producer, item(number))
        check_file(mounted / f"{number:06d}.bin", item(number).buffers[0])
        assert np.load(mounted / f".views/npy/{number:06d}.npy")[7] == item(number).values[7]
    stems = ["000017", "000018", "000019"]
    assert mounted.names() == [f"{stem}.{end}" for stem in stems for end in ("bin", "json")]
    assert os.listdir(mounted / ".views/npy") == [f"{stem}.npy" for stem in stems]
    for gone in "000016.bin", ".views/npy/000016.npy", "17.bin", "000020.bin":
        assert not (mounted / gone).exists()
    assert paths_in((mounted / INDEX).read_bytes()) == stems
    assert mounted.json(".hurray/source.json")["counts"]["tensors"] == 3
    assert (
        mounted.status()["stream"]["items_gone"] == 17
        and mounted.json("000019.json")["index"] == 19
    )
    wait_until(lambda: spooled(mounted) < 4 * MIB)


@pytest.mark.parametrize("options", ["", "io=splice", "io=relay"])
def test_an_open_file_and_a_mapping_keep_their_bytes(options, live):
    mounted, producer = live("pipe", "keep=3M", options)
    send(mounted, producer, item(0), item(1))
    with open(mounted / "000000.bin", "rb") as file, bare_mapping(mounted / "000001.bin") as read:
        send(mounted, producer, *map(item, range(2, 12)))
        wait_until(lambda: spooled(mounted) < 5 * MIB)
        assert file.read() == item(0).buffers[0] and read() == item(1).buffers[0]
    wait_until(lambda: spooled(mounted) < 3 * MIB)


def test_the_latest_item_stays_whatever_its_size(live):
    mounted, producer = live("pipe", "keep=1K")
    send(mounted, producer, item(0), item(1))
    producer.close()
    wait_until(lambda: mounted.status()["stream"]["state"] == "ended")
    assert mounted.names() == ["000001.bin", "000001.json"]
    assert os.listdir(mounted / ".views/safetensors") == []


@pytest.mark.parametrize("seed", range(3))
def test_any_items_in_any_pieces(seed, live, mount, items):
    """Each is shown as in a mount of the whole stream, whichever segments it came through."""
    rng, content = np.random.default_rng(seed), wire.stream(items)
    whole, (mounted, producer) = (
        mount("-", "verify", input=content),
        live("pipe", f"keep={len(content) // 4}"),
    )
    cuts = sorted(rng.integers(0, len(content), 25))
    for start, end in zip([0, *cuts], [*cuts, len(content)], strict=True):
        producer.write(content[start:end])
        wait_until(lambda end=end: mounted.status()["stream"]["bytes"] == end)
        for name in mounted.names():
            if (mounted / name).is_dir():
                run("diff", "-r", mounted / name, whole / name)
            else:
                assert (mounted / name).read_bytes() == (whole / name).read_bytes(), name
    gone = mounted.status()["stream"]["items_gone"]
    assert len(wire.stream(items[gone:])) <= len(content) // 4 < len(wire.stream(items[gone - 1 :]))
    assert mounted.names() == [name for name in whole.names() if int(name[:6]) >= gone]
    assert (whole / INDEX).read_bytes().endswith((mounted / INDEX).read_bytes())


@pytest.mark.plain_build
def test_a_producer_can_run_for_ever(live):
    mounted, producer = live("pipe", "keep=64K")
    batch = [item(0, 8)] * 20_000
    with open(mounted / INDEX, "rb") as forgotten:
        for _ in range(10):
            send(mounted, producer, *batch)
            assert all(os.stat(mounted / name) for name in mounted.names())
        with pytest.raises(OSError, match="Stale"):
            forgotten.read()
    assert mounted.names()[-1] == "199999.json"
    assert memory_of(mounted.pid) < 16 * MIB and spooled(mounted) < 20 * MIB


def test_what_keep_is_not_for(fuse, save, tmp_path):
    container = wire.container([wire.dense(noise(9), "t")])
    assert "live stream" in refusal(MOUNT, save(container), tmp_path, "-o", "keep=1M", status=32)
    for options, words in ("keep=1M", "no stream"), ("keep=2M,cache_size=1M", "cache_size"):
        assert words in refusal(
            MOUNT, "-f", "-", tmp_path, "-o", options, input=container, status=32
        )


@pytest.mark.parametrize("options", ["", "keep=1M"])
@pytest.mark.parametrize("kind", ["pipe", "file"])
def test_a_consumer_waits_for_arrivals(kind, options, live, spawn):
    mounted, producer = live(kind, options)
    send(mounted, producer, item(0, 9))
    script = f'while read -r name; do echo "$name" "$(ls -d "$name"*|wc -l)"; done < {ARRIVALS}'
    consumers = [spawn("sh", "-c", script, cwd=mounted.path, stdout=-1, bufsize=0) for _ in "ab"]
    for number, next_item in enumerate([wire.composite("group", [item(1, 9)] * 2), item(2, 9)]):
        for consumer in consumers:
            assert consumer.stdout.readline() == b"%06d 2\n" % number
            assert not select.select([consumer.stdout], [], [], 0.05)[0]
        send(mounted, producer, next_item)
    assert "arrivals" not in os.listdir(mounted / ".hurray")
    assert consumers[0].stdout.readline() == b"000002 2\n"
    consumers[0].terminate()
    assert consumers[0].wait(60) == -signal.SIGTERM
    if kind == "pipe":
        producer.close()
        assert consumers[1].stdout.read() == b"000002 2\n" and consumers[1].wait(60) == 0
    else:
        os.kill(mounted.pid, signal.SIGTERM)
        consumers[1].wait(60)


def test_a_pause_does_not_end_the_wait(live, spawn):
    mounted, producer = live("pipe")
    send(mounted, producer, item(0, 9))
    reader = spawn("sed", "-u", "", mounted / ARRIVALS, stdout=-1)
    assert reader.stdout.readline() == b"000000\n"
    reader.send_signal(signal.SIGSTOP)
    assert not select.select([reader.stdout], [], [], 0.5)[0]
    reader.send_signal(signal.SIGCONT)
    send(mounted, producer, item(1, 9))
    producer.close()
    assert reader.stdout.read() == b"000001\n" and reader.wait(60) == 0


def test_a_handled_signal_ends_the_wait(live, spawn):
    mounted, _ = live("pipe")
    script = "import os,signal,sys; signal.signal(14, lambda *_: sys.exit(7))\n"
    script += "fd = os.open(sys.argv[1], 0); signal.setitimer(0, 0.2); os.read(fd, 9)"
    assert spawn(sys.executable, "-c", script, mounted / ARRIVALS).wait(60) == 7


def test_a_consumer_beside_a_fast_producer_gets_right_bytes_or_none(live):
    mounted, producer = live("pipe", "keep=2M")

    def consume():
        got = []
        with open(mounted / ARRIVALS) as names:
            for number in map(int, names):
                try:
                    assert (mounted / f"{number:06d}.bin").read_bytes() == bytes(
                        [number % 251]
                    ) * 200_000
                    got.append(number)
                except FileNotFoundError:
                    pass
        return got

    with ThreadPoolExecutor(3) as pool:
        consumers = [pool.submit(consume) for _ in range(3)]
        with producer:
            for number in range(400):
                producer.write(wire.stream([wire.dense(np.full(200_000, number % 251, np.uint8))]))
    for got in (consumer.result() for consumer in consumers):
        assert got == sorted(set(got)) and got[-1] == 399
    wait_until(lambda: spooled(mounted) < 4 * MIB)


@pytest.mark.parametrize("options", ["", "keep=1"])
def test_tail_follows_the_index(options, live, spawn):
    mounted, producer = live("pipe", options)
    send(mounted, producer, item(0, 9))
    tail = spawn("tail", "-f", "-s", "0.05", mounted / INDEX, stdout=subprocess.PIPE)
    for number in range(4):
        assert paths_in(tail.stdout.readline()) == [f"{number:06d}"]
        send(mounted, producer, item(0, 9))
