"""hf:// addresses, on a loopback Hub."""

import io
import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.support import checkpoints, ggufs
from tests.support.folders import INDEX, MODEL, ONE, PLAIN, TWO, index, model_of, weights
from tests.support.harness import (
    HURRAY,
    MIB,
    MOUNT,
    hurray,
    noise,
    open_files,
    read_at,
    refusal,
    run,
    wait_until,
)
from tests.support.hub import Hub

NAME, ADDRESS = "org/name", "hf://org/name"


def names_in(address, **keywords):
    lines = hurray("ls", "--json", address, **keywords).splitlines()
    return [json.loads(line)["name"] for line in lines]


def tokens_at(server):
    return {headers["Authorization"] for _, headers in server.seen}


def remount(mounted):
    run(MOUNT, ADDRESS, mounted.path, "-o", "remount")


def sharded(count, size):
    names = [f"model-{number + 1:05}-of-{count:05}.safetensors" for number in range(count)]
    files = {
        name: weights(**{name[6:11]: noise(size, 1).tobytes() + name.encode()}) for name in names
    }
    return files | {INDEX: index(**{name[6:11]: name for name in names}), "config.json": {}}


def test_the_view_is_what_huggingface_hub_downloads(hub, mount, monkeypatch):
    odd = {
        "a b/ü+%20#?&.txt": b"odd",
        "a b/c/empty.txt": b"",
        "onnx/m.onnx": noise(MIB + 5).tobytes(),
    }
    hub.publish(NAME, model_of(b"a") | odd | {".gitattributes": b"hidden"}, access="private")
    hub.page_size = 3
    monkeypatch.setenv("HF_TOKEN", hub.token)
    script = f"import huggingface_hub as h; h.snapshot_download({NAME!r}, local_dir='theirs')"
    run(sys.executable, "-c", script)
    mounted = mount(ADDRESS, "view=safetensors")
    run("diff", "-r", "-x", ".*", "theirs", mounted.path)
    assert Path("theirs/a b/ü+%20#?&.txt").read_bytes() == b"odd"
    assert (mounted / ONE).stat().st_mtime == 1772442900
    assert (tokens_at(hub.home), tokens_at(hub.store)) == ({f"Bearer {hub.token}"}, {None})
    status = mounted.status()
    assert status["connection"]["state"] == "up" and status["cache"] and status["prefetch"]
    assert hub.token not in json.dumps(status) + hurray("cache").decode() + mounted.said


def test_every_way_to_spell_an_address(hub):
    first = hub.publish(NAME, {"config.json": {}, MODEL: weights(old=b"1")})
    files = model_of(b"a", 9) | {"sub/x y.safetensors": weights(x=b"1"), "sub/config.json": {}}
    hub.publish(NAME, files)
    for ref in "v1", "refs/pr/12", "feature/x", "refs/convert/p":
        hub.publish(NAME, {"config.json": {}, MODEL: weights(**{ref[-1]: b"1"})}, ref)
    hub.publish(NAME, {"a/b/c.safetensors": weights(data=b"1")}, kind="datasets")
    hub.renamed = {"gpt2": NAME, "was/called": NAME}
    for address, expected in {
        "org/name": ["a", "b", "x"],
        "models/org/name/": ["a", "b", "x"],
        f"org/name@{first}": ["old"],
        "org/name@v1": ["1"],
        f"org/name@refs/pr/12/{MODEL}": ["2"],
        "org/name@refs%2Fpr%2F12": ["2"],
        "org/name@feature%2Fx/": ["x"],
        "org/name@refs/convert/p": ["p"],
        "org/name/sub": ["x"],
        "org/name@main/sub/": ["x"],
        "org/name/sub/x y.safetensors": ["x"],
        f"org/name/{TWO}": ["b"],
        f"org/name/{INDEX}": ["a", "b"],
        "datasets/org/name": ["data"],
        "gpt2@main/sub": ["x"],
        "was/called@v1": ["1"],
    }.items():
        assert names_in(f"hf://{address}") == expected, address
    assert sum("was/called" in path for path, _ in hub.home.seen) == 1


def test_what_is_wrong_is_told_with_its_cure(hub):
    hub.publish(NAME, PLAIN)
    hub.publish("org/secret", PLAIN, access="private")
    hub.publish("org/gated", {"a.safetensors": weights(a=b"1")}, access="gated")
    other = {"env": os.environ | {"HF_TOKEN": "hf_other"}}
    for address, keywords, cure in [
        ("org/absent", {}, "no such repository, or it is private"),
        ("org/secret", {}, "hf auth login"),
        ("org/secret", other, "that your token may read it"),
        ("org/gated", {}, "gated; ask for access on its page, then sign in"),
        ("org/gated", other, "gated; ask for access on its page, and check"),
        ("org/name@nope", {}, "no such branch, tag or commit"),
        ("org/name/nope", {}, "there is no 'nope'"),
        ("org/name/no/pe", {}, "no such file or folder at this revision"),
    ]:
        assert cure in refusal(HURRAY, "ls", f"hf://{address}", **keywords), address
    assert names_in("hf://org/gated", env=os.environ | {"HF_TOKEN": hub.token}) == ["a"]
    assert "write hf://ORG/NAME" in refusal(HURRAY, "ls", f"{hub.url}/{NAME}/tree/main")
    hub.home.seen.clear()
    for address in "", "org/..", "org/name@", "org/name/../x", "me:hush@org/name", "org/name?hush":
        said = refusal(HURRAY, "ls", f"hf://{address}", status=2)
        assert "must be hf://ORG/NAME" in said and "hush" not in said
    assert not hub.home.seen


def test_the_token_is_found_where_huggingface_hub_keeps_it(hub, save, tmp_path):
    hub.publish(NAME, PLAIN)
    save(b"home\n", "home/.cache/huggingface/token")
    save(b"xdg\r\n", "xdg/huggingface/token")
    save(b"\xef\xbb\xbf hf-home \r\n\r\n", "home/hf/token")
    save(b"path", "path")
    variables = {name: value for name, value in os.environ.items() if name != "HF_HOME"}
    del variables["XDG_CACHE_HOME"]

    def sent(*options):
        hub.home.seen.clear()
        hurray("ls", ADDRESS, *options, env=variables)
        return tokens_at(hub.home)

    for name, value, token in [
        ("HOME", f"{tmp_path}/home", "home"),
        ("XDG_CACHE_HOME", f"{tmp_path}/xdg", "xdg"),
        ("HF_HOME", "~/hf", "hf-home"),
        ("HF_TOKEN_PATH", "path", "path"),
        ("HF_TOKEN", "", "path"),
        ("HUGGING_FACE_HUB_TOKEN", "old", "old"),
        ("HF_TOKEN", "new\r", "new"),
        ("HF_HUB_DISABLE_IMPLICIT_TOKEN", "true", None),
    ]:
        variables[name] = value
        assert sent() == {token and f"Bearer {token}"}, name
    assert sent("--token-file", "path") == {"Bearer path"}
    said = refusal(HURRAY, "ls", ADDRESS, env=os.environ | {"HF_TOKEN": "hush\nX: y"}, status=2)
    assert "HF_TOKEN: the token has more than one line" in said and "hush" not in said


def test_a_renewed_token_is_taken_up(hub, mount, save):
    hub.publish(NAME, {"config.json": {}, MODEL: weights(a=bytes(6 * MIB))}, access="private")
    hub.home.script = lambda request: (
        hub.answer(request)
        if hub.token in request.headers["Authorization"]
        else request.reply(401, X_Error_Message="Invalid credentials in Authorization header")
    )
    token = save(hub.token.encode(), "token")
    mounted = mount(ADDRESS, "token_file=token", "readahead=4K")
    hub.token = "hf_second"
    with pytest.raises(OSError):
        read_at(mounted / "a.bin", 2 * MIB, 9)
    assert "refuses your token" in mounted.status()["errors"][0]["message"]
    token.write_text(hub.token)
    assert read_at(mounted / "a.bin", 4 * MIB, 9) == bytes(9)
    remount(mounted)


def with_listing(hub, answer):
    """Has `answer` take the requests for a tree."""
    hub.home.script = lambda request: (answer if "/tree/" in request.path else hub.answer)(request)


def test_a_next_page_elsewhere_gets_no_token(hub, web, monkeypatch):
    hub.publish(NAME, model_of(b"a", 9))
    elsewhere = web(hub.answer)
    hub.url, hub.page_size = elsewhere.url, 2
    monkeypatch.setenv("HF_TOKEN", hub.token)
    assert names_in(ADDRESS) == ["a", "b"]
    assert tokens_at(elsewhere) == {None}


def test_a_listing_is_not_trusted(hub, mount):
    commit = hub.publish(NAME, PLAIN | {"both/inner.txt": b"1"})
    sound = [
        file.entry(path) for path, file in hub.repositories["models", NAME].commits[commit].items()
    ]

    def list_also(*entries, **headers):
        body = json.dumps([*sound, *entries]).encode()
        with_listing(hub, lambda request: request.reply(200, body, **headers))

    misnamed = ["../up", "/root", "a//b", "a/./b", "nul\0.txt", "n" * 256, "", "both"]
    list_also(sound[0], *[sound[0] | {"path": path} for path in misnamed])
    mounted = mount(ADDRESS, "view=safetensors")
    assert sorted(mounted.names()) == ["both", "config.json", MODEL]
    assert (mounted / "both/inner.txt").read_bytes() == b"1"
    assert mounted.said.count("no file can have this name") == len(misnamed) - 1
    assert "'both': a folder has this file's name" in mounted.said

    for entry, reason in [
        (sound[0] | {"oid": "1" * 40}, "two versions of config.json"),
        (sound[0] | {"size": -1}, "neither a folder nor a file"),
        (sound[0] | {"size": 1 << 62}, "cannot be in this folder"),
        (7, "neither a folder nor a file"),
    ]:
        list_also(entry)
        assert reason in refusal(HURRAY, "ls", ADDRESS)
    list_also(Link='<a>; title="x, rel=next", <?again>; rel="last next"')
    assert "go round in a circle" in refusal(HURRAY, "ls", ADDRESS)
    assert hub.home.seen[-1][0].endswith(f"/tree/{commit}?again")
    hub.home.script = lambda request: request.reply(200, b"<html>")
    assert "is HF_ENDPOINT a Hub?" in refusal(HURRAY, "ls", ADDRESS)


def test_signatures_expire_and_quotas_pass_but_sizes_must_hold(hub, mount):
    data = noise(12 * MIB).tobytes()
    hub.publish(NAME, {"config.json": {}, MODEL: weights(a=data)})
    mounted = mount(ADDRESS, "readahead=4K")
    assert read_at(mounted / "a.bin", 2 * MIB, 9) == data[2 * MIB :][:9]
    hub.epoch += 1
    busy = [429, 503]
    hub.home.script = lambda request: request.reply(busy.pop()) if busy else hub.answer(request)
    assert read_at(mounted / "a.bin", 6 * MIB, 9) == data[6 * MIB :][:9]
    assert not busy and mounted.status()["connection"]["retries"] == 2
    hub.store.script = lambda request: request.serve(bytes(13 * MIB))
    with pytest.raises(OSError):
        read_at(mounted / "a.bin", 10 * MIB, 9)
    assert "but listed" in mounted.status()["errors"][0]["message"]


def test_mounting_moves_only_headers(hub, mount):
    hub.publish(NAME, sharded(30, 2 * MIB) | {f"extra/{n}.txt": b"%d" % n for n in range(3000)})
    hub.page_size = 4000
    mounted = mount(ADDRESS)
    assert len(os.listdir(mounted / ".views/safetensors/extra")) == 3000
    assert len(hub.store.seen) == 30 and hub.store.sent < 60 * MIB / 100
    assert len(hub.home.seen) == 2 + 2 * 2 + 30
    assert len(os.listdir(f"cache/hurray-{os.geteuid()}")) < 40
    assert len(open_files(mounted.pid)) < 200 and len(os.listdir(f"/proc/{mounted.pid}/task")) < 40


def test_other_formats_are_opened_by_their_headers(hub, mount):
    arrays = {f"t{n}": noise(MIB, n).view(np.int32).copy() for n in range(6)}
    os.mkdir("Q8")
    ggufs.write("Q8/m.gguf", arrays, split_max_tensors=2)
    np.savez(npz := io.BytesIO(), **arrays)
    files = {str(path): path.read_bytes() for path in Path("Q8").iterdir()}
    pt = checkpoints.checkpoint({name: checkpoints.tensor(a) for name, a in arrays.items()})
    files |= {"a.npz": npz.getvalue(), "b.pt": pt, "README.md": b"1"}
    hub.publish(NAME, files)
    first = "Q8/m-00001-of-00003.gguf"
    mounted = mount(ADDRESS)
    assert not hub.store.seen and len(hub.home.seen) == 2
    folders = [mounted / "a.npz", mounted / "b.pt", mount(f"{ADDRESS}/{first}").path]
    assert all((folder / "t5.json").exists() for folder in folders)
    assert hub.store.sent < MIB / 2
    for folder in folders:
        assert (folder / "t5.bin").read_bytes() == arrays["t5"].tobytes()
    hurray("ls", f"{hub.url}/{NAME}/resolve/main/{first}")


def test_a_branch_that_moves(hub, mount):
    old = model_of(b"a")
    hub.publish(NAME, old)
    mounted = mount(ADDRESS)
    hub.publish(NAME, old | {TWO: weights(b=b"new")})
    assert (mounted / "b.bin").read_bytes() == (mounted / "a.bin").read_bytes() == b"a" * 200_000
    wait_until(lambda: sum(row["bytes"] > 200_000 for row in cache_rows()) == 2)
    hub.store.seen.clear()
    remount(mounted)
    assert (mounted / "b.bin").read_bytes() == b"new"
    assert (mounted / "a.bin").read_bytes() == b"a" * 200_000
    assert len({path.partition("?")[0] for path, _ in hub.store.seen}) == 1
    inode = (mounted / "a.bin").stat().st_ino
    remount(mounted)
    assert (mounted / "a.bin").stat().st_ino == inode
    assert [row["in_use"] for row in cache_rows() if ONE in row["source"]] == [True]


def cache_rows():
    return [json.loads(line) for line in hurray("cache", "--json").splitlines()]


def test_one_endpoint_cannot_fill_the_cache_for_another(hub):
    files = {"config.json": {}, MODEL: weights(good=b"1")}
    hub.publish(NAME, files)
    with Hub() as liar:
        liar.publish(NAME, files)
        liar.store.script = lambda request: request.serve(weights(evil=b"1"))
        assert names_in(ADDRESS, env=os.environ | {"HF_ENDPOINT": liar.url}) == ["evil"]
    assert names_in(ADDRESS) == ["good"]


def test_fetch_and_offline(hub, mount):
    files = sharded(3, 2 * MIB) | {"sub/w.safetensors": weights(w=b"1"), "README.md": b"text"}
    hub.publish(NAME, files)
    assert "hurray cache fetch" in refusal(MOUNT, ADDRESS, ".", "-o", "offline", status=32)
    hurray("ls", ADDRESS)
    assert "hurray cache fetch" in refusal(MOUNT, ADDRESS, ".", "-o", "offline", status=32)
    assert "cache_size" in refusal(HURRAY, "cache", "fetch", ADDRESS, "--cache-size", "5M")
    hurray("cache", "fetch", f"{ADDRESS}/{INDEX}")
    hurray("cache", "fetch", ADDRESS, "--exclude", "*.md", "--exclude", "sub/")
    hurray("cache", "fetch", f"{ADDRESS}/sub")
    partly = mount(ADDRESS, "offline", "view=safetensors")
    assert "README.md: it is not wholly cached" in partly.said
    hurray("cache", "fetch", ADDRESS)
    assert {row["source"] for row in cache_rows()} == {f"{ADDRESS}/{path}" for path in files}
    hub.home.seen.clear()
    mounted = mount(ADDRESS, "offline", "view=safetensors")
    for path, content in files.items():
        assert path.endswith(".json") or (mounted / path).read_bytes() == content
    assert (mount(f"{ADDRESS}/sub/w.safetensors", "offline") / "w.bin").read_bytes() == b"1"
    assert mounted.status()["connection"]["state"] == "offline" and not hub.home.seen
    partly.unmount()
    remount(mounted)
    assert all(row["in_use"] for row in cache_rows())


def test_an_outage(hub, mount):
    hub.publish(NAME, {"config.json": {}, MODEL: weights(a=bytes(6 * MIB))})
    mounted = mount(ADDRESS, "timeout=1", "readahead=4K", "io=splice")
    hub.store.script = lambda request: request.reply(503, Retry_After=2)
    with pytest.raises(OSError):
        read_at(mounted / "a.bin", 2 * MIB, 9)
    assert mounted.status()["connection"]["state"] == "down"
    assert mounted.json("a.json")["shape"] == [6 * MIB]


def test_preload(hub, mount):
    files = sharded(2, 2 * MIB) | {"sub/a.txt": b"text"}
    hub.publish(NAME, files)
    mount(ADDRESS, "preload")
    wait_until(lambda: sum(row["bytes"] >= row["size"] for row in cache_rows()) == len(files))


def test_the_other_commands(hub, mount, serve):
    hub.publish(NAME, model_of(b"a") | {"skip.md": b"1"})
    hurray("verify", ADDRESS)
    hurray("pack", ADDRESS, "-o", "packed.hry", "--exclude", "*.md")
    ours, packed = (mount(source, "view=safetensors") for source in (ADDRESS, "packed.hry"))
    run("diff", "-r", "-x", ".*", "-x", "skip.md", ours.path, packed.path)
    assert not (packed / "skip.md").exists()
    assert (mount(serve(ADDRESS).url) / "a.bin").read_bytes() == b"a" * 200_000
    store = serve("--store", "store").url
    hurray("put", store, "k", ADDRESS)
    assert (mount(store) / "k/a.bin").read_bytes() == b"a" * 200_000
    assert (mount(ADDRESS, "verify") / "b.bin").read_bytes() == b"a" * 200_000
    assert "follow is for" in refusal(MOUNT, ADDRESS, ".", "-o", "follow", status=1)
