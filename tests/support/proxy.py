"""A TCP proxy on loopback that can stall or cut its links, or delay requests."""

import contextlib
import socket
import socketserver
import threading
import time


class Handler(socketserver.BaseRequestHandler):
    def pump(self, source, sink, counted):
        proxy = self.server
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 18):
                proxy.flowing.wait()
                if proxy.delay and not counted:
                    time.sleep(proxy.delay)
                with proxy.lock:
                    proxy.bytes += len(data) * counted
                    if counted and proxy.cut_at and proxy.bytes >= proxy.cut_at[0]:
                        proxy.cut_at = proxy.cut_at[1:]
                        break
                sink.sendall(data)
        for end in source, sink:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def handle(self):
        address = "127.0.0.1", self.server.target
        with contextlib.suppress(OSError), socket.create_connection(address) as server:
            upward = threading.Thread(
                target=self.pump, args=(self.request, server, False), daemon=True
            )
            upward.start()
            self.pump(server, self.request, True)
            upward.join()


class Proxy(socketserver.ThreadingTCPServer):
    """Counts the `bytes` from the server, and cuts a link as it passes each mark in `cut_at`."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, target, delay=0):
        super().__init__(("127.0.0.1", 0), Handler)
        self.target, self.bytes, self.cut_at, self.delay = target, 0, [], delay
        self.flowing, self.lock = threading.Event(), threading.Lock()
        self.flowing.set()
        self.url = f"hurray://127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.flowing.set()
        self.shutdown()
        self.server_close()
