"""The writer, the views and zstd."""

import contextlib
import os
import shutil
import struct
import subprocess
import time
from functools import partial
from pathlib import Path

import numpy as np

from tests.bench.rig import (
    GIB,
    Rig,
    hurray_mount,
    hurray_server,
    mounted_by,
    speed,
    timed,
    warm_memory,
    work_on,
    write_tensor,
)
from tests.support import ggufs, model, wire
from tests.support.harness import MIB, evict, hurray, noise, read_at, run


def pack(rig):
    header = wire.counted("Q", f'{{"t":{{"dtype":"U8","shape":[{GIB}],"data_offsets":[0,{GIB}]}}}}')
    source = write_tensor("model.safetensors", lambda _: [header, GIB])

    def write(function, *arguments):
        Path("out").unlink(missing_ok=True)
        os.sync()
        work_on(source)
        warm_memory()
        return timed(function, *arguments, "out")

    got = rig.interleave(
        {
            "cp": partial(write, run, "sh", "-ec", 'cp "$0" "$1"; sync "$1"', source),
            "pack": partial(write, hurray, "pack", source, "-o"),
        }
    )
    hurray("pack", source, "-o", "out")
    run("cmp", "-i", f"{len(header)}:4096", "-n", str(GIB), source, "out")
    rig.add("packing 1 GiB of safetensors", got["pack"], "cp and sync", got["cp"], "s", 1.2, True)


def checksums(rig):
    """What the daemon reads itself, from a container with checksums and from one without."""
    crc = work_on(raw := write_tensor("raw", None))[1]
    source = write_tensor("source", wire.container_pieces)
    hurray("pack", source, "-o", "with")
    hurray("pack", source, "-o", "without", "--no-checksums")
    crcs = {"read": crc, "random": work_on(raw, "random")[1]}

    def read(name, way, work, cached):
        work_on(name) if cached else evict(name)
        shutil.rmtree("cache", ignore_errors=True)
        with contextlib.ExitStack() as stack:
            if way == "served":
                name, way = stack.enter_context(hurray_server(name)).url, "auto"
            mount = stack.enter_context(hurray_mount(name, f"io={way}"))
            warm_memory()
            return speed(mount / "t.bin", crcs[work], work)

    for label, *how in (
        ("a cold read through the relay", "relay", "read", False),
        ("a cached source through the relay", "relay", "read", True),
        ("a cached source with io=splice", "splice", "read", True),
        ("random pages of a cached source with io=splice", "splice", "random", True),
        ("a first read from a server", "served", "read", True),
    ):
        got = rig.interleave({name: partial(read, name, *how) for name in ("with", "without")})
        rig.add(f"with checksums, {label}", got["with"], "without", got["without"], "GB/s")


def nibbles(packed):
    codes = np.empty(2 * packed.size, np.uint8)
    codes[0::2], codes[1::2] = packed & 15, packed >> 4
    return codes


def decode_int4(data, scales):
    return ((nibbles(data) << 4).view(np.int8) >> 4).reshape(-1, 64) * scales


def decode_nf4(data, scales):
    return model.NF4[nibbles(data)].reshape(-1, 64) * scales


def decode_bfloat16(data, scales):
    return np.left_shift(data.view(np.uint16), 16, dtype=np.uint32).view(np.float32)


def first_read(decode, wanted):
    """Both sides start from a cached source on a fresh mount, and end by reading every value."""
    work_on("source")
    with hurray_mount("source") as mount:
        warm_memory()
        start = time.perf_counter()
        if decode:
            values = decode(np.memmap(mount / "t.bin", mode="r"))
        else:
            values = np.load(mount / ".views/npy/t.npy", mmap_mode="r")
        values.max()
        seconds = time.perf_counter() - start
        assert np.array_equal(values.reshape(-1), wanted.reshape(-1))
        del values
    return wanted.nbytes / seconds / 1e9


def views(rig):
    shape, count = [8192, 8192], 8192 * 8192
    scales = np.random.default_rng(0).uniform(0.5, 2, (count // 64, 1)).astype(np.float32)
    quantized = [noise(count // 2).tobytes(), scales.tobytes()]
    halves = [(noise(2 * count).view(np.uint16) & 0xBFFF).tobytes()]
    int4 = struct.pack("<BBHIIIIB3x", 3, 1, 1, 1, 64, 1, wire.NO_BUFFER, 3)
    cases = {
        "int4 per-block": ("int4", quantized, int4, decode_int4),
        "NF4": ("uint4", quantized, struct.pack("<BBHIII", 4, 1, 0, 1, 64, 1), decode_nf4),
        "bfloat16": ("bfloat16", halves, None, decode_bfloat16),
    }

    targets = {"int4 per-block": 3, "NF4": 5, "bfloat16": 2}

    for name, (dtype, buffers, section, decode) in cases.items():
        tensor = wire.Tensor(dtype, shape, buffers, quantization=section, name="t")
        Path("source").write_bytes(wire.container([tensor]))
        decode = partial(decode, scales=scales)
        wanted = decode(np.frombuffer(buffers[0], np.uint8))
        got = rig.interleave({how: partial(first_read, how, wanted) for how in (None, decode)})
        work = f"first read of {name} through the npy view"
        rig.add(work, got[None], "NumPy", got[decode], "GB/s", targets[name])


def gguf(rig):
    blocks, kind = ggufs.random_blocks(np.random.default_rng(0), "Q4_K", 8192, 8192 // 256)
    blocks.reshape(-1, 144)[:, :4].view(np.float16)[:] = 0.001
    ggufs.write("source", {"t": (blocks, kind)})

    def decode(data):
        return ggufs.values_of(data.reshape(blocks.shape), kind)

    wanted = decode(blocks)
    got = rig.interleave({how: partial(first_read, how, wanted) for how in (None, decode)})
    work = "first read of Q4_K through the npy view"
    rig.add(work, got[None], "the gguf package", got[decode], "GB/s", 5)


def gpt2(rig):
    from huggingface_hub import snapshot_download
    from transformers import AutoModel, logging

    def load(folder):
        """Reading every weight is part of it, as transformers maps them lazily."""
        start = time.perf_counter()
        sums.add(
            sum(float(p.detach().sum()) for p in AutoModel.from_pretrained(folder).parameters())
        )
        return time.perf_counter() - start

    def original():
        evict(f"{folder}/model.safetensors")
        warm_memory()
        return load(folder), load(folder)

    def view(source, file):
        with hurray_mount(source, "view=safetensors") as mount:
            evict(file)
            warm_memory()
            return load(mount.path), load(mount.path)

    logging.disable_progress_bar()
    folder = snapshot_download(
        "openai-community/gpt2", allow_patterns=["model.safetensors", "config.json"]
    )
    hurray("pack", folder, "-o", "gpt2.hry")
    sums = set()
    load(folder)
    got = Rig(5 * rig.runs).interleave(  # A load is short, and varies by more than the target.
        {
            "in place": partial(view, folder, f"{folder}/model.safetensors"),
            "packed": partial(view, "gpt2.hry", "gpt2.hry"),
            "original": original,
        }
    )
    assert max(sums) - min(sums) < 1e-3 * abs(max(sums))
    for form in "in place", "packed":
        for i, state in enumerate(["cold", "warm"]):
            ours, theirs = ([both[i] for both in got[name]] for name in (form, "original"))
            rig.add(f"loading gpt2 {form}, {state}", ours, "its folder", theirs, "s", 1.1, True)


def zstd(rig):
    def weights(number):
        """Normally distributed bfloat16, which compresses as real weights do."""
        return (
            np.random.default_rng(number).standard_normal(32 * MIB, np.float32).view(np.uint32)
            >> 16
        ).astype(np.uint16)

    write_tensor("container", wire.container_pieces, piece=weights)
    hurray("pack", "container", "-o", "plain")
    hurray("pack", "container", "--zstd", "-o", "packed.zst")
    with hurray_mount("container") as mount:
        crc, whole_crc = work_on(mount / "t.bin")[1], work_on("plain")[1]

    def ours():
        work_on("packed.zst")
        with hurray_mount("packed.zst") as mount:
            warm_memory()
            return speed(mount / "t.bin", crc)

    def program():
        work_on("packed.zst")
        return (
            GIB
            / timed(
                subprocess.run,
                ["zstd", "-dqc", "packed.zst"],
                stdout=subprocess.DEVNULL,
                check=True,
            )
            / 1e9
        )

    def ratarmount():
        work_on("packed.zst")
        with mounted_by("ratarmount", "packed.zst", "mnt") as folder:
            warm_memory()
            return speed(folder / "packed", whole_crc)

    got = rig.interleave({"ours": ours, "zstd -d": program, "ratarmount": ratarmount})
    for peer, target in ("zstd -d", 1.3), ("ratarmount", 1):
        rig.add("sequential read of seekable zstd", got["ours"], peer, got[peer], "GB/s", target)

    frames = []
    with hurray_mount("packed.zst") as mount:
        for offset in np.random.default_rng(0).integers(MIB, GIB - MIB, 50).tolist():
            before = mount.status()["zstd"]["frames_decoded"]
            assert read_at(mount / "t.bin", offset, 4096) == read_at(
                "container", 4096 + offset, 4096
            )
            frames.append(mount.status()["zstd"]["frames_decoded"] - before)
    rig.add(
        "most frames decoded for a random 4 KiB read",
        [max(frames)],
        "the allowance",
        [2],
        "frames",
        1,
        True,
    )
