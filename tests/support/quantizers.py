"""`pack --quantize` in NumPy, written from docs/transforms.md."""

import ml_dtypes
import numpy as np

from tests.support.model import NF4

# The type of the codes, and the sizes that a block may have.
SCHEMES = {
    "int8": ("int8", [64, 32, 16, 8, 4, 2]),
    "int4": ("int4", [64, 32, 16, 8, 4, 2]),
    "nf4": ("uint4", [64, 32, 16, 8]),
    "mxfp4": ("float4_e2m1", [32, 16]),
}
TINY = np.finfo(np.float32).tiny


def place_blocks(scheme, shape):
    """The axis and the block size, or None."""

    def block_for(length):
        sizes = [size for size in SCHEMES[scheme][1] if size <= length]
        if scheme == "mxfp4":
            return next((size for size in sizes if length % size == 0), None)
        bits = 8 if scheme == "int8" else 4
        return min(sizes, key=lambda size: -(-length // size) * (size * bits + 32), default=None)

    axes = [axis for axis in reversed(range(len(shape))) if block_for(shape[axis])]
    axis = max(axes, key=lambda axis: min(shape[axis], 32), default=None)
    return None if axis is None else (axis, block_for(shape[axis]))


def quantize_blocks(scheme, blocks):
    """From float32 with a block in each row: the codes, the scales, and the values they give."""
    largest = np.abs(blocks).max(1, keepdims=True)
    if scheme == "nf4":
        ratios = blocks / np.where(largest == 0, 1, largest)
        codes = np.searchsorted((NF4[:-1] + NF4[1:]) / 2, ratios).astype(np.uint8)
        return codes, largest, NF4[codes] * largest
    if scheme == "mxfp4":
        exponents = np.maximum(np.frexp(np.maximum(largest, TINY))[1] - 3, -126)
        scales = np.ldexp(np.float32(1), exponents)
        codes = np.clip(blocks / scales, -6, 6).astype(ml_dtypes.float4_e2m1fn)
        return codes, (exponents + 127).astype(np.uint8), codes.astype(np.float32) * scales
    top = np.float32(127 if scheme == "int8" else 7)
    scales = np.maximum(largest / top, TINY)
    with np.errstate(over="ignore"):
        scales = np.where(np.isinf(scales * top), np.nextafter(scales, 0), scales)
    codes = np.rint(blocks / scales).astype(np.int8)
    return codes, scales, codes * scales


def quantize(scheme, array):
    """The same for a tensor, or None if it is left as it is."""
    if not array.size or not (place := place_blocks(scheme, array.shape)):
        return None
    axis, block = place
    lines = np.moveaxis(array.astype(np.float32), axis, -1)
    padded = np.pad(lines, [(0, 0)] * (array.ndim - 1) + [(0, -array.shape[axis] % block)])
    codes, scales, values = quantize_blocks(scheme, padded.reshape(-1, block))
    values = values.reshape(padded.shape)[..., : array.shape[axis]]
    return codes, scales, np.moveaxis(values, -1, axis)
