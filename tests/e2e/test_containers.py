"""One mount for a node's containers. The node and each container are real mount namespaces, and
the commands are those of the manual. No container engine runs: its bind is made by mount(8)."""

import ctypes
import errno
import mmap
import os
import re
import select
import signal
from pathlib import Path

import numpy as np
import pytest

from tests.support import docs
from tests.support.folders import MODEL, weights
from tests.support.harness import AS_NOBODY, MIB, Mount, locked_mapping, need_root, noise, run

pytestmark = pytest.mark.plain_build
PAGE = "docs/containers.md"
WEIGHTS = weights(w=noise(4 * MIB).tobytes())


def commands(heading, page=PAGE):
    return docs.examples(page, "sh", heading)[0]


class Namespace:
    """A mount namespace, which lasts as long as its process."""

    def __init__(self, spawn, script, parent=None):
        """As under a container engine, it starts with slaves of the parent's shared mounts."""
        unshare = ["unshare", "--mount", "--propagation", "slave" if parent else "private"]
        command = (
            *(parent.enter if parent else []),
            *unshare,
            "sh",
            "-ec",
            f"{script}; echo; read _",
        )
        self.process = spawn(*command, stdin=-1, stdout=-1)
        assert self.process.stdout.readline() == b"\n"
        self.enter = "nsenter", "--mount", f"--target={self.process.pid}"
        self.root = Path(f"/proc/{self.process.pid}/root")

    def end(self):
        self.process.kill()
        self.process.wait(60)


class Container(Namespace):
    """Its own files are under /srv, where `path` is what it has bound of the node's."""

    def __init__(self, spawn, node, bind):
        self.path = f"/srv{bind['dst']}"
        script = f"""mount -t tmpfs own /srv; mkdir {self.path}
            mount --rbind {bind["src"]} {self.path}
            mount --make-{bind.get("bind-propagation", "rprivate")} {self.path}
            mount -o remount,bind,ro {self.path}; umount -l /mnt"""
        super().__init__(spawn, script, node)

    def __truediv__(self, name):
        return self.root / self.path[1:] / name

    def read(self, name, user=(), status=0):
        result = run(*self.enter, *user, "cat", f"{self.path}/{name}", status=status)
        return result.stderr if status else result.stdout


class Node(Namespace):
    """It has an empty /mnt, which is private, and keeps no other test's mounts alive."""

    def __init__(self, spawn):
        script = "umount -a -l -i -t fuse.hurray 2>/dev/null || true; mount -t tmpfs node /mnt"
        super().__init__(spawn, script)
        self.spawn, self.containers, self.daemons = spawn, [], []

    def sh(self, script, status=0):
        docker = 'docker() { echo "$@"; }\n'
        return run(*self.enter, "sh", "-ec", docker + script, env=docs.environment(), status=status)

    def mount(self, script):
        """For a script that mounts the model. Gives its daemon, with what the script `printed`."""
        printed = self.sh(script).stdout
        self.daemons.append(Mount(self.root / "mnt/models/gpt2").attach())
        self.daemons[-1].printed = printed
        return self.daemons[-1]

    def start(self, arguments=None, **changes):
        """A container with the bind that these arguments of `docker` ask for."""
        arguments = arguments or self.sh(commands("Docker")).stdout
        fields = re.fullmatch(r"run --mount type=bind,(\S+) IMAGE\n", arguments.decode())[1]
        bind = dict(field.partition("=")[::2] for field in fields.split(","))
        self.containers.append(Container(self.spawn, self, bind | changes))
        return self.containers[-1]

    def end(self):
        for container in self.containers:
            container.end()
        self.sh("umount -l /mnt")
        super().end()
        for daemon in self.daemons:
            daemon.wait_for_exit()


@pytest.fixture
def origin(hub):
    """The server that has the weights."""
    hub.publish("openai-community/gpt2", {"config.json": {}, MODEL: WEIGHTS})
    return hub.store


@pytest.fixture
def node(fuse, spawn, origin):
    need_root()
    node = Node(spawn)
    yield node
    node.end()


def has_ended(daemon):
    return bool(select.select([daemon.daemon], [], [], 0)[0])


def is_resident(path):
    """Whether the page cache has all of the file, without reading any."""
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapped:
        pages = ctypes.create_string_buffer(-(-len(mapped) // mmap.PAGESIZE))
        start = ctypes.c_void_p(np.frombuffer(mapped, np.uint8).ctypes.data)
        assert ctypes.CDLL(None).mincore(start, ctypes.c_size_t(len(mapped)), pages) == 0
        return all(page & 1 for page in pages.raw)


def test_containers_share_one_download_and_one_copy_in_memory(node, origin):
    heading = "Share one cached copy between processes and containers"
    docker = node.mount(commands(heading, "README.md")).printed
    first, second, name = node.start(docker), node.start(docker), f"gpt2/{MODEL}"
    assert not is_resident(second / name)
    assert first.read(name) == WEIGHTS
    with locked_mapping(first / name):
        assert is_resident(second / name) and is_resident(node.root / "mnt/models" / name)
        assert second.read(name, AS_NOBODY) == WEIGHTS
    assert len(WEIGHTS) <= origin.sent < len(WEIGHTS) * 1.25


def test_a_running_container_gets_the_mount_and_its_restart(node, origin):
    node.sh(commands("A shared folder"))
    container, name = node.start(), f"gpt2/{MODEL}"
    assert b"No such file" in container.read(name, status=1)
    old = node.mount(commands("On the node"))
    assert container.read(name, AS_NOBODY) == WEIGHTS
    sent = origin.sent

    with open(container / name, "rb") as held:
        assert b"busy" in node.sh("umount /mnt/models/gpt2", status=32).stderr
        new = node.mount(commands("Restarting the mount"))
        assert container.read(name, AS_NOBODY) == WEIGHTS
        assert (
            new.pid != old.pid
            and (container / name).stat().st_dev != os.fstat(held.fileno()).st_dev
        )
        os.posix_fadvise(held.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        assert held.read() == WEIGHTS and not has_ended(old)
    old.wait_for_exit()
    assert origin.sent - sent < MIB

    node.sh("umount /mnt/models/gpt2")
    new.wait_for_exit()
    assert os.listdir(container / "gpt2") == []


def test_a_running_container_outlives_a_killed_daemon(node):
    node.sh(commands("A shared folder"))
    killed, container, name = node.mount(commands("On the node")), node.start(), f"gpt2/{MODEL}"
    with open(container / name, "rb") as held:
        os.kill(killed.pid, signal.SIGKILL)
        killed.wait_for_exit()
        assert b"Transport endpoint is not connected" in container.read(name, status=1)
        node.mount(commands("Restarting the mount"))
        assert container.read(name) == WEIGHTS
        with pytest.raises(OSError) as failure:
            held.read()
        assert failure.value.errno in (errno.EIO, errno.ENOTCONN)


def test_binds_that_miss_a_mount_or_a_restart(node):
    private = {"bind-propagation": "rprivate"}
    node.sh("mkdir -p /mnt/models/gpt2")
    too_early = [node.start()]  # Before the folder is shared.
    node.sh(commands("A shared folder"))
    too_early.append(node.start(**private))
    old = node.mount(commands("On the node"))
    assert [os.listdir(container / "gpt2") for container in too_early] == [[], []]

    stale = node.start(**private), node.start(src="/mnt/models/gpt2")
    paths = stale[0] / "gpt2" / MODEL, stale[1] / MODEL
    device = paths[0].stat().st_dev
    node.mount(commands("Restarting the mount"))
    for container, path in zip(stale, paths, strict=True):
        assert path.stat().st_dev == device and path.read_bytes() == WEIGHTS and not has_ended(old)
        container.end()
    old.wait_for_exit()


@pytest.mark.parametrize("options", ["", ",allow_other,gid=1,umask=007"])
def test_who_is_kept_out(options, node):
    node.mount(commands("On the node").replace(",allow_other", options))
    container, name = node.start(), f"gpt2/{MODEL}"
    assert b"Permission denied" in container.read(name, AS_NOBODY, status=1)
    member = ["setpriv", "--reuid=65534", "--regid=1", "--clear-groups"] if options else []
    assert container.read(name, member) == WEIGHTS


def test_the_pod_has_the_bind_that_docker_has():
    pod = dict(re.findall(r"(\w+): (.+)", docs.examples(PAGE, "yaml")[0]))
    assert (pod["mountPropagation"], pod["readOnly"]) == ("HostToContainer", "true")
    bind = f"src={pod['path']},dst={pod['mountPath']},readonly,bind-propagation=rslave"
    assert bind in commands("Docker")
