"""A backend that plays a script and remembers the POSTs that it was sent."""

import json
import select
import socket
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import BinaryIO, Self

from .tools import parse_headers


def chat_stream(times_ms: Sequence[float] = (0, 0, 0), input_tokens: int = 10, model: str = "m") -> dict:
    """The role at once, " w0", " w1" and so on at those times, and then the finish reason, usage and [DONE]."""

    def event(**fields: object) -> str:
        chunk = {"id": "c-1", "object": "chat.completion.chunk", "created": 1, "model": model, **fields}
        return f"data: {json.dumps(chunk)}\n\n"

    def choice(finish_reason: str | None = None, **delta: str) -> str:
        return event(choices=[{"index": 0, "delta": delta, "finish_reason": finish_reason}])

    count = len(times_ms)
    usage = {"prompt_tokens": input_tokens, "completion_tokens": count, "total_tokens": input_tokens + count}
    writes = [(0, choice(role="assistant", content=""))]
    writes += [(at, choice(content=f" w{index}")) for index, at in enumerate(times_ms)]
    writes += [(writes[-1][0], choice("stop") + event(choices=[], usage=usage) + "data: [DONE]\n\n")]
    headers = {"content-type": "text/event-stream"}
    return {"status": 200, "headers": headers, "writes": [{"at_ms": at, "text": text} for at, text in writes]}


def json_reply(status: int, body: object, headers: dict[str, str] | None = None) -> dict:
    headers = {"content-type": "application/json"} | (headers or {})
    return {"status": status, "headers": headers, "writes": [{"at_ms": 0, "text": json.dumps(body)}]}


def payload(write: dict) -> bytes:
    return bytes.fromhex(write["hex"]) if "hex" in write else write["text"].encode()


@dataclass
class Received:
    """A request as the backend saw it."""

    method: str
    path: str
    headers: dict[str, str]
    body: bytes
    at: float = field(default_factory=time.monotonic)
    abandoned_at: float | None = None


class Backend:
    """Plays a `response` in the form of tests/wire/README.md. A function may choose one for each request."""

    def __init__(self, script: dict | Callable[[Received], dict], port: int = 0) -> None:
        self.script = script if callable(script) else lambda _: script
        self.received: list[Received] = []
        self.listener = socket.create_server(("127.0.0.1", port), backlog=1024)
        self.port = self.listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        threading.Thread(target=self.accept, daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):
            self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()

    def accept(self) -> None:
        with suppress(OSError):
            while True:
                threading.Thread(target=self.serve, args=(self.listener.accept()[0],), daemon=True).start()

    def serve(self, connection: socket.socket) -> None:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with connection, connection.makefile("rb") as reader:
            try:
                while request := self.read(reader):
                    if request.method == "POST":
                        self.received.append(request)
                    if not self.play(connection, request):
                        return
            except OSError:
                return

    def read(self, reader: BinaryIO) -> Received | None:
        lines = []
        while line := reader.readline().strip():
            lines.append(line.decode("latin-1"))
        if not lines:
            return None
        headers = parse_headers(lines[1:])
        body = reader.read(int(headers.get("content-length", 0)))
        while "chunked" in headers.get("transfer-encoding", ""):
            size = int(reader.readline(), 16)
            body += reader.read(size + 2)[:size]
            if size == 0:
                break
        method, path, _ = lines[0].split()
        return Received(method, path, headers, body)

    def play(self, connection: socket.socket, request: Received) -> bool:
        """False once the connection is of no more use."""

        def reach(ms: float) -> bool:
            if select.select([connection], [], [], max(0, request.at + ms / 1000 - time.monotonic()))[0]:
                request.abandoned_at = time.monotonic()
            return request.abandoned_at is None

        response = self.script(request)
        headers = "".join(f"{name}: {value}\r\n" for name, value in response.get("headers", {}).items())
        if not reach(response.get("head_at_ms", 0)):
            return False
        connection.sendall(f"HTTP/1.1 {response['status']} -\r\n{headers}transfer-encoding: chunked\r\n\r\n".encode())
        for write in response["writes"]:
            if not reach(write["at_ms"]):
                return False
            connection.sendall(b"%x\r\n%b\r\n" % (len(payload(write)), payload(write)))
        if response.get("end") == "reset" or not reach(response.get("end_at_ms", 0)):
            return False
        connection.sendall(b"0\r\n\r\n")
        return True
