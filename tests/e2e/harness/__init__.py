"""A scripted backend, a client with its own stopwatch, a running streamgauge and a real engine, all on loopback."""

from .backend import Backend, Received, chat_stream, json_reply
from .client import Answer, ask, chat_request
from .engine import Engine
from .gauge import Gauge, binary
from .home import Home
from .tap import Tap
from .tools import ROOT, Process, free_port, get, wait_for

__all__ = [
    "ROOT",
    "Answer",
    "Backend",
    "Engine",
    "Gauge",
    "Home",
    "Process",
    "Received",
    "Tap",
    "ask",
    "binary",
    "chat_request",
    "chat_stream",
    "free_port",
    "get",
    "json_reply",
    "wait_for",
]
