"""The fuzz targets still build, and take their seeds and some mutations of them."""

from pathlib import Path

import numpy as np

from tests.fuzz import seeds
from tests.support.harness import BUILD, run


def test_replay():
    seeds.write(BUILD, "seeds")
    rng = np.random.default_rng(0)
    for target in seeds.TARGETS:
        for seed in sorted(Path("seeds", target).iterdir()):
            data = bytearray(seed.read_bytes())
            data[rng.integers(len(data))] = rng.integers(256)
            seed.with_suffix(".mutated").write_bytes(data)
        inputs = list(Path("seeds", target).iterdir())
        assert run(BUILD / f"tests/fuzz-{target}", *inputs).stdout == b"replayed %d\n" % len(inputs)
