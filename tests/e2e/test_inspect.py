"""stats, show and diff, against NumPy."""

import json
import os
import struct
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from tests.support import checkpoints, ggufs, model, wire
from tests.support.folders import write_folder
from tests.support.harness import HURRAY, capped_refusal, hurray, in_numpy_type, refusal, run

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
SHOW_CASES = int(os.environ.get("HURRAY_SHOW_CASES", "80"))
NAN, INF = np.nan, np.inf


def write(path, *items, **arrays):
    dense = [wire.dense(np.asarray(array), name) for name, array in arrays.items()]
    Path(path).write_bytes(wire.container([*items, *dense]))
    return path


def lines_of(*arguments, **keywords):
    """Python would take a bare NaN, which is not JSON."""
    text = hurray(*arguments, "--json", **keywords)
    lines = [json.loads(line, parse_constant=pytest.fail) for line in text.splitlines()]
    return {line["name"]: line for line in lines}


def tensors_of(items):
    for item in items:
        yield from tensors_of(item.members) if item.values is None else [item]


def random_items(count):
    rng = np.random.default_rng(7)
    items = [model.random_item(rng) for _ in range(count)]
    items += [model.dense_tensor(rng, dtype, [5, 9], "column_major") for dtype in wire.TYPES]
    return model.named(items)


def broadcast(name, value, length=1 << 50):
    data = [np.float32(value).tobytes()]
    return wire.Tensor("float32", [length], data, "strided", wire.numbers("q", [0]), name=name)


def check_stats(line, values):
    values = in_numpy_type(values)
    wide = values.astype(np.clongdouble if values.dtype.kind == "c" else np.longdouble)
    nans, bad = np.isnan(wide), ~np.isfinite(wide)
    finite = abs(wide[~bad]) if values.dtype.kind == "c" else wide[~bad]
    counts = [line[key] for key in ("shape", "count", "zeros", "nans", "infinities")]
    assert counts == [[*wide.shape], wide.size, (wide == 0).sum(), nans.sum(), (bad & ~nans).sum()]
    assert line.get("first_bad") == (np.argwhere(bad)[0].tolist() if bad.any() else None)
    if not finite.size:
        assert [line[key] for key in ("min", "max", "mean", "stddev")] == [None] * 4
        return
    exact = int if values.dtype.kind in "biu" else float
    assert [exact(line["min"]), exact(line["max"])] == [exact(finite.min()), exact(finite.max())]
    error = float(1e-13 * abs(finite).max())
    assert float(line["mean"]) == pytest.approx(float(finite.mean()), rel=1e-12, abs=error)
    deviation = float((finite - finite[0]).std())
    assert float(line["stddev"]) == pytest.approx(deviation, rel=1e-10, abs=5e-324)
    if "histogram" in line:
        edges, counts = [float(x) for x in line["histogram"]["edges"]], line["histogram"]["counts"]
        assert edges[0] == float(finite.min()) and sum(counts) == finite.size
        assert counts == np.histogram(finite.astype(float), edges)[0].tolist()


def test_stats_of_every_type_layout_and_composite():
    items = random_items(120)
    lines = lines_of("stats", write("all.hry", *items), "--histogram")
    assert list(lines) == [tensor.name for tensor in tensors_of(items)]
    for tensor in tensors_of(items):
        check_stats(lines[tensor.name], tensor.values)


def test_stats_at_the_limits_on_any_number_of_cores():
    rng = np.random.default_rng(0)
    noise = rng.standard_normal(70_001)
    holes = noise.astype(np.float32)
    holes[[40_000, 69_999, 70_000]] = INF, NAN, -INF
    arrays = {
        "offset": 1e12 + noise,
        "huge": np.clip(noise[:3000], -1, 1) * np.finfo(float).max,
        "tiny": noise[:3000] * 1e-300,
        "outlier": np.float32([1e30, *noise[:3000]]),
        "holes": holes,
        "half": noise.astype(np.float16),
        "times": 2**62 + rng.integers(0, 9, 3000) * 1024,
        "int64": np.int64([-(2**63), 2**63 - 1, 0]),
        "uint64": np.uint64([2**64 - 1, 2**64 - 2]),
        "constant": np.full(5000, 0.1),
        "nans": np.full(20, NAN),
        "scalar": np.float32(2.5),
        "empty": np.zeros((3, 0)),
    }
    lines = lines_of("stats", write("a.hry", **arrays))
    for name, values in arrays.items():
        check_stats(lines[name], values)
    core = str(min(os.sched_getaffinity(0)))
    alone = run("taskset", "-c", core, HURRAY, "stats", "a.hry", "--json").stdout
    assert [json.loads(line) for line in alone.splitlines()] == list(lines.values())


def test_more_tensors_than_one_batch():
    arrays = {f"t{i}": np.float32([i, -i]) for i in range(1100)}
    safetensors.numpy.save_file(arrays, "a.safetensors")
    safetensors.numpy.save_file(arrays | {"t999": np.float32([999, 0])}, "b.safetensors")
    got = {name: line["max"] for name, line in lines_of("stats", "a.safetensors").items()}
    assert got == {name: array[0] for name, array in arrays.items()}
    assert list(lines_of("diff", "a.safetensors", "b.safetensors", status=1)) == ["t999"]


def test_the_table_the_check_and_the_histogram():
    raw = wire.Tensor("float32", [2**64 - 1], [b""], name="dynamic")
    arrays = {"a\n\x1b": np.float32([[1, 0], [NAN, -INF]]), "b[0]": np.int8([3, 1, 1, 1, 1])}
    result = run(HURRAY, "stats", write("a.hry", raw, **arrays), "--check", status=1)
    assert result.stdout.decode().splitlines() == [
        "NAME       TYPE     SHAPE   MIN  MAX  MEAN  STDDEV  ZEROS  NANS  INFS",
        "dynamic    float32  [null]    -    -     -       -      -     -     -"
        "  (no defined values)",
        r"a\x0A\x1B  float32  [2, 2]    0    1   0.5     0.5      1     1     1",
        "b[0]       int8     [5]       1    3   1.4     0.8      0     0     0",
    ]
    assert result.stderr.decode().splitlines() == [
        r"hurray: a.hry: a\x0A\x1B has 1 NaN and 1 infinity, the first at [1, 0]",
        "hurray: a.hry: could not check 1 tensor without defined values",
    ]
    drawn = hurray("stats", "a.hry", "b[0]", "--check", "--histogram").decode().splitlines()[2:]
    bars = [["1", "|" + "#" * 40, "4"], ["2", "|", "0"], ["3", "|" + "#" * 10, "1"]]
    assert [line.split() for line in drawn] == bars
    assert lines_of("stats", "a.hry")["dynamic"]["skipped"] == "no defined values"
    assert refusal(HURRAY, "stats", "a.hry", "c*").endswith("no tensor matches 'c*'")
    assert refusal(HURRAY, "show", "a.hry", "dynamic").endswith("it has no defined values")


def test_a_glob_takes_tensors_whole():
    halves = [wire.dense(np.int8([i]), f"w.{i}", shard=([2], [i])) for i in range(2)]
    whole = wire.composite("partition", halves, "int8", [2], name="w")
    write("a.hry", wire.composite("group", [whole, wire.dense(np.int8([5]), "v.1")], name="g"))
    for glob, names in {"*.1": ["v.1"], "g": ["w", "v.1"], "w*": ["w"], "w.1": ["w.1"]}.items():
        assert list(lines_of("stats", "a.hry", glob)) == names
    assert hurray("show", "a.hry", "w") == b"[0 1]\n"
    assert "holds other tensors" in refusal(HURRAY, "show", "a.hry", "g")


def test_vast_tensors_take_no_time():
    side = 1 << 25
    buffers = [np.float32([-3, 5]).tobytes(), wire.numbers("Q", [0, 1, side - 1, side - 1])]
    sparse = wire.Tensor("float32", [side, side], buffers, "coo", struct.pack("<Q?7x", 2, True))
    sparse.name = "s"
    write("a.hry", sparse, broadcast("b", 1))
    line = lines_of("stats", "a.hry", "s", "--histogram")["s"]
    assert [line[key] for key in ("min", "max", "zeros")] == [-3, 5, side**2 - 2]
    assert [line["mean"] * side**2, line["stddev"] * side] == pytest.approx([2, 34**0.5])
    assert [n for n in line["histogram"]["counts"] if n] == [1, side**2 - 2, 1]
    assert "skipped 1 tensor" in capped_refusal(HURRAY, "stats", "a.hry")
    assert hurray("show", "a.hry", "s[-1]") == b"[0. 0. 0. ... 0. 0. 5.]\n"
    assert hurray("diff", "a.hry", "a.hry") == b"2 tensors the same\n"
    other = write("b.hry", sparse, broadcast("b", 2))
    assert refusal(HURRAY, "diff", "a.hry", other, status=2).endswith("not compare 1 tensor")


def random_array(rng):
    shape = model.pick(rng, [(), (5,), (40,), (3, 17), (2, 3, 4), (1001,), (7, 2, 90), (2, 0)])
    dtype = model.pick(rng, [*wire.TYPES, *["float16", "float32", "float64", "complex64"] * 6])
    if "int" in dtype or dtype == "bool" or rng.random() < 0.2:
        return model.random_elements(rng, dtype, shape)

    def part():
        scale = 10.0 ** model.pick(rng, [0, 0, 1, 2, rng.integers(-6, 18)])
        values = [
            rng.standard_normal(shape) * scale,
            rng.uniform(1, 9, shape) * scale,
            np.round(rng.uniform(-9, 9, shape), rng.integers(4)) * scale,
            2.0 ** (rng.integers(0, 8, shape) + rng.integers(-30, 60)),
        ]
        odd = rng.choice([NAN, INF, -INF, 0, -0.0, 1e-4, 1000], shape)
        return np.where(
            rng.random(shape) < model.pick(rng, [0, 0, 0.2, 1]), odd, model.pick(rng, values)
        )

    values = np.zeros(shape, wire.TYPES[dtype][2])
    values[...] = part()
    if "complex" in dtype:
        values.imag = part()
    return values


def test_show_prints_what_numpy_prints():
    rng = np.random.default_rng(1)
    arrays = {f"t{i}": random_array(rng) for i in range(SHOW_CASES)}
    write("a.hry", **arrays)
    for name, values in arrays.items():
        assert hurray("show", "a.hry", name).decode() == f"{in_numpy_type(values)!s}\n", name


def test_show_slices_as_numpy_does():
    w = np.arange(4 * 50 * 6, dtype=np.int16).reshape(4, 50, 6)
    write("a.hry", w=w, **{"w[1]x": w[0], "v": w, "v[0]": w[3, :2]})
    slices = "[1]|[-1, -2, -3]|[ 1 : 3 , ::-7 , ]|[..., 0]|[0, ..., 5:1:-2]|[:99, -99:2]|[3:1]"
    slices += "|[::-1]|[9::-2, 0]|[:-9:-1, 0]|[None, 0, :2, None]|[1][2][::2]|[:, 1, None:+2]"
    for text in [*slices.split("|"), f"[::{10**30}, 0]"]:
        wanted = eval("w" + text)
        assert hurray("show", "a.hry", "w" + text).decode() == f"{wanted}\n", text
    for text in "[::-1, ::3]", "[1, 2, 3]", "[:, 5:5]":
        wanted = eval("w" + text)
        line = {"name": "w", "dtype": "int16", "shape": [*wanted.shape], "values": wanted.tolist()}
        assert lines_of("show", "a.hry", "w" + text)["w"] == line
    for name, wanted in {"w[1]x[2]": w[0, 2], "v[0]": w[3, :2], "v[0][1]": w[3, 1]}.items():
        assert hurray("show", "a.hry", name).decode() == f"{wanted}\n"
    for name, status, words in [
        ("w[4]", 1, "index 4 is out of bounds for axis 0 with size 4"),
        ("w[0, -51]", 1, "index -51 is out of bounds for axis 1 with size 50"),
        ("w[0,0,0,0]", 1, "too many indices"),
        ("w[::0]", 2, "cannot be zero"),
        ("w[..., ...]", 2, "only one"),
        ("w[1.5]", 2, "goes on with '.5]'"),
        ("w[0", 2, "has no ]"),
        ("x[0]", 1, "no tensor is named 'x'; it has others, such as 'w[1]x'"),
        ("[0]", 1, "name one of its 4 tensors"),
    ]:
        assert words in refusal(HURRAY, "show", "a.hry", name, status=status)


def test_show_as_json_and_without_a_name():
    long = np.random.default_rng(0).standard_normal(9000).astype(np.float32)
    np.save("long.npy", long)
    assert lines_of("show", "long.npy", "[::-1]")["long"]["values"] == long[::-1].tolist()
    for values, wanted in [
        (np.float16([-NAN, INF, -INF, 1]), ["NaN", "Infinity", "-Infinity", 1.0]),
        (np.uint64([2**64 - 1, 1]), [str(2**64 - 1), 1]),
        (np.complex64([1 - 2j]), [[1, -2]]),
        (np.array([True, False]), [True, False]),
    ]:
        stream = wire.stream([wire.dense(values)])
        assert lines_of("show", "-", input=stream)["000000"]["values"] == wanted
    assert hurray("show", "-", "0[1]", input=stream) == b"False\n"


def test_show_fetches_only_what_it_prints(hub):
    w = np.zeros((4096, 2048), np.float32)
    hub.publish("a/b", {"model.safetensors": safetensors.numpy.save({"w": w})})
    assert hurray("show", "hf://a/b", "w").decode() == f"{w}\n"
    assert hub.store.sent < w.nbytes / 2


def test_diff_of_every_type_layout_and_composite():
    """The other side is plain, and one element of every second tensor is another."""
    rng, items, plain, wanted = np.random.default_rng(2), random_items(80), {}, {}
    for number, tensor in enumerate(tensors_of(items)):
        plain[tensor.name] = values = in_numpy_type(tensor.values).copy()
        if number % 2 and values.size:
            index = tuple(int(rng.integers(n)) for n in values.shape)
            values[index] = values[index] == 0
            wanted[tensor.name] = [*index], 1
    lines = lines_of("diff", write("a.hry", *items), write("b.hry", **plain), status=1)
    assert {name: (line["index"], line["differing"]) for name, line in lines.items()} == wanted


@pytest.mark.parametrize(("atol", "rtol"), [(0, 0), (0.01, 0), (0, 0.5), (0.002, 0.01)])
def test_tolerance_is_that_of_isclose(atol, rtol):
    rng, a, b = np.random.default_rng(3), {}, {}
    kinds = ["f4 f4", "f2 f4", "f8 f4", "f4 f8", "i2 f4", "c8 c16", "c8 f8"]
    for name in [*kinds, *(f"{pair} odd" for pair in kinds[:4] + kinds[5:])]:
        values = rng.standard_normal((2, 33_001 if name == "f4 f4" else 701))
        pair = [values.copy(), values + 0.01 * rng.standard_normal(values.shape)]
        if "odd" in name:
            pair[0][1, :7] = NAN, INF, -INF, INF, 1, 1, NAN
            pair[1][1, :7] = NAN, INF, -INF, -INF, INF, NAN, 1
        a[name], b[name] = (x.astype(t) for x, t in zip(pair, name.split(), strict=False))
    tolerance = "--atol", str(atol), "--rtol", str(rtol)
    lines = lines_of("diff", write("a.hry", **a), write("b.hry", **b), *tolerance, status=1)
    for name, line in lines.items():
        x, y = a[name].astype(complex), b[name].astype(complex)
        assert line["differing"] == (~np.isclose(x, y, rtol, atol, equal_nan=True)).sum()
        if "odd" in name:
            assert (line["max_difference"], line["index"]) == ("NaN", [1, 5])
        else:
            assert line["max_difference"] == pytest.approx(abs(x - y).max(), rel=1e-15)
            assert abs(x - y)[*line["index"]] == abs(x - y).max()
    assert lines.keys() == {n for n in a if not np.allclose(a[n], b[n], rtol, atol, True)}


def test_a_gap_that_rounds_to_the_tolerance():
    a, b = np.zeros((2, 4000), np.float32)
    a[[0, 1500, 2500, 3500]], b[[1500, 2500]] = (9, 1, 1, 1), (-1e-10, 1e-10)
    lines = lines_of("diff", write("a.hry", w=a), write("b.hry", w=b), "--atol=1", status=1)
    assert lines["w"]["differing"] == 2


def test_rows_against_columns():
    rng, rows, columns, wanted = np.random.default_rng(5), [], [], {}
    for shape in (300, 600), (3, 50_000), (70_000, 2), (2, 150, 1, 190, 3), (1, 5):
        a, name = rng.integers(0, 100, shape, np.int16), str(shape)
        b, index = a.copy(), [int(rng.integers(n // 2, n)) for n in shape]
        b[*index] += 7
        rows.append(wire.dense(a, name))
        columns.append(wire.Tensor("int16", [*shape], [b.tobytes("F")], "column_major", name=name))
        wanted[name] = index, 7, 1
    paths = write("rows.hry", *rows), write("columns.hry", *columns)
    for pair in paths, paths[::-1]:
        lines = lines_of("diff", *pair, status=1).values()
        assert {
            x["name"]: (x["index"], x["max_difference"], x["differing"]) for x in lines
        } == wanted


def test_the_listing_of_differences():
    one = np.float32([1, 2, 3, 4])
    a = {"gone": one, "shape": one, "w": one, "type": one, "zero": -0.0, "inf": [INF, 1]}
    b = {"new": one, "shape": one.reshape(2, 2), "w": np.float16([1, 2.5, 3, 3])}
    b |= {"type": one.astype(np.int8), "zero": 0.0, "inf": [INF, -INF]}
    a |= {"near": np.int64([2**62 + 1]), "far": np.int64([-(2**63)])}
    b |= {"near": np.int64([2**62]), "far": np.uint64([2**64 - 1])}
    result = run(HURRAY, "diff", write("a.hry", **a), write("b.hry", **b), status=1)
    assert result.stderr == b""
    assert [" ".join(line.split()) for line in result.stdout.decode().splitlines()] == [
        "removed gone float32 [4]",
        "changed shape float32 [4] -> [2, 2] another shape",
        "changed w float32 -> float16 [4] 2 of 4 differ, by up to 1 at [3]: 4.0 -> 3.0",
        "changed inf float64 [2] 1 of 2 differs, by up to inf at [1]: 1.0 -> -inf",
        f"changed near int64 [1] 1 of 1 differs, by up to 1 at [0]: {2**62 + 1} -> {2**62}",
        f"changed far int64 -> uint64 [1] 1 of 1 differs, by up to 2.76701e+19 at [0]:"
        f" {-(2**63)} -> {2**64 - 1}",
        "added new float32 [4]",
        "5 changed, 1 added, 1 removed, 2 tensors the same (1 in another type)",
    ]
    lines = lines_of("diff", "a.hry", "b.hry", status=1)
    side = {"dtype": "float32", "shape": [4]}
    assert lines["new"] == {"name": "new", "status": "added", "b": side}
    assert lines["w"]["a"] == side | {"value": 4} and lines["shape"]["reason"] == "shape"
    near = write("x.hry", w=one), write("y.hry", w=one + 0.25), "--atol=.25"
    assert hurray("diff", *near) == b"1 tensor the same to within 0.25\n"


def test_formats_and_packing_make_no_difference(serve):
    rng = np.random.default_rng(4)
    arrays = {name: rng.random((4, 6), np.float32) for name in ("h.0.w", "h.1.w", "wte")}
    write_folder("model", {"config.json": {}, "model.safetensors": safetensors.numpy.save(arrays)})
    np.savez("a.npz", **{name: np.asfortranarray(array) for name, array in arrays.items()})
    state = {name: checkpoints.tensor(array) for name, array in reversed(arrays.items())}
    Path("a.pt").write_bytes(checkpoints.checkpoint(state))
    others = ["a.npz", "a.pt", ggufs.write("a.gguf", arrays)]
    for number, flag in enumerate(["--group", "--shard=2:1", "--zstd", "--stream"]):
        others.append(f"{number}.hry")
        hurray("pack", "model", flag, "-o", others[-1])
    for other in [*others, serve("0.hry").url]:
        assert hurray("diff", "model", other) == b"3 tensors the same\n", other

    np.save("x.npy", arrays["wte"])
    np.save("y.npy", np.asfortranarray(arrays["wte"]))
    assert lines_of("diff", "x.npy", "y.npy") == {}
    lines = lines_of("diff", "model", "x.npy", status=1)
    assert [line["status"] for line in lines.values()] == ["removed"] * 3 + ["added"]


def test_a_directory_is_its_pack_and_a_source_its_mount(mount, items):
    np.save("x.npy", np.arange(3))
    files = {"s.hry": wire.stream(items[:12]), "in/x.npy": Path("x.npy").read_bytes()}
    write_folder("folder", files | {"in/c.hry": wire.container(model.named(items[12:20]))})
    hurray("pack", "folder", "-o", "packed.hry")
    assert lines_of("diff", "folder", "packed.hry") == {}
    for source in "folder/s.hry", "folder/in/c.hry":
        assert lines_of("diff", mount(source).path, source) == {}


def test_tensors_without_values_go_by_their_bytes():
    blocks, kind = ggufs.random_blocks(np.random.default_rng(0), "IQ2_XXS", 2, 1)
    hurray("pack", ggufs.write("a.gguf", {"w": (blocks, kind)}), "-o", "a.hry")
    assert lines_of("diff", "a.gguf", "a.hry") == {}
    blocks[-1, -1] ^= 1
    line = lines_of("diff", "a.hry", ggufs.write("b.gguf", {"w": (blocks, kind)}), status=1)["w"]
    assert (line["status"], line["reason"]) == ("changed", "storage")


def test_trouble_is_not_a_difference():
    buffers = [bytes(4), wire.numbers("Q", [9])]
    broken = wire.Tensor("float32", [2], buffers, "coo", struct.pack("<Q?7x", 1, True), name="w")
    write("good.hry", w=np.zeros(2))
    write("bad.hry", broken)
    for *arguments, words in [
        ("good.hry", "absent", "hurray: absent: "),
        ("good.hry", "bad.hry", "hurray: bad.hry: item w: "),
        ("bad.hry", "good.hry", "hurray: bad.hry: item w: "),
        ("-", "-", "hurray: only one"),
        ("good.hry", "good.hry", "--atol=-1", "hurray: atol takes"),
        ("good.hry", "good.hry", "--rtol=1,5", "hurray: rtol takes"),
    ]:
        assert refusal(HURRAY, "diff", *arguments, status=2).startswith(words)
    assert refusal(HURRAY, "stats", "bad.hry").count("item w") == 1
