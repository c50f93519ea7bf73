"""Other users of the server's machine get what they could read themselves."""

import os
import signal
import socket
import struct
import subprocess

import pytest

from tests.support import peer, wire
from tests.support.folders import PLAIN, write_folder
from tests.support.harness import AS_NOBODY, hurray, noise, reserve_port, run, wait_until

NOBODY = 65534
TENSOR = wire.dense(noise(9), "t")
FILE, ITEM = wire.container([TENSOR]), wire.stream([TENSOR])


@pytest.fixture
def place(public, monkeypatch):
    """Works in a folder that others can reach, where they have one for their output."""
    monkeypatch.chdir(public)
    (public / "out").mkdir()
    os.chown(public / "out", NOBODY, NOBODY)
    return write_folder(public, {"item.hry": ITEM})


def as_other(*arguments, groups=None):
    identity = [*AS_NOBODY[:-1], f"--groups={groups}"] if groups else AS_NOBODY
    command = [*identity, "./hurray", *arguments, "--cache-dir", "out"]
    return subprocess.run(command, capture_output=True, timeout=60)


def set_access_list(path, user, bits):
    """As setfacl would, with a mask that takes nothing away."""
    mode = os.stat(path).st_mode
    rules = [
        (1, mode >> 6 & 7, 0),
        (2, bits, user),
        (4, mode >> 3 & 7, 0),
        (16, 7, 0),
        (32, mode & 7, 0),
    ]
    value = struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *rule) for rule in rules)
    os.setxattr(path, "system.posix_acl_access", value)


@pytest.mark.parametrize("listen", [None, "hurray://[::1]", "hurray+unix://socket"])
def test_they_read_what_they_could_open(listen, place, serve):
    names = "open private own group shut_group granted denied closed/f blind/f to_private".split()
    write_folder("in", {f"{name}.hry": FILE for name in names[:-1]})
    os.symlink("closed/f.hry", "in/to_private.hry")
    run("sh", "-ec", "cd in; chmod 600 private.hry own.hry granted.hry; chown 65534 own.hry")
    run("sh", "-ec", "cd in; chgrp 65534 *group.hry; chmod 640 group.hry; chmod 604 shut_group.hry")
    run("sh", "-ec", "cd in; chmod 700 closed; chmod 711 blind")
    set_access_list("in/granted.hry", NOBODY, 4)
    set_access_list("in/denied.hry", NOBODY, 0)
    if listen == "hurray://[::1]":
        with socket.create_server(("::1", 0), family=socket.AF_INET6) as probe:
            listen += f":{probe.getsockname()[1]}"
    url = serve("in", listen=listen, umask=0).url
    readable = []
    for name in names:
        could = not subprocess.run(
            [*AS_NOBODY, "cat", f"in/{name}.hry"], capture_output=True
        ).returncode
        assert as_other("get", url, f"{name}.hry/t", "-o", "out/x").returncode == (not could), name
        assert hurray("get", url, f"{name}.hry/t", "-o", "-") == ITEM
        readable += [name] * could
    assert readable == ["open", "own", "group", "granted", "blind/f"]
    listing = as_other("ls", url, "--json")
    assert listing.returncode == 0 and listing.stdout.count(b"\n") == 4
    assert b"closed" not in listing.stdout and b"private" not in listing.stdout + listing.stderr
    absent, closed = (as_other("get", url, f"closed/{n}.hry/t", "-o", "out/x") for n in "gf")
    assert absent.stderr.replace(b"g.hry", b"f.hry") == closed.stderr


def test_a_socket_tells_their_groups(place, serve):
    write_folder("in", {"m.hry": FILE})
    run("sh", "-ec", "chgrp 4321 in/m.hry; chmod 640 in/m.hry")
    get = "get", serve("in", listen="hurray+unix://socket", umask=0).url, "m.hry/t", "-o", "out/x"
    assert (as_other(*get).returncode, as_other(*get, groups="4321").returncode) == (1, 0)


@pytest.mark.parametrize("closed", ["above", "above/model/config.json", "above/model/sub"])
@pytest.mark.parametrize("served", ["above", "above/model"])
def test_a_model_is_for_those_who_can_read_all_of_it(closed, served, place, serve):
    write_folder("above/model", PLAIN | {"sub/secret": b"private"})
    url = serve(served).url + "/model" * (served == "above")
    assert b"private" in as_other("pack", url, "-o", "-").stdout
    os.chmod(closed, 0o700)
    assert b"private" not in as_other("pack", url, "-o", "-").stdout
    assert b"private" in hurray("pack", url, "-o", "-")


def test_a_pipe_is_not_theirs(place, serve):
    reading, writing = os.pipe()
    os.write(writing, ITEM)
    os.close(writing)
    url = serve("-", stdin=reading).url
    os.close(reading)
    assert b"--insecure" in as_other("ls", url).stderr
    assert hurray("get", url, "000000", "-o", "-") == ITEM


def test_they_cannot_write_without_a_key_or_insecure(place, serve, certificates):
    (place / "key").write_text("a" * 64)
    (place / "store").mkdir(0o755)
    write_folder("model", PLAIN)
    for name in "ca.pem", "server.pem", "server.key":
        (place / name).write_bytes((certificates / name).read_bytes())
    for scheme, on_server, on_client, may in [
        ("hurray", [], [], False),
        ("hurrays", ["--cert", "server.pem", "--key", "server.key"], ["--ca", "ca.pem"], False),
        ("hurrays", ["--psk-file", "key"], ["--psk-file", "key"], True),
        ("hurray", ["--insecure"], [], True),
    ]:
        url = serve("--store", "store", *on_server, scheme=scheme).url
        hurray("put", url, "k", "item.hry", *on_client)
        assert as_other("get", url, "k", "-o", "out/x", *on_client).returncode == 0
        for command in ("put", url, "k", "item.hry"), ("put", url, "k", "model"), ("rm", url, "k"):
            result = as_other(*command, *on_client)
            assert result.returncode == (not may) and (may or b"need a key" in result.stderr)
        assert os.listdir("store") == ["k.hry"] * (not may)


def test_a_new_store_is_private(place, serve):
    url = serve(write_folder("in", {"m.hry": FILE}), "--store", "store").url
    hurray("put", url, "k", "item.hry")
    assert as_other("get", url, "k", "-o", "out/x").returncode == 1
    assert as_other("ls", url, "--json").stdout.count(b"\n") == 1


def connect_as_other(port, **keywords):
    """The kernel gives a socket to the user who makes it."""
    "".encode("idna")  # That user may be unable to import it.
    os.seteuid(NOBODY)
    try:
        return peer.Client(port, **keywords)
    finally:
        os.seteuid(0)


def test_a_version_is_theirs_until_it_is_made_private(place, serve, connect):
    write_folder("in", {"gone.hry": FILE, "shut.hry": FILE, "private.hry": FILE})
    os.chmod("in/private.hry", 0o600)
    server = serve("in")
    owner, other = connect(server), connect_as_other(server.port)
    other.get(".hurray/catalog")
    keys = {}
    for name in "gone", "shut", "private":
        generation = peer.generation_of(owner, f"/{name}.hry")
        keys[name] = f".hurray/range/{generation}/0/0/0/9/file/{name}.hry"
    assert other.get(keys["shut"]).endswith(TENSOR.buffers[0])
    os.chmod("in/shut.hry", 0o600)
    os.unlink("in/gone.hry"), os.unlink("in/private.hry")

    def is_refused(name):
        try:
            other.get(keys[name])
        except peer.Refusal:
            return True

    wait_until(lambda: is_refused("shut"))
    assert is_refused("private") and not is_refused("gone")
    other.close()


@pytest.mark.parametrize("host", ["127.0.0.1", "[::1]"])
def test_users_are_told_apart_without_netlink(host, place, serve, spawn):
    with reserve_port() as holder:
        server = serve("--store", "store", listen=f"hurray://{host}:{holder.getsockname()[1]}")
    options = "-f", "-o", "log", "-e", "socket", "-e", "inject=socket:error=EAFNOSUPPORT"
    tracer = spawn("strace", *options, "-p", str(server.pid), stderr=subprocess.PIPE)
    assert b"attached" in tracer.stderr.readline()
    hurray("put", server.url, "k", "item.hry")
    assert b"need a key" in as_other("rm", server.url, "k").stderr
    tracer.terminate()
    tracer.wait()
    assert "AF_NETLINK" in (place / "log").read_text()
    assert [b"user 0 " in server.stderr.readline(), b"user 65534 " in server.stderr.readline()] == [
        True
    ] * 2


def test_a_connection_that_is_closed_already_is_not_roots(place, serve):
    """The kernel gives user 0 for a socket that has no process any more."""
    server = serve("--store", "store")
    os.kill(server.pid, signal.SIGSTOP)
    os.waitid(os.P_PID, server.pid, os.WSTOPPED)
    try:
        hasty = connect_as_other(server.port, greet=False)
        hello = peer.message(peer.CLIENT_HELLO, 1, peer.hello())
        hasty.socket.sendall(hello + peer.put_messages(2, "k", TENSOR))
        hasty.close()
    finally:
        os.kill(server.pid, signal.SIGCONT)
    assert b"127.0.0.1: refused an upload of k" in server.stderr.readline()
    assert os.listdir("store") == []
