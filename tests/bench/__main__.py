"""Measures hurrayfs, the unmounted file and the peers side by side."""

import argparse
import contextlib
import os
import tempfile

from tests.bench import formats, hub, inspecting, local, remote, report, scale, team, transforms
from tests.bench.rig import Rig
from tests.support.servers import SEARCH_PATH

PARTS = [local.reads, local.rereads, local.touches, local.page_cache]
PARTS += [scale.many, scale.directory, scale.growth, scale.terabyte]
PARTS += [formats.pack, formats.views, formats.gguf, formats.gpt2, formats.zstd]
PARTS += [formats.checksums, transforms.quantizing, inspecting.inspecting]
PARTS += [remote.level3, remote.rdma, remote.latency, remote.cached, remote.traffic, remote.crowd]
PARTS += [remote.s3, hub.hub, team.listing, team.handoff]
NAMES = [part.__name__ for part in PARTS]


def main():
    parser = argparse.ArgumentParser("scripts/bench", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(NAMES)}; default: all")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--folder", default="/var/tmp", help="on the disk to measure; needs 20 GiB")
    parser.add_argument("--publish", action="store_true", help="replace these parts' rows in docs/")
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
            if arguments.publish:
                report.publish(part.__name__, rig, NAMES)


main()
