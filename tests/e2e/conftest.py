import contextlib
import gc
import itertools
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest

from tests.support import model, peer, wire
from tests.support.harness import (
    HURRAY,
    LIBC,
    MIB,
    MOUNT,
    Mount,
    evict,
    need,
    need_erofs,
    need_root,
    noise,
    reserve_port,
    run,
)
from tests.support.hub import Hub
from tests.support.web import Web


def pytest_configure():
    """Keeps freed buffers. Faulting in new pages for each would take a tenth of the whole run."""
    trim_threshold, mmap_threshold, top_pad = -1, -3, -2
    LIBC.mallopt(mmap_threshold, 32 * MIB)
    LIBC.mallopt(trim_threshold, 256 * MIB)
    LIBC.mallopt(top_pad, 16 * MIB)


def pytest_collection_modifyitems(items):
    """The longest test goes first, so that no worker is left alone with it at the end."""
    items.sort(key=lambda item: item.path.name != "test_install.py")


def pytest_collection_finish():
    """Each test that mounts collects garbage, and need not go through all the imports for that."""
    gc.freeze()


@pytest.fixture(autouse=True)
def environment(tmp_path, monkeypatch):
    """Keeps caches in the test's folder, and fails the test if a sanitizer reported anything."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_CONFIG_FILE", "aws-config")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", "aws-credentials")
    for name in "ASAN_OPTIONS", "UBSAN_OPTIONS", "TSAN_OPTIONS":
        monkeypatch.setenv(name, f"log_path={tmp_path}/sanitizer:allocator_may_return_null=1")
    yield
    assert not "".join(log.read_text() for log in tmp_path.glob("sanitizer.*"))


@pytest.fixture
def fuse():
    need(os.access("/dev/fuse", os.R_OK | os.W_OK), "access to /dev/fuse")


@pytest.fixture
def mount(tmp_path, fuse, environment):
    """mount(source, option...) gives a Mount, whose daemon must be gone by the end of the test."""
    numbers = itertools.count()
    with contextlib.ExitStack() as stack:

        def start(source, *options, at=None, **keywords):
            mounted = Mount(at or tmp_path / f"mnt{next(numbers)}")
            mounted.path.mkdir(exist_ok=True)
            stack.callback(mounted.unmount)
            mounted.said = run(
                MOUNT, source, mounted.path, "-o", ",".join(options), **keywords
            ).stderr.decode()
            return mounted.attach()

        yield start
        gc.collect()  # A forgotten mapping would keep its daemon alive.


@pytest.fixture
def live(mount, tmp_path):
    """live(kind, option...) gives a mount, and a file to write its stream to."""
    with contextlib.ExitStack() as stack:

        def start(kind, *options):
            if kind == "pipe":
                reading, target = os.pipe()
                mounted = mount("-", *options, stdin=reading)
                os.close(reading)
            else:
                target = tmp_path / "source"
                os.mkfifo(target) if kind == "fifo" else target.touch()
                mounted = mount(target, *options, *["follow"] * (kind == "file"))
            return mounted, stack.enter_context(open(target, "wb", buffering=0))

        yield start


@pytest.fixture
def spawn(environment):
    with contextlib.ExitStack() as stack:

        def start(*command, **keywords):
            process = stack.enter_context(subprocess.Popen(command, **keywords))
            stack.callback(process.kill)
            return process

        yield start


@pytest.fixture
def serve(spawn):
    """serve(argument...) gives the process, with its `url` and `port`, which can be used again."""
    with contextlib.ExitStack() as stack:

        def stop(process):
            if process.poll() is None:
                process.terminate()
                assert process.wait(60) == 0

        def start(*arguments, port=None, scheme="hurray", listen=None, **keywords):
            port = port or stack.enter_context(reserve_port()).getsockname()[1]
            listen = listen or f"{scheme}://127.0.0.1:{port}"
            log = {"stderr": subprocess.PIPE, "pipesize": 1 << 20}  # Most tests never read it.
            server = spawn(HURRAY, "serve", *arguments, "--listen", listen, **log, **keywords)
            stack.callback(stop, server)
            said = server.stderr.readline().decode()
            assert re.search(r"listening on (.*)", said), said
            server.url, server.port = listen, port
            return server

        yield start


@pytest.fixture
def connect():
    """connect(server) gives a client that was written from the specification."""
    with contextlib.ExitStack() as stack:
        yield lambda server, **how: stack.enter_context(
            contextlib.closing(peer.Client(server.port, **how))
        )


@pytest.fixture
def web():
    """web(script) gives a scripted HTTP server."""
    with contextlib.ExitStack() as stack:
        yield lambda script, **keywords: stack.enter_context(Web(script, **keywords))


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """A Hub that hf:// addresses lead to, without this machine's own token and settings."""
    for name in [name for name in os.environ if name.startswith(("HF_", "HUGGING"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hf-home"))
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    with Hub() as server:
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        yield server


@pytest.fixture
def save(tmp_path):
    """save(content) gives the path of a new file."""
    numbers = itertools.count()

    def write(content, name=None):
        path = tmp_path / (name or f"file{next(numbers)}.hry")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        return path

    return write


@pytest.fixture(params=["cached", "cold"])
def store(request, save):
    """As save(), twice: whether the source is in the page cache decides how it is read."""

    def write(*arguments):
        path = save(*arguments)
        if request.param == "cold":
            evict(path)
        return path

    return write


@pytest.fixture(params=["extents", "relay", "direct", "splice"])
def io(request):
    if request.param in ("extents", "relay"):
        need_erofs()
    return request.param


@pytest.fixture
def items():
    """A few of every kind, unnamed."""
    return [model.random_item(np.random.default_rng(seed)) for seed in range(40)]


@pytest.fixture(scope="session")
def big_bytes():
    return noise(24 * MIB + 12345).tobytes()


@pytest.fixture
def big(big_bytes):
    values = np.frombuffer(big_bytes, np.uint8)
    return wire.Tensor("uint8", [len(values)], [big_bytes], name="big", values=values)


@pytest.fixture
def small_disk(tmp_path):
    """A folder with room for 4 MiB."""
    need_root()
    folder = tmp_path / "disk"
    folder.mkdir()
    run("mount", "-t", "tmpfs", "-o", "size=4m", "small", folder)
    yield folder
    run("umount", "-l", folder)


@pytest.fixture
def public():
    """A folder that other users can reach, with a copy of the programs."""
    need_root()
    with tempfile.TemporaryDirectory(dir="/var/tmp", prefix="hurray-test-") as name:
        os.chmod(name, 0o755)
        for program in HURRAY, MOUNT:
            os.chmod(shutil.copy(program, name), 0o755)
        yield Path(name)


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    """NAME.pem and NAME.key for ca and other-ca, and for a server and a client that ca signed."""
    folder = tmp_path_factory.mktemp("tls")
    signed = ["-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "subjectAltName=IP:127.0.0.1"]
    for name, more in ("ca", []), ("other-ca", []), ("server", signed), ("client", signed):
        command = [
            "openssl",
            "req",
            "-x509",
            "-newkey",
            "ec",
            "-pkeyopt",
            "ec_paramgen_curve:P-256",
            "-nodes",
        ]
        names = ["-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.pem"]
        run(*command, *names, *more, cwd=folder)
    return folder
