"""The record of checksums, written from docs/integrity.md."""

import ctypes
import struct

from tests.support import wire

KEY = "hurrayfs:checksums"
BLOCK = 1 << 16

XXH3 = ctypes.CDLL("libxxhash.so.0").XXH3_64bits_withSeed
XXH3.argtypes = ctypes.c_char_p, ctypes.c_size_t, ctypes.c_uint64
XXH3.restype = ctypes.c_uint64


def xxh3(data, seed=0):
    return XXH3(bytes(data), len(data), seed)


def short(data):
    return struct.pack("<I", xxh3(data) % 2**32)


def of_blocks(tensor, bits=16):
    return b"".join(
        short(buffer[start : start + 2**bits])
        for buffer in tensor.buffers
        for start in range(0, len(buffer), 2**bits)
    )


def record(items, header=b"", before=b"", trailer=bytes(32), bits=16):
    """`before` is the KV section up to the record."""
    body = bytes([1, bits]) + trailer[:32] + struct.pack("<Q", xxh3(before, xxh3(header)))
    for tensor in (tensor for item in items for tensor in item.walk()):
        blocks = of_blocks(tensor, bits)
        body += short(tensor.descriptor()) + struct.pack("<I", len(blocks) // 4) + blocks
    return body + struct.pack("<Q", xxh3(body))


def container(items, bits):
    """The record's size decides the trailer, and its content does not."""
    draft = record(items, bits=bits)
    file = wire.container(items, {KEY: draft})
    start = struct.unpack_from("<Q", file, len(file) - 24)[0]
    before = file[start : file.rindex(draft)]
    return file.replace(draft, record(items, file[:64], before, file[-40:], bits))
