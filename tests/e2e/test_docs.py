"""The manual says what is so."""

import re
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from tests.support.docs import examples, needs_models, run_example
from tests.support.harness import HURRAY, MOUNT, ROOT, Mount, hurray, run

pytestmark = pytest.mark.plain_build
PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md")]


def test_the_readme_and_the_recipes_run(fuse, tmp_path):
    Path("model-folder").mkdir()
    embed = np.full((3, 4), 1.5, np.float32)
    safetensors.numpy.save_file({"embed": embed}, "model-folder/model.safetensors")
    printed, mounted = b"", Mount(tmp_path / "mnt")
    try:
        for page in "README.md", "docs/recipes.md":
            for language in "sh", "python", "c":
                for text in examples(page, language):
                    printed += b"" if needs_models(text) else run_example(language, text)
    finally:
        mounted.unmount()
    assert b"embed\tfloat32\t[3,4]\n48\n" in printed and printed.endswith(b"1.5\n")


def test_the_smallest_sidecar_packs(save):
    save(examples("docs/pack.md", "json")[0].encode(), "tree/w.json")
    save(bytes(24), "tree/w.bin")
    assert hurray("verify", "-", input=hurray("pack", "tree", "-o", "-")) == b"ok: 1 item\n"


def test_links_and_named_tests_exist():
    tests = "".join(path.read_text() for path in ROOT.glob("tests/*/test_*.*[cy]"))
    for page in PAGES:
        for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / link).exists(), link
    for page in "conformance", "architecture":
        for name in re.findall(r"`(\w+_\w+_\w+)`", (ROOT / f"docs/{page}.md").read_text()):
            assert f" {name}(" in tests


@pytest.mark.parametrize(("program", "page"), [(HURRAY, "hurray.1"), (MOUNT, "mount.hurray.8")])
def test_the_man_page_and_the_completion_have_every_option(program, page):
    result = run("man", "--warnings", "--nh", "-E", "ascii", "-l", ROOT / "docs" / page)
    completion = (ROOT / "scripts/completion.bash").read_text()
    assert result.stderr == b""
    for option in re.findall(r"--[a-z-]+|\b[a-z_]+=", run(program, "--help").stdout.decode()):
        whole = re.compile(rf"(?<![\w-]){option}(?![a-z-])" if option[0] == "-" else rf"\b{option}")
        assert whole.search(result.stdout.decode()) and whole.search(completion), option


def test_completion():
    for function, words, wanted in (
        ("_hurray", "hurray pack --z", "--zstd"),
        ("_mount_hurray", "m -o ro,prel", "ro,preload"),
    ):
        script = f'. "$0"; COMP_WORDS=({words}); COMP_CWORD=2; {function}; echo "${{COMPREPLY[@]}}"'
        assert (
            run("bash", "-c", script, ROOT / "scripts/completion.bash").stdout.decode()
            == f"{wanted}\n"
        )
