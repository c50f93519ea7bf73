"""The published reference implementation reads what we write, and we read what it writes."""

import struct
from unittest import mock

import hurray as reference
import numpy as np
import pytest

from tests.support import model, wire
from tests.support.folders import MODEL, PLAIN, write_folder
from tests.support.harness import check_tree, check_values, hurray, run

SCALE_TYPES = {1: reference.float16, 2: reference.bfloat16, 3: reference.float32}


def tiled_layout(fields, rank):
    shape = list(struct.unpack_from(f"<{rank}Q", fields))
    outer, inner, rest = fields[8 * rank], fields[8 * rank + 1], fields[8 * rank + 4 :]
    more = {}
    for name, order in ("outer_strides", outer), ("inner_strides", inner):
        if order == 3:
            more[name], rest = list(struct.unpack_from(f"<{rank}q", rest)), rest[8 * rank :]
    if inner == 4:
        more["inner_tiled"] = tiled_layout(rest, rank)
    names = [None, "row_major", "col_major", "strided", "tiled"]
    return reference.TiledLayout(shape, names[outer], names[inner], **more)


def layout_of(tensor):
    rank = len(tensor.shape)

    def take(codes, at=0):
        return list(struct.unpack_from("<" + codes, tensor.fields, at))

    return {
        "row_major": reference.RowMajorLayout,
        "column_major": reference.ColMajorLayout,
        "strided": lambda: reference.StridedLayout(take(f"{rank}q")),
        "tiled": lambda: tiled_layout(tensor.fields, rank),
        "morton": lambda: reference.MortonLayout(take(f"{rank}I")),
        "hilbert": lambda: reference.HilbertLayout(*take("II")),
        "coo": lambda: reference.CooLayout(*take("Q?")),
        "csr": lambda: reference.CsrLayout(*take("Q")),
        "csc": lambda: reference.CscLayout(*take("Q")),
        "csf": lambda: reference.CsfLayout(*take("Q"), take(f"{rank}I", 8)),
        "block_paged": lambda: reference.BlockPagedLayout(
            *take("IQII"), "key", 3, ["uint32", "uint64"][tensor.fields[25]]
        ),
    }[tensor.layout]()


def scheme_of(section):
    if section[0] == 1:
        return reference.PerTensorAffine(*struct.unpack_from("<fi", section, 4))
    numbers = struct.unpack(f"<{len(section) // 4 - 1}I", section[4:])
    if section[0] >= 4:
        return [reference.NF4, reference.MXFP][section[0] - 4](*numbers)
    kind = [reference.PerChannelAffine, reference.PerBlockAffine][section[0] - 2]
    scale_type = [SCALE_TYPES[numbers[-1]]] if section[0] == 3 else []
    if section[2]:
        return kind.symmetric(*numbers[:-2], *scale_type)
    return kind.asymmetric(*numbers[:-1], *scale_type)


def to_reference(item):
    dtype = reference.Dtype.from_name(item.dtype)
    if item.layout == "composite":
        rule, combine = (
            list(wire.RULES)[item.fields[0] - 1],
            [None, "replace", "add"][item.fields[1]],
        )
        members = [to_reference(member) for member in item.members]
        return reference.Composite(
            rule, shape=item.shape, dtype=dtype, members=members, combine_op=combine
        )
    return reference.Tensor(
        item.buffers[0],
        dtype,
        item.shape,
        aux_buffers=item.buffers[1:] or None,
        layout=layout_of(item),
        quantization=item.quantization and scheme_of(item.quantization),
        shard=item.shard and reference.Shard(*item.shard),
    )


def expressible(item):
    """Its Python API has no byte_offset or shard of a head, and wants full buffers."""
    for tensor in item.walk():
        if tensor.byte_offset or (tensor.members and tensor.shard):
            return False
    try:
        to_reference(item)
    except (reference.BufferError, reference.InvalidDescriptorError):
        return False
    return True


@pytest.fixture(scope="module")
def common():
    rng = np.random.default_rng(11)
    items = [item for item in (model.random_item(rng) for _ in range(600)) if expressible(item)]
    tensors = [tensor for item in items for tensor in item.walk()]
    assert {t.layout for t in tensors} == set(wire.LAYOUTS)
    assert {t.dtype for t in tensors} == set(wire.TYPES)
    assert {t.quantization[0] for t in tensors if t.quantization} == {1, 2, 3, 4, 5}
    assert {t.fields[:2] for t in tensors if t.members} == {b"\1\0", b"\2\1", b"\2\2", b"\3\0"}
    return items


def as_stream(objects):
    writer = reference.StreamWriter()
    for item in objects:
        writer.write(item)
    writer.finish()
    return writer.getvalue()


def test_we_read_its_stream(common, mount, save):
    mounted = mount(save(as_stream(map(to_reference, common))), "verify")
    check_tree(mounted.path, common)
    check_values(mounted / ".views/npy", common)


def test_we_read_its_container(common, mount):
    objects = {f"t{i}": to_reference(item) for i, item in enumerate(common)}
    reference.save("theirs", objects, kv={"n": 1, "s": ["a"]})
    assert mount("theirs").json(".hurray/source.json")["kv"] == {"n": 1, "s": ["a"]}
    assert hurray("pack", "theirs", "--stream", "-o", "-") == as_stream(objects.values())


def test_it_reads_what_we_encode_from_sidecars(common, mount, save):
    run("cp", "-r", "--no-preserve=mode", mount(save(wire.stream(common))).path, "tree")
    wanted = hurray("pack", "tree", "--stream", "-o", "-")
    assert as_stream(reference.StreamReader(wanted)) == wanted
    hurray("pack", "tree", "-o", "ours")
    loaded = reference.load("ours")
    assert as_stream(loaded[f"{i:06d}"] for i in range(len(common))) == wanted


def test_it_reads_a_grouped_model_and_its_metadata(save):
    entries = [("a.x", "F32", [1], b"1234"), ("a.y", "BOOL", [3], b"\1\0\1"), ("e", "I8", [0], b"")]
    hurray("pack", save(wire.safetensors(entries, {"format": "pt"})), "--group", "-o", "ours")
    loaded = reference.load("ours")
    wanted = [wire.Tensor("float32", [1], [b"1234"]), wire.Tensor("bool", [3], [b"\5"])]
    assert as_stream(loaded["a"].members) == wire.stream(wanted)
    assert list(loaded["e"].shape) == [0]
    assert reference.load_kv("ours") == {"format": "pt", "hurrayfs:checksums": mock.ANY}


def test_it_reads_a_packed_folder():
    fnuz = wire.safetensors([("f", "F8_E4M3FNUZ", [2], b"12")])
    files = PLAIN | {f"head/{MODEL}": fnuz, "empty": b""}
    hurray("pack", write_folder("in", files), "-o", "ours")
    loaded = reference.load("ours")
    ours = {f"hurrayfs:{name}" for name in ("headers", "file/config.json", "file/empty")}
    assert set(loaded) == {"a", f"head/{MODEL}/f", *ours}
    assert as_stream([loaded["hurrayfs:file/config.json"]]).endswith(b"{}")
    assert as_stream([loaded[f"head/{MODEL}/f"]]) == hurray(
        "pack", "-", "--stream", "-o", "-", input=fnuz
    )
    assert set(reference.load_kv("ours")) == {"format", "hurrayfs:folder", "hurrayfs:checksums"}
