"""Waiting, ports and child processes."""

import http.client
import socket
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

ROOT = Path(__file__).resolve().parents[3]
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def free_port() -> int:
    """For programs that cannot take port 0."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_for(look: Callable[[], Any], seconds: float, what: str) -> Any:
    deadline = time.monotonic() + seconds
    while not (found := look()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {what}"
        time.sleep(0.05)
    return found


def get(url: str, headers: dict[str, str] | None = None) -> str | None:
    """The body of a 2xx, or else None."""
    try:
        with DIRECT.open(urllib.request.Request(url, headers=headers or {}), timeout=20) as response:
            return response.read().decode()
    except (OSError, http.client.HTTPException):
        return None


def parse_headers(lines: list[str]) -> dict[str, str]:
    return {name.lower(): value.strip() for name, _, value in (line.partition(":") for line in lines)}


class Process:
    """A program that starts at once, writes to a log, and is ended with the `with` block."""

    def __init__(self, command: Sequence[object], **options: Any) -> None:
        self.log_file = tempfile.NamedTemporaryFile("ab")  # noqa: SIM115 (it lives as long as this object)
        self.popen = subprocess.Popen(
            list(map(str, command)), stdin=subprocess.DEVNULL, stdout=self.log_file, stderr=self.log_file, **options
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def log(self) -> str:
        return Path(self.log_file.name).read_text(errors="replace")

    def wait_until(self, look: Callable[[], Any], seconds: float, what: str) -> Any:
        """Like `wait_for`, but it fails at once, with the log, if the program ends. A failure ends the program."""

        def look_while_running() -> Any:
            assert self.popen.poll() is None, f"{self.popen.args[0]} ended before {what}:\n{self.log()[-2000:]}"
            return look()

        try:
            return wait_for(look_while_running, seconds, what)
        except BaseException:
            self.kill()
            raise

    def stop(self, seconds: float = 20) -> int:
        """SIGTERM, and SIGKILL if that does not do it. Gives the exit code."""
        self.popen.terminate()
        try:
            return self.popen.wait(seconds)
        except subprocess.TimeoutExpired:
            return self.kill()

    def kill(self) -> int:
        self.popen.kill()
        return self.popen.wait()
