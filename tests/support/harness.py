"""Running the programs, and checking what a mount shows against the model."""

import contextlib
import ctypes
import errno
import json
import mmap
import os
import re
import select
import socket
import subprocess
import time
import urllib.request
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / os.environ.get("HURRAY_BUILD", "build")
HURRAY, MOUNT = BUILD / "hurray", BUILD / "mount.hurray"
MIB = 1 << 20
LIBC = ctypes.CDLL(None)
AS_NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]


def need(condition, what):
    if not condition:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"needs {what}")


def need_root():
    need(os.geteuid() == 0, "root")


def has_erofs():
    """Whether `extents` and `relay` must work. Some versions between these can have them too."""
    version = tuple(map(int, re.findall(r"\d+", os.uname().release)[:3]))
    return os.geteuid() == 0 and (version >= (7,) or (6, 12, 80) <= version < (6, 13))


def need_erofs():
    need(has_erofs(), "root, and Linux 6.12.80 or 7.0")


def run(*command, status=0, **keywords):
    result = subprocess.run(command, capture_output=True, timeout=150, **keywords)
    assert result.returncode == status, result.stderr.decode(errors="replace")
    return result


def privately(script, *arguments, **keywords):
    """Runs a script in a mount namespace that keeps no other test's mounts alive."""
    need_root()
    script = f"umount -a -l -i -t fuse.hurray 2>/dev/null; set -e; {script}"
    return run("unshare", "--mount", "sh", "-c", script, "sh", *arguments, **keywords)


def hurray(*arguments, **keywords):
    return run(HURRAY, *arguments, **keywords).stdout


def refusal(*command, status=1, **keywords):
    """The one line of a command that fails."""
    lines = run(*command, status=status, **keywords).stderr.decode().splitlines()
    assert len(lines) == 1, lines
    return lines[0]


def capped_refusal(*command):
    """The same within 256 MiB and ten seconds of processor, unless a sanitizer needs more."""
    is_plain = b"san_" not in Path(command[0]).read_bytes()
    return refusal(*["prlimit", f"--data={256 * MIB}", "--cpu=10"] * is_plain, *command)


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)
    return result


def is_mounted(path):
    escaped = str(path).replace(" ", "\\040")
    return f" {escaped} " in Path("/proc/self/mounts").read_text()


def reserve_port():
    """A port that stays ours while the socket is open, and that a server can still listen on."""
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return holder


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def noise(size, seed=0):
    array = np.random.PCG64(seed).random_raw(-(-size // 8)).view(np.uint8)[:size]
    array.flags.writeable = False
    return array


def read_at(path, offset, size):
    with open(path, "rb", buffering=0) as file:
        file.seek(offset)
        data = b""
        while len(data) < size and (more := file.read(size - len(data))):
            data += more
        return data


def evict(*paths):
    for path in paths:
        with open(path, "rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@contextlib.contextmanager
def bare_mapping(path):
    """Maps a file and closes it, as C programs do and Python's mmap does not. Yields a function
    that reads a range of the mapping, and raises an OSError where a program would get SIGBUS."""
    libc, size_t, pointer = ctypes.CDLL(None), ctypes.c_size_t, ctypes.c_void_p
    libc.mmap.restype = pointer
    length = os.path.getsize(path)
    with open(path, "rb") as file:
        flags = mmap.PROT_READ, mmap.MAP_SHARED
        start = libc.mmap(None, size_t(length), *flags, file.fileno(), size_t(0))

    def read(offset=0, size=length):
        with open(os.memfd_create("copy"), "rb") as copy:
            if libc.pwrite(copy.fileno(), pointer(start + offset), size_t(size), size_t(0)) != size:
                raise OSError(errno.EFAULT, "a page of the mapping cannot be read")
            return copy.read()

    try:
        yield read
    finally:
        libc.munmap(pointer(start), size_t(length))


def locked_mapping(path):
    """Reads a file into the page cache and holds it there: a kernel may reclaim idle pages."""
    map_locked = 0x2000
    with open(path, "rb") as file:
        return mmap.mmap(file.fileno(), 0, mmap.MAP_SHARED | map_locked, mmap.PROT_READ)


def memory_of(pid, field="RssAnon"):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(field))


def open_files(pid):
    """Where a process's descriptors lead."""
    found = []
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(OSError):
            found.append(os.readlink(link))
    return found


def deleted_files(pid, folder):
    return [p for p in open_files(pid) if p.startswith(str(folder)) and p.endswith(" (deleted)")]


def metrics_of(server):
    """For a server that was started with --metrics: a function that gives them by name."""
    url = re.search(r"metrics on (.*)", server.stderr.readline().decode())[1]

    def scrape():
        with urllib.request.urlopen(url, timeout=30) as answer:
            lines = answer.read().decode().splitlines()
        return {line.split()[0]: float(line.split()[1]) for line in lines if line[0] != "#"}

    scrape.url = url
    return scrape


def exchange(one, other):
    """Swaps two names atomically."""
    at_cwd, rename_exchange = -100, 2
    names = [os.fsencode(name) for name in (one, other)]
    assert LIBC.renameat2(at_cwd, names[0], at_cwd, names[1], rename_exchange) == 0


@dataclass
class Mount:
    path: Path
    pid: int = 0
    daemon: int = -1  # A pidfd.

    def __truediv__(self, name):
        return self.path / name

    def json(self, name):
        return json.loads((self / name).read_bytes(), parse_constant=pytest.fail)

    def status(self):
        return self.json(".hurray/status.json")

    def names(self):
        return [name for name in os.listdir(self.path) if name != ".hurray"]

    def attach(self):
        self.pid = self.status()["pid"]
        self.daemon = os.pidfd_open(self.pid)
        return self

    def wait_for_exit(self):
        assert select.select([self.daemon], [], [], 60)[0], "the daemon is still there"

    def unmount(self):
        subprocess.run(["fusermount3", "-quz", self.path], capture_output=True, timeout=60)
        if self.daemon >= 0:
            self.wait_for_exit()


def maps_as(path, content, flags=mmap.MAP_SHARED):
    """Compares without the GIL: a page fault may wait for a server that is one of our threads."""
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, flags, mmap.PROT_READ) as mapped:
        start = ctypes.c_void_p(np.frombuffer(mapped, np.uint8).ctypes.data)
        size = ctypes.c_size_t(len(content))
        return len(mapped) == len(content) and LIBC.memcmp(start, bytes(content), size) == 0


def check_file(path, content):
    assert path.read_bytes() == content, path
    assert path.stat().st_blocks * 512 >= len(content)
    for flags in [mmap.MAP_SHARED, mmap.MAP_PRIVATE] if content else []:
        assert maps_as(path, content, flags), path


def stem_of(item, position):
    return item.name or f"{position:06d}"


def check_tree(folder, items):
    """For items whose names need no escapes."""
    names = []
    for position, item in enumerate(items):
        stem = stem_of(item, position)
        sidecar = json.loads((folder / f"{stem}.json").read_bytes())
        got = [sidecar[key] for key in ("name", "index", "dtype", "shape", "byte_offset")]
        assert got == [item.name, position, item.dtype, item.shape, item.byte_offset]
        assert sidecar["layout"]["kind"] == item.layout
        for role, content in zip(item.roles, item.buffers, strict=True):
            names.append(f"{stem}.{role}")
            check_file(folder / names[-1], content)
        if item.layout == "composite":
            names.append(stem)
            check_tree(folder / stem, item.members)
        names.append(f"{stem}.json")
    assert [name for name in os.listdir(folder) if name != ".hurray"] == names


def in_numpy_type(values):
    if values.dtype.type.__module__ == "numpy":
        return values
    name = values.dtype.name
    with np.errstate(all="ignore"):
        return values.astype("f4" if "float" in name else "u1" if name[0] == "u" else "i1")


def assert_same(got, wanted):
    """Bit for bit, except that one NaN is as good as another."""
    assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
    if got.dtype.kind == "c":
        return assert_same(*(np.array([array.real, array.imag]) for array in (got, wanted)))
    with np.errstate(all="ignore"):
        known = wanted == wanted
        assert np.array_equal(got == got, known)
    assert got[known].tobytes() == wanted[known].tobytes()


def check_values(folder, items):
    for position, item in enumerate(items):
        stem = stem_of(item, position)
        if item.values is None:
            assert not (folder / f"{stem}.npy").exists()
        else:
            assert_same(np.load(folder / f"{stem}.npy"), in_numpy_type(np.asarray(item.values)))
        if item.members:
            check_values(folder / stem, item.members)
