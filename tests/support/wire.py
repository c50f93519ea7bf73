"""An encoder written from the specification, which shares nothing with the C code."""

import json
import struct
from dataclasses import dataclass, field

import ml_dtypes
import numpy as np

# name: tag, bits, and the NumPy type that holds one element
TYPES = {
    "float16": (0x01, 16, np.float16),
    "bfloat16": (0x02, 16, ml_dtypes.bfloat16),
    "float32": (0x03, 32, np.float32),
    "float64": (0x04, 64, np.float64),
    "int8": (0x10, 8, np.int8),
    "uint8": (0x11, 8, np.uint8),
    "int16": (0x12, 16, np.int16),
    "uint16": (0x13, 16, np.uint16),
    "int32": (0x14, 32, np.int32),
    "uint32": (0x15, 32, np.uint32),
    "int64": (0x16, 64, np.int64),
    "uint64": (0x17, 64, np.uint64),
    "bool": (0x20, 1, np.bool_),
    "float8_e4m3": (0x40, 8, ml_dtypes.float8_e4m3fn),
    "float8_e5m2": (0x41, 8, ml_dtypes.float8_e5m2),
    "float8_e8m0": (0x42, 8, ml_dtypes.float8_e8m0fnu),
    "float4_e2m1": (0x43, 4, ml_dtypes.float4_e2m1fn),
    "float6_e2m3": (0x44, 6, ml_dtypes.float6_e2m3fn),
    "float6_e3m2": (0x45, 6, ml_dtypes.float6_e3m2fn),
    "int4": (0x48, 4, ml_dtypes.int4),
    "uint4": (0x49, 4, ml_dtypes.uint4),
    "int2": (0x4A, 2, ml_dtypes.int2),
    "uint2": (0x4B, 2, ml_dtypes.uint2),
    "complex64": (0x50, 64, np.complex64),
    "complex128": (0x51, 128, np.complex128),
}
LAYOUT_NAMES = "row_major column_major strided tiled morton coo csr csc csf block_paged composite"
LAYOUTS = {name: tag for tag, name in enumerate(LAYOUT_NAMES.split(), 1)} | {"hilbert": 0x40}
RULES = {"partition": 1, "overlay": 2, "group": 3}
NO_BUFFER = 0xFFFFFFFF


def numbers(code, values):
    return struct.pack(f"<{len(values)}{code}", *values)


def pack(dtype, elements):
    """Elements as a buffer holds them: sub-byte ones from the lowest bit up."""
    bits = TYPES[dtype][1]
    if bits >= 8:
        return elements.tobytes()
    codes = np.ascontiguousarray(elements).reshape(-1, 1).view(np.uint8)
    data = np.packbits(np.unpackbits(codes, 1, bits, "little"), bitorder="little").tobytes()
    return data + bytes(-len(data) % 3 if bits == 6 else 0)


@dataclass
class Tensor:
    dtype: str | int  # A name, or any tag.
    shape: list
    buffers: list = field(default_factory=list)  # bytes, or the size of a hole
    layout: str | int = "row_major"
    fields: bytes = b""
    byte_offset: int = 0
    quantization: bytes | None = None
    shard: tuple | None = None
    statistics: bytes | None = None
    extension: bytes | None = None
    role: int | None = None
    handle: bytes = struct.pack("<I4x", 64)
    minor: int = 0
    trailing: bytes = b""
    members: list = field(default_factory=list)
    name: str | None = None
    # What a reader should make of it:
    roles: list = field(default_factory=lambda: ["bin"])
    values: np.ndarray | None = None
    stored: np.ndarray | None = None  # Of a sparse tensor: where it has entries.

    def sections(self):
        if self.quantization is not None:
            yield 1, struct.pack("<I", len(self.quantization)) + self.quantization
        if self.shard is not None:
            yield 2, numbers("Q", [*self.shard[0], *self.shard[1]])
        if self.statistics is not None:
            yield 8, self.statistics
        if self.extension is not None:
            yield 4, self.extension
        if self.role is not None:
            yield 16, struct.pack("<B15x", self.role)

    def descriptor(self):
        tags = TYPES.get(self.dtype, [self.dtype])[0], LAYOUTS.get(self.layout, self.layout)
        flags = sum(flag for flag, _ in self.sections())
        body = struct.pack("<IBBI", flags, *tags, len(self.shape))
        body += numbers("Q", [*self.shape, self.byte_offset]) + self.fields
        body += bytes([len(self.buffers)])
        for buffer in self.buffers:
            body += struct.pack("<Q", size_of(buffer)) + self.handle
        body += b"".join(section for _, section in self.sections()) + self.trailing
        return b"HRRY" + struct.pack("<BBI", 1, self.minor, 10 + len(body)) + body

    def walk(self):
        yield self
        for member in self.members:
            yield from member.walk()


def size_of(buffer):
    return buffer if isinstance(buffer, int) else len(buffer)


def dense(array, name=None, **more):
    dtype = next(name for name, row in TYPES.items() if row[2] == array.dtype)
    return Tensor(dtype, list(array.shape), [pack(dtype, array)], name=name, values=array, **more)


def composite(rule, members, dtype="uint8", shape=(0,), combine=0, count=None, **more):
    fields = struct.pack("<BB2xI", RULES[rule], combine, len(members) if count is None else count)
    return Tensor(dtype, list(shape), [], "composite", fields, members=members, roles=[], **more)


def stream_pieces(items):
    for item in items:
        for tensor in item.walk():
            yield tensor.descriptor()
            yield from tensor.buffers


CRC_TABLE = list(range(256))
for _ in range(8):
    CRC_TABLE = [entry >> 1 ^ 0x82F63B78 * (entry & 1) for entry in CRC_TABLE]


def crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc = crc >> 8 ^ CRC_TABLE[(crc ^ byte) & 255]
    return crc ^ 0xFFFFFFFF


def counted(code, data):
    data = data.encode() if isinstance(data, str) else data
    return struct.pack("<" + code, len(data)) + data


def kv_value(value):
    if isinstance(value, list):
        tag = kv_value(value[0])[:1]
        return (
            b"\7" + tag + struct.pack("<I", len(value)) + b"".join(kv_value(v)[1:] for v in value)
        )
    if isinstance(value, str | bytes):
        return (b"\1" if isinstance(value, str) else b"\6") + counted("I", value)
    if isinstance(value, bool | float):
        return (
            struct.pack("<B?", 5, value)
            if isinstance(value, bool)
            else struct.pack("<Bd", 4, value)
        )
    return struct.pack("<Bq", 2, value) if value < 2**63 else struct.pack("<BQ", 3, value)


def container_pieces(items, kv=None, alignment=4096, sort=False, crc=True):
    """Padded as the reference does it: only to 8 bytes after a tensor's last buffer."""
    yield b"HRRYFILE" + struct.pack(
        "<BB2xIIQQ28x", 1, 0, 4 * crc + 2 * sort, alignment, 64, 2**64 - 1
    )
    at, entries = 64, []
    for tensor in (tensor for item in items for tensor in item.walk()):
        descriptor, start, data = tensor.descriptor(), at, None
        yield descriptor
        at += len(descriptor)
        for buffer in tensor.buffers:
            yield from (-at % alignment, buffer)
            at += -at % alignment
            data = data or at
            at += size_of(buffer)
        place = struct.pack("<QIQQI", start, len(descriptor), data or at, at - (data or at), 0)
        entries.append(counted("H", tensor.name) + place)
        yield -at % 8
        at += -at % 8
    section = b"".join(counted("H", key) + kv_value(value) for key, value in (kv or {}).items())
    section = struct.pack("<I", len(kv)) + section if kv else b""
    if sort:
        entries.sort(key=lambda entry: entry[2:-32])
    index = struct.pack("<Q", len(entries)) + b"".join(entries)
    yield from (section, -len(section) % 8, index)
    places = at + len(section) + -len(section) % 8, len(index), at if kv else 0, len(section)
    yield struct.pack("<QQQII4x", *places, crc32c(index) if crc else 0) + b"HRRY"


def stream(items):
    return b"".join(map(bytes, stream_pieces(items)))


def container(items, *arguments, **keywords):
    return b"".join(map(bytes, container_pieces(items, *arguments, **keywords)))


def write_sparse(path, pieces):
    """Writes pieces of a stream or container, leaving large holes unwritten."""
    with open(path, "wb") as file:
        for piece in pieces:
            if isinstance(piece, int) and piece > 1 << 16:
                file.seek(piece, 1)
            else:
                file.write(bytes(piece))
        file.truncate()
    return path


def safetensors(entries, metadata=None):
    header, data = {"__metadata__": metadata} if metadata else {}, b""
    for name, dtype, shape, content in entries:
        offsets = [len(data), len(data) + len(content)]
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": offsets}
        data += content
    return counted("Q", json.dumps(header)) + data
