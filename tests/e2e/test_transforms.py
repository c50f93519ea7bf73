"""pack --dtype, --quantize and --shard, against NumPy."""

import json
import os
import re
from pathlib import Path

import hurray as reference
import ml_dtypes
import numpy as np
import pytest
import safetensors
import safetensors.numpy

from tests.support import checkpoints, model, quantizers, wire
from tests.support.folders import INDEX, MODEL, ONE, TWO, index, write_folder
from tests.support.harness import HURRAY, assert_same, hurray, in_numpy_type, refusal, run

BF16 = ml_dtypes.bfloat16
FLOATS = [name for name in wire.TYPES if "float" in name and name != "float8_e8m0"]
VIEW_TYPES = {"F64": np.float64, "F32": np.float32, "F16": np.float16, "BF16": BF16}


def pack(items, *flags, output="out"):
    """Gives what pack said. The reference implementation must read the result."""
    if isinstance(items, dict):
        items = [wire.dense(array, name) for name, array in items.items()]
    if isinstance(items, list):
        Path("in").write_bytes(wire.container(items))
        items = "in"
    said = run(HURRAY, "pack", items, *flags, "-o", output).stderr.decode()
    assert reference.load(output)
    return said


def sidecars(source="out"):
    lines = map(json.loads, hurray("ls", source, "--json").splitlines())
    return {line["name"]: line for line in lines}


def buffers_of(sidecar, data):
    return [data[b["source_offset"] or 0 :][: b["size"]] for b in sidecar["buffers"]]


def view_of(path):
    tensors = safetensors.deserialize(path.read_bytes())
    return {
        name: np.frombuffer(t["data"], VIEW_TYPES[t["dtype"]]).reshape(t["shape"])
        for name, t in tensors
    }


def normal(shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def awkward(rng, shape, dtype):
    """Ties, zeros, outliers, and blocks at both ends of the range."""
    limits = ml_dtypes.finfo(np.float32 if dtype == np.float64 else dtype)
    values = [
        rng.standard_normal(shape) * 10.0 ** rng.integers(-3, 2),
        rng.integers(-14, 15, shape) / 2,
        rng.standard_normal(shape) * (rng.random(shape) < 0.02),
        rng.uniform(-1.5, 1.5, shape).clip(-1, 1) * float(limits.max),
        rng.integers(-200, 200, shape) * float(limits.smallest_subnormal),
    ]
    return model.pick(rng, values).astype(dtype)


@pytest.mark.parametrize("scheme", quantizers.SCHEMES)
def test_quantized_bytes_are_those_of_the_model(scheme, mount):
    rng = np.random.default_rng(len(scheme))
    lengths = [1, 2, 3, 7, 8, 16, 31, 32, 33, 48, 64, 96, 100]
    shapes = [rng.choice(lengths, 2) for _ in range(40)] + [[3, 7, 33], [32, 3, 2, 2], [5, 16, 3]]
    shapes += [[700, 448], [1001, 300], [20000, 5]]  # Several pieces, and several blocks of output.
    types = [np.float32, np.float32, np.float16, BF16, np.float64, ml_dtypes.float8_e5m2]
    arrays = {f"t{i}": awkward(rng, s, model.pick(rng, types)) for i, s in enumerate(shapes)}
    pack(arrays, "--quantize", scheme)
    mounted, data, listed = mount("out", "verify"), Path("out").read_bytes(), sidecars()
    code_type = quantizers.SCHEMES[scheme][0]
    for name, array in arrays.items():
        buffers, result = buffers_of(listed[name], data), quantizers.quantize(scheme, array)
        if not result:
            assert buffers == [array.tobytes()] and "quantization" not in listed[name]
            continue
        codes, scales, values = result
        assert listed[name]["dtype"] == code_type
        assert buffers == [wire.pack(code_type, codes), scales.tobytes()], name
        assert_same(np.load(mounted / f".views/npy/{name}.npy"), values)
        assert np.isfinite(values.astype(array.dtype)).all()


def test_it_prints_the_size_and_the_error():
    arrays = {"a": normal([600, 1024]), "b\x1b": normal([64, 64]) ** 3, "bias": normal([64])}
    said = pack(arrays, "--quantize", "int4")
    errors = {n: quantizers.quantize("int4", a)[2] - a for n, a in arrays.items() if a.ndim > 1}

    def relative(*names):
        return 100 * np.sqrt(
            sum((errors[n] ** 2).sum() for n in names) / sum((arrays[n] ** 2).sum() for n in names)
        )

    assert "quantized 2 tensors as int4, from 2.4 MiB to 339.8 KiB (14.1%)" in said
    figures = re.search(r"error is (.*); .* is (.*)%, and at worst (.*)%, in b\\x1[bB]\n", said)
    largest = max(np.abs(error).max() for error in errors.values())
    wanted = largest, relative(*errors), relative("b\x1b")
    assert np.allclose(np.float32(figures.groups()), wanted, rtol=0.005)


def rounded(values, dtype):
    """From float64 with one rounding, which ml_dtypes does not promise."""
    limits = ml_dtypes.finfo(dtype)
    exponent = np.maximum(np.frexp(values)[1] - 1, limits.minexp) - limits.nmant
    return np.ldexp(np.rint(np.ldexp(values, -exponent)), exponent)


@pytest.mark.parametrize("name", FLOATS)
def test_casts_round_to_even(name):
    rng, dtype = np.random.default_rng(1), wire.TYPES[name][2]
    with np.errstate(all="ignore"):
        levels = np.sort(model.random_elements(rng, name, [3000]).astype(np.float64))
        levels = levels[np.isfinite(levels)]
        places = np.maximum(np.frexp(levels)[1] - 1, ml_dtypes.finfo(dtype).minexp)
        ties = levels + np.ldexp(1.0, places - ml_dtypes.finfo(dtype).nmant - 1)
        values = np.concatenate([levels, ties, ties * (1 + 2**-40), ties * (1 - 2**-22), [-0.0]])
        arrays = {}
        for source in FLOATS:
            array = values.astype(wire.TYPES[source][2])
            fits = np.abs(rounded(array.astype(np.float64), dtype)) <= ml_dtypes.finfo(dtype).max
            arrays[source] = array[fits]
    pack(arrays | {"int": np.int32([70000]), "complex": np.complex64([1j])}, "--dtype", name)
    listed, data = sidecars(), Path("out").read_bytes()
    assert (listed["int"]["dtype"], listed["complex"]["dtype"]) == ("int32", "complex64")
    for source, array in arrays.items():
        wanted = rounded(array.astype(np.float64), dtype).astype(dtype)
        assert listed[source]["dtype"] == name
        assert buffers_of(listed[source], data) == [wire.pack(name, wanted)], source


def test_what_a_type_can_hold_comes_through(mount):
    arrays = {"a": np.float32([65519.99, -np.inf, np.nan]), "b": np.float64([np.inf, 65519.99999])}
    pack(arrays, "--dtype", "fp16")
    view = view_of(mount("out") / f".views/safetensors/{MODEL}")
    assert_same(view["a"], np.float16([65504, -np.inf, np.nan]))
    assert_same(view["b"], np.float16([np.inf, 65504]))


@pytest.mark.parametrize(
    ("value", "flags", "message"),
    [
        (np.float32(65520), "--dtype float16", "the value 65520 overflows float16"),
        (np.float32(-3.4e38), "--dtype bfloat16", "overflows bfloat16"),
        (np.float64(1e39), "--dtype float32", "the value 1e+39 overflows float32"),
        (np.float16(465), "--dtype float8_e4m3", "which ends at 448"),
        (np.float16(np.inf), "--dtype float8_e4m3", "the value inf overflows"),
        (np.float32(np.nan), "--dtype float4_e2m1", "the value nan"),
        (np.float32(np.nan), "--quantize int8", "the value nan cannot be quantized"),
        (np.float16(-np.inf), "--quantize nf4 --shard 2", "the value -inf cannot be quantized"),
        (np.float64(1e39), "--quantize mxfp4", "overflows float32"),
        (np.float32(1e5), "--quantize int4 --dtype float16", "overflows float16"),
    ],
)
def test_a_value_that_would_be_lost_is_refused(value, flags, message, save):
    array = np.ones([300, 256], value.dtype)
    array[-1, -2] = value
    source = save(wire.container([wire.dense(array[:2], "fine"), wire.dense(array, "bad")]))
    Path("out").write_bytes(b"earlier")
    line = refusal(HURRAY, "pack", source, *flags.split(), "-o", "out")
    assert "bad: " in line and message in line and "--except" in line
    assert Path("out").read_bytes() == b"earlier"


def logical_tensors(items, folder=""):
    for item in items:
        if item.values is None:
            yield from logical_tensors(item.members, f"{folder}{item.name}/")
        else:
            yield folder + item.name, item, np.asarray(item.values)


def is_float(values):
    return "float" in values.dtype.name


def is_odd(tensor):
    """The reference reads no composite in an overlay, and float8_e8m0 has no zero for a gap."""
    has_gaps = tensor.stored is not None and tensor.dtype == "float8_e8m0"
    return has_gaps or (tensor.members and tensor.role is not None)


@pytest.fixture(scope="module")
def anything():
    rng = np.random.default_rng(5)
    items = [model.random_item(rng) for _ in range(120)]
    return model.named([item for item in items if not any(map(is_odd, item.walk()))])


@pytest.mark.parametrize("flags", ["--shard 2", "--shard 3:-1", "--dtype float64 --shard 2:1"])
def test_any_layout_keeps_its_values(flags, anything, mount):
    said = pack(anything, *flags.split())
    assert "a sparse or paged layout can only be cast" in said and "no longer quantized" in said
    mounted, listed = mount("out", "verify"), sidecars()
    count, axis = [*map(int, flags.split()[-1].split(":")), 0][:2]
    for path, item, values in logical_tensors(anything):
        has_indices = item.layout in [*model.SPARSE, "block_paged"]
        if "float64" in flags and is_float(values) and not (has_indices and item.quantization):
            with np.errstate(invalid="ignore"):
                values = values.astype(np.float64)
        assert_same(np.load(mounted / f".views/npy/{path}.npy"), in_numpy_type(values))
        if has_indices:
            assert listed[item.name]["layout"]["kind"] == item.layout
        elif -values.ndim <= axis < values.ndim and values.shape[axis] >= count:
            shapes = [list(part.shape) for part in np.array_split(values, count, axis)]
            assert [listed[f"{item.name}.{i}"]["shape"] for i in range(count)] == shapes


def test_shards_hold_their_own_bytes():
    arrays = {"w": normal([70, 5000]), "w.0": normal([3000, 50], np.float16), "bias": normal([9])}
    assert "axis is missing or too short: bias" in pack(arrays, "--shard", "3:1", "--group")
    listed, data = sidecars(), Path("out").read_bytes()
    for name, members in ("w", ["w.0.", "w.1", "w.2"]), ("w.0", ["w.0.0", "w.0.1", "w.0.2"]):
        parts = [buffers_of(listed[member], data)[0] for member in members]
        assert parts == [part.tobytes() for part in np.array_split(arrays[name], 3, 1)]


def test_transposed_tensors_are_turned_in_bands():
    """The first takes two bands, and the second has several matrices."""
    shapes = {"a": ([2100, 1000], [1, 0]), "b": ([3, 5, 60, 200], [0, 3, 1, 2])}
    arrays = {name: normal(shape, "f8").transpose(axes) for name, (shape, axes) in shapes.items()}
    items = []
    for name, array in arrays.items():
        strides = wire.numbers("q", [stride // 8 for stride in array.strides])
        stored = [array.base.tobytes()]
        items.append(wire.Tensor("float64", array.shape, stored, "strided", strides, name=name))
    pack(items, "--dtype", "float32")
    listed, data = sidecars(), Path("out").read_bytes()
    for name, array in arrays.items():
        assert buffers_of(listed[name], data) == [array.astype(np.float32).tobytes()]


def test_shards_on_two_axes_are_quantized_one_by_one(mount):
    arrays = {"up": normal([128, 64], BF16), "down": normal([64, 128], BF16)}
    pack(arrays, "--shard", "2", "--only", "up", output="rows")
    pack("rows", "--shard", "2:1", "--only", "down", output="both")
    assert "quantized 2 tensors" in pack("both", "--quantize", "nf4")
    whole, part = (
        view_of(mount("out", *options) / f".views/safetensors/{MODEL}")
        for options in ([], ["shard=1"])
    )
    for name, axis in ("up", 0), ("down", 1):
        halves = [quantizers.quantize("nf4", h)[2] for h in np.split(arrays[name], 2, axis)]
        assert_same(whole[name], np.concatenate(halves, axis).astype(BF16))
        assert_same(part[name], halves[1].astype(BF16))


@pytest.mark.parametrize(
    ("flags", "chosen"),
    [
        ("", "h.0.weight h.1.weight e[0]"),
        ("--only h.0.*", "h.0.weight"),
        ("--only *.bias --only e[0]", "h.0.bias e[0]"),
        ("--only h.* --except *.1.* --except typo", "h.0.weight"),
        ("--except h.* --group", "e[0]"),
    ],
)
def test_globs_choose_tensors(flags, chosen):
    arrays = dict.fromkeys(["h.0.weight", "h.1.weight", "e[0]"], normal([2, 64]))
    arrays |= {"h.0.bias": normal([64]), "ids": np.ones([2, 64], np.int32), "none": normal([0, 64])}
    said = pack(arrays, "--quantize", "int8", *flags.split())
    listed = sidecars()
    assert {name for name in listed if "quantization" in listed[name]} == set(chosen.split())
    assert arrays.keys() <= listed.keys()
    assert ("--except 'typo' matches no tensor" in said) == ("typo" in flags)


def test_a_stream_is_chosen_from_by_name(save, mount):
    source = save(wire.container([wire.dense(normal([2, 64], BF16), name) for name in "ab"]))
    flags = "--stream", "--quantize", "int8", "--only", "b", "-o", "-"
    for name in source, mount(source).path:
        result = run(HURRAY, "pack", name, *flags)
        assert [bool(t.quantization) for t in reference.StreamReader(result.stdout)] == [0, 1]
        assert b"left out the original types" in result.stderr


@pytest.mark.parametrize(
    ("flags", "message", "status"),
    [
        ("--dtype int8", "--dtype takes a float type", 2),
        ("--dtype float8_e8m0", "--dtype takes a float type", 2),
        ("--quantize q4", "--quantize takes int8, int4, nf4 or mxfp4", 2),
        *[(f"--shard {text}", "--shard takes N or N:AXIS", 2) for text in ("0", "2:", "2:x", ":1")],
        ("--only a", "choose the tensors for --dtype", 2),
        ("--shard 2 --only b", "--only 'b' matches no tensor", 1),
    ],
)
def test_mistaken_flags(flags, message, status, save):
    source = save(wire.container([wire.dense(normal([4]), "a")]))
    assert message in refusal(HURRAY, "pack", source, *flags.split(), "-o", "out", status=status)
    assert not Path("out").exists()


def test_the_original_type_goes_wherever_the_tensor_does(mount, serve):
    types = {"b": BF16, "h": np.float16, "f": np.float32, "d": np.float64}
    arrays = {name: normal([4, 64], dtype) for name, dtype in types.items()}
    pack(arrays, "--quantize", "int8")
    assert reference.load_kv("out")["hurrayfs:quantized_from/bfloat16"] == ["b"]
    first = mount("out")
    assert first.json("b.json")["original_dtype"] == "bfloat16"
    assert not first.json(".hurray/source.json")["kv"]
    run("cp", "-r", "--no-preserve=mode", first.path, "tree")
    pack("tree", "--group", output="copied")
    pack("out", "--quantize", "int8", output="twice")
    loaded = reference.load("out")
    reference.save("reordered", dict(reversed(loaded.items())), kv=reference.load_kv("out"))
    for source in "out", "copied", "twice", "reordered", serve("out").url:
        mounted = mount(source)
        view = view_of(mounted / f".views/safetensors/{MODEL}")
        for name, array in arrays.items():
            assert_same(view[name], quantizers.quantize("int8", array)[2].astype(array.dtype))
        assert np.load(mounted / ".views/npy/b.npy").dtype == np.float32
        assert "folder" not in mounted.said


def test_a_folder_keeps_its_files_and_their_metadata(mount):
    def weights(name, array, **metadata):
        return safetensors.numpy.save({name: array}, {"format": "pt"} | metadata)

    matrix = normal([4, 64], np.float16)
    files = {ONE: weights("a", matrix), TWO: weights("b", matrix[0]), INDEX: index(a=ONE, b=TWO)}
    files |= {"config.json": b"{}", f"lora/{MODEL}": weights("a", -matrix, rank="8")}
    pack(write_folder("model", files), "--quantize", "nf4", "--group", output="first")
    pack("first", "--shard", "2", "--quantize", "nf4", "--only", "lora/*")
    view = mount("out", "verify") / ".views/safetensors"
    assert {str(path.relative_to(view)) for path in view.rglob("*.*")} == set(files)
    for name in TWO, INDEX, "config.json":
        assert (view / name).read_bytes() == Path("model", name).read_bytes()
    for name, array in (ONE, matrix), (f"lora/{MODEL}", -matrix):
        (got,) = view_of(view / name).items()
        assert_same(got[1], quantizers.quantize("nf4", array)[2].astype(np.float16))
        assert got[0] == "a"
    with safetensors.safe_open(view / "lora" / MODEL, "numpy") as file:
        assert file.metadata() == {"format": "pt", "rank": "8"}


def test_pytorch_weights_come_back_as_safetensors(mount):
    one, two = (f"pytorch_model-0000{i}-of-00002.bin" for i in (1, 2))
    arrays = {"a": normal([64, 4]).T, "b": normal([4])}
    files = {"config.json": {}, "pytorch_model.bin.index.json": index(a=one, b=two)}
    for path, name in (one, "a"), (two, "b"), ("unet/diffusion_pytorch_model.fp16.bin", "a"):
        files[path] = checkpoints.checkpoint({name: checkpoints.tensor(arrays[name])})
    said = pack(write_folder("model", files), "--dtype", "float16", "--only", "a")
    assert "renamed 4 files" in said
    view = mount("out") / ".views/safetensors"
    assert sorted(os.listdir(view)) == ["config.json", ONE, TWO, INDEX, "unet"]
    assert json.loads((view / INDEX).read_bytes()) == index(a=ONE, b=TWO)
    assert_same(view_of(view / TWO)["b"], arrays["b"])
    for path in ONE, "unet/diffusion_pytorch_model.fp16.safetensors":
        assert_same(view_of(view / path)["a"], arrays["a"].astype(np.float16))


def test_other_sources_in_a_folder_are_renamed(mount):
    matrix = normal([2, 64])
    halves = [wire.dense(matrix[i : i + 1], f"p.{i}", shard=([2, 64], [i, 0])) for i in (0, 1)]
    head = wire.composite("partition", halves, "float32", [2, 64], name="p")
    write_folder("all", {"x.hry": wire.container([head]), "x.hry.safetensors": None})
    np.save("all/y.npy", matrix)
    assert "x.hry is now x.hry.safetensors.safetensors" in pack("all", "--dtype", "float16")
    view = mount("out") / ".views/safetensors"
    for path, name in ("x.hry.safetensors.safetensors", "p"), ("y.npy.safetensors", "y"):
        assert list(view_of(view / path)) == [name]
        assert_same(view_of(view / path)[name], matrix.astype(np.float16))


def test_a_fault_in_computed_values_names_its_tensor_once():
    """The last element of this unnamed Morton tensor lies past its buffer."""
    holed = wire.Tensor("float32", [2, 8], [bytes(64)], "morton", wire.numbers("I", [1, 3]))
    Path("in").write_bytes(wire.stream([holed]))
    said = refusal(HURRAY, "pack", "in", "--stream", "--dtype", "float16", "-o", "out")
    assert said.count("item 000000: ") == 1 and "outside its buffer" in said
