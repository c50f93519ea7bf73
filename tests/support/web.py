"""A scripted HTTP server on loopback, for what real ones will not do on request."""

import contextlib
import http.server
import threading
import time

PIECE = 1 << 15


class Request(http.server.BaseHTTPRequestHandler):
    """What a script gets. In the names of headers "_" stands for "-", and None leaves one out."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def setup(self):
        super().setup()
        with self.server.lock:
            self.server.connections += 1

    def do_GET(self):
        with self.server.lock:
            self.server.seen.append((self.path, self.headers))
        self.server.script(self)

    do_HEAD = do_PUT = do_POST = do_DELETE = do_GET

    def log_message(self, *_):
        pass

    @property
    def span(self):
        """The first byte asked for, and the one after the last."""
        first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        return first, last + 1

    def reply(self, status, body=b"", cut=None, **headers):
        """With `cut`, the connection breaks after so many bytes of the body."""
        self.send_response_only(status)
        usual = {"Date": self.date_time_string(), "Content_Length": len(body)}
        for name, value in (usual | headers).items():
            if value is not None:
                self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.send(b"" if self.command == "HEAD" else body[:cut])
        self.close_connection = cut is not None and cut < len(body)

    def send(self, data):
        for start in range(0, len(data), PIECE):
            self.server.pace(len(piece := data[start : start + PIECE]))
            self.wfile.write(piece)

    def serve(self, content, span=None, total=None, **keywords):
        """Answers as a good server would, unless told otherwise."""
        keywords = {"ETag": '"1"'} | keywords
        if not self.headers["Range"]:
            return self.reply(200, content, **keywords)
        first, end = span or self.span
        body = content[first:end]
        where = f"bytes {first}-{first + len(body) - 1}/{total or len(content)}"
        return self.reply(206, body, **{"Content_Range": where} | keywords)

    def refuse(self, status, code, message="No.", more="", **headers):
        """With S3's kind of error."""
        body = f"<Error><Code>{code}</Code><Message>{message}</Message>{more}</Error>"
        self.reply(status, f'<?xml version="1.0"?>\n{body}'.encode(), **headers)


class Web(http.server.ThreadingHTTPServer):
    """Hands each Request to `script`. Keeps the path and headers of each in `seen`, and counts
    `connections` and the bytes `sent`. All connections share `rate` bytes a second."""

    request_queue_size = 128

    def __init__(self, script, rate=None):
        super().__init__(("127.0.0.1", 0), Request)
        self.script, self.rate, self.url = script, rate, f"http://127.0.0.1:{self.server_port}"
        self.seen, self.lock = [], threading.Lock()
        self.connections = self.sent = self.due = 0
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def pace(self, size):
        with self.lock:
            self.sent += size
            self.due = due = max(self.due, time.monotonic()) + size / (self.rate or float("inf"))
        if self.rate:
            time.sleep(max(0, due - time.monotonic()))

    def finish_request(self, *arguments):
        with contextlib.suppress(ConnectionError):
            super().finish_request(*arguments)

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
