"""Writes a small tree of sidecars and buffers, for `hurray pack`: sample.py FOLDER."""

import json
import struct
import sys
from collections.abc import Sequence
from pathlib import Path


def numbers(code: str, values: Sequence[float]) -> bytes:
    return struct.pack(f"<{len(values)}{code}", *values)


def write(stem: Path, buffers: dict[str, bytes], **sidecar: object) -> None:
    stem.parent.mkdir(parents=True, exist_ok=True)
    Path(f"{stem}.json").write_text(json.dumps({"dtype": "float32"} | sidecar))
    for role, content in buffers.items():
        Path(f"{stem}.{role}").write_bytes(content)


def main(folder: Path) -> None:
    write(folder / "embedding", {"bin": numbers("f", range(12))}, shape=[3, 4])
    write(
        folder / "weights",
        {"bin": numbers("b", range(-4, 4)), "scales": numbers("f", [0.5, 0.25])},
        dtype="int8",
        shape=[2, 4],
        quantization={"scheme": "per_channel_affine", "axis": 0},
    )
    indices = {"col_indices": numbers("Q", [0, 3, 2]), "row_ptr": numbers("Q", [0, 2, 2, 3])}
    layout = {"kind": "csr", "nnz": 3}
    write(
        folder / "graph", {"bin": numbers("f", [1, 2, 3]), **indices}, shape=[3, 4], layout=layout
    )

    write(folder / "layer", {}, shape=[0], layout={"kind": "composite", "rule": "group"})
    write(folder / "layer/bias", {"bin": numbers("f", [0.1] * 4)}, shape=[4])
    write(
        folder / "layer/attn", {}, shape=[2, 4], layout={"kind": "composite", "rule": "partition"}
    )
    for half in range(2):
        shard = {"parent_shape": [2, 4], "shard_offset": [0, 2 * half]}
        buffers = {"bin": numbers("f", [half] * 4)}
        write(folder / f"layer/attn/attn.{half}", buffers, shape=[2, 2], shard=shard)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
