"""Runs the examples in the README and the recipes."""

import os
import re
import sys
from pathlib import Path

from tests.support.harness import BUILD, ROOT, run


def section(page, heading):
    """The text from a heading to the next one."""
    text = (ROOT / page).read_text()
    return re.search(rf"(?ms)^##+ {re.escape(heading)}\n(.*?)(?=^##|\Z)", text)[1]


def examples(page, language, heading=None):
    text = section(page, heading) if heading else (ROOT / page).read_text()
    return re.findall(rf"(?s)```{language}\n(.*?)```", text)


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
    path = f"{BUILD}:{Path(sys.executable).parent}:{os.environ['PATH']}"
    return run(*command[language], env=os.environ | {"PATH": path}).stdout


def needs_models(text):
    return "import torch" in text or "from transformers" in text
