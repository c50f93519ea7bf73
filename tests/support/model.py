"""Seeded random tensors that know their own values, worked out one element at a time."""

import math
import struct

import numpy as np

from tests.support.wire import NO_BUFFER, TYPES, Tensor, composite, numbers, pack

DENSE = ["row_major", "column_major", "strided", "tiled", "morton", "hilbert"]
SPARSE = ["coo", "csr", "csc", "csf"]
LAYOUTS = [*DENSE, *SPARSE, "block_paged"]
SMALL_INTEGERS = ["int8", "uint8", "int4", "uint4", "int2", "uint2"]
SCHEMES = {
    "per_tensor_affine": [*SMALL_INTEGERS, "int16", "uint16", "int32", "uint32"],
    "per_channel_affine": [*SMALL_INTEGERS, "int16", "uint16", "int32", "uint32"],
    "per_block_affine": SMALL_INTEGERS,
    "nf4": ["uint4"],
    "mxfp": [
        "float8_e4m3",
        "float8_e5m2",
        "float4_e2m1",
        "float6_e2m3",
        "float6_e3m2",
        "int8",
        "int4",
    ],
}
NF4 = np.array(
    [
        "-1.0",
        "-0.6961928009986877",
        "-0.5250730514526367",
        "-0.39491748809814453",
        "-0.28444138169288635",
        "-0.18477343022823334",
        "-0.09105003625154495",
        "0.0",
        "0.07958029955625534",
        "0.16093020141124725",
        "0.24611230194568634",
        "0.33791524171829224",
        "0.44070982933044434",
        "0.5626170039176941",
        "0.7229568362236023",
        "1.0",
    ],
    np.float32,
)


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def random_elements(rng, dtype, shape):
    """Any bit patterns at all, NaNs and subnormals among them."""
    _, bits, numpy_type = TYPES[dtype]
    size = math.prod(shape) * np.dtype(numpy_type).itemsize
    return rng.integers(0, 2 ** min(bits, 8), size, np.uint8).view(numpy_type).reshape(shape)


def strides_of(order, shape):
    if order == "column_major":
        return [math.prod(shape[:axis]) for axis in range(len(shape))]
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def dot(index, strides):
    return sum(int(i) * int(stride) for i, stride in zip(index, strides, strict=True))


def tiling(rng, shape, depth=0):
    """The fields of a tiled layout, its address function, and the elements it takes."""
    tile = [pick(rng, [d for d in range(1, 5) if not depth or n % d == 0]) for n in shape]
    grid = [-(-n // t) for n, t in zip(shape, tile, strict=True)]
    outer, inner = int(rng.integers(1, 4)), int(rng.integers(1, 5 if depth < 2 else 4))
    orders = {1: "row_major", 2: "column_major", 3: "column_major"}
    outer_strides = strides_of(orders[outer], grid)
    fields = numbers("Q", tile) + struct.pack("<BB2x", outer, inner)
    fields += numbers("q", outer_strides if outer == 3 else [])
    if inner == 4:
        more, within, _ = tiling(rng, tile, depth + 1)
    else:
        strides = strides_of(orders[inner], tile)
        more, within = numbers("q", strides if inner == 3 else []), lambda i: dot(i, strides)

    def address(index):
        number, rest = np.divmod(index, tile)
        return dot(number, outer_strides) * math.prod(tile) + within(rest)

    return fields + more, address, math.prod(grid) * math.prod(tile)


def morton(index):
    return sum((i >> b & 1) << b * len(index) + d for d, i in enumerate(index) for b in range(16))


def hilbert_walk(rank, order):
    """The index at each step of the curve, by the specification's inverse mapping."""
    for step in range(2 ** (rank * order)):
        x = [
            sum((step >> b * rank + rank - 1 - d & 1) << b for b in range(order))
            for d in range(rank)
        ]
        x = [x[0] ^ x[-1] >> 1] + [x[d] ^ x[d - 1] for d in range(1, rank)]
        for bit in range(1, order):
            low = (1 << bit) - 1
            for d in reversed(range(rank)):
                change = low if x[d] >> bit & 1 else (x[0] ^ x[d]) & low
                x[d] ^= 0 if x[d] >> bit & 1 else change
                x[0] ^= change
        yield tuple(x)


def addressing(rng, layout, shape):
    if layout == "tiled":
        return tiling(rng, shape)
    if layout == "morton":
        bits = max(1, (max(shape) - 1).bit_length())
        return numbers("I", [bits] * len(shape)), morton, 2 ** (bits * len(shape))
    if layout == "hilbert":
        order = shape[0].bit_length() - 1
        steps = {index: step for step, index in enumerate(hilbert_walk(len(shape), order))}
        return struct.pack("<II", order, len(shape)), steps.get, len(steps)
    if layout == "strided":
        strides = [int(stride) for stride in rng.integers(-9, 10, len(shape))]
        return numbers("q", strides), lambda index: dot(index, strides), 0
    return b"", lambda index: dot(index, strides_of(layout, shape)), math.prod(shape)


def dense_tensor(rng, dtype, shape, layout):
    fields, address, count = addressing(rng, layout, shape)
    places = np.array([address(index) for index in np.ndindex(*shape)], int).reshape(shape)
    origin = -(places.min(initial=0) // 8) * 8 + (8 if rng.random() < 0.2 else 0)
    storage = random_elements(rng, dtype, [origin + max(count, places.max(initial=-1) + 1)])
    values = storage[(origin + places).reshape(-1)].reshape(shape)
    byte_offset = int(origin) * TYPES[dtype][1] // 8
    return Tensor(dtype, shape, [pack(dtype, storage)], layout, fields, byte_offset, values=values)


def fibers(entries, rank):
    parents = [()]
    for level in range(rank):
        nodes = sorted({entry[: level + 1] for entry in entries})
        yield np.cumsum([0] + [sum(n[:-1] == parent for n in nodes) for parent in parents])
        yield [node[-1] for node in nodes]
        parents = nodes


def sparse_tensor(rng, dtype, shape, layout):
    stored = rng.random(shape) < pick(rng, [0, 0.2, 0.7])
    order = {"csc": [1, 0], "csf": list(rng.permutation(len(shape)))}.get(layout, range(len(shape)))
    entries = [tuple(map(int, index)) for index in np.argwhere(stored.transpose(order))]
    fields = struct.pack("<Q", len(entries))
    if layout == "coo":
        is_sorted = rng.random() < 0.5
        entries = entries if is_sorted else [entries[i] for i in rng.permutation(len(entries))]
        fields += struct.pack("<?7x", is_sorted)
        arrays, roles = [[i for entry in entries for i in entry]], ["indices"]
    elif layout == "csf":
        fields += numbers("I", order) + bytes(8)
        arrays = list(fibers(entries, len(shape)))
        roles = [f"{kind}{level}" for level in range(len(shape)) for kind in ("pos", "crd")]
    else:
        fields += bytes(8)
        arrays = [[entry[1] for entry in entries], [0, *np.cumsum(stored.sum(order[1]))]]
        roles = ["col_indices", "row_ptr"] if layout == "csr" else ["row_indices", "col_ptr"]
    elements = random_elements(rng, dtype, [len(entries)])
    values = np.zeros(shape, elements.dtype)
    values.reshape(-1).view(np.uint8)[:] = 0
    for position, entry in enumerate(entries):
        values.transpose(order)[(*entry, ...)] = elements[position, ...]
    buffers = [pack(dtype, elements), *(numbers("Q", array) for array in arrays)]
    return Tensor(
        dtype, shape, buffers, layout, fields, roles=["bin", *roles], values=values, stored=stored
    )


def paged_tensor(rng, dtype, shape, page_size=4):
    """Also gives each token's slot in the pool. Only a lone sequence loses its padding."""
    lengths = pick(rng, [[shape[0]], [shape[0] // 2, 0, shape[0] - shape[0] // 2]])
    pointers = np.cumsum([0] + [-(-length // page_size) for length in lengths])
    table, wide = rng.integers(0, 5, pointers[-1]), int(rng.integers(2))
    pool = random_elements(rng, dtype, [5 * page_size, *shape[1:]])
    slots = [page * page_size + slot for page in table for slot in range(page_size)]
    slots = slots[: shape[0]] if len(lengths) == 1 else slots
    fields = struct.pack("<IQIIBIB6x", page_size, 5, 0, len(lengths), 0, 3, wide)
    buffers = [pack(dtype, pool), numbers("IQ"[wide], table), numbers("IQ"[wide], pointers)]
    roles = ["bin", "block_table", "seq_ptr"]
    return Tensor(
        dtype, shape, buffers, "block_paged", fields, roles=roles, values=pool[slots]
    ), slots


def fits(layout, shape):
    if layout == "hilbert":
        return len(shape) >= 2 and len(set(shape)) == 1 and shape[0] in (2, 4, 8, 16)
    ranks = {"csr": [2], "csc": [2], "csf": [3, 4], "block_paged": [3], "row_major": range(5)}
    return len(shape) in ranks.get(layout, range(1, 5))


def random_shape(rng, layout):
    if layout == "hilbert":
        return pick(rng, [[2, 2], [8, 8], [4, 4, 4]])
    while True:
        shape = [int(n) for n in rng.integers(1, 8, rng.integers(0, 4))]
        if fits(layout, shape):
            return shape


def plain_tensor(rng, dtype, layout, shape=None):
    shape = random_shape(rng, layout) if shape is None else shape
    if layout == "block_paged":
        return paged_tensor(rng, dtype, shape)[0]
    return (sparse_tensor if layout in SPARSE else dense_tensor)(rng, dtype, shape, layout)


def parameter_slots(shape, axis, block):
    """Which parameter each element has, and how many there are."""
    slots = np.zeros(shape, int)
    others = shape[:axis] + shape[axis + 1 :]
    blocks = -(-shape[axis] // block) if block else 0
    for index in np.ndindex(*shape):
        outer = dot(index[:axis] + index[axis + 1 :], strides_of("row_major", others))
        slots[index] = outer * blocks + index[axis] // block if block else index[axis]
    return slots, math.prod(others) * blocks if block else shape[axis]


def add_parameters(rng, tensor, scheme, axis, block, count):
    """Adds the section and its buffers, and gives the scales and zero points."""
    first, tag = len(tensor.buffers), list(SCHEMES).index(scheme) + 1
    affine = scheme.endswith("affine")
    scale_type = pick(rng, ["float16", "bfloat16", "float32"]) if block and affine else "float32"
    scales = rng.uniform(0.01, 2, count).astype(TYPES[scale_type][2])
    if scheme == "mxfp":
        scales = rng.integers(120, 135, count, np.uint8).view(TYPES["float8_e8m0"][2])
    zero_buffer = pick(rng, [NO_BUFFER, first, first + 1]) if affine else NO_BUFFER
    zeros = rng.integers(0, 2, count, np.int32) * (zero_buffer != NO_BUFFER)
    tensor.buffers.append(scales.tobytes() + (zeros.tobytes() if zero_buffer == first else b""))
    tensor.roles.append("scales")
    if zero_buffer == first + 1:
        tensor.buffers.append(zeros.tobytes())
        tensor.roles.append("zero_points")
    tensor.quantization = struct.pack("<BBHI", tag, 1, affine and zero_buffer == NO_BUFFER, axis)
    tensor.quantization += numbers("I", [block, first] if block else [first])
    if affine:
        tensor.quantization += struct.pack("<IB3x", zero_buffer, TYPES[scale_type][0])
    return scales.astype(np.float32), zeros


def quantized_tensor(rng, scheme, layout, shape=None):
    dtype = pick(rng, SCHEMES[scheme])
    block = {"per_block_affine": pick(rng, [2, 4]), "nf4": 8, "mxfp": 16}.get(scheme, 0)
    if shape is None:
        shape = random_shape(rng, layout)
        shape = shape or [3]
        axis = int(rng.integers(layout == "block_paged", len(shape)))
        if block and layout == "hilbert":
            shape, axis = [16, 16], axis % 2
        elif block:
            shape[axis] = block * int(rng.integers(1, 3))
    else:
        axis, block = 0, 0
    if layout == "block_paged" and block:
        tensor, tokens = paged_tensor(rng, dtype, shape, block)
        axis, slots, count = 0, np.reshape(tokens, [-1, 1, 1]), 5 * block
    else:
        tensor = plain_tensor(rng, dtype, layout, shape)
        slots, count = parameter_slots(list(tensor.values.shape), axis, block)

    if scheme == "per_tensor_affine":
        scale, zero = np.float32(rng.uniform(0.01, 2)), int(rng.integers(2))
        tensor.quantization = struct.pack("<BBHfi4x", 1, 1, 0, scale, zero)
    else:
        scales, zeros = add_parameters(rng, tensor, scheme, axis, block, count)
        scale, zero = scales[slots], zeros[slots]
    if scheme == "nf4":
        codes = NF4[tensor.values.astype(int)]
    else:
        codes = tensor.values if "float" in dtype else tensor.values.astype(np.int64) - zero
    tensor.values = scale * codes.astype(np.float32)
    if tensor.stored is not None:
        tensor.values[~tensor.stored] = 0
    return tensor


def random_member(rng, dtype, shape, depth):
    layout = pick(rng, [name for name in [*DENSE, "coo", "csr", "csc"] if fits(name, shape)])
    if depth < 2 and rng.random() < 0.2:
        return random_merged(rng, dtype, shape, depth + 1)
    if dtype in ("float16", "bfloat16", "float32", "float64") and rng.random() < 0.3:
        return quantized_tensor(rng, pick(rng, list(SCHEMES)[:2]), layout, shape)
    return plain_tensor(rng, dtype, layout, shape)


def cut_box(rng, start, shape, cuts):
    axis = int(rng.integers(len(shape)))
    if not cuts or shape[axis] < 2:
        return [(start, shape)]
    step = np.eye(len(shape), dtype=int)[axis] * rng.integers(1, shape[axis])
    first = np.where(step, step, shape).tolist()
    rest = (start + step).tolist(), (shape - step).tolist()
    return cut_box(rng, start, first, cuts - 1) + cut_box(rng, *rest, cuts - 1)


def random_merged(rng, dtype, shape, depth=0):
    """A partition or an overlay."""
    combine = int(rng.integers(3))  # None, replace or add.
    boxes = cut_box(rng, [0] * len(shape), shape, 2)
    boxes = [boxes[i] for i in rng.permutation(len(boxes))]
    if combine:
        boxes = [
            ([0] * len(shape), shape),
            *boxes[:2],
            *cut_box(rng, [0] * len(shape), shape, 1)[:1],
        ]
    values, members = np.zeros(shape, TYPES[dtype][2]), []
    for position, (start, extent) in enumerate(boxes):
        member = random_member(rng, dtype, extent, depth)
        member.shard = shape, start
        member.role = int(position == 0) if combine else None
        members.append(member)
        box = values[tuple(slice(s, s + n) for s, n in zip(start, extent, strict=True))]
        with np.errstate(all="ignore"):
            new = member.values.astype(values.dtype)
            new = box + new if combine == 2 and position else new
        correcting = combine and position and member.stored is not None
        np.copyto(box, new, where=member.stored if correcting else True)
    rule = "overlay" if combine else "partition"
    return composite(rule, members, dtype, shape, combine, values=values)


def random_item(rng, depth=0):
    kind, layout = rng.random(), pick(rng, LAYOUTS)
    if kind < 0.1 and depth < 3:
        return composite("group", [random_item(rng, depth + 1) for _ in range(rng.integers(1, 4))])
    if kind < 0.3:
        dtypes = [
            "float32",
            "float16",
            "bfloat16",
            "float64",
            "int8",
            "uint32",
            "int4",
            "bool",
            "complex64",
        ]
        return random_merged(rng, pick(rng, dtypes), random_shape(rng, "coo"))
    if kind < 0.6:
        return quantized_tensor(
            rng, pick(rng, list(SCHEMES)[: 3 if layout == "block_paged" else 5]), layout
        )
    return plain_tensor(rng, pick(rng, list(TYPES)), layout)


def named(items):
    for number, tensor in enumerate(tensor for item in items for tensor in item.walk()):
        tensor.name = f"t{number}"
    return items
