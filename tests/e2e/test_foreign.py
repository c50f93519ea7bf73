"""Single safetensors and .npy files, in place."""

import io
import struct
import warnings

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

from tests.support import wire
from tests.support.folders import MODEL
from tests.support.harness import assert_same, hurray, noise, read_at, run

ARRAYS = {"w": noise(600_000).view("f4"), "mask": noise(1001) > 99, "none": np.zeros((0, 2), "i2")}


@pytest.mark.parametrize("way", ["file", "zstd", "pipe", "served"])
def test_a_safetensors_file(way, mount, serve, save):
    content = safetensors.numpy.save(ARRAYS, {"k": "v"})
    path = save(run("zstd", input=content).stdout if way == "zstd" else content, "file")
    source = serve(path).url if way == "served" else "-" if way == "pipe" else path
    mounted = mount(source, "verify", input=content)
    viewed = safetensors.numpy.load_file(mounted / ".views/safetensors" / MODEL)
    for name, array in ARRAYS.items():
        assert_same(np.load(mounted / f".views/npy/{name}.npy"), array)
        assert_same(viewed[name], array)
    assert mounted.json(".hurray/source.json")["kv"] == {"k": "v"}
    if way == "file":
        offset = mounted.json("w.json")["buffers"][0]["source_offset"]
        assert read_at(path, offset, 600_000) == ARRAYS["w"].tobytes()
        assert "source_offset" not in mounted.json("mask.json")["buffers"][0]


@pytest.mark.parametrize("start", [b"<!", b"<h", b"PK", b"HR", b"\x93N"])
def test_a_header_length_is_never_taken_for_a_magic(start, save):
    header = '{"a":{"dtype":"U8","shape":[1],"data_offsets":[0,1]}}'
    content = wire.counted("Q", header.ljust(int.from_bytes(start, "little"))) + b"A"
    assert content.startswith(start) and hurray("verify", save(content)) == b"ok: 1 item\n"


@pytest.mark.parametrize("name", ["float8_e4m3fnuz", "float8_e5m2fnuz"])
def test_fnuz_floats_are_extension_types_with_values(name, mount, save):
    codes, kind = bytes(range(256)), name.replace("float8", "F8").upper()
    source = save(wire.safetensors([("w", kind, [256], codes)]))
    run("cp", "-r", "--no-preserve=mode", mount(source).path, "copy")
    hurray("pack", "copy", "-o", "out")
    mounted = mount("out")
    wanted = np.frombuffer(codes, getattr(ml_dtypes, name)).astype("f4")
    assert_same(np.load(mounted / ".views/npy/w.npy"), wanted)
    assert mounted.json("w.json")["dtype"] == "extension"
    view = (mounted / ".views/safetensors" / MODEL).read_bytes()
    assert kind.encode() in view and view.endswith(codes)


def npy(header, data):
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(header) + 1) + header.encode() + b"\n" + data


SPELLINGS = [
    "{u'descr': u'>i2', U\"fortran_order\": True, r'shape': (2L, 3L)}",
    "{'shape':(0x2,0b1_1,),'descr':'''<i2''','fortran_order':(False),}",
    "({'des' 'cr': ('\\x3ci' \"\\62\"), # type\n 'fortran_order': False, 'shape': ((+2), (3))})",
    "{'descr': ('<i2', ()), 'fortran_order': False, 'shape': ((6,))}",
    "{'descr': 'f8', 'shape': (), 'descr': '=i2', 'fortran_order': False, 'shape': (1, 0o6)}",
]


def test_every_npy_header_that_numpy_reads(mount, save):
    names = {*np.sctypeDict, *np.typecodes["All"], *(f">{code}" for code in np.typecodes["All"])}
    files = [npy(header, bytes(range(12))) for header in SPELLINGS]
    with warnings.catch_warnings(action="ignore"):
        for name in sorted(names):
            dtype = np.dtype(name)
            if dtype.char in "?bhilqnpBHILQNPefdFD" and dtype.type.__module__ == "numpy":
                header = f"{{'descr': '{name}', 'fortran_order': False, 'shape': (2,)}}"
                files.append(npy(header, np.array([1, 0], dtype).tobytes()))
        arrays = [np.load(io.BytesIO(content)) for content in files]
    for number, content in enumerate(files):
        save(content, f"in/{number}.npy")
    mounted = mount("in", "view=npy")
    for number, array in enumerate(arrays):
        got = np.load(mounted / f"{number}%2Enpy/{number}.npy")
        assert_same(got, array.astype(array.dtype.newbyteorder("=")))
