"""What earlier releases wrote opens unchanged. The files in tests/data are never written again."""

import os
import shutil

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

from tests.support import wire
from tests.support.folders import MODEL, buffers_under
from tests.support.harness import ROOT, assert_same, hurray

DATA = ROOT / "tests/data"
TENSORS = {"h.0.w": np.arange(6, dtype="f4").reshape(2, 3), "mask": np.array([True, False, True])}
W = TENSORS["h.0.w"].tobytes()


@pytest.mark.parametrize("again", [False, True])
@pytest.mark.parametrize(
    "name", ["format-1/model.hry", "format-1/grouped.hry.zst", "format-2/folder.hry.zst"]
)
def test_a_packed_model(name, again, mount, save):
    mounted = mount(
        save(hurray("pack", DATA / name, "-o", "-")) if again else DATA / name, "verify"
    )
    view = mounted / ".views/safetensors"
    assert set(os.listdir(view)) - {"head"} == {"config.json", MODEL, "pooling"}
    assert (view / "config.json").read_text() == '{"a": 1}'
    assert (view / "pooling/config.json").read_text() == '{"b": 2}'
    loaded = safetensors.numpy.load_file(view / MODEL)
    assert sorted(loaded) == sorted(TENSORS)
    for key, values in TENSORS.items():
        assert_same(loaded[key], values)
    assert (mounted / ("h/h.0/h.0.w.bin" if "grouped" in name else "h.0.w.bin")).read_bytes() == W
    if name.startswith("format-1"):
        assert mounted.json(".hurray/source.json")["kv"]["file:config.json"] == {
            "base64": "eyJhIjogMX0="
        }
    else:
        assert_same(safetensors.numpy.load_file(view / "head" / MODEL)["v"], np.int8([7]))


def test_a_stream(mount):
    assert buffers_under(mount(DATA / "format-1/stream.hry").path) == {"000000": W, "000001": b"\5"}


def test_a_store(mount, serve):
    url = serve("--store", shutil.copytree(DATA / "format-1/store", "store")).url
    item = wire.dense(np.int16([1, -2, 3]))
    assert hurray("get", url, "run/1", "-o", "-") == wire.stream([item])
    assert buffers_under(mount(url).path) == {"run%2F1": item.buffers[0], "h/000000/000000": W}


def test_a_transformed_folder_keeps_its_types_and_metadata(mount):
    view = mount(DATA / "format-3/transformed.hry.zst", "verify") / ".views/safetensors"
    row = np.tile(np.arange(-7, 9).clip(-7, 7), 4).astype(ml_dtypes.bfloat16)
    with safetensors.safe_open(view / MODEL, "numpy") as file:
        assert file.metadata() == {"format": "pt", "k": "v"}
        assert_same(file.get_tensor("w"), np.stack([row, row]))
