"""HTTP and S3: real servers, and a scripted one for what they will not do on request."""

import contextlib
import http.server
import os
import threading
from pathlib import Path

import numpy as np
import pytest

from tests.support import model, servers, wire
from tests.support.folders import PLAIN, buffers_under, check_view, weights, write_folder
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
    assert "cache_size" in refusal(HURRAY, "ls", url, "--cache-size", "2M")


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


class Scripted(http.server.BaseHTTPRequestHandler):
    """Serves `content`, after letting `trouble` change the status, the range or the body."""

    def do_GET(self):
        content = self.server.content
        first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        status, first, body = self.server.trouble(self, first, content[first : last + 1])
        self.send_response(status)
        self.send_header("Content-Range", f"bytes {first}-{first + len(body) - 1}/{len(content)}")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        with contextlib.suppress(OSError):
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def scripted(content, trouble):
    kind = type("Server", (http.server.ThreadingHTTPServer,), {"request_queue_size": 128})
    with kind(("127.0.0.1", 0), Scripted) as server:
        server.content, server.trouble = content, trouble
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def test_busy_answers_and_short_ranges_are_retried(mount, big):
    statuses = iter([503, 206, 429, 206, 500, 206, 206, 502, 206, 503, 429])
    with scripted(
        wire.container([big]), lambda _, first, body: (next(statuses, 206), first, body[:700_000])
    ) as url:
        mounted = mount(url)
        check_file(mounted / "big.bin", big.buffers[0])
        assert mounted.status()["connection"]["retries"] >= 6


@pytest.mark.parametrize(
    "lie", [lambda first, body: (first + 1, body), lambda first, body: (first, body + b"x")]
)
def test_a_wrong_range_is_never_data(lie, big):
    with scripted(wire.container([big]), lambda _, first, body: (206, *lie(first, body))) as url:
        assert "range" in refusal(HURRAY, "ls", url)


def test_descriptors_are_fetched_together():
    """Each of these requests is answered only once eight are waiting."""
    items = model.named([wire.dense(noise(MIB // 4)) for _ in range(8)])
    together = threading.Barrier(8, timeout=60)

    def trouble(_, first, body):
        if body == items[0].descriptor():
            together.wait()
        return 206, first, body

    with scripted(wire.container(items), trouble) as url:
        assert hurray("ls", url, "--json", "--timeout", "150").count(b"\n") == 8


def test_a_session_token_is_signed_and_stays_home():
    seen = []

    def trouble(request, first, body):
        seen.append(request)
        return 206, first, body

    with scripted(wire.container([]), trouble) as url:
        settings = {
            "AWS_ENDPOINT_URL": url,
            "AWS_SESSION_TOKEN": "ticket",
            "AWS_REGION": "eu-west-3",
        }
        hurray("ls", "s3://bucket/a b+c", env=os.environ | servers.S3_KEYS | settings)
    headers = seen[0].headers
    assert (seen[0].path, headers["x-amz-security-token"]) == ("/bucket/a%20b%2Bc", "ticket")
    assert (
        "/eu-west-3/s3/" in headers["Authorization"]
        and "x-amz-security-token" in headers["Authorization"]
    )


@pytest.mark.plain_build
@pytest.mark.timeout(500)
def test_s3(mount, save, big, tmp_path, monkeypatch):
    need(servers.WEED, "seaweedfs (scripts/deps tools)")
    location, key = "s3://models/dir/a model.hry", "models/dir/a%20model.hry"
    with servers.s3(tmp_path / "s3") as endpoint:
        for name, value in {**servers.S3_KEYS, "AWS_ENDPOINT_URL": endpoint}.items():
            monkeypatch.setenv(name, value)
        servers.s3_put(endpoint, key, save(wire.container([big])))
        check_file(mount(location, "timeout=120") / "big.bin", big.buffers[0])
        servers.s3_put(endpoint, "models/w", save(weights(w=b"data")))
        check_file(mount("s3://models/w", "timeout=120") / "w.bin", b"data")
        assert "404" in refusal(HURRAY, "ls", "s3://models/missing")
        assert "denied" in refusal(
            HURRAY, "ls", location, env=os.environ | {"AWS_SECRET_ACCESS_KEY": "wrong"}
        )

        mounted = mount(location)
        assert read_at(mounted / "big.bin", 0, 10) == big.buffers[0][:10]
        servers.s3_put(endpoint, key, save(wire.container([other_version(big)])))
        with pytest.raises(OSError):
            read_at(mounted / "big.bin", 20 * MIB, 10)
        assert "changed" in mounted.status()["errors"][0]["message"]
