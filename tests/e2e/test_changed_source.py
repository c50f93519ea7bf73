"""Whatever is done to a local source, a reader gets the old bytes or an error."""

import contextlib
import errno
import mmap
import os
import re
import subprocess
import threading

import pytest

from tests.support import wire
from tests.support.harness import (
    HURRAY,
    MIB,
    bare_mapping,
    check_file,
    hurray,
    need_erofs,
    noise,
    read_at,
    run,
    wait_until,
)

FORMATS = pytest.mark.parametrize("encode", [wire.stream, wire.container])
OLD, NEW = (wire.dense(noise(12 * MIB + 345, seed), "t") for seed in (1, 2))


def shell(command):
    return lambda: subprocess.run(command, shell=True, capture_output=True, timeout=60)


def write_through_a_mapping():
    with open("source", "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        mapped[:] = read_at("new", 0, len(mapped))
    os.utime("source", (1, 1))


def truncate_by_name():
    size = os.path.getsize("source")
    os.truncate("source", 0)
    os.truncate("source", size)


CHANGES = {
    "cp": shell("cp new source"),
    "cp with equal dates": shell("cp -p new source"),
    "dd and touch": shell("dd if=new of=source bs=1M conv=notrunc && touch -r new source"),
    "preallocated": shell(": > source; fallocate -l 13M source"),
    "punched": shell("fallocate -p -o 5M -l 4M source"),
    "mapping": write_through_a_mapping,
    "truncate(2)": truncate_by_name,
}


@pytest.fixture
def source(store):
    """source(encode) gives ./source, beside ./new of the same size and date."""

    def write(encode):
        for name, tensor in ("new", NEW), ("source", OLD):
            os.utime(path := store(encode([tensor]), name), (1, 1))
        return path

    return write


def buffer_of(mounted):
    return mounted / mounted.names()[0]


def assert_old_or_error(read):
    """read(offset, size) is tried on every MiB. Returns how often it failed."""
    failures = 0
    for offset in range(0, 12 * MIB, MIB):
        try:
            is_old = read(offset, MIB) == OLD.buffers[0][offset:][:MIB]
            assert is_old, f"wrong bytes at {offset}"
        except OSError as error:
            assert error.errno in (errno.EIO, errno.ESTALE, errno.EFAULT)
            failures += 1
    return failures


def read_from(file):
    def read(offset, size):
        data = b""
        while len(data) < size:
            more = os.pread(file.fileno(), size - len(data), offset + len(data))
            assert more, "the file ends early"
            data += more
        return data

    return read


@pytest.mark.parametrize("change", CHANGES)
def test_a_source_changed_under_its_readers(io, change, mount, source):
    mounted = mount(source(wire.container), f"io={io}")
    with open(path := buffer_of(mounted), "rb") as file, bare_mapping(path) as mapped:
        assert read_from(file)(0, 10) == OLD.buffers[0][:10]
        with contextlib.suppress(OSError):
            CHANGES[change]()
        failures = assert_old_or_error(read_from(file)) + assert_old_or_error(mapped)
        failures += assert_old_or_error(lambda *where: read_at(path, *where))
    assert bool(failures) == (io != "extents" or change == "truncate(2)")


@pytest.mark.parametrize("change", CHANGES)
@FORMATS
def test_a_source_changed_before_it_is_read(change, encode, mount, source):
    mounted = mount(source(encode))
    CHANGES[change]()
    for path in buffer_of(mounted), mounted / ".views/safetensors/model.safetensors":
        with pytest.raises(OSError) as caught:
            path.read_bytes()
        assert caught.value.errno in (errno.ESTALE, errno.EIO)
    assert "modified" in mounted.status()["errors"][0]["message"]


@FORMATS
@pytest.mark.parametrize("opened_before", [False, True])
def test_a_truncated_source_gives_an_error_never_zeros(io, encode, opened_before, mount, source):
    path, got = buffer_of(mount(source(encode), f"io={io}")), b""
    with open(path if opened_before else os.devnull, "rb", buffering=0) as early:
        os.truncate("source", 10 * MIB + 1234)
        with (
            pytest.raises(OSError) as caught,
            early if opened_before else open(path, "rb", buffering=0) as file,
        ):
            while data := file.read(MIB):
                got += data
    assert caught.value.errno == errno.EIO and OLD.buffers[0].startswith(got)


def test_a_writer_that_races_the_reader(io, mount, source):
    def overwrite():
        with contextlib.suppress(OSError), open("source", "r+b", buffering=0) as file:
            file.write(new)

    path = buffer_of(mount(source(wire.container), f"io={io}"))
    new, writer = wire.container([NEW]), threading.Thread(target=overwrite)
    with open(path, "rb") as file:
        writer.start()
        assert_old_or_error(read_from(file))
        writer.join()


@pytest.mark.parametrize("in_use", [False, True])
def test_changes_that_change_no_byte(io, in_use, mount, source):
    commands = ["touch source", "touch -d 2001-02-03 source", "touch -a source", "chmod 640 source"]
    commands += ["ln source link", "rm link", "mv source other; mv other source"]
    commands += ["touch source; chmod 600 source; touch source", "mv new source"]
    path = buffer_of(mount(source(wire.container), f"io={io}"))
    with open(path if in_use else os.devnull, "rb"):
        for number, command in enumerate(commands):
            run("sh", "-ec", command)
            offset = (11 - number) * MIB
            assert read_at(path, offset, 9) == OLD.buffers[0][offset:][:9], command
    check_file(path, OLD.buffers[0])


def can_write(path):
    try:
        os.close(os.open(path, os.O_WRONLY))
    except OSError as error:
        assert error.errno in (errno.ETXTBSY, errno.EPERM)  # The latter before Linux 6.14.
        return False
    return True


@pytest.mark.parametrize("use", [open, bare_mapping])
@pytest.mark.parametrize("owner", [0, 65534])
def test_writers_are_refused_only_while_extents_are_in_use(use, owner, mount, source):
    need_erofs()
    os.chown(path := source(wire.container), owner, 0)
    first, second = mount(path), mount(path)
    assert can_write(path)
    with use(first / "t.bin"):
        check_file(second / "t.bin", OLD.buffers[0])
        assert hurray("verify", path).startswith(b"ok")
        assert not can_write(path) and not can_write(path)
    wait_until(lambda: can_write(path))
    check_file(first / "t.bin", OLD.buffers[0])
    assert (first.status()["reads"], second.status()["reads"]) == (0, 0)


def test_a_writer_that_was_there_first_sends_readers_to_the_relay(mount, source):
    need_erofs()
    with open(path := source(wire.container), "r+b", buffering=0) as writer:
        mounted = mount(path)
        with open(mounted / "t.bin", "rb") as file:
            assert read_from(file)(0, 10) == OLD.buffers[0][:10]
            status = mounted.status()
            assert status["opens"]["relay"] and "for writing" in status["errors"][0]["message"]
            writer.write(wire.container([NEW]))
            assert assert_old_or_error(read_from(file))


def test_a_mapping_that_was_written_to_before_the_mount(mount, source):
    with open(path := source(wire.stream), "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        mapped[:] = wire.stream([OLD])
        os.utime(path, (1, 1))
        served = buffer_of(mount(path))
        mapped[:] = wire.stream([NEW])
        assert assert_old_or_error(lambda *where: read_at(served, *where)) == 12


@pytest.mark.parametrize("shared_bytes", [0, 3 * MIB])
@pytest.mark.parametrize("mode", ["wb", "r+b"])
def test_a_followed_file_that_starts_again(shared_bytes, mode, mount, save):
    """The second run may have the same descriptors, and begin with the same data."""
    first = wire.stream([OLD])
    mounted = mount(path := save(first), "follow")
    with open(mounted / "000000.bin", "rb") as file:
        with open(path, mode) as producer:
            producer.write(first[:shared_bytes] + wire.stream([NEW, NEW])[shared_bytes:])
        assert assert_old_or_error(read_from(file)) >= 9
    wait_until(lambda: mounted.status()["stream"]["state"] == "torn")
    assert mounted.names() == ["000000.bin", "000000.json"]


def test_a_followed_file_may_be_touched_and_opened_again(mount, save):
    content = wire.stream([OLD, NEW])
    mounted = mount(path := save(b""), "follow")
    for start in range(0, len(content), step := 5 * MIB + 1):
        with open(path, "ab") as producer:
            producer.write(content[start:][:step])
        run("touch", path)
    wait_until((mounted / "000001.bin").exists)
    check_file(mounted / "000000.bin", OLD.buffers[0])
    check_file(mounted / "000001.bin", NEW.buffers[0])


@pytest.mark.parametrize("change", ["cp -p new source", ": > source"])
@pytest.mark.parametrize("flags", [[], ["--stream"]])
def test_pack_blames_an_input_that_changes(change, flags, spawn, source):
    """A copy begins by emptying the file, and a read may come at that moment."""
    command = HURRAY, "pack", source(wire.container), "-o", "-", *flags
    packing = spawn(*command, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    assert packing.stdout.read(MIB)
    run("sh", "-c", change)
    said = packing.communicate()[1].decode()
    assert packing.returncode == 1
    assert re.fullmatch(r"hurray: item \w+: the file was (modified|truncated) while in use\n", said)
