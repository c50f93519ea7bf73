"""Runs the examples in the README and the recipes."""

import os
import re
import sys
from pathlib import Path

from tests.support.harness import BUILD, ROOT, run


def examples(page, language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", (ROOT / page).read_text())


def run_example(language, text):
    if language == "c":
        Path("example.c").write_text(text)
        run("cc", "-Wall", "-Werror", "example.c")
    command = {"c": ["./a.out"], "sh": ["sh", "-ec", text], "python": [sys.executable, "-c", text]}
    return run(
        *command[language], env=os.environ | {"PATH": f"{BUILD}:{os.environ['PATH']}"}
    ).stdout


def needs_models(text):
    return "import torch" in text or "from transformers" in text
