"""A relay that keeps what passes through it, to see what the proxy answers by itself and does not record."""

import socket
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self


@dataclass
class Conversation:
    """The bytes of one connection."""

    asked: bytearray = field(default_factory=bytearray)
    answered: bytearray = field(default_factory=bytearray)


def copy(source: socket.socket, sink: socket.socket, kept: bytearray) -> None:
    with suppress(OSError):
        while data := source.recv(1 << 16):
            kept.extend(data)
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)


class Tap:
    """It listens on `port` and connects to `target`, both on loopback."""

    def __init__(self, port: int, target: int) -> None:
        self.target = target
        self.conversations: list[Conversation] = []
        self.listener = socket.create_server(("127.0.0.1", port))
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
                threading.Thread(target=self.relay, args=(self.listener.accept()[0],), daemon=True).start()

    def relay(self, client: socket.socket) -> None:
        conversation = Conversation()
        self.conversations.append(conversation)
        with client, socket.create_connection(("127.0.0.1", self.target)) as server:
            asking = threading.Thread(target=copy, args=(client, server, conversation.asked), daemon=True)
            asking.start()
            copy(server, client, conversation.answered)
            asking.join()
