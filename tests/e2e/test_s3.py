"""S3: its errors, regions, keys and uploads, on a scripted store and on a real one."""

import contextlib
import hashlib
import json
import os
import re
import signal
import threading
import time
import urllib.parse
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.support import servers, wire
from tests.support.folders import INDEX, MODEL, ONE, TWO, model_of, weights, write_folder
from tests.support.harness import (
    HURRAY,
    MIB,
    MOUNT,
    check_file,
    hurray,
    memory_of,
    need,
    noise,
    read_at,
    refusal,
    run,
    wait_until,
)

OBJECT = "s3://bucket/m.hry"
EMPTY = wire.container([])


@pytest.fixture
def endpoint(web, monkeypatch):
    """endpoint(script) gives a server that s3:// addresses lead to."""

    def start(script, **keywords):
        server = web(script, **keywords)
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        return server

    return start


@pytest.fixture
def keys(monkeypatch):
    for name, value in servers.S3_KEYS.items():
        monkeypatch.setenv(name, value)


def signer(headers):
    """The key's ID and the region."""
    found = re.search(r"Credential=(.*?)/\d+/(.*?)/s3/", headers["Authorization"] or "")
    return found and found.groups()


def test_a_session_token_is_signed_and_stays_home(endpoint, web, keys, monkeypatch):
    elsewhere = web(lambda request: request.serve(EMPTY))
    home = endpoint(lambda request: request.reply(307, Location=elsewhere.url))
    monkeypatch.setenv("AWS_SESSION_TOKEN", "ticket")
    monkeypatch.setenv("AWS_REGION", "eu-west-3")
    hurray("ls", "s3://bucket/a b+c/../d")
    path, headers = home.seen[0]
    assert (path, headers["x-amz-security-token"]) == ("/bucket/a%20b%2Bc/../d", "ticket")
    assert signer(headers) == ("tester", "eu-west-3")
    assert "x-amz-security-token" in headers["Authorization"]
    assert "accept-encoding" not in headers["Authorization"]
    assert elsewhere.seen and not re.search("ticket|tester", str(elsewhere.seen[0][1]))


@pytest.mark.parametrize(("status", "code"), [(400, "ExpiredToken"), (403, "InvalidObjectState")])
def test_the_error_code_is_told(status, code, endpoint):
    server = endpoint(lambda request: request.refuse(status, code, "a &amp; b&#10;&#155;c"))
    assert rf"HTTP {status}, {code}: a & b\x0A\xC2\x9Bc" in refusal(HURRAY, "ls", OBJECT)
    assert len(server.seen) == 1


def test_passing_errors_are_retried(endpoint):
    errors = [(400, "RequestTimeout"), (503, "SlowDown"), (409, "OperationAborted")]
    endpoint(lambda request: request.refuse(*errors.pop()) if errors else request.serve(EMPTY))
    hurray("ls", OBJECT)
    assert not errors


WRONG_REGION = {
    "header": lambda r, to: r.refuse(301, "PermanentRedirect", x_amz_bucket_region=to),
    "body": lambda r, to: r.refuse(
        400, "AuthorizationHeaderMalformed", more=f"<Region>{to}</Region>"
    ),
}


@pytest.mark.parametrize("way", WRONG_REGION)
def test_a_bucket_in_another_region_is_followed(way, endpoint, keys):
    def script(request):
        if signer(request.headers)[1] == "ap-south-1":
            return request.serve(EMPTY)
        WRONG_REGION[way](request, "ap-south-1")

    server = endpoint(script)
    hurray("ls", OBJECT)
    assert [signer(headers)[1] for _, headers in server.seen].count("us-east-1") == 1
    server.script, server.seen = lambda request: WRONG_REGION[way](request, "x.invalid/"), []
    assert "HTTP" in refusal(HURRAY, "ls", OBJECT) and len(server.seen) == 1


TOKEN = "t" * 2000 + "=="
CREDENTIALS = f"""\ufeff; a comment\r
[default]\r
aws_access_key_id=usual\r
aws_secret_access_key=secret\r
[work]
  aws_access_key_id = worker
  aws_secret_access_key = secret
  aws_session_token = {TOKEN}
[half]
aws_access_key_id = half
"""
CONFIG = """# a comment
[default]
region = eu-west-1
[profile work]
s3 =
    max_concurrent_requests = 20
region = eu-west-2
aws_access_key_id = outranked
aws_secret_access_key = secret
[profile only]
aws_access_key_id = configured
aws_secret_access_key = secret
[profile public]
region = eu-west-3
[profile role]
role_arn = arn:aws:iam::1:role/reader
"""


def test_profiles(endpoint, save, monkeypatch, tmp_path):
    server = endpoint(lambda request: request.serve(EMPTY))
    monkeypatch.delenv("AWS_CONFIG_FILE")
    monkeypatch.delenv("AWS_SHARED_CREDENTIALS_FILE")
    monkeypatch.setenv("HOME", str(tmp_path))
    save(CREDENTIALS.encode(), ".aws/credentials")
    save(CONFIG.encode(), ".aws/config")
    save(b"[default]\nregion = moved", "other")

    def asked_as(**variables):
        hurray("ls", OBJECT, env=os.environ | variables)
        headers = server.seen[-1][1]
        return signer(headers), headers["x-amz-security-token"]

    assert asked_as() == (("usual", "eu-west-1"), None)
    assert asked_as(AWS_PROFILE="work") == (("worker", "eu-west-2"), TOKEN)
    assert asked_as(AWS_PROFILE="work", **servers.S3_KEYS) == (("tester", "eu-west-2"), None)
    assert asked_as(AWS_PROFILE="only") == (("configured", "us-east-1"), None)
    assert asked_as(AWS_PROFILE="public") == (None, None)
    assert asked_as(AWS_DEFAULT_REGION="auto") == (("usual", "auto"), None)
    assert asked_as(AWS_CONFIG_FILE="other") == (("usual", "moved"), None)
    assert asked_as(AWS_SHARED_CREDENTIALS_FILE="/dev/null") == (None, None)
    for name, words in ("typo", "no such"), ("half", "both"), ("role", "export"), ("x" * 41, "40"):
        assert words in refusal(HURRAY, "ls", OBJECT, env=os.environ | {"AWS_PROFILE": name})
    save(CREDENTIALS.replace("\r", "").replace("\n", "\r").encode(), ".aws/credentials")
    assert asked_as(AWS_PROFILE="work") == (("worker", "eu-west-2"), TOKEN)
    for encoding in "utf-16-le", "utf-16-be":
        save(CREDENTIALS.encode(encoding), ".aws/credentials")
        assert "UTF-16" in refusal(HURRAY, "ls", OBJECT)
    save(b"[default]\r\nhunter2\n", ".aws/credentials")
    said = refusal(HURRAY, "ls", OBJECT)
    assert "credentials: line 2" in said and "hunter2" not in said


def test_the_endpoint_from_a_profile(web, save):
    server = web(lambda request: request.serve(EMPTY))
    save(f"[default]\nendpoint_url = {server.url}/".encode(), "aws-config")
    hurray("ls", OBJECT, env=os.environ | {"https_proxy": server.url})  # So that none goes astray.
    assert server.seen[0][0] == "/bucket/m.hry"


ENDPOINTS = {
    "services": "services = mine\nendpoint_url = {wrong}\n[services mine]\n"
    "s3 =\n  endpoint_url = {right}\nsts =\n  endpoint_url = {wrong}",
    "no S3 in services": "services = default\nendpoint_url = {right}\n[services default]\n"
    "sts =\n  endpoint_url = {wrong}",
    "before a block": "endpoint_url = {right}\ndynamodb =\n\n  endpoint_url = {wrong}",
    "after a block": " dynamodb =\n  endpoint_url = {wrong}\n endpoint_url = {right}",
    "in a block": "s3 =\n  endpoint_url = {right}",
}


@pytest.mark.parametrize("way", ENDPOINTS)
def test_only_the_endpoint_for_s3_counts(way, web, save):
    right, wrong = (web(lambda request: request.serve(EMPTY)) for _ in range(2))
    text = ENDPOINTS[way].format(right=right.url, wrong=wrong.url)
    save(f"[default]\n{text}".encode(), "aws-config")
    hurray("ls", OBJECT, env=os.environ | {"https_proxy": wrong.url})
    assert right.seen and not wrong.connections


def test_settings_that_would_lead_astray(endpoint, save):
    server = endpoint(lambda request: request.serve(EMPTY))
    said = refusal(HURRAY, "ls", "s3://me:hunter2/x@bucket/m.hry", status=2)
    assert "profile" in said and "hunter2" not in said
    save(b"[default]\nservices = typo", "aws-config")
    assert "[services typo]" in refusal(HURRAY, "ls", OBJECT)
    assert not server.seen


def process_output(name, **more):
    return json.dumps({"Version": 1, "AccessKeyId": name, "SecretAccessKey": "hunter2"} | more)


def test_a_mount_outlives_its_first_token(endpoint, mount, save, big):
    """Each key is named for the time at which it expires. The paths are relative."""
    content = wire.container([big])
    output = process_output("%s", Expiration="%s", SessionToken="ticket")
    script = f"""end=$(($(date +%s) + 6)); echo $end >>issued
        printf '{output}' $end $(TZ=XYZ+3 date -d @$end +%FT%T.123%:z)"""
    save(script.encode(), "issue")
    save(b"[default]\ncredential_process = sh issue", "aws-config")
    server = endpoint(lambda request: request.serve(content))
    mounted = mount(OBJECT)
    first = int(signer(server.seen[-1][1])[0])
    wait_until(lambda: time.time() > first - 2.5)
    server.seen.clear()
    check_file(mounted / "big.bin", big.buffers[0])
    assert min(int(signer(headers)[0]) for _, headers in server.seen) > first
    issued = Path("issued").read_text().split()
    assert len(issued) == len(set(issued))  # Not once for each thread.


@pytest.mark.parametrize("way", ["file", "process"])
def test_keys_that_are_refused_are_read_again(way, endpoint, mount, save, big):
    content, valid = wire.container([big]), "first"

    def issue(name):
        if way == "process":
            save(b"[default]\ncredential_process = cat output", "aws-config")
            return save(process_output(name).encode(), "output")
        text = f"[default]\naws_access_key_id = {name}\naws_secret_access_key = secret"
        save(text.encode(), "aws-credentials")

    def script(request):
        if signer(request.headers)[0] == valid:
            return request.serve(content)
        request.refuse(400, "ExpiredToken")

    endpoint(script)
    issue(valid)
    mounted = mount(OBJECT)
    issue(valid := "second")
    check_file(mounted / "big.bin", big.buffers[0])


def can_read(path, offset):
    with contextlib.suppress(OSError):
        return read_at(path, offset, 10)


@pytest.mark.parametrize("hangs", [False, True], ids=["fails", "hangs"])
def test_a_failed_renewal_is_told_and_passes(hangs, endpoint, mount, save, big):
    content = wire.container([big])
    endpoint(lambda request: request.serve(content))
    save(b"[default]\ncredential_process = cat output", "aws-config")
    save(process_output("old", Expiration="2020-01-01T00:00:00Z").encode(), "output")
    mounted = mount(OBJECT, "timeout=2")
    Path("output").unlink()
    if hangs:
        os.mkfifo("output")
        os.link("output", "pipe")
    second = int(time.time())
    wait_until(lambda: time.time() > second + 1.1)
    with pytest.raises(OSError):
        read_at(mounted / "big.bin", 20 * MIB, 10)
    words = "credential_process: no answer in time" if hangs else "expired: credential_process"
    assert words in mounted.status()["errors"][0]["message"]
    save(process_output("new").encode()).rename("output")
    wait_until(lambda: can_read(mounted / "big.bin", 20 * MIB))
    check_file(mounted / "big.bin", big.buffers[0])
    if hangs:
        with pytest.raises(OSError, match="No such device"):  # No `cat` still waits on it.
            os.close(os.open("pipe", os.O_WRONLY | os.O_NONBLOCK))


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("true ; exit 3", "exited with 3"),
        ("echo hunter2", "not JSON"),
        ("echo {}", "Version"),
        (f"echo '{process_output('')}'", "AccessKeyId"),
        (f"echo '{process_output('a', Expiration='soon')}'", "Expiration"),
        ("exec yes", "64 KiB"),
        ("exec sleep 100", "in time"),
    ],
)
def test_a_bad_credential_process(command, words, endpoint, save):
    server = endpoint(lambda request: request.serve(EMPTY))
    save(f"[default]\ncredential_process = {command}".encode(), "aws-config")
    said = refusal(HURRAY, "ls", OBJECT, "--timeout", "3")
    assert "credential_process" in said and words in said and "hunter2" not in said
    assert not server.seen


class Uploads:
    """A script that takes multipart uploads. `trouble` may answer a step itself, and say so."""

    ID = "a+b/c=&d"

    def __init__(self, trouble=lambda request, step: False):
        self.trouble, self.parts, self.stored, self.aborted = trouble, {}, None, False

    def __call__(self, request):
        query = dict(urllib.parse.parse_qsl(request.path.partition("?")[2], True))
        step = int(query.get("partNumber", 0)) or request.command
        step = "begin" if "uploads" in query else step
        if step != "begin" and query["uploadId"] != self.ID:
            return request.refuse(404, "NoSuchUpload")
        body = request.rfile.read(int(request.headers["Content-Length"] or 0))
        if hashlib.sha256(body).hexdigest() != request.headers["x-amz-content-sha256"]:
            return request.refuse(400, "XAmzContentSHA256Mismatch")
        if not self.trouble(request, step):
            self.take(request, step, body)

    def take(self, request, step, body):
        if step == "begin":
            name = self.ID.replace("&", "&amp;")
            request.reply(200, f"<Result><UploadId>{name}</UploadId></Result>".encode())
        elif step == "POST":
            listed = [(int(number.text), tag.text) for number, tag in ElementTree.XML(body)]
            self.stored = b"".join(self.parts[part] for part in listed)
            request.reply(200, b' \n<?xml version="1.0"?> <CompleteMultipartUploadResult/>')
        elif step == "DELETE":
            self.aborted = True
            request.reply(204)
        else:
            self.parts[step, tag := f'"{hashlib.md5(body).hexdigest()}"'] = body
            request.reply(200, ETag=tag)


def refusing(*errors):
    """Trouble that answers each (step, status, code) once."""
    left = list(errors)

    def trouble(request, step):
        error = next((error for error in left if error[0] == step), None)
        if error:
            left.remove(error)
            request.refuse(*error[1:])
        return error

    return trouble


@pytest.mark.parametrize("flags", [[], ["--zstd"], ["--stream"]])
def test_pack_uploads_in_parts(flags, endpoint, keys, save):
    source = save(wire.container([wire.dense(noise(83 * MIB), "w")]))
    passing = ("begin", 503, "SlowDown"), (2, 400, "RequestTimeout"), ("POST", 200, "InternalError")
    endpoint(uploads := Uploads(refusing(*passing)))
    hurray("pack", source, "-o", OBJECT, *flags)
    assert uploads.stored == hurray("pack", source, "-o", "-", *flags) and not uploads.aborted
    assert [len(body) for _, body in sorted(uploads.parts.items())][:-1] == [8 * MIB] * 10


def test_an_empty_upload(endpoint, keys, save):
    endpoint(uploads := Uploads())
    hurray("pack", save(EMPTY), "-o", OBJECT, "--stream")
    assert uploads.stored == b""
    assert "s3://" in refusal(HURRAY, "pack", save(EMPTY), "-o", "http://127.0.0.1/m", status=2)


@pytest.mark.parametrize(
    ("trouble", "words"),
    [
        (lambda: refusing((2, 403, "AccessDenied")), "part 2: access is denied"),
        (lambda: refusing(("POST", 200, "InvalidPart")), "InvalidPart"),
        (lambda: lambda r, step: step == "POST" and not r.reply(200, b"  "), "does not confirm"),
        (lambda: lambda r, step: step == 1 and not r.reply(200), "ETag"),
    ],
)
def test_a_failed_upload_is_aborted(trouble, words, endpoint, keys, save, big):
    endpoint(uploads := Uploads(trouble()))
    said = refusal(HURRAY, "pack", save(wire.container([big])), "-o", OBJECT)
    assert OBJECT in said and words in said and "aborted" not in said
    assert uploads.aborted and uploads.stored is None


def test_an_upload_that_cannot_be_aborted_says_so(endpoint, keys, save):
    endpoint(Uploads(refusing((1, 400, "EntityTooLarge"), ("DELETE", 403, "AccessDenied"))))
    said = refusal(HURRAY, "pack", save(EMPTY), "-o", OBJECT)
    assert "EntityTooLarge" in said and "could not be aborted" in said


@pytest.mark.plain_build
def test_a_huge_upload_has_larger_parts_and_can_be_interrupted(endpoint, keys, spawn):
    size, over = 200 << 30, threading.Event()
    huge = wire.Tensor("uint8", [size], [size], name="w")
    source = wire.write_sparse("huge.hry", wire.container_pieces([huge]))
    server = endpoint(uploads := Uploads(lambda _, step: isinstance(step, int) and over.wait(150)))
    try:
        packer = spawn(HURRAY, "pack", source, "-o", OBJECT, "--timeout", "600")
        wait_until(lambda: len(server.seen) == 9)
        (part_size,) = {int(headers["Content-Length"]) for _, headers in server.seen[1:]}
        assert size / 10_000 < part_size < size / 5_000
        assert memory_of(packer.pid) < part_size
        packer.terminate()
        assert packer.wait(60) == -signal.SIGTERM
    finally:
        over.set()
    assert uploads.aborted and uploads.stored is None


def test_an_upload_over_a_slow_link(endpoint, keys, save):
    """A part takes longer than the timeout."""

    def script(request):
        if request.command != "PUT":
            return uploads(request)
        left, pieces = int(request.headers["Content-Length"]), []
        while piece := request.rfile.read(min(left, 1 << 15)):
            pieces.append(piece)
            left -= len(piece)
            request.server.pace(len(piece))
        uploads.take(request, 1, b"".join(pieces))

    uploads, source = Uploads(), save(wire.container([wire.dense(noise(7 * MIB), "w")]))
    endpoint(script, rate=1.5e6)
    hurray("pack", source, "-o", OBJECT, "--timeout", "4")
    assert uploads.stored == hurray("pack", source, "-o", "-")


def page(*keys, token=None, size=1, etag="&quot;1&quot;"):
    """Of a listing. The keys are as they are sent."""
    rows = [
        f"<CommonPrefixes><Prefix>{key}</Prefix></CommonPrefixes>"
        if key.endswith("/")
        else f"<Contents><Key>{key}</Key><ETag>{etag}</ETag><Size>{size}</Size></Contents>"
        for key in keys
    ]
    more = f"<IsTruncated>true</IsTruncated><NextContinuationToken>{token}</NextContinuationToken>"
    end = f"{'' if token is None else more}<EncodingType>url</EncodingType>"
    return f"<ListBucketResult>{''.join(rows)}{end}</ListBucketResult>".encode()


def with_pages(endpoint, pages, content=b""):
    """`pages` are by prefix and token. Every object has the same content."""

    def script(request):
        query = dict(urllib.parse.parse_qsl(urllib.parse.urlsplit(request.path).query))
        if "list-type" not in query:
            return request.serve(content)
        request.reply(200, pages[query.get("prefix", ""), query.get("continuation-token")])

    return endpoint(script)


def test_a_bucket_is_listed_as_far_as_it_is_entered(endpoint, mount):
    content = weights(w=b"data")
    pages = {
        ("", None): page("a+b%2B.safetensors", "vast/", token="x/+=", size=len(content)),
        ("", "x/+="): page(token="short"),
        ("", "short"): page("sub/", "/", "../", "nul%00"),
        ("sub/", None): page("sub/", "sub/bare.safetensors", size=len(content), etag="1"),
    }
    server = with_pages(endpoint, pages, content)
    mounted = mount("s3://bucket")
    assert mounted.names() == ["a b+.safetensors", "sub", "vast"] and len(server.seen) == 3
    assert mounted.said.count("no file can have this name") == 3
    assert (mounted / "a b+.safetensors/w.bin").read_bytes() == b"data"
    assert (mounted / "sub/bare.safetensors/w.bin").read_bytes() == b"data"
    assert "/bucket/a%20b%2B.safetensors" in [path for path, _ in server.seen]
    assert mounted.status()["connection"]["state"] == "up"


def test_a_listing_is_not_trusted(endpoint):
    pages = {("p/", "again"): page(token="again")}
    with_pages(endpoint, pages, weights(w=b"data"))
    for body, reason in [
        (page(token="again"), "go round in a circle"),
        (page(token=""), "names no next page"),
        (page("q/a.npy"), "a key with another prefix"),
        (page("p/a.npy", size="-1"), "without a size"),
        (page("p/a.safetensors", size=20), "has changed"),
        (page("p/a.safetensors", size=len(weights(w=b"data")), etag="2"), "has changed"),
        (page("p/a.npy", etag=""), "no version to pin it by"),
        (page(), "no object has this prefix"),
        (page("p/a.npy")[:-5], "not a list of objects"),
        (b"<!DOCTYPE a []>" + page("p/a.npy"), "not a list of objects"),
    ]:
        pages["p/", None] = body
        assert reason in run(HURRAY, "ls", "s3://bucket/p/", status=1).stderr.decode()
    endpoint(lambda request: request.refuse(403, "AccessDenied"))
    assert "s3:ListBucket" in refusal(HURRAY, "ls", "s3://bucket/p/")


def check_prefixes(url, mount, save):
    """A part of test_s3, since the server is slow to start."""

    def put(key, path):
        servers.s3_put(url, urllib.parse.quote(f"models/m ü+/{key}"), path)

    prefix = "s3://models/m ü+"
    files = model_of(b"a") | {"a b/c+d&=%20?#<.txt": b"odd", "a b/empty": b""}
    folder = write_folder("folder", files | {"marked": None})
    for name in files:
        put(name, folder / name)
    put("marked/", None)
    servers.s3_put(url, "models/m%20%C3%BC%2B/.fills%20a%20page%2B[1-1001]")
    mounted = mount(prefix, "view=safetensors")
    run("diff", "-r", "-x", ".*", folder, mounted.path)
    assert abs((mounted / ONE).stat().st_mtime - time.time()) < 3600
    assert (mount(f"{prefix}/{INDEX}") / "b.bin").read_bytes() == b"a" * 200_000
    assert "m ü+" in mount("s3://models").names()

    put(TWO, save(weights(b=b"new")))
    run(MOUNT, prefix, mounted.path, "-o", "remount")
    assert (mounted / TWO).read_bytes() == weights(b=b"new")
    hurray("cache", "fetch", prefix)
    assert (mount(prefix, "offline") / "b.bin").read_bytes() == b"new"

    put(MODEL, save(weights(w=bytes(3 * MIB))))
    mounted = mount(f"{prefix}/")
    put(MODEL, save(weights(w=b"1" * 3 * MIB)))
    with pytest.raises(OSError):
        read_at(mounted / "w.bin", 2 * MIB, 10)


@pytest.mark.timeout(500)
def test_s3(mount, save, big, keys, tmp_path, monkeypatch):
    need(servers.WEED, "seaweedfs (scripts/deps tools)")
    location, key = "s3://models/dir/a model.hry", "models/dir/a%20model.hry"
    with servers.s3(tmp_path / "s3") as url:
        monkeypatch.setenv("AWS_ENDPOINT_URL", url)
        servers.s3_put(url, key, source := save(wire.container([big])))
        check_file(mount(location, "timeout=120") / "big.bin", big.buffers[0])
        servers.s3_put(url, "models/w", save(weights(w=b"data")))
        check_file(mount("s3://models/w", "timeout=120") / "w.bin", b"data")
        assert "404, NoSuchKey" in refusal(HURRAY, "ls", "s3://models/missing")
        assert "denied (HTTP 403, SignatureDoesNotMatch" in refusal(
            HURRAY, "ls", location, env=os.environ | {"AWS_SECRET_ACCESS_KEY": "wrong"}
        )

        hurray("pack", source, "--zstd", "-o", "s3://models/a b+c", "--timeout", "120")
        check_file(mount("s3://models/a b+c", "timeout=120") / "big.bin", big.buffers[0])

        servers.s3_put(url, "models/changing", source)
        mounted = mount("s3://models/changing")
        other = wire.dense(noise(big.shape[0], 1), "big")
        servers.s3_put(url, "models/changing", save(wire.container([other])))
        with pytest.raises(OSError):
            read_at(mounted / "big.bin", 20 * MIB, 10)
        assert "changed" in mounted.status()["errors"][0]["message"]

        check_prefixes(url, mount, save)
