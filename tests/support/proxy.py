"""A TCP proxy on loopback that can stall, cut or throttle its links, and delay requests."""

import contextlib
import fcntl
import os
import queue
import socket
import socketserver
import threading
import time

PIPE_SIZE = 1 << 20
TURN = 0.005  # The seconds for which one link has a throttled proxy to itself.


def sleep_until(moment):
    time.sleep(max(0, moment - time.monotonic()))


@contextlib.contextmanager
def large_pipe():
    outlet, inlet = os.pipe()
    with open(outlet, "rb", 0), open(inlet, "wb", 0):
        with contextlib.suppress(PermissionError):  # A user's pipes have a quota.
            fcntl.fcntl(inlet, fcntl.F_SETPIPE_SZ, PIPE_SIZE)
        yield outlet, inlet


class Link:
    def __init__(self, proxy, client, server):
        self.proxy, self.client, self.server = proxy, client, server
        self.delay_line = queue.SimpleQueue()

    def run(self):
        for end in self.client, self.server:
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        upward = [
            threading.Thread(target=self.take_requests, daemon=True),
            threading.Thread(target=self.close_after, args=[self.pass_requests], daemon=True),
        ]
        for thread in upward:
            thread.start()
        self.close_after(self.pass_answers)
        for thread in upward:
            thread.join()

    def close_after(self, work):
        with contextlib.suppress(OSError):
            work()
        for end in self.client, self.server:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def take_requests(self):
        with contextlib.suppress(OSError):
            while data := self.client.recv(1 << 18):
                with self.proxy.lock:
                    self.proxy.requests += b".hurray/hold/" not in data
                self.delay_line.put((time.monotonic() + self.proxy.delay, data))
        self.delay_line.put(None)

    def pass_requests(self):
        for due, data in iter(self.delay_line.get, None):
            sleep_until(due)
            self.proxy.flowing.wait()
            self.server.sendall(data)

    def pass_answers(self):
        """Spliced, so that a benchmark's processors are left to what it measures."""
        with large_pipe() as (outlet, inlet):
            while held := os.splice(self.server.fileno(), inlet, PIPE_SIZE):
                while held:
                    held -= (size := self.proxy.admit(held))
                    while size:
                        size -= os.splice(outlet, self.client.fileno(), size)


class Proxy(socketserver.ThreadingTCPServer):
    """A test may set these at any time:

    delay     the seconds after which each piece from a client reaches the server
    rate      the bytes a second from the server, over all links; None for no limit
    cut_at    a link is cut as `bytes` passes each of these marks
    flowing   nothing passes while this is clear

    and may read `bytes` (how many came from the server), `requests` (how many pieces came from
    clients; what arrives together is one, and a keepalive is none), `links` (how many are open)
    and `most_links`."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, target, delay=0, rate=None):
        super().__init__(("127.0.0.1", 0), socketserver.BaseRequestHandler)
        self.target, self.delay, self.rate, self.cut_at = target, delay, rate, []
        self.bytes = self.requests = self.links = self.most_links = 0
        self.busy_until = 0.0
        self.flowing, self.lock = threading.Event(), threading.Lock()
        self.flowing.set()
        self.url = f"hurray://127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.rate = None
        self.flowing.set()
        self.shutdown()
        self.server_close()

    def finish_request(self, client, _):
        self.count_links(+1)
        address = "127.0.0.1", self.target
        with contextlib.suppress(OSError), socket.create_connection(address) as server:
            Link(self, client, server).run()
        self.count_links(-1)

    def count_links(self, change):
        with self.lock:
            self.links += change
            self.most_links = max(self.most_links, self.links)

    def admit(self, size):
        """Waits until some of `size` bytes from the server may pass, and tells how many."""
        if rate := self.rate:
            size = min(size, max(1, int(rate * TURN)))
            with self.lock:  # A sleep that overran is made up for, by one turn at most.
                due = self.busy_until = max(self.busy_until, time.monotonic() - TURN) + size / rate
            sleep_until(due)
        self.flowing.wait()
        with self.lock:
            self.bytes += size
            if self.cut_at and self.bytes >= self.cut_at[0]:
                self.cut_at = self.cut_at[1:]
                raise ConnectionAbortedError
        return size
