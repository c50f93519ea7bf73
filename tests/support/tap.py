"""A proxy on loopback that notes each Level 3 message, and lets a test change it on its way."""

import contextlib
import socket
import socketserver
import threading

from tests.support import peer

PIECE, TAKEN = 0xF0, 0xF1


class Tap(socketserver.ThreadingTCPServer):
    """`edit(kind, payload)` gives the kind and payload to pass on, or None to change nothing.
    `seen` has the kind and payload of each message as it came, in both directions."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, server, edit=lambda *_: None):
        super().__init__(("127.0.0.1", 0), socketserver.BaseRequestHandler)
        self.target, self.edit, self.seen = server.port, edit, []
        self.url = f"hurray://127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def payloads(self, wanted):
        return [payload for kind, payload in self.seen if kind == wanted]

    def finish_request(self, client, _):
        address = "127.0.0.1", self.target
        with contextlib.suppress(OSError), socket.create_connection(address) as server:
            upward = threading.Thread(target=self.forward, args=[client, server], daemon=True)
            upward.start()
            self.forward(server, client)
            upward.join()

    def forward(self, source, target):
        link = peer.Link(source)
        with link.file, contextlib.suppress(EOFError, OSError):
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                kind, stream, payload = link.receive()
                self.seen.append((kind, payload))
                kind, payload = self.edit(kind, payload) or (kind, payload)
                target.sendall(peer.message(kind, stream, payload))
        for end in source, target:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
