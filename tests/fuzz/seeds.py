"""Writes a small seed set for each fuzz target: python -m tests.fuzz.seeds BUILD_DIR OUT_DIR."""

import io
import json
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np

from tests.fuzz import model_seeds
from tests.support import folders, model, peer, sums, tap, wire

TARGETS = [
    "descriptor",
    "stream",
    "container",
    "sidecar",
    "safetensors",
    "npy",
    "folder",
    "fold",
    "seek_table",
    "server",
    "client",
    "http",
    "cache",
    "gguf",
    "zip",
    "pickle",
]

HTTP_SEEDS = [
    b"bytes 0-99/100",
    b"bytes 5-18446744073709551614/*",
    b"identity, aws-chunked",
    b"120",
    b"Wed, 01 Jan 2020 00:00:00 GMT",
    b'"day";r=5;t=9000, "resolvers";r=0;t=30',
    b"<Error><Code>A</Code><Message>%s &amp;</Message><Region>b</Region></Error>" % (b"m" * 250),
    b' <?xml version="1.0"?><Result><UploadId>a</UploadId></Result>',
    b'{"Version": 1, "AccessKeyId": "a", "SecretAccessKey": "b", "SessionToken": "c",'
    b' "Expiration": "2030-01-31T12:00:00.5+01:00"}',
    b"https://Example.org:443/a/../b?v=1&Expires=2&Signature=c&Key-Pair-Id=d#e",
    b"http://me:secret@[::1]/a?sv=1&sig=2",
    b"https://example.org/a%20b/m.json?sv=1&sr=c&sig=2",
    b"hf://datasets/org/name@refs/pr/1/a b/c.gguf",
    b"hf://gpt2@feature%2Fx/",
    b'<a>; title="x\\", y"; rel=prev, <../b?cursor=1>; rel="last next"',
    b'{"id": "a/b", "sha": "%s", "gated": "auto", "lastModified": "2026-03-02T09:15:00.000Z"}'
    % (b"1" * 40),
    b'[{"type": "directory", "path": "a/b"}, {"type": "file", "path": "a/b", "size": 1},'
    b' {"type": "file", "path": "a/c/d/e", "size": 2, "oid": "%s", "lfs": {"oid": "%s"}},'
    b' {"type": "file", "path": "a/..\\u0000", "size": 0}]' % (b"1" * 40, b"2" * 64),
    b"<ListBucketResult><IsTruncated>true</IsTruncated><Contents><Key>p/a/b+%2B</Key><Size>1</Size>"
    b"<ETag>&quot;1&quot;</ETag><LastModified>2026-03-02T09:15:00Z</LastModified></Contents>"
    b"<CommonPrefixes><Prefix>p/a/b+%2B/</Prefix></CommonPrefixes><EncodingType>url</EncodingType>"
    b"<NextContinuationToken>t</NextContinuationToken></ListBucketResult>",
]

ZEROS_XXH3 = 0xEB5D658BB22F286B  # Of three zeros.


def hurray(build, *arguments, given):
    command = [Path(build, "hurray"), *arguments]
    return subprocess.run(command, input=given, capture_output=True, check=True).stdout


def npy_seeds():
    for array in np.arange(6, dtype=">i4").reshape(2, 3).T, np.eye(3, dtype=bool), np.array(1j):
        for version in (1, 0), (3, 0):
            file = io.BytesIO()
            np.lib.format.write_array(file, array, version)
            yield file.getvalue()


def safetensors_seeds():
    for dtype, size in ("F32", 16), ("BOOL", 4), ("F6_E2M3", 3):
        names = ["a.0.w", "a.1.w", "a"]
        entries = [(name, dtype, [2, 2], bytes(size)) for name in names]
        yield wire.safetensors(entries, {"format": "pt"})


def folder_seeds():
    array = next(npy_seeds())
    config = {"config.json": {"transformers_weights": "w.safetensors.index.fp16.json"}}
    for files in (
        folders.PLAIN | {"a/b.safetensors": next(safetensors_seeds()), "a/c": b"x"},
        folders.SHARDS | {"model_index.json": {}, "w.fp16.safetensors": folders.weights(a=b"1")},
        folders.SHARDS | config | {"w.safetensors.index.fp16.json": folders.index(b=folders.TWO)},
        {"x.npy": array, "x/y.NPY": array, "s": wire.stream([wire.dense(np.int8([1]))])},
    ):
        yield b"\xff".join(
            f"{path}\n".encode() + (data if isinstance(data, bytes) else json.dumps(data).encode())
            for path, data in files.items()
        )


def fold_seeds():
    def folder(name, prefix, *steps):
        return b"\2" + wire.counted("H", name) + struct.pack("<I", prefix) + b"".join(steps) + b"\3"

    def file(path, kind, *parts):
        encoded = b"".join(struct.pack("<IBBQ", *part) for part in parts)
        return b"\5" + wire.counted("H", path) + struct.pack("<BI", kind, len(parts)) + encoded

    items = [struct.pack("<BI", 1, end) for end in (1, 3, 4)]
    tree = items[0] + folder("d", 2, items[1], folder("e", 4, items[2]))
    stored = file("d/x", 1, (2, 0, 1, 1), (3, 0, 1, 4)) + struct.pack("<Q", 3)
    yield tree + b"\4" + file("d", 0) + file("y", 1) + stored
    section = struct.pack("<I", 1) + wire.counted("H", "k") + wire.kv_value("v")
    metadata = b"|" + struct.pack("<I", 0) + wire.counted("I", section)
    yield tree + file("w.safetensors", 2, (0, 0, 0, 0), (1, 0, 0, 0)) + metadata


def summed_container(item):
    named = model.named([item])
    return wire.container(named, {"a": "b", sums.KEY: sums.record(named)}, alignment=8)


def client_script(item):
    hello = peer.message(peer.CLIENT_HELLO, 1, peer.hello())
    requests = [b"k", b".hurray/catalog", b".hurray/range/0/0/0/0/1/store/k"]
    requests += [b".hurray/" + key for key in (b"changes/1/", b"hold/0/store/k", b"release")]
    requests += [b"c/t", b".hurray/container/c", b".hurray/store", b".hurray/remove/k"]
    container = wire.container([wire.Tensor("uint8", [1], [b"1"], name="t")])
    folder = wire.Tensor("uint8", [len(container)], [container])
    asks = b"".join(peer.message(peer.REQUEST, 3, peer.request(key, [2], 3)) for key in requests)
    puts = peer.put_messages(2, b"k", item) + peer.put_messages(4, b".hurray/container/c", folder)
    return hello + puts + asks + peer.message(peer.PING, 9, b"x")


def rdma_scripts():
    """A client's and a server's, each of which sends three zeros over the fake fabric."""
    tensor = wire.Tensor("uint8", [3], [bytes(3)])
    key = b"hurrayfs" + bytes(8) + wire.counted("H", "fake") + wire.counted("H", "there")
    offer = peer.message(peer.RDMA_REGISTER, 1, struct.pack("<QQ", 0, 3) + wire.counted("I", key))
    piece = peer.message(tap.PIECE, 1, struct.pack("<QIQ", 0, 3, ZEROS_XXH3))
    data = offer + piece + peer.message(peer.END, 1)
    hello = peer.message(peer.CLIENT_HELLO, 1, peer.hello(capabilities=peer.RDMA_DATA_PLANE))
    asks = b"".join(peer.message(peer.REQUEST, stream, peer.request("k")) for stream in (2, 3))
    answers = peer.message(peer.RDMA_READY, 2) + peer.message(tap.TAKEN, 2)
    answers += peer.message(peer.ERROR, 3, bytes(8))
    client = hello + peer.put_message(1, b"k", tensor) + data + asks + answers
    return client, b"\0" + peer.tensor_messages(1, tensor)[0] + data


def listing_script(item, checked):
    record = peer.record

    def answer(stream, data):
        return peer.item_messages(stream, wire.Tensor("uint8", [len(data)], [data]))

    records = record(4, b"folder") + record(1, b"\1\0g" + bytes(8) + b"id")
    records += b"".join(record(2, b"\0\0" + t.descriptor()) for t in item.walk())
    for number, tensor in enumerate(item.walk() if checked else []):
        records += record(12, struct.pack("<IB", number, 16) + sums.of_blocks(tensor))
    records += record(13, b"") if checked else b""
    records += record(7, b"\1\0f" + bytes(8)) + record(6, b"\1") + record(5, b"")
    buffers = [buffer for tensor in item.walk() for buffer in tensor.buffers if buffer]
    ranges = b"".join(answer(2 + i, buffer) for i, buffer in enumerate(buffers))
    if not buffers:  # No range is asked for, so the second listing comes next.
        later = records + record(4, b"new") + record(5, b"") + record(9, b"g")
        return b"\1" + answer(1, records + record(11, b"1")) + answer(2, later)
    records += record(8, b"") if checked else b""
    return b"\1" + answer(1, records) + ranges + answer(66, b"")


def seeds(build):
    items = [model.random_item(np.random.default_rng(seed)) for seed in range(90)]
    items = [item for item in items if len(wire.stream([item])) < 3000]
    streams = [wire.stream([item]) for item in items]
    lines = hurray(build, "ls", "--json", "-", given=b"".join(streams)).splitlines()
    pack = "pack", "-", "--stream", "--zstd", "-o", "-"
    packed = [hurray(build, *pack, given=stream) for stream in streams[:8]]
    kv = {"a": "b", "n": [1, 2], "f": 0.5, "file:x/y": b"z"}
    rdma_client, rdma_server = rdma_scripts()
    return {
        "descriptor": [tensor.descriptor() for item in items for tensor in item.walk()],
        "stream": streams,
        "container": [wire.container(model.named([i]), kv, alignment=8) for i in items[:30]]
        + [summed_container(item) for item in items[:10]],
        "sidecar": [json.dumps(json.loads(line), separators=",:").encode() for line in lines],
        "safetensors": safetensors_seeds(),
        "npy": npy_seeds(),
        "folder": folder_seeds(),
        "fold": fold_seeds(),
        "seek_table": [*packed, b"".join(packed[:3])],
        "server": [client_script(item) for item in items[:30]] + [rdma_client],
        "client": [b"\0" + peer.item_messages(1, item) for item in items[:20]]
        + [listing_script(item, number % 2) for number, item in enumerate(items[:20])]
        + [listing_script(wire.Tensor("uint8", [0], [b""]), False), rdma_server],
        "http": HTTP_SEEDS,
        "cache": [bytes([file, how]) + bytes(range(40)) for file in range(3) for how in range(4)],
        **model_seeds.seeds(),
    }


def write(build, folder):
    for target, inputs in seeds(build).items():
        Path(folder, target).mkdir(parents=True, exist_ok=True)
        for number, data in enumerate(inputs):
            Path(folder, target, f"seed-{number}").write_bytes(data)


if __name__ == "__main__":
    write(*sys.argv[1:])
