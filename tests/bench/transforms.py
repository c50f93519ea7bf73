"""The quantizers of pack, against the same work in NumPy."""

import os
from functools import partial
from pathlib import Path

import numpy as np

from tests.bench.rig import GIB, timed, work_on
from tests.support import quantizers
from tests.support.harness import HURRAY, run

ROWS, COLUMNS = 65536, 4096
ROWS_AT_ONCE = 16  # The quickest for NumPy, whose temporaries then stay in the processor's cache.


def with_numpy(scheme, output):
    """Quantizes, measures the error, and writes."""
    values = np.load("in.npy", mmap_mode="r")
    signal, noise, largest, all_scales = 0, 0, 0, []
    with open(output, "wb") as file:
        for row in range(0, ROWS, ROWS_AT_ONCE):
            blocks = np.asarray(values[row : row + ROWS_AT_ONCE])
            blocks = blocks.reshape(-1, quantizers.SCHEMES[scheme][1][0])
            codes, scales, errors = quantizers.quantize_blocks(scheme, blocks)
            errors -= blocks
            signal, noise = signal + np.vdot(blocks, blocks), noise + np.vdot(errors, errors)
            largest = max(largest, errors.max(), -errors.min())
            codes = codes.view(np.uint8).reshape(-1)
            file.write(codes if scheme == "int8" else codes[::2] & 15 | codes[1::2] << 4)
            all_scales.append(scales)
        file.writelines(all_scales)


def with_pack(scheme, peaks, output):
    command = HURRAY, "pack", "in.npy", "--quantize", scheme, "-o", output
    peaks.append(int(run("time", "-f", "%M", *command).stderr.split()[-1]) / 1024)


def quantizing(rig):
    values = np.lib.format.open_memmap("in.npy", "w+", np.float32, (ROWS, COLUMNS))
    np.random.default_rng(0).standard_normal(dtype=np.float32, out=values)
    del values

    def speed(function, *arguments):
        os.sync()
        work_on("in.npy")
        return GIB / timed(function, *arguments, os.devnull) / 1e9

    peaks = []
    for scheme in quantizers.SCHEMES:
        got = rig.interleave(
            {
                "numpy": partial(speed, with_numpy, scheme),
                "pack": partial(speed, with_pack, scheme, peaks),
            }
        )
        with_numpy(scheme, "theirs")
        with_pack(scheme, peaks, "out")
        run("cmp", "-i", "0:4096", "-n", str(Path("theirs").stat().st_size), "theirs", "out")
        work = f"quantizing 1 GiB of float32 as {scheme}"
        rig.add(work, got["pack"], "NumPy", got["numpy"], "GB/s", 3)
    rig.add("peak memory of quantizing", [max(peaks)], "the allowance", [256], "MiB", 1, True)
