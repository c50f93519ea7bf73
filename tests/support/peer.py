"""Both ends of Level 3, written from the specification alone. It knows none of our conventions."""

import contextlib
import re
import socket
import socketserver
import struct
import threading

from tests.support.wire import counted

CLIENT_HELLO, SERVER_HELLO, REQUEST, DESCRIPTOR, DATA, END, PUT, ACK, ERROR, PING, PONG = range(
    1, 12
)
RDMA_REGISTER, RDMA_READY = 12, 13
VERSION_MISMATCH, UNKNOWN_TENSOR, DEVICE_UNAVAILABLE, INVALID, TOO_LARGE, SHARD_MISMATCH = (
    1,
    2,
    5,
    6,
    7,
    8,
)
ALLOW_TRANSCODE, PARALLEL_OK = 1, 2
RDMA_DATA_PLANE = 4


def message(kind, stream, payload=b""):
    return struct.pack("<III", kind, stream, len(payload)) + payload


def hello(limit=1 << 20, version=1, classes=None, capabilities=0):
    payload = (
        struct.pack("<IIQ", version, limit, capabilities)
        + b"\2\0\1\xf0\2\0ab"
        + counted("H", b"\0")
    )
    return payload + (b"" if classes is None else counted("H", classes))


def request(key, layouts=(), flags=0, device=0, alignment=64):
    wishes = counted("H", bytes(layouts)) + struct.pack("<BII", device, alignment, flags)
    return counted("I", key) + wishes


def data_messages(stream, data, frame=1000):
    """Frames run across the borders between buffers."""
    pieces = [struct.pack("<Q", at) + data[at : at + frame] for at in range(0, len(data), frame)]
    return [*(message(DATA, stream, piece) for piece in pieces), message(END, stream)]


def tensor_messages(stream, tensor, shard=(0, 1), frame=1000):
    data = b"".join(tensor.buffers)
    announcement = tensor.descriptor() + struct.pack("<QII", len(data), *shard)
    return [message(DESCRIPTOR, stream, announcement), *data_messages(stream, data, frame)]


def item_messages(stream, item, frame=1000):
    return b"".join(m for t in item.walk() for m in tensor_messages(stream, t, frame=frame))


def put_message(stream, key, tensor):
    size = struct.pack("<Q", sum(map(len, tensor.buffers)))
    return message(PUT, stream, counted("I", key) + counted("I", tensor.descriptor()) + size)


def put_messages(stream, key, item):
    return b"".join(
        put_message(stream, key, tensor) + b"".join(data_messages(stream, b"".join(tensor.buffers)))
        for tensor in item.walk()
    )


class Refusal(Exception):
    def __init__(self, payload):
        self.code, self.text = struct.unpack_from("<I", payload)[0], payload[8:].decode()
        super().__init__(self.code, self.text)


def refused(call, *arguments, **keywords):
    try:
        call(*arguments, **keywords)
    except Refusal as refusal:
        return refusal
    raise AssertionError("it was not refused")


class Link:
    def __init__(self, sock):
        self.socket, self.file, self.largest = sock, sock.makefile("rb"), 0

    def send(self, kind, stream, payload=b""):
        self.socket.sendall(message(kind, stream, payload))

    def send_all(self, pieces):
        for piece in [pieces] if isinstance(pieces, bytes) else pieces:
            self.socket.sendall(piece)

    def receive(self):
        header = self.file.read(12)
        if len(header) < 12:
            raise EOFError
        kind, stream, size = struct.unpack("<III", header)
        self.largest = max(self.largest, size)
        return kind, stream, self.file.read(size)

    def expect(self, wanted):
        kind, stream, payload = self.receive()
        while kind == PING:
            self.send(PONG, stream, payload)
            kind, stream, payload = self.receive()
        if kind == ERROR:
            raise Refusal(payload)
        assert kind == wanted
        return stream, payload

    def receive_data(self, stream, size):
        data = bytearray()
        while len(data) < size:
            on, payload = self.expect(DATA)
            assert (on, struct.unpack_from("<Q", payload)[0]) == (stream, len(data))
            data += payload[8:]
        assert (len(data), self.expect(END)) == (size, (stream, b""))
        return bytes(data)

    def close(self):
        self.file.close()
        self.socket.close()


class Client(Link):
    def __init__(self, port, greet=True, **greeting):
        super().__init__(socket.create_connection(("127.0.0.1", port), timeout=30))
        if greet:
            self.send(CLIENT_HELLO, 7, hello(**greeting))
            self.greeting = self.expect(SERVER_HELLO)[1]

    def receive_tensor(self):
        """Gives the stream, the descriptor, the data, and the shard's number and count."""
        stream, payload = self.expect(DESCRIPTOR)
        size, *shard = struct.unpack("<QII", payload[-16:])
        return stream, payload[:-16], self.receive_data(stream, size), shard

    def get(self, key, tensors=1, **wishes):
        """Gives the item as a stream."""
        self.send(REQUEST, 5, request(key, **wishes))
        return b"".join(b"".join(self.receive_tensor()[1:3]) for _ in range(tensors))

    def put(self, key, item):
        self.socket.sendall(put_messages(6, key, item))
        for _ in item.walk():
            assert self.expect(ACK) == (6, b"")


class Handler(socketserver.BaseRequestHandler):
    def handle(self):
        with contextlib.closing(Link(self.request)) as link, contextlib.suppress(EOFError, OSError):
            stream, _ = link.expect(CLIENT_HELLO)
            link.send_all(self.server.before_greeting())
            link.send(SERVER_HELLO, stream, hello(self.server.limit))
            while True:
                self.answer(link, *link.receive())

    def answer(self, link, kind, stream, payload):
        server = self.server
        key = payload[4 : 4 + int.from_bytes(payload[:4], "little")]
        if kind == ERROR:
            server.complaints.append(Refusal(payload).code)
        elif kind == PONG:
            server.pongs.append(payload)
        elif kind == PUT:
            data = link.receive_data(stream, int.from_bytes(payload[-8:], "little"))
            server.received.append((key, payload[8 + len(key) : -8] + data, link.largest))
            link.send(ACK, stream)
        elif (item := server.items.get(key.decode())) is None:
            link.send(ERROR, stream, struct.pack("<I", UNKNOWN_TENSOR) + counted("I", "unknown"))
        else:
            server.requests.append(key.decode())
            link.send(PING, 99, b"there?")
            link.send_all(item(stream) if callable(item) else item_messages(stream, item, 50000))


class Server(socketserver.ThreadingTCPServer):
    """`items` maps a key to an item, or to a function from a stream id to the bytes to send,
    which it may yield in pieces."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, items, limit=1 << 20, before_greeting=bytes):
        super().__init__(("127.0.0.1", 0), Handler)
        self.items, self.limit, self.before_greeting = items, limit, before_greeting
        self.requests, self.complaints, self.pongs, self.received = [], [], [], []
        self.url = f"hurray://127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


def record(kind, content):
    """Of a catalog."""
    return struct.pack("<BI", kind, len(content)) + content


def generation_of(client, path=""):
    """Of the first volume in a catalog."""
    catalog = client.get(".hurray/catalog" + path)
    return re.search(rb"\x20\0([0-9a-f]{32})", catalog)[1].decode()
