"""Values through .views, against a model that works element by element."""

import json
import os
import re
import struct

import numpy as np
import pytest
import safetensors
import safetensors.numpy

from tests.support import model, wire
from tests.support.harness import (
    HURRAY,
    assert_same,
    check_values,
    hurray,
    in_numpy_type,
    read_at,
    refusal,
    run,
)


def safetensors_of(folder):
    content = (folder / "model.safetensors").read_bytes()
    return dict(safetensors.deserialize(content))


@pytest.mark.parametrize("layout", model.LAYOUTS)
def test_every_type_and_scheme_in_a_layout(layout, mount, save):
    rng = np.random.default_rng(7)
    schemes = list(model.SCHEMES)[: 3 if layout == "block_paged" else 5]
    items = [model.plain_tensor(rng, dtype, layout) for dtype in wire.TYPES]
    items += [model.quantized_tensor(rng, scheme, layout) for scheme in schemes for _ in range(6)]
    check_values(mount(save(wire.stream(items)), "view=npy").path, items)


def test_any_range_is_right_by_itself(mount, save):
    """O_DIRECT takes each range to the daemon just as it was asked for."""
    rng = np.random.default_rng(3)
    items = [model.random_item(rng) for _ in range(80)]
    items += [model.random_merged(rng, "float16", [17, 9, 11]) for _ in range(6)]
    items += [
        model.plain_tensor(rng, "int4", layout, [70, 90]) for layout in ("tiled", "morton", "csc")
    ]
    mounted = mount(save(wire.stream(items)), "view=npy", "io=splice")
    check_values(mounted.path, items)
    for path in mounted.path.glob("*.npy"):
        whole, fd = path.read_bytes(), os.open(path, os.O_RDONLY | os.O_DIRECT)
        for start, size in rng.integers(0, len(whole), (12, 2)):
            assert os.pread(fd, size, start) == whole[start : start + size]
        os.close(fd)


def test_large_tensors_cross_every_chunk_border(mount, save):
    rng = np.random.default_rng(5)
    shape = [1100, 1024]
    floats = model.random_elements(rng, "bfloat16", shape)
    codes = model.random_elements(rng, "int4", shape)
    scales = rng.uniform(1, 2, (1100, 16)).astype(np.float32)
    section = struct.pack("<BBHIIIIB3x", 3, 1, 1, 1, 64, 1, wire.NO_BUFFER, 3)
    quantized = wire.Tensor(
        "int4", shape, [wire.pack("int4", codes), scales.tobytes()], quantization=section
    )
    quantized.values = codes.astype(np.float32) * scales.repeat(64, 1)
    halves = [
        wire.dense(floats[:, at : at + 512].copy(), shard=(shape, [0, at])) for at in (512, 0)
    ]
    items = [
        wire.Tensor("bfloat16", shape[::-1], [floats.tobytes()], "column_major", values=floats.T),
        wire.composite("partition", halves, "bfloat16", shape, values=floats),
        quantized,
    ]
    check_values(mount(save(wire.stream(items)), "view=npy").path, items)


def cut(values, boxes):
    """A partition. A box is a start and a shape, and then perhaps boxes within it."""
    members = []
    for start, shape, *inner in boxes:
        part = values[tuple(slice(s, s + n) for s, n in zip(start, shape, strict=True))].copy()
        members.append(cut(part, inner) if inner else wire.dense(part))
        members[-1].shard = values.shape, start
    return wire.composite("partition", members, members[0].dtype, values.shape, values=values)


def grid(shape, tile):
    counts = [-(-n // t) for n, t in zip(shape, tile, strict=True)]
    starts = [np.multiply(index, tile) for index in np.ndindex(*counts)]
    return [(s.tolist(), np.minimum(tile, shape - s).tolist()) for s in starts]


def corrected(rng, dtype, shape, combine, count):
    """Small boxes and large ones, in any layout, many of them on top of each other."""
    base = wire.dense(rng.normal(size=shape).astype(wire.TYPES[dtype][2]), role=1)
    base.shard = shape, [0, 0]
    members, values = [base], base.values.copy()
    for _ in range(count):
        extent = model.pick(rng, [shape, [shape[0], 1], [2, 3]])
        start = [int(rng.integers(n - e + 1)) for n, e in zip(shape, extent, strict=True)]
        layout = model.pick(rng, ["coo", "csr", "csc"] + ["row_major"] * (extent != shape))
        if rng.random() < 0.4:
            member = model.quantized_tensor(rng, "per_channel_affine", layout, extent)
        else:
            member = model.plain_tensor(rng, dtype, layout, extent)
        member.shard, member.role = (shape, start), 0
        members.append(member)
        box = values[start[0] : start[0] + extent[0], start[1] : start[1] + extent[1]]
        with np.errstate(all="ignore"):
            new = member.values.astype(values.dtype)
            new = box + new if combine == 2 else new
        np.copyto(box, new, where=True if member.stored is None else member.stored)
    return wire.composite("overlay", members, dtype, shape, combine, values=values)


def test_many_members_are_merged_right_in_any_range(mount, save):
    rng = np.random.default_rng(11)
    wide, deep = (model.random_elements(rng, "int16", s) for s in ([7, 300], [9, 10, 11]))
    tall = model.random_elements(rng, "uint8", [30_000, 40])  # More than one band.
    items = [
        cut(wide, grid([7, 300], [7, 1])[::-1]),
        cut(wide, [(*box, *grid(box[1], [4, 1])) for box in grid([7, 300], [7, 30])]),
        cut(deep, grid([9, 10, 11], [2, 3, 2])),
        cut(deep, grid([9, 10, 11], [9, 1, 1])),
        cut(tall, grid([30_000, 40], [30_000, 1])),
        corrected(rng, "float16", [9, 12], 2, 40),
        corrected(rng, "float32", [9, 12], 1, 40),
    ]
    mounted = mount(save(wire.stream(items)), "view=npy", "io=splice")
    for position, item in enumerate(items):
        # The first ranges come from the members, and later ones from bands.
        path, values = mounted / f"{position:06d}.npy", item.values.reshape(-1)
        fd, header = os.open(path, os.O_RDONLY | os.O_DIRECT), path.stat().st_size - values.nbytes
        for size in [1, 3, 7, 13] * 6 + [100, 1000, 100_000] * 6:
            start = rng.integers(len(values))
            data = os.pread(fd, size * values.itemsize, header + start * values.itemsize)
            assert_same(np.frombuffer(data, values.dtype), values[start : start + size])
        os.close(fd)
        assert_same(np.load(path), item.values)


def test_a_few_quantized_entries_correct_a_large_tensor(mount, save):
    shape, places = [40, 50], [(0, 7), (21, 0), (39, 49)]
    scales, values = np.arange(1, 41, dtype="f4") / 3, np.ones([40, 50], "f2")
    buffers = [np.int8([3, -5, 7]).tobytes(), np.uint64(places).tobytes(), scales.tobytes()]
    section = struct.pack("<BBHIIIB3x", 2, 1, 1, 0, 2, wire.NO_BUFFER, 3)
    members = [
        wire.dense(values.copy(), role=1),
        wire.Tensor("int8", shape, buffers, "coo", struct.pack("<Q8x", 3), 0, section, role=0),
    ]
    for member in members:
        member.shard = shape, [0, 0]
    for place, code in zip(places, [3, -5, 7], strict=True):
        values[place] += np.float16(scales[place[0]] * np.float32(code))
    overlay = wire.composite("overlay", members, "float16", shape, 2)
    assert_same(np.load(mount(save(wire.stream([overlay])), "view=npy") / "000000.npy"), values)


def test_a_broken_member_fails_only_the_ranges_that_touch_it(mount, save):
    values = np.arange(8 * 64, dtype="i4").reshape(8, 64)
    head = cut(values, grid([8, 64], [4, 1]))
    buffers = [bytes(4), np.uint64([9, 9]).tobytes()]
    head.members[-1] = wire.Tensor("int32", [4, 1], buffers, "coo", struct.pack("<Q8x", 1))
    head.members[-1].shard = [8, 64], [4, 63]
    path = mount(save(wire.stream([head])), "view=npy", "io=splice") / "000000.npy"
    fd, header = os.open(path, os.O_RDONLY | os.O_DIRECT), path.stat().st_size - values.nbytes
    for _ in range(20):  # Enough for a band to be tried.
        assert os.pread(fd, 4 * 319, header) == values.tobytes()[: 4 * 319]
    with pytest.raises(OSError, match="Input/output"):
        os.pread(fd, 4, header + 4 * 319)
    os.close(fd)


def test_listing_the_views_fetches_nothing(mount, web):
    rng = np.random.default_rng(2)
    items = [model.plain_tensor(rng, "int8", layout) for layout in model.LAYOUTS]
    items += [model.paged_tensor(rng, "float16", [10, 2, 3])[0] for _ in range(4)]
    items += [corrected(rng, "float32", [4, 4], 2, 12)]
    content = wire.container(model.named(items), alignment=1 << 17)
    server = web(lambda request: request.serve(content))
    mounted = mount(f"{server.url}/model.hrry")
    requests = len(server.seen)
    for view in "npy", "safetensors":
        assert all(path.stat().st_ino for path in (mounted / ".views" / view).rglob("*"))
    assert len(server.seen) == requests


def test_spare_entries_of_a_block_table_are_pages_of_zeros(mount, save):
    rng = np.random.default_rng(0)
    items = [model.quantized_tensor(rng, "per_block_affine", "block_paged") for _ in range(6)]
    items += [model.plain_tensor(rng, "int16", "block_paged") for _ in range(6)]
    padded = 0
    for item in items:
        page_size, _, _, sequences, _, _, wide = struct.unpack("<IQIIBIB6x", item.fields)
        item.buffers[1] += b"\xff" * (8 if wide else 4)
        if sequences > 1:
            item.values = np.pad(item.values, [(0, page_size), (0, 0), (0, 0)])
            padded += 1
    assert 0 < padded < len(items)
    check_values(mount(save(wire.stream(items)), "view=npy").path, items)


def test_a_padded_last_block_is_recognised_by_its_size(mount, save):
    codes, scales = np.arange(16, dtype=np.int8).reshape(2, 8), np.float32([1, 2, 3, 4])
    section = struct.pack("<BBHIIIIB3x", 3, 1, 1, 1, 4, 1, wire.NO_BUFFER, 3)
    values = (codes * scales.reshape(2, 2).repeat(4, 1))[:, :6]
    items = [
        wire.Tensor(
            "int8",
            [2, 6],
            [stored.tobytes(), scales.tobytes()],
            quantization=section,
            values=values,
        )
        for stored in (codes, codes[:, :6])
    ]
    check_values(mount(save(wire.stream(items)), "view=npy").path, items)


@pytest.mark.parametrize("layout", ["csr", "csc", "coo"])
def test_one_row_of_a_terabyte(layout, mount, save):
    side = 500_000
    line, position = np.arange(side, dtype="u8"), np.arange(side, dtype="u8") * 7 % side
    rows, columns = (position, line) if layout == "csc" else (line, position)
    indices = [np.stack([rows, columns], 1)] if layout == "coo" else [position, np.arange(side + 1)]
    buffers = [array.tobytes() for array in (rows.astype("f4"), *indices)]
    tensor = wire.Tensor("float32", [side, side], buffers, layout, struct.pack("<Q8x", side))
    mounted = mount(save(wire.stream([tensor])))
    row = np.array(np.load(mounted / ".views/npy/000000.npy", mmap_mode="r")[321_000])
    assert row.nonzero()[0] == columns[rows == 321_000] and row.sum() == 321_000


def test_an_index_too_large_for_memory_goes_to_disk(mount, save):
    order = np.random.default_rng(0).permutation(2_200_000).astype("u8")
    fields = struct.pack("<Q8x", len(order))
    tensor = wire.Tensor(
        "uint8", [len(order)], [order.astype("u1").tobytes(), order.tobytes()], "coo", fields
    )
    tensor.values = np.arange(len(order)).astype("u1")
    check_values(mount(save(wire.stream([tensor])), "view=npy").path, [tensor])


def test_a_bad_scale_is_an_error_for_its_range(mount, save):
    scales = np.ones(64, np.float32)
    scales[-1] = np.nan
    section = struct.pack("<BBHIIIB3x", 2, 1, 1, 0, 1, wire.NO_BUFFER, 3)
    tensor = wire.Tensor(
        "int8", [64, 65536], [b"\1" * 64 * 65536, scales.tobytes()], quantization=section
    )
    mounted = mount(save(wire.stream([tensor])))
    path = mounted / ".views/npy/000000.npy"
    assert read_at(path, 4096, 4) == struct.pack("<f", 1)
    with pytest.raises(OSError, match="Input/output"):
        read_at(path, path.stat().st_size - 4, 4)
    assert "scale 63" in mounted.status()["errors"][0]["message"]


def test_a_file_whose_start_cannot_be_read_is_not_taken_for_no_tensors(mount, save, tmp_path):
    section = struct.pack("<BBHIIIB3x", 2, 1, 1, 0, 1, wire.NO_BUFFER, 3)
    bad = wire.Tensor("int8", [1, 4], [bytes(4), struct.pack("<f", np.nan)], quantization=section)
    unreadable = mount(save(wire.stream([bad])), "view=npy") / "000000.npy"
    save(wire.stream([wire.dense(np.arange(3))]), "folder/good.hry")
    (tmp_path / "folder/blob").symlink_to(unreadable)
    listing = run(HURRAY, "ls", "folder", status=1)
    assert b"good.hry" in listing.stdout
    assert re.search(rb"blob: .*Input/output", listing.stderr)
    assert re.search("blob: .*Input/output", refusal(HURRAY, "pack", "folder", "-o", "out.hry"))


def test_what_has_no_values_has_no_view(mount, save):
    items = [
        wire.Tensor(0x46, [1], [bytes(16)]),
        wire.Tensor("int8", [2**64 - 1], [b"dynamic"]),
        wire.Tensor("int8", [2**40, 2**40], [b"x"], "strided", bytes(16)),
        wire.Tensor(0xF0, [1], [b"x"], extension=struct.pack("<IB15x", 8, 1)),
    ]
    mounted = mount(save(wire.stream(items)))
    assert os.listdir(mounted / ".views/npy") == []
    assert safetensors_of(mounted / ".views/safetensors") == {}


def test_the_model_holds_every_logical_tensor_under_its_path(mount, save, items):
    def logical(members, prefix):
        for position, item in enumerate(members):
            if item.values is None:
                yield from logical(item.members, f"{prefix}{position:06d}/")
            elif item.dtype != "complex128":
                yield f"{prefix}{position:06d}", np.asarray(item.values)

    got = safetensors_of(mount(save(wire.stream(items)), "view=safetensors").path)
    wanted = dict(logical(items, ""))
    assert got.keys() == wanted.keys()
    for name, values in wanted.items():
        kind, data = got[name]["dtype"], bytes(got[name]["data"])
        assert got[name]["shape"] == list(values.shape)
        if kind.startswith(("F4", "F6_")):
            assert wire.dense(values).buffers[0].startswith(data)
            continue
        values = values if kind.startswith(("BF", "F8")) else in_numpy_type(values)
        assert_same(np.frombuffer(data, values.dtype).reshape(values.shape), values)


@pytest.mark.parametrize("flags", [[], ["--group"]])
def test_a_model_folder_comes_out_as_it_went_in(flags, mount, save, tmp_path):
    rng = np.random.default_rng(0)
    shapes = {"h.0.w": (512, 512), "h.0.b": (7,), "h.10.w": (1000, 301), "h": (), "h.2.w": (0, 3)}
    tensors = {name: rng.random(shape, np.float32) for name, shape in shapes.items()}
    tensors |= {"mask": rng.random((5, 3)) < 0.5, "odd": np.int8([1, 2, 3]), "ids": np.arange(5)}
    files = {"config.json": b"{}", "pooling/config.json": b"[]", "vocab.txt": b""}
    for name, content in files.items():
        save(content, f"model/{name}")
    safetensors.numpy.save_file(tensors, tmp_path / "model/model.safetensors", {"format": "np"})
    hurray("pack", "model", "-o", "model.hry", *flags)

    mounted = mount("model.hry", "view=safetensors")
    assert sorted(mounted.names()) == ["config.json", "model.safetensors", "pooling", "vocab.txt"]
    assert {name: (mounted / name).read_bytes() for name in files} == files
    with safetensors.safe_open(mounted / "model.safetensors", "numpy") as file:
        assert file.metadata() == {"format": "np"} and sorted(file.keys()) == sorted(tensors)
        for name, values in tensors.items():
            assert_same(file.get_tensor(name), values)
    size = int.from_bytes(read_at(mounted / "model.safetensors", 0, 8), "little")
    header = json.loads(read_at(mounted / "model.safetensors", 8, size))
    assert all(
        (8 + size + header[name]["data_offsets"][0]) % tensors[name].itemsize == 0
        for name in tensors
    )


def test_an_attached_path_cannot_leave_the_view(mount, save):
    bad = ["../up", "/abs", "a/../../up", "a//b", ".", "", "nul\0", "model.safetensors", "ok/under"]
    kv = {f"file:{path}": b"x" for path in ["ok", *bad]}
    mounted = mount(save(wire.container([], kv)), "view=safetensors")
    assert mounted.names() == ["model.safetensors", "ok"] and safetensors_of(mounted.path) == {}
