"""A client for TLS and HTTP/2 whose stopwatch is the kernel's receive stamps, as the yardstick's is without TLS."""

import json
import socket
import ssl
import struct
import time

from harness import chat_request
from harness.client import SO_TIMESTAMPNS

TOKEN = b'"content":"@'
DATA, HEADERS, SETTINGS, WINDOW_UPDATE = 0, 1, 4, 8
END_STREAM, END_HEADERS = 1, 4


def frame(kind: int, flags: int, stream: int, payload: bytes) -> bytes:
    return len(payload).to_bytes(3) + struct.pack(">BBI", kind, flags, stream) + payload


def h2_request(stream: int, headers: dict[str, str], body: bytes) -> bytes:
    fields = {":method": "POST", ":scheme": "https", ":path": "/v1/chat/completions"} | headers
    literals = (b"\0" + b"".join(bytes([len(part)]) + part.encode() for part in field) for field in fields.items())
    return frame(HEADERS, END_HEADERS, stream, b"".join(literals)) + frame(DATA, END_STREAM, stream, body)


def http1_request(headers: dict[str, str], body: bytes) -> bytes:
    lines = "".join(f"{name}: {value}\r\n" for name, value in (headers | {"content-length": len(body)}).items())
    return f"POST /v1/chat/completions HTTP/1.1\r\n{lines}\r\n".encode() + body


class Connection:
    """TLS runs in memory, so that the socket can be read with its stamps."""

    def __init__(self, port: int, certificate: str, is_h2: bool) -> None:
        self.socket = socket.create_connection(("127.0.0.1", port), timeout=20)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMPNS, 1)
        context = ssl.create_default_context(cafile=certificate)
        context.set_alpn_protocols(["h2" if is_h2 else "http/1.1"])
        self.incoming = ssl.MemoryBIO()
        self.outgoing = ssl.MemoryBIO()
        self.tls = context.wrap_bio(self.incoming, self.outgoing, server_hostname="127.0.0.1")
        while True:
            try:
                self.tls.do_handshake()
                break
            except ssl.SSLWantReadError:
                self.socket.sendall(self.outgoing.read())
                self.incoming.write(self.socket.recv(1 << 16))
        if is_h2:
            window = frame(WINDOW_UPDATE, 0, 0, (1 << 30).to_bytes(4))
            self.send(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(SETTINGS, 0, 0, b"") + window)

    def send(self, data: bytes) -> int:
        """Returns when it was sent, in nanoseconds."""
        self.tls.write(data)
        records = self.outgoing.read()
        sent_at = time.time_ns()
        self.socket.sendall(records)
        return sent_at

    def receive(self) -> tuple[bytes, int]:
        records, control, _, _ = self.socket.recvmsg(1 << 16, 64)
        seconds, nanos = struct.unpack("qq", control[0][2])
        self.incoming.write(records)
        data = b""
        try:
            while True:
                data += self.tls.read()
        except ssl.SSLWantReadError:
            return data, seconds * 10**9 + nanos


def probe(port: int, certificate: str, is_h2: bool, seconds: float) -> list[tuple[str, list[int]]]:
    """Asks again and again. Returns each request's task id, and the nanoseconds from asking to each of its tokens."""
    connection = Connection(port, certificate, is_h2)
    body = json.dumps(chat_request()).encode()
    timings = []
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        task = f"probe-{len(timings)}"
        headers = {"host": f"127.0.0.1:{port}", "content-type": "application/json", "x-task-id": task}
        request = h2_request(2 * len(timings) + 1, headers, body) if is_h2 else http1_request(headers, body)
        asked_at = connection.send(request)
        waits = []
        data = b""
        while b"[DONE]" not in data:
            data, received_at = connection.receive()
            waits += [received_at - asked_at] * data.count(TOKEN)
        timings.append((task, waits))
        # The end of the answer's framing must not share a read, and so a stamp, with the next answer's first token.
        time.sleep(0.005)
    connection.socket.close()
    return timings
