"""Seeds for the fuzz targets of GGUF, zip and pickle."""

import argparse
import collections
import io
import struct
import zipfile
from unittest import mock

import numpy as np

from tests.support import checkpoints, ggufs, wire
from tests.support.checkpoints import tensor, utility


def gguf_seeds():
    entries = [("general.alignment", 4, struct.pack("<I", 32)), ("s", 8, wire.counted("Q", "x"))]
    entries += [("a", 9, struct.pack("<IQIQ2f", 9, 1, 6, 2, 0.5, 1)), ("b", 7, b"\1")]
    entries += [("split.tensors.count", 5, struct.pack("<i", 3))]
    for kind in ["F16", "I8", "IQ1_S", *ggufs.DECODED]:
        tensors = [("w", [256, 1], ggufs.Type[kind], 32), ("v", [2, 2], 0, 0)]
        yield ggufs.by_hand(tensors, entries, bytes(range(136)) * 4)
    yield b"GGUF" + struct.pack(">IQQQcIQIQ7x", 3, 1, 0, 1, b"w", 1, 2, 25, 0) + b"abcd"


def checkpoint_members():
    base, flags = np.arange(12, dtype="c8"), np.ones(9, bool)
    state = collections.OrderedDict(a=tensor(base.reshape(3, 4).T, {"conj": True}))
    state["b"] = utility("_rebuild_parameter", tensor(flags[1::2]), False, {})
    plain = {"n": [1, -2, 2**40], "f": (0.5, "x", b"\xff", None, True, 2**63), 3: {4}}
    for content in state, plain, [tensor(np.ones(2, "u2")), argparse.Namespace(a=state["a"])]:
        for protocol in 2, 4:
            yield checkpoints.members(content, protocol)


def zip_seeds():
    for save in np.savez, np.savez_compressed:
        save(file := io.BytesIO(), a=np.arange(3, dtype=">i2"), b=np.array(["x"]))
        yield file.getvalue()
    np.savez_compressed(file := io.BytesIO(), zeros=np.zeros(40_000))
    yield file.getvalue()
    for method in zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED:
        yield checkpoints.zipped(next(checkpoint_members()), method)
    with mock.patch("zipfile.ZIP64_LIMIT", 1):
        yield checkpoints.zipped(next(checkpoint_members()))


def seeds():
    pickles = [members["top/data.pkl"] for members in checkpoint_members()]
    return {"gguf": gguf_seeds(), "zip": list(zip_seeds()), "pickle": pickles}
