"""Nobody reads through a mount what its source denies them."""

import os
import shutil
import subprocess
import time

import numpy as np
import pytest

from tests.support import wire
from tests.support.folders import MODEL, PLAIN, write_folder
from tests.support.harness import AS_NOBODY, run, wait_until

TENSOR = wire.dense(np.int8([1, 2, 3]), "t")
NOBODY = 65534


@pytest.fixture
def source(public):
    source = public / "folder/source"
    source.parent.mkdir()
    source.write_bytes(wire.container([TENSOR]))
    source.chmod(0o644)
    source.parent.chmod(0o755)
    return source


def nobody_can(*command):
    return subprocess.run([*AS_NOBODY, *command], capture_output=True, timeout=60).returncode == 0


@pytest.mark.parametrize(
    ("folder_mode", "mode", "options", "readable"),
    [
        (0o755, 0o644, "", False),
        (0o755, 0o644, "allow_other", True),
        (0o755, 0o640, "allow_other", False),
        (0o750, 0o644, "allow_other", False),
        (0o755, 0o644, "allow_other,umask=007", False),
        (0o755, 0o600, "allow_other,umask=0", False),
        (0o755, 0o600, "allow_other,uid=65534", True),
        (0o755, 0o640, "allow_other,gid=65534", True),
    ],
)
def test_others_read_no_more_than_the_source_allows(
    io, folder_mode, mode, options, readable, source, public, mount
):
    source.chmod(mode)
    source.parent.chmod(folder_mode)
    mounted = mount(source, options, f"io={io}", at=public / "mnt")
    result = run(*AS_NOBODY, "cat", mounted / "t.bin", status=0 if readable else 1)
    assert result.stdout == TENSOR.buffers[0] * readable


@pytest.mark.parametrize(
    ("folder_owner", "folder_mode", "mode", "readable"),
    [
        (0, 0o755, 0o600, True),
        (NOBODY, 0o700, 0o600, True),
        (0, 0o700, 0o600, False),
        (0, 0o700, 0o644, False),
        (0, 0o750, 0o644, False),
        (NOBODY, 0o055, 0o644, False),
        (0, 0o755, 0o044, False),
    ],
)
def test_the_owner_of_a_source_needs_a_way_to_it(
    folder_owner, folder_mode, mode, readable, source, public, mount
):
    for path, owner, bits in (source, NOBODY, mode), (source.parent, folder_owner, folder_mode):
        os.chown(path, owner, 0)
        path.chmod(bits)
    mounted = mount(source, "allow_other", at=public / "mnt")
    assert nobody_can("cat", source) == nobody_can("cat", mounted / "t.bin") == readable


@pytest.mark.parametrize(
    ("close", "reopen"),
    [
        ("chmod 600 folder/source", "chmod 644 folder/source"),
        ("chmod 700 folder", "chmod 755 folder"),
        ("chgrp 65534 folder/source; chmod 604 folder/source", "chgrp 0 folder/source"),
        ("mkdir -m 700 vault; mv folder/source vault", "mv vault/source folder"),
    ],
)
def test_the_mount_follows_a_change_of_permissions(close, reopen, source, public, mount):
    mounted = mount(source, "allow_other", at=public / "mnt")
    assert nobody_can("cat", mounted / "t.bin") and nobody_can("ls", mounted.path)
    run("sh", "-ec", close, cwd=public)
    assert not nobody_can("cat", mounted / "t.bin")
    wait_until(lambda: not nobody_can("ls", mounted.path))
    run("sh", "-ec", reopen, cwd=public)
    wait_until(lambda: nobody_can("cat", mounted / "t.bin"))


@pytest.mark.parametrize("folder_mode", [0o755, 0o700])
def test_deleting_the_source_changes_nobodys_access(folder_mode, source, public, mount):
    source.parent.chmod(folder_mode)
    mounted = mount(source, "allow_other", at=public / "mnt")
    shutil.rmtree(source.parent)
    time.sleep(1.5)  # For the kernel to forget the modes that it knows.
    assert nobody_can("cat", mounted / "t.bin") == (folder_mode == 0o755)


@pytest.mark.parametrize("folder_mode", [0o755, 0o700])
def test_a_mount_that_covers_its_own_source(folder_mode, source, mount):
    source.parent.chmod(folder_mode)
    mounted = mount(source, "allow_other", at=source.parent)
    time.sleep(1.5)
    assert nobody_can("cat", mounted / "t.bin") == (folder_mode == 0o755)


@pytest.mark.parametrize("covering", [False, True])
def test_each_source_in_a_directory_has_its_own_readers(covering, public, mount):
    container = wire.container([TENSOR])
    files = dict.fromkeys(["open.hry", "own.hry", "shut/x.hry", "../vault/x.hry"], container)
    files |= {f"{name}/{path}": data for name in "ab" for path, data in PLAIN.items()}
    folder = write_folder(public / "in", files | {"b/key": b"x", "key": b"x", "notes": b"x"})
    (folder / "link.hry").symlink_to("../vault/x.hry")
    run("sh", "-ec", "chmod -R a+rX ..; chmod go= own.hry shut b/key key ../vault", cwd=folder)
    mounted = mount(folder, "allow_other", at=folder if covering else public / "mnt")
    view = ".views/safetensors"
    for name in "open.hry/t.bin", "a/a.bin", f"{view}/notes", f"{view}/a/config.json":
        assert nobody_can("cat", mounted / name), name
    for name in "own.hry", "shut", "link.hry", "b", ".views/npy/own.hry", f"{view}/b":
        assert os.listdir(mounted / name) and not nobody_can("ls", mounted / name), name
    for name in f"{view}/key", f"{view}/own.hry", f"{view}/link.hry", ".hurray/index.jsonl":
        assert (mounted / name).read_bytes() and not nobody_can("cat", mounted / name), name
    if not covering:
        (folder / "a" / MODEL).chmod(0o600)
        assert not nobody_can("cat", mounted / "a/a.bin")


def test_a_link_in_a_users_model_gives_them_nothing_new(public, mount):
    folder = write_folder(public / "in", PLAIN)
    run("chown", "-R", str(NOBODY), folder)
    assert nobody_can("cat", mount(folder, "allow_other", at=public / "before") / "a.bin")
    (public / "private").write_bytes(b"x")
    (public / "private").chmod(0o600)
    (folder / "vocab").symlink_to("../private")
    mounted = mount(folder, "allow_other", at=public / "after")
    assert not nobody_can("cat", mounted / ".views/safetensors/vocab")
