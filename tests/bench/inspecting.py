"""stats and diff, against the same work in NumPy on mapped files."""

import json
import time

import ml_dtypes
import numpy as np
import safetensors.numpy

from tests.bench.rig import warm_memory, work_on
from tests.support.harness import HURRAY, MIB, run

ATOL = 1e-3


def mapped(path):
    """The tensors of a safetensors file."""
    types = {"F32": np.float32, "F16": np.float16, "BF16": ml_dtypes.bfloat16}
    file = np.asarray(np.memmap(path, mode="r"))
    start = 8 + int(file[:8].view("<u8")[0])
    for name, entry in json.loads(file[8:start].tobytes()).items():
        first, end = entry["data_offsets"]
        yield name, file[start + first : start + end].view(types[entry["dtype"]])


def numpy_stats(path):
    """NumPy is faster at widening 16-bit floats once than at working on them."""
    for name, stored in mapped(path):
        x = stored.astype(np.float32, copy=False)
        mean = x.mean(dtype=np.float64)
        line = {
            "min": x.min(),
            "max": x.max(),
            "mean": mean,
            "stddev": x.std(mean=np.float32(mean)),
        }
        line["zeros"] = np.count_nonzero(x == 0)
        line["nans"] = np.count_nonzero(np.isnan(x))
        line["infinities"] = np.count_nonzero(np.isinf(x))
        yield name, line


def numpy_diff(*paths):
    """This does less than numpy.isclose, which takes several times as long."""
    for (name, a), (_, b) in zip(*map(mapped, paths), strict=True):
        gaps = np.subtract(a, b, dtype=np.float32)
        np.abs(gaps, out=gaps)
        largest, differing = gaps[gaps.argmax()], np.count_nonzero(gaps > ATOL)
        if differing:
            yield name, {"max_difference": largest, "differing": differing}


def race(rig, work, target, theirs, command, *paths):
    """Gives the most memory that the command took, in MiB."""
    results, peaks = {}, []
    flags = ["--json", *[f"--atol={ATOL}"] * (command == "diff")]

    def ours():
        start = time.perf_counter()
        words = "/usr/bin/time", "-qf", "%M", HURRAY, command, *paths, *flags
        result = run(*words, status=int(command == "diff"))
        seconds = time.perf_counter() - start
        peaks.append(int(result.stderr) / 1024)
        results["ours"] = {
            line["name"]: line for line in map(json.loads, result.stdout.splitlines())
        }
        return size / seconds / 1e9

    def numpy():
        warm_memory()
        start = time.perf_counter()
        results["NumPy"] = dict(theirs(*paths))
        return size / (time.perf_counter() - start) / 1e9

    size = sum(array.nbytes for path in paths for _, array in mapped(path))
    for path in paths:
        work_on(path)
    got = rig.interleave({"ours": ours, "NumPy": numpy})
    assert results["ours"].keys() == results["NumPy"].keys()
    for name, line in results["NumPy"].items():
        assert np.allclose([results["ours"][name][key] for key in line], [*line.values()], 1e-4)
    rig.add(f"{command} of {work}", got["ours"], "NumPy", got["NumPy"], "GB/s", target)
    return max(peaks)


def inspecting(rig):
    rng = np.random.default_rng(0)
    a = rng.standard_normal(256 * MIB, np.float32)
    b = a + 0.01 * rng.standard_normal(a.size, np.float32)
    peaks = []
    for work, target, dtype, size, count in [
        ("a float32 tensor of 1 GiB", 3, np.float32, a.size, 1),
        ("a bfloat16 tensor of 512 MiB", 3, ml_dtypes.bfloat16, a.size, 1),
        ("20,000 tensors of 4 KiB", None, np.float32, 1024, 20_000),
    ]:
        for path, values in ("a.safetensors", a), ("b.safetensors", b):
            rows = values[: size * count].astype(dtype, copy=False).reshape(count, size)
            safetensors.numpy.save_file({f"t{i}": row for i, row in enumerate(rows)}, path)
        peaks.append(race(rig, work, target, numpy_stats, "stats", "a.safetensors"))
        peaks.append(race(rig, work, target, numpy_diff, "diff", "a.safetensors", "b.safetensors"))
    rig.add("peak memory of stats and diff", [max(peaks)], "the allowance", [256], "MiB", 1, True)
