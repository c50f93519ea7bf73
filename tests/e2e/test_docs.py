"""The manual says what is so."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from tests.support.docs import examples, needs_models, run_example
from tests.support.folders import PLAIN, write_folder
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
    assert re.search(rb"^embed +float32 +\[3, ?4\] +row_major +48 B$", printed, re.M)
    assert b"embed\tfloat32\t[3,4]\n48\n" in printed and printed.endswith(b"[]\n}\n1.5\n")
    assert hurray("verify", "model.hry") == b"ok: 1 item\n"
    assert embed.tobytes() in Path("model.hry").read_bytes()


def test_the_rollout_and_the_hand_off_run(fuse, tmp_path):
    write_folder("model-folder", PLAIN)
    try:
        printed = [run_example("bash", text) for text in examples("docs/recipes.md", "bash")]
    finally:
        for name in "models", "live":
            Mount(tmp_path / name).unmount()
    assert printed[0].endswith(b"config.json\nmodel.safetensors\n") and printed[1] == b"49.0\n"


def test_the_smallest_sidecar_packs(save):
    text = examples("docs/pack.md", "json")[0]
    save(text.encode(), "tree/w.json")
    save(bytes(range(24)), "tree/w.bin")
    packed = hurray("pack", "tree", "-o", "-")
    assert hurray("verify", "-", input=packed) == b"ok: 1 item\n" and bytes(range(24)) in packed
    listed = json.loads(hurray("ls", "--json", "-", input=packed))
    assert listed.items() >= (json.loads(text) | {"name": "w"}).items()


def anchors_of(page):
    headings = re.findall(r"(?m)^#+ (.*)", re.sub(r"(?s)```.*?```", "", page.read_text()))
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_links_lead_to_files_and_headings():
    pattern = r"\]\((?!http)([^)#]*)#?([^)]*)\)"
    links = [(page, *link) for page in PAGES for link in re.findall(pattern, page.read_text())]
    assert any(anchor for _, _, anchor in links)
    for page, path, anchor in links:
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors_of(target)), (
            page,
            path,
            anchor,
        )


@pytest.mark.parametrize("page", ["conformance", "architecture"])
def test_named_tests_exist(page):
    tests = "".join(path.read_text() for path in ROOT.glob("tests/*/test_*.*[cy]"))
    defined = set(re.findall(r"(?m)^(?:def|static void) (\w+)\(", tests))
    named = set(re.findall(r"`(\w+_\w+_\w+)`", (ROOT / f"docs/{page}.md").read_text()))
    assert named and named - defined == set()


@pytest.mark.parametrize(("program", "page"), [(HURRAY, "hurray.1"), (MOUNT, "mount.hurray.8")])
def test_the_man_page_and_the_completion_have_every_option(program, page):
    result = run("man", "--warnings", "--nh", "-E", "ascii", "-l", ROOT / "docs" / page)
    completion = (ROOT / "scripts/completion.bash").read_text()
    options = re.findall(r"--[a-z-]+|\b[a-z_]+=", run(program, "--help").stdout.decode())
    assert result.stderr == b"" and options
    for option in options:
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
