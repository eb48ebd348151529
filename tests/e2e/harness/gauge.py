"""The built program in a scratch folder: `serve` on free ports, and its other commands on the same ledger."""

import json
import os
import re
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

from .client import Answer, ask
from .tools import ROOT, Process, get, wait_for

PATIENCE = 20


def binary() -> Path:
    return Path(os.environ.get("STREAMGAUGE_BIN", ROOT / "target/debug/streamgauge")).resolve()


class Gauge:
    """It runs inside a `with` block. It inherits no variable, since those of proxies and OpenTelemetry would count."""

    def __init__(
        self, *flags: str, config: str = "", ledger: str = "", env: dict[str, str] | None = None, port: int = 0
    ) -> None:
        self.scratch = tempfile.TemporaryDirectory()
        self.folder, self.flags = Path(self.scratch.name), flags
        self.ledger = ledger or str(self.folder / "ledger.db")
        self.env = {"NO_COLOR": "1", "STREAMGAUGE_LEDGER": self.ledger} | (env or {})
        if config:
            (self.folder / "streamgauge.toml").write_text(config)
            self.env["STREAMGAUGE_CONFIG"] = "streamgauge.toml"
        self.port = port
        self.admin_port = 0

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.kill()
        self.scratch.cleanup()

    def start(self) -> Self:
        """After `stop` or `kill`, it starts again on the same ledger and ports."""
        listen = ["--listen", f"127.0.0.1:{self.port}", "--admin-listen", f"127.0.0.1:{self.admin_port}"]
        self.process = Process([binary(), "serve", *listen, *self.flags], cwd=self.folder, env=self.env)
        line = re.compile(r"listening proxy=\S+:(\d+) admin=\S+:(\d+)\s")
        found = self.process.wait_until(lambda: line.search(self.log()), PATIENCE, "serve to listen")
        self.port, self.admin_port = map(int, found.groups())
        self.url, self.admin_url = f"http://127.0.0.1:{self.port}", f"http://127.0.0.1:{self.admin_port}"
        return self

    def stop(self) -> None:
        """SIGTERM, which flushes everything."""
        assert self.process.stop() == 0, self.log()

    def kill(self) -> None:
        self.process.kill()

    def log(self) -> str:
        return self.process.log()

    def run(self, *arguments: str) -> str:
        """The output of another command, which must succeed."""
        done = subprocess.run([binary(), *arguments], cwd=self.folder, env=self.env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def ask(self, body: dict | bytes, *arguments: Any, **options: Any) -> Answer:
        return ask(self.port, body, *arguments, **options)

    def verdict(self, task: str, verdict: str, **options: Any) -> Answer:
        return self.ask({"verdict": verdict}, f"/streamgauge/v1/tasks/{task}/verdict", **options)

    def get(self, path: str) -> str | None:
        """The body of a 2xx from the admin listener."""
        token = self.env.get("STREAMGAUGE_ADMIN_TOKEN")
        return get(self.admin_url + path, {"authorization": f"Bearer {token}"} if token else {})

    def get_when(self, path: str, holds: Callable[[dict], object] = lambda _: True, seconds: float = PATIENCE) -> dict:
        last = None

        def look() -> object:
            nonlocal last
            last = json.loads(self.get(path) or "null")
            return last is not None and holds(last)

        try:
            wait_for(look, seconds, path)
        except AssertionError as error:
            raise AssertionError(f"{error}, which is {last}") from None
        return last

    def record(self, of: Answer | str, holds: Callable[[dict], object] = lambda _: True) -> dict:
        """By its answer or its id."""
        request_id = of if isinstance(of, str) else of.headers["x-streamgauge-request-id"]
        return self.get_when(f"/api/v1/requests/{request_id}", holds)

    def records(self, count: int) -> list[dict]:
        """Waits for that many records, and gives the latest page of them, oldest first."""
        return self.get_when("/api/v1/requests", lambda page: len(page["requests"]) >= count)["requests"][::-1]

    def joined(self, count: int) -> list[dict]:
        """Waits until that many records are one call, as retries are joined some time after their responses."""

        def are_one_call(page: dict) -> bool:
            return len(page["requests"]) >= count and len({record["call_id"] for record in page["requests"]}) == 1

        return self.get_when("/api/v1/requests", are_one_call)["requests"][::-1]

    def task(self, task_id: str, holds: Callable[[dict], object] = lambda task: task["settled"]) -> dict:
        return self.get_when(f"/api/v1/tasks/{task_id}", holds)
