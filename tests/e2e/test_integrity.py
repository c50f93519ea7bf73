"""Checksums: what `pack` stores, and that no damaged byte gets past whoever reads them."""

import contextlib
import errno
import io as streams
import os
import struct
import zipfile
from pathlib import Path

import hurray as reference
import numpy as np
import pytest

from tests.support import checkpoints, model, sums, wire
from tests.support.harness import (
    HURRAY,
    MIB,
    MOUNT,
    ROOT,
    bare_mapping,
    evict,
    hurray,
    need_erofs,
    noise,
    read_at,
    refusal,
    run,
    wait_until,
)
from tests.support.proxy import Link, Proxy
from tests.support.sums import BLOCK

UNCHECKED = "could not check the data"
A, W, Z = (noise(size, size).copy() for size in (1000, 3 * MIB + 777, 5000))
ITEMS = [wire.dense(A, "a"), wire.dense(W, "w"), wire.dense(Z, "z")]
BAD = 20 * BLOCK  # The block of w that gets damaged.
TOLD = f"item w: the {BLOCK} bytes at offset {BAD} do not match their checksum"


def pack(content, *flags):
    return hurray("pack", "-", "-o", "-", *flags, input=content)


@pytest.fixture(scope="module")
def sound():
    return pack(wire.container(ITEMS, {"k": "v"}))


def flip(content, *offsets):
    changed = bytearray(content)
    for offset in offsets:
        changed[offset] ^= 1
    return bytes(changed)


def place_of(content, data):
    return content.index(bytes(data[:64]))


@pytest.fixture
def damaged(sound):
    return flip(sound, place_of(sound, W) + BAD + 5000)


def verify(*arguments, status=0, **keywords):
    """What it says beside its verdict."""
    result = run(HURRAY, "verify", *arguments, status=status, **keywords)
    assert result.stdout.startswith(b"ok: ") == (status == 0)
    return result.stderr.decode()


def assert_eio(path, offset):
    with pytest.raises(OSError) as caught:
        read_at(path, offset, 1)
    assert caught.value.errno == errno.EIO


def check_all_but_the_block(mounted, inside=""):
    folder = mounted / inside
    assert_eio(folder / "w.bin", BAD + 5000)
    assert_eio(folder / "w.bin", BAD + BLOCK - 1)
    assert any(TOLD in error["message"] for error in mounted.status()["errors"])
    assert read_at(folder / "w.bin", 0, BAD) == W[:BAD].tobytes()
    assert read_at(folder / "w.bin", BAD + BLOCK, 3 * MIB) == W[BAD + BLOCK :].tobytes()
    assert (folder / "a.bin").read_bytes() == A.tobytes()
    assert (folder / "z.bin").read_bytes() == Z.tobytes()


@contextlib.contextmanager
def past_the_page_cache(path):
    """Gives read(offset, size), which reaches the daemon as it is."""
    fd = os.open(path, os.O_RDONLY | os.O_DIRECT)
    try:
        yield lambda offset, size: os.pread(fd, size, offset)
    finally:
        os.close(fd)


def test_the_record_is_as_documented(items, save):
    sizes = 0, 1, BLOCK - 1, BLOCK, BLOCK + 1, MIB + BLOCK + 1
    items = model.named(items + [wire.dense(noise(size)) for size in sizes])
    packed = pack(wire.container(items, {"k": "v", sums.KEY: sums.record([])}))
    index, _, start, size = struct.unpack_from("<QQQI", packed, len(packed) - 40)
    kv = reference.load_kv(str(save(packed)))
    assert list(kv) == ["k", sums.KEY] and index == start + size + -size % 8 + 8
    before = packed[start : start + size - len(kv[sums.KEY])]
    assert kv[sums.KEY] == sums.record(items, packed[:64], before, packed[-40:])
    assert verify("-", input=packed) == "" and pack(packed) == packed
    assert sums.KEY.encode() not in pack(packed, "--no-checksums")


def test_verify_names_every_damaged_tensor(sound, save, tmp_path):
    starts = [place_of(sound, data) for data in (A, W, Z)]
    source = save(flip(sound, starts[0] + 999, starts[1] + BAD, starts[2]), "m.hry")
    assert [line.split(": ", 2)[2] for line in verify(source, status=1).splitlines()] == [
        f"item {name}: the {size} bytes at offset {offset} do not match their checksum"
        f" (byte {start + offset} of m.hry)"
        for name, size, offset, start in zip(
            "awz", (1000, BLOCK, 5000), (0, BAD, 0), starts, strict=True
        )
    ]
    assert "item m.hry/w: the 65536 bytes" in verify(tmp_path, status=1)
    assert "item a: " in refusal(MOUNT, source, tmp_path, "-o", "verify", status=32)


def test_a_flipped_bit_in_the_structure_is_refused(save, mount):
    tensor = wire.dense(np.int32([[1, 2]]), "t")
    packed = pack(wire.container([tensor], {"k": "v"}))
    index, _, start, size = struct.unpack_from("<QQQI", packed, len(packed) - 40)
    offsets = [*range(8, 64 + len(tensor.descriptor())), *range(start, start + size)]
    offsets = [*offsets, *range(index, len(packed))][::3]
    for offset in offsets:
        save(flip(packed, offset), f"all/{offset}.hry")
    save(packed, "all/sound.hry")
    mounted = mount("all")
    assert [name for name in mounted.names() if os.path.exists(mounted / name / "t.bin")] == [
        "sound.hry"
    ]
    renamed = flip(packed, packed.index(sums.KEY.encode()))
    assert "metadata does not match its checksum" in refusal(HURRAY, "verify", save(renamed))


@pytest.mark.parametrize("size", [5, 1024])
def test_what_another_program_rewrote_has_no_checksums(size, save, mount):
    """With whole pages, its index is the same as ours to the byte."""
    source = str(save(pack(wire.container([wire.dense(np.zeros(size, "f4"), "t")], {"k": "v"}))))
    assert list(reference.load(source)) == ["t"]
    changed = np.ones(size, "f4")
    reference.save("new.hry", {"t": reference.from_numpy(changed)}, kv=reference.load_kv(source))
    assert f"{UNCHECKED} of 1 of 1 tensor" in verify("new.hry")
    assert (mount("new.hry") / "t.bin").read_bytes() == changed.tobytes()
    assert verify("-", input=hurray("pack", "new.hry", "-o", "-")) == ""


def test_verify_says_what_it_could_not_check(save, mount):
    plain = wire.safetensors([("t", "U8", [1000], A.tobytes())])
    for content in plain, wire.stream(ITEMS[:1]), pack(plain, "--no-checksums"):
        assert f"{UNCHECKED} of 1 of 1 tensor:" in verify(save(content))
    assert UNCHECKED in mount(save(plain), "verify").said
    assert mount(save(pack(plain)), "verify").said == mount(save(plain)).said == ""
    assert verify(save(pack(plain, "--stream", "--zstd"))) == ""
    for flag, is_told in ("--check", False), ("--no-check", True):
        assert (UNCHECKED in verify(save(run("zstd", flag, input=plain).stdout))) == is_told
    save(plain, "both/a.safetensors")
    save(pack(plain), "both/b.hry")
    assert f"{UNCHECKED} of 1 of 2 tensors" in verify("both")


def test_the_files_of_a_packed_folder(save, mount, serve):
    save(wire.safetensors([("t", "U8", [1000], A.tobytes())]), "in/model.safetensors")
    save(Z.tobytes(), "in/notes.txt")
    save(b"{}", "in/config.json")
    assert f"{UNCHECKED} of 1 of 1 tensor and 2 of 2 files" in verify("in")
    packed = hurray("pack", "in", "-o", "-")
    source = save(flip(packed, packed.index(b"data_offsets"), place_of(packed, Z)))
    said = verify(source, status=1).splitlines()
    assert len(said) == 2 and "model.safetensors: " in said[0] and "notes.txt: " in said[1]
    view = mount(source) / ".views/safetensors"
    assert_eio(view / "notes.txt", 0)
    assert (view / "config.json").read_bytes() == b"{}"

    os.mkdir("store")
    url = serve("--store", "store").url
    assert "checksum" in refusal(HURRAY, "put", url, "bad", source)
    hurray("put", url, "good", "in")
    assert hurray("get", url, "good", "-o", "-") == packed and verify(url) == ""
    assert len(list(Path("store").glob("*.hry"))) == 1


@pytest.mark.parametrize("io", ["relay", "direct", "splice"], indirect=True)
def test_a_damaged_block_is_eio_and_the_rest_is_read(io, damaged, save, mount):
    evict(source := save(damaged))
    mounted = mount(source, f"io={io}")
    check_all_but_the_block(mounted)
    with pytest.raises(OSError):
        (mounted / ".views/npy/w.npy").read_bytes()


def test_extents_are_still_taken_and_are_not_checked(damaged, save, mount):
    need_erofs()
    mounted = mount(save(damaged))
    assert (mounted / "w.bin").read_bytes() == flip(W.tobytes(), BAD + 5000)
    assert mounted.status()["opens"]["extents"] == 1


@pytest.mark.parametrize("way", ["pipe", "zstd", "served", "served directory"])
def test_the_same_from_other_sources(way, damaged, save, mount, serve):
    if way == "pipe":
        mounted = mount("-", input=damaged)
    elif way == "zstd":
        mounted = mount(save(run("zstd", "-1", input=damaged).stdout))
    else:
        source = save(damaged, "offered/m.hry")
        url = serve(source if way == "served" else source.parent).url
        assert TOLD in verify(url, status=1)
        mounted = mount(url)
    check_all_but_the_block(mounted, "m.hry" if way == "served directory" else "")


@pytest.mark.parametrize("bits", [16, 20])
def test_reads_of_any_place_and_size(bits, save, mount, web):
    """The later ones find their pages known."""
    sound = sums.container(ITEMS, bits)
    assert verify(save(sound)) == ""
    rng = np.random.default_rng(0)
    remote = web(lambda request: request.serve(sound)).url + "/m.hry"
    for source, io in (save(sound), "direct"), (save(sound), "splice"), (remote, "auto"):
        with past_the_page_cache(mount(source, f"io={io}") / "w.bin") as read:
            for _ in range(80):
                start, size = int(rng.integers(W.size)), int(2 ** rng.uniform(0, 20.5))
                assert read(start, size) == W[start : start + size].tobytes()


def test_small_reads_cost_a_block_only_once(sound, save, mount):
    mounted = mount(save(sound), "io=splice")

    def bytes_read():
        return int(Path(f"/proc/{mounted.pid}/io").read_text().split()[1])

    with past_the_page_cache(mounted / "w.bin") as read:
        before = bytes_read()
        for start in range(BAD, BAD + BLOCK, 4096):
            assert read(start, 10) == W[start : start + 10].tobytes()
        assert BLOCK < bytes_read() - before < 3 * BLOCK


def test_page_faults_fetch_no_more_than_without_checksums(save, web, mount):
    source = save(wire.container([wire.dense(np.zeros(48 * MIB, "u1"), "t")]))

    def fetched(*flags):
        content = hurray("pack", source, "-o", "-", *flags)
        server = web(lambda request: request.serve(content))
        mounted = mount(server.url + "/m.hry")
        with bare_mapping(mounted / "t.bin") as read:
            for turn in range(4):
                assert read((2 + 12 * turn) * MIB + 900_000 + 30_000 * turn, 1) == b"\0"
        mounted.unmount()
        return server.sent

    assert fetched() < fetched("--no-checksums") + 4.5 * MIB  # A margin may need one more block.


@pytest.mark.parametrize("way", ["ranges", "whole", "zstd"])
def test_a_bad_download_does_not_stay(way, sound, damaged, web, mount):
    if way == "zstd":
        sound = pack(sound, "--zstd")
        damaged = flip(sound, sound.index(W[BAD:][5000:5064].tobytes()))
    served = [damaged]

    def answer(request):
        request.reply(200, served[0], ETag='"1"') if way == "whole" else request.serve(served[0])

    server = web(answer)
    mounted = mount(f"{server.url}/m.hry")
    assert_eio(mounted / "w.bin", BAD + 5000)
    assert (mounted / "z.bin").read_bytes() == Z.tobytes()
    served[0] = sound
    assert (mounted / "w.bin").read_bytes() == W.tobytes()


@pytest.mark.parametrize("kind", ["container", "zip", "deflated", "hub"])
def test_a_fetch_checks_what_it_keeps(kind, sound, web, hub, mount):
    """So no bad download is found only offline."""
    np.save(array := streams.BytesIO(), W)
    with zipfile.ZipFile(deflated := streams.BytesIO(), "w", zipfile.ZIP_DEFLATED, True, 0) as file:
        file.writestr("w.npy", array.getvalue())
    content = {
        "container": sound,
        "zip": checkpoints.checkpoint({"w": checkpoints.tensor(W)}),
        "deflated": deflated.getvalue(),
        "hub": wire.safetensors([("w", "U8", [W.size], W.tobytes())]),
    }[kind]
    hub.publish("org/name", {"model.safetensors": content})
    (key,) = hub.blobs
    url = "hf://org/name" if kind == "hub" else web(lambda r: r.serve(hub.blobs[key])).url
    hub.blobs[key] = flip(content, place_of(content, W) + BAD)
    for command in ["verify"], ["pack", "-o", "out"], ["cache", "fetch"]:
        assert "checksum" in run(HURRAY, *command, url, status=1).stderr.decode()
    hub.blobs[key] = content
    hurray("cache", "fetch", url)
    assert (mount(url, "offline") / "w.bin").read_bytes() == W.tobytes()
    assert verify(url) == ""


def test_a_block_that_was_sound_once_is_checked_again(sound, damaged, web, mount):
    served = [sound]
    mounted = mount(web(lambda request: request.serve(served[0])).url + "/m.hry", "cache_dir=c")
    with past_the_page_cache(mounted / "w.bin") as read:
        assert read(BAD, 10) == W[BAD:][:10].tobytes()
        assert read(0, W.size) == W.tobytes()  # After which memory has none of it.
        served[0] = damaged
        wait_until(lambda: mounted.status()["cache"]["bytes"] > W.size)
        for chunk in Path("c").rglob("0"):
            chunk.write_bytes(b"")
        assert read(BAD, 10) == W[BAD:][:10].tobytes()
        with pytest.raises(OSError):
            read(BAD + 5000, 10)


def test_a_bad_download_of_the_structure_does_not_stay(sound, web):
    served = [flip(sound, 64 + 20)]
    url = web(lambda request: request.serve(served[0])).url + "/m.hry"
    assert "item a: its descriptor does not match" in refusal(HURRAY, "ls", url)
    served[0] = flip(sound, len(sound) - 50)
    assert "CRC" in refusal(HURRAY, "ls", url, "--cache-dir=other")
    served[0] = sound
    assert hurray("ls", url) == hurray("ls", url, "--cache-dir=other")


def test_a_client_checks_what_a_server_sends(sound, save, serve, mount, monkeypatch):
    """The bit flips on the way, after the server has checked it."""
    server = serve(save(sound))
    mark = W[BAD:][5000:5016].tobytes()
    marks = [mark]

    def pass_answers(link):
        before = b""
        while data := link.server.recv(MIB):
            seen = before + data
            if marks and mark in seen:
                data = flip(data, seen.index(mark) + len(mark) - 1 - len(before))
            before = seen[1 - len(mark) :]
            link.client.sendall(data)

    monkeypatch.setattr(Link, "pass_answers", pass_answers)
    with Proxy(server.port) as proxy:
        mounted = mount(proxy.url)
        check_all_but_the_block(mounted)
        marks.clear()
        assert (mounted / "w.bin").read_bytes() == W.tobytes()


def test_pack_gives_no_checksums_to_damaged_bytes(damaged, save):
    assert TOLD in refusal(HURRAY, "pack", save(damaged), "-o", "out")
    file = streams.BytesIO()
    np.savez(file, a=A, flags=Z > 127)
    torch = checkpoints.checkpoint({"a": checkpoints.tensor(A), "z": checkpoints.tensor(Z)})
    for content, data, name in (
        (file.getvalue(), (Z > 127).tobytes(), "flags"),
        (torch, Z, "z"),
    ):
        assert verify(save(content)) == ""
        source = save(flip(content, place_of(content, data) + 4000))
        assert f"item {name}: " in refusal(HURRAY, "verify", source)
        assert "checksum" in refusal(HURRAY, "pack", source, "-o", "out")
    assert not os.path.exists("out")


def test_a_checkpoint_without_crcs(save):
    content = checkpoints.checkpoint({"a": checkpoints.tensor(A)})
    for member in zipfile.ZipFile(streams.BytesIO(content)).infolist():
        content = content.replace(struct.pack("<I", member.CRC), bytes(4))
    assert UNCHECKED in verify(source := save(content))
    assert A.tobytes() in hurray("pack", source, "-o", "-")


def test_a_stored_sample(save):
    packed = run("zstd", "-dc", ROOT / "tests/data/format-3/summed.hry.zst").stdout
    assert verify(save(packed)) == ""
    wanted = "item ramp: the 4464 bytes at offset 65536 do not"
    assert wanted in verify(save(flip(packed, 4096 + BLOCK)), status=1)
