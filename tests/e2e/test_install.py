"""From a clone to an installed helper that mount(8) and fstab can use."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.docs import examples
from tests.support.harness import ROOT, Mount, need, need_root, privately, run

pytestmark = [pytest.mark.plain_build, pytest.mark.timeout(1200)]

# Whatever is installed goes into layers that end with the namespace.
THROWAWAY = """
    mkdir -p layers; mount -t tmpfs none layers
    for folder in /usr /etc /var/lib/dpkg /var/log /var/cache; do
        mkdir -p layers$folder/upper layers$folder/work
        mount -t overlay none $folder \
            -o lowerdir=$folder,upperdir=layers$folder/upper,workdir=layers$folder/work
    done
    mount -t tmpfs none /srv; mount -t tmpfs none /mnt; mkdir /mnt/model
    cp sample.hry /srv/model.hry
    trap 'umount -l /mnt/model 2>/dev/null || true' EXIT
"""
MOUNT_EVERY_WAY = """
    for how in "-t hurray /srv/model.hry" "-t fuse.hurray -n -s /srv/model.hry" "-T fstab"; do
        mount $how /mnt/model; ls /mnt/model/embedding.bin; umount /mnt/model
    done
    mount -a -T fstab; mount -a -T fstab
    before=$(stat -c %i /mnt/model/embedding.bin)
    cp sample.hry /srv/next; mv /srv/next /srv/model.hry; mount -o remount /mnt/model
    [ "$(stat -c %i /mnt/model/embedding.bin)" != "$before" ]
    mkdir /mnt/inner; mount -N $$ -t hurray /srv/model.hry /mnt/inner; umount /mnt/inner
    setpriv --reuid=65534 ls /mnt/model/embedding.bin
    hurray verify /srv/model.hry; man -w hurray mount.hurray >/dev/null
"""


def build(*command):
    """Without optimising, which is most of the time and nothing to do with installing."""
    env = os.environ | {"CFLAGS": "-O0 -g0"}
    result = subprocess.run(command, capture_output=True, text=True, timeout=900, env=env)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_a_clone_runs_installs_and_packages(fuse, tmp_path):
    need_root()
    need((ROOT / ".git").exists(), "a git checkout")
    run("git", "clone", "-q", f"file://{ROOT}", "a clone")
    sample = Mount(tmp_path / "a clone/build/sample")
    try:
        assert "fusermount3 -u" in build("a clone/scripts/run")
        assert (sample.attach() / "layer/attn/attn.1.bin").exists()
    finally:
        sample.unmount()
    shutil.copy("a clone/build/sample.hry", ".")
    Path("sample.hry").chmod(0o644)
    Path("fstab").write_text(examples("docs/recipes.md", "fstab")[0].splitlines()[0] + "\n")
    wanted = b"/mnt/model/embedding.bin\n" * 4 + b"ok: 8 items\n"

    install = "meson install --quiet --no-rebuild -C 'a clone/build' >/dev/null"
    assert privately(f"{THROWAWAY}{install}{MOUNT_EVERY_WAY}").stdout == wanted
    package = build("a clone/scripts/package", "dist").strip()
    shutil.rmtree("a clone")
    install = f"PATH=$PATH:/usr/sbin dpkg --no-triggers '--path-include=*' -i {package} >/dev/null"
    unit = "grep -q ^ExecStart=/usr/bin/hurray /usr/lib/systemd/system/hurray-serve.service"
    assert privately(f"{THROWAWAY}{install}{MOUNT_EVERY_WAY}{unit}").stdout == wanted
