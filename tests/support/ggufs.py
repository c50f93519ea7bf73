"""GGUF files, as the gguf package writes them."""

import struct

import gguf
import numpy as np

from tests.support import wire

Type = gguf.GGMLQuantizationType
PLAIN = {"F32": "f4", "F16": "f2", "F64": "f8", "I8": "i1", "I16": "i2", "I32": "i4", "I64": "i8"}
DECODED = ["Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "MXFP4"]


def random_blocks(rng, kind, *shape):
    """Any bytes are valid blocks. The last size counts blocks."""
    size = gguf.GGML_QUANT_SIZES[Type[kind]][1]
    return rng.integers(256, size=(*shape[:-1], shape[-1] * size), dtype="u1"), Type[kind]


def values_of(blocks, kind):
    with np.errstate(all="ignore"):
        return gguf.dequantize(blocks, kind)


def write(path, tensors, prepare=None, **how):
    """A tensor is an array, or its bytes and its type."""
    writer = gguf.GGUFWriter(path, "test", **how)
    if prepare:
        prepare(writer)
    for name, tensor in tensors.items():
        data, kind = tensor if isinstance(tensor, tuple) else (tensor, None)
        writer.add_tensor(name, data.copy(), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def by_hand(tensors=(), entries=(), data=b"", version=3):
    """A tensor is a name, sizes, a type and an offset. An entry is a key, a type and its bytes."""
    header = b"GGUF" + struct.pack("<IQQ", version, len(tensors), len(entries))
    for key, kind, value in entries:
        header += wire.counted("Q", key) + struct.pack("<I", kind) + value
    for name, sizes, kind, offset in tensors:
        header += wire.counted("Q", name)
        header += struct.pack(f"<I{len(sizes)}QIQ", len(sizes), *sizes, kind, offset)
    return header + bytes(-len(header) % 32) + data
