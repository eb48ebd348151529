"""A client whose stopwatch is the kernel's receive stamps."""

import json
import socket
import struct
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from .tools import parse_headers

SO_TIMESTAMPNS = 35


def chat_request(model: str = "m", content: str = "When is low tide?", **fields: object) -> dict:
    return {"model": model, "stream": True, "messages": [{"role": "user", "content": content}], **fields}


@dataclass
class Answer:
    """A response as the client saw it. `arrivals` holds (ms since asking, body bytes so far) by the kernel's clock."""

    status: int = 0
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes = b""
    arrivals: list[tuple[float, int]] = field(default_factory=list)
    ended_cleanly: bool = False
    unparsed: bytes = b""

    def ms_until(self, text: str) -> float:
        """When all of `text` had first come."""
        end = self.body.index(text.encode()) + len(text.encode())
        return next(ms for ms, length in self.arrivals if length >= end)

    def feed(self, data: bytes) -> None:
        self.unparsed += data
        if not self.status:
            if b"\r\n\r\n" not in self.unparsed:
                return
            head, self.unparsed = self.unparsed.split(b"\r\n\r\n", 1)
            first, *lines = head.decode("latin-1").split("\r\n")
            self.status, self.headers = int(first.split()[1]), parse_headers(lines)
        if "chunked" not in self.headers.get("transfer-encoding", ""):
            self.body, self.unparsed = self.body + self.unparsed, b""
            self.ended_cleanly = len(self.body) >= int(self.headers.get("content-length", 0))
        while b"\r\n" in self.unparsed:
            digits, rest = self.unparsed.split(b"\r\n", 1)
            if len(rest) < (size := int(digits, 16)) + 2:
                return
            self.body, self.unparsed, self.ended_cleanly = self.body + rest[:size], rest[size + 2 :], size == 0


def ask(
    port: int,
    body: dict | bytes,
    path: str = "/v1/chat/completions",
    headers: dict[str, str] | None = None,
    leave_when: Callable[[Answer], bool] = lambda _: False,
    patience: float = 20,
) -> Answer:
    """One POST on a new connection, closed once `leave_when` holds or nothing came for `patience` seconds."""
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    fields = {"host": f"127.0.0.1:{port}", "content-type": "application/json", "content-length": len(data)}
    head = "".join(f"{name}: {value}\r\n" for name, value in (fields | (headers or {})).items())
    answer = Answer()
    with socket.create_connection(("127.0.0.1", port), timeout=patience) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMPNS, 1)
        request = f"POST {path} HTTP/1.1\r\n{head}\r\n".encode() + data
        asked = time.time_ns()
        # A refusal may come, and the connection close, before the whole request is out.
        with suppress(OSError):
            connection.sendall(request)
        try:
            while not answer.ended_cleanly and not leave_when(answer):
                data, control, _, _ = connection.recvmsg(1 << 18, 64)
                if not data:
                    break
                seconds, nanos = struct.unpack("qq", control[0][2]) if control else divmod(time.time_ns(), 10**9)
                answer.feed(data)
                answer.arrivals.append(((seconds * 10**9 + nanos - asked) / 1e6, len(answer.body)))
        except OSError:
            pass  # A reset or a time-out leaves `ended_cleanly` false.
    return answer
