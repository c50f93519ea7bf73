"""A model of 30 shards on a loopback Hub, whose large files nginx serves."""

import contextlib
import os
import shutil
import sys
import zlib
from functools import partial
from pathlib import Path
from unittest import mock

from tests.bench.remote import clear
from tests.bench.rig import hurray_mount, timed, warm_memory
from tests.support import servers
from tests.support.folders import INDEX, index, weights
from tests.support.harness import MIB, noise, run
from tests.support.hub import Hub
from tests.support.proxy import Proxy

NAME, SHARDS, TENSORS, TENSOR_SIZE = "org/model", 30, 16, 2 * MIB
ROUND_TRIP = 0.02
SLOW_ROUND_TRIP = 0.25  # At which a count of them stands clear of the work in between.

# Prints its seconds, without the imports, and a CRC of every tensor.
LOADER = """
import glob, sys, time, zlib
from huggingface_hub import snapshot_download
from safetensors.numpy import load_file
start, tensors = time.perf_counter(), {}
folder = sys.argv[2] if len(sys.argv) > 2 else snapshot_download(sys.argv[1])
for path in sorted(glob.glob(f"{folder}/*.safetensors")):
    tensors |= load_file(path)
seconds = time.perf_counter() - start
print(seconds, sum(map(zlib.crc32, tensors.values())))
"""


def publish(server):
    """Gives the model's size, and the CRC of its tensors."""
    files, places, crc = {"config.json": {}}, {}, 0
    for shard in range(SHARDS):
        name = f"model-{shard + 1:05}-of-{SHARDS:05}.safetensors"
        numbers = range(shard * TENSORS, (shard + 1) * TENSORS)
        tensors = {f"layers.{n:03}.weight": noise(TENSOR_SIZE, n).tobytes() for n in numbers}
        files[name] = weights(**tensors)
        places |= dict.fromkeys(tensors, name)
        crc += sum(map(zlib.crc32, tensors.values()))
    server.publish(NAME, files | {INDEX: index(**places)})
    os.mkdir("blobs")
    for etag in list(server.blobs):
        Path("blobs", etag).write_bytes(server.blobs[etag])
    return sum(map(len, server.blobs.values())), crc


@contextlib.contextmanager
def far_hub():
    """Yields the model's size and CRC, and the proxies before the Hub's two origins."""
    here = Path.cwd()
    with Hub() as server, servers.nginx(here / "nginx", here / "blobs") as store:
        size, crc = publish(server)
        ports = server.home.server_port, int(store.rpartition(":")[2])
        with Proxy(ports[0], ROUND_TRIP) as home, Proxy(ports[1], ROUND_TRIP) as far:
            server.url, server.store_url = (p.url.replace("hurray", "http") for p in (home, far))
            variables = {
                k: v for k, v in os.environ.items() if not k.startswith(("HF_", "HUGGING"))
            }
            variables |= {"HF_ENDPOINT": server.url, "HF_HOME": str(here / "hf-home")}
            with mock.patch.dict(os.environ, variables | {"no_proxy": "127.0.0.1"}, clear=True):
                yield size, crc, (home, far)


def hub(rig):
    def look(delay):
        """The seconds that it takes to mount and list, and the bytes that this moves."""
        clear()
        for proxy in proxies:
            proxy.delay, proxy.bytes = delay, 0
        with hurray_mount(f"hf://{NAME}") as mount:
            seconds = mount.seconds + timed(run, "ls", "-lR", mount.path, mount / ".views")
        return seconds, sum(proxy.bytes for proxy in proxies)

    def load(*folder):
        warm_memory()
        seconds, got = run(sys.executable, "-c", LOADER, NAME, *folder).stdout.split()
        assert int(got) == crc, "the tensors are wrong"
        return float(seconds)

    def cold(mounts):
        shutil.rmtree("hf-home", ignore_errors=True)
        clear()
        if not mounts:
            return load()
        with hurray_mount(f"hf://{NAME}", "view=safetensors") as mount:
            return mount.seconds + load(mount.path)

    with far_hub() as (size, crc, proxies):
        trips = [(look(SLOW_ROUND_TRIP)[0] - look(0)[0]) / SLOW_ROUND_TRIP for _ in range(rig.runs)]
        moved = [100 * look(ROUND_TRIP)[1] / size for _ in range(rig.runs)]
        work = f"to mount and list {SHARDS} shards on the Hub"
        rig.add(f"moved {work}", moved, "the allowance", [1], "%", 1, True)
        rig.add(f"round trips in series {work}", trips, "the allowance", [10], "trips", 1, True)
        got = rig.interleave({"ours": partial(cold, True), "theirs": partial(cold, False)})
    work = f"mount and load {SHARDS} shards, with 20 ms of round trip"
    rig.add(work, got["ours"], "snapshot_download and load", got["theirs"], "s", 1, True)
