"""The manual says what is so."""

import functools
import json
import os
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from tests.support import checkpoints, ggufs, wire
from tests.support.docs import RECIPES, examples, mounts_ended, run_example, run_section, section
from tests.support.folders import MODEL, PLAIN, check_view, weights, write_folder
from tests.support.harness import BUILD, HURRAY, MIB, MOUNT, ROOT, assert_same, hurray, noise, run

pytestmark = pytest.mark.plain_build
PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md")]


def test_the_recipes_that_read_a_tensor(fuse):
    Path("model-folder").mkdir()
    embed = np.full((3, 4), 1.5, np.float32)
    safetensors.numpy.save_file({"embed": embed}, "model-folder/model.safetensors")
    with mounts_ended():
        listed = run_section(RECIPES, "The model in these recipes")
        assert re.search(rb"^embed +float32 +\[3, ?4\] +row_major +48 B$", listed, re.M)
        assert run_section(RECIPES, "NumPy", "print(raw.sum())") == b"18.0\n"
        printed = run_section(RECIPES, "jq")
        assert printed.startswith(b"embed\tfloat32\t[3,4]\n48\n") and printed.endswith(b"[]\n}\n")
        assert run_section(RECIPES, "C") == b"1.5\n"

        assert run_section(RECIPES, "Base weights and a correction") == b"[0.   0.25 0.  ]\n"
        merged = safetensors.numpy.load_file("tuned/.views/safetensors/model.safetensors")
        assert list(merged) == ["embed"]
        assert np.array_equal(merged["embed"], embed + np.float32([[0], [0.25], [0]]))


def test_the_rollout_and_the_hand_off_run(fuse):
    write_folder("model-folder", PLAIN)
    with mounts_ended():
        assert run_section(RECIPES, "A rollout").endswith(b"config.json\nmodel.safetensors\n")
        assert run_section(RECIPES, "A hand-off") == b"49.0\n"


def test_the_readme_mounts_a_remote_model(fuse, hub):
    """test_models.py loads it, and test_containers.py shares it."""
    files = {"config.json": {}, MODEL: weights(w=noise(8 * MIB).tobytes())}
    hub.publish("openai-community/gpt2", files)
    with mounts_ended():
        heading = "Load a remote model without downloading it first"
        run_example("sh", *examples("README.md", "sh", heading))
        assert hub.store.sent < 2 * MIB
        check_view(write_folder("published", files), "gpt2")


def test_the_readme_opens_one_tensor(fuse):
    blocks = ggufs.random_blocks(np.random.default_rng(0), "Q4_K", 3, 2)
    ggufs.write("model.gguf", {"blk.0.attn_q.weight": blocks})
    weight = np.arange(6, dtype=np.float32).reshape(2, 3)
    state = {"model": {"fc.weight": checkpoints.tensor(weight)}, "epoch": 3}
    Path("ckpt.pt").write_bytes(checkpoints.checkpoint(state))
    with mounts_ended():
        heading = "Open one tensor of a GGUF or a checkpoint in NumPy"
        printed = run_section("README.md", heading, "numpy.savez('got', query, weight)")
        assert Path("gguf/blk.0.attn_q.weight.bin").read_bytes() == blocks[0].tobytes()
    assert b"Q4_K" in printed and json.loads(printed)["shape"] == [3, 512]
    with np.load("got.npz") as got:
        assert_same(got["arr_0"], ggufs.values_of(*blocks))
        assert_same(got["arr_1"], weight)
    exported = [("model.fc.weight", "F32", [2, 3], (weight + 1e-4).tobytes())]
    Path("exported.safetensors").write_bytes(wire.safetensors(exported))
    assert b"[0. 1. 2.]" in run_section("README.md", "Find a NaN, or what has changed")


def test_the_readme_packs():
    write_folder("model-folder", PLAIN)
    run_section("README.md", "When to pack instead")
    assert hurray("verify", "model.hry") == b"ok: 1 item\n"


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


def rows(text, heading):
    """The first column of a table in a help text."""
    table = text.partition(f"\n{heading}:\n")[2].partition("\n\n")[0]
    return re.findall(r"(?m)^  (\S.*?)(?:  |$)", table)


def flags_in(text):
    return set(re.findall(r"(?<![\w-])--[a-z][a-z-]*", text))


def flags_of(text, heading="Options"):
    return set(re.findall(r"(?<![\w-])--?[A-Za-z-]+", " ".join(rows(text, heading))))


def mount_options():
    text = run(MOUNT, "--help").stdout.decode()
    return set(re.findall(r"(?:^|, )([a-z_]+=?)", ", ".join(rows(text, "Options"))))


def settings_in(*files):
    """The names of the `struct setting`s that these files define."""
    text = "".join((ROOT / file).read_text() for file in files)
    return set(re.findall(r'{"(\w+)", \.(?:flag|text|list|number) =', text))


@functools.cache
def helps():
    """The help of each command, by its name."""
    synopses = rows(hurray("--help").decode(), "Commands")
    names = [re.match(r"[a-z]+( [a-z]+)?", synopsis)[0] for synopsis in synopses]
    return {name: hurray("help", *name.split()).decode() for name in names if name != "help"}


def man(page):
    """The text under each heading and subheading."""
    command = "man", "--warnings", "--nh", "--nj", "-E", "ascii", "-l", ROOT / "docs" / page
    result = run(*command, env=os.environ | {"MANWIDTH": "1000"})
    assert result.stderr == b""
    parts = re.split(r"(?m)^(?:   )?(\w.*)\n", result.stdout.decode())
    return dict(zip(parts[1::2], parts[2::2], strict=True))


def complete(line):
    words = line.split(" ")
    function = "_hurray" if words[0] == "hurray" else "_mount_hurray"
    script = f'. "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); {function}'
    script += '; echo "${COMPREPLY[@]}"'
    result = run(
        "bash", "-c", script, ROOT / "scripts/completion.bash", BUILD / words[0], *words[1:]
    )
    assert result.stderr == b""
    return set(result.stdout.decode().split())


def test_each_command_has_its_own_help():
    assert {"ls", "cache", "cache fetch", "cache prune"} < helps().keys()
    for name, text in helps().items():
        for flag in "-h", "--help":
            result = run(HURRAY, *name.split(), flag)
            assert (result.stdout.decode(), result.stderr) == (text, b"")
        assert text.startswith(f"Usage: hurray {name} ")
        assert max(map(len, text.splitlines())) <= 80
        assert rows(text, "Examples")
        for example in rows(text, "Examples"):
            assert example.startswith(f"hurray {name}") and flags_in(example) <= flags_of(text)
            assert hurray(*shlex.split(example)[1:], "--help").decode() == text
    assert flags_of(helps()["cache prune"]) == {"--cache-dir", "-h", "--help"}
    assert "--permissive" in flags_of(helps()["ls"]) - flags_of(helps()["pack"])


def test_the_help_has_every_setting_and_no_other():
    shared = "fs/system/settings.c"
    flags = {f"--{name.replace('_', '-')}" for name in settings_in(shared, "fs/cli/table.c")}
    assert set().union(*map(flags_of, helps().values())) == flags | {"-h", "-o"}
    options = settings_in(shared, "fs/mount/options.c") | {"auto_unmount"}
    assert {option.rstrip("=") for option in mount_options()} == options


def test_the_man_page_of_hurray_agrees_with_the_help():
    page = man("hurray.1")
    shared = flags_in(page["OPTIONS"])
    for name, text in helps().items():
        assert text.splitlines()[0].removeprefix("Usage: ").lower() in page["SYNOPSIS"]
        assert flags_in(page[name]) <= flags_of(text), name
        assert flags_of(text) - {"-h", "-o"} <= flags_in(page[name]) | shared, name
    assert shared <= set().union(*map(flags_of, [hurray("--help").decode(), *helps().values()]))


def test_the_pages_of_mount_hurray_agree_with_the_help():
    page, text = man("mount.hurray.8"), run(MOUNT, "--help").stdout.decode()
    assert flags_of(text, "Flags") - {"-o"} <= set(re.findall(r"-[\w-]+", page["FLAGS"]))
    terms = " ".join(
        re.findall(r"(?m)^ {7}(\S+(?: \S+=\S+)*)", page["OPTIONS"].split("\n\n", 1)[1])
    )
    assert set(re.findall(r"(?:^| )([a-z_]+=?)", terms)) == mount_options() - {"foreground"}
    cells = " ".join(re.findall(r"(?m)^\| (`.*?) \|", section("docs/mount.md", "Options")))
    assert mount_options() <= set(re.findall(r"`([a-z_]+=?)", cells))


@pytest.mark.parametrize(("program", "page"), [(HURRAY, "hurray.1"), (MOUNT, "mount.hurray.8")])
def test_the_help_and_the_man_page_name_every_source(program, page):
    names = ["safetensors", "gguf", ".pth", ".npy", ".npz", "https://", "hurray+unix://"]
    names += ["hf://org/name[@revision][/path]", "s3://bucket/prefix/"]
    for text in run(program, "--help").stdout.decode(), "".join(man(page).values()):
        assert [name for name in names if name not in text.lower()] == []
    assert {"HF_ENDPOINT", "HF_TOKEN", "HF_HOME"} <= set(
        re.findall(r"\w+", man(page)["ENVIRONMENT"])
    )


def test_completion():
    for name, text in helps().items():
        assert complete(f"hurray {name} -") == flags_of(text)
    assert complete("hurray ") == {name.split()[0] for name in helps()} | {"help"}
    assert complete("mount.hurray a b -o ") == mount_options()
    for line, wanted in {
        "hurray --v": {"--version"},
        "hurray pack a --z": {"--zstd"},
        "hurray get --layout r": {"row_major"},
        "hurray serve --rdma v": {"verbs"},
        "hurray cache ": {"fetch", "prune"},
        "hurray cache --json --cache-d": {"--cache-dir"},
        "hurray help p": {"pack", "put"},
        "hurray help cache f": {"fetch"},
        "hurray ls ": set(),
        "mount.hurray --f": {"--foreground"},
        "mount.hurray -o ro,prel": {"ro,preload"},
    }.items():
        assert complete(line) == wanted, line
