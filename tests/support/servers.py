"""Real nginx and S3 servers on loopback, for the tests and the benchmark."""

import contextlib
import json
import os
import shutil
import subprocess
from pathlib import Path

from tests.support.harness import ROOT, is_listening, reserve_port, wait_until

SEARCH_PATH = f"{os.environ['PATH']}:/usr/sbin:{ROOT}/.tools/bin:{ROOT}/.venv/nginx/usr/sbin"
NGINX, WEED = (shutil.which(name, path=SEARCH_PATH) for name in ("nginx", "weed"))
S3_KEYS = {"AWS_ACCESS_KEY_ID": "tester", "AWS_SECRET_ACCESS_KEY": "not-a-real-secret"}


@contextlib.contextmanager
def running(command, folder, port):
    with open(folder / "log", "wb") as log:
        process = subprocess.Popen(command, stdout=log, stderr=log, cwd=folder)
    try:
        wait_until(lambda: process.poll() is not None or is_listening(port), 150)
        assert process.poll() is None, (folder / "log").read_text()[-2000:]
        yield
    finally:
        process.kill()
        process.wait()


@contextlib.contextmanager
def nginx(folder, root, directives="", tls=None):
    """Yields its URL. `tls` is a certificate and its key."""
    folder.mkdir()
    with reserve_port() as holder:
        port = holder.getsockname()[1]
        secure = f"ssl; ssl_certificate {tls[0]}; ssl_certificate_key {tls[1]}" if tls else ""
        kinds = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        (folder / "conf").write_text(f"""
            daemon off; master_process off; pid {folder}/pid; events {{}}
            http {{
                {"".join(f"{kind}_temp_path {folder}; " for kind in kinds)}
                log_format brief '$status $http_range $http_authorization';
                access_log {folder}/access brief;
                server {{ listen 127.0.0.1:{port} {secure}; root {root}; {directives} }}
            }}""")
        with running([NGINX, "-e", "stderr", "-c", folder / "conf"], folder, port):
            yield f"http{'s' if tls else ''}://127.0.0.1:{port}"


def s3_put(endpoint, path, file=None):
    """Tries until it works: for a while after its start, the server fails uploads at random.
    Without a file, `path` may have one of curl's ranges, such as [1-9]."""
    signature = ["--aws-sigv4", "aws:amz:us-east-1:s3", "-u", ":".join(S3_KEYS.values())]
    body = ["-T", file] if file else ["-X", "PUT"]
    command = ["curl", "-s", "-m60", "-o", os.devnull, "-w", "%{http_code} ", *signature, *body]
    command += ["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD", f"{endpoint}/{path}"]
    done = {b"200"} if file else {b"200", b"409"}  # An earlier try may have made the bucket.

    def has_worked():
        statuses = set(subprocess.run(command, capture_output=True).stdout.split())
        return statuses and statuses <= done

    wait_until(has_worked, 200)


def remove_sockets(ports):
    """SeaweedFS makes one for most of its ports, in a place that cannot be chosen."""
    for port in ports:
        for path in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
            path.unlink()


@contextlib.contextmanager
def s3(folder):
    """SeaweedFS, which checks signatures, with a bucket named "models". Yields its endpoint."""
    folder.mkdir()
    keys = dict(zip(["accessKey", "secretKey"], S3_KEYS.values(), strict=True))
    identity = {
        "name": "tester",
        "credentials": [keys],
        "actions": ["Admin", "Read", "Write", "List"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    with contextlib.ExitStack() as stack:
        parts = [
            f"{part}.port{kind}"
            for part in ("s3", "master", "volume", "filer")
            for kind in ("", ".grpc")
        ]
        ports = {part: stack.enter_context(reserve_port()).getsockname()[1] for part in parts}
        command = [WEED, "server", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", f"-dir={folder}", "-s3"]
        command += ["-s3.config=s3.json", "-volume.max=64", "-master.volumeSizeLimitMB=2048"]
        offered = subprocess.run([WEED, "server", "-h"], capture_output=True, text=True).stderr
        extras = [
            "-master.telemetry=false",
            "-s3.port.iceberg=0",
            "-s3.port.lance=0",
            "-volume.minFreeSpace=0",
        ]
        command += [flag for flag in extras if flag.split("=")[0] in offered]
        command += [f"-{part}={port}" for part, port in ports.items()]
        stack.callback(remove_sockets, ports.values())
        stack.enter_context(running(command, folder, ports["s3.port"]))
        endpoint = f"http://127.0.0.1:{ports['s3.port']}"
        s3_put(endpoint, "models")
        yield endpoint
