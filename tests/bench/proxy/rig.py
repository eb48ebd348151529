"""Puts one load through one proxy. The proxy gets one core, and the yardstick, which plays both ends, the other."""

import json
import os
import resource
import socket
import statistics
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from harness import Gauge, Process, free_port

LOADS = {
    "quiet": "streams=20 tokens=50 gap_ms=20",
    "busy": "streams=300 tokens=200 gap_ms=20",
    "requests": "streams=32 tokens=0 ramp_ms=100 seconds=3",
    "big-prompt": "streams=1 tokens=2 gap_ms=5 prompt_bytes=400000 ramp_ms=1 seconds=2",
    "crowd": "streams=8000 tokens=1000 gap_ms=1000 ramp_ms=3000 seconds=2",
}

NGINX = """daemon off; worker_processes 1; pid {dir}/pid; error_log {dir}/error.log;
events {{ worker_connections 19000; }}
http {{
  access_log {dir}/access.log; client_body_temp_path {dir}/body; keepalive_requests 1000000;
  client_max_body_size 32m; client_body_buffer_size 1m;
  upstream models {{ server 127.0.0.1:{backend}; keepalive 1000; keepalive_requests 1000000; }}
  server {{
    listen 127.0.0.1:{proxy} backlog=4096;
    location / {{
      proxy_pass http://models; proxy_http_version 1.1; proxy_set_header Connection ""; proxy_buffering off;
    }}
  }}
}}
"""

Figures = dict[str, float]


@dataclass
class Proxy:
    port: int
    backend_port: int
    pid: int
    gauge: Gauge | None = None


@contextmanager
def on_cores(*cores: int) -> Iterator[None]:
    """What is started inside stays on those cores."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def nginx() -> Iterator[Proxy]:
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        port, backend_port = free_port(), free_port()
        Path(folder, "nginx.conf").write_text(NGINX.format(dir=folder, backend=backend_port, proxy=port))
        with on_cores(1):
            process = Process(["nginx", "-c", f"{folder}/nginx.conf"])
        with process:
            process.wait_until(lambda: is_listening(port), 20, "nginx to listen")
            yield Proxy(port, backend_port, process.popen.pid)


@contextmanager
def streamgauge(cores: tuple[int, ...] = (1,), env: dict[str, str] | None = None) -> Iterator[Proxy]:
    """As `serve --backend URL` runs it: measuring, metrics and the ledger are all on."""
    backend_port = free_port()
    with on_cores(*cores):
        gauge = Gauge("--backend", f"http://127.0.0.1:{backend_port}", env=env).start()
    try:
        yield Proxy(gauge.port, backend_port, gauge.process.popen.pid, gauge)
    finally:
        gauge.__exit__()


def dropped(gauge: Gauge) -> float:
    lines = gauge.get("/metrics").splitlines()
    return sum(float(line.split()[1]) for line in lines if line.startswith("streamgauge_dropped_total"))


def drive(proxy: Proxy, load: str) -> Figures:
    """A dropped record counts as an error."""
    ends = f"backend_port={proxy.backend_port} proxy_port={proxy.port} pid={proxy.pid} {load}"
    with on_cores(0):
        figures = json.loads(subprocess.check_output([os.environ["YARDSTICK_BIN"], *ends.split()], timeout=300))
    figures["errors"] += dropped(proxy.gauge) if proxy.gauge else 0
    return figures


def in_turns(runs: list[tuple[Callable[[], AbstractContextManager[Proxy]], str]], rounds: int = 5) -> list[Figures]:
    """For each proxy and load, the median figures over rounds, and the sum of errors."""
    results: list[list[Figures]] = [[] for _ in runs]
    for _ in range(rounds):
        for result, (start, load) in zip(results, runs, strict=True):
            with start() as proxy:
                result.append(drive(proxy, load))
    names = [name for name in results[0][0] if name != "timings"]
    return [
        {name: (sum if name == "errors" else statistics.median)(one[name] for one in result) for name in names}
        for result in results
    ]


def allow_many_files() -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)


def show(*cells: object) -> None:
    print(
        "".join(f"{cell:>14.3f}" if isinstance(cell, float) else f"{cell:>14}" for cell in cells[1:]),
        cells[0],
        sep="  ",
    )
