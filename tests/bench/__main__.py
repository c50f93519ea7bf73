"""Measures hurrayfs, the unmounted file and the peers side by side."""

import argparse
import contextlib
import dataclasses
import json
import os
import tempfile

from tests.bench import formats, local, remote, report, scale
from tests.bench.rig import Rig, Row
from tests.support.harness import BUILD
from tests.support.servers import SEARCH_PATH

PARTS = [local.reads, local.rereads, local.touches, local.page_cache]
PARTS += [scale.many, scale.directory, scale.growth, scale.terabyte]
PARTS += [formats.pack, formats.views, formats.gpt2, formats.zstd, remote.level3, remote.s3]
NAMES = [part.__name__ for part in PARTS]


def main():
    parser = argparse.ArgumentParser("scripts/bench", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(NAMES)}; default: all")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--folder", default="/var/tmp", help="on the disk to measure; needs 20 GiB")
    parser.add_argument(
        "--publish", action="store_true", help="put each part's latest results in docs/"
    )
    arguments = parser.parse_args()
    if set(arguments.parts) - set(NAMES) or os.geteuid() != 0:
        parser.error("needs root, and parts that exist")
    os.environ["PATH"] = SEARCH_PATH
    for part in PARTS:
        if part.__name__ in (arguments.parts or NAMES):
            rig = Rig(arguments.runs)
            with (
                tempfile.TemporaryDirectory(dir=arguments.folder) as folder,
                contextlib.chdir(folder),
            ):
                part(rig)
            rows = [dataclasses.asdict(row) for row in rig.rows]
            (BUILD / f"bench-{part.__name__}.json").write_text(json.dumps(rows))
    if arguments.publish:
        saved = [json.loads((BUILD / f"bench-{name}.json").read_text()) for name in NAMES]
        report.publish([Row(**row) for rows in saved for row in rows], arguments.runs)


main()
