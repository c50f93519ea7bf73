"""Runs the examples in the README and the recipes."""

import contextlib
import os
import re
import sys
from pathlib import Path

from tests.support.harness import BUILD, ROOT, Mount, is_mounted, run

RECIPES = "docs/recipes.md"


def section(page, heading):
    """The text from a heading to the next one."""
    text = (ROOT / page).read_text()
    return re.search(rf"(?ms)^##+ {re.escape(heading)}\n(.*?)(?=^##|\Z)", text)[1]


def examples(page, language, heading=None):
    text = section(page, heading) if heading else (ROOT / page).read_text()
    return re.findall(rf"(?s)```{language}\n(.*?)```", text)


def environment():
    """With the programs under test in its PATH."""
    return os.environ | {"PATH": f"{BUILD}:{Path(sys.executable).parent}:{os.environ['PATH']}"}


def run_example(language, text):
    if language == "c":
        Path("example.c").write_text(text)
        run("cc", "-Wall", "-Werror", "example.c")
    command = {
        "c": ["./a.out"],
        "sh": ["sh", "-ec", text],
        "bash": ["bash", "-ec", f"trap 'kill $(jobs -p) 2>/dev/null || true' EXIT\n{text}"],
        "python": [sys.executable, "-c", text],
    }
    return run(*command[language], env=environment()).stdout


def run_section(page, heading, then=""):
    """Runs a section's examples in order, and gives what they printed. `then` is Python that goes
    on from the last one."""
    blocks = re.findall(r"(?s)```(\w+)\n(.*?)```", section(page, heading))
    assert blocks and (not then or blocks[-1][0] == "python")
    blocks[-1] = blocks[-1][0], blocks[-1][1] + then
    return b"".join(run_example(*block) for block in blocks)


@contextlib.contextmanager
def mounts_ended():
    """Ends what the examples mount in the current folder, and waits for the daemons."""
    try:
        yield
    finally:
        for path in filter(is_mounted, Path.cwd().iterdir()):
            mounted = Mount(path)
            with contextlib.suppress(OSError):  # A dead one is unmounted all the same.
                mounted.attach()
            mounted.unmount()
