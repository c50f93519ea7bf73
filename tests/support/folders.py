"""Folders as people have them, and what a mount of one must show."""

import json
import os
from pathlib import Path

import numpy as np

from tests.support import wire
from tests.support.harness import run

MODEL, INDEX = "model.safetensors", "model.safetensors.index.json"
ONE, TWO = "model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"


def weights(**tensors):
    """A safetensors file of uint8 tensors."""
    entries = [(name, "U8", [len(data)], data) for name, data in tensors.items()]
    return wire.safetensors(entries, {"format": "pt"})


def index(**places):
    return {"weight_map": places}


SHARDS = {ONE: weights(a=b"1"), TWO: weights(b=b"2"), INDEX: index(a=ONE, b=TWO)}
PLAIN = {"config.json": {}, MODEL: weights(a=b"1")}


def write_folder(folder, files):
    """A file's content is bytes or JSON. None makes a folder."""
    for name, content in files.items():
        path = Path(folder, name)
        (path if content is None else path.parent).mkdir(parents=True, exist_ok=True)
        if content is not None:
            path.write_bytes(
                content if isinstance(content, bytes) else json.dumps(content).encode()
            )
    return Path(folder)


def model_of(letter, size=200_000):
    """Every file, and every tensor, tells which version it is of."""
    data = letter * size
    shards = {ONE: weights(a=data), TWO: weights(b=data), INDEX: index(a=ONE, b=TWO)}
    return shards | {"config.json": {"v": letter.hex()}}


def write_snapshot(repository, files):
    """As the Hub's cache has it: links to blobs, which equal files share."""
    snapshot = write_folder(Path(repository, "snapshots/0123"), files)
    Path(repository, "blobs").mkdir()
    blobs = {}
    for path in [path for path in snapshot.rglob("*") if path.is_file()]:
        blob = blobs.setdefault(path.read_bytes(), Path(repository, f"blobs/{len(blobs)}"))
        path.replace(blob)
        path.symlink_to(os.path.relpath(blob, path.parent))
    return snapshot


def check_view(folder, view):
    assert run("diff", "-r", "-x", ".*", folder, view).stdout == b""


def buffers_under(folder):
    """By path, without ".bin"."""
    paths = [path.relative_to(folder) for path in folder.rglob("*.bin") if path.is_file()]
    return {str(p)[:-4]: (folder / p).read_bytes() for p in paths if p.parts[0] != ".hurray"}


def random_weights(rng, prefix):
    """Gives the file, and the buffers that its tensors must have."""
    entries, buffers = [], {}
    for number in range(rng.integers(5)):
        dtype, width = [("F32", 4), ("BF16", 2), ("U8", 1), ("BOOL", 1)][rng.integers(4)]
        count = int(rng.choice([0, 1, 7, 1024, 70_001]))
        data = rng.bytes(count * width)  # Not every bool is 0 or 1.
        name = f"{prefix}{rng.choice(['', '.h.0', 'é', ' x'])}.{number}"
        entries.append((name, dtype, [count], data))
        bits = np.packbits(np.frombuffer(data, np.uint8), bitorder="little").tobytes()
        buffers[name] = bits if dtype == "BOOL" else data
    content = wire.safetensors(entries, {"n": str(rng.integers(9))} if rng.integers(2) else None)
    size = int.from_bytes(content[:8], "little")
    padding = b" " * int(rng.choice([0, 3, -(size + 8) % 4096]))
    return wire.counted("Q", content[8 : 8 + size] + padding) + content[8 + size :], buffers


def random_folder(rng):
    """Gives a model's files, and the buffers of its tree."""
    files, buffers = {"config.json": {"n": 1}}, {}
    count = int(rng.integers(1, 4))
    shards = [f"model-{i + 1:05d}-of-{count:05d}.safetensors" for i in range(count)]
    places = {}
    for number, name in enumerate(shards if count > 1 else [MODEL]):
        files[name], own = random_weights(rng, f"w{number}")
        places |= dict.fromkeys(own, name)
        buffers |= own
    if count > 1:
        files[INDEX] = index(**places)
    folders = ["", "a/", "a/b c/", "a.b/", "ü/deep/er/", os.fsdecode(b"\xff/")]
    for number in range(rng.integers(8)):
        path = f"{folders[rng.integers(len(folders))]}f{number}"
        kind = rng.integers(4)
        if kind == 0:
            files[f"{path}.safetensors"], own = random_weights(rng, "w0")
            shown = path.replace("\udcff", "%FF")
            buffers |= {f"{shown}.safetensors/{name}": data for name, data in own.items()}
        else:
            suffix = rng.choice(["", ".bin", ".npy", ".hry", ".json", "\n"])
            size = int(rng.choice([0, 1, 4096, 200_003]))
            files[f"{path}{suffix}"] = rng.bytes(size) if kind < 3 else None
    return files, buffers
