"""HTTP: real servers, and a scripted one for what they will not do on request."""

import contextlib
import email.utils
import itertools
import mmap
import os
import threading
import time
import urllib.parse
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from tests.support import model, servers, wire
from tests.support.folders import (
    INDEX,
    PLAIN,
    TWO,
    buffers_under,
    check_view,
    model_of,
    write_folder,
)
from tests.support.harness import (
    HURRAY,
    MIB,
    check_file,
    check_tree,
    check_values,
    hurray,
    need,
    noise,
    read_at,
    refusal,
    run,
)

EMPTY = wire.container([])
HASH = f'"{"5a" * 16}"'
LONG_AGO = "Wed, 01 Jan 2020 00:00:00 GMT"


@pytest.fixture
def nginx(tmp_path):
    need(servers.NGINX, "nginx")
    with contextlib.ExitStack() as stack:
        yield lambda name="nginx", **how: stack.enter_context(
            servers.nginx(tmp_path / name, tmp_path, **how)
        )


def other_version(big):
    return wire.dense(noise(big.shape[0], 1), "big")


@pytest.mark.parametrize("form", ["stream", "container", "seekable", "zstd"])
def test_every_form_from_nginx(form, nginx, mount, save, items, big):
    items = [*items, wire.dense(big.values)]
    content = wire.stream(items) if form == "stream" else wire.container(model.named(items))
    if form in ("seekable", "zstd"):
        command = ["zstd"] if form == "zstd" else [HURRAY, "pack", "-", "--zstd", "-o", "-"]
        content = run(*command, input=content).stdout
    save(content, "model")
    mounted = mount(f"{nginx()}/model?signature=secret")
    check_tree(mounted.path, items)
    check_values(mounted / ".views/npy", items)
    assert "secret" not in Path("/proc/self/mounts").read_text()


def test_other_formats_from_nginx(nginx, mount, save, big):
    url = nginx()
    save(
        wire.safetensors([("big", "U8", big.shape, big.buffers[0]), ("m", "BOOL", [2], b"\0\1")]),
        "s",
    )
    np.save("w.npy", np.arange(MIB, dtype=">i4"))
    hurray("pack", write_folder("in", PLAIN | {"vocab": big.buffers[0]}), "-o", "folder")
    mounted = mount(f"{url}/s")
    assert mounted.status()["cache"]["fetched_bytes"] == 0
    assert buffers_under(mounted.path) == {"big": big.buffers[0], "m": b"\2"}
    check_file(mount(f"{url}/w.npy?key=1") / "w.bin", np.arange(MIB, dtype="<i4").tobytes())
    check_view("in", mount(f"{url}/folder") / ".views/safetensors")
    for name in "s", "w.npy", "folder":
        assert hurray("pack", f"{url}/{name}", "-o", "-") == hurray("pack", name, "-o", "-")


def test_serve_gets_any_source(nginx, serve, save, big):
    save(wire.container([big]), "model")
    assert hurray("get", serve(f"{nginx()}/model").url, "big", "-o", "-") == wire.stream([big])


def test_an_object_replaced_in_the_middle_of_a_read(nginx, mount, save, big):
    os.utime(save(wire.container([big]), "model"), (0, 1))
    url = f"{nginx()}/model"
    mounted = mount(url)
    with open(mounted / "big.bin", "rb", buffering=0) as file:
        assert file.read(4096) == big.buffers[0][:4096]
        save(wire.container([other_version(big)])).rename("model")
        with pytest.raises(OSError):
            file.readall()
    assert "changed" in mounted.status()["errors"][0]["message"]
    mounted.unmount()
    check_file(mount(url) / "big.bin", other_version(big).buffers[0])


def test_a_server_that_ignores_ranges(nginx, mount, save, big):
    save(wire.container([big]), "model")
    url = f"{nginx(directives='max_ranges 0;')}/model"
    mounted = mount(url)
    check_file(mounted / "big.bin", big.buffers[0])
    assert mounted.status()["errors"] == []
    assert "cache_size" in refusal(HURRAY, "ls", url, "--cache-dir=other", "--cache-size=2M")


def test_a_redirect_takes_no_credentials_elsewhere(nginx, mount, save, big):
    save(wire.container([big]), "model")
    elsewhere = nginx("elsewhere")
    home = nginx(
        "home",
        directives="location /a { return 302 /b; }"
        f"location /b {{ return 307 {elsewhere}/model; }}",
    )
    check_file(mount(f"{home}/a", f"token_file={save(b'sesame')}") / "big.bin", big.buffers[0])
    assert Path("home/access").read_text().count("Bearer sesame") >= 2
    assert "sesame" not in Path("elsewhere/access").read_text()


def test_https_and_refusals(nginx, save, certificates):
    save(wire.container([]), "model")
    rules = "location /loop { return 302 /loop; }"
    rules += f"location /down {{ return 302 {nginx('plain')}/model; }}"
    url = nginx(tls=(certificates / "server.pem", certificates / "server.key"), directives=rules)
    trust = ["--ca", certificates / "ca.pem"]
    hurray("ls", f"{url}/model", *trust)
    assert "certificate" in refusal(HURRAY, "ls", f"{url}/model")
    for path, words in ("missing", "404"), ("loop", "redirects"), ("down", "http"):
        assert words in refusal(HURRAY, "ls", f"{url}/{path}", *trust).split(path, 1)[1]
    assert "hunter2" not in refusal(HURRAY, "ls", url.replace("//", "//me:hunter2@"), status=2)


@pytest.fixture
def content(big):
    return wire.container([big])


def complaint_of(mounted):
    """Why the end of the big tensor cannot be read."""
    with pytest.raises(OSError):
        read_at(mounted / "big.bin", 20 * MIB, 10)
    return mounted.status()["errors"][0]["message"]


def test_busy_answers_and_short_ranges_are_retried(web, mount, big, content):
    statuses = iter([503, 206, 429, 206, 500, 206, 206, 502, 206, 503, 429])

    def script(request):
        first, end = request.span
        if (status := next(statuses, 206)) != 206:
            return request.reply(status, b"<html>" * 20_000)
        request.serve(content, (first, min(end, first + 700_000)))

    mounted = mount(web(script).url)
    check_file(mounted / "big.bin", big.buffers[0])
    assert mounted.status()["connection"]["retries"] >= 6


LIES = {
    "shifted": lambda r, first, end: r.serve(EMPTY, (first + 1, end + 1)),
    "longer": lambda r, first, end: r.serve(EMPTY + b"x", (first, end + 1), len(EMPTY)),
    "length": lambda r, *_: r.reply(206, b"xx", ETag='"1"', Content_Range="bytes 0-0/9"),
    "unsaid": lambda r, *_: r.serve(EMPTY, Content_Range=None),
}


@pytest.mark.parametrize("truths", [0, 1])
@pytest.mark.parametrize("lie", LIES)
def test_a_wrong_range_is_never_data(lie, truths, web):
    def script(request):
        honest = len(server.seen) <= truths
        request.serve(EMPTY) if honest else LIES[lie](request, *request.span)

    server = web(script)
    assert "range" in refusal(HURRAY, "ls", server.url)


def test_descriptors_are_fetched_together(web):
    """Each of these requests is answered only once eight are waiting."""
    items = model.named([wire.dense(noise(MIB // 4)) for _ in range(8)])
    content, together = wire.container(items), threading.Barrier(8, timeout=60)

    def script(request):
        if content[slice(*request.span)] == items[0].descriptor():
            together.wait()
        request.serve(content)

    assert hurray("ls", web(script).url, "--json", "--timeout", "150").count(b"\n") == 8


def test_connections_are_kept(web):
    content = wire.stream([wire.dense(noise(MIB)) for _ in range(8)])
    server = web(lambda request: request.serve(content))
    hurray("ls", server.url)
    assert len(server.seen) > 8 and server.connections == 1


def test_a_broken_transfer_is_resumed(web, mount, big, content):
    server = web(lambda request: request.serve(content, cut=MIB))
    assert read_at(mount(server.url) / "big.bin", 0, 25 * MIB) == big.buffers[0]
    assert server.sent < len(content) + MIB


def test_a_reader_need_not_wait_for_the_rest_of_a_range(web, mount):
    """A distant server is asked for several blocks at once. It holds back all but the first of one
    such range until that has been read, with O_DIRECT, so that the kernel asks for no more."""
    item = wire.dense(noise(64 * MIB), "w")
    content, data, step = wire.container([item]), item.buffers[0], MIB // 4
    start = content.index(data[:64])
    chosen, withheld, was_read, outcomes = threading.Lock(), [], threading.Event(), []

    def script(request):
        first, end = request.span
        if end - first < 2 * MIB or not chosen.acquire(blocking=False):
            time.sleep(0 if chosen.locked() else 0.2)  # The distance.
            return request.serve(content)
        withheld.append(first)
        request.serve(content, cut=MIB)
        outcomes.append(was_read.wait(60))
        request.send(content[first + MIB : end])

    server = web(script)
    mounted = mount(server.url, "timeout=600")
    with (
        open(os.open(mounted / "w.bin", os.O_RDONLY | os.O_DIRECT), "rb", buffering=0) as file,
        mmap.mmap(-1, step) as piece,
    ):
        for offset in range(0, len(data), step):
            assert file.readinto(piece) == step and piece[:] == data[offset : offset + step]
            if withheld and start + offset >= withheld[0]:
                was_read.set()
    assert outcomes == [True] and server.sent < len(content) + MIB


def test_a_slow_link_is_never_late(web, mount):
    """One request takes longer than the timeout."""
    item = wire.dense(noise(MIB - 8192), "w")
    content = wire.container([item])
    mounted = mount(web(lambda request: request.serve(content), rate=200e3).url, "timeout=4")
    check_file(mounted / "w.bin", item.buffers[0])
    assert mounted.status()["errors"] == []


def test_silence_ends_a_transfer(web, mount, big, content):
    healed = threading.Event()

    def stall(request):
        request.serve(content, cut=0)
        healed.wait(150)

    server = web(lambda request: request.serve(content))
    mounted = mount(server.url, "timeout=2")
    server.script, serve = stall, server.script
    try:
        assert "silent" in complaint_of(mounted)
    finally:
        server.script = serve
        healed.set()
    check_file(mounted / "big.bin", big.buffers[0])


UNPINNED = {
    "nothing": ({"ETag": None}, "no strong ETag"),
    "weak": ({"ETag": 'W/"1"'}, "no strong ETag"),
    "this second": ({"ETag": None, "Last_Modified": LONG_AGO, "Date": LONG_AGO}, "no strong ETag"),
    "two clocks": (
        {"ETag": None, "Last_Modified": LONG_AGO, "Date": LONG_AGO.replace(":00 ", ":59 ")},
        "no strong ETag",
    ),
    "no size": ({"total": "*"}, "size"),
}


@pytest.mark.parametrize("kind", UNPINNED)
def test_an_object_that_cannot_be_pinned_is_fetched_whole(kind, web, mount, big, content):
    """The first whole answer breaks off, and by the second the object is another."""
    (how, words), other = UNPINNED[kind], other_version(big)
    answers = [(wire.container([other]), None), (content + bytes(MIB), len(content) + 1)]

    def script(request):
        body, cut = (content, None) if request.headers["Range"] else answers.pop()
        request.serve(body, cut=cut, **how)

    server = web(script)
    mounted = mount(server.url)
    check_file(mounted / "big.bin", other.buffers[0])
    assert words in mounted.said and len(server.seen) == 3


def test_a_whole_object_is_not_changed_by_trouble_on_the_way(web, mount, big, content):
    """Without a length, an answer that breaks off looks complete."""
    answers = [
        (content, {}),
        (b"<html>Log in</html>", {"ETag": None}),
        (content, {"Content_Length": None, "cut": 3 * MIB}),
        (content, {}),
    ]

    def script(request):
        body, how = answers.pop(0)
        request.reply(200, body, **{"ETag": '"1"'} | how)

    check_file(mount(web(script).url) / "big.bin", big.buffers[0])
    assert not answers


@pytest.mark.parametrize(("etag", "downloads"), [('"1"', 1), (None, 2)])
def test_a_whole_object_is_kept_if_it_has_a_version(etag, downloads, web, mount, big, content):
    server = web(lambda request: request.reply(200, content, ETag=etag))
    for _ in range(2):
        mounted = mount(server.url)
        check_file(mounted / "big.bin", big.buffers[0])
        mounted.unmount()
    assert [headers["Range"] for _, headers in server.seen].count(None) == downloads


def test_a_whole_object_that_never_arrives(web, content):
    server = web(lambda request: request.serve(content, ETag=None, cut=1000))
    assert "gave up" in refusal(HURRAY, "ls", server.url, "--timeout", "1")


def test_a_stream_whose_end_nothing_marks_is_refused(web):
    content = wire.stream([wire.dense(noise(100))] * 2)

    def script(request):
        request.reply(200, content, cut=len(content) // 2, Content_Length=None)

    assert "items could be missing" in refusal(HURRAY, "ls", web(script).url)
    content = EMPTY * 2
    assert b"0 tensors" in hurray("ls", web(script).url)


def test_an_empty_object(web):
    server = web(lambda request: request.reply(416 if request.headers["Range"] else 200))
    assert hurray("verify", server.url) == hurray("verify", "-", input=b"")


CHANGES = {
    "date": (lambda r, c: r.serve(c, ETag=None, Last_Modified=r.date_time_string(5)), "changed"),
    "size": (lambda r, c: r.serve(c + b"x", ETag=None, Last_Modified=LONG_AGO), "changed"),
    "shrunk": (lambda r, c: r.reply(416), "changed"),
    "whole and new": (lambda r, c: r.reply(200, c, ETag='"2"'), "changed"),
    "whole": (lambda r, c: r.reply(200, c, Last_Modified=LONG_AGO), "stopped honouring ranges"),
    "portal": (lambda r, c: r.reply(200, b"<html>Log in</html>"), "200 no longer says"),
    "precondition": (lambda r, c: r.reply(412), "answers HTTP 412"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_trouble_in_mid_session_is_named_truly(change, web, mount, content):
    server = web(lambda request: request.serve(content, ETag=None, Last_Modified=LONG_AGO))
    mounted = mount(server.url, "timeout=1")
    server.script = lambda request: CHANGES[change][0](request, content)
    assert CHANGES[change][1] in complaint_of(mounted)


QUIRKS = {
    "some 200": lambda r, c, n: r.reply(200, c, ETag='"1"') if n % 3 == 1 else r.serve(c),
    "no size later": lambda r, c, n: r.serve(c, total="*" if n else None),
    "own ETag refused": lambda r, c, n: r.reply(412) if r.headers["If-Match"] else r.serve(c),
    "bare ETag": lambda r, c, n: r.serve(c, ETag="0x8D"),
    "aws-chunked": lambda r, c, n: r.serve(c, Content_Encoding="aws-chunked"),
    "gzip unless declined": lambda r, c, n: r.serve(
        c, Content_Encoding=None if r.headers["Accept-Encoding"] == "identity" else "gzip"
    ),
    "empty encoding": lambda r, c, n: r.serve(c, Content_Encoding=""),
}


@pytest.mark.parametrize("quirk", QUIRKS)
def test_quirks_that_do_no_harm(quirk, web, mount, big, content):
    numbers = itertools.count()
    mounted = mount(web(lambda request: QUIRKS[quirk](request, content, next(numbers))).url)
    check_file(mounted / "big.bin", big.buffers[0])
    assert (mounted.said, mounted.status()["errors"]) == ("", [])


def test_an_encoding_that_changes_the_bytes(web):
    server = web(lambda request: request.serve(EMPTY, Content_Encoding="aws-chunked, gzip"))
    assert "gzip" in refusal(HURRAY, "ls", server.url)


def waits(seconds):
    """Ways to ask for one. The date is by a clock that is far from ours."""
    later = email.utils.parsedate_to_datetime(LONG_AGO).timestamp() + seconds
    return [
        {"Retry_After": seconds},
        {"Retry_After": email.utils.formatdate(later, usegmt=True), "Date": LONG_AGO},
        {"RateLimit": f'"day";r=5;t=9000, "resolvers";r=0;t={seconds}'},
    ]


@pytest.mark.parametrize("way", range(3))
def test_a_wait_is_obeyed(way, web):
    times = []

    def script(request):
        times.append(time.monotonic())
        request.serve(EMPTY) if len(times) > 1 else request.reply(429, **waits(1)[way])

    server = web(script)
    hurray("ls", server.url)
    assert times[1] - times[0] > 0.99
    server.script, server.seen = lambda request: request.reply(503, **waits(600)[way]), []
    assert "past the timeout" in refusal(HURRAY, "ls", server.url) and len(server.seen) == 1


def test_retry_after_outranks_a_quota(web):
    def script(request):
        if len(server.seen) > 1:
            return request.serve(EMPTY)
        request.reply(429, Retry_After=0, RateLimit='"day";r=0;t=600')

    server = web(script)
    hurray("ls", server.url)


def test_a_scheme_in_capitals(web):
    url = web(lambda request: request.reply(404)).url.replace("http", "HTTP")
    said = refusal(HURRAY, "ls", f"{url}/m?sig=hunter2")
    assert "HTTP 404" in said and "hunter2" not in said


def test_a_spent_quota_binds_only_its_host(web):
    spent = '"resolvers";r=0;t=600'
    store = web(lambda request: request.serve(EMPTY))

    def redirect(request):
        request.reply(
            302, Location=store.url, RateLimit=None if request.headers["Range"] else spent
        )

    hurray("ls", (hub := web(redirect)).url)
    hub.script, hub.seen = lambda request: request.serve(EMPTY, RateLimit=spent), []
    assert "past the timeout" in refusal(HURRAY, "ls", hub.url, "--cache-dir=other")
    assert len(hub.seen) == 1


@pytest.mark.parametrize("end", [400, 403, 503])
def test_a_redirect_is_resolved_once_and_again_when_it_expires(end, web, mount):
    """It is signed for the range that the hub was asked for. Many readers find it expired."""
    item, epoch = wire.dense(noise(64 * MIB), "w"), 0
    content = wire.container([item])

    def deliver(request):
        valid = request.path in (f"/{epoch}/None", f"/{epoch}/{request.headers['Range']}")
        request.serve(content, ETag=HASH) if valid else request.reply(end)

    store = web(deliver)
    hub = web(lambda r: r.reply(302, Location=f"{store.url}/{epoch}/{r.headers['Range']}"))
    mounted = mount(hub.url)
    assert [headers["Range"] for _, headers in hub.seen] == ["bytes=0-0", None]
    epoch += 1
    with ThreadPoolExecutor(8) as pool:
        pieces = pool.map(lambda i: read_at(mounted / "w.bin", i * 8 * MIB, 8 * MIB), range(8))
        assert b"".join(pieces) == item.buffers[0]
    assert [headers["Range"] for _, headers in hub.seen[2:]] == [None]


def test_an_old_destination_that_redirects_has_expired(web, mount, big, content):
    current = "/first"

    def deliver(r):
        r.serve(content, ETag=HASH) if r.path == current else r.reply(302, Location="/why")

    store = web(deliver)
    mounted = mount(web(lambda request: request.reply(302, Location=store.url + current)).url)
    time.sleep(2.1)  # Until then it would be taken for a step on the way.
    current = "/second"
    check_file(mounted / "big.bin", big.buffers[0])
    assert "/why" not in [path for path, _ in store.seen]


@pytest.mark.parametrize("how", [{"ETag": '"5e0be100-1"'}, {"ETag": None}])
def test_a_redirect_that_moves_to_a_twin(how, web, mount, big, content):
    """Its size and its time are the same, and so is a validator that is made of those."""
    other, latest = other_version(big), "/1"
    objects = {"/1": content, "/2": wire.container([other])}
    store = web(lambda r: r.serve(objects[r.path], Last_Modified=LONG_AGO, **how))
    url = web(lambda request: request.reply(302, Location=store.url + latest)).url
    assert read_at(mount(url) / "big.bin", 0, MIB) == big.buffers[0][:MIB]
    latest = "/2"
    assert read_at(mount(url) / "big.bin", 0, MIB) == other.buffers[0][:MIB]


def test_a_fresh_redirect_that_is_refused(web):
    store = web(lambda request: request.refuse(403, "AccessDenied"))
    hub = web(lambda request: request.reply(302, Location=store.url))
    assert "AccessDenied" in refusal(HURRAY, "ls", hub.url)
    assert (len(hub.seen), len(store.seen)) == (2, 1)


def test_a_signature_is_not_in_the_process_list(web, mount):
    server = web(lambda request: request.serve(EMPTY))
    shown = Path(f"/proc/{mount(server.url + '/m?sv=1&sig=hunter2').pid}/cmdline").read_text()
    assert f"{server.url}/m?" in shown and "hunter2" not in shown
    assert {path for path, _ in server.seen} == {"/m?sv=1&sig=hunter2"}


QUERIES = {
    "X-Amz-Date={0}&X-Amz-Credential={0}&X-Amz-Security-Token={0}&X-Amz-Signature={0}": True,
    "AWSAccessKeyId={0}&Expires={0}&versionId=1&Signature={0}": True,
    "Policy={0}&Signature={0}&Key-Pair-Id={0}": True,
    "x-goog-date={0}&x-goog-signature={0}": True,
    "sv={0}&se={0}&sp=r&sig={0}": True,
    "X-Amz-S3session-Token={0}&X-Amz-Signature={0}": True,
    "Expires={0}&Signature={0}&Key-Pair-Id={0}&Hash-Algorithm={0}": True,
    "sv={0}&skdutid={0}&sduoid={0}&srh={0}&srq={0}&sig={0}": True,
    "generation={0}&X-Goog-Signature=1": False,
    "snapshot={0}&sv=1&sr=bs&sig=1": False,
    "versionid={0}&sv=1&sr=bv&sig=1": False,
    "versionId={0}&X-Amz-Signature=1": False,
    "sp={0}": False,
}


@pytest.mark.parametrize("query", QUERIES)
def test_only_a_signature_is_no_part_of_the_address(query, web, mount):
    item = wire.dense(noise(4 * MIB), "w")
    content = wire.container([item])
    server = web(lambda request: request.serve(content))
    for value in "ab":
        mounted = mount(f"{server.url}/m?{query.format(value)}")
        assert read_at(mounted / "w.bin", 0, 4 * MIB) == item.buffers[0]
        mounted.unmount()
    assert server.seen[-1][0] == f"/m?{query.format('b')}"
    assert (server.sent < 6 * MIB) == QUERIES[query]


@pytest.mark.parametrize("ranges", [True, False])
def test_an_index_stands_for_the_shards_beside_it(ranges, web, mount):
    folder = write_folder("a b", model_of(b"a"))

    def script(request):
        path = Path(urllib.parse.unquote(urllib.parse.urlsplit(request.path).path)[1:])
        if not path.exists():
            return request.reply(404)
        if not ranges:
            del request.headers["Range"]
        request.serve(path.read_bytes())

    server = web(script)
    url = f"{server.url}/a%20b/{INDEX}"
    mounted = mount(f"{url}?ref=x")
    assert (mounted / "b.bin").read_bytes() == b"a" * 200_000
    assert mounted.status()["connection"]["state"] == "up"
    assert all(path.endswith("?ref=x") for path, _ in server.seen)
    hurray("cache", "fetch", url)
    server.seen.clear()
    assert (mount(url, "offline") / "a.bin").read_bytes() == b"a" * 200_000 and not server.seen

    for query in "X-Amz-Signature=hush", "sv=1&sr=b&sig=hush":
        said = refusal(HURRAY, "ls", f"{url}?{query}")
        assert "signed for one object" in said and "hush" not in said
    assert all(INDEX in path for path, _ in server.seen)
    hurray("ls", f"{url}?sv=1&sr=c&sig=for-the-container")
    (folder / TWO).unlink()
    assert f"{TWO} is missing" in refusal(HURRAY, "ls", url)
