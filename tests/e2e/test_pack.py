"""Getting tensors in."""

import json
import os
import pty
import resource
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

from tests.support import model, wire
from tests.support.harness import (
    HURRAY,
    MIB,
    assert_same,
    check_tree,
    hurray,
    need,
    refusal,
    run,
)

SAFETENSORS_TYPES = dict(
    zip(
        [
            "F16",
            "BF16",
            "F32",
            "F64",
            "I8",
            "U8",
            "I16",
            "U16",
            "I32",
            "U32",
            "I64",
            "U64",
            "BOOL",
            "F8_E4M3",
            "F8_E5M2",
            "F8_E8M0",
            "F4",
            "F6_E2M3",
            "F6_E3M2",
            "C64",
        ],
        [*list(wire.TYPES)[:19], "complex64"],
        strict=True,
    )
)


def listing(source):
    return [json.loads(line) for line in hurray("ls", source, "--json").splitlines()]


def test_every_safetensors_type(mount, save):
    rng = np.random.default_rng(0)
    items = [
        wire.dense(model.random_elements(rng, dtype, [3, 4]), kind)
        for kind, dtype in SAFETENSORS_TYPES.items()
    ]
    entries = [
        (t.name, t.name, t.shape, t.values.tobytes() if t.name == "BOOL" else t.buffers[0])
        for t in items
    ]
    hurray("pack", save(wire.safetensors(entries, {"author": "é"})), "-o", "out")
    mounted = mount("out")
    check_tree(mounted.path, items)
    assert mounted.json(".hurray/source.json")["kv"] == {"author": "é"}


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_npy_in_any_order_and_byte_order(version, mount):
    arrays = {"scalar": np.float64(2)[...], "empty": np.zeros((0, 3), "f4")}
    for code in ["?", "i1", "<u2", ">u2", ">i8", "<f2", ">f4", ">f8", "<c8", ">c16"]:
        array = (np.arange(200_003 * 3).reshape(-1, 3) % 251).astype(code)
        arrays |= {f"c{code}": array, f"f{code}": np.asfortranarray(array[:50])}
    for name, array in arrays.items():
        with open(f"{name}.npy", "wb") as file:
            np.lib.format.write_array(file, array, version)
    hurray("pack", ".", "-o", "out")
    mounted = mount("out", "view=npy")
    for name, array in arrays.items():
        assert_same(np.load(mounted / f"{name}.npy"), array.astype(array.dtype.newbyteorder("=")))


@pytest.mark.parametrize(
    ("array", "words"),
    [
        (np.array([{}]), "object array"),
        (np.zeros(2, "i4,f4"), "structured"),
        (np.array(["text"]), "'<U4'"),
        (np.zeros(2, "M8[s]"), "no element type"),
    ],
)
def test_npy_that_is_no_tensor(array, words):
    np.save("bad.npy", array)
    assert words in refusal(HURRAY, "pack", "bad.npy", "-o", "out") and not Path("out").exists()


def test_bad_safetensors(save):
    good = wire.safetensors([("a", "U8", [2], b"ab"), ("b", "U8", [2], b"cd")])
    cases = {
        "cut short": good[:-1],
        "after its last": good + b"x",
        "overlaps": good.replace(b"[2, 4]", b"[1, 3]"),
        "do not match": good.replace(b"[2]", b"[3]"),
        "dtype 'Q8'": good.replace(b"U8", b"Q8"),
        "duplicate": good.replace(b'"b"', b'"a"'),
    }
    for words, content in cases.items():
        assert words in refusal(HURRAY, "pack", save(content), "-o", "out")
    assert "two items" in refusal(HURRAY, "pack", save(good), save(good), "-o", "out")


def test_stream_to_container_and_back(save, items):
    stream = wire.stream(items)
    container = hurray("pack", "-", "-o", "-", input=stream)
    assert container.startswith(b"HRRYFILE")
    assert hurray("pack", save(container), "--stream", "-o", "-") == stream


def test_group_makes_folders_no_deeper_than_the_specification_allows(save):
    names = [
        "h.10.w",
        "h.2.w",
        "h.2.b",
        "h",
        "top",
        ".dot",
        "a..b",
        "end.",
        ".".join("abcdefghijkl"),
    ]
    hurray(
        "pack",
        save(wire.safetensors([(n, "U8", [1], b"x") for n in names])),
        "--group",
        "-o",
        "out",
    )
    paths = {item["name"]: item["path"] for item in listing("out") if item["buffers"]}
    assert sorted(paths) == sorted(names)
    assert [path for path in paths.values() if path[0] == "h"] == [
        "h",
        "h./h.2/h.2.b",
        "h./h.2/h.2.w",
        "h./h.10/h.10.w",
    ]
    assert paths[names[-1]].count("/") == 8


def test_a_copied_tree_packs_to_the_same_bytes(mount, save, items):
    odd = b"\x1f\0\0\0" + bytes(4) + bytes(range(1, 51)) + b"\xf8\xff" + bytes(6) + b"\1" + bytes(5)
    items += [
        wire.dense(
            np.int8([1]), statistics=odd, minor=3, trailing=b"new", handle=b"\0\1\0\0\1\2\3\0"
        )
    ]
    kv = {"u": 2**64 - 1, "f": [1.0, float("nan")], "b": b"\0", "s": "NaN", "t": [True]}
    container = hurray("pack", save(wire.container(model.named(items), kv)), "-o", "-")
    for number, (content, flags) in enumerate(
        [(wire.stream(items), ["--stream"]), (container, [])]
    ):
        run("cp", "-r", "--no-preserve=mode", mount(save(content)).path, f"copy{number}")
        assert hurray("pack", f"copy{number}", "-o", "-", *flags) == content


SIDECAR = {"name": "w", "dtype": "int16", "shape": [2, 1], "layout": {"kind": "row_major"}}
SAVED = {
    "byte order mark": b"\xef\xbb\xbf" + json.dumps(SIDECAR).encode(),
    "CRLF and tabs": json.dumps(SIDECAR, indent="\t").replace("\n", "\r\n").encode() + b"\r\n\r\n",
    "other order": json.dumps(dict(reversed(SIDECAR.items()))).encode(),
    "defaults left out": b'{"dtype": "int16", "shape": [2, 1]}',
    "floats and nulls": b'{"dtype": "int16", "shape": [2.0, 1e0], "quantization": null}',
}
MISTAKES = {
    'key "dtype"': {"dtype": "int17"},
    'key "shape"': {"shape": [2, -1]},
    'key "shpe" is not known': {"shpe": []},
    'key "layout.strides"': {"layout": {"kind": "strided"}},
    'key "buffers[0].size" is 9': {"buffers": [{"size": 9}]},
    'key "buffers[0].file"': {"buffers": [{"file": "../w.bin"}]},
    'key "buffers[0].device" must be one of': {"buffers": [{"device": "gpu"}]},
    'key "quantization.scale" is missing': {"quantization": {"scheme": "per_tensor_affine"}},
    "needs 12": {"shape": [2, 3]},
}


@pytest.mark.parametrize("form", SAVED)
def test_a_sidecar_as_editors_save_it(form, save):
    save(b"abcd", "tree/w.bin")
    save(SAVED[form], "tree/w.json")
    wanted = hurray(
        "pack", save(wire.container([wire.Tensor("int16", [2, 1], [b"abcd"], name="w")])), "-o", "-"
    )
    assert hurray("pack", "tree", "-o", "-") == wanted


def test_a_mistake_in_a_sidecar_names_the_file_and_the_key(save):
    save(b"abcd", "tree/w.bin")
    texts = {words: json.dumps(SIDECAR | change).encode() for words, change in MISTAKES.items()}
    texts |= {"line 2": b'{\n"shape": [2,]}', "UTF-16": json.dumps(SIDECAR).encode("utf-16")}
    for words, text in texts.items():
        save(text, "tree/w.json")
        line = refusal(HURRAY, "pack", "tree", "-o", "out")
        assert "tree/w.json" in line and words in line


def test_a_composite_is_validated_before_any_byte_is_written(save):
    head = {"dtype": "uint8", "shape": [4], "layout": {"kind": "composite", "rule": "partition"}}
    member = {"dtype": "uint8", "shape": [2], "shard": {"parent_shape": [4], "shard_offset": [0]}}
    for name, content in {"p": head, "p/a": member}.items():
        save(json.dumps(content).encode(), f"tree/{name}.json")
    save(b"ab", "tree/p/a.bin")
    result = run(HURRAY, "pack", "tree", "--stream", "-o", "-", status=1)
    assert b"gap" in result.stderr and result.stdout == b""


def test_a_full_disk_leaves_the_old_file_and_nothing_else(save, big, small_disk):
    (small_disk / "out").write_bytes(b"precious")
    for flags in [], ["--zstd"]:
        said = refusal(HURRAY, "pack", save(wire.stream([big])), "-o", small_disk / "out", *flags)
        assert said == f"hurray: {small_disk}/out: cannot write: No space left on device"
    assert {path.name: path.read_bytes() for path in small_disk.iterdir()} == {"out": b"precious"}


@pytest.mark.plain_build
def test_the_output_is_on_the_disk_before_success(save):
    need(shutil.which("strace"), "strace")
    trace = ["strace", "-y", "-e", "trace=fsync,/^rename", HURRAY]
    calls = run(*trace, "pack", save(wire.stream([])), "-o", "new").stderr.decode().splitlines()
    assert [call[:5] for call in calls[:3]] == ["fsync", "renam", "fsync"]
    assert f"<{Path.cwd()}>" in calls[2]


def test_the_output_may_be_the_input(save, big):
    source = save(wire.container([big]))
    source.chmod(0o600)
    hurray("pack", source, "--stream", "-o", source)
    assert source.read_bytes() == wire.stream([big]) and source.stat().st_mode & 0o777 == 0o600


@pytest.fixture
def endless(tmp_path):
    return wire.write_sparse(
        tmp_path / "huge", wire.stream_pieces([wire.Tensor("uint8", [1 << 40], [1 << 40])])
    )


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_terminal_sees_progress_and_a_signal_leaves_nothing(number, spawn, endless, tmp_path):
    screen, terminal = pty.openpty()
    default = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    process = spawn(HURRAY, "pack", endless, "--zstd", "-o", "out", stderr=terminal, **default)
    shown = b""
    while b" left" not in shown:
        shown += os.read(screen, 1000)
    process.send_signal(number)
    assert b"B/s" in shown and process.wait(60) == -number
    assert [path.name for path in tmp_path.iterdir()] == ["huge"]
    os.close(screen)
    os.close(terminal)


def test_a_file_size_limit_is_an_error_not_a_crash(save, big):
    limit = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (MIB, MIB))}
    assert "too large" in refusal(HURRAY, "pack", save(wire.stream([big])), "-o", "out", **limit)


def test_ls_draws_the_tree(save):
    group = wire.composite(
        "group", [wire.dense(np.zeros((2, 3), "f4"), "a"), wire.dense(np.int8([1]), "b")], name="g"
    )
    assert hurray("ls", save(wire.container([group]))).decode().splitlines() == [
        "NAME   TYPE     SHAPE   LAYOUT     QUANTIZATION  SIZE",
        "g/                      group                    25 B",
        "├── a  float32  [2, 3]  row_major                24 B",
        "└── b  int8     [1]     row_major                 1 B",
        "2 tensors, 1 composite, 25 B",
    ]
